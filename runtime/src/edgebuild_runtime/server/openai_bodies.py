"""The bodies of OpenAI's requests."""

import json
from typing import ClassVar, Dict, List, Literal, Optional, Tuple, TypeVar, Union

from pydantic import Field, field_validator, model_validator

from edgebuild_runtime.messages import Message, Options, Picture, ToolCall
from edgebuild_runtime.prompts import Prompt, Prompter
from edgebuild_runtime.server.calls import (
    CLIENT_FIELDS,
    LIST_ITEMS,
    Json,
    Shape,
    invalid,
    picture_from_url,
)
from edgebuild_runtime.tools import Tools

_Value = TypeVar("_Value")


class _StreamOptions(Shape):
    ignored = ("include_obfuscation",)

    include_usage: bool = False


class _JsonSchema(Shape):
    ignored = ("name", "strict")  # every answer is strict

    schema_: Json = Field(alias="schema")
    description: str = ""

    def described(self) -> Json:
        texts = dict.fromkeys(filter(None, [self.description, str(self.schema_.get("description") or "")]))
        return {**self.schema_, "description": "\n".join(texts)} if self.description and self.schema_ else self.schema_


class _ResponseFormat(Shape):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Optional[_JsonSchema] = None
    schema_: Optional[Json] = Field(default=None, alias="schema")  # as llama-server takes it

    def as_schema(self) -> Optional[Json]:
        given = _only(self.json_schema.described() if self.json_schema else None, self.schema_)
        if given is None and self.type == "json_object":
            return {"type": "object"}
        if (given is None) != (self.type == "text"):
            raise invalid("response_format needs a schema with the type json_schema, and none with text.")
        return given


class _StructuredOutputs(Shape):
    json_: Optional[Json] = Field(default=None, alias="json")
    choice: Optional[List[str]] = None
    regex: Optional[str] = None


class Body(Shape):
    ignored = (
        *CLIENT_FIELDS,
        *("model", "metadata", "store", "service_tier"),
        *("prompt_cache_retention", "cache_prompt", "keep_alive", "prediction"),
    )
    # TGI's `parameters` have no effect beside messages or a prompt.
    neutral: ClassVar[Json] = {"n": 1, "best_of": 1, "parameters": {}, "reasoning_effort": "none"}

    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    max_tokens: Optional[int] = Field(default=None, ge=1)
    temperature: float = Field(default=0, ge=0, le=2)
    top_p: Optional[float] = None
    top_k: Optional[int] = Field(default=None, ge=-1)  # vLLM's -1 is no cap
    repetition_penalty: Optional[float] = None
    seed: Optional[int] = None
    stop: Tuple[str, ...] = ()
    min_p: float = 0
    frequency_penalty: float = 0
    presence_penalty: float = 0
    logit_bias: Optional[Dict[int, float]] = None
    response_format: _ResponseFormat = _ResponseFormat(type="text")
    # vLLM's names, the earlier and the later.
    guided_json: Optional[Json] = None
    guided_choice: Optional[List[str]] = None
    guided_regex: Optional[str] = None
    structured_outputs: _StructuredOutputs = _StructuredOutputs()

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_more(cls, stop: object) -> object:
        return [stop] * bool(stop) if isinstance(stop, str) else stop

    @field_validator("max_tokens", mode="before")
    @classmethod
    def _without_limit(cls, limit: object) -> object:
        return 2**31 if limit == -1 else limit  # as llama-server takes it

    @property
    def warnings(self) -> List[str]:
        narrows = (self.top_p or 1) < 1 or (self.top_k or 0) > 1 or self.min_p > 0
        if narrows and "temperature" not in self.model_fields_set:
            return ["Without a temperature the answer is greedy, so top_p, top_k and min_p have no effect."]
        return []

    def options(self, logprobs: Optional[int]) -> Options:
        structured = self.structured_outputs
        return Options(
            max_new_tokens=self.max_tokens,
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k and max(self.top_k, 0),
            repetition_penalty=self.repetition_penalty,
            seed=None if self.seed == -1 else self.seed,  # a random one, as in llama-server
            stop=self.stop,
            min_p=self.min_p,
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            logit_bias=self.logit_bias,
            logprobs=logprobs,
            schema=_only(self.response_format.as_schema(), self.guided_json, structured.json_),
            choices=_only(self.guided_choice, structured.choice),
            regex=_only(self.guided_regex, structured.regex),
        )


class _ImageUrl(Shape):
    url: str
    detail: Literal["auto", "low", "high"] = "auto"


