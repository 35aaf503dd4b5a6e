"""From messages to the prompt that a model was trained on, with its pictures as large as there is room for."""

from __future__ import annotations

import dataclasses
import functools
import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator, Sequence

import PIL.Image

from edgebuild_runtime import families, pictures
from edgebuild_runtime.errors import (
    Error,
    InvalidRequestError,
    ModelError,
    NoVisionError,
    OneImageError,
    PromptTooLongError,
    TooManyImagesError,
    require,
)
from edgebuild_runtime.families.base import IMAGE_LIMIT, Family, Pixels, Size, View
from edgebuild_runtime.folder import Document, read_config
from edgebuild_runtime.messages import Message, Picture, ToolCall, require_detail
from edgebuild_runtime.protocol import Segment
from edgebuild_runtime.search import Search
from edgebuild_runtime.template import Template
from edgebuild_runtime.tools import OWN_FORMATS, CallFormat, Tools, in_plain_words

CHARACTER_LIMIT = 2**20
_OWN_VARIABLES = ("messages", "tools", "add_generation_prompt")
# Clients send these to any model, in several spellings at once. One that does not think has nothing to switch off.
_ABOUT_THINKING = {"enable_thinking", "thinking", "reasoning_effort"}
_END_OF_PROMPT = "\ufdd0"  # Unicode keeps it from ever being a character
_SCHEMAS_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_VALUES_IN_A_SCHEMA = ("const", "enum", "default", "examples")
_NUMBERED_TAG = re.compile(r"(<\|image_\d+\|>)")
NO_TEMPLATE = "The model has no chat template, so the texts of messages are only joined, without their roles."
_NO_CALL_FORMAT = (
    'The model was not trained to choose a tool, so it was shown none. For a call, send tool_choice "required".'
)

_log = logging.getLogger("edgebuild_runtime")


@dataclass(frozen=True)
class Prompt:
    """A picture stands between each two `texts`. Each has its views, from the best to the cheapest."""

    question: str
    texts: Sequence[str]
    is_chat: bool  # the answer begins a turn
    tools: Tools | None = None  # those that the model may call
    family: Family | None = None
    images: Sequence[PIL.Image.Image] = ()
    views: Sequence[Sequence[View]] = ()
    with_start: bool = False  # the tokenizer adds the start token, since no template has
    continues: bool = False  # a message of the assistant
    client: str = ""  # only the same one reuses what was computed for this prompt
    warnings: Sequence[str] = ()  # of what the model is not shown

    @property
    def can_shrink(self) -> bool:
        return any(len(views) > 1 for views in self.views)

    def segments(self) -> list[Segment]:
        segments: list[Segment] = [self.texts[0]]
        for number, (views, following) in enumerate(zip(self.views, self.texts[1:]), start=1):
            assert self.family is not None
            placeholder = self.family.placeholder(number, views[0])
            if isinstance(placeholder, str):  # it is one text with those around it, which gets one start token
                segments[-1] = f"{segments[-1]}{placeholder}{following}"
            else:
                segments += [placeholder, following]
        return segments

    def pixels(self) -> list[Pixels]:
        prepared = []
        for image, (view, *_) in zip(self.images, self.views):
            assert self.family is not None
            scaled = pictures.scaled(image, view.size, self.family.resampling)
            prepared.append(Pixels(view, self.family.planes(scaled, view)))
        return prepared


def shrunk(family: Family, views: Sequence[Sequence[View]], room: int, max_length: int) -> list[Sequence[View]]:
    """Takes the costliest picture down a step until all fit into `room` tokens, or none can go further."""
    if len(views) > 1 and (reason := family.why_only_one()):
        raise OneImageError(reason)
    views = list(views)
    while True:
        chosen = [choices[0] for choices in views]
        has_room = family.has_room_for(chosen, max_length)
        flexible = [index for index, choices in enumerate(views) if len(choices) > 1]
        if not flexible or (has_room and sum(view.tokens for view in chosen) <= room):
            break
        costliest = max(flexible, key=lambda index: chosen[index].tokens)
        views[costliest] = views[costliest][1:]
    tokens = sum(view.tokens for view in chosen)
    if tokens >= max_length:
        raise PromptTooLongError(tokens, max_length)
    if not has_room:
        raise TooManyImagesError(f"There is no memory to look at {len(views)} such pictures at once. Show fewer.")
    return views


