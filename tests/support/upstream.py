"""A small project that is as strict with its caller as each release of onnxruntime-genai is."""

import csv
import shutil
import zipfile
from pathlib import Path

from packaging.version import Version

DATA = Path(__file__).parents[1] / "data"
_OLDEST_API = {"0.11.3": 23, "0.9.1": 22, "0.5.0": 20, "0": 18}
_HALF = """#pragma once
#include "onnxruntime_float16.h"
struct Half : onnxruntime_float16::Float16Impl<Half> {};
"""
_ALONE = "#if __INCLUDE_LEVEL__ > 0\n#error redefinition: this file cannot share a unity build\n#endif\n"


def table(name):
    return list(csv.reader((DATA / name).read_text().splitlines()[1:], delimiter="\t"))


def generate(folder, version, real_genai=None):
    """With `real_genai`, a wheel from PyPI, the wheel that this builds carries its package and passes the self-test."""
    shutil.copytree(DATA / "upstream", folder, ignore=shutil.ignore_patterns("__pycache__"))
    oldest_api = next(api for since, api in _OLDEST_API.items() if Version(version) >= Version(since))
    files = {"VERSION_INFO": version, "src/oldest_api.h": f"#define OLDEST_API {oldest_api}\n", "src/second.cpp": ""}
    files |= {source: _ALONE for release, source in table("genai-unity-exclusions.tsv") if release == version}
    write_files(folder, {**files, "python/onnxruntime_genai/__init__.py": ""})
    if real_genai:
        with zipfile.ZipFile(real_genai) as wheel:
            package = [name for name in wheel.namelist() if name.count("/") == 1 and "-info/" not in name]
            wheel.extractall(folder / "python", package)
    if Version(version) < Version("0.5.0"):
        # These releases load CUDA's libraries on import, through their Python module.
        with (folder / "python/onnxruntime_genai/__init__.py").open("a") as package_code:
            package_code.write("\nfrom onnxruntime_genai.compiled import stand_in\n")
    return folder


def dependency(folder):
    """What the project's CMake clones from GitHub as microsoft/GSL.

    It stands for every dependency. Like onnxruntime-extensions, it includes an ORT header that nothing else leads to.
    """
    return write_files(folder, {"include/half.h": _HALF})


def supplying_dependency(folder):
    """The flags with which the project builds without GitHub."""
    return ("--define", f"FETCHCONTENT_SOURCE_DIR_GSL={dependency(folder)}")


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder
