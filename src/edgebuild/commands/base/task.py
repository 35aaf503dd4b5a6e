"""A task: a function from its options and the cache to its result."""

import contextlib
import enum
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from edgebuild.core import events
from edgebuild.core.cache import Cache
from edgebuild.core.errors import EdgebuildError, InputError, RefusalError, UnconvertedError, file_errors_as
from edgebuild.core.findings import Finding
from edgebuild.core.options import Options, flag

Steps = Callable[[Any, Cache], Any]

_Steps = TypeVar("_Steps", bound=Steps)
_LAST = 99


class Group(enum.Enum):
    """The headings of `--help`."""

    START = "Start here"
    USE = "Use a model"
    MODELS = "Get a model ready"
    BUILD = "Build wheels"
    INSTALL = "Test and install wheels"
    SHIP = "Ship to devices"
    TROUBLE = "When something is wrong"


@dataclass(frozen=True, kw_only=True)
class CommonOptions(Options):
    """What the command line takes with every task."""

    json: bool = flag("Print one JSON document on standard output.", False)
    verbose: bool = flag("Show each command that runs, and its output.", False)
    offline: bool = flag("Use only the cache; download nothing.", False)


@dataclass(frozen=True, kw_only=True)
class Summary:
    """How a result reads on a terminal: `rows` as a table, then `text`, then `findings`."""

    rows: Sequence[Sequence[str]] = ()
    text: str = ""
    findings: Sequence[Finding] = ()
    exit_code: int = RefusalError.exit_code  # if there is an error among the findings
    wrap: bool = False  # for rows of prose; a command must stay on one line


@dataclass(frozen=True)
class TaskResult:
    """The fields of a subclass are the keys of `--json`."""

    def summary(self) -> Summary:
        return Summary()

    def for_api(self) -> object:
        """What the function of `edgebuild.api` returns. Override it where callers want only one field."""
        return self

    def parts(self) -> dict[str, object]:
        """The fields that have a value. The findings join those that were reported on the way."""
        return {key: value for key, value in vars(self).items() if value is not None and key != "findings"}


@dataclass(frozen=True)
class Task:
    steps: Steps
    group: Group
    place: int = _LAST
    locks_cache: bool = True
    when_named: Callable[[Cache], None] | None = None  # the command line calls it before it reads the flags

    def run(self, steps: Steps, options: Options, cache: Cache) -> Any:
        """Call the task's own `steps`, or another function of its file, and tell the listener the result."""
        with self.guarded(options, cache), self.lock(cache):
            result = steps(options, cache)
            if isinstance(result, TaskResult):
                for key, value in result.parts().items():
                    events.publish(key, value)
            return result

    def lock(self, cache: Cache) -> contextlib.AbstractContextManager[object]:
        """Keeps `clean` away."""
        return cache.in_use() if self.locks_cache else contextlib.nullcontext()

    @contextlib.contextmanager
    def guarded(self, options: Options, cache: Cache) -> Iterator[None]:
        """The system's errors become edgebuild's, a failure gets its causes, and unconverted weights get advice."""
        with file_errors_as(InputError):
            try:
                yield
            except UnconvertedError as refusal:
                from edgebuild.commands.shared.unconverted import with_advice  # it loads the converter

                with self.lock(cache):
                    raise with_advice(refusal, options, cache) from None
            except EdgebuildError as failure:
                from edgebuild.builder.diagnose.log import explained  # `--help` should not load the signatures

                failure.findings = explained(failure)
                raise


TASKS: dict[str, Task] = {}  # of the files that have been imported, by their modules' names


def task(
    group: Group, *, place: int = _LAST, locks_cache: bool = True, when_named: Callable[[Cache], None] | None = None
) -> Callable[[_Steps], _Steps]:
    """Marks the function that the command line calls. `--help` shows its docstring, at its `place` in the `group`."""

    def register(steps: _Steps) -> _Steps:
        TASKS[steps.__module__] = Task(steps, group, place, locks_cache, when_named)
        return steps

    return register


def options_class(steps: Steps) -> type[Options]:
    kind: type[Options] = inspect.signature(steps).parameters["options"].annotation
    return kind
