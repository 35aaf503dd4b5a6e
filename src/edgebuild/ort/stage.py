"""An ORT home: `lib` and `include`, as genai's build wants them."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from edgebuild.errors import RefusalError
from edgebuild.ort.headers import Headers, write_headers
from edgebuild.ort.locate import library_files
from edgebuild.ort.runtime import CUDA_PROVIDER, FIRST_WHEEL_WITH_LIBRARY, LIBRARY, Runtime
from edgebuild.ort.unpack import LIBRARIES, unpack
from edgebuild.system.files import remove
from edgebuild.system.versions import major


def stage(runtime: Runtime, headers: Headers, home: Path, *, as_links: bool = False) -> None:
    """Replace ORT's own files in `home`, once all the new ones are there. Other files stay.

    `as_links` spares a short-lived home the copy of libraries that are unpacked already.
    """
    require_library(runtime)
    draft = home / ".staging"
    remove(draft)
    try:
        write_headers(headers, draft / "include")
        _put_libraries(runtime, draft / "lib", os.symlink if as_links else shutil.copy)
        for part, ours in (("lib", "libonnxruntime*.so*"), ("include", "onnxruntime_*c_api.h")):
            (home / part).mkdir(exist_ok=True)
            for stale in (home / part).glob(ours):
                if not (draft / part / stale.name).exists():
                    stale.unlink()
            for new in (draft / part).iterdir():
                new.replace(home / part / new.name)
    finally:
        remove(draft)


def stage_headers_only(headers: Headers, home: Path) -> None:
    """For an ORT that is not compiled yet. Configuring only checks that the libraries exist, so they are empty."""
    write_headers(headers, home / "include")
    (home / "lib").mkdir(exist_ok=True)
    for name in (LIBRARY, CUDA_PROVIDER):
        (home / "lib" / name).touch()


def core_library(runtime: Runtime, scratch: Path) -> Path:
    """libonnxruntime.so as a file to load. Only an archive's is put into `scratch`."""
    if not runtime.is_archive:
        return _core_in(Path(runtime.path))
    unpack(Path(runtime.path), re.compile(rf"{re.escape(LIBRARY)}(\.\d+)*"), scratch)
    return _core_in(scratch)


def _core_in(folder: Path) -> Path:
    return next(path for path in library_files(folder) if path.name.startswith(LIBRARY))


def require_library(runtime: Runtime) -> None:
    if not runtime.has_library:
        raise RefusalError(
            "ort-no-library",
            f"The wheel of ONNX Runtime {runtime.version} has no {LIBRARY}.\n"
            f"Wheels have that library from {FIRST_WHEEL_WITH_LIBRARY} on.",
            "Give a newer wheel with --ort, or let `edgebuild build --new-ort` download or build one.",
        )


def _put_libraries(runtime: Runtime, folder: Path, put: Callable[[Path, Path], object]) -> None:
    folder.mkdir()
    if runtime.is_archive:
        unpack(Path(runtime.path), LIBRARIES, folder)
    else:
        for library in library_files(Path(runtime.path)):
            put(library, folder / library.name)
    library = _core_in(folder)
    # The linker asks for the bare name, and the loader for the SONAME.
    for link in {LIBRARY, f"{LIBRARY}.{major(runtime.version)}"} - {library.name}:
        (folder / link).unlink(missing_ok=True)
        (folder / link).symlink_to(library.name)
