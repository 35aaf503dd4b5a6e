"""An ORT home: `lib` and `include`, as genai's build wants them."""

import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec

from edgebuild.errors import RefusalError
from edgebuild.ort.header_text import Headers, write_headers
from edgebuild.ort.locate import library_files
from edgebuild.ort.runtime import CUDA_PROVIDER, FIRST_WHEEL_WITH_LIBRARY, LIBRARY, Runtime
from edgebuild.ort.unpack import LIBRARIES, unpack
from edgebuild.system import documents
from edgebuild.system.files import sha256_of
from edgebuild.system.versions import major

RECEIPT = ".edgebuild-stage.json"


class StagedFile(msgspec.Struct, frozen=True, order=True):
    name: str  # below the home
    content: str  # its SHA-256, or "-> TARGET" for a link


class Receipt(msgspec.Struct, frozen=True, kw_only=True):
    """What `update_home` has put into a home, and may therefore replace."""

    format: int = 1
    files: tuple[StagedFile, ...]


def fill_home(home: Path, runtime: Runtime, headers: Headers, *, as_links: bool = False) -> None:
    """Fill a new folder. `as_links` spares a short-lived home the copy of libraries that are unpacked already."""
    require_library(runtime)
    write_headers(headers, home / "include")
    folder = home / "lib"
    folder.mkdir()
    if runtime.is_archive:
        unpack(Path(runtime.path), LIBRARIES, folder)
    else:
        for library in library_files(Path(runtime.path)):
            if as_links:
                (folder / library.name).symlink_to(library)
            else:
                shutil.copy(library, folder)
    core = _core_in(folder)
    # The linker asks for the bare name, and the loader for the SONAME.
    for link in {LIBRARY, f"{LIBRARY}.{major(runtime.version)}"} - {core.name}:
        (folder / link).unlink(missing_ok=True)
        (folder / link).symlink_to(core.name)


def fill_home_with_headers(home: Path, headers: Headers) -> None:
    """For an ORT that is not compiled yet. Configuring only checks that the libraries exist, so they are empty."""
    write_headers(headers, home / "include")
    (home / "lib").mkdir()
    for name in (LIBRARY, CUDA_PROVIDER):
        (home / "lib" / name).touch()


def update_home(home: Path, runtime: Runtime, headers: Headers) -> None:
    """Stage into a folder of the user's. Only files that were staged there, and are unchanged, are replaced."""
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=home) as temporary:
        draft = Path(temporary)
        fill_home(draft, runtime, headers)
        wanted = _files_in(draft)
        present = _files_in(home)
        ours = present & _staged_earlier(home)
        to_write = wanted - present
        _refuse_to_replace(present - ours, to_write, home)
        # Saved first too, so that a run that is killed leaves no file unaccounted for.
        _save_receipt(home, ours | to_write)
        for file in ours - wanted:
            (home / file.name).unlink()
        for file in to_write:
            (home / file.name).parent.mkdir(exist_ok=True)
            shutil.move(draft / file.name, home / file.name)
        _save_receipt(home, (ours & wanted) | to_write)


def core_library(runtime: Runtime, scratch: Path) -> Path:
    """libonnxruntime.so as a file to load. Only an archive's is put into `scratch`."""
    if not runtime.is_archive:
        return _core_in(Path(runtime.path))
    unpack(Path(runtime.path), re.compile(rf"{re.escape(LIBRARY)}(\.\d+)*"), scratch)
    return _core_in(scratch)


def require_library(runtime: Runtime) -> None:
    if not runtime.has_library:
        raise RefusalError(
            "ort-no-library",
            f"The wheel of ONNX Runtime {runtime.version} has no {LIBRARY}.\n"
            f"Wheels have that library from {FIRST_WHEEL_WITH_LIBRARY} on.",
            "Give a newer wheel with --ort, or let `edgebuild build --new-ort` download or build one.",
        )


def _core_in(folder: Path) -> Path:
    return next(path for path in library_files(folder) if path.name.startswith(LIBRARY))


def _files_in(home: Path) -> set[StagedFile]:
    """Only names that staging can write are read: the home may be a prefix full of other software."""
    paths = [*home.glob("lib/libonnxruntime*"), *home.glob("include/*.h"), *home.glob("include/*.inc")]
    return {StagedFile(str(path.relative_to(home)), _content_of(path)) for path in paths}


def _content_of(path: Path) -> str:
    if path.is_symlink():
        return f"-> {path.readlink()}"
    return sha256_of(path) if path.is_file() else ""


def _staged_earlier(home: Path) -> set[StagedFile]:
    if not (home / RECEIPT).exists():
        return set()
    return set(documents.load(home / RECEIPT, Receipt, "list of staged files").files)


def _save_receipt(home: Path, files: Iterable[StagedFile]) -> None:
    documents.save(home / RECEIPT, Receipt(files=tuple(sorted(files))))


def _refuse_to_replace(foreign: set[StagedFile], to_write: set[StagedFile], home: Path) -> None:
    names = {file.name for file in to_write}
    clashing = sorted(file.name for file in foreign if file.name in names)
    if clashing:
        raise RefusalError(
            "home-has-other-files",
            f"Staging would replace files in {home} that edgebuild did not put there, or that have changed since.\n"
            + ", ".join(clashing),
            "Give --output a new folder, or move those files out of this one.",
        )
