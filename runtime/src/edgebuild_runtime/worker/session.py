"""A loaded model that answers one request after another, and keeps what it has computed for the next."""

from __future__ import annotations

import functools
import re
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

from edgebuild_runtime import families, protocol
from edgebuild_runtime.errors import PromptTooLongError, require
from edgebuild_runtime.families.base import Pixels
from edgebuild_runtime.folder import end_tokens, read_config
from edgebuild_runtime.memory import Footprint, keeps_pattern
from edgebuild_runtime.messages import Answer, Logprob, Token
from edgebuild_runtime.search import Search
from edgebuild_runtime.worker.adapters import LoadedModel, adapter_for
from edgebuild_runtime.worker.grammar import Vocabulary, grammar_of
from edgebuild_runtime.worker.loading import load_model, pad_token
from edgebuild_runtime.worker.reply import Reply
from edgebuild_runtime.worker.sampling import Sampler
from edgebuild_runtime.worker.tokenizer import Tokenizer

# One client may speak for several people. What their prompts share counts in blocks, which are hard to guess.
_SHARED_BLOCK = 32
# A pass of one token has kernels of its own, which round otherwise. On the CPU, all longer ones give the same bits.
_SHORTEST_PASS = 2


class Session:
    def __init__(self, og: Any, genai: str, load: protocol.Load) -> None:
        folder, copy = Path(load.folder), Path(tempfile.mkdtemp())  # the client removes it
        on_cuda, release = load.provider == "cuda", protocol.release(genai)
        self._load = load
        self._genai = genai
        self._config = config = read_config(folder)
        self._search = Search.of(config)
        self._family = family = families.of(folder, config)
        self._footprint = Footprint.of(folder, config, family, on_cuda=on_cuda)
        # A vision model's state cannot be rewound, nor can a sliding window's or a recurrent layer's.
        self._rewinds = not (family or config["model"]["decoder"].keys() & {"sliding_window", "layer_types"})

        pruned = self._footprint.is_pruned(genai)
        model = load_model(og, folder, copy, family, on_cuda=on_cuda, release=release, pruned=pruned)
        self.device = str(model.device_type).lower()
        self.tokenizer = Tokenizer(og.Tokenizer(model), folder, config, load.chat_format)
        self._picture_ids = family.picture_ids(lambda text: self.tokenizer.encode([text])) if family else ()
        # Up to genai 0.7.1, CUDA's search gives the pad token in place of an end token. Sampling can choose a
        # picture's token, for which there would be no features.
        self._ends = {*end_tokens(config), *self.tokenizer.ends, pad_token(config), *self._picture_ids}
        self._loaded = LoadedModel(og, model, copy, config, on_cuda, has_vision=family is not None)
        self._generator = adapter_for(self._loaded, release)
        self._capacity = load.max_length
        self._pictures: Sequence[Pixels] = ()  # those in the KV cache
        self._last_prompt = 0  # its length
        self._client = ""  # whose tokens are in the KV cache
        if load.warm_up:
            self._warm_up(load.warm_up)

    def generate(
        self, request: protocol.Generate, is_cancelled: Callable[[], bool]
    ) -> Iterator[protocol.Started | Token | Answer]:
        started = time.perf_counter()
        prompt = self.tokenizer.encode(request.segments, with_start=request.with_start)
        require(prompt, "A prompt is empty.")
        room = self._load.max_length - len(prompt)
        if room < 1:
            raise PromptTooLongError(len(prompt), self._load.max_length)
        most_tokens = min(request.options.max_new_tokens or room, room)
        sampler = self._sampler(request, prompt)
        yield protocol.Started(len(prompt))

        if request.client != self._client:  # the count and the time of a reuse would confirm a guess at the prompt
            self._generator.forget()
            self._client = request.client
        if request.options.seed is not None or (sampler.options.seed is not None and not sampler.is_greedy):
            self._generator.forget()  # a reuse may round sums in another order, which is enough to turn a draw
        if not self._load.resident:
            self._make_room(len(prompt) + most_tokens)
        cached = self._keep_shared(prompt, request.pictures)
        self._last_prompt = len(prompt)
        reply = Reply(stop=request.options.stop, strip=request.strip, tools=request.tools)
        times: list[float] = []
        logprobs: list[Logprob] = []
        reason = "cancelled"
        for token in self._tokens(prompt, request.pictures, sampler, is_cancelled):
            if token in self._ends:
                reason = "end"
                break
            times.append(time.perf_counter())
            logprob = self._logprob(*sampler.logprobs) if sampler.logprobs else None
            logprobs += filter(None, [logprob])
            yield Token(token, reply.add(self.tokenizer.piece(token)), logprob)
            if reply.is_stopped or len(times) == most_tokens:
                reason = "stop" if reply.is_stopped else "length"
                break
        if rest := reply.rest():
            yield Token(None, rest)
        yield Answer(
            text=reply.text,
            finish_reason=reason,
            complete=reason in ("end", "stop"),
            prompt=request.question,
            provider=self.device,
            genai=self._genai,
            prompt_tokens=len(prompt),
            cached_tokens=cached,
            new_tokens=len(times),
            first_token_seconds=times[0] - started if times else None,
            tokens_per_second=(len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else None,
            peak_memory_mb=_peak_memory_mb(),
            tool_calls=reply.tool_calls,
            logprobs=tuple(logprobs),
        )

    def try_processor(self, png: bytes) -> None:
        path = self._loaded.folder / ".picture.png"  # older releases read pictures only from files
        path.write_bytes(png)
        assert self._family is not None
        processor = self._loaded.model.create_multimodal_processor()
        processor(self._family.processor_prompt(), images=self._loaded.og.Images.open(str(path)))

    def _sampler(self, request: protocol.Generate, prompt: list[int]) -> Sampler:
        options, size = self._search.filling(request.options), self._config["model"]["vocab_size"]
        is_held = options.has_form or request.tools is not None
        self._generator.require_support(options, pictures=bool(request.pictures), grammar=is_held)
        require(max(options.logit_bias or [0]) < size, f"logit_bias names a token that is not below {size}.")
        grammar = grammar_of(options, request.tools)
        mask = self._vocabulary.mask(grammar) if grammar else None
        ends = [token for token in self._ends if 0 <= token < size]
        return Sampler(options, prompt, mask, min_length=self._search.min_length, ends=ends)

    @functools.cached_property  # it takes up to a second to make
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.tokenizer, self._config["model"]["vocab_size"], end_tokens(self._config))

    def _logprob(self, chosen: tuple[int, float], *likeliest: tuple[int, float]) -> Logprob:
        token, logprob = chosen
        piece = self.tokenizer.piece(token)
        return Logprob(
            token, piece.decode(errors="replace"), tuple(piece), logprob, tuple(map(self._logprob, likeliest))
        )

    def _tokens(
        self, prompt: list[int], pictures: Sequence[Pixels], sampler: Sampler, is_cancelled: Callable[[], bool]
    ) -> Iterator[int]:
        """Goes on until it is cancelled. The model reads each token only when the next one is asked for."""
        generator = self._generator
        while len(generator.tokens) < len(prompt):
            if is_cancelled():
                return
            self._read_more(prompt, pictures, sampler)
        while not is_cancelled():
            token = generator.next_token(sampler)
            yield token
            if len(generator.tokens) == self._footprint.rotary_switch:
                tokens = [*generator.tokens, token]
                generator.forget()
                self._read_more(tokens, pictures, sampler)
            else:
                generator.take(token)

    def _read_more(self, tokens: list[int], pictures: Sequence[Pixels], sampler: Sampler) -> None:
        """One pass of the model."""
        generator, footprint = self._generator, self._footprint
        done = len(generator.tokens)
        end = done + footprint.pass_length(self._genai) if generator.takes_more else len(tokens)
        if end < len(tokens):
            end = min(end, len(tokens) - _SHORTEST_PASS)
        if len(tokens) > footprint.rotary_switch:
            end = max(end, footprint.rotary_switch + 1)
        if generator.is_started:
            generator.append(tokens[done:end])
            return
        tensors = {}
        if self._family:
            tensors = self._family.tensors(pictures) if pictures else self._family.tensors_for_text()
            end = max(end, self._end_of_pictures(tokens))
        generator.start(tokens[:end], tensors, sampler, self._capacity)
        self._pictures = pictures

    def _keep_shared(self, prompt: list[int], pictures: Sequence[Pixels]) -> int:
        """Leaves in the KV cache only the start of `prompt`, and returns its length."""
        generator, switch = self._generator, self._footprint.rotary_switch
        kept = generator.tokens
        most = min(len(kept), len(prompt) - 1)  # the last token must be read, for its logits
        shared = next((place for place in range(most) if kept[place] != prompt[place]), most)
        if shared < self._last_prompt - 1:
            shared -= shared % _SHARED_BLOCK
        if self._rewinds:  # the last answer was read a token at a time
            shared = max(min(shared, self._last_prompt, len(prompt) - _SHORTEST_PASS), 0)
        is_rotated_alike = shared > switch if max(len(kept), len(prompt)) > switch else True
        is_usable = generator.takes_more and is_rotated_alike and list(pictures) == list(self._pictures)
        if generator.is_started and is_usable and self._rewinds:
            generator.rewind(shared)
        elif not is_usable or shared < max(len(kept), self._end_of_pictures(prompt)):
            generator.forget()
        return len(generator.tokens)

    def _make_room(self, length: int) -> None:
        """The KV cache is allocated whole, so for a few requests it is no larger than they need."""
        if length > self._capacity or not self._generator.tokens:
            self._generator.forget()
            self._capacity = length

    def _warm_up(self, request: protocol.Generate) -> None:
        """CUDA's arenas keep every block, and none can serve a larger request. So the largest comes first."""
        length = min(self._footprint.longest_pass(self._load.max_length, self._genai), self._load.max_length - 1)
        tokens = self.tokenizer.encode(request.segments)
        tokens = [0] * (length - len(tokens)) + tokens
        sampler = Sampler(request.options, tokens)
        for _ in range(2 if keeps_pattern(self._genai) else 1):
            self._read_more(tokens, request.pictures, sampler)
            self._generator.next_token(sampler)
            self._generator.forget()

    def _end_of_pictures(self, tokens: Sequence[int]) -> int:
        """genai gives the pictures' features only to the first pass."""
        return max((place + 1 for place, token in enumerate(tokens) if token in self._picture_ids), default=0)


def _peak_memory_mb() -> int:
    """getrusage would start from the peak of the process that started this one."""
    status = Path("/proc/self/status").read_text()
    # Some sandboxes' kernels keep no peak.
    found = re.search(r"VmHWM:\s*(\d+)", status) or re.search(r"VmRSS:\s*(\d+)", status)
    return int(found[1]) // 1024 if found else 0
