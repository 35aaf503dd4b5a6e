"""Events as lines of text: an edgebuild in a container or on a device reports through the one that started it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterable
from typing import Any

from edgebuild.core import events
from edgebuild.core.errors import EdgebuildError
from edgebuild.core.findings import Finding

MARK = "edgebuild-event "
# A longer event goes on in the next line, since the process runner cuts a line at 1 MiB.
_LONGEST_LINE = 2**19
_GOES_ON = "\\"
_EVENT_LIMIT = 64 * 2**20


class Sender(events.Listener):
    """It also keeps the findings, since BuildKit cuts a long output short, and the details that it does not send."""

    def __init__(self, write_line: Callable[[str], None], *, verbose: bool) -> None:
        self._write_line, self._verbose = write_line, verbose
        self.findings: list[Finding] = []
        self.last_detail = ""

    def step_started(self, title: str) -> None:
        self.send("started", title)

    def step_ended(self, *, ok: bool) -> None:
        self.send("ended", ok)

    def progressed(self, done: int, total: int) -> None:
        self.send("progressed", done, total)

    def estimated(self, done: float, seconds_left: float | None) -> None:
        self.send("estimated", done, seconds_left)

    def said(self, text: str) -> None:
        self.send("said", text)

    def logged(self, line: str) -> None:
        self.last_detail = line
        if self._verbose:
            self._write_line(line)

    def found(self, finding: Finding) -> None:
        self.findings.append(finding)
        self.send("found", finding)

    def send(self, event: str, *values: object) -> None:
        text = json.dumps([event, *values], default=vars)
        pieces = [MARK + text[start : start + _LONGEST_LINE] for start in range(0, len(text), _LONGEST_LINE)]
        self._write_line(f"{_GOES_ON}\n".join(pieces))


class Receiver:
    """Repeats a Sender's events here. Any other line is a detail for --verbose."""

    def __init__(self, on_reply: Callable[..., None] = lambda *_: None) -> None:
        """`on_reply` gets the name and the values of each event that is none of a Listener's."""
        self._on_reply = on_reply
        self._open_steps = 0
        self._unfinished = ""

    def hear(self, line: str) -> None:
        if not line.startswith(MARK):
            events.log(line)
            return
        text, self._unfinished = self._unfinished + line[len(MARK) :], ""
        if text.endswith(_GOES_ON) and len(text) < _EVENT_LIMIT:
            self._unfinished = text[: -len(_GOES_ON)]
            return
        with contextlib.suppress(json.JSONDecodeError):  # a line that was cut off
            self._repeat(*json.loads(text))

    def close(self) -> None:
        """End the steps whose end was never heard."""
        while self._open_steps:
            self._repeat("ended", False)

    def _repeat(self, event: str, *values: Any) -> None:
        listener = events.current_listener()
        if event == "started":
            self._open_steps += 1
            listener.step_started(*values)
        elif event == "ended" and self._open_steps:
            self._open_steps -= 1
            listener.step_ended(ok=values[0])
        elif event == "found":
            events.report(Finding(**values[0]))
        elif event in ("progressed", "estimated", "said"):
            getattr(listener, event)(*values)
        else:
            self._on_reply(event, *values)


def failure_with(exit_code: int, findings: Iterable[Finding]) -> EdgebuildError:
    """The error that the other side met."""
    kinds = {kind.exit_code: kind for kind in EdgebuildError.__subclasses__()}
    return kinds.get(exit_code, EdgebuildError).of(findings)
