"""Where a wheel must work, and where it is compiled."""

from dataclasses import dataclass

from edgebuild.targets.interpreter import Interpreter
from edgebuild.targets.target import SYSTEM_CUDNN_HOME, Target, Toolkit


@dataclass(frozen=True)
class Machines:
    """`builder` is the very same object as `target` when they are one machine."""

    target: Target
    builder: Target
    interpreter: Interpreter
    toolkit: Toolkit | None = None  # the one that --cuda-home names
    cross_defines: dict[str, str] | None = None  # None for a native build
    cudnn_home: str = SYSTEM_CUDNN_HOME

    @property
    def is_cross(self) -> bool:
        return self.cross_defines is not None
