"""Proving a canary wheel: before a long build without installing it, and for `demo` once it is installed."""

from pathlib import Path

from edgebuild import events
from edgebuild.binary.wheel import open_wheel
from edgebuild.findings import forced
from edgebuild.inference.canary import check_canary
from edgebuild.inference.providers import CudaFailedError, run_on_best_provider
from edgebuild.model.exports import Provider
from edgebuild.ort.runtime import Runtime
from edgebuild.ort.stage import core_library
from edgebuild.plan.plan import BuildSpec
from edgebuild.system.cache import Cache
from edgebuild.targets.gpu import visible_sm
from edgebuild.targets.interpreter import Interpreter


def prove_installed_canary(spec: BuildSpec, interpreter: Interpreter) -> tuple[str, Provider]:
    return _prove(spec, interpreter, None, None, has_onnxruntime=True)


def prove_rehearsal(
    spec: BuildSpec, wheel: Path, runtime: Runtime | None, interpreter: Interpreter, cache: Cache
) -> None:
    """A GPU that fails is no reason not to compile: drivers are mended without a rebuild."""
    with cache.scratch() as scratch:
        with open_wheel(wheel) as archive:
            archive.extractall(scratch)
        # A tarball or folder serves only the build: genai never loads it, so it need not load here.
        library = core_library(runtime, scratch) if runtime and runtime.is_wheel else None
        try:
            _prove(spec, interpreter, scratch, library, has_onnxruntime=bool(library))
        except CudaFailedError as failure:
            events.report(*forced(failure.findings))


def _prove(
    spec: BuildSpec, interpreter: Interpreter, folder: Path | None, library: Path | None, *, has_onnxruntime: bool
) -> tuple[str, Provider]:
    def attempt(provider: Provider) -> tuple[str, Provider]:
        # The kernel does not go through ORT, so a pass on CUDA needs the graph too.
        for part in dict.fromkeys(("cpu", provider)):
            proven = check_canary(interpreter, part, folder=folder, library=library, has_onnxruntime=has_onnxruntime)
        return proven, provider

    with_cuda = spec.toolchain.toolkit is not None
    gpu_present = with_cuda and visible_sm(interpreter) is not None
    return run_on_best_provider(attempt, built_with_cuda=with_cuda, gpu_present=gpu_present, requested=None)
