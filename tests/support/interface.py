"""What a release offers, as it prints it. To record one, name its checkout, which has its own .venv:

python -m tests.support.interface CHECKOUT >tests/data/releases/VERSION.json
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.builds import ORT, ort_python, ort_wheel, wheel_only
from tests.support.hub import serving_hub
from tests.support.models import NEWEST, genai_python, tiny_model
from tests.support.parts import call, make_venv, ort_headers, wheel
from tests.support.upstream import DATA
from tests.support.wheels import pure_wheel

# Their keys are data, such as the names of packages, and not part of the interface.
_TABLES = re.compile(r"(.*\.)?(packages|installed|removed|(user_)?(defines|environment|sources)|jobs|libraries|hosts)")


class Transcript:
    """Runs tasks, and keeps the exit code and the JSON keys of each."""

    def __init__(self, python):
        self.python = python
        self.entries = {}

    def run(self, name, *arguments, env=None):
        command = [self.python, "-m", "edgebuild", *map(str, arguments), "--json"]
        environment = {**os.environ, **(env or {})}
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment)
        keys = sorted(set(json_keys(json.loads(done.stdout))))
        self.entries[name] = {"exit_code": done.returncode, "keys": keys, "stderr": done.stderr}


def json_keys(value, path=""):
    """The path of each key, such as `plan.specs[].name`."""
    if isinstance(value, list):
        for item in value:
            yield from json_keys(item, f"{path}[]")
    if isinstance(value, dict) and not _TABLES.fullmatch(path):
        for key, item in value.items():
            inner = f"{path}.{key}".removeprefix(".")
            yield inner
            yield from json_keys(item, inner)


def machines(run):
    run("doctor --root", "doctor", "--root", DATA / "devices/orin-nano-jp6.2", "--save", "orin.json")
    run("doctor --target", "doctor", "--target", "orin-jp6.2")
    run("plan", "plan", "--target", "orin-jp6.2", "--model", "phi-3-vision", "--save", "plan.json")
    run("plan --plan", "plan", "--plan", "plan.json")
    run("plan --ort-index", "plan", "--target", "orin-jp6.2", "--ort-index", "jetson", "--offline")
    run("plan --ort", "plan", "--cpu", "--python", ort_python(), "--ref", "0.13.1")
    run("plan refused", "plan", "--target", "orin-jp5.1.1", "--ort", "1.16.3")
    run("wrong flag", "plan", "--jobs", "none")
    run("wrong task", "pan")


def files(run):
    Path("build.log").write_text("c++: fatal error: Killed signal terminated program cc1plus\n")
    run("diagnose", "diagnose", "--log", "build.log")
    run("audit", "audit", "--wheel", wheel(f"onnxruntime=={ORT}", arch="x86_64"), "--target", "orin-jp6.2")
    run("stage", "stage", "--ort", ort_wheel(), "--ort-headers", ort_headers(ORT))
    run("stage offline", "stage", "--ort", ort_wheel(), "--output", "other", "--ort-headers", "github", "--offline")
    run("clean", "clean")


def environments(run):
    python = make_venv(Path("venv").absolute())
    run("install", "install", "--python", python, "--wheel", pure_wheel(Path.cwd(), "tool", "1", {"tool.py": ""}))
    run("smoke without genai", "smoke", "--python", python)
    run("rollback", "rollback", "--python", python)
    run("rollback of nothing", "rollback", "--python", python)


def models(run):
    model = tiny_model(Path("model").absolute())
    run("check", "check", "--model", model, "--target", "orin-jp6.2", "--ort", ORT, "--ref", NEWEST)
    run("smoke", "smoke", "--python", genai_python(NEWEST))
    run("run", "run", "--python", genai_python(NEWEST), "--model", model, "--prompt", "Hello")
    Path("hub").mkdir()
    with serving_hub(Path("hub").absolute()) as hub:
        run("pull", "pull", "--model", "phi-3-vision", "--target", "orin-jp6.2", env=hub.env)


def builds(run):
    run("fetch", "fetch", "--recipe", "canary", *wheel_only())
    run("build", "build", "--recipe", "canary", *wheel_only())
    run("build that fails", "build", "--recipe", "canary", *wheel_only(), "--define", "CMAKE_CXX_FLAGS=-no-such-flag")


def devices(run):
    base = make_venv(Path("base").absolute())
    run("setup", "setup", "--python", base, "--venv", "genai", "--cpu", "--no-model")
    run("bundle", "bundle", "--python", base, "--cpu", "--output", "cpu.bundle")
    run("setup --bundle", "setup", "--python", base, "--venv", "device", "--bundle", "cpu.bundle")
    tool = pure_wheel(Path.cwd(), "tool", "1", {"tool.py": ""})
    run("bundle --wheel", "bundle", "--python", base, "--cpu", "--wheel", tool, "--output", "cpu.bundle")
    run("setup --bundle again", "setup", "--python", base, "--venv", "device", "--bundle", "cpu.bundle")
    run("rollback of a release", "rollback", "--venv", "device")


SCENARIOS = {scenario.__name__: scenario for scenario in (machines, files, environments, models, builds, devices)}


def dockerfile_interface(checkout):
    text = (checkout / "Dockerfile.jetson").read_text()
    arguments = sorted(set(re.findall(r"(?m)^ARG (\w+)", text)))
    return {"arguments": arguments, "stages": sorted(re.findall(r"(?m)^FROM .* AS ([\w-]+)$", text))}


def table_codes(page, pattern):
    return sorted(set(re.findall(rf"(?m)^\| `?({pattern})`? \|", page.read_text())))


def _printed_tasks(checkout):
    """Each task's flags, as its help shows them: `--python=STRING` takes a value."""
    invoke = [checkout / ".venv/bin/python", "-m", "invoke", "--search-root", checkout]
    tasks = {}
    for task in json.loads(call(*invoke, "--list", "--list-format", "json"))["tasks"]:
        tasks[task["name"]] = re.findall(r"(?m)^  (--[\w=-]+)", call(*invoke, "--help", task["name"]))
    return tasks


def _record(checkout):
    release = {
        "tasks": _printed_tasks(checkout),
        "variables": sorted(set(re.findall(r"`([A-Z]+_[A-Z_]+)`", (checkout / "docs/commands.md").read_text()))),
        "exit_codes": table_codes(checkout / "docs/commands.md", r"\d+"),
        "finding_codes": table_codes(checkout / "docs/codes.md", r"[a-z][a-z0-9-]*"),
        "dockerfile": dockerfile_interface(checkout),
        "scenarios": {},
    }
    for name, scenario in SCENARIOS.items():
        transcript = Transcript(checkout / ".venv/bin/python")
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.environ.update(EDGEBUILD_CACHE=f"{folder}/cache", EDGEBUILD_GITHUB="http://127.0.0.1:9")
            scenario(transcript.run)
            os.chdir(tempfile.gettempdir())
        for entry in transcript.entries.values():
            del entry["stderr"]
        release["scenarios"][name] = transcript.entries
    return release


if __name__ == "__main__":
    print(json.dumps(_record(Path(sys.argv[1]).absolute()), indent=1))
