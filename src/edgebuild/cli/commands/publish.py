"""`publish`: build once, and install everywhere."""

import shlex
from dataclasses import dataclass

from edgebuild import api
from edgebuild.cli.command import Outcome, command
from edgebuild.cli.flags import Flags
from edgebuild.options import PublishOptions


@dataclass(frozen=True, kw_only=True)
class PublishFlags(PublishOptions, Flags):
    pass


@command
def publish(flags: PublishFlags) -> Outcome:
    """Audit wheels, and add them to a package index in a plain folder, so that the next device compiles nothing."""
    result = api.publish(flags, cache=flags.cache)
    rows = [("added" if wheel.added else "already there", f"{wheel.name} {wheel.version}") for wheel in result.wheels]
    rows += [
        ("front page", str(result.front_page)),
        ("with edgebuild", shlex.join(["edgebuild", "setup", "--index", str(result.index)])),
        (
            "with pip",
            shlex.join(["pip", "install", "--index-url", result.index.as_uri(), "-r", str(result.requirements)]),
        ),
    ]
    return Outcome(rows=rows, text=f"Serve or copy all of {result.front_page.parent} to reach other machines.")
