"""`cross`: a build in Docker, for another machine."""

from dataclasses import dataclass

from edgebuild.cli.command import Outcome, command
from edgebuild.cli.commands.build import report_rows
from edgebuild.cli.flags import Flags
from edgebuild.options import CrossOptions


@dataclass(frozen=True, kw_only=True)
class CrossFlags(CrossOptions, Flags):
    pass


@command
def cross(flags: CrossFlags) -> Outcome:
    """Build the wheels for a Jetson on this machine, in Docker, and test them under qemu."""
    from edgebuild.workflow.cross import outside

    rows = report_rows(outside.cross(flags, flags.cache, verbose=flags.verbose))
    return Outcome(rows=[*rows, ("image", flags.image)] if flags.image else rows)
