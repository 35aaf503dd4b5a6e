"""The build in the container, and what it leaves for the stages after it and for the edgebuild outside."""

import dataclasses
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from edgebuild import events
from edgebuild.builder.farm.tally import Tally
from edgebuild.builder.smoke import SmokeResult
from edgebuild.container.relay import Sender
from edgebuild.errors import EdgebuildError
from edgebuild.findings import Finding
from edgebuild.options import BuildOptions
from edgebuild.system import documents
from edgebuild.system.cache import Cache
from edgebuild.targets.distributions import ORT_DISTRIBUTIONS
from edgebuild.workflow.build import Report, build

ENDING = "ending.json"

_MADE = Path("/out/made")  # the stage "wheels" exports this
_GIVEN = Path("/out/given")  # wheels that only the runtime image needs


class Exported(msgspec.Struct, frozen=True):
    wheel: str
    cached: bool
    compilation: Tally | None


class Ending(msgspec.Struct, frozen=True, kw_only=True):
    """Written and read by the same edgebuild, so it needs no version."""

    exit_code: int = 0
    findings: list[Finding]
    logs: str  # the folder that the findings name
    wheels: list[Exported] = []
    proof: SmokeResult | None = None
    results: Any = None


def build_inside(options: BuildOptions, cache: Cache) -> Report:
    report = build(dataclasses.replace(options, output=_MADE), cache)
    for folder in (_MADE, _GIVEN):
        folder.mkdir(parents=True, exist_ok=True)
    for wheel in report.made.wheels:
        if not (_MADE / wheel.path.name).exists():
            # A device needs the very ORT that was built against, and a downloaded one is nowhere else.
            shutil.copy(wheel.path, _MADE if wheel.name in ORT_DISTRIBUTIONS else _GIVEN)
    return report


def build_relayed(options: BuildOptions, cache: Cache, write_line: Callable[[str], None], *, verbose: bool) -> None:
    """A failure is an ending like any other, since BuildKit exports nothing from a step that fails."""
    sender, logs, started = Sender(write_line, verbose=verbose), cache.folder("logs"), time.time()
    _MADE.mkdir(parents=True, exist_ok=True)
    try:
        with events.listening(sender):
            report = build_inside(options, cache)
    except EdgebuildError as failure:
        ending = Ending(exit_code=failure.exit_code, findings=[*sender.findings, *failure.findings], logs=str(logs))
        for log in logs.glob("*.log"):
            if log.stat().st_mtime >= started:
                shutil.copy(log, _MADE)
    else:
        wheels = [Exported(made.path.name, made.cached, made.compilation) for made in report.made.products]
        results = sender.parts.get("results")
        ending = Ending(findings=sender.findings, logs=str(logs), wheels=wheels, proof=report.proof, results=results)
    documents.save(_MADE / ENDING, ending)
