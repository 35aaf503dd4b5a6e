"""Which release `--ref` or `--source` names."""

import re
import sys
from pathlib import Path

from msgspec import structs
from packaging.version import InvalidVersion, Version

from edgebuild.builder import source
from edgebuild.errors import InputError, RefusalError
from edgebuild.plan.plan import Source
from edgebuild.plan.request import Checkout
from edgebuild.plan.specs import checkout_of
from edgebuild.recipe.format import Recipe, Release
from edgebuild.system import process
from edgebuild.system.cache import Cache
from edgebuild.system.files import decode_text, read_limited

_REF = re.compile(r"\w[\w./+-]{0,199}", re.ASCII)
_VERSION_FILE_LIMIT = 1024


def find_checkout(
    recipe: Recipe, ref: str | None, folder: Path | None, cache: Cache, *, download: bool
) -> Checkout | None:
    """Without `download`, a ref that the recipe does not know is judged by its name alone."""
    if folder:
        return _own(recipe, folder, ref, cache)
    if ref is None:
        return None
    if release := recipe.find_release(ref):
        return checkout_of(recipe, release)
    if not (_REF.fullmatch(ref) and recipe.repository):
        raise InputError("flag-invalid", f"{recipe.name} has no --ref {ref!r}.", "Give it a release, tag or commit.")
    version = _as_version(ref) if "." in ref else None
    remote = Source(repository=recipe.repository, ref=f"v{ref}" if version and ref[0].isdigit() else ref)
    if not download:
        return Checkout(remote, Release(version or recipe.newest_first()[0].version, evidence="inferred"), known=False)
    remote = source.pinned(remote, cache)
    if release := recipe.find_release(remote.commit or ""):
        return Checkout(remote, release)
    folder = source.folder_of(remote, cache)
    return _unknown(recipe, remote, folder, _version_in(recipe, folder), cache)


def _own(recipe: Recipe, folder: Path, ref: str | None, cache: Cache) -> Checkout:
    version, head = _version_in(recipe, folder), source.head_of(folder)
    # Some tags hold another version's number, so the commit is believed first.
    release = recipe.find_release(head or "") or recipe.find_release(version)
    if ref and not ((head or "").startswith(ref) or ref.removeprefix("v") == (release.version if release else version)):
        raise InputError(
            "source-not-ref",
            f"{folder} holds {recipe.name} {release.version if release else version}, and --ref asks for {ref}.",
            "Check that ref out there, or leave out one of the two flags.",
        )
    own = structs.replace(source.pinned(Source(folder=str(folder)), cache), ref=head or "")
    return Checkout(own, release) if release else _unknown(recipe, own, folder, version, cache)


def _unknown(recipe: Recipe, origin: Source, folder: Path, version: str, cache: Cache) -> Checkout:
    question = ["driver options", origin.commit or origin.sha256, recipe.driver.script]
    options = frozenset(cache.remember(question, list[str], lambda: _ask_driver(folder, recipe.driver.script)))
    if options and recipe.driver.defines_flag not in options:
        raise RefusalError(
            "driver-unsuitable",
            f"The {recipe.driver.script} of {recipe.name} {version} has no {recipe.driver.defines_flag}.",
            f"Use {recipe.newest_first()[-1].version} or newer.",
        )
    return Checkout(origin, Release(version, evidence="inferred"), known=False, options=options or None)


def _ask_driver(folder: Path, script: str) -> list[str]:
    result = process.run([sys.executable, "-B", folder / script, "--help"], cwd=folder, timeout=60)
    # argparse starts a line with each option. Elsewhere a help text may name options that are gone.
    listed = re.findall(r"^ {2}(-.*?)(?: {2}|$)", result.stdout if result.ok else "", re.MULTILINE)
    return re.findall(r"--[\w-]+", " ".join(listed))


def _version_in(recipe: Recipe, folder: Path) -> str:
    for name in (recipe.driver.script, recipe.version_file):
        if not (folder / name).is_file():
            raise InputError(
                "source-invalid", f"{folder} has no {name}.", f"Give --source the top folder of {recipe.name}."
            )
    text = decode_text(read_limited(folder / recipe.version_file, _VERSION_FILE_LIMIT, "version file")).strip()
    if version := _as_version(text):
        return version
    raise InputError("source-invalid", f"{folder / recipe.version_file} holds {text!r}.", "It must hold a version.")


def _as_version(text: str) -> str | None:
    try:
        return Version(text).public.rpartition("!")[2]
    except InvalidVersion:
        return None
