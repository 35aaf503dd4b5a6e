"""The user's own ONNX Runtime."""

from pathlib import Path

from edgebuild.audit.cached import audit
from edgebuild.findings import Finding
from edgebuild.ort.runtime import CUDA_PROVIDER, Runtime
from edgebuild.system.cache import Cache
from edgebuild.targets.target import Target

# The planner has its own rules for these, which follow the toolkit that it picks.
_PLANNED = ("wheel-cuda", "wheel-cudnn")


def runtime_faults(runtime: Runtime | None, target: Target, cache: Cache) -> tuple[Finding, ...]:
    """Why the user's own ORT cannot serve this target, beyond what its version tells."""
    if runtime and runtime.kind == "wheel":
        findings = audit(Path(runtime.path), target, cache)
    elif runtime and runtime.kind == "installed" and runtime.has_cuda and target.sm:
        question = ["GPU code", runtime.libraries[CUDA_PROVIDER], target.sm]
        findings = cache.remember(question, list[Finding], lambda: _gpu_code(Path(runtime.path), target))
    else:
        findings = []
    return tuple(finding for finding in findings if finding.severity == "error" and finding.code not in _PLANNED)


def _gpu_code(folder: Path, target: Target) -> list[Finding]:
    from edgebuild.audit.gpu import check_gpu_code
    from edgebuild.binary.elf import read_elf

    return list(check_gpu_code({CUDA_PROVIDER: read_elf(folder / CUDA_PROVIDER)}, target))
