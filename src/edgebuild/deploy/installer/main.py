"""The two ways to start the installer: as edgebuild does, here or through ssh, and as a person runs a bundle."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import errno
import functools
import os
import pickle
import shlex
import signal
import sys
from typing import Any, Iterator, TextIO

from edgebuild.core import events
from edgebuild.core.errors import INTERRUPTED, EdgebuildError, InstallError, file_system_finding
from edgebuild.core.findings import Finding
from edgebuild.core.relay import Sender
from edgebuild.deploy.installer.checks import check_command
from edgebuild.deploy.installer.distributions import normalised
from edgebuild.deploy.installer.install import TEST_SECONDS, Choices, Installation
from edgebuild.deploy.installer.manifest import File, Manifest, bundled_content, verified_manifest
from edgebuild.deploy.installer.rollback import Way, roll_back
from edgebuild.deploy.installer.store import CHUNK_BYTES

# sshd can take hours to notice that a network has gone, and the next deployment would wait for the lock meanwhile.
SILENT_SECONDS = 60
_SENDER = Sender(lambda line: print(f"\n{line}", flush=True), verbose=False)  # a login script may leave a line open


def for_edgebuild() -> int:
    """Standard input has one call of a function of the installer, and then any files that it asks for."""
    call = pickle.load(sys.stdin.buffer)
    with contextlib.suppress(BrokenPipeError):  # nobody listens any more
        try:
            with _reporting_to(_SENDER):
                result = call()
        except EdgebuildError as failure:
            _SENDER.send("failed", failure.exit_code, failure.findings, _SENDER.last_detail)
        else:
            _SENDER.send("done", result)
    return 0


def install(manifest: Manifest, choices: Choices) -> dict[str, Any]:
    installation = Installation(manifest, choices)
    lacking = installation.prepare()
    _SENDER.send("lacking", lacking)
    return installation.carry_out(lacking, _from_standard_input)


def _from_standard_input(file: File, offset: int) -> Iterator[bytes]:
    signal.signal(signal.SIGALRM, _give_up)
    left = file["size"] - offset
    while left:
        signal.alarm(SILENT_SECONDS)
        chunk = sys.stdin.buffer.read1(min(left, CHUNK_BYTES))  # type: ignore[union-attr]
        signal.alarm(0)
        if not chunk:
            _give_up()
        left -= len(chunk)
        yield chunk


def _give_up(*_: object) -> None:
    raise InstallError("transfer-cut", "The files stopped arriving.", "Run the same command again to carry on.")


@contextlib.contextmanager
def _reporting_to(listener: events.Listener) -> Iterator[None]:
    try:
        with events.listening(listener):
            yield
    except OSError as cause:
        finding = file_system_finding(cause)
        if cause.errno in (errno.ENOSPC, errno.EDQUOT):  # a device has no cache to clean
            finding = dataclasses.replace(finding, fix="Free some space on the device, and try again.")
        raise InstallError.of([finding]) from cause


def for_a_person() -> int:
    bundle, printer = sys.argv[1], _Printer()
    options = _parse_flags(bundle, sys.argv[2:])
    try:
        with _reporting_to(printer):
            _print(_summary(_carry_out(bundle, options)), sys.stdout)
    except EdgebuildError as failure:
        for finding in failure.findings:
            printer.found(finding)
        return failure.exit_code
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def _parse_flags(bundle: str, flags: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog=f"sh {bundle}".replace("%", "%%"),
        description="Verify this bundle, install it beside the current release, test it, and only then switch over.",
        epilog="The variable PYTHON names another Python than python3.",
    )
    parser.add_argument("--venv", default="~/genai", help="the link to the environment (default: ~/genai)")
    parser.add_argument("--rollback", action="store_true", help="undo the last installation")
    other_ways = parser.add_mutually_exclusive_group()
    other_ways.add_argument("--to", help="with --rollback: go to this release, by its number or NAME==VERSION")
    other_ways.add_argument("--undo", action="store_true", help="with --rollback: undo the last rollback")
    parser.add_argument("--force", action="store_true", help="go on with a bundle or a release that is refused")
    parser.add_argument("--timeout", type=int, default=TEST_SECONDS, help="seconds that each test may take")
    parser.add_argument("--fresh", action="store_true", help="keep neither the model nor the wheels that are there")
    parser.add_argument(
        "--public",
        type=normalised,
        action="append",
        default=[],
        metavar="NAME",
        help="take the bundle's public package of this name, though the device has had one of yours",
    )
    parser.add_argument("--check", type=check_command, default=(), help="a command that the new release must pass")
    parser.add_argument("--service", action="store_true", help="install and restart the server, or go back")
    options = parser.parse_args(flags)
    if (options.to or options.undo) and not options.rollback:
        parser.error("--to and --undo go with --rollback")
    return options


def _carry_out(bundle: str, options: argparse.Namespace) -> dict[str, Any]:
    if options.rollback:
        return roll_back(options.venv, Way(options.to, options.undo, options.force))
    choices = Choices(
        options.venv, options.force, options.timeout, options.fresh, options.check, options.service, options.public
    )
    installation = Installation(verified_manifest(bundle), choices)
    return installation.carry_out(installation.prepare(), functools.partial(bundled_content, bundle))


def _summary(deployment: dict[str, Any]) -> str:
    packages = ", ".join(f"{name} {version}" for name, version in deployment["packages"].items())
    state = "now" if deployment["changed"] else "still"
    lines = [f"{deployment['venv']} is {state} release {deployment['release']}: {packages}"]
    for answer in deployment["results"]:
        speed = f", at {answer['tokens_per_second']:.1f} tokens/s" if answer["tokens_per_second"] else ""
        lines.append(f'It answered "{answer["text"]}" on {answer["provider"].upper()}{speed}.')
    lines.append(f"Run your programs with {shlex.quote(deployment['venv'] + '/bin/python')}")
    return "\n".join(lines)


class _Printer(events.Listener):
    def step_started(self, title: str) -> None:
        self.said(f"{title} ...")

    def said(self, text: str) -> None:
        _print(text, sys.stderr)

    def found(self, finding: Finding) -> None:
        message = finding.message.strip().replace("\n", "\n  ")
        self.said(f"{finding.severity}[{finding.code}] {message}" + (f"\n  fix: {finding.fix}" if finding.fix else ""))


def _print(text: str, stream: TextIO) -> None:
    """A model's words and a bundle's names must not steer the terminal."""
    harmless = (letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)
    os.write(stream.fileno(), ("".join(harmless) + "\n").encode())
