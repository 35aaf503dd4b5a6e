"""What does not stop a plan, but should be known before it is carried out."""

import shlex
from collections.abc import Iterator

from edgebuild.findings import Finding, note, warning
from edgebuild.ort.runtime import FIRST_WHEEL_WITH_LIBRARY
from edgebuild.plan.jobs import usable_memory_mb
from edgebuild.plan.plan import Plan
from edgebuild.plan.request import Request
from edgebuild.plan.stacks import JETSON_INDEX, Stack, suitable_orts
from edgebuild.recipe.format import Release
from edgebuild.targets import jetson, remedies
from edgebuild.targets.target import Target

_SWAP_HEADROOM_MB = 4096


def cautions(request: Request, stack: Stack, plan: Plan) -> Iterator[Finding]:
    if request.checkout and not request.checkout.known:
        yield warning(
            "release-unknown",
            f"The recipe does not know {request.recipe.name} {request.checkout.release.version}.\n"
            "It is taken to need what the nearest release needs, and its own --help decides on the arguments.",
            "If the build fails, try a release from docs/compatibility.md.",
        )
    if not request.wants_cuda and not request.cpu and request.recipe.uses_cuda:
        yield warning("cpu-build", "No GPU was found, so this is for the CPU.", "For CUDA, give --cuda-arch.")
    if request.runtime and request.installs and not (request.running_ort and request.running_ort.has_library):
        yield warning(
            "ort-not-importable",
            "The wheel will not import until an ONNX Runtime wheel is installed, so it is built but not installed.\n"
            f"A tarball or folder serves only the build; genai loads a wheel's library ({FIRST_WHEEL_WITH_LIBRARY}+).",
            "Install an ONNX Runtime wheel, then run this command again.",
        )
    if stack.toolkit and jetson.is_cuda_upgrade(request.target, stack.toolkit.version):
        folders = shlex.quote(f"{stack.toolkit.home}/compat:{stack.toolkit.home}/lib64")
        yield note(
            "cuda-compat-needed",
            f"CUDA {stack.toolkit.version} is newer than JetPack's, so it needs its own driver library to run.\n"
            "An environment from `setup`, `bundle` or `deploy` finds it by itself.",
            f"In any other: export LD_LIBRARY_PATH={folders}",
        )
    if isinstance(stack.ort, Release):
        yield from _compiling_onnxruntime(request, stack)
    yield from _capacity(request.builder, plan)


def swap_needed_mb(builder: Target, plan: Plan) -> int:
    """The swap to add so that even one job is not killed; 0 if there is enough or nothing is known."""
    memory = usable_memory_mb(builder)
    if memory is None or builder.swap_mb is None or plan.memory_mb <= memory:
        return 0
    # A Jetson's stock swap is compressed RAM, which holds about half of its nominal size.
    shortfall = max((spec.memory_per_job_mb for spec in plan.specs), default=0) - memory - builder.swap_mb // 2
    return shortfall + _SWAP_HEADROOM_MB if shortfall > 0 else 0


def _compiling_onnxruntime(request: Request, stack: Stack) -> Iterator[Finding]:
    yield warning(
        "ort-recipe-unproven",
        f"Compiling ONNX Runtime takes {request.ort_recipe.duration}, and its recipe has not yet run on a device.",
        "If you have a wheel for this machine, give it with --ort.",
    )
    for wheel in suitable_orts(request, stack.toolkit):
        if wheel.index and not request.ort_index and request.recipe.short_name == "genai":
            yield note(
                "ort-index-available",
                f"{wheel.index} has had {wheel.name} {wheel.version} for this machine. It is a third party's index.",
                f"To accept it and save the hours, add --ort-index {JETSON_INDEX}.",
            )


def _capacity(builder: Target, plan: Plan) -> Iterator[Finding]:
    memory = usable_memory_mb(builder)
    swap = swap_needed_mb(builder, plan)
    if memory is not None and plan.memory_mb > memory and (swap or max(plan.jobs.values()) > 1):
        yield warning(
            "memory-low",
            f"The compilers may take {plan.memory_mb} MiB, and {memory} MiB is free.",
            remedies.as_text(remedies.add_swap(swap)) if swap else "Use fewer --jobs.",
        )
    if builder.free_disk_mb is not None and plan.disk_mb > builder.free_disk_mb:
        yield warning(
            "disk-low",
            f"Compiling takes about {plan.disk_mb} MiB of disk, and {builder.free_disk_mb} MiB is free.",
            "Free some (`edgebuild clean`), or set EDGEBUILD_CACHE to a folder on a larger disk.",
        )
