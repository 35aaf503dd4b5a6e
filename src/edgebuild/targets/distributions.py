"""The distributions that an interpreter has installed."""

import os
import sys
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from edgebuild.system.cache import Cache
from edgebuild.targets.interpreter import Interpreter

CUDA_ORT, CPU_ORT = "onnxruntime-gpu", "onnxruntime"
CUDA_GENAI, CPU_GENAI = "onnxruntime-genai-cuda", "onnxruntime-genai"
# The members of each family write the same folder, so only one of them can work at a time.
ORT_DISTRIBUTIONS = (CUDA_ORT, CPU_ORT)
GENAI_DISTRIBUTIONS = (CUDA_GENAI, CPU_GENAI)
WATCHED_DISTRIBUTIONS = (*ORT_DISTRIBUTIONS, *GENAI_DISTRIBUTIONS, "numpy")


class Distribution(msgspec.Struct, frozen=True):
    name: str
    version: str
    location: str


def installed_distributions(interpreter: Interpreter, cache: Cache) -> dict[str, Distribution]:
    """By normalised name. Asking pip takes a second, so the answer is kept until a folder on sys.path changes."""
    folders = [Path(entry) for entry in interpreter.path if Path(entry).is_dir()]
    records = [(str(record), record.lstat().st_mtime_ns) for folder in folders for record in folder.glob("*.*-info")]
    if not records:
        return {}
    return cache.remember(
        ["distributions", folders, sorted(records)], dict[str, Distribution], lambda: _ask_pip(folders)
    )


def _ask_pip(folders: list[Path]) -> dict[str, Distribution]:
    # Our own pip reads the target's folders, since the target may have none. Importing pip_api already runs it.
    os.environ["PIPAPI_PYTHON_LOCATION"] = sys.executable
    import pip_api

    listed = pip_api.installed_distributions(paths=[*folders]).values()
    found = (Distribution(canonicalize_name(entry.name), str(entry.version), str(entry.location)) for entry in listed)
    return _unshadowed({distribution.name: distribution for distribution in found}, folders)


def _unshadowed(installed: dict[str, Distribution], folders: list[Path]) -> dict[str, Distribution]:
    """Of a family's members in different folders, Python imports the first on its path, and the other does no harm."""
    order = {folder.resolve(): place for place, folder in reversed(list(enumerate(folders)))}
    hidden = set()
    for family in (ORT_DISTRIBUTIONS, GENAI_DISTRIBUTIONS):
        places = {name: order.get(Path(installed[name].location).resolve(), 0) for name in family if name in installed}
        hidden |= {name for name, place in places.items() if place > min(places.values())}
    return {name: distribution for name, distribution in installed.items() if name not in hidden}
