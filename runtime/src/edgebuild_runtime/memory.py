"""How much memory a model takes, and so how long its sequences may be."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable

from edgebuild_runtime import families
from edgebuild_runtime.families.base import Family
from edgebuild_runtime.folder import Document
from edgebuild_runtime.graph import Decoder
from edgebuild_runtime.protocol import release

_MIB, _GIB = 2**20, 2**30
# These are estimates; none was measured on a Jetson.
_SYSTEM_BYTES, _DESKTOP_BYTES = 952 * _MIB, 548 * _MIB
_CUDA_BYTES = 768 * _MIB
_ACTIVATIONS = 18  # the values that a pass holds for each token, in hidden sizes
_WIDEST_LAYER = 8  # in hidden sizes
# The defaults of ONNX Runtime's arena.
_FIRST_REGION, _LARGEST_REGION = _MIB, _GIB
_MOST_DEAD_BYTES = 128 * _MIB

_MOST_KV_TENSORS = 1024  # keeps the estimate quick, whatever a config claims
_STEP = 256
_LOGITS_IN_A_PASS = 48 * 2**20
_SHORTEST_LENGTH = 1024  # a small picture and an answer
# A resident model holds the whole KV cache, and a separate GPU may have far less memory than the system.
LONGEST_RESIDENT_LENGTH = 8192
# Above these lengths, Phi-3's long models use other rotary tables, which do not go with the keys in the KV cache.
ROTARY_SWITCHES = {"phi3": 4096, "phimoe": 4096, "phi3small": 8192}
# From this release, genai hands on the arena's options in a form that ONNX Runtime ignores.
ARENAS_DOUBLE_FROM = (0, 11)
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_BOOT_TARGET = Path("/etc/systemd/system/default.target")


@dataclass(frozen=True)
class Footprint:
    model_type: str  # for a vision model, one of its family's types
    weight_bytes: int
    kv_bytes_per_token: int
    kv_tensors: int  # a key and a value for each layer
    vocab_size: int
    hidden_size: int
    context_length: int
    shares_buffer: bool  # the KV cache is allocated whole, and does not grow
    # What is found in the graphs. The defaults are the costlier case.
    is_prunable: bool = False
    is_fused: bool = False

    @classmethod
    def of(cls, folder: Path, config: Document, family: Family | None, *, on_cuda: bool) -> Footprint:
        """No weights are read. CUDA's KV cache is taken for float16, the CPU's for float32."""
        model = config["model"]
        decoder = model["decoder"]
        tensors = 2 * decoder["num_hidden_layers"]
        values = tensors * decoder.get("num_key_value_heads", 0) * decoder.get("head_size", 0)
        places = {(folder / model[stage]["filename"]).parent for stage in (family.stages() if family else ["decoder"])}
        return cls(
            model_type=family.types[0] if family else model["type"],
            weight_bytes=sum(path.stat().st_size for place in places for path in place.glob("*") if path.is_file()),
            kv_bytes_per_token=values * (2 if on_cuda else 4),
            kv_tensors=tensors,
            vocab_size=model["vocab_size"],
            hidden_size=decoder.get("hidden_size", 0),
            context_length=model["context_length"],
            shares_buffer=bool(config.get("search", {}).get("past_present_share_buffer")),
            is_prunable=is_prunable(folder, config, family),
            is_fused=family is not None and family.is_fused,
        )

    @property
    def family(self) -> type[Family] | None:
        return families.by_type().get(self.model_type)

    @property
    def vision(self) -> bool:
        return self.family is not None

    @property
    def shortest_length(self) -> int:
        return min(_SHORTEST_LENGTH, self.context_length)

    @property
    def rotary_switch(self) -> int:
        switch = self.family.rotary_switch if self.family else ROTARY_SWITCHES.get(self.model_type)
        return switch or self.context_length

    def is_pruned(self, genai: str | None) -> bool:
        """Whether a pass has logits for its last token alone. genai 0.14 would not find an edited graph's weights."""
        return self.is_prunable and (genai is None or release(genai) >= (0, 15))

    def pass_length(self, genai: str | None) -> int:
        """A pass may keep a row of logits for each of its tokens, so a prompt is read in passes of this many."""
        row = 1 if self.is_pruned(genai) else max(self.vocab_size, 1)
        return min(max(_LOGITS_IN_A_PASS // row // 128, 1), 8) * 128

    def longest_pass(self, length: int, genai: str | None) -> int:
        """The first pass must reach past the last picture and the rotary switch. Older releases allow only one."""
        if self.vision or (genai and release(genai) < (0, 9)):
            return length
        return self.rotary_switch + 1 if length > self.rotary_switch else min(length, self.pass_length(genai))

    def bytes_at(self, length: int) -> int:
        """The weights and the KV cache: less than this cannot work."""
        return self.weight_bytes + self.kv_bytes_per_token * length

    def terms(
        self, length: int, memory_mb: int, *, on_cuda: bool, genai: str | None = None, desktop: bool = True
    ) -> dict[str, int]:
        """What the most demanding prompt takes, in bytes."""
        tokens, family, is_pruned = self.longest_pass(length, genai), self.family, self.is_pruned(genai)
        value_bytes = 2 if on_cuda else 4
        kv_bytes = self.kv_bytes_per_token * length
        # On CUDA genai holds them in float16 and in float32 at once.
        logits = [size * self.vocab_size * (1 if is_pruned else tokens) for size in ((2, 4) if on_cuda else (4,))]
        # For more than one token, CUDA unpacks each whole int4 weight. The output layer's is the largest.
        widest = _WIDEST_LAYER * self.hidden_size if is_pruned else self.vocab_size
        unpacked = widest * self.hidden_size if on_cuda else 0
        activations = (family and family.decoder_activations) or _ACTIVATIONS
        encoder = family.encoder_bytes(length, is_fused=self.is_fused) if family else 0
        runs = 2 if keeps_pattern(genai) else 1
        reading = runs * activations * self.hidden_size * tokens * value_bytes
        looking = runs * encoder * value_bytes // 2
        rounding = self._rounding(kv_bytes, logits, reading + looking, tokens, genai) if on_cuda else 0
        return {
            "the weights": self.weight_bytes,
            "the KV cache": kv_bytes,
            "a prompt's logits": sum(logits),
            "the arenas' rounding": rounding,
            "reading a prompt": unpacked * value_bytes + reading,
            "the vision graph": looking,
            "CUDA": _CUDA_BYTES if on_cuda else 0,
            "the system": min(_SYSTEM_BYTES, memory_mb * _MIB // 3),
            "the desktop": min(_DESKTOP_BYTES, memory_mb * _MIB // 6) if desktop else 0,
        }

    def cautious_length(
        self, memory_mb: int | None, *, on_cuda: bool, genai: str | None = None, desktop: bool = True
    ) -> int:
        """The longest max_length at which every prompt fits."""
        if not memory_mb:
            return self.context_length
        # In steps of _STEP tokens. `bisect` takes a key only from Python 3.10.
        fitting, too_many = 0, self.context_length // _STEP + 2
        while too_many - fitting > 1:
            middle = (fitting + too_many) // 2
            terms = self.terms(middle * _STEP, memory_mb, on_cuda=on_cuda, genai=genai, desktop=desktop)
            if sum(terms.values()) <= memory_mb * _MIB:
                fitting = middle
            else:
                too_many = middle
        return min(fitting * _STEP, self.context_length)

    def fits(self, memory_mb: int | None, *, on_cuda: bool, genai: str | None = None, desktop: bool = True) -> bool:
        """Whether there is room for a short conversation, with one picture at low detail."""
        return self.cautious_length(memory_mb, on_cuda=on_cuda, genai=genai, desktop=desktop) >= self.shortest_length

    def _rounding(self, kv_bytes: int, logits: list[int], activations: int, tokens: int, genai: str | None) -> int:
        """What remains once the worker has asked for exact sizes, as far as this genai lets it."""
        tensors = min(max(self.kv_tensors, 1), _MOST_KV_TENSORS)
        embeddings = [2 * self.hidden_size * tokens] * (2 if self.vision else 0)  # the pictures', and the prompt's
        requests = [kv_bytes // tensors] * tensors + embeddings + logits
        rounding = doubling_arena_bytes(requests) - kv_bytes - sum(logits)
        if not genai or release(genai) >= ARENAS_DOUBLE_FROM:
            return rounding + activations  # on a GPU, their arenas grew to twice their size
        if not self.shares_buffer:  # no arena can be exact, so the weights' last region may be nearly empty
            return rounding + min(self.weight_bytes, _LARGEST_REGION)
        # From 0.8, genai keeps the KV cache and logits in an arena of its own, which no option reaches.
        return 0 if release(genai) < (0, 8) else rounding


def is_prunable(folder: Path, config: Document, family: Family | None) -> bool:
    """Whether the worker can cut the output layer down to a pass's last token."""
    return (family is None or family.prunes) and Decoder(folder, config).is_prunable


def keeps_pattern(genai: str | None) -> bool:
    """Whether each graph's second run takes its peak once more, as ONNX Runtime's memory pattern does."""
    return genai is not None and release(genai) < (0, 5)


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


def default_length(footprint: Footprint, *, on_cuda: bool, genai: str) -> int:
    """For this machine. The estimate may be too cautious, so a short length is tried anyway."""
    cautious = footprint.cautious_length(memory_mb(), on_cuda=on_cuda, genai=genai, desktop=has_desktop())
    return max(cautious, footprint.shortest_length)


def memory_mb() -> int:
    """This machine's, or its container's if that has less."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # there is no such file, or it says "max"
            sizes.append(int(Path(name).read_text()))
    return min(sizes) // _MIB


def has_desktop() -> bool:
    """By what the machine boots into, since a service may start before the desktop does."""
    return _BOOT_TARGET.resolve().name != "multi-user.target"
