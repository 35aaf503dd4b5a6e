"""`serve`: a model behind HTTP."""

from dataclasses import dataclass

from edgebuild import api
from edgebuild.cli.command import Outcome, command
from edgebuild.cli.flags import Flags
from edgebuild.options import ServeOptions


@dataclass(frozen=True, kw_only=True)
class ServeFlags(ServeOptions, Flags):
    pass


@command
def serve(flags: ServeFlags) -> Outcome:
    """Keep a model loaded behind HTTP, for OpenAI's clients and SageMaker's. Ctrl-C finishes the requests and stops."""
    api.serve(flags, cache=flags.cache)
    return Outcome()
