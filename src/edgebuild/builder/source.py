"""A spec's source as a folder: the user's own, one that edgebuild ships, or a commit fetched into the cache."""

import re
import time
from pathlib import Path

from msgspec import structs

from edgebuild import events
from edgebuild.errors import DownloadError, InputError, file_errors_as
from edgebuild.plan.plan import Source
from edgebuild.system import process, trees
from edgebuild.system.cache import Cache, fingerprint
from edgebuild.system.files import write_atomically
from edgebuild.system.github import repository_url
from edgebuild.system.resources import shipped

_COMMIT = re.compile("[0-9a-f]{40}")
_BUILD_FILES = re.compile(r"(^|/)(cmake/|CMakeLists\.txt$|build\.py$)|\.cmake$")
_ATTEMPTS = 3
_GIT = ("git", "-c", "core.autocrlf=false", "-c", "http.lowSpeedLimit=1000", "-c", "http.lowSpeedTime=60")
_QUIET_GIT = {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1", "GIT_WORK_TREE": None, "GIT_INDEX_FILE": None}


def pinned(source: Source, cache: Cache) -> Source:
    """The source with its commit, or with the hash that its folder has now."""
    if not source.folder:
        return source if source.commit else structs.replace(source, commit=_resolve(source, cache))
    folder = folder_of(source, cache)
    if not folder.is_dir():
        raise InputError("source-invalid", f"The source folder {folder} is missing.", "Check the path.")
    return structs.replace(source, sha256=trees.tree_hash(folder, cache))


def lineage(source: Source, cache: Cache) -> str:
    """Names a pinned source apart from edits to its code, which change nothing that CMake downloads or remembers."""
    return source.commit or trees.tree_hash(folder_of(source, cache), cache, only=_BUILD_FILES)


def folder_of(source: Source, cache: Cache) -> Path:
    if source.folder:
        return shipped("recipes") / source.folder
    commit = source.commit or _resolve(source, cache)
    return trees.kept(cache.folder("sources") / commit, cache, lambda draft: _check_out(source, commit, draft, cache))


def head_of(folder: Path) -> str | None:
    """The commit that a user's checkout is at, if it is one. Nothing is written there."""
    if not (folder / ".git").exists():
        return None
    try:
        answer = process.run([*_GIT, "--git-dir", folder / ".git", "rev-parse", "HEAD"], timeout=30).stdout.strip()
    except InputError:
        return None
    return answer if _COMMIT.fullmatch(answer) else None


def _resolve(source: Source, cache: Cache) -> str:
    """A branch moves, so it is looked up each time; offline, the last answer stands."""
    memo = cache.folder("sources") / f"{fingerprint([source.repository, source.ref])}.ref"
    known = memo.read_text(errors="replace") if memo.exists() else ""
    if _COMMIT.fullmatch(known) and (cache.offline or known.startswith(source.ref)):
        return known
    with cache.scratch() as clone:
        commit = _fetch(source, source.ref, clone, cache)
        trees.kept(cache.folder("sources") / commit, cache, lambda draft: _export(clone, commit, draft))
    write_atomically(memo, commit)
    return commit


def _check_out(source: Source, commit: str, folder: Path, cache: Cache) -> None:
    with cache.scratch() as clone:
        _export(clone, _fetch(source, commit, clone, cache), folder)


@file_errors_as(DownloadError)
def _fetch(source: Source, wanted: str, clone: Path, cache: Cache) -> str:
    """Returns the commit. One commit alone is tried first; a short hash or a plain web server needs the history."""
    from edgebuild.system.download import FIRST_PAUSE_SECONDS, public_url

    url = repository_url(source.repository)
    cache.require_network(f"the source of {source.repository} at {source.ref or wanted}")
    with events.step(f"Fetching {source.repository} at {source.ref or wanted}"):
        _git(clone, "init", "--quiet", "--bare")
        for attempt in range(_ATTEMPTS):
            if _git(clone, "fetch", "--depth=1", "--", url, wanted).ok:
                return _git(clone, "rev-parse", "FETCH_HEAD^{commit}").stdout.strip()
            whole = _git(clone, "fetch", "--tags", "--", url, "+refs/heads/*:refs/heads/*")
            if whole.ok:
                break
            time.sleep(FIRST_PAUSE_SECONDS * 2**attempt)
        else:
            raise DownloadError(
                "source-unreachable",
                f"git could not fetch {public_url(url)}.\n{whole.complaint}",
                "Check the network; or set EDGEBUILD_GITHUB to a mirror; or give a checkout with --source.",
            )
        found = _git(clone, "rev-parse", "--verify", "--quiet", f"{wanted}^{{commit}}")
        if not found.ok:
            raise DownloadError(
                "ref-missing",
                f"{public_url(url)} has no {wanted}{f', the commit of {source.ref}' if wanted != source.ref else ''}.",
                "Check --ref, and that a mirror is up to date. No other version is built in its place.",
            )
        return found.stdout.strip()


def _export(clone: Path, commit: str, folder: Path) -> None:
    result = _git(clone, "--work-tree", str(folder), "checkout", "--force", commit, "--", ":/")
    if not result.ok:
        raise DownloadError(
            "source-unreachable", f"git could not check out {commit}.\n{result.complaint}", "Check the disk."
        )


def _git(clone: Path, *arguments: str) -> process.Result:
    return process.run([*_GIT, "--git-dir", clone, *arguments], cwd=clone, env=_QUIET_GIT)
