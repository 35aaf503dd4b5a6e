"""What a wheel's binaries need from the system, and where they look for it."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from edgebuild.audit.versions import numbers
from edgebuild.audit.wording import REBUILD, some
from edgebuild.binary.elf import Elf
from edgebuild.findings import Finding, error, warning
from edgebuild.targets.target import Target

_ON_EVERY_SYSTEM = re.compile(r"ld-linux.*|lib(c|m|mvec|dl|rt|pthread|util|resolv|anl|gcc_s|stdc\+\+|atomic|z)\.so\..*")
# CUDA's libraries have checks of their own, and ORT's come from the ORT wheel.
_SUPPLIED = re.compile(
    r"lib(cuda|cudart|cublas(Lt)?|cufft|curand|cusparse|cusolver|nvrtc|nvJitLink|cudnn\w*|onnxruntime)\.so.*"
)
# Versions that a Target does not record, each with the one that came in the same release.
_SAME_RELEASE = {
    "GLIBC_ABI_DT_RELR": "GLIBC_2.36",
    "CXXABI_1.3.12": "GLIBCXX_3.4.26",
    "CXXABI_1.3.13": "GLIBCXX_3.4.29",
    "CXXABI_1.3.14": "GLIBCXX_3.4.31",
    "CXXABI_1.3.15": "GLIBCXX_3.4.33",
}


def external_needs(binaries: Mapping[str, Elf]) -> dict[str, list[str]]:
    """Each library that the wheel needs and does not hold, with the members that need it."""
    held = _held(binaries)
    needs: dict[str, list[str]] = {}
    for name, elf in binaries.items():
        for library in elf.needed:
            if library not in held:
                needs.setdefault(library, []).append(name)
    return needs


def check_needed(binaries: Mapping[str, Elf]) -> Iterator[Finding]:
    others = [
        f"{library}, for {some(members)}"
        for library, members in sorted(external_needs(binaries).items())
        if not (_ON_EVERY_SYSTEM.fullmatch(library) or _SUPPLIED.fullmatch(library))
    ]
    if others:
        yield warning(
            "wheel-library-unchecked",
            "\n".join(["The wheel needs libraries that it does not hold and that not every system has.", *others]),
            "Check on the target that `ldconfig -p` lists each.",
        )


def check_symbol_versions(binaries: Mapping[str, Elf], target: Target) -> Iterator[Finding]:
    for prefix, library, available in (("GLIBC_", "glibc", target.glibc), ("GLIBCXX_", "libstdc++", target.glibcxx)):
        needs = sorted(_versions_needed(binaries, prefix), reverse=True)
        if not needs:
            continue
        if not available:
            yield warning(
                "wheel-unchecked", f"The wheel needs {needs[0][1]}; the {library} of {target.name} is unknown."
            )
        elif lacking := [(version, member) for level, version, member in needs if level > numbers(available)]:
            message = (
                f"The wheel needs a newer {library} than {target.name} has, which ends at {prefix}{available}.\n"
                f"It needs {some(version for version, _ in lacking)}, in {some(member for _, member in lacking)}."
            )
            if library == "glibc":
                yield error("wheel-glibc", message, REBUILD)
            else:
                yield error("wheel-glibcxx", message, f"{REBUILD}\nOr install a newer libstdc++6 on the target.")


def check_runpaths(binaries: Mapping[str, Elf]) -> Iterator[Finding]:
    loose = {
        name: entries
        for name, elf in binaries.items()
        if (entries := [entry for entry in elf.runpath if not entry.startswith(("$ORIGIN", "${ORIGIN}"))])
    }
    if loose:
        places = some(entry or "the current folder (an empty entry)" for entries in loose.values() for entry in entries)
        yield warning(
            "wheel-runpath",
            f"The wheel looks for libraries outside itself, and loads whatever lies there.\n"
            f"The RUNPATH of {some(loose)} names {places}.",
            "Build it with CMAKE_BUILD_WITH_INSTALL_RPATH=ON and CMAKE_INSTALL_RPATH=$ORIGIN.",
        )


def _held(binaries: Mapping[str, Elf]) -> set[str | None]:
    return {known for name, elf in binaries.items() for known in (PurePosixPath(name).name, elf.soname)}


def _versions_needed(binaries: Mapping[str, Elf], prefix: str) -> Iterator[tuple[tuple[int, ...], str, str]]:
    """The level, the name and the member of each version that the system must supply."""
    held = _held(binaries)
    for member, elf in binaries.items():
        for library, versions in elf.versions_needed.items():
            for version in () if library in held else versions:
                if match := re.fullmatch(rf"{prefix}([\d.]+)", _SAME_RELEASE.get(version, version)):
                    yield numbers(match[1]), version, member
