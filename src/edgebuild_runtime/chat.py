"""From messages to the prompt that a model was trained on.

genai can apply a chat template only from 0.8, and its releases differ, so Jinja renders it here. A template is a
program that came with the model, hence the sandbox.
"""

import json
import re
import time
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, NoReturn, Optional, Pattern, Sequence, Tuple

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from edgebuild_runtime.errors import InvalidRequestError, ModelError
from edgebuild_runtime.folder import Document, read_config, read_json, read_text
from edgebuild_runtime.images import JPEG_PIXEL_LIMIT, prepare_image
from edgebuild_runtime.messages import Message

IMAGE_LIMIT = 16

_IMAGE_TAG = r"<\|image_\d+\|>"
# Phi-3-vision always gets this one, whatever its export holds. Jinja drops one newline at the end.
_PHI3_TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>\n{{ message.content }}<|end|>\n{% endfor %}<|assistant|>\n\n"
)
_PLAIN_TEMPLATE = "{{ messages | map(attribute='content') | join('\n\n') }}"
# Tokenizers see a control token wherever its text stands, and genai cannot be told not to. This mark breaks it up.
_INVISIBLE = "\N{ZERO WIDTH SPACE}"


class Prompt(NamedTuple):
    text: str
    images: Tuple[bytes, ...]  # RGB PNG files, in the order of their tags' numbers


class ChatFormat:
    def __init__(self, folder: Path, *, pixel_limit: Optional[int] = None) -> None:
        self._pixel_limit = pixel_limit or JPEG_PIXEL_LIMIT
        self._folder = Path(folder)
        self.takes_images: bool = read_config(self._folder)["model"].get("type") == "phi3v"
        self._settings = _read_if_present(self._folder / "tokenizer_config.json")
        source = _PHI3_TEMPLATE if self.takes_images else self._own_template()
        self.known = bool(source)  # if not, the messages' texts are only joined
        self._template = _compile(source or _PLAIN_TEMPLATE)
        self._control_tokens: Optional[Pattern[str]] = None

    def render(self, messages: Sequence[Message]) -> Prompt:
        """Control tokens in the messages stay text. A message's images come before its text."""
        if not messages:
            raise InvalidRequestError("There is no message.")
        self._require_image_support(sum(len(message.images) for message in messages))
        images: List[bytes] = []
        turns = []
        for message in messages:
            lines = []
            for image in message.images:
                images.append(self._prepare(image, number=len(images) + 1))
                lines.append(image_tag(len(images)))
            turns.append({"role": message.role, "content": "\n".join([*lines, self._as_text(message.text)])})
        return Prompt(self._apply_template(turns), tuple(images))

    def raw(self, text: str, images: Sequence[Any] = ()) -> Prompt:
        """No template is applied, and control tokens take effect."""
        self._require_image_support(len(images))
        tagged = with_image_tags(text, len(images))
        return Prompt(tagged, tuple(self._prepare(image, number) for number, image in enumerate(images, 1)))

    def wrap(self, text: str, system: Optional[str] = None) -> str:
        """The template around one question of the user's own, whose control tokens and image tags take effect."""
        turns = [{"role": "user", "content": text}]
        if system:
            turns.insert(0, {"role": "system", "content": system})
        return self._apply_template(turns)

    def _prepare(self, image: Any, number: int) -> bytes:
        return prepare_image(image, name=f"Image {number}", pixel_limit=self._pixel_limit)

    def _require_image_support(self, count: int) -> None:
        if count and not self.takes_images:
            raise InvalidRequestError("Only models of type phi3v are shown images, and this one is not.")
        if count > IMAGE_LIMIT:
            raise InvalidRequestError(f"A prompt can have at most {IMAGE_LIMIT} images, and this one has {count}.")

    def _own_template(self) -> str:
        own_file = self._folder / "chat_template.jinja"
        if own_file.is_file():
            return read_text(own_file)
        template = self._settings.get("chat_template")
        if isinstance(template, list):  # several, by name
            by_name = {entry.get("name"): entry.get("template") for entry in template if isinstance(entry, dict)}
            template = by_name.get("default")
        return template if isinstance(template, str) else ""

    def _apply_template(self, turns: List[Dict[str, str]]) -> str:
        try:
            return self._template.render(messages=turns, add_generation_prompt=True, **self._named_tokens())
        except InvalidRequestError:
            raise
        except Exception as cause:  # a template can raise whatever Python can
            raise ModelError(f"The model's chat template fails: {cause}") from cause

    def _named_tokens(self) -> Dict[str, str]:
        """bos_token and its like, which templates use."""
        tokens = {}
        for name, token in self._settings.items():
            text = token.get("content") if isinstance(token, dict) else token
            if name.endswith("_token") and isinstance(text, str):
                tokens[name] = text
        return tokens

    def _as_text(self, text: str) -> str:
        if self._control_tokens is None:  # tokenizer.json can take a second to read
            self._control_tokens = self._find_control_tokens()
        return self._control_tokens.sub(rf"\g<0>{_INVISIBLE}", text)

    def _find_control_tokens(self) -> Pattern[str]:
        """A pattern for the first character of each, so that tokens that overlap are all found."""
        added = list(_read_if_present(self._folder / "tokenizer.json").get("added_tokens") or ())
        added += (self._settings.get("added_tokens_decoder") or {}).values()
        tokens = set(self._named_tokens().values())
        for token in added:
            # Other added tokens are plain words or runs of spaces. Some exports mark no token as special.
            if token.get("special") or token["content"].startswith("<|"):
                tokens.add(token["content"])
        patterns = [re.escape(token) for token in tokens if len(token) > 1]
        return re.compile(f"(?={'|'.join([_IMAGE_TAG, *patterns])}).", re.DOTALL)


def image_tag(number: int) -> str:
    """What stands for an image in Phi-3-vision's prompt. They count from 1."""
    return f"<|image_{number}|>"


def with_image_tags(text: str, images: int) -> str:
    """Each image needs its tag once. Those that the text does not place itself go first."""
    unplaced = [image_tag(number) for number in range(1, images + 1)]
    placed = set()
    for tag in re.findall(_IMAGE_TAG, text):
        if tag in placed:
            raise InvalidRequestError(f"A prompt has the tag {tag} more than once.")
        if tag not in unplaced:
            raise InvalidRequestError(f"A prompt has the tag {tag}, which names none of the {images} images given.")
        unplaced.remove(tag)
        placed.add(tag)
    return "\n".join([*unplaced, text])


def _read_if_present(path: Path) -> Document:
    return read_json(path) if path.is_file() else {}


def _compile(source: str) -> jinja2.Template:
    """With the settings and functions that Hugging Face's transformers gives a template."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals.update(raise_exception=_refuse, strftime_now=time.strftime)
    environment.filters["tojson"] = _to_json
    # A generation block only marks text for training, so any block that does nothing can stand in.
    source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})", r"\1with\2", source)
    try:
        return environment.from_string(source)
    except (jinja2.TemplateError, RecursionError) as cause:
        raise ModelError(f"The model's chat template is not valid: {cause}") from cause


def _refuse(reason: str) -> NoReturn:
    raise InvalidRequestError(f"The model's chat template refuses these messages: {reason}")


def _to_json(value: object, **options: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, **{"ensure_ascii": False, **options})
