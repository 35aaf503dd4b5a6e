"""What the APIs have in common: reading a request's body within the limits, and the steps of a reply."""

import abc
import base64
import json
import re
from typing import Any, ClassVar, Dict, List, NamedTuple, Sequence, Tuple, Type, TypeVar, Union

import pydantic

from edgebuild_runtime.chat import ChatFormat
from edgebuild_runtime.messages import Request
from edgebuild_runtime.server import settings
from edgebuild_runtime.server.failures import invalid
from edgebuild_runtime.server.job import Answer, Token

Json = Dict[str, Any]
StreamEvent = Union[Json, str]

_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
_Shape = TypeVar("_Shape", bound="Shape")


class ErrorReply(NamedTuple):
    status: int
    body: Json


class Shape(pydantic.BaseModel):
    """A part of a request. Unknown fields are ignored, and null stands for the default."""

    model_config = pydantic.ConfigDict(allow_inf_nan=False, str_max_length=settings.BODY_BYTES)

    # Fields that would change the answer if they were honoured, with the values that ask for nothing.
    unsupported: ClassVar[Dict[str, Tuple[object, ...]]] = {}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_fields(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        fields = {name: value for name, value in given.items() if value is not None}
        for name, harmless in cls.unsupported.items():
            if name in fields and fields[name] not in harmless:
                raise invalid(f"This server does not support `{name}`. Leave it out.", code="unsupported", param=name)
        return fields

    @classmethod
    def parse(cls: Type[_Shape], body: Json) -> _Shape:
        try:
            return cls.model_validate(body)
        except pydantic.ValidationError as cause:
            first = cause.errors()[0]
            param = ".".join(map(str, first["loc"]))
            raise invalid(f"{param}: {first['msg']}.", param=param) from cause


class Call(abc.ABC):
    """One request in one API's shapes."""

    stream: bool

    @abc.abstractmethod
    def request(self, chat: ChatFormat) -> Request:
        """What the worker is to do. It decodes the images, so it blocks."""

    @abc.abstractmethod
    def reply(self, answer: Answer, tokens: Sequence[Token]) -> object:
        """The body of a reply that is not streamed."""

    @abc.abstractmethod
    def events(self, tokens: Sequence[Token]) -> List[StreamEvent]:
        """A stream's events for the tokens that came since the last call."""

    @abc.abstractmethod
    def last_events(self, answer: Answer) -> List[StreamEvent]: ...


def parse_json(body: bytes) -> Json:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as cause:
        raise invalid(f"The body is not JSON: {cause}.") from cause
    if not isinstance(document, dict):
        raise invalid("The body must be a JSON object.")
    return document


def require_within_limits(*, characters: int, images: int) -> None:
    """The worker counts the tokens. These limits spare it a prompt that cannot fit, without a wait in the queue."""
    if characters > settings.PROMPT_CHARACTERS:
        message = f"The prompt has {characters:,} characters, and the limit is {settings.PROMPT_CHARACTERS:,}."
        raise invalid(message, code="prompt-too-long")
    if images > settings.IMAGES:
        raise invalid(f"The request has {images} images, and the limit is {settings.IMAGES}.", code="too-many-images")


def image_from_url(url: str) -> bytes:
    """The file in a data URL. Any other address is refused, so that no client can make the server read or fetch."""
    header = _DATA_URL.match(url)
    if not header:
        message = "The server fetches no URL and reads no file. Send the image as data:image/jpeg;base64,..."
        raise invalid(message, code="image-invalid")
    try:
        return base64.b64decode(url[header.end() :])
    except ValueError as cause:
        raise invalid(f"An image's data URL is not base64: {cause}.", code="image-invalid") from cause
