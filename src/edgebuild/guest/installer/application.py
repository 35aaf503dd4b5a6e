"""Testing the user's own wheels in a release: each must import, and the user's command must succeed."""

import collections
import configparser
import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import AbstractSet, List, Optional, Sequence, Set

from edgebuild.guest.installer.distributions import normalised
from edgebuild.guest.installer.report import Report, SmokeError

# Wheels hold these by mistake, and importing them can do anything.
_NOT_FOR_IMPORT = frozenset("__main__ benchmarks conftest doc docs example examples scripts setup test tests".split())  # noqa: SIM905
_MODULE = re.compile(r"([^/]+\.data/(pure|plat)lib/)?(?P<module>.+?)(/__init__)?\.(py|(abi3|cpython-[\w-]+)\.so)")
_IMPORT = "import importlib, sys; [importlib.import_module(name) for name in sys.argv[1:]]"
_QUOTED = re.compile(r"""\\.|"(\\.|[^"\\])*"|'[^']*'""", re.DOTALL)
_SHELL_OPERATOR = re.compile(r"[;&|<>`\n]|\$\(")
_COMMAND_GROUPS = ("console_scripts", "gui_scripts")
_CONFLICT = re.compile(r"(?m)^((\S+) \S+ has requirement .*)")
_SHOWN_BYTES = 2000
_SHOWN_LINES = 8


def command(text: str) -> List[str]:
    """The words of --check. No shell runs them, so an operator would be an argument, and what follows it untested."""
    words = shlex.split(text)
    if not words or _SHELL_OPERATOR.search(_QUOTED.sub("", text.strip())):
        raise ValueError(text)
    return words


def require_imports(
    name: str, modules: List[str], release: Path, seconds: int, report: Report, *, kept_from: Optional[Path]
) -> None:
    """A package that was kept is no worse off if it did not import before either."""
    report.step(f"Importing {name}" if modules else f"{name} has no module to import")
    complaint = _failure([str(release / "bin/python"), "-I", "-c", _IMPORT, *modules], release, seconds)
    if not complaint:
        return
    if kept_from and _failure([str(kept_from / "bin/python"), "-I", "-B", "-c", _IMPORT, *modules], kept_from, seconds):
        report.warning("application-broken", f"{name} does not import, as before.\n{complaint}", "Deploy a new wheel.")
        return
    fix = "Correct the wheel. If it needs another package, list that in its metadata, or give it with --wheel."
    raise SmokeError("application-broken", f"{name} does not import in the new release.\n{complaint}", fix, complaint)


def require_check(argv: Sequence[str], release: Path, seconds: int, report: Report) -> None:
    text = " ".join(map(shlex.quote, argv))
    report.step(f"Running {text}")
    complaint = _failure(argv, release, seconds)
    if complaint:
        fix = "Correct the application or --check. If the command is only slow, raise --timeout."
        raise SmokeError("check-failed", f"The check failed: {text}\n{complaint}", fix)


def conflicts(names: AbstractSet[str], environment: Path) -> Set[str]:
    """What the environment's pip says of each requirement of these packages that another version fails."""
    if not names:
        return set()
    argv = [str(environment / "bin/python"), "-I", "-B", "-m", "pip", "--isolated", "check"]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False)
    return {line for line, name in _CONFLICT.findall(done.stdout) if normalised(name) in names}


def modules_of(wheel: Path, name: str) -> List[str]:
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


def _modules_of_commands(entry_points: str) -> List[str]:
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
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONHOME", "PYTHONPATH")}
    variables.update(VIRTUAL_ENV=str(release), PATH=f"{release}/bin:{os.environ.get('PATH', os.defpath)}")
    variables["ORT_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryFile() as output:
        try:
            child = subprocess.Popen(
                argv, env=variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        except OSError as cause:
            return f"{argv[0]} cannot be started: {cause.strerror}."
        try:
            status = child.wait(seconds)
            ending = str(signal.strsignal(-status)) if status < 0 else f"exit {status}"
        except subprocess.TimeoutExpired:
            status, ending = None, f"It was stopped after {seconds} s."
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        if status == 0:
            return ""
        output.seek(max(output.seek(0, os.SEEK_END) - _SHOWN_BYTES, 0))
        return "\n".join([*output.read().decode(errors="replace").splitlines()[-_SHOWN_LINES:], ending])
