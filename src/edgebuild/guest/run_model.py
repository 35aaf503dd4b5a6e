"""Answer prompts with onnxruntime-genai 0.4.0 or newer. Needs only genai, and the NumPy that genai needs.

Reads one JSON request from standard input and writes one JSON event a line; inference/protocol.py describes both.
An empty request, `{}`, only reports what is installed. genai's API is told apart by feature where a feature tells.
"""

import base64
import contextlib
import json
import os
import re
import resource
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path
from typing import Any, Dict, List, Optional, Set, Tuple

# The reader competes for the cores that compute, so it is woken no more often than an eye can follow.
SECONDS_BETWEEN_TEXT_EVENTS = 0.1
MOST_TOKENS_PER_IMAGE = 2700

# Native libraries print too, so the events get standard output to themselves.
EVENTS = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class PromptTooLongError(Exception):
    pass


def emit(event: str, **fields: object) -> None:
    print("\n" + json.dumps({"event": event, **fields}), file=EVENTS, flush=True)


def installed_version(*names: str) -> Optional[str]:
    for name in names:
        with contextlib.suppress(metadata.PackageNotFoundError):
            return metadata.version(name)
    return None


def genai_version(og: Any) -> str:
    return getattr(og, "__version__", "") or installed_version("onnxruntime-genai-cuda", "onnxruntime-genai") or "0"


def major_and_minor(version: str) -> Tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def peak_memory_mb() -> int:
    """getrusage would start from the peak of the process that started this one."""
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    kilobytes = int(peak[1]) if peak else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return kilobytes // 1024


def read_json(path: Path) -> Any:
    """As genai does, this stops at the closing brace."""
    return json.JSONDecoder().raw_decode(path.read_text(encoding="utf-8-sig").lstrip())[0]


def replace_json(path: Path, document: Any) -> None:
    path.unlink()  # it may be a link to the user's file
    path.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")


def drop_page_cache(folder: Path) -> None:
    """A Jetson's GPU shares the system's memory, and CUDA can fail rather than reclaim cached files."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with contextlib.suppress(OSError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Reply:
    """One prompt's new tokens, as they arrive."""

    def __init__(self, session: "Session") -> None:
        self.stream = session.tokenizer.create_stream()
        self.end_tokens = session.end_tokens
        self.pad = session.pad
        self.prompt_tokens = 0
        self.started = 0.0
        self.times: List[float] = []
        self.text = ""
        self.sent = 0
        self.ended = False
        # Up to genai 0.7.1, CUDA returns pad tokens in place of the end token. They are text only if more text follows.
        self.held_pads = 0

    def add(self, token: int, now: float) -> None:
        if self.ended or token in self.end_tokens:
            self.ended = True
        elif token == self.pad:
            self.held_pads += 1
        else:
            for each in [self.pad] * self.held_pads + [token]:
                self.times.append(now)
                self.text = (self.text + self.stream.decode(each)).lstrip()
            self.held_pads = 0

    def send_text(self) -> None:
        emit("text", text=self.text[self.sent :])
        self.sent = len(self.text)

    def send_answer(self) -> None:
        self.send_text()
        first_token_seconds = tokens_per_second = None
        if self.times:
            first_token_seconds = self.times[0] - self.started
            if self.times[-1] > self.times[0]:
                tokens_per_second = (len(self.times) - 1) / (self.times[-1] - self.times[0])
        emit(
            "answer",
            text=self.text,
            complete=self.ended or self.held_pads > 0,
            prompt_tokens=self.prompt_tokens,
            new_tokens=len(self.times),
            first_token_seconds=first_token_seconds,
            tokens_per_second=tokens_per_second,
            peak_memory_mb=peak_memory_mb(),
        )


