"""Testing the user's own wheels in a release: each must import, and the user's command must succeed."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import List, Optional, Sequence

from edgebuild.guest.installer.report import Report, SmokeError

# Wheels hold these by mistake, and importing them can do anything.
_NOT_FOR_IMPORT = frozenset("__main__ benchmarks conftest doc docs example examples scripts setup test tests".split())  # noqa: SIM905
_MODULE = re.compile(r"([^/]+\.data/(pure|plat)lib/)?(?P<module>.+?)(/__init__)?\.(py|(abi3|cpython-[\w-]+)\.so)")
_IMPORT = "import importlib, sys; [importlib.import_module(name) for name in sys.argv[1:]]"
_SHELL_OPERATORS = frozenset(("&&", "||", ";", "|", "&", ">", ">>", "<"))
_SHOWN_BYTES = 2000
_SHOWN_LINES = 8


def command(text: str) -> List[str]:
    """The words of --check. No shell runs them, so an operator would be an argument, and what follows it untested."""
    words = shlex.split(text)
    if not words or _SHELL_OPERATORS.intersection(words):
        raise ValueError(text)
    return words


def require_imports(
    name: str, modules: List[str], release: Path, seconds: int, report: Report, *, kept_from: Optional[Path]
) -> None:
    """A package that was kept is no worse off if it did not import before either."""
    report.step(f"Importing {name}")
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


def modules_of(wheel: Path) -> List[str]:
    """A wheel's topmost packages and modules. In a namespace package, those are the ones inside it."""
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    modules = set()
    for name in names:
        found = _MODULE.fullmatch(name)
        if found:
            modules.add(tuple(found["module"].split("/")))
    usable = [parts for parts in modules if all(map(_is_for_import, parts))]
    depth = min(map(len, usable), default=0)
    return sorted(".".join(parts) for parts in usable if len(parts) == depth)


def _is_for_import(name: str) -> bool:
    return name.isidentifier() and name not in _NOT_FOR_IMPORT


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
