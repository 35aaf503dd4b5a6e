"""What every check says: a stable code, what is wrong, and the fix."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from edgebuild.core.credentials import redact

Severity = Literal["error", "warning", "note"]

_LISTED = 5


@dataclass(frozen=True)
class Finding:
    """The first line of `message` is a headline; further lines give the values that were found."""

    code: str
    severity: Severity
    message: str
    fix: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", redact(self.message))
        object.__setattr__(self, "fix", redact(self.fix))

    def about(self, subject: str) -> Finding:
        return replace(self, message=f"{subject}: {self.message}") if subject else self


def error(code: str, message: str, fix: str) -> Finding:
    """Something that will not work."""
    return Finding(code, "error", message, fix)


def warning(code: str, message: str, fix: str = "") -> Finding:
    """Something that may not work, or was not tested."""
    return Finding(code, "warning", message, fix)


def note(code: str, message: str, fix: str = "") -> Finding:
    return Finding(code, "note", message, fix)


def listed(names: Sequence[str], most: int = _LISTED) -> str:
    """The first few, for a message."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def forced(findings: Iterable[Finding]) -> list[Finding]:
    """The same findings with each refusal turned into a warning, as `--force` asks."""
    relaxed = []
    for finding in findings:
        if finding.severity == "error":
            finding = warning(finding.code, finding.message, finding.fix)
        relaxed.append(finding)
    return relaxed


def some(names: Iterable[object], most: int = 3) -> str:
    """For a message: the first few names, and how many are left out."""
    distinct = list(dict.fromkeys(map(str, names)))
    shown = ", ".join(distinct[:most])
    return f"{shown} and {len(distinct) - most} more" if len(distinct) > most else shown
