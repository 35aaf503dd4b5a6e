"""Computes x * x + x in two ways: as a graph in ONNX Runtime, and as a CUDA kernel."""

from __future__ import annotations

import ctypes
import importlib.util
import os
from array import array
from pathlib import Path

from . import _native


def through_onnxruntime(values: list[float], library: str | None = None) -> list[float]:
    """By default with the library of the installed onnxruntime package, as genai does."""
    floats = array("f", values).tobytes()
    return array("f", _native.run(os.fsencode(library or _installed_library()), _model(), floats)).tolist()


def on_gpu(values: list[float]) -> list[float]:
    kernel = ctypes.CDLL(str(Path(__file__).with_name("libcanary-cuda.so"))).canary_square_plus
    kernel.restype = ctypes.c_char_p
    floats = (ctypes.c_float * len(values))(*values)
    if failure := kernel(floats, len(values)):
        raise RuntimeError(f"CUDA: {failure.decode()}")
    return list(floats)


def _installed_library() -> Path:
    package = importlib.util.find_spec("onnxruntime")
    if package and package.origin:
        for library in Path(package.origin).parent.glob("capi/libonnxruntime.so*"):
            return library
    raise ImportError("Could not find the onnxruntime package with its libonnxruntime.so")


def _model() -> bytes:
    """An ONNX model, written out here so that the canary needs no other package. Numbers are onnx.proto's fields."""

    def field(number: int, content: int | bytes) -> bytes:
        """Every number and length here is below 128, so one byte holds it."""
        if isinstance(content, int):
            return bytes([number << 3, content])
        return bytes([number << 3 | 2, len(content)]) + content

    def node(operator: bytes, left: bytes, right: bytes, output: bytes) -> bytes:
        return field(1, field(1, left) + field(1, right) + field(2, output) + field(4, operator))

    def float_tensor(name: bytes) -> bytes:
        return field(1, name) + field(2, field(1, field(1, 1)))

    nodes = node(b"Mul", b"x", b"x", b"square") + node(b"Add", b"square", b"x", b"y")
    graph = nodes + field(2, b"canary") + field(11, float_tensor(b"x")) + field(12, float_tensor(b"y"))
    return field(1, 7) + field(7, graph) + field(8, field(2, 14))  # IR version 7, opset 14
