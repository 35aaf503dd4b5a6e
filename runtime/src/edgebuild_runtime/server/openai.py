"""OpenAI's replies: chat completions, completions, the list of models, and errors."""

import abc
import itertools
import time
import uuid
from typing import ClassVar, List, Optional, Sequence, Tuple

from edgebuild_runtime.messages import Answer, Logprob, Options, Token, ToolCall
from edgebuild_runtime.prompts import Prompt, Prompter
from edgebuild_runtime.server.calls import (
    Call,
    ErrorReply,
    Json,
    RequestError,
    StreamEvent,
)
from edgebuild_runtime.server.openai_bodies import Body, ChatBody, CompletionBody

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


def model_entry(prompter: Prompter, created: int) -> Json:
    entry = {"id": prompter.folder.name, "object": "model", "created": created, "owned_by": "edgebuild"}
    return {**entry, "max_model_len": prompter.max_length, "takes_images": prompter.family is not None}


class _OpenAICall(Call):
    id_prefix: ClassVar[str]
    reply_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, body: Body, model: str) -> None:
        self.stream = body.stream
        self._streams_usage = body.stream_options.include_usage
        self._header: Json = {"id": f"{self.id_prefix}-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._warn(body.warnings)

    def _warn(self, warnings: Sequence[str]) -> None:
        if warnings:
            self._header["warnings"] = [*self._header.get("warnings", ()), *warnings]

    @abc.abstractmethod
    def _content(self, tokens: Sequence[Token], calls: Sequence[ToolCall]) -> Json:
        """The fields of a choice that hold the answer, or the next piece of a stream."""

    def reply(self, answer: Answer, tokens: Sequence[Token]) -> Json:
        choice = self._choice(tokens, answer)
        return {**self._header, "object": self.reply_object, "choices": [choice], "usage": _usage(answer)}

    def events(self, tokens: Sequence[Token]) -> List[StreamEvent]:
        if not any(token.text or token.logprob for token in tokens):
            return []
        return [self._chunk([self._choice(tokens)])]

    def last_events(self, answer: Answer) -> List[StreamEvent]:
        events: List[StreamEvent] = []
        if answer.tool_calls:
            events.append(self._chunk([{"index": 0, **self._content([], answer.tool_calls), "finish_reason": None}]))
        events.append(self._chunk([{"index": 0, **self._content([], []), "finish_reason": _finish_reason(answer)}]))
        if self._streams_usage:
            events.append({**self._chunk([]), "usage": _usage(answer)})
        return [*events, "[DONE]"]

    def _choice(self, tokens: Sequence[Token], answer: Optional[Answer] = None) -> Json:
        content = self._content(tokens, answer.tool_calls if answer else ())
        return {"index": 0, **content, "finish_reason": _finish_reason(answer) if answer else None}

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
        self._body = ChatBody.parse(body)
        self._told_role = False
        super().__init__(self._body, model)

    def request(self, prompter: Prompter) -> Tuple[Prompt, Options]:
        body = self._body
        options = body.options(body.top_logprobs if body.logprobs or body.top_logprobs else None)
        prompt = body.prompt(prompter, options.schema)
        self._warn(prompt.warnings)
        return prompt, options

    def _content(self, tokens: Sequence[Token], calls: Sequence[ToolCall]) -> Json:
        text = "".join(token.text for token in tokens)
        message: Json = {"content": None if calls and not text else text}
        if not self._told_role:
            message["role"] = "assistant"
            self._told_role = True
        if calls:
            message["tool_calls"] = [_tool_call(call, index, self.stream) for index, call in enumerate(calls)]
        entries = [_logprob(token.logprob) for token in tokens if token.logprob]
        logprobs = {"content": entries, "refusal": None} if entries else None
        if self.stream:
            return {"delta": message, "logprobs": logprobs}
        return {"message": {**message, "refusal": None}, "logprobs": logprobs}


class CompletionCall(_OpenAICall):
    id_prefix = "cmpl"
    reply_object = "text_completion"
    chunk_object = "text_completion"

    def __init__(self, body: Json, model: str) -> None:
        self._body = CompletionBody.parse(body)
        self._offset = len(self._body.prompt)
        super().__init__(self._body, model)

    def request(self, prompter: Prompter) -> Tuple[Prompt, Options]:
        return prompter.raw([self._body.prompt]), self._body.options(self._body.logprobs)

    def _content(self, tokens: Sequence[Token], calls: Sequence[ToolCall]) -> Json:
        entries = [token.logprob for token in tokens if token.logprob]
        *offsets, self._offset = itertools.accumulate([self._offset, *(len(entry.token) for entry in entries)])
        logprobs = {
            "tokens": [entry.token for entry in entries],
            "token_logprobs": [entry.logprob for entry in entries],
            "top_logprobs": [{each.token: each.logprob for each in (*entry.top, entry)} for entry in entries],
            "text_offset": offsets,
        }
        return {"text": "".join(token.text for token in tokens), "logprobs": logprobs if entries else None}


def _tool_call(call: ToolCall, index: int, is_streamed: bool) -> Json:
    entry = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
    return {"index": index, **entry} if is_streamed else entry


def _logprob(entry: Logprob) -> Json:
    def fields(each: Logprob) -> Json:
        return {"token": each.token, "logprob": each.logprob, "bytes": each.bytes}

    return {**fields(entry), "top_logprobs": list(map(fields, entry.top))}


def _finish_reason(answer: Answer) -> str:
    if answer.finish_reason == "length":
        return "length"
    return "tool_calls" if answer.tool_calls else "stop"


def _usage(answer: Answer) -> Json:
    return {
        "prompt_tokens": answer.prompt_tokens,
        "completion_tokens": answer.new_tokens,
        "total_tokens": answer.prompt_tokens + answer.new_tokens,
        "prompt_tokens_details": {"cached_tokens": answer.cached_tokens},
    }
