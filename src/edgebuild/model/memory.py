"""A model's memory against a target's."""

from edgebuild.findings import Finding, error, warning
from edgebuild.system.files import human_size
from edgebuild.targets.target import Target
from edgebuild_runtime.memory import USEFUL_LENGTH, Footprint

_MIB = 2**20


def cautious_length(footprint: Footprint, target: Target, *, batch: int = 1, genai: str | None = None) -> int:
    return footprint.cautious_length(target.memory_mb, on_cuda=bool(target.sm), batch=batch, genai=genai)


def memory_findings(
    footprint: Footprint, target: Target, max_length: int | None = None, *, genai: str | None = None
) -> list[Finding]:
    """Judge the length that the user named, else the config's own."""
    cautious = cautious_length(footprint, target, genai=genai)
    if max_length and max_length > footprint.context_length:
        message = f"max_length {max_length} is more than the model's context of {footprint.context_length} tokens."
        return [error("model-max-length", message, f"Use at most {cautious}.")]
    if not target.memory_mb:
        return []
    useful = min(USEFUL_LENGTH, footprint.context_length)
    length = max_length or min(max(footprint.preallocated_length, useful), footprint.context_length)
    terms = footprint.terms(length, target.memory_mb, on_cuda=bool(target.sm), genai=genai)
    listed = ", ".join(f"{human_size(size)} for {name}" for name, size in terms.items() if size)
    sums = (
        f"At max_length {length} it counts {listed}. "
        f"That is {human_size(sum(terms.values()))}, and {target.name} has {human_size(target.memory_mb * _MIB)}."
    )
    fix = "Use a smaller model, or a board with more memory."
    if cautious:
        fix = f"Set max_length to {cautious} or less in your own programs; `edgebuild run` sizes it by itself."
    if cautious and target.sm and footprint.preallocated_length:
        fix += '\nAlso set the CUDA option arena_extend_strategy: "kSameAsRequested" up to genai 0.10, then "1".'
    if footprint.bytes_at(max_length or 0) > (target.memory_mb + (target.swap_mb or 0)) * _MIB:
        return [error("model-memory", f"The model does not fit in memory.\n{sums}", fix)]
    if length > cautious:
        return [warning("model-memory", f"The model may run out of memory at max_length {length}.\n{sums}", fix)]
    return []
