"""A loaded model, on genai 0.4.0 or newer. genai's API is told apart by feature where a feature tells."""

import importlib
import re
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, Dict, Generator, Iterator, List, Optional, Sequence, Set, Union

from edgebuild_runtime import gpu, memory
from edgebuild_runtime.errors import InvalidRequestError, ModelError, PromptTooLongError
from edgebuild_runtime.folder import ConfiguredFolder, drop_page_cache
from edgebuild_runtime.genai import genai_version, import_genai, installed_version, major_and_minor
from edgebuild_runtime.messages import Answer, Request, Sampling, Started, Text
from edgebuild_runtime.reply import Reply

Event = Union[Started, Text, Answer]

_MOST_TOKENS_PER_IMAGE = 2700
_DEFAULT_TOP_K = 50
_SEEDS = 2**31
# With a top_p of 1, older releases take a path that weighs each candidate by the score of another token.
_HIGHEST_TOP_P = 0.9999
_LOWEST_TEMPERATURE = 0.001  # dividing by less can overflow, and chooses the likeliest token anyway
_TOO_LONG = re.compile(r"(?:sequence_length|input_ids size) \((\d+)\)")


def choose_provider(requested: Optional[str]) -> str:
    """CUDA wherever the build and the machine have it, unless a provider is named."""
    if requested is None:
        has_cuda = import_genai().is_cuda_available() and gpu.visible_sm() is not None
        return "cuda" if has_cuda else "cpu"
    if requested not in ("cuda", "cpu"):
        raise ModelError(f"The provider is cuda or cpu, and not {requested!r}.")
    return requested


