"""New virtual environments of the target's Python."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from edgebuild.errors import InstallError
from edgebuild.system import process
from edgebuild.system.cache import Cache
from edgebuild.targets.distributions import ORT_DISTRIBUTIONS, installed_distributions
from edgebuild.targets.interpreter import Interpreter, find_interpreter


def create_venv(folder: Path, interpreter: Interpreter) -> Path:
    """Returns its Python. It gets no pip, so Ubuntu's python3-venv package is not needed."""
    result = process.run([interpreter.executable, "-m", "venv", "--without-pip", folder], timeout=300)
    if not result.ok:
        raise InstallError(
            "venv-failed",
            f"{interpreter.executable} could not make a virtual environment in {folder}.\n{result.complaint}",
            f"Check the free disk, and install python{interpreter.version}-venv.",
        )
    return folder / "bin" / "python"


@contextlib.contextmanager
def scratch_environment(interpreter: Interpreter, cache: Cache) -> Iterator[Interpreter]:
    """An empty environment that is removed afterwards."""
    with cache.scratch() as scratch:
        yield find_interpreter(str(create_venv(scratch, interpreter)))


def lend_onnxruntime(owner: Interpreter, borrower: Interpreter, cache: Cache) -> None:
    """Let an empty environment import the ORT that another one has installed, and nothing else of it."""
    for name, found in installed_distributions(owner, cache).items():
        if name in ORT_DISTRIBUTIONS:
            records = Path(found.location).glob(f"{name.replace('-', '_')}-*.dist-info")
            for path in (Path(found.location, "onnxruntime"), *records):
                Path(borrower.scheme.platlib, path.name).symlink_to(path)
            return