class _Part(Shape):
    ignored = ("cache_control",)

    type: Literal["text", "image_url"]
    text: Optional[str] = None
    image_url: Optional[_ImageUrl] = None

    @field_validator("image_url", mode="before")
    @classmethod
    def _from_bare_url(cls, image: object) -> object:
        return {"url": image} if isinstance(image, str) else image

    @model_validator(mode="after")
    def _is_one_thing(self) -> "_Part":
        if self.model_fields_set != {"type", self.type}:
            raise ValueError(f"a part of type {self.type} has the field {self.type}, and no other")
        return self

    def decoded(self) -> Union[str, Picture]:
        return picture_from_url(self.image_url.url, self.image_url.detail) if self.image_url else self.text or ""


class _CalledFunction(Shape):
    ignored = ("parsed_arguments",)

    name: str
    arguments: Union[str, Json] = "{}"


class _ToolCall(Shape):
    ignored = ("index",)

    id: str = ""
    type: Literal["function"] = "function"
    function: _CalledFunction

    def decoded(self) -> ToolCall:
        arguments = self.function.arguments
        return ToolCall(self.function.name, arguments if isinstance(arguments, str) else json.dumps(arguments), self.id)


class _Message(Shape):
    # Clients send these back as they made them.
    ignored = ("parsed", "provider_specific_fields", "reasoning_content")
    neutral: ClassVar[Json] = {"annotations": []}

    role: Literal["system", "developer", "user", "assistant", "tool"]
    name: str = ""
    tool_calls: List[_ToolCall] = Field(default=[], max_length=LIST_ITEMS)
    tool_call_id: str = ""
    content: List[_Part] = Field(default=[], max_length=LIST_ITEMS)

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: object) -> object:
        if not isinstance(content, (str, list)):
            raise ValueError("it must be a string, or a list of parts")
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    @model_validator(mode="after")
    def _has_content(self) -> "_Message":
        if self.role != "assistant" and "content" not in self.model_fields_set:
            raise ValueError(f"a message of the role {self.role} needs content")
        return self

    def decoded(self) -> Message:
        return Message(
            "system" if self.role == "developer" else self.role,
            [part.decoded() for part in self.content],
            tool_calls=[call.decoded() for call in self.tool_calls],
            tool_call_id=self.tool_call_id,
            name=self.name,
        )


class _Function(Shape):
    ignored = ("strict",)  # the arguments always fit

    name: str
    description: Optional[str] = None
    parameters: Optional[Json] = None


class _Tool(Shape):
    type: Literal["function"] = "function"
    function: _Function


class ChatBody(Body):
    neutral: ClassVar[Json] = {**Body.neutral, "functions": [], "modalities": ["text"]}

    messages: List[_Message] = Field(min_length=1, max_length=LIST_ITEMS)
    max_completion_tokens: Optional[int] = Field(default=None, ge=1)
    logprobs: bool = False
    top_logprobs: int = 0
    tools: List[_Tool] = Field(default=[], max_length=LIST_ITEMS)
    tool_choice: Union[Literal["auto", "none", "required"], _Tool] = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: Optional[Json] = None
    # vLLM's. Without them, a last message of the assistant is continued.
    continue_final_message: Optional[bool] = None
    add_generation_prompt: Optional[bool] = None

    @model_validator(mode="after")
    def _with_one_limit(self) -> "ChatBody":
        self.max_tokens = min(filter(None, [self.max_tokens, self.max_completion_tokens]), default=None)
        return self

    def prompt(self, prompter: Prompter, schema: Optional[Json]) -> Prompt:
        choice = self.tool_choice if isinstance(self.tool_choice, str) else self.tool_choice.function.name
        tools = Tools([tool.model_dump(exclude_none=True) for tool in self.tools], choice, self.parallel_tool_calls)
        messages = [message.decoded() for message in self.messages]
        new_turn = self.continue_final_message is False or self.add_generation_prompt is True
        if (self.continue_final_message or self.add_generation_prompt is False) and (
            new_turn or messages[-1].role != "assistant"
        ):
            raise invalid("Only a last message of the assistant can be continued, with no generation prompt after it.")
        return prompter.chat(
            messages, tools=tools, variables=self.chat_template_kwargs, new_turn=new_turn, schema=schema
        )


class CompletionBody(Body):
    neutral: ClassVar[Json] = {**Body.neutral, "echo": False, "suffix": ""}

    prompt: str = Field(min_length=1)
    logprobs: Optional[int] = None
    max_tokens: int = Field(default=16, ge=1)  # OpenAI's default, for this route only

    @field_validator("prompt", mode="before")
    @classmethod
    def _from_list_of_one(cls, prompt: object) -> object:
        return prompt[0] if isinstance(prompt, list) and len(prompt) == 1 else prompt


def _only(*values: Optional[_Value]) -> Optional[_Value]:
    given = [value for value in values if value is not None]
    if len(given) > 1:
        raise invalid("The request says in two fields what form the answer should have. Give one.")
    return given[0] if given else None
