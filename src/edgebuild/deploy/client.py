"""Starting the installer, on this machine or on a device: its program travels with each call."""

import base64
import contextlib
import importlib.metadata
import json
import os
import pickle
import queue
import re
import shutil
import textwrap
import threading
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, Protocol, TypeVar

import msgspec

from edgebuild.builder.diagnose.log import known_causes
from edgebuild.core import process
from edgebuild.core.documents import encode_json
from edgebuild.core.errors import EdgebuildError, InputError, InstallError, RefusalError, SmokeError
from edgebuild.core.findings import Finding, note
from edgebuild.core.relay import Receiver, failure_with
from edgebuild.deploy.installer import main, rollback, status
from edgebuild.deploy.installer.history import Attempt
from edgebuild.deploy.installer.install import Choices
from edgebuild.deploy.manifest import Shipment
from edgebuild.deploy.protocol import Deployment, Status

_Reply = TypeVar("_Reply")
_Send = Callable[[dict[str, int], IO[bytes]], None]  # gets the offset to start at for each hash, and the pipe

GUEST = Path(__file__).with_name("guest")
# The modules that the installer is made of. pyproject.toml holds the same ones to Python 3.8.
_CARRIED = (
    *("core/credentials", "core/errors", "core/events", "core/files", "core/findings", "core/process"),
    *("core/receipts", "core/relay", "wheels/builds", "wheels/staging", "deploy/installer/[!_]*"),
)
# The program, the request and all of the user's text come through standard input, so no remote shell reads them.
_LOADER = "import base64,sys,zlib;exec(zlib.decompress(base64.b64decode(sys.stdin.buffer.readline())))"
_PICKLE_PROTOCOL = 4  # any Python from 3.4 on reads it
_NO_SUCH_PROGRAM = (126, 127)


@cache
def installer_program(entry: str) -> str:
    """One script that runs this function of installer/main.py. It holds PyPA's `installer` too."""
    package, sources, licence = GUEST.parents[1], {}, ""
    for pattern in _CARRIED:
        for path in sorted(package.glob(f"{pattern}.py")):
            sources[".".join(path.relative_to(package.parent).with_suffix("").parts)] = path.read_text("utf-8")
    for file in sorted(importlib.metadata.files("installer") or ()):
        if file.suffix == ".py":
            sources[".".join(file.with_suffix("").parts).removesuffix(".__init__")] = file.read_text("utf-8")
        elif file.name == "LICENSE":
            licence = file.read_text("utf-8")
    notice = textwrap.indent(f"The modules named installer are PyPA's, under this licence:\n{licence}", "# ")
    return f"{(GUEST / 'carried.py').read_text()}\n{notice}\nrun_carried({entry!a}, {sources!a})\n"


class Launcher(Protocol):
    def __call__(self, argv: list[str], *, stdin: IO[bytes], on_line: Callable[[str], None]) -> process.Result: ...


class _PythonTooOldError(RefusalError):
    pass


