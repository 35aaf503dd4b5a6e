"""Asking the CUDA driver itself, since a build flag or a file says nothing about a GPU."""

from edgebuild.targets.interpreter import Interpreter, run_guest
from edgebuild_runtime import gpu


def visible_sm(interpreter: Interpreter) -> int | None:
    """The SM of the GPU that this interpreter would use, or None if it sees none."""
    answer = run_guest(interpreter.executable, gpu.__file__, timeout=60).stdout.split()
    return int(answer[-1]) if answer and answer[-1].isdecimal() else None
