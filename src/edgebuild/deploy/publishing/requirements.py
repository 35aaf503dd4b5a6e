"""The set of wheels that requirements.txt installs, and all else that a device needs to do without another index."""

import dataclasses
import shlex
from collections.abc import Collection, Iterator, Sequence

from msgspec import structs
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from edgebuild.core import events
from edgebuild.core.errors import DownloadError, InputError, RefusalError
from edgebuild.core.findings import note, some, warning
from edgebuild.core.versions import allows_python
from edgebuild.deploy.publishing.catalogue import Current, ListedWheel
from edgebuild.deploy.publishing.index import Index, Upload
from edgebuild.deploy.publishing.public import PublicIndex
from edgebuild.targets.binary.wheel import Wheel, read_wheel
from edgebuild.targets.distributions import CUDA_GENAI, GENAI_DISTRIBUTIONS, ORT_DISTRIBUTIONS, family
from edgebuild.wheels.builds import mixed_builds, shared_modules
from edgebuild.wheels.companions import check_complete, info_of, with_companions
from edgebuild.wheels.in_force import in_force
from edgebuild.wheels.requirements import genai_pins
from edgebuild.wheels.resolver import Compatibility, parse_requirement
from edgebuild.wheels.runtime_wheel import runtime_requirements
from edgebuild.wheels.wheelhouse import Wheelhouse

_WITH_CUDA = (CUDA_GENAI, "onnxruntime-gpu")
_PUBLISH_AGAIN = (
    "If versions conflict, publish wheels that agree, or choose them with --current. If a download failed, try again. "
    "Where PyPI cannot be reached, name a mirror of it with --public-index."
)


def make_current(index: Index, wanted: Requirement) -> ListedWheel:
    """Installers take the highest version, so those above the wanted one are yanked."""
    entries = index.catalogue.entries
    named = [entry for entry in entries if entry.name == canonicalize_name(wanted.name) and index.offers(entry)]
    matching = [entry for entry in named if wanted.specifier.contains(entry.version, prereleases=True)]
    if not matching:
        versions = ", ".join(entry.version for entry in named) or "no version"
        message = f"{index.folder} has {versions} of {wanted.name}, and --current asks for {wanted}."
        raise InputError("not-published", message, "Name one of those, or give its wheel too, with --wheel.")
    # 1.1 matches 1.1+cu126 too.
    exact = [entry for entry in matching if not Version(entry.version).local]
    chosen = max(exact or matching, key=_rank)
    entries[entries.index(chosen)] = structs.replace(chosen, yanked=False)
    _yank_above(index, chosen, entries)
    return chosen


def _yank_above(index: Index, chosen: ListedWheel, among: Sequence[ListedWheel]) -> None:
    entries = index.catalogue.entries
    for entry in list(among):
        if family(entry.name) == family(chosen.name) and _rank(entry) > _rank(chosen) and index.offers(entry):
            entries[entries.index(entry)] = structs.replace(entry, yanked=True)


def report_yanked(index: Index, before: Collection[str]) -> None:
    """`before` has the names of the files that were yanked already."""
    for entry in index.catalogue.entries:
        if entry.yanked and entry.filename not in before:
            events.say(f"{entry.name} {entry.version} is now yanked.")


def require_companions(index: Index, wheels: Sequence[Wheel]) -> None:
    """What the user did not name is not published, and the public index's package of that name is a stranger's."""
    listed = {entry.name for entry in index.catalogue.entries if not entry.is_dependency}
    if absent := list(check_complete(wheels, listed)):
        beside = [each for each in with_companions(wheels) if each not in wheels and each.name not in listed]
        flags = shlex.join(word for each in beside for word in ("--wheel", str(each.path)))
        if flags:
            message = f"The index lacks {some(each.name for each in beside)}, which these wheels were built against."
            raise InputError("not-published", message, f"Add {flags}")
        raise RefusalError.of(absent)