class Engine:
    """`max_length` limits a prompt and its answer together. A `resident` engine is for more than one request."""

    def __init__(
        self, folder: Path, *, provider: Optional[str] = None, max_length: Optional[int] = None, resident: bool = True
    ) -> None:
        self._og = import_genai()
        self.genai = genai_version(self._og)
        self._release = major_and_minor(self.genai)
        if self._release < (0, 5) and major_and_minor(installed_version("numpy") or "1") >= (2,):
            raise ModelError(f"genai {self.genai} silently returns wrong tokens with NumPy 2. Install 'numpy<2'.")
        self._on_cuda = choose_provider(provider) == "cuda"
        self._resident = resident
        self._source = folder.absolute()
        self._scratch = tempfile.TemporaryDirectory(prefix="edgebuild-")
        try:
            self._open(max_length)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._unload()
        self._scratch.cleanup()

    def generate(self, request: Request, cancelled: threading.Event) -> Generator[Event, None, None]:
        """Each prompt's texts and then its answer, in the order of the prompts."""
        if self._model is None:
            raise ModelError("The model has been closed.")
        has_vision = self._processor is not None
        if request.images and not has_vision:
            raise InvalidRequestError("This model takes no images.")
        if len(request.images) > 1 and self._release < (0, 5):
            raise InvalidRequestError(f"genai {self.genai} takes one image at a time; genai 0.5 takes several.")
        if has_vision:
            yield from self._answer_one_by_one(request, cancelled)
        else:
            yield from self._answer_as_batch(request, cancelled)

    def _open(self, max_length: Optional[int]) -> None:
        importlib.import_module("numpy")  # or genai would import it between the first two tokens
        scratch = Path(self._scratch.name)
        self._folder = ConfiguredFolder(self._source, scratch, on_cuda=self._on_cuda, release=self._release)
        self._settings = self._folder.config["model"]
        self.context_length = int(self._settings["context_length"])
        if max_length is None:
            footprint = memory.estimate_footprint(self._source, self._folder.config, on_cuda=self._on_cuda)
            max_length = footprint.resident_length(memory.memory_mb(), on_cuda=self._on_cuda, genai=self.genai)
        if not 0 < max_length <= self.context_length:
            raise ModelError(f"max_length must be from 1 to {self.context_length}, the model's context.")
        self.max_length = max_length
        self._load(avoiding=set())
        self.device = str(self._model.device_type).lower()

    def _unload(self) -> None:
        self._model: Any = None
        self._tokenizer: Any = None
        self._processor: Any = None

    def _load(self, avoiding: Set[int]) -> None:
        # genai masks the pad token wherever it stands, and many models pad with a token that their chat format uses.
        self._pad = int(self._settings["vocab_size"]) - 1
        while self._pad in avoiding:
            self._pad -= 1
        self._folder.write_config(self._pad)
        self._unload()  # so that two copies of the weights are never held
        if self._on_cuda:
            drop_page_cache(self._source)
        self._model = self._og.Model(str(self._folder.path))
        if self._on_cuda:
            drop_page_cache(self._source)  # loading has filled it again, and the KV cache comes next
        self._tokenizer = self._og.Tokenizer(self._model)
        if self._settings.keys() >= {"vision", "embedding"}:
            self._processor = self._model.create_multimodal_processor()

    def _encode(self, prompt: str) -> List[int]:
        tokens = [int(token) for token in self._tokenizer.encode(prompt)]
        # A chat template and the tokenizer may each add the start token.
        start = self._settings.get("bos_token_id")
        return tokens[1:] if tokens[:2] == [start, start] else tokens

    def _new_reply(self, request: Request) -> Reply:
        ends = self._settings["eos_token_id"]
        return Reply(
            self._tokenizer.create_stream().decode,
            end_tokens=ends if isinstance(ends, list) else [ends],
            pad=self._pad,
            stop=request.stop,
            strip=request.strip,
        )

    def _parameters(self, request: Request, width: int, batch: int = 1) -> Any:
        """The KV cache is allocated whole, so it is sized for this request and not for the model's context."""
        self._require_room(width)
        length = self.max_length
        # CUDA's arenas never give memory back, so there each request takes the very blocks of the one before.
        if request.max_new_tokens and not (self._resident and self._on_cuda):
            length = min(width + request.max_new_tokens, length)
        parameters = self._og.GeneratorParams(self._model)
        parameters.set_search_options(max_length=length, **self._sampling_options(request.sampling))
        if hasattr(self._og.Generator, "append_tokens"):
            parameters.set_search_options(batch_size=batch)
        return parameters

    def _require_room(self, width: int) -> None:
        if width >= self.max_length:
            raise PromptTooLongError(width, self.max_length)

    def _sampling_options(self, sampling: Sampling) -> Dict[str, object]:
        options: Dict[str, object] = {}
        if sampling.repetition_penalty is not None:
            options["repetition_penalty"] = float(sampling.repetition_penalty)
        if sampling.temperature >= _LOWEST_TEMPERATURE:
            options["do_sample"] = True
            options["temperature"] = float(sampling.temperature)
            options["top_k"] = min(sampling.top_k or _DEFAULT_TOP_K, int(self._settings["vocab_size"]))
            options["top_p"] = min(float(sampling.top_p), _HIGHEST_TOP_P)
        if sampling.seed is not None:
            options["random_seed"] = sampling.seed % _SEEDS
        return options

    def _answer_as_batch(self, request: Request, cancelled: threading.Event) -> Iterator[Event]:
        import numpy  # after genai, so that an environment without either is reported as lacking genai

        rows = [self._encode(prompt) for prompt in request.prompts]
        if not all(rows):
            raise InvalidRequestError("A prompt is empty.")
        width = max(map(len, rows))
        self._require_room(width)
        used = set().union(*rows)
        if self._pad in used:
            self._load(avoiding=used)
        parameters = self._parameters(request, width, batch=len(rows))
        replies = [self._new_reply(request) for _ in rows]
        for reply, row in zip(replies, rows):
            reply.prompt_tokens = len(row)
            yield Started(len(row))
        tokens = numpy.array([row + [self._pad] * (width - len(row)) for row in rows], dtype=numpy.int32)
        if hasattr(self._og.Generator, "append_tokens"):
            generator = self._og.Generator(self._model, parameters)
            generator.append_tokens(tokens)
        else:
            parameters.input_ids = tokens
            generator = self._og.Generator(self._model, parameters)
        yield from self._run(generator, request, replies, replies[0], cancelled)
        for reply in replies:
            yield reply.take_text()
            yield reply.answer()

    def _answer_one_by_one(self, request: Request, cancelled: threading.Event) -> Iterator[Event]:
        replies = [self._new_reply(request) for _ in request.prompts]
        waiting = list(range(len(replies)))
        # On CUDA the longest goes first, so that the blocks that it leaves in the arenas fit the others.
        if self._on_cuda and len(waiting) > 1:
            waiting.sort(key=lambda index: len(self._encode(request.prompts[index])), reverse=True)
        for index, next_to_send in enumerate(replies):
            while index in waiting:
                current = waiting.pop(0)
                prompt, reply = request.prompts[current], replies[current]
                reply.started = time.perf_counter()
                # genai 0.4 goes on reading these without holding them, so they must outlive the generator.
                inputs = self._processor(prompt, images=self._open_images(request.images))
                generator = yield from self._start_with(inputs, request, prompt, reply)
                yield from self._run(generator, request, [reply], next_to_send, cancelled)
                del generator, inputs  # with the KV cache, before the next one is allocated
            yield next_to_send.take_text()
            yield next_to_send.answer()

    def _start_with(self, inputs: Any, request: Request, prompt: str, reply: Reply) -> Generator[Started, None, Any]:
        """Returns genai's generator."""
        if hasattr(self._og.Generator, "set_inputs"):
            reply.prompt_tokens = inputs["input_ids"].shape()[-1]
            parameters = self._parameters(request, reply.prompt_tokens)
            yield Started(reply.prompt_tokens)
            generator = self._og.Generator(self._model, parameters)
            generator.set_inputs(inputs)
            return generator

        if hasattr(inputs, "__getitem__"):
            width = inputs["input_ids"].shape()[-1]
        else:  # the width is not told until the generator exists
            width = min(len(self._encode(prompt)) + _MOST_TOKENS_PER_IMAGE * len(request.images), self.max_length - 1)
        parameters = self._parameters(request, width)
        parameters.set_inputs(inputs)
        try:
            generator = self._og.Generator(self._model, parameters)
        except RuntimeError as cause:
            too_long = _TOO_LONG.search(str(cause))
            if too_long:
                raise PromptTooLongError(int(too_long[1]), self.max_length) from cause
            raise
        reply.prompt_tokens = len(generator.get_sequence(0))
        self._require_room(reply.prompt_tokens)
        yield Started(reply.prompt_tokens)
        return generator

    def _open_images(self, images: Sequence[bytes]) -> Any:
        """Older releases read images only from files."""
        if not images:
            return None
        with tempfile.TemporaryDirectory(prefix="edgebuild-") as scratch:
            paths = [Path(scratch, f"{number}.png") for number in range(len(images))]
            for path, image in zip(paths, images):
                path.write_bytes(image)
            return self._og.Images.open(*map(str, paths))

    def _run(
        self, generator: Any, request: Request, replies: List[Reply], streaming: Reply, cancelled: threading.Event
    ) -> Iterator[Text]:
        """Only each step's tokens are read. The sequence would hold the prompt and its padding too."""
        two_calls = not hasattr(generator, "append_tokens")
        reason = "length"
        for _ in range(request.max_new_tokens or self.max_length):
            if cancelled.is_set():
                reason = "cancelled"
                break
            if two_calls:
                generator.compute_logits()
            generator.generate_next_token()
            now = time.perf_counter()
            for reply, token in zip(replies, generator.get_next_tokens().tolist()):
                reply.add(token, now)
            if generator.is_done() or all(reply.finish_reason for reply in replies):
                break
            yield streaming.take_text()
        for reply in replies:
            reply.finish(reason)
