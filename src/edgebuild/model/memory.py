"""How much memory a model takes, and so how long its sequences may be on a target."""

from collections.abc import Iterator

import msgspec

from edgebuild.findings import Finding, error, warning
from edgebuild.system.files import human_size
from edgebuild.targets.target import Target

# These reserves are estimates; none was measured on a Jetson.
_SYSTEM_SHARE, _SYSTEM_AT_MOST = 1 / 8, 2 * 2**30
_CUDA_BYTES = 768 * 2**20
_VISION_SHARE, _VISION_AT_MOST = 1 / 2, 2**30  # of the weights
_LOGIT_BYTES = 4  # the first step keeps a row of logits for each token of the prompt
_STEP = 256
USEFUL_LENGTH = 3072  # one image and an answer


class Footprint(msgspec.Struct, frozen=True, kw_only=True):
    weight_bytes: int
    kv_bytes_per_token: int
    vocab_size: int
    context_length: int
    preallocated_length: int  # what genai allocates the KV cache for unless told otherwise; 0 if it grows instead
    vision: bool

    def bytes_at(self, length: int) -> int:
        """The weights and the KV cache: less than this cannot work."""
        return self.weight_bytes + self.kv_bytes_per_token * length

    def cautious_length(self, target: Target, batch: int = 1) -> int:
        """The longest sequence that leaves room for the system, CUDA and activations."""
        if not target.memory_mb:
            return self.context_length
        memory = target.memory_mb * 2**20
        reserved = min(memory * _SYSTEM_SHARE, _SYSTEM_AT_MOST) + (_CUDA_BYTES if target.sm else 0)
        reserved += min(self.weight_bytes * _VISION_SHARE, _VISION_AT_MOST) if self.vision else 0
        per_token = batch * max(self.kv_bytes_per_token + _LOGIT_BYTES * self.vocab_size, 1)
        steps = int(max(memory - reserved - self.weight_bytes, 0) / per_token) // _STEP
        return min(steps * _STEP, self.context_length)


def memory_findings(footprint: Footprint, target: Target, max_length: int | None = None) -> Iterator[Finding]:
    """Judge the length that the user named, else the config's own."""
    if max_length and max_length > footprint.context_length:
        message = f"max_length {max_length} is more than the model's context of {footprint.context_length} tokens."
        yield error("model-max-length", message, f"Use at most {footprint.cautious_length(target)}.")
        return
    if not target.memory_mb:
        return
    cautious, useful = footprint.cautious_length(target), min(USEFUL_LENGTH, footprint.context_length)
    length = max_length or max(footprint.preallocated_length, useful)
    sums = (
        f"Its weights take {human_size(footprint.weight_bytes)}, and its KV cache "
        f"{human_size(footprint.kv_bytes_per_token * length)} at max_length {length}; "
        f"{target.name} has {human_size(target.memory_mb * 2**20)}."
    )
    fix = (
        f"Set max_length to {cautious} or less in your own programs; `edgebuild run` sizes it by itself."
        if cautious
        else "Use a smaller model, or a board with more memory."
    )
    if footprint.bytes_at(max_length or 0) > (target.memory_mb + (target.swap_mb or 0)) * 2**20:
        yield error("model-memory", f"The model does not fit in memory.\n{sums}", fix)
    elif length > cautious:
        yield warning("model-memory", f"The model may run out of memory at max_length {length}.\n{sums}", fix)
