"""Answer prompts with onnxruntime-genai 0.4.0 or newer. Needs only genai, and the NumPy that genai needs.

Reads one JSON request from standard input and writes one JSON event a line; inference/protocol.py describes both.
An empty request, `{}`, only reports what is installed. genai's API is told apart by feature, not by version.
"""

import base64
import json
import os
import re
import resource
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path
from typing import Any, Dict, List, Optional, Set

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
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


def peak_memory_mb() -> int:
    """getrusage would start from the peak of the process that started this one."""
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return (int(peak[1]) if peak else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss) // 1024


def read_json(path: Path) -> Any:
    """As genai does, this stops at the closing brace."""
    return json.JSONDecoder().raw_decode(path.read_text(encoding="utf-8-sig").lstrip())[0]


def replace_json(path: Path, document: Any) -> None:
    path.unlink()  # it may be a link to the user's file
    path.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")


class Reply:
    """One prompt's new tokens, as they arrive."""

    def __init__(self, prompt_tokens: int, stream: Any, started: float) -> None:
        self.prompt_tokens, self.stream, self.started = prompt_tokens, stream, started
        self.times: List[float] = []
        self.text, self.sent, self.ended = "", 0, False

    def add(self, token: int, now: float) -> None:
        self.times.append(now)
        piece = self.stream.decode(token)
        self.text += piece if self.text else piece.lstrip()

    def send_text(self) -> None:
        emit("text", text=self.text[self.sent :])
        self.sent = len(self.text)

    def send_answer(self) -> None:
        self.send_text()
        count = len(self.times)
        emit(
            "answer",
            text=self.text,
            complete=self.ended,
            prompt_tokens=self.prompt_tokens,
            new_tokens=count,
            first_token_seconds=self.times[0] - self.started if count else None,
            tokens_per_second=(count - 1) / (self.times[-1] - self.times[0]) if count > 1 else None,
            peak_memory_mb=peak_memory_mb(),
        )


class Session:
    """A loaded model. genai reads a copy of its config, beside links to its other files, which so stay unchanged."""

    def __init__(self, og: Any, request: Dict[str, Any], scratch: Path) -> None:
        self.og, self.request, self.scratch = og, request, scratch
        source = Path(request["model"]).absolute()
        for entry in source.iterdir():
            (scratch / entry.name).symlink_to(entry)
        self.config = read_json(source / "genai_config.json")
        self.config.setdefault("search", {}).update(do_sample=False, num_beams=1, min_length=0)
        model = self.config["model"]
        # ORT 1.24.1 refuses a data file that is a link, so the graphs are reached through a link to their folder.
        (scratch / ".source").symlink_to(source)
        model["decoder"].setdefault("session_options", {})
        for stage in (value for value in model.values() if isinstance(value, dict)):
            if stage.get("filename"):
                stage["filename"] = ".source/" + stage["filename"]
            if "session_options" in stage:  # a stage without its own follows the decoder
                self.select_provider(stage["session_options"])
        if "vision" in model and getattr(og, "__version__", "").startswith("0.5."):
            self.keep_colours(scratch / "processor_config.json")
        ends = model.setdefault("eos_token_id", model.get("pad_token_id", 0))
        self.end_tokens = set(ends if isinstance(ends, list) else [ends])
        self.load(avoiding=set())

    def select_provider(self, options: Dict[str, Any]) -> None:
        cuda = [entry for entry in options.get("provider_options", []) if "cuda" in entry] or [{"cuda": {}}]
        options["provider_options"] = cuda if self.request["provider"] == "cuda" else []

    def keep_colours(self, path: Path) -> None:
        """genai 0.5 decodes to RGB even when asked for BGR, so converting swaps red and blue. No feature tells."""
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
        self.model = self.og.Model(str(self.scratch))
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
        doubled = tokens[:2] == [self.config["model"].get("bos_token_id")] * 2
        return tokens[1:] if doubled else tokens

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

    def answer_batch(self, prompts: List[str]) -> None:
        import numpy

        rows = [self.encode(prompt) for prompt in prompts]
        used = {token for row in rows for token in row}
        if self.pad in used:
            self.load(avoiding=used)
        started, width = time.perf_counter(), max(map(len, rows))
        tokens = numpy.array([row + [self.pad] * (width - len(row)) for row in rows], dtype=numpy.int32)
        parameters = self.parameters(width, len(rows))
        if hasattr(self.og.Generator, "append_tokens"):
            generator = self.og.Generator(self.model, parameters)
            generator.append_tokens(tokens)
        else:
            parameters.input_ids = tokens
            generator = self.og.Generator(self.model, parameters)
        replies = [Reply(len(row), self.tokenizer.create_stream(), started) for row in rows]
        self.generate(generator, replies)

    def answer_with_processor(self, prompt: str, images: List[str]) -> None:
        started = time.perf_counter()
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
        reply = Reply(len(generator.get_sequence(0)), self.tokenizer.create_stream(), started)
        self.generate(generator, [reply])

    def generate(self, generator: Any, replies: List[Reply]) -> None:
        """Only each step's tokens are read. The sequence would hold the prompt and its padding too."""
        two_calls = not hasattr(generator, "append_tokens")
        last_sent = 0.0
        for _ in range(self.request["max_new_tokens"]):
            if two_calls:
                generator.compute_logits()
            generator.generate_next_token()
            now = time.perf_counter()
            for reply, token in zip(replies, generator.get_next_tokens().tolist()):
                reply.ended = reply.ended or token in self.end_tokens
                if not reply.ended:
                    reply.add(token, now)
            if generator.is_done():
                break
            if now - last_sent > SECONDS_BETWEEN_TEXT_EVENTS:
                replies[0].send_text()
                last_sent = now
        for reply in replies:
            reply.send_answer()


def serve(request: Dict[str, Any], scratch: Path) -> None:
    import onnxruntime_genai as og

    emit(
        "installed",
        genai=getattr(og, "__version__", None) or installed_version("onnxruntime-genai-cuda", "onnxruntime-genai"),
        cuda=bool(og.is_cuda_available()),
        onnxruntime=installed_version("onnxruntime-gpu", "onnxruntime"),
        numpy=installed_version("numpy"),
    )
    if not request:
        return
    (scratch / "model").mkdir()
    session = Session(og, request, scratch / "model")
    device = session.model.device_type
    emit("loaded", device=str(device).lower())
    if "vision" not in session.config["model"]:
        session.answer_batch(request["prompts"])
        return
    images = [scratch / f"image-{number}.png" for number in range(len(request["images"]))]
    for path, encoded in zip(images, request["images"]):
        path.write_bytes(base64.b64decode(encoded))
    for prompt in request["prompts"]:
        session.answer_with_processor(prompt, list(map(str, images)))


def main() -> None:
    status = 1
    with tempfile.TemporaryDirectory(prefix="edgebuild-") as scratch:
        try:
            serve(json.load(sys.stdin), Path(scratch))
            status = 0
        except PromptTooLongError as cause:
            emit("too-long", tokens=cause.args[0])
        except Exception as cause:
            emit("failed", message=f"{type(cause).__name__}: {cause}")
    os._exit(status)  # ORT has been seen to crash while the interpreter shuts down


if __name__ == "__main__":
    main()