@dataclass(frozen=True)
class Installer:
    python: str
    launch: Launcher = process.run
    place: str = "this machine"

    def install(self, shipment: Shipment, choices: Choices) -> Deployment:
        """Send what is lacking, install it beside the release in use, test it, and switch over if it passes."""
        if os.fsencode(choices.venv).decode(errors="replace") != choices.venv:
            raise InputError("flag-invalid", f"{choices.venv!a} is not valid UTF-8.", "Give --venv another name.")
        try:
            return self._install(shipment, choices)
        except InstallError as failure:
            # The damage may have been in what an earlier transfer left, which is now gone.
            if failure.findings[0].code != "transfer-damaged":
                raise
        return self._install(shipment, choices)

    def roll_back(self, venv: str, way: rollback.Way | None = None) -> Deployment:
        return self._call(partial(rollback.roll_back, venv, way or rollback.Way()), Deployment)

    def status(self, venv: str, attempt: Attempt | None = None) -> Status:
        """With an `attempt`, the device notes that this deployment has begun."""
        try:
            return self._call(partial(status.status, venv, attempt), Status)
        except _PythonTooOldError:  # it has no release
            return Status(venv)

    def run(self, program: str, request: bytes, reply: type[_Reply], send: _Send | None = None) -> _Reply:
        """The program reads `request`. If it then names files that it lacks, `send` writes those."""
        endings: dict[str, tuple[Any, ...]] = {}
        asked: queue.SimpleQueue[dict[str, int]] = queue.SimpleQueue()

        def hear(event: str, *values: Any) -> None:
            if event == "lacking":
                asked.put(values[0])
            endings[event] = values

        def write(pipe: IO[bytes]) -> None:
            pipe.write(base64.b64encode(zlib.compress(program.encode())) + b"\n" + request)
            pipe.flush()
            if send:
                send(asked.get(), pipe)

        with contextlib.closing(Receiver(hear)) as receiver, _fed_by(write) as stdin:
            try:
                result = self.launch([self.python, "-I", "-B", "-c", _LOADER], stdin=stdin, on_line=receiver.hear)
            finally:
                asked.put({})  # in case it never asked
            if "failed" in endings:
                raise _failure(*endings["failed"])
            if "done" not in endings:
                raise self._crash(result)
        try:
            return msgspec.convert(endings["done"][0], reply)
        except msgspec.ValidationError as cause:
            message = f"The installer on {self.place} read something unexpected.\n{cause}"
            raise InputError("file-invalid", message, "Make it again.") from cause

    def _call(self, call: Callable[[], object], reply: type[_Reply], send: _Send | None = None) -> _Reply:
        """Only the request is pickled. What a device says is read as JSON."""
        return self.run(installer_program("for_edgebuild"), pickle.dumps(call, _PICKLE_PROTOCOL), reply, send)

    def _install(self, shipment: Shipment, choices: Choices) -> Deployment:
        files, sizes = {file.sha256: file for file in shipment.manifest.files}, []

        def send(lacking: dict[str, int], pipe: IO[bytes]) -> None:
            for sha256, offset in lacking.items():
                sizes.append(files[sha256].size - offset)
                with shipment.read(files[sha256]) as content:
                    content.seek(offset)
                    shutil.copyfileobj(content, pipe)

        manifest = json.loads(encode_json(shipment.manifest))
        choices = choices._replace(public=(*choices.public, *shipment.public))
        deployment = self._call(partial(main.install, manifest, choices), Deployment, send)
        return msgspec.structs.replace(deployment, sent_bytes=sum(sizes))

    def _crash(self, result: process.Result) -> EdgebuildError:
        complaint = replace(result, stdout="").complaint
        if result.returncode in _NO_SUCH_PROGRAM:
            message = f"There is no Python at {self.python} on {self.place}.\n{complaint}"
            return InputError("python-missing", message, "Give --python the path of one there.")
        if too_old := re.search(r"^error\[bundle-other-device\] (.*)", complaint, re.MULTILINE):
            return _PythonTooOldError("bundle-other-device", too_old[1], "Give --python the path of a newer one.")
        return InstallError(
            "installer-crashed",
            f"The installer on {self.place} ended without a result.\n{complaint}",
            "Run the same command again: it carries on. The device is as it was, or has the whole change.",
        )


def _failure(exit_code: int, said: list[dict[str, Any]], output: str) -> EdgebuildError:
    findings = [Finding(**fields) for fields in said]
    if exit_code == SmokeError.exit_code:
        findings += known_causes(output)
        # These come after the switch, and say themselves what became of it.
        if not any(finding.code in ("service-unhealthy", "rolled-back") for finding in findings):
            findings.append(note("not-switched", "Nothing was switched: the device runs what it ran before."))
    return failure_with(exit_code, findings)


@contextlib.contextmanager
def _fed_by(write: Callable[[IO[bytes]], None]) -> Iterator[IO[bytes]]:
    """A pipe that a thread fills. If that fails, its error is the cause of whatever the reader then reports."""
    reader, writer = os.pipe()
    failures: list[Exception] = []

    def feed() -> None:
        try:
            with os.fdopen(writer, "wb") as pipe:
                write(pipe)
        except BrokenPipeError:
            pass
        except Exception as failure:
            failures.append(failure)

    # A daemon, since a shared ssh connection can keep the pipe open and full after its command has ended.
    feeder = threading.Thread(target=feed, daemon=True)
    with os.fdopen(reader, "rb") as pipe:
        feeder.start()
        try:
            yield pipe
        except EdgebuildError:
            feeder.join(1)
            if failures:
                raise failures[0] from None
            raise


def release_link(environment: Path) -> Path | None:
    """The link through which an environment is used, if the installer made it."""
    releases = environment.resolve().parent
    if releases.suffix == ".releases" and (releases / "lock").exists():
        return releases.with_suffix("")
    return None