def update_current(
    index: Index,
    given: Sequence[ListedWheel],
    asked: Sequence[ListedWheel],
    wheelhouse: Wheelhouse,
    public: PublicIndex,
) -> None:
    """The highest version of each package becomes current, unless that breaks a set that installs.

    The wheels `given` or `asked` for count even if they first came as a dependency, or for another Python.
    """
    before, named = index.current, [*given, *asked]
    chosen = _highest(index, {*before.wheels, *(entry.filename for entry in named)}, asked)
    _note_passed_over(named, chosen)
    wheels = [read_wheel(index.source(entry)) for entry in chosen]
    _require_unmixed(wheels)
    for (one, other), modules in shared_modules({wheel.name: info_of(wheel) for wheel in wheels}).items():
        message = f"pip installs both {one} and {other}, and either may overwrite the other's {some(modules)}."
        fix = "To retire a name, publish a last version of it that has no modules."
        events.report(warning("modules-shared", message, fix))
    names = {wheel.name for wheel in wheels}
    has_genai = not names.isdisjoint(GENAI_DISTRIBUTIONS)

    left_to_device = {name for _, name, _ in wheelhouse.compiled_against(wheels)} - names
    for name in sorted(left_to_device):
        events.say(f"The index has no {name}, so a device must have the one that these wheels were built against.")

    by_address = list(_required_by_address(wheels, wheelhouse.target))
    if by_address:
        _warn_incomplete("\n".join(by_address), "Require it by its name, or give pip --no-deps.")

    current = Current(wheels=tuple(entry.filename for entry in chosen))
    try:
        needed = wheelhouse.dependencies(wheels, genai_pins(wheels), installed={}, without=left_to_device)
        if lacking := _lacking_of_stack([*wheels, *needed], wheelhouse.target):
            _warn_incomplete("\n".join(lacking), "Publish that too, with --wheel; or give pip --no-deps.")
        copies = _copies(index, needed, wheels, public)
        current = Current(current.wheels, copies, complete=len(copies) == len(needed) and not (by_address or lacking))
        if has_genai:
            requirements = [*runtime_requirements(), "pip"]
            for_setup = wheelhouse.dependencies([*wheels, *needed], requirements, installed={}, without=left_to_device)
            _copies(index, for_setup, [*wheels, *needed], public)
    except DownloadError as failure:
        stays = not (current.complete or current.dependencies) and (before.complete or before.dependencies)
        if stays and asked:
            message = f"The index would not install with that --current, so nothing has changed.\n{failure}"
            raise RefusalError("index-incomplete", message, _PUBLISH_AGAIN) from None
        _warn_incomplete(str(failure), _PUBLISH_AGAIN)
        if stays:
            events.say("requirements.txt still installs the earlier wheels, but the pages offer the new ones too.")
            return
    index.catalogue.current[index.python] = current
    for entry in chosen:  # or installers would take a public copy in place of the user's own build
        _yank_above(index, entry, [each for each in index.catalogue.entries if each.is_dependency])


def update_other_pythons(
    index: Index, asked: Sequence[ListedWheel], published: str | None, public: PublicIndex
) -> None:
    """The pages are the same for every Python. Each keeps its own packages, and their versions follow."""
    for python in sorted(index.catalogue.current.keys() - {index.python}):
        other = dataclasses.replace(index, target=dataclasses.replace(index.target, python=python))
        shared = _shared_with(other, other.current.wheels)
        wanted = [entry for entry in asked if entry in shared]
        chosen = _highest(other, {*other.current.wheels, *(entry.filename for entry in wanted)}, wanted)
        if {entry.filename for entry in chosen} != set(other.current.wheels):
            versions = ", ".join(f"{entry.name} {entry.version}" for entry in chosen)
            events.say(f"The index serves Python {python} too. Choosing for that: {versions or 'nothing'}")
            wheelhouse = Wheelhouse(other.target, public.wheelhouse.cache)
            with_site = Wheelhouse(other.target, wheelhouse.cache, also=published)
            update_current(other, [], wanted, with_site, PublicIndex(public.address, wheelhouse))


def _shared_with(index: Index, filenames: Collection[str]) -> list[ListedWheel]:
    """The user's wheels that this Python can install, of the packages that it has or is given."""
    entries = index.catalogue.entries
    in_use = {*filenames, *index.current.dependencies}
    packages = {family(entry.name) for entry in entries if entry.filename in in_use}
    own = [entry for entry in entries if family(entry.name) in packages and not entry.is_dependency]
    return [entry for entry in own if index.offers(entry) and allows_python(entry.requires_python, index.python)]


def _lacking_of_stack(wheels: Sequence[Wheel], target: Compatibility) -> list[str]:
    """pip holds to the requirements on genai and ONNX Runtime, by their very names. A conflict is an error."""
    versions = {wheel.name: wheel.version for wheel in wheels}
    needs = in_force(versions, {wheel.name: wheel.requires for wheel in wheels}, target)
    lacking = []
    for need in filter(lambda need: need.is_on_stack, needs):
        if need.name not in versions:
            lacking.append(f"{need}, and it has none of that name.")
        elif rejected := need.rejected(versions):
            raise DownloadError("wheel-unavailable", f"{need}, and it has {rejected[0]}.", _PUBLISH_AGAIN)
    if versions.keys() & GENAI_DISTRIBUTIONS and versions.keys().isdisjoint(ORT_DISTRIBUTIONS):
        return ["It has genai, but no ONNX Runtime."]
    return lacking


