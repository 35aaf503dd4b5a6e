"""Files that appear whole or not at all, and files as people save them."""

from __future__ import annotations

import base64
import contextlib
import ctypes
import errno
import fcntl
import hashlib
import math
import os
import re
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from edgebuild.core import events
from edgebuild.core.errors import InputError

# What `drafting` yields. Only a killed process leaves one.
READ_BY_ALL = stat.S_IRGRP | stat.S_IROTH
DRAFT = re.compile(r"\.(?P<name>.+)\.(?P<writer>\d+)\.draft")
_TEXT_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def record_hash(sha256: str) -> str:
    """A hexadecimal SHA-256 as a wheel's RECORD spells it."""
    return "sha256=" + base64.urlsafe_b64encode(bytes.fromhex(sha256)).decode().rstrip("=")


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()


def human_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.0f} {unit}"
        size /= 1024
    return f"{size:.1f} GiB"


def free_bytes(path: Path) -> int:
    """Free space where `path` is, or would be made."""
    path = path.absolute()
    while not path.exists():
        path = path.parent
    return shutil.disk_usage(path).free


def size_of(path: Path) -> int:
    """The bytes of a file, or of all files in a folder. Links are not followed."""
    try:
        if path.is_dir() and not path.is_symlink():
            return sum(size_of(inner) for inner in path.iterdir())
        return path.lstat().st_size
    except (FileNotFoundError, PermissionError):
        return 0


def remove(path: Path) -> None:
    """Remove a file, link or folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    """Make a file's content, or a folder's list of names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flush_file_system(folder: Path) -> None:
    """For thousands of new files, each of which would wait for the disk by itself."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(folder))
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacing(path: Path, *, own_folder: bool = False) -> Iterator[Path]:
    """Yield a name to make a file or folder under. It becomes `path` only if the block succeeds.

    A link, device or pipe at `path` is written through. A folder with content is replaced only if the caller knows
    it to be edgebuild's `own_folder`.
    """
    if is_stream(path) and not own_folder:
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch, path.name)
            with Path(scratch, path.name).open("rb") as content, path.open("ab") as stream:
                shutil.copyfileobj(content, stream)
        return
    if path.is_symlink() and not own_folder:
        path = _end_of(path)
    if path.is_dir() and not own_folder and any(path.iterdir()):
        raise _folder_in_the_way(path)
    with drafting(path) as draft:
        yield draft
        if draft.is_file():
            if path.is_file():
                draft.chmod(path.stat().st_mode | draft.stat().st_mode & 0o100)  # a private file stays private
            flush_to_disk(draft)
        if own_folder:
            remove(path)
        elif path.is_dir() and not draft.is_dir():
            raise _folder_in_the_way(path)
        draft.replace(path)


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yield a free name beside `path`. What is left under it is removed: at the end, or after a kill by the next."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Linux numbers threads as it does processes, so /proc shows whether a draft's writer still runs.
    draft = path.with_name(f".{path.name}.{threading.get_native_id()}.draft")
    remove_abandoned_drafts(path)
    remove(draft)
    try:
        yield draft
    finally:
        remove(draft)


def is_stream(path: Path) -> bool:
    """Whether `path` is a device or a pipe, or a name such as /dev/stdout for a file that is open already."""
    if not path.exists() or path.is_dir():
        return False
    return not path.is_file() or re.fullmatch(r"/dev|/proc/\d+/fd", os.path.realpath(path.parent)) is not None


def _end_of(link: Path) -> Path:
    end = Path(os.path.realpath(link))
    if end.is_symlink():
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), str(link))
    return end


def _folder_in_the_way(path: Path) -> InputError:
    return InputError("output-in-use", f"{path} is a folder, which an output never replaces.", "Give another name.")


def remove_abandoned_drafts(path: Path) -> None:
    for other in path.parent.glob(".*.draft"):
        draft = DRAFT.fullmatch(other.name)
        if draft and draft["name"] == path.name and not Path("/proc", draft["writer"]).exists():
            with contextlib.suppress(OSError):
                remove(other)


def write_atomically(path: Path, content: bytes | str) -> None:
    if isinstance(content, str):
        content = content.encode(errors="surrogateescape")
    with replacing(path) as draft:
        draft.write_bytes(content)


def read_limited(path: Path, limit: int, what: str) -> bytes:
    """The bytes of a file that the user named. `what` names it in errors, such as "target file"."""
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as cause:
        raise InputError(
            "file-unreadable",
            f"Cannot read the {what} {path}: {cause.strerror}.",
            "Check the path and its permissions.",
        ) from cause
    if len(content) > limit:
        raise InputError(
            "file-too-large",
            f"{path} is larger than {human_size(limit)}, the limit for a {what}.",
            "Check that it is the right file.",
        )
    return content


def decode_text(content: bytes) -> str:
    """Text from any editor: UTF-8, UTF-16 or UTF-32 with a byte order mark, or Windows-1252; any line ends."""
    import charset_normalizer  # takes 40 ms, which `--help` should not pay

    # With so small a sample nothing is guessed from the words: the first encoding that fits all bytes is taken.
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=_TEXT_ENCODINGS, steps=1, chunk_size=1, threshold=math.inf, preemptive_behaviour=False
    )
    return re.sub(r"\r\n?", "\n", str(matches.best()))


@contextlib.contextmanager
def locked(path: Path, waiting: str | None, *, shared: bool = False) -> Iterator[None]:
    """Hold the lock of a folder, or of a file that is made for it. The kernel frees that of a killed process.

    `waiting` is the title of the step that waits for another holder. Without one, that is a BlockingIOError.
    """
    # NFS locks only a file that is open for writing, but one that `sudo edgebuild` made can only be read.
    is_read_only = path.is_dir() or (path.exists() and not os.access(path, os.W_OK))
    descriptor = os.open(path, os.O_RDONLY if is_read_only else os.O_RDWR | os.O_CREAT, 0o666)
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            if waiting is None:
                raise
            with events.step(waiting):
                fcntl.flock(descriptor, kind)
        yield
    finally:
        os.close(descriptor)


def reach(path: Path) -> int:
    """A mask of those who can get to it. Many systems shut a home and its cache, whatever these hold."""
    home, mask = Path.home().resolve(), ~0
    for folder in set(path.parents) - {home / ".cache", home, *home.parents}:
        for enter, access in ((stat.S_IXGRP, stat.S_IRWXG), (stat.S_IXOTH, stat.S_IRWXO)):
            if not folder.stat().st_mode & enter:
                mask &= ~access
    return mask
