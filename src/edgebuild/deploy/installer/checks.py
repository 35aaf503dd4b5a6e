"""What a release must pass before the switch: its models answer, the user's wheels import, and --check succeeds.

The output of what fails is the last thing that is logged, so that edgebuild can look for a known cause in it.
"""

from __future__ import annotations

import collections
import configparser
import contextlib
import json
import os
import re
import shlex
import signal
import zipfile
from pathlib import Path
from typing import AbstractSet, Any, Sequence

from edgebuild.core import events, process
from edgebuild.core.errors import InputError, SmokeError
from edgebuild.core.findings import warning
from edgebuild.deploy.installer.distributions import normalised
from edgebuild.deploy.installer.manifest import Manifest

_FIX = "`edgebuild doctor` checks the device, and `edgebuild check` the model."
_REACH_THE_GPU = "Check that the user is in the groups video and render."
# Wheels hold these by mistake, and importing them can do anything.
_NOT_FOR_IMPORT = frozenset("__main__ benchmarks conftest doc docs example examples scripts setup test tests".split())  # noqa: SIM905
_MODULE = re.compile(r"([^/]+\.data/(pure|plat)lib/)?(?P<module>.+?)(/__init__)?\.(py|(abi3|cpython-[\w-]+)\.so)")
_IMPORT = "import importlib, sys; [importlib.import_module(name) for name in sys.argv[1:]]"
_QUOTED = re.compile(r"""\\.|"(\\.|[^"\\])*"|'[^']*'""", re.DOTALL)
_SHELL_OPERATOR = re.compile(r"[;&|<>`\n]|\$\(")
_COMMAND_GROUPS = ("console_scripts", "gui_scripts")
_CONFLICT = re.compile(r"(?m)^((\S+) \S+ has requirement .*)")
_SHOWN_LETTERS = 2000
_SHOWN_LINES = 8


def run_trials(environment: Path, manifest: Manifest, seconds: int, *, needs_gpu: bool) -> list[dict[str, Any]]:
    """The answer to each trial: on CUDA if the release has it and there is a GPU, as `edgebuild smoke` does."""
    trials = manifest["trials"]
    provider = "cpu"
    if trials["cuda"] and _run(environment, "describe_gpu.py", {}, seconds).stdout.strip():
        provider = "cuda"
    elif trials["cuda"] and needs_gpu:
        message = "This is a Jetson, but the CUDA driver shows no GPU, so programs would run on the CPU."
        raise SmokeError("cuda-no-gpu", message, f"{_REACH_THE_GPU} With --force, the tests run on the CPU.")
    answers = []
    for trial in trials[provider]:
        with events.step(f"Testing {trial['subject']} on {provider.upper()}"):
            answers.append(_answer(environment, trial, seconds))
    if trials["cuda"] and provider == "cpu":
        message = "CUDA is untested: the test ran on the CPU, as the CUDA driver shows no GPU here."
        events.report(warning("cuda-unproven", message, f"{_REACH_THE_GPU} In a container, add `--runtime nvidia`."))
    return answers


def _answer(environment: Path, trial: dict[str, Any], seconds: int) -> dict[str, Any]:
    request = trial["request"]
    done = _run(environment, "run_model.py", request, seconds)
    heard = {}
    for line in done.stdout.splitlines():
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
            event = json.loads(line)
            heard[event.pop("event")] = event
    if "answer" not in heard:
        cause = heard.get("failed", heard.get("refused", {})).get("message") or _how_it_ended(done, seconds)
        events.log(f"{done.stderr[-20000:]}\n{cause}")
        raise SmokeError("worker-failed", f"genai did not answer.\n{cause}", _FIX)
    answer: dict[str, Any] = heard["answer"]
    if "loaded" in heard:  # as the worker in a bundle of edgebuild 0.1 tells it
        [prompt] = request.get("questions") or request["prompts"]
        answer.update(prompt=prompt, provider=heard["loaded"]["device"], genai=heard["installed"]["genai"])
    device, text = answer["provider"], answer["text"]
    if device != request["provider"]:
        message = f"genai loaded the model on {device}, though {request['provider']} was asked for."
        raise SmokeError("wrong-device", message, _FIX)
    if "wrong" in heard:
        raise SmokeError("wrong-answer", heard["wrong"]["message"], heard["wrong"]["fix"])
    if not re.search(trial["expected"], text, re.IGNORECASE):  # the worker in an earlier bundle does not judge
        message = f"{trial['subject']} ran on {device}, but its answer is wrong.\nIt said {text!r}."
        raise SmokeError("wrong-answer", message, _FIX)
    return answer


def _run(environment: Path, script: str, request: object, seconds: int) -> process.Result:
    argv = [str(environment / "bin/python"), "-I", f"share/edgebuild/{script}"]
    result = process.run(argv, cwd=environment, stdin=json.dumps(request).encode(), timeout=seconds)
    if result.timed_out:
        fix = "If the device is only slow, raise --timeout."
        raise SmokeError("worker-hung", f"The test was stopped after {seconds} s.", fix)
    return result


