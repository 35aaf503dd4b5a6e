"""`setup`, `bundle` and `deploy` with a 3 GB model, to this machine through a real sshd."""

import os
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks.figures import Figure, measure
from tests.support import parts
from tests.support.cli import EDGEBUILD
from tests.support.models import tiny_model
from tests.support.sshd import serving_ssh

MODEL_BYTES = 3 * 10**9


def large_model(folder: Path) -> Path:
    """The self-test model, and a file that is hashed and copied as weights are, though never loaded."""
    with (tiny_model(folder) / "weights.data").open("wb") as weights:
        weights.truncate(MODEL_BYTES)
    return folder


def seconds_before_test(argv: list[object], env: dict[str, str]) -> float:
    def once() -> float:
        command = [str(argument) for argument in argv]
        started = time.perf_counter()
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=os.environ | env, text=True, **pipes) as run:
            times = [time.perf_counter() - started for line in run.stderr if line.startswith("Testing")]
        if run.returncode:
            raise RuntimeError(f"{argv} exited {run.returncode}")
        return times[0]

    return statistics.median(once() for _ in range(3))


def repeated_setup(scratch: Path) -> list[Figure]:
    env = {"EDGEBUILD_CACHE": str(scratch / "cache")}
    setup = [*EDGEBUILD, "setup", "--python", parts.python(), "--venv", scratch / "genai"]
    setup += ["--model", large_model(scratch / "model")]
    measure(setup, runs=1, env=env)
    seconds = seconds_before_test([*setup, "--offline"], env)
    return [Figure("A repeated `setup`, before its smoke test", seconds, "s", at_most=5)]


def deploy_large_model(scratch: Path) -> list[Figure]:
    env = {"EDGEBUILD_CACHE": str(scratch / "cache")}
    model = large_model(scratch / "model")
    with serving_ssh(scratch / "device") as device:
        deploy = [*EDGEBUILD, "deploy", *device.flags, "--model", model]
        first = measure(deploy, runs=1, env=env, cwd=scratch)
        whole = device.cable.sent
        measure(deploy, runs=1, env=env, cwd=scratch)
        again = device.cable.sent - whole
        seconds = seconds_before_test(deploy, env)
    shutil.rmtree(device.home)
    return [
        Figure("A repeated `deploy` with a 3 GB model, before its smoke test", seconds, "s", at_most=5),
        Figure("A repeated `deploy`, sent", again / 1e6, "MB", at_most=1, baseline=f"all again: {whole / 1e6:.0f} MB"),
        Figure("`deploy` of a 3 GB model, memory of the host", first.peak_mb, "MB", at_most=200),
    ]


def bundle_large_model(scratch: Path) -> list[Figure]:
    env = {"EDGEBUILD_CACHE": scratch / "cache", "PYTHON": parts.python()}
    bundle = scratch / "large.bundle"
    flags = ["--python", parts.python(), "--model", large_model(scratch / "model"), "--output", bundle]
    packing = measure([*EDGEBUILD, "bundle", *flags], runs=1, env=env, cwd=scratch)
    installing = measure(["sh", bundle, "--venv", scratch / "device/genai"], runs=1, env=env)
    bundle.unlink()
    shutil.rmtree(scratch / "device")
    return [
        Figure("`bundle` with a 3 GB model, memory", packing.peak_mb, "MB", at_most=200),
        Figure(
            "Installing that bundle, memory of the device, self-test included", installing.peak_mb, "MB", at_most=200
        ),
    ]


BENCHMARKS = (repeated_setup, deploy_large_model, bundle_large_model)
