"""A model's chat template.

genai can apply one only from 0.8, and its releases differ, so Jinja renders it here. A template is a program that came
with the model, hence the sandbox.
"""

from __future__ import annotations

import contextlib
import functools
import json
import re
import time
from pathlib import Path
from typing import Any, Callable, NoReturn, Sequence

import jinja2
import jinja2.nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from edgebuild_runtime.errors import Error, InvalidRequestError, TemplateError
from edgebuild_runtime.families.base import Family
from edgebuild_runtime.folder import Document, is_control_token, read_json, read_text
from edgebuild_runtime.protocol import TOKEN_BREAK

_PLAIN_TEMPLATE = "{{ messages | map(attribute='content') | join('\n\n') }}"
_USUAL_MARKS = "<s> </s> <bos> <eos> <pad> <unk>"  # a model knows these from before its template
_PROBE_WORDS = ("probe-1", "probe-2", "probe-3", "probe-4")
_PROBE = [
    {"role": role, "content": [{"type": "image"}] * (word == "probe-2") + [{"type": "text", "text": word}]}
    for role, word in zip(("system", "user", "assistant", "user"), _PROBE_WORDS)
]


class Template:
    """For a vision model, each turn's content is a list of parts."""

    def __init__(self, folder: Path, family: Family | None = None) -> None:
        self._folder = folder
        self._tags = [family.tag, family.token, *family.other_tokens] if family else []
        self._settings = _read_if_present(folder / "tokenizer_config.json")
        is_overruled = bool(family and family.overrules_template)
        source = ("" if is_overruled else self._own_source()) or (family.template if family else "")
        self._source = source
        self.known = bool(source)  # if not, the messages' texts are only joined
        self.writes_start = self.known and not is_overruled  # if the model has a start token
        self._template, self.variables = _compile(source or _PLAIN_TEMPLATE)
        self._as_taken: Callable[[Document], Document] = _as_it_is
        if family:
            self._adapt_to(family.tag)

    def render(self, turns: Sequence[Document], variables: Document | None = None) -> str:
        """Some templates pass over a system message in silence. It then opens the user's turn."""
        roles = self._roles_left_out(turns, variables)
        if "system" in roles:
            turns = _with_system_as_user(turns)
            roles = self._roles_left_out(turns, variables)
        if roles:
            raise TemplateError(f"The model's chat template leaves out the text of the {roles[0]}'s message.")
        return self.render_as_it_is(turns, variables)

    def render_as_it_is(self, turns: Sequence[Document], variables: Document | None = None) -> str:
        variables = {"add_generation_prompt": True, **(variables or {}), **self._named_tokens}
        try:
            return self._template.render(variables, messages=list(map(self._as_taken, turns)))
        except InvalidRequestError:
            raise
        except Exception as cause:  # a template can raise whatever Python can
            raise TemplateError(f"The model's chat template fails: {cause}") from cause

    @functools.cached_property
    def chat_format(self) -> str:
        """A text with every token that can structure a conversation. A template may put one together from a role."""
        texts = [self._source, _USUAL_MARKS, *self._named_tokens.values(), *self._tags]
        for role in ("system", "user", "assistant", "tool"):
            turn = {"role": role, "content": [{"type": "text", "text": "?"}] if self._tags else "?"}
            with contextlib.suppress(Error):
                texts.append(self.render_as_it_is([{**turn, "role": "user"}, turn]))
        return "\n".join(texts)

    def as_text(self, value: Any) -> Any:
        """The same to the model, but with no control token in any of its strings."""
        if isinstance(value, str):
            return self._control_tokens.sub(rf"\g<0>{TOKEN_BREAK}", value)
        if isinstance(value, dict):
            return {self.as_text(key): self.as_text(inner) for key, inner in value.items()}
        return [self.as_text(inner) for inner in value] if isinstance(value, (list, tuple)) else value

    def _roles_left_out(self, turns: Sequence[Document], variables: Document | None) -> list[str]:
        """A template may trim or quote a text, so marks stand in for them. It need not show one beside a call."""
        marked = [{**turn, "content": _like(turn["content"], f"probe-{place}-")} for place, turn in enumerate(turns)]
        shown = set(re.findall(r"probe-(\d+)-", self.render_as_it_is(marked, variables)))
        left_out = [turn for place, turn in enumerate(turns) if str(place) not in shown]
        return [turn["role"] for turn in left_out if "tool_calls" not in turn]

    def _adapt_to(self, tag: str) -> None:
        """Some templates take parts only beside a picture, and some never. They fail, or print Python's lists."""
        for form in (_as_it_is, _text_as_string, functools.partial(_as_string, tag=tag)):
            self._as_taken = form
            with contextlib.suppress(Error):
                text = self.render_as_it_is(_PROBE)
                if all(word in text for word in (*_PROBE_WORDS, tag)) and "'type'" not in text:
                    return

    def _own_source(self) -> str:
        own_file = self._folder / "chat_template.jinja"
        if own_file.is_file():
            return read_text(own_file)
        template = {**self._settings, **_read_if_present(self._folder / "chat_template.json")}.get("chat_template")
        if isinstance(template, list):  # several, by name
            by_name = {entry.get("name"): entry.get("template") for entry in template if isinstance(entry, dict)}
            template = by_name.get("default")
        return template if isinstance(template, str) else ""

    @functools.cached_property
    def _named_tokens(self) -> dict[str, str]:
        """bos_token and its like, which templates use."""
        named = {name: token for name, token in self._settings.items() if name.endswith("_token")}
        extra = self._settings.get("extra_special_tokens")  # as a list, it names none
        tokens = {}
        for name, token in {**named, **(extra if isinstance(extra, dict) else {})}.items():
            text = token.get("content") if isinstance(token, dict) else token
            if isinstance(text, str):
                tokens[name] = text
        return tokens

    @functools.cached_property  # tokenizer.json can take a second to read
    def _control_tokens(self) -> re.Pattern[str]:
        """A pattern for the first character of each, so that tokens that overlap are all found."""
        added = list(_read_if_present(self._folder / "tokenizer.json").get("added_tokens") or ())
        added += (self._settings.get("added_tokens_decoder") or {}).values()
        tokens = {
            *self._named_tokens.values(),
            *self._tags,
            *(token["content"] for token in added if is_control_token(token, self.chat_format)),
        }
        patterns = [re.escape(token) for token in tokens if len(token) > 1]
        return re.compile(f"(?={'|'.join(patterns) or '(?!)'}).", re.DOTALL)


