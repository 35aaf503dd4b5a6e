"""A wheel's GPU code against the target's SM."""

from collections.abc import Iterator, Mapping

from edgebuild.audit.wording import some
from edgebuild.binary.elf import Elf
from edgebuild.findings import Finding, error, warning
from edgebuild.targets.target import Target

_JETSON_SMS = frozenset({53, 62, 72, 87, 110})


def check_gpu_code(binaries: Mapping[str, Elf], target: Target) -> Iterator[Finding]:
    libraries = {name: elf for name, elf in binaries.items() if elf.fatbins}
    if target.sm:
        yield from filter(None, (_check_library(name, elf, target.sm) for name, elf in libraries.items()))
    elif libraries:
        codes = sorted({code for elf in libraries.values() for code in elf.gpu_code})
        yield warning(
            "wheel-unchecked",
            f"The wheel has GPU code for {', '.join(map(str, codes))}; no GPU of {target.name} is known.",
            "To check it for a board, run `edgebuild audit` with --target.",
        )


def _check_library(name: str, elf: Elf, sm: int) -> Finding | None:
    usable = [code for code in elf.gpu_code if code.runs_on(sm)]
    machine_code = [code for code in usable if code.kind == "sm"]
    held = f"{name} has {', '.join(map(str, elf.gpu_code))}."
    fix = f"Build one for this GPU: edgebuild build --cuda-arch {sm}"
    if not usable:
        return error("wheel-gpu-code", f"The wheel has no GPU code that runs on SM {sm}.\n{held}", fix)
    # Kernels written for one newer GPU are chosen at run time, so they do not count and some gaps are normal.
    general = [fatbin for fatbin in elf.fatbins if not all(code.variant for code in fatbin)]
    served = sum(any(code.runs_on(sm) for code in fatbin) for fatbin in general)
    if served * 2 < len(general):
        return warning(
            "wheel-gpu-code-partial",
            f"Only {served} of the wheel's {len(general)} CUDA source files have code for SM {sm}.\n{held}",
            fix,
        )
    if not machine_code:
        return warning(
            "wheel-gpu-code-ptx",
            f"The wheel has only PTX for SM {sm}.\n{held}\n"
            "The driver compiles it at first use, which is slow, and fails if the driver is older than the nvcc.",
            fix,
        )
    if sm in _JETSON_SMS and all(code.sm != sm for code in machine_code):
        return warning(
            "wheel-gpu-code-inexact",
            f"The wheel has no code made for SM {sm}; a Jetson may not take {some(map(str, machine_code))}.\n{held}",
            fix,
        )
    return None
