"""What a model asks of the versions and kernels under it: the planner's whole view of a model."""

from typing import Literal

import msgspec

_CLIP_HEAD_SIZE = 64
_LARGEST_FLASH_HEAD = 256


class Need(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    package: Literal["onnxruntime", "genai"]
    versions: str  # a specifier, such as ">=1.17" or "<0.5"
    code: str  # the Finding code when it is not met, such as "model-operator"
    reason: str  # a sentence with the values found: "decoder.onnx gives GroupQueryAttention 9 inputs (32 nodes) ..."


class KernelUse(msgspec.Struct, frozen=True, kw_only=True):
    """What decides which of ONNX Runtime's language-model kernels a model can use."""

    head_size: int  # the decoder's
    vision: bool = False
    operators: frozenset[str] = frozenset({"GroupQueryAttention", "MatMulNBits"})  # those of com.microsoft
    bfloat16: bool = False
    soft_cap: bool = False
    sliding_window: bool = False

    @property
    def flash_head_sizes(self) -> tuple[int, ...]:
        """A vision model's encoder is taken to be CLIP. Any other gets a slower kernel that is as right."""
        if not 0 < self.head_size <= _LARGEST_FLASH_HEAD:
            return (_CLIP_HEAD_SIZE,)
        if self.vision:
            return tuple(sorted({_CLIP_HEAD_SIZE, self.head_size}))
        return (self.head_size,)

    @property
    def has_plain_attention(self) -> bool:
        """Flash attention has a kernel for each multiple of 32."""
        return not (self.bfloat16 or self.soft_cap or any(size % 32 for size in self.flash_head_sizes))


PHI_3_KERNELS = KernelUse(head_size=96, vision=True)  # what every model of the catalogue uses, or less


class ModelNeeds(msgspec.Struct, frozen=True):
    versions: tuple[Need, ...] = ()
    kernels: KernelUse = PHI_3_KERNELS
