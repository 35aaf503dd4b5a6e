"""The smallest set of changes after which a refused request has a plan."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from edgebuild.findings import Finding, note
from edgebuild.plan.changes import Change, giving_up_cuda, possible_changes
from edgebuild.plan.choose import working_stack
from edgebuild.plan.request import Request
from edgebuild.plan.stacks import Stack
from edgebuild.recipe.format import Release
from edgebuild.recipe.published import Published
from edgebuild.system.process import command_line
from edgebuild.targets import remedies


@dataclass(frozen=True)
class WayOut:
    changes: tuple[Change, ...]
    request: Request  # as it will be
    stack: Stack

    @property
    def as_root(self) -> list[remedies.Command]:
        return [command for change in self.changes for command in change.as_root]

    @property
    def finding(self) -> Finding:
        again = [word for flag in self.request.command for word in flag]
        as_user = [*(command for change in self.changes for command in change.as_user), again]
        commands = "\n".join([remedies.as_text(self.as_root), *map(command_line, as_user)]).strip()
        return note(
            "way-out", f"The smallest change that works on {self.request.target.name}:\n{self.result}", commands
        )

    @property
    def result(self) -> str:
        ort, genai, toolkit = self.stack.ort, self.stack.genai, self.stack.toolkit
        how = (
            "compiled from source"
            if isinstance(ort, Release)
            else "downloaded"
            if isinstance(ort, Published)
            else "yours"
        )
        parts = [f"ONNX Runtime {ort.version} ({how})"]
        if genai and self.request.recipe.short_name == "genai":
            parts.append(f"genai {genai.version}")
        return f"{' and '.join(parts)}, {f'with CUDA {toolkit.version}' if toolkit else 'for the CPU'}."


def find_way_out(request: Request) -> WayOut | None:
    """Giving up CUDA is the last resort, and never one for a Jetson, whose GPU is the point."""
    changes = possible_changes(request)
    way_out = _smallest(request, (), changes)
    if way_out is None and request.wants_cuda and not request.target.l4t:
        return _smallest(request, (giving_up_cuda(),), changes)
    return way_out


def _smallest(request: Request, always: tuple[Change, ...], changes: Sequence[Change]) -> WayOut | None:
    for size in range(len(changes) + 1):
        for chosen in itertools.combinations(changes, size):
            changed = functools.reduce(lambda so_far, change: change.apply(so_far), (*chosen, *always), request)
            if stack := working_stack(changed):
                return WayOut((*chosen, *always), changed, stack)
    return None
