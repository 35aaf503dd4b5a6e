"""Which version of each package is current on one Python of an index, and which are yanked."""

from collections.abc import Collection, Sequence

from msgspec import structs
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from edgebuild.core import events
from edgebuild.core.errors import InputError
from edgebuild.core.findings import note, some, warning
from edgebuild.core.versions import allows_python
from edgebuild.deploy.publishing.catalogue import ListedWheel
from edgebuild.deploy.publishing.index import Index
from edgebuild.targets.binary.wheel import read_wheel
from edgebuild.targets.distributions import CUDA_GENAI, family
from edgebuild.wheels.in_force import in_force

_WITH_CUDA = (CUDA_GENAI, "onnxruntime-gpu")


def choose(index: Index, named: Sequence[ListedWheel], asked: Sequence[ListedWheel]) -> list[ListedWheel]:
    """A wheel of each package that this Python has or is given, and of the user's packages that those need.

    It may have been published for another Python. A yanked one stays only if this Python can install no other.
    """
    entries, current = index.catalogue.entries, index.catalogue.entries_named(index.current.wheels)
    filenames = {entry.filename for entry in (*current, *named)}
    own = [entry for entry in entries if (entry in asked or not entry.is_dependency) and _installs(index, entry)]
    highest = {family(entry.name): entry for entry in current}
    highest |= _highest(index, {*own, *index.catalogue.entries_named(tuple(filenames))}, asked)

    in_use = {
        *filenames,
        *index.current.dependencies,
        *(entry.filename for entry in own if entry.python == index.python),
    }
    packages = {family(entry.name) for entry in entries if entry.filename in in_use} & highest.keys()
    requires = {entry.name: read_wheel(index.source(entry)).requires for entry in highest.values()}
    needs = in_force([highest[package].name for package in packages], requires, index.target)
    packages |= {family(need.name) for need in needs}
    return [highest[package] for package in sorted(highest) if package in packages]


def _installs(index: Index, entry: ListedWheel) -> bool:
    return index.offers(entry) and allows_python(entry.requires_python, index.python)


def _highest(
    index: Index, entries: Collection[ListedWheel], asked: Sequence[ListedWheel]
) -> dict[tuple[str, ...], ListedWheel]:
    """Beside a final release, a pre-release must be `asked` for. It then stays current until another final comes."""
    candidates = sorted((entry for entry in entries if not entry.yanked), key=_rank)
    finals = {entry for entry in candidates if not Version(entry.version).is_prerelease}
    released = {entry.name for entry in finals}
    just_released = {entry.name for entry in finals if index.is_new(entry)}
    current = index.catalogue.entries_named(index.current.wheels)
    staying = [entry for entry in current if entry.name not in just_released]
    wanted = {entry.filename for entry in (*finals, *asked, *staying)}
    return {family(entry.name): entry for entry in candidates if entry.filename in wanted or entry.name not in released}


def make_current(index: Index, wanted: Requirement) -> ListedWheel:
    """Installers take the highest version, so those above the wanted one are yanked."""
    matching = _matching(wanted, index)
    if not matching:
        versions = ", ".join(entry.version for entry in _wheels_of(wanted, index)) or "no version"
        message = (
            f"For Python {index.python}, {index.folder} has {versions} of {wanted.name}. --current asks for {wanted}."
        )
        raise InputError("not-published", message, "Name one of those, or give its wheel too, with --wheel.")
    # 1.1 matches 1.1+cu126 too.
    exact = [entry for entry in matching if not Version(entry.version).local]
    return _put_on_top(index, max(exact or matching, key=_rank))


def follow(index: Index, wanted: Requirement) -> ListedWheel | None:
    """Make current this Python's own wheel of what was asked for on another, if it has one."""
    matching = _matching(wanted, index)
    return _put_on_top(index, max(matching, key=lambda entry: (not entry.yanked, _rank(entry)))) if matching else None


def _matching(wanted: Requirement, index: Index) -> list[ListedWheel]:
    return [entry for entry in _wheels_of(wanted, index) if wanted.specifier.contains(entry.version, prereleases=True)]


def _wheels_of(wanted: Requirement, index: Index) -> list[ListedWheel]:
    name = canonicalize_name(wanted.name)
    return [entry for entry in index.catalogue.entries if entry.name == name and _installs(index, entry)]


def _put_on_top(index: Index, entry: ListedWheel) -> ListedWheel:
    entries, chosen = index.catalogue.entries, structs.replace(entry, yanked=False)
    entries[entries.index(entry)] = chosen
    yank_above(index, chosen, entries)
    return chosen


def yank_above(index: Index, chosen: ListedWheel, among: Sequence[ListedWheel]) -> None:
    entries = index.catalogue.entries
    for entry in list(among):
        if family(entry.name) == family(chosen.name) and _rank(entry) > _rank(chosen) and index.offers(entry):
            entries[entries.index(entry)] = structs.replace(entry, yanked=True)


def report_yanked(index: Index, before: Collection[str]) -> None:
    """`before` has the names of the files that were yanked already."""
    yanked = [entry for entry in index.catalogue.entries if entry.yanked]
    for name, version in dict.fromkeys((each.name, each.version) for each in yanked if each.filename not in before):
        events.say(f"{name} {version} is now yanked.")
    for python, current in index.catalogue.current.items():
        installed = {*current.wheels, *current.dependencies}
        if pinned := [f"{entry.name} {entry.version}" for entry in yanked if entry.filename in installed]:
            message = f"On Python {python}, requirements.txt still installs what was yanked: {some(pinned)}."
            events.report(warning("yanked-still-current", message, "Publish a version that this Python can install."))


def note_passed_over(named: Sequence[ListedWheel], chosen: Sequence[ListedWheel]) -> None:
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
