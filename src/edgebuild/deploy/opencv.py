"""JetPack's OpenCV in an environment that edgebuild makes. PyPI's has no GStreamer, which a Jetson's cameras need."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from edgebuild.core import process
from edgebuild.core.cache import Cache
from edgebuild.core.findings import Finding, warning
from edgebuild.deploy.client import GUEST
from edgebuild.deploy.installer.distributions import SYSTEM_OPENCV
from edgebuild.targets.binary.wheel import Wheel
from edgebuild.targets.distributions import OPENCV_DISTRIBUTIONS
from edgebuild.targets.interpreter import Interpreter
from edgebuild.wheels.environment import Environment
from edgebuild.wheels.packing import pack_wheel

_NAME = SYSTEM_OPENCV.replace("-", "_")
_SCRIPT = GUEST / "system_opencv.py"
_NUMPY_1 = "numpy<2"


class SystemOpenCV(msgspec.Struct, frozen=True):
    takes_numpy_2: bool

    @property
    def pins(self) -> tuple[str, ...]:
        return () if self.takes_numpy_2 else (_NUMPY_1,)

    def wheel(self, cache: Cache) -> Wheel:
        """As a wheel, it is installed and undone with the rest, and tells pip and `deploy` which NumPy it needs."""
        files = {
            f"{_NAME}.py": _SCRIPT.read_text(),
            f"{_NAME}.pth": f"import {_NAME}; {_NAME}.lend()\n",
        }
        return pack_wheel(_NAME, "1", files, cache, metadata=[f"Requires-Dist: {pin}" for pin in self.pins])


JETPACKS_OPENCV = SystemOpenCV(takes_numpy_2=False)  # for a Jetson that is not at hand


def has_own_opencv(packages: Iterable[str]) -> bool:
    return any(name in OPENCV_DISTRIBUTIONS for name in packages)


def borrows_opencv(interpreter: Interpreter) -> bool:
    return bool(interpreter.files(f"{_NAME}.pth"))


def system_opencv(environment: Environment) -> SystemOpenCV | None:
    """That of the Python which the environment was made from. None if the environment has one of its own."""
    if has_own_opencv(environment.versions()):
        return None
    base = Path(environment.interpreter.executable).resolve()
    result = process.run([base, "-I", "-B", _SCRIPT], timeout=120)
    answer = result.stdout.rstrip().rpartition("\n")[2]
    return SystemOpenCV(answer == "true") if result.ok and answer != "null" else None


def numpy_conflict() -> Finding:
    message = "The system's OpenCV cannot be used: it needs NumPy 1, and the wheels cannot be had with that."
    return warning("opencv-numpy", message, "If you need OpenCV, add opencv-python to the environment.")


def numpy_warning(numpy: str, python: str) -> Finding:
    """`setup` does not replace the NumPy of an environment that works, since the user's packages may need it."""
    message = f"The system's OpenCV cannot be used here: it needs NumPy 1, and the environment has {numpy}."
    downgrade = process.command_line([python, "-m", "pip", "install", _NUMPY_1])
    return warning("opencv-numpy", message, f"{downgrade}\nthen run this command again.")
