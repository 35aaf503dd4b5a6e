"""`run`: answer prompts."""

from dataclasses import dataclass
from pathlib import Path

from edgebuild import api, events
from edgebuild.cli.command import Outcome, command
from edgebuild.cli.commands.smoke import WorkerFlags
from edgebuild.cli.flags import flag


@dataclass(frozen=True, kw_only=True)
class RunFlags(WorkerFlags):
    model: str = flag("A folder, a catalogue name such as phi-3-vision, or a Hugging Face id.")
    prompt: tuple[str, ...] = flag("What to ask. Repeat it for several answers.")
    image: tuple[Path, ...] = flag("A picture to show with each prompt. Repeat it for several.", ())
    max_new_tokens: int = flag("The longest answer, in tokens. Default: 256.", 256)


@command
def run(flags: RunFlags) -> Outcome:
    """Answer prompts with a model. The answers go to standard output, and their timings to standard error."""
    answers = api.run(
        flags.model,
        flags.prompt,
        images=flags.image,
        max_new_tokens=flags.max_new_tokens,
        python=flags.python,
        provider=flags.provider,
        timeout=flags.timeout,
        cache=flags.cache,
    )
    for answer in answers:
        ending = "" if answer.complete else "; cut off at the limit"
        events.say(f"{answer.provider.upper()}: {answer.figures}{ending}")
    return Outcome()
