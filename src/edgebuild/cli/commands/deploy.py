"""`bundle` and `deploy`: all that a device needs, as one file or over SSH."""

from dataclasses import dataclass
from pathlib import Path

from edgebuild.cli.command import Outcome, command
from edgebuild.cli.flags import Flags, TargetFlags, flag
from edgebuild.options import ContentOptions, DeployOptions


@dataclass(frozen=True, kw_only=True)
class BundleFlags(ContentOptions, TargetFlags):
    output: Path | None = flag("The file to write. Default: dist/<target>.bundle.", None)


@dataclass(frozen=True, kw_only=True)
class DeployFlags(DeployOptions, Flags):
    pass


@command
def bundle(flags: BundleFlags) -> Outcome:
    """Pack ORT, genai, the self-test and perhaps a model into one file that installs itself with no network."""
    from edgebuild.cli.devices import main_packages
    from edgebuild.system.files import human_size
    from edgebuild.system.process import command_line
    from edgebuild.workflow import bundle as workflow
    from edgebuild.workflow.context import resolve_target

    target = resolve_target(flags.target, flags.python, flags.cache)
    path, manifest = workflow.bundle(target, flags, flags.output, flags.cache)
    rows = [
        ("bundle", f"{path} ({human_size(path.stat().st_size)})"),
        ("for", f"{target.name}, Python {target.python}"),
        ("holds", ", ".join(filter(None, [main_packages(manifest.packages), manifest.model]))),
        ("on the device", command_line(["sh", path.name])),
    ]
    return Outcome(rows=rows)


@command
def deploy(flags: DeployFlags) -> Outcome:
    """Install over SSH beside what a device runs, test it there, and switch over only if it passes."""
    from edgebuild.cli.devices import hosts_outcome
    from edgebuild.workflow import deploy as workflow

    return hosts_outcome(workflow.deploy(flags, flags.cache))
