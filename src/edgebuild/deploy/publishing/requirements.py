"""The set of wheels that requirements.txt installs, and all else that a device needs to do without another index."""

import shlex
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement

from edgebuild.core import events
from edgebuild.core.errors import DownloadError, InputError, RefusalError
from edgebuild.core.findings import some, warning
from edgebuild.deploy.publishing.catalogue import Current, ListedWheel
from edgebuild.deploy.publishing.index import Index, Upload
from edgebuild.deploy.publishing.public import PublicIndex
from edgebuild.deploy.publishing.versions import choose, follow, note_passed_over, yank_above
from edgebuild.targets.binary.wheel import Wheel, read_wheel
from edgebuild.targets.distributions import GENAI_DISTRIBUTIONS, ORT_DISTRIBUTIONS
from edgebuild.wheels.builds import mixed_builds, shared_modules
from edgebuild.wheels.companions import check_complete, info_of, with_companions
from edgebuild.wheels.in_force import in_force
from edgebuild.wheels.own_index import KNOWN_PUBLIC
from edgebuild.wheels.requirements import genai_pins
from edgebuild.wheels.resolver import Compatibility, parse_requirement
from edgebuild.wheels.runtime_wheel import runtime_requirements
from edgebuild.wheels.wheelhouse import Wheelhouse

_PUBLISH_AGAIN = (
    "If versions conflict, publish wheels that agree, or choose them with --current. If a download failed, try again. "
    "Where PyPI cannot be reached, name a mirror of it with --public-index."
)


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
    published: str | None,
    public: PublicIndex,
) -> None:
    """The highest version of each package becomes current, unless that breaks a set that installs.

    The wheels `given` or `asked` for count even if they first came as a dependency, or for another Python.
    """
    wheelhouse = Wheelhouse(index.target, public.wheelhouse.cache, also=published)
    public = PublicIndex(public.address, Wheelhouse(index.target, wheelhouse.cache))
    before, named = index.current, [*given, *asked]
    chosen = choose(index, named, asked)
    note_passed_over(named, chosen)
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

    # The wheelhouse reads the site, which lacks what this run adds.
    own = {entry.name for entry in index.catalogue.entries if not entry.is_dependency} - KNOWN_PUBLIC
    current = Current(wheels=tuple(entry.filename for entry in chosen))
    try:
        versions = wheelhouse.choose(wheels, genai_pins(wheels), installed={}, without=left_to_device, private=own)
        needed = wheelhouse.downloaded(versions)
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
        yank_above(index, entry, [each for each in index.catalogue.entries if each.is_dependency])


def update_other_pythons(
    index: Index, wanted: Sequence[Requirement], published: str | None, public: PublicIndex
) -> None:
    """The pages are the same for every Python. Each keeps its own packages, and their versions follow."""
    for python in sorted(index.catalogue.current.keys() - {index.python}):
        other = index.for_python(python)
        followed = list(filter(None, (follow(other, pin) for pin in wanted)))
        chosen = choose(other, [], followed)
        if {entry.filename for entry in chosen} != set(other.current.wheels):
            versions = ", ".join(f"{entry.name} {entry.version}" for entry in chosen)
            events.say(f"The index serves Python {python} too. Choosing for that: {versions}")
            update_current(other, [], [entry for entry in followed if entry in chosen], published, public)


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