def _like(content: Any, text: str) -> Any:
    """`text` as a string or as a list of parts, whichever `content` is."""
    return text if isinstance(content, str) else [{"type": "text", "text": text}]


def _with_system_as_user(turns: Sequence[Document]) -> list[Document]:
    joined: list[Document] = []
    for turn in turns:
        role, content = "user" if turn["role"] == "system" else turn["role"], turn["content"]
        if joined and joined[-1]["role"] == role == "user":
            content = joined.pop()["content"] + _like(content, "\n\n") + content
        joined.append({**turn, "role": role, "content": content})
    return joined


def _as_it_is(turn: Document) -> Document:
    return turn


def _as_string(turn: Document, tag: str) -> Document:
    return {**turn, "content": "".join(part.get("text", tag) for part in turn["content"])}


def _text_as_string(turn: Document) -> Document:
    return _as_string(turn, "") if all("text" in part for part in turn["content"]) else turn


def _read_if_present(path: Path) -> Document:
    return read_json(path) if path.is_file() else {}


def _compile(source: str) -> tuple[jinja2.Template, set[str]]:
    """With the settings and functions that Hugging Face's transformers gives a template; and the variables it reads."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals.update(raise_exception=_refuse, strftime_now=time.strftime)
    environment.filters["tojson"] = _to_json
    # A generation block only marks text for training, so any block that does nothing can stand in.
    source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})", r"\1with\2", source)
    try:
        tree = environment.parse(source)
        return environment.from_string(tree), {name.name for name in tree.find_all(jinja2.nodes.Name)}
    except (jinja2.TemplateError, RecursionError) as cause:
        raise TemplateError(f"The model's chat template is not valid: {cause}") from cause


def _refuse(reason: str) -> NoReturn:
    raise InvalidRequestError(f"The model's chat template refuses these messages: {reason}")


def _to_json(value: object, **options: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, **{"ensure_ascii": False, **options})
