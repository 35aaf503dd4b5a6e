"""The CUDA and cuDNN that a wheel was linked with, against those of the target."""

import re
from collections.abc import Iterator, Mapping

from edgebuild.audit.libraries import external_needs
from edgebuild.audit.wording import REBUILD, some
from edgebuild.binary.elf import Elf
from edgebuild.findings import Finding, error, note, warning
from edgebuild.targets.target import Target

_SONAME = re.compile(r"lib(\w+)\.so\.(\d{1,3})[.\d]*")
_NUMBERED_AS_CUDA = ("cudart", "cublas", "cublasLt", "nvrtc", "nvJitLink")
# These have numbers of their own: libcufft.so.11 belongs to CUDA 12.
_CUDA_MAJORS = {
    ("cufft", 10): {10, 11},
    ("cufft", 11): {12},
    ("cufft", 12): {13},
    ("cusolver", 11): {11, 12},
    ("cusolver", 12): {13},
    ("cusparse", 11): {11},
    ("cusparse", 12): {12, 13},
}


def check_cuda_libraries(binaries: Mapping[str, Elf], target: Target) -> Iterator[Finding]:
    needs = external_needs(binaries)
    cuda: dict[str, set[int]] = {}
    cudnn: dict[str, set[int]] = {}
    for match in filter(None, map(_SONAME.fullmatch, needs)):
        soname, stem, number = match[0], match[1], int(match[2])
        if stem.startswith("cudnn"):
            cudnn[soname] = {number}
        elif majors := ({number} if stem in _NUMBERED_AS_CUDA else _CUDA_MAJORS.get((stem, number))):
            cuda[soname] = majors
    toolkits = list(dict.fromkeys(filter(None, [target.cuda, *(toolkit.version for toolkit in target.toolkits)])))
    if lacking := _lacking(cuda, toolkits):
        message = _describe("CUDA", lacking, needs, toolkits, target)
        yield error("wheel-cuda", message, REBUILD) if _is_certain(toolkits, target) else _doubt(message)
    elif toolkits and (lacking := _lacking(cuda, toolkits[:1])):
        yield note(
            "wheel-cuda-not-default",
            f"The wheel needs {some(lacking)}, which the default CUDA {toolkits[0]} of {target.name} does not have.",
            "If it does not load, put the other toolkit's lib64 and compat folders on LD_LIBRARY_PATH.",
        )
    installed = [target.cudnn] if target.cudnn else []
    if lacking := _lacking(cudnn, installed):
        message = _describe("cuDNN", lacking, needs, installed, target)
        yield error("wheel-cudnn", message, REBUILD) if _is_certain(installed, target) else _doubt(message)


def _lacking(wanted: Mapping[str, set[int]], installed: list[str]) -> dict[str, set[int]]:
    present = {version.partition(".")[0] for version in installed}
    return {soname: majors for soname, majors in wanted.items() if present.isdisjoint(map(str, majors))}


def _is_certain(installed: list[str], target: Target) -> bool:
    """A machine with no GPU never loads these libraries, so there the wheel still serves the CPU."""
    return bool(installed and (target.has_gpu or target.jetpack))


def _describe(
    what: str, lacking: Mapping[str, set[int]], needs: Mapping[str, list[str]], installed: list[str], target: Target
) -> str:
    narrowest = min(lacking.values(), key=len)
    majors = " or ".join(map(str, sorted(narrowest)))
    has = f"has {what} {' and '.join(installed)}" if installed else f"has no {what} that is known"
    members = some(member for soname in lacking for member in needs[soname])
    return f"The wheel needs {what} {majors}; {target.name} {has}.\n{members} needs {', '.join(sorted(lacking))}."


def _doubt(message: str) -> Finding:
    return warning(
        "wheel-cuda-unchecked", message, "Without those libraries it can use only the CPU; see `edgebuild doctor`."
    )