class Prompter:
    """It needs no worker, so a server can prepare one request while another is answered."""

    def __init__(self, folder: Path, *, pixel_limit: int = pictures.PIXEL_LIMIT) -> None:
        self.folder = folder
        self.config = config = read_config(folder)
        reason = families.unsupported(config)
        if reason:
            raise ModelError(reason)
        self.search = Search.of(config)
        self.family = families.of(folder, config)
        self.template = Template(folder, self.family)
        self.max_length: int = config["model"]["context_length"]  # until a loaded model tells its own
        self._pixel_limit = pixel_limit

    def chat(
        self,
        messages: Sequence[Message],
        detail: str = "auto",
        *,
        tools: Tools | None = None,
        variables: Document | None = None,
        new_turn: bool = False,
        schema: Document | None = None,
    ) -> Prompt:
        """Control tokens stay text. A last message of the assistant is continued, unless a `new_turn` is asked for."""
        require(messages, "There is no message.")
        messages = self._with_names_told(messages)
        variables = self.template.as_text(variables or {})
        require(variables.keys().isdisjoint(_OWN_VARIABLES), f"The request itself sets {', '.join(_OWN_VARIABLES)}.")
        if unread := sorted(variables.keys() - self.template.variables - _ABOUT_THINKING):
            raise InvalidRequestError(f"The model's chat template has no variable {', '.join(unread)}.")
        last = messages[-1]
        question = "\n".join(part for part in last.parts if isinstance(part, str))
        continues = last.role == "assistant" and not (last.tool_calls or new_turn)
        if continues and not any(last.parts):
            messages, continues = messages[:-1], False
        has_picture = any(isinstance(part, Picture) for part in last.parts)
        require(
            not (continues and has_picture), "A last message of the assistant is continued, so it takes no picture."
        )

        if messages and (note := _note_on(schema)):  # early, so that the next request can reuse the context
            place = next((place for place, message in enumerate(messages) if message.role == "user"), 0)
            messages[place] = dataclasses.replace(messages[place], text=[*messages[place].parts, note], images=())
        warnings = [] if self.template.known else [NO_TEMPLATE]
        if tools and (tools.choice == "none" or not tools.definitions):
            tools = None
        if tools and self._call_format:
            tools = dataclasses.replace(tools, format=self._call_format)
            variables["tools"] = self.template.as_text(tools.definitions)
        elif tools and not tools.is_required:
            tools = None
            warnings.append(_NO_CALL_FORMAT)
        for warning in warnings:
            _log_once(self.folder, warning)
        if not self._call_format:
            messages = in_plain_words(messages, tools)
        require(not (continues and tools and tools.is_required), "A tool call cannot continue an assistant's message.")

        turns = [self._turn_of(message) for message in messages]
        if continues:
            turns[-1] = self._turn_of(dataclasses.replace(last, text=f"{question}{_END_OF_PROMPT}"))
        text = self.template.render(turns, {**variables, "add_generation_prompt": not continues})
        if continues:
            require(_END_OF_PROMPT in text, "The model's chat template leaves out the message that is to be continued.")
            text = text.rpartition(_END_OF_PROMPT)[0]
        shown = [part for message in messages for part in message.parts if isinstance(part, Picture)]
        prompt = self._prompt(question, self._split(text), shown, detail, is_chat=not continues)
        return dataclasses.replace(prompt, tools=None if continues else tools, continues=continues, warnings=warnings)

    def question(
        self,
        text: str,
        images: Sequence[Any] = (),
        system: str | None = None,
        detail: str = "auto",
        *,
        schema: Document | None = None,
    ) -> Prompt:
        """One question of the user's own, whose control tokens take effect. `<|image_N|>` places a picture."""
        parts = placed(text, [Picture(image) for image in images], self.family.after_picture if self.family else "")
        if note := _note_on(schema):
            parts[-1] = f"{parts[-1]}\n{self.template.as_text(note)}"
        turns = [self._turn("system", [system])] if system else []
        turns.append({**self._turn("user", parts), "laid_out": True})
        shown = [part for part in parts if isinstance(part, Picture)]
        return self._prompt(text, self._split(self.template.render(turns)), shown, detail, is_chat=True)

    def raw(self, parts: Sequence[str | Picture]) -> Prompt:
        """No template is applied, and control tokens take effect."""
        texts = [""]
        for part in parts:
            if isinstance(part, str):
                texts[-1] += part
            else:
                texts.append("")
        shown = [part for part in parts if isinstance(part, Picture)]
        return dataclasses.replace(self._prompt("".join(texts), texts, shown, "auto", is_chat=False), with_start=True)

    def heaviest(self) -> Prompt:
        """Blank pictures that take as much of the vision graph's memory as any others can."""
        if not self.family:
            return self.raw([])
        views = self.family.heaviest(self.max_length)
        blanks = [PIL.Image.new("RGB", view.size) for view in views]
        return Prompt("", [""] * (len(views) + 1), False, None, self.family, blanks, [[view] for view in views])

    @functools.cached_property
    def _call_format(self) -> CallFormat | None:
        """The one in which the model's template writes a call."""
        call = ToolCall("probe", '{"value": 1}', "123456789")
        turns = [self._turn_of(Message("user", "?")), self._turn_of(Message("assistant", "", tool_calls=[call]))]
        function = {"name": call.name, "description": "", "parameters": {"type": "object", "properties": {}}}
        try:
            text = self.template.render_as_it_is(turns, {"tools": [{"type": "function", "function": function}]})
        except Error:
            return None
        return next((form for form in OWN_FORMATS if form.write(call) in text), None)

    def _with_names_told(self, messages: Sequence[Message]) -> list[Message]:
        """A name that the template leaves out opens its message. A lone assistant's would only be copied."""
        assistants = {message.name for message in messages if message.role == "assistant"}
        roles = {"system", "user", *(["assistant"] if len(assistants - {""}) > 1 else [])}
        roles &= {message.role for message in messages if message.name}
        untold = {role for role in roles if not self._shows_name(role)}
        return [
            dataclasses.replace(message, text=[f"{message.name}:", *message.parts], images=(), name="")
            if message.name and message.role in untold
            else message
            for message in messages
        ]

    def _shows_name(self, role: str) -> bool:
        named, plain = Message(role, "?", name="probe-name"), Message("user", "?")
        probe = {"system": [named, plain], "user": [named], "assistant": [plain, named, plain]}[role]
        return named.name in self.template.render([self._turn_of(message) for message in probe])

    def _turn_of(self, message: Message) -> Document:
        """In the shape that transformers gives a template."""
        turn = self._turn(message.role, _texts_joined(message.parts))
        if message.tool_calls:
            turn["tool_calls"] = [_as_transformers_has_it(call) for call in message.tool_calls]
        turn.update({key: getattr(message, key) for key in ("name", "tool_call_id") if getattr(message, key)})
        plain: Document = self.template.as_text(turn)
        return plain

    def _turn(self, role: str, parts: Sequence[str | Picture]) -> Document:
        if not self.family:
            return {"role": role, "content": "\n".join(part for part in parts if isinstance(part, str))}
        content = [{"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in parts]
        return {"role": role, "content": content}

    def _split(self, text: str) -> list[str]:
        return text.split(self.family.tag) if self.family else [text]

    def _prompt(
        self, question: str, texts: list[str], shown: Sequence[Picture], detail: str, *, is_chat: bool
    ) -> Prompt:
        require_detail(detail)
        if shown and not self.family:
            raise NoVisionError("This model takes no images.")
        if len(shown) > IMAGE_LIMIT:
            raise TooManyImagesError(f"A prompt can have at most {IMAGE_LIMIT} images, and this one has {len(shown)}.")
        require(len(texts) == len(shown) + 1, f"The prompt has {len(texts) - 1} places for {len(shown)} images.")
        if sum(map(len, texts)) > CHARACTER_LIMIT:
            raise PromptTooLongError(sum(map(len, texts)), CHARACTER_LIMIT, "characters")
        # genai would silently end the prompt at a NUL.
        require(not re.search("[\0\ud800-\udfff]", "".join(texts)), "A prompt holds a NUL, or is not valid Unicode.")
        for token in (self.family.token, *self.family.other_tokens) if self.family else ():
            require(not any(token in text for text in texts), f"A prompt cannot have {token} in its text.")
        if not (self.family and shown):
            return Prompt(question, texts, is_chat)

        images, views, resampling = [], [], self.family.resampling
        for number, picture in enumerate(shown, start=1):
            reader = pictures.Reader(picture.source, name=f"Image {number}", pixel_limit=self._pixel_limit)
            views.append(_views(self.family, reader.size, picture.detail or detail, self.max_length))
            images.append(reader.decode(views[-1][0].size, resampling))
        fitting = shrunk(self.family, views, self.max_length, self.max_length)
        # A prompt may wait in a queue, so it keeps no more pixels than it can show.
        for index, (best, *_) in enumerate(fitting):
            if images[index].width > best.size[0]:
                images[index] = pictures.scaled(images[index], best.size, resampling)
        return Prompt(question, texts, is_chat, None, self.family, images, fitting, not self.template.writes_start)


@functools.lru_cache(maxsize=None)  # once for each model
def _log_once(folder: Path, warning: str) -> None:
    _log.warning("%s: %s", folder.name, warning)


def _note_on(schema: Document | None) -> str:
    """The grammar holds an answer to all of a schema but its descriptions. Small models follow a list, but not JSON."""
    lines = [f"- {'.'.join(path)}: {text}" if path else text for path, text in _descriptions(schema, ())]
    return "\n".join(["Answer in JSON, as described here:", *lines]) if lines else ""


def _descriptions(schema: object, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each with the names that lead to it. One of a definition stands under that definition's name."""
    if isinstance(schema, (list, tuple)):
        for each in schema:
            yield from _descriptions(each, path)
    elif isinstance(schema, dict):
        if schema.get("description"):
            value = f"{json.dumps(schema['const'], ensure_ascii=False)} is " if "const" in schema else ""
            yield path, f"{value}{schema['description']}"
        for key, inner in schema.items():
            if key in _SCHEMAS_BY_NAME and isinstance(inner, dict):
                for name, each in inner.items():
                    yield from _descriptions(each, (*path, str(name)))
            elif key not in _VALUES_IN_A_SCHEMA:
                yield from _descriptions(inner, path)


def _texts_joined(parts: Sequence[str | Picture]) -> list[str | Picture]:
    """Most templates put nothing between two texts, and would make 12 of 1 and 2. Some fail on no part at all."""
    joined: list[str | Picture] = []
    for part in parts or [""]:
        if isinstance(part, str) and joined and isinstance(joined[-1], str):
            joined[-1] += f"\n{part}"
        else:
            joined.append(part)
    return joined


def _views(family: Family, size: Size, detail: str, max_length: int) -> list[View]:
    *better, cheapest = family.views(size, detail)
    views = [*(view for view in better if family.has_room_for([view], max_length)), cheapest]
    return views if detail == "auto" or views[0].tokens >= max_length else views[:1]


def placed(text: str, shown: Sequence[Picture], after_picture: str) -> list[str | Picture]:
    """`<|image_N|>` places picture N, counted from 1. Those that the text does not place go first."""
    unplaced = {f"<|image_{number}|>": picture for number, picture in enumerate(shown, start=1)}
    first, *rest = _NUMBERED_TAG.split(text)
    parts: list[str | Picture] = [first]
    for tag, following in zip(rest[::2], rest[1::2]):
        require(tag in unplaced, f"The prompt has {tag}, but each of the {len(shown)} images can stand only once.")
        parts += [unplaced.pop(tag), following]
    return [*(part for picture in unplaced.values() for part in (picture, after_picture)), *parts]


def _as_transformers_has_it(call: ToolCall) -> Document:
    try:
        arguments = json.loads(call.arguments or "{}")
    except (ValueError, RecursionError) as cause:
        raise InvalidRequestError(f"The arguments of an earlier call of {call.name} are not JSON: {cause}.") from cause
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
