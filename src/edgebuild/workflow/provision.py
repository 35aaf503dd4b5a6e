"""What `setup` has to do as root before its plan can be carried out."""

import shutil
from pathlib import Path

from edgebuild.device.system_packages import with_preparations
from edgebuild.plan.cautions import swap_needed_mb
from edgebuild.plan.choose import working_stack
from edgebuild.plan.plan import Plan
from edgebuild.plan.request import Request
from edgebuild.plan.way_out import find_way_out
from edgebuild.targets import remedies
from edgebuild.workflow.planning import decide


def provision(request: Request) -> tuple[Plan, list[remedies.Command]]:
    """The plan as it will be once the commands have run. A way out that changes the user's flags is only offered."""
    commands: list[remedies.Command] = []
    if not working_stack(request) and (way_out := find_way_out(request)) and way_out.request.command == request.command:
        request, commands = way_out.request, way_out.as_root
    plan = decide(request)
    builder = request.builder
    # A published ONNX Runtime opens cuDNN only when it runs, so the planner does not insist on it.
    if request.wants_cuda and builder.l4t and not builder.cudnn:
        commands += remedies.install_cudnn(builder)
    if any(spec.source.repository for spec in plan.specs) and not shutil.which("git"):
        commands.append(remedies.apt("git"))
    if (swap := swap_needed_mb(builder, plan)) and not builder.container and not _has_own_swap():
        commands += remedies.add_swap(swap)
    return plan, with_preparations(commands)


def _has_own_swap() -> bool:
    swaps = Path("/proc/swaps")
    return swaps.exists() and remedies.SWAP_FILE in swaps.read_text().split()
