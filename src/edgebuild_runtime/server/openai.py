"""OpenAI's shapes: chat completions, completions, the list of models, and errors."""

import abc
import time
import uuid
from typing import ClassVar, Dict, List, Literal, Optional, Sequence, Tuple

from pydantic import Field, field_validator, model_validator

from edgebuild_runtime.chat import ChatFormat
from edgebuild_runtime.messages import Message, Request, Sampling
from edgebuild_runtime.server import settings
from edgebuild_runtime.server.calls import (
    Call,
    ErrorReply,
    Json,
    Shape,
    StreamEvent,
    image_from_url,
    require_within_limits,
)
from edgebuild_runtime.server.failures import RequestError
from edgebuild_runtime.server.job import Answer, Token

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ERROR_CODES = {"prompt-too-long": "context_length_exceeded"}  # clients look for this one to shorten a history


def error_reply(failure: RequestError) -> ErrorReply:
    usual_type = "server_error" if failure.status >= 500 else "invalid_request_error"
    error = {
        "message": str(failure),
        "type": _ERROR_TYPES.get(failure.status, usual_type),
        "param": failure.param,
        "code": _ERROR_CODES.get(failure.code, failure.code.replace("-", "_")),
    }
    return ErrorReply(failure.status, {"error": error})


def model_entry(name: str, created: int) -> Json:
    return {"id": name, "object": "model", "created": created, "owned_by": "edgebuild"}


class _StreamOptions(Shape):
    include_usage: bool = False


class _Options(Shape):
    unsupported: ClassVar[Dict[str, Tuple[object, ...]]] = {
        "n": (1,),
        "best_of": (1,),
        "frequency_penalty": (0,),
        "presence_penalty": (0,),
        "logit_bias": ({},),
        "logprobs": (False,),
        "tools": ([],),
        "functions": ([],),
        "response_format": ({"type": "text"},),
        "echo": (False,),
        "suffix": ("",),
        "min_p": (0,),
        "modalities": (["text"],),
        "tool_choice": ("none", "auto"),
        "parameters": ({},),  # TGI's, which have no effect beside messages or a prompt
    }

    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    max_tokens: Optional[int] = Field(default=None, ge=1)
    temperature: float = Field(default=0, ge=0, le=2)
    top_p: float = Field(default=1, gt=0, le=1)
    top_k: int = Field(default=0, ge=0)
    repetition_penalty: Optional[float] = Field(default=None, gt=0)
    seed: Optional[int] = None
    stop: List[str] = Field(default=[], max_length=settings.STOP_STRINGS)

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_more(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else stop

    @property
    def sampling(self) -> Sampling:
        return Sampling(
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k,
            repetition_penalty=self.repetition_penalty,
            seed=self.seed,
        )


class _ImageUrl(Shape):
    url: str


class _Part(Shape):
    type: Literal["text", "image_url"]
    text: Optional[str] = None
    image_url: Optional[_ImageUrl] = None

    @field_validator("image_url", mode="before")
    @classmethod
    def _from_bare_url(cls, image: object) -> object:
        return {"url": image} if isinstance(image, str) else image

    @model_validator(mode="after")
    def _is_whole(self) -> "_Part":
        if getattr(self, self.type) is None:
            raise ValueError(f"a part of type {self.type} needs the field {self.type}")
        return self


class _Message(Shape):
    role: Literal["system", "developer", "user", "assistant"]
    content: List[_Part] = Field(max_length=settings.MESSAGES)

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: object) -> object:
        if not isinstance(content, (str, list)):
            raise ValueError("it must be a string, or a list of parts")
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content if part.text is not None)

    @property
    def urls(self) -> List[str]:
        return [part.image_url.url for part in self.content if part.image_url]

    def decoded(self) -> Message:
        role = "system" if self.role == "developer" else self.role
        return Message(role, self.text, tuple(map(image_from_url, self.urls)))


class _ChatBody(_Options):
    messages: List[_Message] = Field(min_length=1, max_length=settings.MESSAGES)
    max_completion_tokens: Optional[int] = Field(default=None, ge=1)


