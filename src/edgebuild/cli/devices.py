"""What became of devices, as a table."""

from collections.abc import Mapping, Sequence

from edgebuild.cli.command import Outcome
from edgebuild.device.protocol import Release
from edgebuild.system.files import human_size
from edgebuild.targets.distributions import WATCHED_DISTRIBUTIONS
from edgebuild.workflow.deploy import HostReport


def main_packages(packages: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {packages[name]}" for name in WATCHED_DISTRIBUTIONS if name in packages)


def hosts_outcome(reports: Sequence[HostReport]) -> Outcome:
    """The exit code is that of the first host that failed."""
    failed = [report for report in reports if not report.release]
    rows = [
        (report.host, *(release_cells(report.release) if report.release else _failure_cells(report)))
        for report in reports
    ]
    findings = [finding for report in failed for finding in report.findings]
    return Outcome(rows=rows, findings=findings, exit_code=failed[0].exit_code if failed else 0)


def release_cells(release: Release) -> tuple[str, str]:
    facts = [", ".join(filter(None, [main_packages(release.packages), release.model])) + f" in {release.venv}"]
    for answer in release.results[-1:]:
        speed = f" at {answer.tokens_per_second:.1f} tokens/s" if answer.tokens_per_second else ""
        facts += [
            f"sent {human_size(release.sent_bytes)}",
            f'answered "{answer.text}" on {answer.provider.upper()}{speed}',
        ]
    return f"{'now' if release.changed else 'still'} release {release.release}", "; ".join(facts)


def _failure_cells(report: HostReport) -> tuple[str, str]:
    cause = next(finding for finding in report.findings if finding.severity == "error")
    return "failed", f"[{cause.code}] {cause.message.splitlines()[0]}"
