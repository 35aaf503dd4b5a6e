"""Compiling ONNX Runtime's real source through edgebuild, and running genai's self-test on the wheel.

It takes an hour or more, so it runs only when named. A run that was cut carries on from the compiler cache, and each
file counts with what it cost when it was really compiled. Remove `KEPT` to measure afresh.
"""

import json
import re
import shlex
import sys
from pathlib import Path

import msgspec

from benchmarks import measure_compile
from benchmarks.figures import Figure, measure
from edgebuild.options import BuildOptions
from tests.support import ort_source
from tests.support.cli import EDGEBUILD
from tests.support.parts import STORE, make_venv, need, wheel

ONLY_WHEN_NAMED = True
KEPT = STORE / "ort-benchmark"
GENAI = "onnxruntime-genai==0.9.0"  # the newest that takes this ONNX Runtime
# An object file belongs to the first class whose pattern it matches.
CLASSES = {
    "flash attention": r"/flash_fwd_",
    "memory-efficient attention": r"/fmha_sm",
    "other CUDA": r"\.cu\.o$",
    "the CUDA provider's C++": r"onnxruntime_providers_cuda",
    "CPU kernels": r"onnxruntime_(providers|mlas)",
    "the Python module": r"onnxruntime_pybind",
    "dependencies": r"^_deps/",
    "the core": r"",
}


class Compile(msgspec.Struct):
    object: str
    cpu_seconds: float
    peak_mb: int
    status: int


def whole_build(scratch: Path) -> list[Figure]:
    need("ccache")
    log = KEPT / "compiles.jsonl"
    KEPT.mkdir(parents=True, exist_ok=True)
    log.touch()
    earlier = len(read_log(log))
    flags = BuildOptions(python=str(make_venv(scratch / "venv")), **ort_source.build_flags()).as_typed()
    command = [*EDGEBUILD, "build", "--no-install", "--output", KEPT / "dist"]
    for flag in flags:
        command += flag
    run = measure(command, runs=1, env=_measuring(scratch, log), cwd=scratch)
    _run_self_test(next(KEPT.glob("dist/*.whl")), scratch)

    compiles = read_log(log)
    besides_compiling = run.cpu_seconds - sum(entry.cpu_seconds for entry in compiles[earlier:])
    output = max(scratch.glob("cache/logs/onnxruntime-*.log"), key=lambda path: path.stat().st_mtime).read_text()
    return figures(re.findall(r"\] Building \w+ object (\S+)", output), compiles, besides_compiling)


def read_log(path: Path) -> list[Compile]:
    return [Compile(**json.loads(line)) for line in path.read_text().splitlines()]


def figures(objects: list[str], compiles: list[Compile], other_seconds: float) -> list[Figure]:
    """The log may also hold failed tries and the files of an earlier layout, so only `objects` count."""
    latest = {_portable(entry.object): entry for entry in compiles if entry.status == 0}
    by_class: dict[str, list[Compile]] = {}
    for name in sorted(set(map(_portable, objects))):
        if name.endswith(".S.o") and name not in latest:
            continue  # ccache does not stand before the assembler, so these are in `other_seconds`
        by_class.setdefault(class_of(name), []).append(latest[name])

    rows = []
    total = other_seconds
    for kind, entries in by_class.items():
        seconds = sum(entry.cpu_seconds for entry in entries)
        total += seconds
        rows.append(Figure(f"ONNX Runtime, {kind} ({len(entries)} files), CPU time", seconds / 60, "min"))
        rows.append(Figure("The same, peak memory of one file", max(entry.peak_mb for entry in entries), "MiB"))
    name, baseline = "ONNX Runtime for SM 87 and Phi-3, CPU time", "the plain build: about 380 min (estimated)"
    return [Figure(name, total / 60, "min", at_most=130, baseline=baseline), *rows]


def class_of(name: str) -> str:
    return next(kind for kind, pattern in CLASSES.items() if re.search(pattern, name))


def _portable(name: str) -> str:
    """CMake puts a source's whole path, with the workspace's name, into that of its object."""
    return re.sub(r"\.dir/.*?/source/", ".dir/", name)


def _measuring(scratch: Path, log: Path) -> dict[str, object]:
    prefix = scratch / "measure-compile"
    prefix.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-S", "-I", measure_compile.__file__])} "$@"\n')
    prefix.chmod(0o755)
    return {"CCACHE_DIR": KEPT / "ccache", "CCACHE_PREFIX": prefix, measure_compile.LOG_VARIABLE: log}


def _run_self_test(ort: Path, scratch: Path) -> None:
    python = make_venv(scratch / "genai", ort, "pillow")
    measure([sys.executable, "-m", "uv", "pip", "install", "--python", python, "--no-deps", wheel(GENAI)], runs=1)
    measure([*EDGEBUILD, "smoke", "--python", python, "--provider", "cpu"], runs=1, cwd=scratch)


BENCHMARKS = (whole_build,)
