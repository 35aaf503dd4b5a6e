"""A private venv of the target's Python for the packaging step, which needs pip and setuptools but no network."""

import importlib.metadata
from collections.abc import Sequence
from pathlib import Path

from edgebuild.binary.wheel import Wheel, open_wheel
from edgebuild.packages.venv import create_venv
from edgebuild.packages.wheelhouse import Wheelhouse
from edgebuild.system.files import remove
from edgebuild.system.versions import satisfies
from edgebuild.targets.interpreter import Interpreter

_TOOLS = {"pip": "pip>=24", "setuptools": "setuptools>=70.1"}


def packaging_wheels(wheelhouse: Wheelhouse, extra: Sequence[str]) -> list[Wheel]:
    """The downloads that `make_venv` needs: none where edgebuild's own tools run on the target's Python."""
    lent = {distribution.name for distribution in _lendable(wheelhouse.python)}
    return wheelhouse.dependencies([], [*(wanted for name, wanted in _TOOLS.items() if name not in lent), *extra], {})


def make_venv(folder: Path, interpreter: Interpreter, wheels: Sequence[Wheel]) -> None:
    """The link to the interpreter has that file's own age, so an old build folder stays valid."""
    remove(folder)
    create_venv(folder, interpreter)
    site = folder / "lib" / f"python{interpreter.version}" / "site-packages"
    for wheel in wheels:
        with open_wheel(wheel.path) as archive:
            archive.extractall(site)
    for distribution in _lendable(interpreter.version):
        for top in {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(str(distribution.locate_file(top)))


def _lendable(python: str) -> list[importlib.metadata.Distribution]:
    """Both tools are pure Python."""
    own = map(importlib.metadata.distribution, _TOOLS)
    return [tool for tool in own if satisfies(python, "".join(tool.metadata.get_all("Requires-Python", [])))]
