"""How a model wants a prompt to be wrapped."""

from pathlib import Path

import msgspec

from edgebuild.model.config import CONFIG_LIMIT, Config, read_document
from edgebuild.system.files import decode_text, read_limited


class Chat(msgspec.Struct, frozen=True):
    """genai 0.8 and newer apply the Jinja `template`. Without it, the prompt goes between `before` and `after`."""

    before: str = ""
    after: str = ""
    template: str = ""


PHI3 = Chat("<|user|>\n", "<|end|>\n<|assistant|>\n")

# Each family is known by a token in its template; the first match counts.
_FAMILIES = {
    "<|im_sep|>": Chat("<|im_start|>user<|im_sep|>", "<|im_end|><|im_start|>assistant<|im_sep|>"),
    "<|im_start|>": Chat("<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n"),
    "<|end|>": PHI3,
    "<|start_header_id|>": Chat(
        "<|start_header_id|>user<|end_header_id|>\n\n", "<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"
    ),
    "<start_of_turn>": Chat("<start_of_turn>user\n", "<end_of_turn>\n<start_of_turn>model\n"),
    "[INST]": Chat("[INST] ", " [/INST]"),
}


def chat_format(folder: Path, config: Config) -> Chat:
    if config.model.type == "phi3v":
        return PHI3
    template = _template(folder)
    for token, family in _FAMILIES.items():
        if token in template:
            return msgspec.structs.replace(family, template=template)
    return Chat(template=template)


def with_image_tags(prompt: str, images: int) -> str:
    """Phi-3-vision wants a tag for each image. Those that the prompt does not place itself go first."""
    unplaced = [tag for tag in image_tags(images) if tag not in prompt]
    return "\n".join([*unplaced, prompt])


def image_tags(images: int) -> list[str]:
    return [f"<|image_{number}|>" for number in range(1, images + 1)]


def _template(folder: Path) -> str:
    own_file, settings = folder / "chat_template.jinja", folder / "tokenizer_config.json"
    if own_file.is_file():
        return decode_text(read_limited(own_file, CONFIG_LIMIT, "chat template"))
    template = read_document(settings).get("chat_template") if settings.is_file() else None
    if isinstance(template, list):  # several, by name
        for entry in template:
            match entry:
                case {"name": "default", "template": str(default)}:
                    return default
    return template if isinstance(template, str) else ""
