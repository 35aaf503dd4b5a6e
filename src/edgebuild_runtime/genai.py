"""Importing onnxruntime-genai, and telling its releases apart."""

import contextlib
import os
import re
from importlib import metadata
from typing import Any, Optional, Tuple


def import_genai() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # newer wheels would upload usage events
    import onnxruntime_genai  # only the process that holds the model has it

    return onnxruntime_genai


def installed_version(*names: str) -> Optional[str]:
    """That of the first of these distributions that is installed."""
    for name in names:
        with contextlib.suppress(metadata.PackageNotFoundError):
            return metadata.version(name)
    return None


def genai_version(og: Any) -> str:
    return getattr(og, "__version__", "") or installed_version("onnxruntime-genai-cuda", "onnxruntime-genai") or "0"


def major_and_minor(version: str) -> Tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