def check_command(text: str) -> list[str]:
    """The words of --check. No shell runs them, so an operator would be an argument, and what follows it untested."""
    words = shlex.split(text)
    if not words or _SHELL_OPERATOR.search(_QUOTED.sub("", text.strip())):
        raise ValueError(text)
    return words


def require_imports(name: str, modules: list[str], release: Path, seconds: int, *, kept_from: Path | None) -> None:
    """A package that was kept is no worse off if it did not import before either."""
    complaint = _failure([str(release / "bin/python"), "-I", "-c", _IMPORT, *modules], release, seconds)
    if not complaint:
        return
    if kept_from and _failure([str(kept_from / "bin/python"), "-I", "-B", "-c", _IMPORT, *modules], kept_from, seconds):
        message = f"{name} does not import, as before.\n{complaint}"
        events.report(warning("application-broken", message, "Deploy a new wheel."))
        return
    fix = "Correct the wheel. If it needs another package, list that in its metadata, or give it with --wheel."
    events.log(complaint)
    raise SmokeError("application-broken", f"{name} does not import in the new release.\n{complaint}", fix)


def require_check(argv: Sequence[str], release: Path, seconds: int, link: Path) -> None:
    complaint = _failure([os.path.expanduser(word) for word in argv], release, seconds)  # noqa: PTH111 - not all are paths
    if complaint:
        fix = "Correct the application, or give another --check. If the command is only slow, raise --timeout."
        if link.resolve() != release.resolve():
            fix += f"\nUntil the switch, {link} is not the new release: reach that through PATH or $VIRTUAL_ENV."
        else:
            fix += "\nIf the device is still on this release afterwards, `edgebuild status` tells how to go back."
        raise SmokeError("check-failed", f"The check failed: {shlex.join(argv)}\n{complaint}", fix)


def conflicts(names: AbstractSet[str], environment: Path) -> set[str]:
    """What the environment's pip says of each requirement of these packages that another version fails."""
    if not names:
        return set()
    done = process.run([environment / "bin/python", "-I", "-B", "-m", "pip", "--isolated", "check"])
    return {line for line, name in _CONFLICT.findall(done.stdout) if normalised(name) in names}


def modules_of(wheel: Path, name: str) -> list[str]:
    """A wheel's topmost packages and modules, and those of its commands. In a namespace, topmost are those inside."""
    with zipfile.ZipFile(wheel) as archive:
        members = archive.namelist()
        entry_points = [member for member in members if re.fullmatch(r"[^/]+\.dist-info/entry_points\.txt", member)]
        modules = {module for member in entry_points for module in _modules_of_commands(archive.read(member).decode())}
    by_top_name = collections.defaultdict(list)
    for found in filter(None, map(_MODULE.fullmatch, members)):
        parts = found["module"].split("/")
        if all(_is_for_import(part, name) for part in parts):
            by_top_name[parts[0]].append(parts)
    for inside in by_top_name.values():
        depth = min(map(len, inside))
        modules |= {".".join(parts) for parts in inside if len(parts) == depth}
    return sorted(modules)


def _modules_of_commands(entry_points: str) -> list[str]:
    """A command that needs an extra is left out. So is a __main__, which may run on import."""
    groups = configparser.ConfigParser(delimiters=("=",), interpolation=None, strict=False)
    groups.read_string(entry_points)
    targets = [target for group in _COMMAND_GROUPS if group in groups for target in groups[group].values()]
    modules = [target.partition(":")[0].strip() for target in targets if "[" not in target]
    return [module for module in modules if not module.endswith("__main__")]


def _is_for_import(part: str, wheel_name: str) -> bool:
    return part.isidentifier() and (part not in _NOT_FOR_IMPORT or part == wheel_name)


def _failure(argv: Sequence[str], release: Path, seconds: int) -> str:
    """How a command failed with the release active; nothing if it succeeded. All that it started ends with it."""
    path = f"{release}/bin:{os.environ.get('PATH', os.defpath)}"
    active = {"VIRTUAL_ENV": str(release), "PATH": path, "PYTHONHOME": None, "PYTHONPATH": None}
    try:
        result = process.run(argv, cwd=Path.home(), env=active, timeout=seconds, ends_daemons=True)
    except InputError as cause:
        return str(cause)
    return "" if result.ok else _how_it_ended(result, seconds)


def _how_it_ended(result: process.Result, seconds: int) -> str:
    ending = f"exit {result.returncode}"
    if result.timed_out:
        ending = f"It was stopped after {seconds} s."
    elif result.returncode < 0:
        ending = str(signal.strsignal(-result.returncode))
    return "\n".join([*(result.stdout + result.stderr)[-_SHOWN_LETTERS:].splitlines()[-_SHOWN_LINES:], ending])
