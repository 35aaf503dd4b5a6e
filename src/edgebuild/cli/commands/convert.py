"""`convert`: make a genai model from weights, or from an ONNX decoder."""

import shlex
from dataclasses import dataclass

from edgebuild import api
from edgebuild.cli.command import Outcome, command
from edgebuild.cli.flags import Flags
from edgebuild.system.files import human_size


@dataclass(frozen=True, kw_only=True)
class ConvertFlags(Flags, api.ConvertOptions):
    pass


@command
def convert(flags: ConvertFlags) -> Outcome:
    """Turn Hugging Face weights into an int4 genai model for a target, or an ONNX decoder into a genai model."""
    result = api.convert(flags, cache=flags.cache)
    model = result.model
    stack = f"genai {model.genai or 'of any release'}, ONNX Runtime {model.onnxruntime or 'of any release'}"
    rows = [
        ("model", f"{model.path} ({human_size(model.weight_bytes or 0)})"),
        ("checked for", f"{result.target.name}: {stack}"),
    ]
    if result.answer:
        rows += [("asked", result.answer.prompt), ("it said", " ".join(result.answer.text.split()))]
    task = ["deploy", "--host", "DEVICE"] if flags.target else ["run", "--prompt", "Hello"]
    rows.append(("next", shlex.join(["edgebuild", *task, "--model", str(model.path)])))
    return Outcome(rows=rows)
