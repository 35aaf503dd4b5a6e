"""How much memory a model takes, and so how long its sequences may be on a target."""

import bisect
from collections.abc import Iterable

import msgspec

from edgebuild.findings import Finding, error, warning
from edgebuild.system.files import human_size
from edgebuild.system.versions import satisfies
from edgebuild.targets.target import Target

_MIB, _GIB = 2**20, 2**30
# These reserves are estimates; none was measured on a Jetson.
_SYSTEM_SHARE, _SYSTEM_AT_MOST = 1 / 8, 2 * _GIB
_CUDA_BYTES = 768 * _MIB
_VISION_SHARE, _VISION_AT_MOST = 1 / 2, _GIB  # of the weights
_LOGIT_BYTES = 4  # the first step keeps a row of logits for each token of the prompt
# The defaults of ONNX Runtime's arena.
_FIRST_REGION, _LARGEST_REGION = _MIB, _GIB
_MOST_DEAD_BYTES = 128 * _MIB

_MOST_KV_TENSORS = 1024  # keeps the estimate quick, whatever a config claims
_STEP = 256
USEFUL_LENGTH = 3072  # one image and an answer


class Footprint(msgspec.Struct, frozen=True, kw_only=True):
    weight_bytes: int
    kv_bytes_per_token: int
    kv_tensors: int  # a key and a value for each layer
    vocab_size: int
    context_length: int
    preallocated_length: int  # what genai allocates the KV cache for unless told otherwise; 0 if it grows instead
    vision: bool

    def bytes_at(self, length: int) -> int:
        """The weights and the KV cache: less than this cannot work."""
        return self.weight_bytes + self.kv_bytes_per_token * length

    def cuda_bytes_at(self, length: int, genai: str | None) -> int:
        """The weights, KV cache and logits, with the rounding that remains once the worker has set the arenas."""
        tensors = min(max(self.kv_tensors, 1), _MOST_KV_TENSORS)
        requests = [self.kv_bytes_per_token * length // tensors] * tensors + [self._logit_bytes(length)]
        if not self.preallocated_length:  # no arena can be exact, so the weights' last region may be nearly empty
            return self.weight_bytes + min(self.weight_bytes, _LARGEST_REGION) + doubling_arena_bytes(requests)
        if genai and satisfies(genai, "<0.8"):
            return self.weight_bytes + sum(requests)
        # From 0.8, genai keeps the KV cache and logits in an arena of its own, which no option reaches.
        return self.weight_bytes + doubling_arena_bytes(requests)

    def cautious_length(self, target: Target, *, batch: int = 1, genai: str | None = None) -> int:
        """The longest sequence that leaves room for the system, CUDA and activations."""
        if not target.memory_mb:
            return self.context_length
        room: float = target.memory_mb * _MIB
        room -= min(room * _SYSTEM_SHARE, _SYSTEM_AT_MOST)
        if self.vision:
            room -= min(self.weight_bytes * _VISION_SHARE, _VISION_AT_MOST)

        def needed(length: int) -> int:
            if target.sm:
                return _CUDA_BYTES + self.cuda_bytes_at(batch * length, genai)
            return self.bytes_at(batch * length) + self._logit_bytes(batch * length)

        lengths = range(_STEP, self.context_length + _STEP, _STEP)
        fitting = bisect.bisect_right(lengths, room, key=needed)
        return min(fitting * _STEP, self.context_length)

    def _logit_bytes(self, length: int) -> int:
        return _LOGIT_BYTES * self.vocab_size * length


def doubling_arena_bytes(requests: Iterable[int]) -> int:
    """What ONNX Runtime's arena takes from the device, by default, to hold blocks of these sizes."""
    total = 0
    next_region = _FIRST_REGION
    gaps: list[int] = []
    for size in requests:
        fitting = [gap for gap in gaps if gap >= size]
        if fitting:
            block = min(fitting)
            gaps.remove(block)
        elif size <= next_region:
            block = next_region
            next_region = min(2 * next_region, _LARGEST_REGION)
            total += block
        else:
            while next_region < size:
                next_region *= 2
            block = next_region
            total += block
        if block >= 2 * size or block - size >= _MOST_DEAD_BYTES:
            gaps.append(block - size)
    return total


def memory_findings(
    footprint: Footprint, target: Target, max_length: int | None = None, *, genai: str | None = None
) -> list[Finding]:
    """Judge the length that the user named, else the config's own."""
    cautious = footprint.cautious_length(target, genai=genai)
    if max_length and max_length > footprint.context_length:
        message = f"max_length {max_length} is more than the model's context of {footprint.context_length} tokens."
        return [error("model-max-length", message, f"Use at most {cautious}.")]
    if not target.memory_mb:
        return []
    useful = min(USEFUL_LENGTH, footprint.context_length)
    length = max_length or max(footprint.preallocated_length, useful)
    sums = (
        f"Its weights take {human_size(footprint.weight_bytes)}, and its KV cache "
        f"{human_size(footprint.kv_bytes_per_token * length)} at max_length {length}; "
        f"{target.name} has {human_size(target.memory_mb * _MIB)}."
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