class Session:
    """A loaded model. genai reads a copy of its config, beside links to its other files, which so stay unchanged."""

    def __init__(self, og: Any, request: Dict[str, Any], scratch: Path) -> None:
        self.og = og
        self.request = request
        self.scratch = scratch
        self.release = major_and_minor(genai_version(og))
        self.on_cuda = request["provider"] == "cuda"
        self.source = Path(request["model"]).absolute()
        for entry in self.source.iterdir():
            (scratch / entry.name).symlink_to(entry)
        # ORT 1.24.1 refuses a data file that is a link, so the graphs are reached through a link to their folder.
        (scratch / ".source").symlink_to(self.source)

        self.config = read_json(self.source / "genai_config.json")
        self.config.setdefault("search", {}).update(do_sample=False, num_beams=1, min_length=0)
        model = self.config["model"]
        model["decoder"].setdefault("session_options", {})
        for stage in model.values():
            if isinstance(stage, dict):
                self.configure_stage(stage)
        if "vision" in model and self.release == (0, 5):
            self.keep_colours(scratch / "processor_config.json")
        ends = model.setdefault("eos_token_id", model.get("pad_token_id", 0))
        self.end_tokens = set(ends if isinstance(ends, list) else [ends])
        self.load(avoiding=set())

    def configure_stage(self, stage: Dict[str, Any]) -> None:
        if stage.get("filename"):
            stage["filename"] = ".source/" + stage["filename"]
        if "session_options" in stage:  # a stage without its own follows the decoder
            options = stage["session_options"]
            options["provider_options"] = self.provider_options(options.get("provider_options", []))

    def provider_options(self, configured: List[Dict[str, Any]]) -> List[Dict[str, Any]]:
        if not self.on_cuda:
            return []
        cuda = {}
        # By default ORT's arenas grow in powers of two. Exact sizes save that rounding, but a block can never serve a
        # larger request, so a KV cache that grows with each token would take new memory at every step.
        if self.config["search"].get("past_present_share_buffer"):
            cuda["arena_extend_strategy"] = "1" if self.release >= (0, 11) else "kSameAsRequested"
        for entry in configured:
            cuda.update(entry.get("cuda", {}))
        return [{"cuda": cuda}]

    def keep_colours(self, path: Path) -> None:
        """genai 0.5 decodes to RGB even when asked for BGR, so converting swaps red and blue."""
        document = read_json(path)
        steps = document["processor"]["transforms"]
        steps[:] = [step for step in steps if step["operation"]["type"] != "ConvertRGB"]
        replace_json(path, document)

    def load(self, avoiding: Set[int]) -> None:
        # genai masks the pad token wherever it stands, and many models pad with a token that their chat format uses.
        self.pad = int(self.config["model"]["vocab_size"]) - 1
        while self.pad in avoiding:
            self.pad -= 1
        self.config["model"]["pad_token_id"] = self.pad
        replace_json(self.scratch / "genai_config.json", self.config)
        self.model: Any = None
        self.tokenizer: Any = None  # so that two copies of the weights are never held
        if self.on_cuda:
            drop_page_cache(self.source)
        self.model = self.og.Model(str(self.scratch))
        if self.on_cuda:
            drop_page_cache(self.source)  # loading has filled it again, and the KV cache comes next
        self.tokenizer = self.og.Tokenizer(self.model)

    def chat(self, prompt: str) -> str:
        chat = self.request["chat"]
        if chat["template"] and hasattr(self.tokenizer, "apply_chat_template"):
            messages = json.dumps([{"role": "user", "content": prompt}])
            try:
                options = {"template_str": chat["template"], "messages": messages, "add_generation_prompt": True}
                return str(self.tokenizer.apply_chat_template(**options))
            except RuntimeError as cause:
                print("genai cannot apply the model's chat template:", cause, file=sys.stderr)
        if not chat["before"]:
            emit("unformatted")
        return str(chat["before"] + prompt + chat["after"])

    def encode(self, prompt: str) -> List[int]:
        tokens = [int(token) for token in self.tokenizer.encode(self.chat(prompt))]
        # A chat template and the tokenizer may each add the start token.
        start = self.config["model"].get("bos_token_id")
        return tokens[1:] if tokens[:2] == [start, start] else tokens

    def parameters(self, width: int, batch: int = 1) -> Any:
        """The KV cache is allocated whole, so it is sized for this request and not for the model's context."""
        if width >= self.request["max_length"]:
            raise PromptTooLongError(width)
        parameters = self.og.GeneratorParams(self.model)
        length = min(width + self.request["max_new_tokens"], self.request["max_length"])
        parameters.set_search_options(max_length=length)
        if hasattr(self.og.Generator, "append_tokens"):
            parameters.set_search_options(batch_size=batch)
        return parameters

    def answer_as_batch(self, prompts: List[str]) -> None:
        import numpy  # after genai, so that an environment without either is reported as lacking genai

        rows = [self.encode(prompt) for prompt in prompts]
        used = set().union(*rows)
        if self.pad in used:
            self.load(avoiding=used)
        replies = [Reply(self) for _ in rows]
        for reply, row in zip(replies, rows):
            reply.started = time.perf_counter()
            reply.prompt_tokens = len(row)
        width = max(map(len, rows))
        tokens = numpy.array([row + [self.pad] * (width - len(row)) for row in rows], dtype=numpy.int32)
        parameters = self.parameters(width, len(rows))
        if hasattr(self.og.Generator, "append_tokens"):
            generator = self.og.Generator(self.model, parameters)
            generator.append_tokens(tokens)
        else:
            parameters.input_ids = tokens
            generator = self.og.Generator(self.model, parameters)
        self.generate(generator, replies, streaming=replies[0])
        for reply in replies:
            reply.send_answer()

    def answer_one_by_one(self, prompts: List[str], images: List[str]) -> None:
        """The answers are sent in the order of the prompts, whatever the order of the work."""
        replies = [Reply(self) for _ in prompts]
        waiting = list(range(len(prompts)))
        if self.on_cuda:  # the longest goes first, so that the blocks that it leaves in the arenas fit the others
            waiting.sort(key=lambda index: len(self.tokenizer.encode(prompts[index])), reverse=True)
        for index, next_to_send in enumerate(replies):
            while index in waiting:
                current = waiting.pop(0)
                self.answer_with_processor(prompts[current], images, replies[current], streaming=next_to_send)
            next_to_send.send_answer()

    def answer_with_processor(self, prompt: str, images: List[str], reply: Reply, streaming: Reply) -> None:
        reply.started = time.perf_counter()
        processor = self.model.create_multimodal_processor()
        inputs = processor(self.chat(prompt), images=self.og.Images.open(*images) if images else None)
        if hasattr(inputs, "__getitem__"):
            width = inputs["input_ids"].shape()[-1]
        else:  # the width is not told until the generator exists
            width = min(len(self.encode(prompt)) + MOST_TOKENS_PER_IMAGE * len(images), self.request["max_length"] - 1)
        parameters = self.parameters(width)
        if hasattr(self.og.Generator, "set_inputs"):
            generator = self.og.Generator(self.model, parameters)
            generator.set_inputs(inputs)
        else:
            parameters.set_inputs(inputs)
            generator = self.og.Generator(self.model, parameters)
        reply.prompt_tokens = len(generator.get_sequence(0))
        self.generate(generator, [reply], streaming)

    def generate(self, generator: Any, replies: List[Reply], streaming: Reply) -> None:
        """Only each step's tokens are read. The sequence would hold the prompt and its padding too."""
        two_calls = not hasattr(generator, "append_tokens")
        last_sent = 0.0
        for _ in range(self.request["max_new_tokens"]):
            if two_calls:
                generator.compute_logits()
            generator.generate_next_token()
            now = time.perf_counter()
            for reply, token in zip(replies, generator.get_next_tokens().tolist()):
                reply.add(token, now)
            if generator.is_done():
                break
            if now - last_sent > SECONDS_BETWEEN_TEXT_EVENTS:
                streaming.send_text()
                last_sent = now


