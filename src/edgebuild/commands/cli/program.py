"""The tasks as Invoke's, and the `edgebuild` command that runs them. tasks.py has the same collection."""

import contextlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import invoke
import invoke.main
from invoke.collection import Collection
from invoke.config import Config
from invoke.context import Context
from invoke.exceptions import Exit, ParseError
from invoke.parser.argument import Argument
from invoke.program import Program

from edgebuild import __version__
from edgebuild.commands.base.outline import COMMON_FLAGS, FlagOutline, Outline, describe, load_task, outlines
from edgebuild.commands.base.task import Task
from edgebuild.commands.cli import usage
from edgebuild.commands.cli.streams import run_guarded
from edgebuild.core.cache import Cache
from edgebuild.core.documents import did_you_mean
from edgebuild.core.errors import INTERRUPTED, InputError


class InvokeTask(invoke.tasks.Task[Any]):
    """Without a `task`, it is that of the outline's file. `project` is the folder of an invoke.yaml."""

    def __init__(self, outline: Outline, *, task: Task | None = None, project: Path | None = None) -> None:
        def body(context: Context, **given: object) -> None:
            if code := run_guarded(lambda: self._execute(context, given)):
                raise Exit(code=code)

        body.__doc__ = outline.help
        super().__init__(body, name=outline.name, positional=())
        self.outline = outline
        self.program: Program | None = None  # None under plain `invoke`
        self._task = task
        self._project = project

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        outline = self.outline
        if not self._task and outline.name in sys.argv and not {"--help", "-h", "--complete"} & set(sys.argv):
            outline = describe(outline.name)  # it is about to be imported, and may be newer than its listing
            is_first = outline.name == next(word for word in sys.argv if word in outlines())  # a later may be a value
            if is_first and (when_named := load_task(outline.name).when_named):
                when_named(Cache.default())
        return [_argument(flag) for flag in (*outline.flags, *COMMON_FLAGS)]

    def _execute(self, context: Context, given: dict[str, object]) -> int:
        from edgebuild.commands.cli.execution import execute  # rich would slow `--help` down

        return execute(
            self._task or load_task(self.outline.name),
            given,
            project=self._project,
            config=(self.program or invoke.main.program).args.config.value,
            dry=context.config.run.dry,
        )


def _argument(flag: FlagOutline) -> Argument:
    if not flag.value:
        return Argument(flag.name, kind=bool, default=False, help=flag.help)
    return Argument(flag.name, kind=list if flag.repeatable else str, help=flag.help)


def collection(project: Path | None = None) -> Collection:
    return Collection(*(InvokeTask(outline, project=project) for outline in outlines().values()))


class _ConfigWithoutFiles(Config):
    """`settings` reads them."""

    def load_runtime(self, merge: bool = True) -> None:
        pass


class Edgebuild(Program):
    """Invoke's program, with findings for its own failures. It exits 1 for wrong usage, which here means a bug."""

    def __init__(self, tasks: Collection, *, binary: str = "edgebuild") -> None:
        super().__init__(__version__, tasks, name="edgebuild", binary=binary)
        self._tasks = tasks
        self._commands = [task for task in tasks.tasks.values() if isinstance(task, InvokeTask)]
        for command in self._commands:
            command.program = self

    def create_config(self) -> None:
        self.config = _ConfigWithoutFiles(lazy=True)

    def run(self, argv: list[str] | None = None, exit: bool = True) -> None:  # noqa: A002 - Invoke's name
        sys.exit(run_guarded(lambda: self._exit_code(argv)))

    def _exit_code(self, argv: list[str] | None) -> int:
        try:
            super().run(argv)
        except SystemExit as ending:
            if isinstance(ending.__context__, KeyboardInterrupt):
                return INTERRUPTED
            return int(ending.code or 0)
        except InputError as failure:
            return _fail(failure)
        return 0

    def parse_core(self, argv: list[str] | None) -> None:
        with self._usage_errors():
            super().parse_core(argv)

    def parse_tasks(self) -> None:
        with self._usage_errors():
            super().parse_tasks()

    def parse_cleanup(self) -> None:
        if self.args.complete.value and (names := usage.completions(self.core.remainder.split())):
            print(*names, sep="\n")
            raise Exit
        with self._usage_errors():
            super().parse_cleanup()

    def print_help(self) -> None:
        print(usage.program_help(self.binary, [command.outline for command in self._commands]))

    def print_task_help(self, name: str) -> None:
        task = self.collection[name]
        if isinstance(task, InvokeTask):
            print(usage.task_help(self.binary, task.outline))
        else:
            super().print_task_help(name)

    @contextlib.contextmanager
    def _usage_errors(self) -> Iterator[None]:
        try:
            yield
        except (ParseError, ValueError) as cause:  # the latter from a core flag's number
            fix = f"{self._suggestion(cause)} See `edgebuild --help` and `edgebuild TASK --help`."
            raise InputError("usage", str(cause), fix.strip()) from cause

    def _suggestion(self, failure: Exception) -> str:
        unknown = re.fullmatch(r"No idea what '([^=]*).*' is!", str(failure))
        if not unknown:
            return ""
        word, task = unknown[1], getattr(failure, "context", None)
        if not (task and task.name):
            if word.startswith("-"):
                return "Put the task's name first, and its flags after it."
            return did_you_mean(word, self._tasks.task_names)
        if word.startswith("-"):
            return did_you_mean(word, task.flag_names())
        given = [each.partition("=")[0] for each in self.argv]
        for flag in task.flag_names():
            if given.count(flag) > 1 and task.flags[flag].kind is str:
                return f"{flag} takes one value, and is given twice."
        return "Every value needs its own flag before it, as in --model NAME, or --wheel A --wheel B."


def _fail(failure: InputError) -> int:
    from edgebuild.commands.cli.terminal import Terminal  # rich would slow `--help` down

    Terminal(json="--json" in sys.argv).fail(failure.findings)
    return failure.exit_code


def main() -> None:
    Edgebuild(collection()).run()
