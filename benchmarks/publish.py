"""Publishing into a small index and a large one, `setup` from an index, and eight devices behind slow links."""

import contextlib
import functools
import os
import random
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, best_in_turns, measure
from edgebuild import api
from tests.support import indexes, parts
from tests.support.cli import EDGEBUILD
from tests.support.shipments import tiny_bundle
from tests.support.sshd import serving_ssh
from tests.support.wheels import pure_wheel

ROUNDS = 7
DEVICES = 8
LINK_BYTES_PER_SECOND = 1_250_000
RELEASE_BYTES = 25_000_000


def _index_with(folder: Path, count: int) -> Path:
    folder.mkdir()
    wheels = [pure_wheel(folder, f"app{number % 10}", str(number), {}) for number in range(count)]
    api.publish(api.PublishOptions(wheel=wheels, python=parts.python(), output=folder / "site"))
    return folder / "site"


def _seconds_to_publish_next(wheels: Iterator[Path], site: Path) -> float:
    command = [*EDGEBUILD, "publish", "--python", parts.python(), "--output", site, "--wheel", next(wheels)]
    return measure(command, runs=1).seconds


def publish_into_a_large_index(scratch: Path) -> list[Figure]:
    sites = [_index_with(scratch / "small", 10), _index_with(scratch / "large", 1000)]
    wheels = [pure_wheel(scratch, "app0", f"1000.{number}", {}) for number in range(ROUNDS)]
    trials = [functools.partial(_seconds_to_publish_next, iter(wheels), site) for site in sites]
    small, large = best_in_turns(trials, rounds=ROUNDS, best=min)
    name, baseline = "`publish` into an index of 1,000 wheels", f"into one of 10: {small:.2f} s"
    return [Figure(name, 100 * large / small, "%", at_most=125, baseline=baseline)]


def setup_from_an_index(scratch: Path) -> list[Figure]:
    """With an empty cache, from PyPI's CPU wheels, published and served on loopback."""
    wheels = [parts.wheel("onnxruntime==1.22.0"), parts.wheel("onnxruntime-genai==0.9.2")]
    index = api.publish(api.PublishOptions(wheel=wheels, python=parts.python(), output=scratch / "site")).index
    with indexes.serving(index) as site:
        command = [*EDGEBUILD, "setup", "--python", parts.python(), "--venv", scratch / "genai", "--index", site.url]
        variables = {**os.environ, "EDGEBUILD_CACHE": str(scratch / "empty")}
        started = time.perf_counter()
        with subprocess.Popen(
            list(map(str, command)), env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as setup:
            lines = [(time.perf_counter(), line) for line in setup.stderr]
        ended = time.perf_counter()
    if setup.returncode:
        raise RuntimeError(f"setup exited {setup.returncode}: {lines[-5:]}")
    self_test = ended - next(moment for moment, line in lines if line.startswith("Testing"))
    name = "`setup --index` with an empty cache, without the self-test but with the transfers on loopback"
    return [Figure(name, ended - started - self_test, "s", at_most=10, baseline=f"the self-test: {self_test:.1f} s")]


def eight_devices(scratch: Path) -> list[Figure]:
    """Each has a link of its own. All share this machine's cores, so the release is one that needs no genai."""
    bundle = tiny_bundle(scratch / "bundle", files={"model/weights": random.Random(0).randbytes(RELEASE_BYTES)})
    with contextlib.ExitStack() as stack:
        names = [f"device{number}" for number in range(DEVICES)]
        devices = [stack.enter_context(serving_ssh(scratch / name, name=name)) for name in names]
        for device in devices:
            device.cable.bytes_per_second = LINK_BYTES_PER_SECOND
        (scratch / "config").write_text("".join(device.config.read_text() for device in devices))
        (scratch / "hosts").write_text("\n".join(names))
        deploy = [*EDGEBUILD, "deploy", "--ssh-config", scratch / "config", "--bundle", bundle, "--host"]
        one = measure([*deploy, names[0]], runs=1).seconds
        shutil.rmtree(devices[0].home / "genai.releases")
        (devices[0].home / "genai").unlink()
        eight = measure([*deploy, f"@{scratch / 'hosts'}", "--parallel", DEVICES], runs=1).seconds
    name = "`deploy --parallel 8` of 25 MB to eight devices at 10 Mbit/s each"
    return [Figure(name, 100 * eight / one, "%", at_most=200, baseline=f"one device: {one:.1f} s")]


BENCHMARKS = (publish_into_a_large_index, setup_from_an_index, eight_devices)