def serve(request: Dict[str, Any], scratch: Path) -> None:
    import onnxruntime_genai as og  # here, so that a failure becomes an event

    emit(
        "installed",
        genai=genai_version(og),
        cuda=bool(og.is_cuda_available()),
        onnxruntime=installed_version("onnxruntime-gpu", "onnxruntime"),
        numpy=installed_version("numpy"),
    )
    if not request:
        return
    (scratch / "model").mkdir()
    session = Session(og, request, scratch / "model")
    emit("loaded", device=str(session.model.device_type).lower())
    if "vision" not in session.config["model"]:
        session.answer_as_batch(request["prompts"])
        return
    images = []
    for number, encoded in enumerate(request["images"]):
        path = scratch / f"image-{number}.png"
        path.write_bytes(base64.b64decode(encoded))
        images.append(str(path))
    session.answer_one_by_one(request["prompts"], images)


def main() -> None:
    status = 1
    with tempfile.TemporaryDirectory(prefix="edgebuild-") as scratch:
        try:
            serve(json.load(sys.stdin), Path(scratch))
            status = 0
        except PromptTooLongError as cause:
            emit("too-long", tokens=cause.args[0])
        except Exception as cause:
            message = f"{type(cause).__name__}: {cause}"
            emit("failed", message=message.encode(errors="replace").decode())  # it may quote a name that is not UTF-8
    os._exit(status)  # ORT has been seen to crash while the interpreter shuts down


if __name__ == "__main__":
    main()
