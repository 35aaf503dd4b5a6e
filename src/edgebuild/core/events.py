"""How the core reports without printing: it calls these functions, and whoever listens decides what to show.

Titles, remarks and log lines reach a listener without the credentials that they may hold.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from edgebuild.core.credentials import redact
from edgebuild.core.errors import RefusalError
from edgebuild.core.findings import Finding, forced, has_errors


class Listener:
    """Ignores everything. Override what you want to hear."""

    def step_started(self, title: str) -> None: ...

    def step_ended(self, *, ok: bool) -> None: ...

    def progressed(self, done: int, total: int) -> None: ...

    def estimated(self, done: float, seconds_left: float | None) -> None: ...

    def said(self, text: str) -> None: ...

    def logged(self, line: str) -> None: ...

    def streamed(self, text: str) -> None: ...

    def found(self, finding: Finding) -> None: ...

    def published(self, key: str, value: object) -> None: ...

    def confirm(self, question: str) -> bool:
        return False


class Recorder(Listener):
    """A listener that keeps the warnings and notes in `findings`."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []

    def found(self, finding: Finding) -> None:
        if finding not in self.findings:
            self.findings.append(finding)


_Listener = TypeVar("_Listener", bound=Listener)
_SILENT = Listener()
_listener: ContextVar[Listener] = ContextVar("listener", default=_SILENT)
_subject: ContextVar[str] = ContextVar("subject", default="")


def current_listener() -> Listener:
    """The one that hears this thread."""
    return _listener.get()


@contextmanager
def listening(listener: _Listener) -> Iterator[_Listener]:
    """Send the events of the calls that this thread makes in the block to `listener`."""
    token = _listener.set(listener)
    try:
        yield listener
    finally:
        _listener.reset(token)


@contextmanager
def about(subject: str) -> Iterator[None]:
    """The block's warnings and notes name their subject. Otherwise the same one of two would be shown once."""
    token = _subject.set(subject)
    try:
        yield
    finally:
        _subject.reset(token)


@contextmanager
def step(title: str) -> Iterator[None]:
    """A stretch of work worth a line of its own. Steps may nest."""
    listener = current_listener()
    listener.step_started(redact(title))
    ok = False
    try:
        yield
        ok = True
    finally:
        listener.step_ended(ok=ok)


def progress(done: int, total: int) -> None:
    """How far the innermost step has come, in units that all take equally long, such as bytes."""
    _listener.get().progressed(done, total)


def estimate(done: float, seconds_left: float | None) -> None:
    """The share of the innermost step that is done, for work whose pace varies. None means that no time is known."""
    _listener.get().estimated(done, seconds_left)


def say(text: str) -> None:
    """A remark for a person who is watching."""
    _listener.get().said(redact(text))


def log(line: str) -> None:
    """A detail that only `--verbose` shows."""
    _listener.get().logged(redact(line))


def stream(text: str) -> None:
    """A piece of a model's answer, as soon as it exists."""
    _listener.get().streamed(text)


def report(*findings: Finding) -> None:
    """Findings that do not stop the work."""
    for finding in findings:
        _listener.get().found(finding if finding.severity == "error" else finding.about(_subject.get()))


def publish(key: str, value: object) -> None:
    """A part of the task's result, as soon as it is known. If a later step fails, `--json` still has it."""
    _listener.get().published(key, value)


def confirm(question: str) -> bool:
    """Ask the user. The answer is no when nobody can be asked."""
    return _listener.get().confirm(question)


def require(findings: list[Finding], *, force: bool = False) -> None:
    """Refuse on an error, unless forced; report the rest."""
    if has_errors(findings) and not force:
        raise RefusalError.of(findings)
    report(*forced(findings))