def _required_by_address(wheels: Sequence[Wheel], target: Compatibility) -> Iterator[str]:
    """edgebuild takes a wheel of that name for such a requirement, but pip and uv do not."""
    for wheel in wheels:
        for requirement in (parse_requirement(text) for text in wheel.requires if "@" in text):
            if requirement.url and target.applies(requirement, extra=""):
                yield f"{wheel.name} requires {requirement.name} from an address of its own."


def _require_unmixed(wheels: Sequence[Wheel]) -> None:
    versions = {wheel.name: wheel.version for wheel in wheels}
    for name, other in mixed_builds({wheel.name: info_of(wheel) for wheel in wheels}):
        raise RefusalError(
            "builds-mixed",
            f"The index would offer {name} {versions[name]} with {other} {versions[other]}, "
            "but it was compiled against another build of that.",
            f"Build {name} again, and publish both together. To go back to earlier builds, name both with --current.",
        )


def _highest(index: Index, filenames: set[str], asked: Sequence[ListedWheel]) -> list[ListedWheel]:
    """Beside a final release, a pre-release must be `asked` for. It then stays current until another final comes."""
    candidates, shared = [], _shared_with(index, filenames)
    for entry in sorted(index.catalogue.entries, key=_rank):
        is_own = entry.python == index.python and not entry.is_dependency
        if not entry.yanked and (is_own or entry.filename in filenames or entry in shared):
            candidates.append(entry)
    finals = {entry for entry in candidates if not Version(entry.version).is_prerelease}
    released = {entry.name for entry in finals}
    just_released = {entry.name for entry in finals if index.is_new(entry)}
    current = index.catalogue.entries_named(index.current.wheels)
    staying = [entry for entry in current if entry.name not in just_released]
    wanted = {entry.filename for entry in (*finals, *asked, *staying)}
    highest = {}
    for entry in candidates:
        if entry.filename in wanted or entry.name not in released:
            highest[family(entry.name)] = entry
    return [highest[package] for package in sorted(highest)]


def _note_passed_over(named: Sequence[ListedWheel], chosen: Sequence[ListedWheel]) -> None:
    filenames = {entry.filename for entry in named}
    for current in chosen:
        passed = [entry for entry in named if family(entry.name) == family(current.name)]
        if passed and current.filename not in filenames:
            entry = max(passed, key=_rank)
            message = f"The index still offers {current.name} {current.version}, and not {entry.name} {entry.version}."
            fix = f"To change that, add --current {entry.name}=={entry.version}"
            events.report(note("published-earlier", message, fix))


def _rank(entry: ListedWheel) -> tuple[bool, Version, tuple[int, str] | tuple[()], str]:
    """Neither the order of the arguments nor that of publication counts."""
    build = parse_wheel_filename(entry.filename)[2]
    return entry.name in _WITH_CUDA, Version(entry.version), build, entry.filename


def _copies(index: Index, wheels: Sequence[Wheel], needing: Sequence[Wheel], public: PublicIndex) -> tuple[str, ...]:
    """Add those that are public. Returns the file name of each that the index then has."""
    new = [wheel for wheel in wheels if not index.catalogue.entry(wheel.filename)]
    shown = public.among(new, [wheel for wheel in (*needing, *wheels) if wheel not in new]) if new else []
    private = [wheel for wheel in new if wheel not in shown]
    for wheel in new:
        if wheel not in private:
            [sha256] = public.wheelhouse.cache.hashes([wheel.path])
            index.add(Upload(wheel, sha256, is_dependency=True))
    if private:
        message = "These packages are needed, but were not copied, as they are not known to be public."
        fix = (
            "Install them from their own index, or publish each with --wheel. "
            f"If their names are no secret, having {public} among pip's indexes lets it be asked for them."
        )
        events.report(warning("package-private", "\n".join([message, *(str(wheel.path) for wheel in private)]), fix))
    return tuple(wheel.filename for wheel in wheels if wheel not in private)


def _warn_incomplete(why: str, fix: str) -> None:
    events.report(warning("index-incomplete", f"The index cannot meet all that its wheels require.\n{why}", fix))
