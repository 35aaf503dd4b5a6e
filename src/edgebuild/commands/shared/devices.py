"""What environments and devices hold, and what became of them, as rows of a table."""

from collections.abc import Mapping, Sequence

from edgebuild.commands.base.task import Summary
from edgebuild.core.files import human_size
from edgebuild.core.findings import Finding
from edgebuild.deploy.hosts import HostReport

# The packages that are worth a line, of all that an environment holds.
MAIN_PACKAGES = {
    "ONNX Runtime": ("onnxruntime-gpu", "onnxruntime"),
    "genai": ("onnxruntime-genai-cuda", "onnxruntime-genai"),
    "NumPy": ("numpy",),
}


def with_versions(names: Sequence[str], packages: Mapping[str, str]) -> list[str]:
    return [f"{name} {packages[name]}" for name in names if name in packages]


def main_contents(packages: Mapping[str, str], model: str = "", applications: Sequence[str] = ()) -> str:
    names = []
    for family in (*MAIN_PACKAGES.values(), applications):
        names += with_versions(family, packages)
    if model:
        names.append(model)
    return ", ".join(dict.fromkeys(names))


def change_rows(removed: Mapping[str, str], installed: Mapping[str, str]) -> list[tuple[str, str]]:
    rows = [("removed", f"{name} {version}") for name, version in removed.items()]
    return rows + [("installed", f"{name} {version}") for name, version in installed.items()]


def hosts_summary(reports: Sequence[HostReport]) -> Summary:
    """The exit code is that of the first host that failed."""
    rows = [_host_row(report) for report in reports]
    failed = [report for report in reports if report.release is None]
    if not failed:
        return Summary(rows=rows)
    findings = [finding for report in failed for finding in report.findings]
    return Summary(rows=rows, findings=findings, exit_code=failed[0].exit_code)


def failure_row(host: str, findings: Sequence[Finding]) -> tuple[str, ...]:
    cause = next(finding for finding in findings if finding.severity == "error")
    state = "skipped" if cause.code == "host-skipped" else "failed"
    return host, state, f"[{cause.code}] {cause.message.splitlines()[0]}"


def _host_row(report: HostReport) -> tuple[str, ...]:
    release = report.release
    if release is None:
        return failure_row(report.host, report.findings)
    if release.release is None:
        return report.host, "unchanged", f"No deployment has changed {release.venv}."
    own = (*release.applications, *release.private)
    facts = f"{main_contents(release.packages, release.model, own)} in {release.venv}"
    if release.results:
        answer = release.results[-1]
        text = " ".join(answer.text.split())
        facts += f'; sent {human_size(release.sent_bytes)}; answered "{text}" on {answer.provider.upper()}'
        if answer.tokens_per_second:
            facts += f" at {answer.tokens_per_second:.1f} tokens/s"
    if release.service.healthy:
        facts += f"; serving at {release.service.url}"
    state = "now" if release.changed else "still"
    return report.host, f"{state} release {release.release}", facts
