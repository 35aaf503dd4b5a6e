"""Finding ORT's C API header, with all that it includes, and checking it against the library."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path

from edgebuild import events
from edgebuild.errors import DownloadError, EdgebuildError, InputError, RefusalError
from edgebuild.findings import Finding, error, forced, note
from edgebuild.ort import header_sources
from edgebuild.ort.header_sources import MAIN_HEADER, SIZE_LIMIT
from edgebuild.ort.runtime import Runtime
from edgebuild.system import trees
from edgebuild.system.cache import Cache, fingerprint, stamp
from edgebuild.system.files import decode_text, read_limited

REMOTE_SOURCES = ("github", "conda")
_MOST_HEADERS = 64

Headers = dict[str, str]  # file name to text


def find_headers(
    runtime: Runtime, cache: Cache, choice: str | None = None, *, oldest_api: int = 0, force: bool = False
) -> Headers:
    """`choice` is a folder, "github" or "conda". By default: beside the library, the cache, GitHub, conda-forge."""
    if choice and choice not in REMOTE_SOURCES:
        headers = read_headers(_named_folder(Path(choice)))
    else:
        headers = (None if choice else _beside(runtime, cache, oldest_api)) or _downloaded(
            runtime, cache, choice, oldest_api
        )
    if mismatch := _mismatch(headers, runtime, oldest_api):
        if not force:
            raise RefusalError.of([mismatch])
        events.report(*forced([mismatch]))
    return headers


def read_headers(folder: Path) -> Headers:
    """The main header and its includes, with Unix line ends so that the same text gives the same hash."""
    return _follow_includes(lambda name: read_limited(folder / name, SIZE_LIMIT, "ONNX Runtime header"), str(folder))


def api_version(headers: Headers) -> int:
    found = re.search(r"^\s*#\s*define\s+ORT_API_VERSION\s+(\d{1,4})\b", headers[MAIN_HEADER], re.MULTILINE)
    return int(found[1]) if found else 0


def write_headers(headers: Headers, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in headers.items():
        (folder / name).write_text(text, encoding="utf-8")


def _follow_includes(read: Callable[[str], bytes], origin: str) -> Headers:
    headers: Headers = {}
    pending = [MAIN_HEADER]
    while pending and len(headers) < _MOST_HEADERS:
        if (name := pending.pop()) in headers:
            continue
        headers[name] = text = decode_text(read(name))
        if text.lstrip()[:1] in ("<", "{", "") or not api_version(headers) or _is_cut(text):
            raise InputError(
                "header-invalid",
                f"{name} from {origin} is not a whole C header.\nIt may be a web page saved under the header's name.",
                "Use the file's raw address, or leave out --ort-headers and let edgebuild download it.",
            )
        pending += re.findall(r'^\s*#\s*include\s+"([\w-]+\.(?:h|inc))"', text, re.MULTILINE)
    return headers


def _is_cut(text: str) -> bool:
    code = re.sub(r"//[^\n]*|/\*.*?\*/", "", text, flags=re.DOTALL)
    opened, closed = (len(re.findall(rf"^\s*#\s*{word}", code, re.MULTILINE)) for word in ("if", "endif"))
    return opened != closed or code.count("{") != code.count("}")


def _mismatch(headers: Headers, runtime: Runtime, oldest_api: int) -> Finding | None:
    found, fix = api_version(headers), f"Use the headers of ONNX Runtime {runtime.version}."
    if found > runtime.api_version:
        return error(
            "header-too-new",
            f"The header is for API {found} (ONNX Runtime 1.{found}), but the library is {runtime.version}, "
            f"with API {runtime.api_version}.",
            fix,
        )
    if found < oldest_api:
        return error("header-too-old", f"The header is for API {found}, and this release needs {oldest_api}.", fix)
    return None


def _named_folder(path: Path) -> Path:
    folder = path.parent if path.is_file() and path.name == MAIN_HEADER else header_sources.folder_below(path)
    if not folder:
        raise InputError(
            "header-missing", f"There is no {MAIN_HEADER} in {path}.", "Give --ort-headers a folder, github or conda."
        )
    return folder


def _beside(runtime: Runtime, cache: Cache, oldest_api: int) -> Headers | None:
    """Headers that came with the library, unless they are unusable: another source may do better."""
    path = Path(runtime.path)
    if runtime.kind == "tarball":
        unpacked = cache.folder("headers") / f"tarball-{fingerprint(stamp(path))}"
        path = trees.kept(unpacked, cache, lambda draft: header_sources.from_tarball(Path(runtime.path), draft))
    folder = header_sources.folder_below(path) or (
        header_sources.folder_below(path.parent) if runtime.kind == "folder" else None
    )
    if not folder:
        return None
    try:
        headers = read_headers(folder)
        unusable = _mismatch(headers, runtime, oldest_api)
    except InputError as failure:
        unusable = failure.findings[0]
    if unusable:
        events.report(note("header-passed-over", f"The headers beside the library are not used.\n{unusable.message}"))
    return None if unusable else headers


def _downloaded(runtime: Runtime, cache: Cache, choice: str | None, oldest_api: int) -> Headers:
    version = runtime.library_version or runtime.version
    folder = cache.folder("headers") / version
    with cache.lock(f"the headers of ONNX Runtime {version}"):
        if trees.intact(folder, cache) and not _mismatch(headers := read_headers(folder), runtime, oldest_api):
            return headers
        cache.require_network(f"the headers of ONNX Runtime {version}")
        failures: list[Finding] = []
        for source in [choice] if choice else REMOTE_SOURCES:
            scratch = cache.folder("scratch") / f"headers-{version}"
            try:
                with events.step(f"Fetching the headers of ONNX Runtime {version} from {source}"):
                    headers = _fetch(source, version, runtime, oldest_api, scratch)
            except EdgebuildError as failure:
                failures += failure.findings
                continue
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
            with trees.sealing(folder, cache) as draft:
                write_headers(headers, draft)
            return headers
    summary = f"No source had the headers of ONNX Runtime {version}."
    raise DownloadError.of(
        [*failures, error("header-missing", summary, "Give --ort-headers a folder that holds them.")]
    )


def _fetch(source: str, version: str, runtime: Runtime, oldest_api: int, scratch: Path) -> Headers:
    if source == "conda":
        headers = read_headers(header_sources.from_conda(version, oldest_api, scratch))
    else:
        headers = _follow_includes(header_sources.github_reader(version, scratch), "GitHub")
    if mismatch := _mismatch(headers, runtime, oldest_api):
        raise RefusalError.of([mismatch])
    return headers
