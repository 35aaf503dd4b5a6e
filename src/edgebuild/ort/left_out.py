"""The CUDA kernels that an ONNX Runtime lacks because edgebuild built it with `--ort-kernels model`."""

import re
from collections.abc import Iterable

import msgspec

# recipes/onnxruntime/left_out.cc.in writes this into the CUDA provider.
_COMMENT = re.compile(
    r"edgebuild-kernels head_sizes=(?P<head_sizes>[\d,]*) plain_flash=(?P<plain_flash>ON|OFF) "
    r"operators=(?P<operators>[\w,]*) on_cpu=(?P<on_cpu>[\w,]*)",
    re.ASCII,
)


class LeftOut(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    head_sizes: tuple[int, ...]  # those for which flash attention was kept; none if all of it was
    plain_flash: bool  # only for float16, without a soft cap, and for heads of exactly those sizes
    operators: tuple[str, ...]
    on_cpu: tuple[str, ...]  # those of the operators that the CPU can run

    def has_flash_attention_for(self, head_size: int) -> bool:
        if not self.head_sizes:
            return True
        if self.plain_flash:
            return head_size in self.head_sizes
        return any(size - 32 < head_size <= size for size in self.head_sizes)


def left_out_of(comments: Iterable[str]) -> LeftOut | None:
    """`comments` are those of the CUDA provider's file."""
    for comment in comments:
        if found := _COMMENT.fullmatch(comment):
            return LeftOut(
                head_sizes=tuple(map(int, _items(found["head_sizes"]))),
                plain_flash=found["plain_flash"] == "ON",
                operators=_items(found["operators"]),
                on_cpu=_items(found["on_cpu"]),
            )
    return None


def _items(text: str) -> tuple[str, ...]:
    return tuple(filter(None, text.split(",")))