class _CompletionBody(_Options):
    # Here logprobs is a count of alternatives, so even 0 asks for something.
    unsupported: ClassVar[Dict[str, Tuple[object, ...]]] = {**_Options.unsupported, "logprobs": ()}

    prompt: str = Field(min_length=1)
    max_tokens: int = Field(default=16, ge=1)  # OpenAI's default, for this route only

    @field_validator("prompt", mode="before")
    @classmethod
    def _from_list_of_one(cls, prompt: object) -> object:
        return prompt[0] if isinstance(prompt, list) and len(prompt) == 1 else prompt


class _OpenAICall(Call):
    id_prefix: ClassVar[str]
    reply_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, options: _Options, model: str) -> None:
        self.stream = options.stream
        self._streams_usage = options.stream_options.include_usage
        self._header = {"id": f"{self.id_prefix}-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}

    @abc.abstractmethod
    def _whole(self, text: str) -> Json:
        """The fields of a choice that hold the whole answer."""

    @abc.abstractmethod
    def _piece(self, text: str) -> Json:
        """The fields of a choice that hold the next piece of a stream."""

    def reply(self, answer: Answer, tokens: Sequence[Token]) -> Json:
        choice = _choice(self._whole(answer.text), _finish_reason(answer))
        return {**self._header, "object": self.reply_object, "choices": [choice], "usage": _usage(answer)}

    def events(self, tokens: Sequence[Token]) -> List[StreamEvent]:
        text = "".join(token.text for token in tokens)
        if not text:
            return []
        return [self._chunk([_choice(self._piece(text))])]

    def last_events(self, answer: Answer) -> List[StreamEvent]:
        events: List[StreamEvent] = [self._chunk([_choice(self._piece(""), _finish_reason(answer))])]
        if self._streams_usage:
            events.append({**self._chunk([]), "usage": _usage(answer)})
        return [*events, "[DONE]"]

    def _chunk(self, choices: List[Json]) -> Json:
        chunk: Json = {**self._header, "object": self.chunk_object, "choices": choices}
        if self._streams_usage:
            chunk["usage"] = None
        return chunk


class ChatCall(_OpenAICall):
    id_prefix = "chatcmpl"
    reply_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, body: Json, model: str) -> None:
        self._body = _ChatBody.parse(body)
        self._told_role = False
        super().__init__(self._body, model)

    def request(self, chat: ChatFormat) -> Request:
        body = self._body
        require_within_limits(
            characters=sum(len(message.text) for message in body.messages),
            images=sum(len(message.urls) for message in body.messages),
        )
        prompt = chat.render([message.decoded() for message in body.messages])
        max_new_tokens = body.max_completion_tokens or body.max_tokens
        return Request([prompt.text], prompt.images, max_new_tokens, sampling=body.sampling, stop=body.stop)

    def _whole(self, text: str) -> Json:
        return {"message": {"role": "assistant", "content": text, "refusal": None}}

    def _piece(self, text: str) -> Json:
        delta = {"content": text}
        if not self._told_role:
            delta["role"] = "assistant"
            self._told_role = True
        return {"delta": delta}


class CompletionCall(_OpenAICall):
    id_prefix = "cmpl"
    reply_object = "text_completion"
    chunk_object = "text_completion"

    def __init__(self, body: Json, model: str) -> None:
        self._body = _CompletionBody.parse(body)
        super().__init__(self._body, model)

    def request(self, chat: ChatFormat) -> Request:
        body = self._body
        require_within_limits(characters=len(body.prompt), images=0)
        text = chat.raw(body.prompt).text
        return Request([text], max_new_tokens=body.max_tokens, sampling=body.sampling, stop=body.stop, strip=False)

    def _whole(self, text: str) -> Json:
        return {"text": text}

    def _piece(self, text: str) -> Json:
        return {"text": text}


def _choice(content: Json, finish_reason: Optional[str] = None) -> Json:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}


def _finish_reason(answer: Answer) -> str:
    return "length" if answer.finish_reason == "length" else "stop"


def _usage(answer: Answer) -> Json:
    return {
        "prompt_tokens": answer.prompt_tokens,
        "completion_tokens": answer.new_tokens,
        "total_tokens": answer.prompt_tokens + answer.new_tokens,
    }
