"""The shapes of Hugging Face's Text Generation Inference (TGI), which clients of SageMaker endpoints send."""

import re
from typing import ClassVar, Dict, List, Optional, Sequence, Tuple

from pydantic import Field

from edgebuild_runtime.chat import ChatFormat, image_tag
from edgebuild_runtime.messages import Request, Sampling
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

_IMAGE = re.compile(r"!\[[^\[\]]*\]\(([^()]*)\)")
_STATUSES = {400: 422, 500: 424}
_ERROR_TYPES = {401: "unauthorized", 403: "forbidden", 429: "overloaded", 500: "generation", 503: "unavailable"}
_FINISH_REASONS = {"length": "length", "stop": "stop_sequence"}
_NO_TOKEN_ID = -1


def error_reply(failure: RequestError) -> ErrorReply:
    body = {"error": str(failure), "error_type": _ERROR_TYPES.get(failure.status, "validation")}
    return ErrorReply(_STATUSES.get(failure.status, failure.status), body)


class _Parameters(Shape):
    unsupported: ClassVar[Dict[str, Tuple[object, ...]]] = {
        "best_of": (1,),
        "frequency_penalty": (0,),
        "top_n_tokens": (0,),
        "watermark": (False,),
        "decoder_input_details": (False,),
        "adapter_id": (),
        "grammar": (),
        "stop_sequences": ([],),
        "truncate": (),
        "typical_p": (),
    }

    max_new_tokens: Optional[int] = Field(default=None, ge=1)
    do_sample: bool = False
    temperature: Optional[float] = Field(default=None, gt=0)
    top_k: Optional[int] = Field(default=None, gt=0)
    top_p: Optional[float] = Field(default=None, gt=0, le=1)
    repetition_penalty: Optional[float] = Field(default=None, gt=0)
    seed: Optional[int] = None
    stop: List[str] = Field(default=[], max_length=settings.STOP_STRINGS)
    details: bool = False
    return_full_text: bool = True

    @property
    def sampling(self) -> Sampling:
        if not (self.do_sample or self.temperature or self.top_k or self.top_p):
            return Sampling(repetition_penalty=self.repetition_penalty)
        return Sampling(
            temperature=self.temperature or 1,
            top_p=self.top_p or 1,
            top_k=self.top_k or 0,
            repetition_penalty=self.repetition_penalty,
            seed=self.seed,
        )


class _Body(Shape):
    inputs: str = Field(min_length=1)
    parameters: _Parameters = _Parameters()
    stream: bool = False


class GenerateCall(Call):
    def __init__(self, body: Json) -> None:
        parsed = _Body.parse(body)
        self.stream = parsed.stream
        self._inputs = parsed.inputs
        self._parameters = parsed.parameters
        self._events_sent = 0

    def request(self, chat: ChatFormat) -> Request:
        # To a text model, Markdown's images are text like any other.
        pieces = _IMAGE.split(self._inputs) if chat.takes_images else [self._inputs]
        texts, urls = pieces[::2], pieces[1::2]
        require_within_limits(characters=sum(map(len, texts)), images=len(urls))
        text = texts[0]
        for number, following in enumerate(texts[1:], start=1):
            text += image_tag(number) + following
        prompt = chat.raw(text, [image_from_url(url) for url in urls])
        parameters = self._parameters
        return Request(
            [prompt.text],
            prompt.images,
            parameters.max_new_tokens,
            sampling=parameters.sampling,
            stop=parameters.stop,
            strip=False,
        )

    def reply(self, answer: Answer, tokens: Sequence[Token]) -> List[Json]:
        generation: Json = {"generated_text": self._generated_text(answer)}
        if self._parameters.details:
            generation["details"] = {**self._details(answer), "prefill": [], "tokens": list(map(_token, tokens))}
        return [generation]

    def events(self, tokens: Sequence[Token]) -> List[StreamEvent]:
        return [self._event(token) for token in tokens]

    def last_events(self, answer: Answer) -> List[StreamEvent]:
        """No token is held back to carry the ending, so an empty special one does."""
        event = self._event(Token(id=None, text=""))
        event["token"]["special"] = True
        event["generated_text"] = self._generated_text(answer)
        if self._parameters.details:
            event["details"] = {**self._details(answer), "input_length": answer.prompt_tokens}
        return [event]

    def _event(self, token: Token) -> Json:
        self._events_sent += 1
        return {"index": self._events_sent, "token": _token(token), "generated_text": None, "details": None}

    def _generated_text(self, answer: Answer) -> str:
        return self._inputs + answer.text if self._parameters.return_full_text else answer.text

    def _details(self, answer: Answer) -> Json:
        return {
            "finish_reason": _FINISH_REASONS.get(answer.finish_reason, "eos_token"),
            "generated_tokens": answer.new_tokens,
            "seed": self._parameters.sampling.seed,
        }


def _token(token: Token) -> Json:
    token_id = _NO_TOKEN_ID if token.id is None else token.id
    return {"id": token_id, "text": token.text, "logprob": None, "special": False}
