"""A wheel's tags against the target, and against what the wheel really holds."""

import re
from collections.abc import Iterator, Mapping

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from edgebuild.audit.versions import numbers
from edgebuild.audit.wording import REBUILD, some
from edgebuild.binary.elf import Elf
from edgebuild.binary.wheel import Wheel
from edgebuild.findings import Finding, error, note, warning
from edgebuild.targets.target import Target

_LINUX = re.compile(r"(?P<family>linux|manylinux\d+|(?:many|musl)linux_\d+_\d+)_(?P<arch>.+)")
_LEGACY_GLIBC = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
_EXTENSION = re.compile(r"\.cpython-(\d)(\d+)[a-z]*-[^/]*\.so$")
_PATCH_RELEASES = range(40)


def is_for_linux(wheel: Wheel) -> bool:
    return any(tag.platform == "any" or _LINUX.fullmatch(tag.platform) for tag in wheel.tags)


def check_architecture(wheel: Wheel, binaries: Mapping[str, Elf], target: Target) -> Iterator[Finding]:
    portable = any(tag.platform == "any" for tag in wheel.tags)
    tagged = sorted({platform["arch"] for platform in _linux_platforms(wheel)})
    wanted = [target.arch] if target.arch else tagged
    foreign = {name: elf.arch for name, elf in binaries.items() if wanted and elf.arch not in wanted}
    found = f"The wheel holds {some(foreign.values())} code, where {some(wanted)} is needed.\nIn {some(foreign)}."
    if foreign and portable and not wheel.name.startswith("onnxruntime") and not any(map(_EXTENSION.search, foreign)):
        yield warning("wheel-foreign-file", f"{found}\nA wheel tagged for any machine may never load them.")
    elif foreign:
        yield error("wheel-architecture", f"{found}\nIts tags say {_platform_names(wheel)}.", REBUILD)
    elif target.arch and tagged and not portable and target.arch not in tagged:
        yield error(
            "wheel-architecture", f"The wheel is tagged for {some(tagged)}; {target.name} is {target.arch}.", REBUILD
        )
    elif binaries and not target.arch:
        held = some(elf.arch for elf in binaries.values())
        yield warning("wheel-unchecked", f"The wheel holds {held} code; the architecture of {target.name} is unknown.")


def check_platform(wheel: Wheel, target: Target) -> Iterator[Finding]:
    if any(tag.platform == "any" for tag in wheel.tags):
        return
    families = [platform["family"] for platform in _linux_platforms(wheel)]
    floors = [_LEGACY_GLIBC.get(family, numbers(family)) for family in families if not family.startswith("musl")]
    if not families or (target.glibc and not floors):
        yield error("wheel-platform", f"The wheel is for {_platform_names(wheel)}, not Linux with glibc.", REBUILD)
    elif target.glibc and min(floors) > numbers(target.glibc):
        yield error(
            "wheel-platform",
            f"The wheel is tagged for glibc {'.'.join(map(str, min(floors)))} or newer; "
            f"{target.name} has {target.glibc}.",
            REBUILD,
        )


def check_python(wheel: Wheel, binaries: Mapping[str, Elf], target: Target) -> Iterator[Finding]:
    tagged = some(sorted(f"{tag.interpreter}-{tag.abi}" for tag in wheel.tags))
    modules = {name: f"{match[1]}.{match[2]}" for name in binaries if (match := _EXTENSION.search(name))}
    if not target.python:
        if any(tag.abi != "none" for tag in wheel.tags):
            yield warning("wheel-unchecked", f"The wheel is for {tagged}; the Python of {target.name} is unknown.")
        return
    if not _tags_allow(wheel, target.python):
        reason = f"Its tags say {tagged}."
    elif not _range_allows(wheel.requires_python, target.python):
        reason = f"It requires Python {wheel.requires_python}."
    elif modules and target.python not in modules.values():
        reason = f"Its tags say {tagged}, but {some(modules)} is built for Python {some(modules.values())}."
    else:
        return
    yield error(
        "wheel-python",
        f"The wheel is not for Python {target.python}.\n{reason}",
        f"Take the wheel for Python {target.python}, or give --python an interpreter that this one suits.",
    )


def check_filename(wheel: Wheel) -> Iterator[Finding]:
    try:
        name, version, _, named_tags = parse_wheel_filename(wheel.path.name)
        agrees = (name, version) == (wheel.name, Version(wheel.version)) and bool(named_tags & wheel.tags)
    except ValueError:
        agrees = False
    if not agrees:
        yield note(
            "wheel-renamed",
            f"The name {wheel.path.name} does not match the metadata inside, which is what was checked.",
            f"pip goes by the name; for it, rename the file to {wheel.filename}",
        )


def _linux_platforms(wheel: Wheel) -> list[re.Match[str]]:
    return [match for tag in wheel.tags if (match := _LINUX.fullmatch(tag.platform))]


def _platform_names(wheel: Wheel) -> str:
    return some(sorted(tag.platform for tag in wheel.tags))


def _tags_allow(wheel: Wheel, python: str) -> bool:
    version = numbers(python)[:2]
    if len(version) < 2:
        return True
    interpreter = f"cp{version[0]}{version[1]}"
    abi = interpreter + ("m" if version < (3, 8) else "")
    supported = [*tags.cpython_tags(version, [abi], ["any"]), *tags.compatible_tags(version, interpreter, ["any"])]
    return any(tags.Tag(tag.interpreter, tag.abi, "any") in supported for tag in wheel.tags)


def _range_allows(requirement: str, python: str) -> bool:
    """A Target names no patch release, so any will do. A range that cannot be read is ignored, as pip does."""
    try:
        allowed = SpecifierSet(requirement)
    except InvalidSpecifier:
        return True
    return any(allowed.contains(f"{python}.{patch}") for patch in _PATCH_RELEASES)
