"""The places that have ORT's headers."""

import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path

from edgebuild.errors import DownloadError
from edgebuild.ort.unpack import HEADERS, unpack
from edgebuild.system import process
from edgebuild.system.github import file_url
from edgebuild.system.versions import release_numbers

MAIN_HEADER = "onnxruntime_c_api.h"
SIZE_LIMIT = 8 * 2**20

_REPOSITORY = "microsoft/onnxruntime"
_IN_REPOSITORY = "include/onnxruntime/core/session"
_LAYOUTS = ("", "include", "include/onnxruntime", _IN_REPOSITORY)


def folder_below(top: Path) -> Path | None:
    """The folder with the main header, in any layout that tarballs use, under a top folder or not."""
    patterns = [str(Path(prefix, layout, MAIN_HEADER)) for prefix in ("", "onnxruntime*") for layout in _LAYOUTS]
    return next((header.parent for pattern in patterns for header in top.glob(pattern)), None)


def from_tarball(tarball: Path, folder: Path) -> None:
    unpack(tarball, HEADERS, folder)


def github_reader(version: str, scratch: Path) -> Callable[[str], bytes]:
    """Reads headers from the release branch, or from the tag if there is no such branch."""
    from edgebuild.system.download import HttpStatusError, download

    def fetch(ref: str, name: str) -> bytes:
        if not (path := scratch / ref / name).exists():
            download(file_url(_REPOSITORY, ref, f"{_IN_REPOSITORY}/{name}"), path, limit=SIZE_LIMIT)
        return path.read_bytes()

    with contextlib.suppress(HttpStatusError):
        fetch(f"rel-{version}", MAIN_HEADER)
        return lambda name: fetch(f"rel-{version}", name)
    return lambda name: fetch(f"v{version}", name)


def from_conda(version: str, oldest_api: int, scratch: Path) -> Path:
    """conda-forge lacks some releases. An older header works, so the newest that is not too new is taken."""
    program = shutil.which("micromamba") or shutil.which("conda")
    if not program:
        raise DownloadError(
            "conda-missing", "Neither micromamba nor conda is on PATH.", "Install one to use conda-forge."
        )
    major, minor, *_ = (*release_numbers(version), 0)
    wanted = f"onnxruntime-cpp>={major}.{oldest_api},<{major}.{minor + 1}"
    result = process.run(
        [program, "create", "--yes", "--no-deps", "--override-channels", "-c", "conda-forge", "-p", scratch, wanted],
        # Some releases exist only as CUDA builds, which the solver refuses on a machine without a GPU.
        env={"CONDA_OVERRIDE_CUDA": "12.9"},
        timeout=1800,
    )
    folder = folder_below(scratch) if result.ok else None
    if not folder:
        raise DownloadError("conda-failed", f"conda-forge gave no {wanted}.\n{result.complaint}", "Check the network.")
    return folder
