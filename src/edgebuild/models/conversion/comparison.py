"""Running a converted model on the CPU, and holding what it gives against what it should give.

Rounding to int4 moves the logits more than a wrong rope_theta does. So the source's weights are rounded in the same
way, and all that remains is the builder's doing. The scripts in guest/ measure, and this module judges.
"""

import signal
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from edgebuild.core import events
from edgebuild.core.cache import Cache
from edgebuild.core.errors import InputError, RefusalError, SmokeError
from edgebuild.core.findings import some, warning
from edgebuild.models.config import CONFIG_NAME, read_config, read_document
from edgebuild.models.conversion.checkpoint import SETTINGS, Checkpoint
from edgebuild.models.conversion.tokenizer import TOKENIZER, write_document
from edgebuild.targets.interpreter import Interpreter, NoAnswerError, ask
from edgebuild_runtime.graph import Graph
from edgebuild_runtime.memory import ROTARY_SWITCHES

# docs/converting.md has the measurements behind these.
LOGIT_TOLERANCE = 0.01
LOGIT_TOLERANCE_IF_UNROUNDED = 0.12
CACHE_TOLERANCE = 0.2
CACHE_TOLERANCE_IF_DYNAMIC = 0.8  # dynamic quantisation takes its scale from all tokens of a pass
TOKEN_TOLERANCE = 0.1

GUEST = Path(__file__).with_name("guest")
_EPSILON = ("rms_norm_eps", "layer_norm_eps", "norm_eps")
_EXPERTS = warning(
    "convert-untried",
    "The logits were not compared with the source's, which cannot be done for a mixture of experts.",
    "Judge its answers on the device before you rely on it.",
)

_Answer = TypeVar("_Answer")


class Comparison(msgspec.Struct, frozen=True):
    """Each is a relative difference, where 0 means the same. None means that it could not be measured here."""

    logits: float | None = None  # from the source's
    tokens: float | None = None  # genai's from those of tokenizer.json
    cache: float | None = None  # of the logits with the KV cache from those without


class Picture(msgspec.Struct, frozen=True):
    """How a vision model takes one square tile."""

    side: int
    token: int
    tokens: int  # how often that stands for it


class RunError(SmokeError):
    """The model could not be run, so nothing is known of its results."""


class _Built(msgspec.Struct):
    float16: bool
    rounded_embedding: bool  # newer builders look a token up in the quantised head, where the two are tied
    experts: bool
    windows: dict[int, int]  # by layer, how many tokens back its attention looks, or 0 for all of them


class _Source(msgspec.Struct):
    windows: list[int]
    missing: list[str]  # weights that the model needs and the files lack
    unused: list[str]  # weights in the files for which the model has no place
    is_falsely_tied: bool  # the settings call the head and the embeddings one table, and the files hold two


class _Trial(msgspec.Struct):
    tokenizer_fault: str = ""
    is_finite: bool = True
    cache: float = 0
    tokens: float | None = None
    example: str = ""  # the first tokens that differ


def offline(scratch: Path) -> dict[str, str | None]:
    """Variables for a child that reaches neither the Hub nor a GPU, and writes only below `scratch`."""
    places = {"HF_HOME": str(scratch), "TMPDIR": str(scratch)}
    return {**places, "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": None}


@dataclass(frozen=True)
class Converted:
    """A model that is still being made, and a Python with a genai to run it."""

    folder: Path
    interpreter: Interpreter
    cache: Cache
    has_tokenizers: bool = True  # whether that Python has the library, by itself or in `lent`
    lent: Path | None = None
    picture: Picture | None = None

    def compare_with_source(self, checkpoint: Checkpoint, reference: Interpreter) -> float | None:
        """It also gets the source's epsilon. Weights that were rounded in other ways cannot be compared."""
        epsilon = next((checkpoint.settings[key] for key in _EPSILON if key in checkpoint.settings), None)
        # The graph in float32 goes beside the weights, as ONNX Runtime refuses links to them.
        with self.cache.scratch() as scratch, tempfile.NamedTemporaryFile(dir=self.folder, suffix=".onnx") as wide:
            graph = self.folder / read_config(self.folder).model.decoder.filename
            built = self._run(
                self.interpreter, "built_graph.py", _Built, graph=graph, epsilon=epsilon, float32=wide.name
            )
            _end_at_unknown_switch(self.folder, checkpoint.rotary_switch)
            if checkpoint.is_quantised:
                return None
            logits = scratch / "logits.npy"
            checkpoint.stage(scratch / "source", checkpoint.untyped_settings)
            job = {"model": scratch / "source", "with_code": checkpoint.with_code, **msgspec.structs.asdict(built)}
            source = self._run_source(checkpoint, reference, logits=logits, **job)
            require_all_weights(checkpoint, missing=source.missing, unused=source.unused)
            _end_at_other_window(self.folder, source.windows, built.windows)
            if built.experts:
                events.report(_EXPERTS)
                return None
            difference = self._on_the_cpu(float, Path(wide.name).name, logits=logits)
        _require_same_logits(difference, LOGIT_TOLERANCE, "apart from rounding to int4", _likely_cause(checkpoint))
        return difference

    def compare_with_unrounded_source(self, checkpoint: Checkpoint, reference: Interpreter) -> float:
        """With a picture. 8 bits move the logits less than a fault does, so the model is run just as it is."""
        with self.cache.scratch() as scratch:
            logits = scratch / "logits.npy"
            checkpoint.stage(scratch / "source", checkpoint.untyped_settings)
            self._run_source(checkpoint, reference, logits=logits, model=scratch / "source", with_code=False)
            difference = self._on_the_cpu(float, logits=logits)
        cause = f"edgebuild leaves out something that {SETTINGS} or the weights hold. Start from a plain SmolVLM."
        _require_same_logits(difference, LOGIT_TOLERANCE_IF_UNROUNDED, "with a picture", cause)
        return difference

    def compare_with_itself(self, *, dynamic: bool = False) -> Comparison:
        """Its tokens and its KV cache, which need no source. Why a model does not run is for the later steps to say."""
        try:
            trial = self._on_the_cpu(_Trial)
        except RunError as failure:
            events.log(failure.findings[0].message)
            return Comparison()
        if trial.tokenizer_fault:
            message = f"{TOKENIZER} is not a valid tokenizer: {trial.tokenizer_fault}"
            raise InputError("model-json", message, "Save it again with the tokenizer's save_pretrained().")
        _require_working_cache(trial, CACHE_TOLERANCE_IF_DYNAMIC if dynamic else CACHE_TOLERANCE)
        _require_same_tokens(trial)
        return Comparison(cache=trial.cache, tokens=trial.tokens)

    def _run_source(self, checkpoint: Checkpoint, reference: Interpreter, **job: object) -> _Source:
        """A fine-tune may change few rows of a table, so the logits of a passage would not show that one was lost."""
        source = self._run(reference, "source_logits.py", _Source, **job)
        if source.is_falsely_tied:
            message = (
                f"{checkpoint.name} has an lm_head that differs from its embeddings, but its {SETTINGS} ties them."
            )
            raise RefusalError("convert-no-weights", message, 'To keep both, set "tie_word_embeddings": false there.')
        return source

    def _on_the_cpu(self, kind: type[_Answer], graph: str | None = None, **job: object) -> _Answer:
        config = read_document(self.folder / CONFIG_NAME)
        model, decoder = config["model"], config["model"]["decoder"]
        # Given several end tokens, genai 0.4 changes their logits in place.
        model["eos_token_id"] = model["pad_token_id"] = read_config(self.folder).end_tokens[0]
        decoder["session_options"]["provider_options"] = []
        decoder["filename"] = graph or decoder["filename"]
        for stage in model.keys() & {"vision", "embedding", "decoder"}:
            model[stage]["filename"] = f".source/{model[stage]['filename']}"
        config["search"] = {"past_present_share_buffer": config["search"]["past_present_share_buffer"]}
        with self.cache.scratch() as folder:
            for entry in self.folder.iterdir():
                (folder / entry.name).symlink_to(entry)
            (folder / ".source").symlink_to(self.folder)
            write_document(folder / CONFIG_NAME, config)
            output = decoder["outputs"]["logits"]
            if self.picture:
                job["pixel_type"] = Graph(folder / model["vision"]["filename"]).input("pixel_values").dtype
            return self._run(self.interpreter, "genai_logits.py", kind, model=folder, output=output, **job)

    def _run(self, interpreter: Interpreter, script: str, kind: type[_Answer], **job: object) -> _Answer:
        config, tokenizer = read_config(self.folder), self.folder / TOKENIZER
        job |= {
            "tokenizer": tokenizer if self.has_tokenizers and tokenizer.is_file() else None,
            "vocab_size": config.model.vocab_size,
            "context_length": config.model.context_length,
            "end_tokens": config.end_tokens,
            "picture": self.picture,
        }
        with self.cache.scratch() as scratch:
            variables = offline(scratch) | {"PYTHONPATH": str(self.lent) if self.lent else None}
            variables["PYTHONDONTWRITEBYTECODE"] = None  # compiling transformers takes longer than running it
            try:
                return ask(interpreter.executable, GUEST / script, kind, job, timeout=None, env=variables)
            except NoAnswerError as failure:
                result = failure.result
        if result.returncode == -signal.SIGKILL:
            message = "The comparison was killed, as the kernel does when memory runs out."
            raise SmokeError("convert-memory", message, "Convert on a larger machine, or add swap.")
        message = f"The model could not be run for the comparison, so it was not kept.\n{result.complaint}"
        fix = "Check that transformers can run the source. If it can, convert for another genai with --ref."
        raise RunError("convert-failed", message, fix)


def require_all_weights(checkpoint: Checkpoint, *, missing: list[str], unused: list[str]) -> None:
    """transformers only logs these, and fills what is missing with random numbers."""
    if adapter := [name for name in unused if "lora_" in name]:
        message = f"The weights of {checkpoint.name} hold a LoRA adapter that is not merged: {some(adapter)}."
        raise RefusalError(
            "convert-adapter", message, "Save the result of PEFT's merge_and_unload(), and convert that."
        )
    if missing and (compiled := [name for name in unused if "_orig_mod." in name]):
        message = f"The weights of {checkpoint.name} have the names that torch.compile gives them: {some(compiled)}."
        raise RefusalError("convert-no-weights", message, "Save the model that was compiled, which is its `_orig_mod`.")
    if missing:
        message = f"{checkpoint.name} lacks weights that its {SETTINGS} calls for: {some(missing)}."
        fix = f"Save the whole model again, or correct {SETTINGS}. A model without lm_head needs tie_word_embeddings."
        raise RefusalError("convert-no-weights", message, fix)
    if unused:
        message = f"{checkpoint.name} has weights for which its {SETTINGS} has no place: {some(unused)}."
        events.report(warning("convert-left-out", message, f"If the model needs them, correct {SETTINGS}."))


def _require_same_logits(difference: float, tolerance: float, condition: str, fix: str) -> None:
    if difference > tolerance:
        message = (
            "The converted model is not the one that was given, so it was not kept.\n"
            f"Its logits differ from the source's by {difference:.1%}, {condition}. {tolerance:.0%} is allowed."
        )
        raise SmokeError("convert-mismatch", message, fix)


def _end_at_other_window(folder: Path, wanted: list[int], built: dict[int, int]) -> None:
    """A sliding window changes nothing until the text outgrows it, which may be long after the compared passage."""
    pairs = [(window, wanted[layer]) for layer, window in built.items() if window != wanted[layer]]
    if differing := [size for pair in pairs for size in pair if size]:
        why = "this builder's attention would not follow the model's sliding window"
        _limit_context(folder, min(differing), why, "The builder of a newer genai may follow it.")


def _end_at_unknown_switch(folder: Path, switch: int | None) -> None:
    """The KV cache must be filled anew where the rotary tables change, and that length goes by the model's type."""
    if switch and switch != ROTARY_SWITCHES.get(read_config(folder).model.type):
        why = "the model takes other rotary tables, and genai would go on with the keys from the first"
        _limit_context(folder, switch, why, "genai expects that change only where the published models have it.")


def _limit_context(folder: Path, length: int, why: str, fix: str) -> None:
    config = read_document(folder / CONFIG_NAME)
    whole = config["model"]["context_length"]
    if length < whole:
        config["model"]["context_length"] = config["search"]["max_length"] = length
        write_document(folder / CONFIG_NAME, config)
        message = f"The context is {length} tokens in place of {whole}. Beyond that, {why}."
        events.report(warning("convert-context-limited", message, fix))


def _likely_cause(checkpoint: Checkpoint) -> str:
    match checkpoint.settings.get("rope_scaling") or checkpoint.settings.get("rope_parameters"):
        case {"rope_type": str(kind)} | {"type": str(kind)} if kind != "default":
            cause = f"This builder may not follow {kind} rope scaling. If the model was trained without it, remove it."
        case _:
            cause = f"This builder leaves out something that {SETTINGS} or the weights hold."
    return f"{cause}\nExport the model to ONNX yourself, and give that file to `edgebuild convert`."


def _require_working_cache(trial: _Trial, tolerance: float) -> None:
    if not trial.is_finite:
        message = "The model's logits are not numbers, so it was not kept. Its values may be too large for float16."
        raise SmokeError("convert-mismatch", message, "A model for the CPU, as --cpu makes from weights, has float32.")
    if trial.cache > tolerance:
        raise SmokeError(
            "convert-mismatch",
            f"With its KV cache, the logits differ by {trial.cache:.0%} from those without, so it was not kept.",
            "Export it with position_ids as an input, and with `key` and `value` in the names of the cache.",
        )


def _require_same_tokens(trial: _Trial) -> None:
    """genai follows tokenizer.json only in part. A few other tokens are its doing; many mean another tokenizer."""
    if not trial.tokens:
        return
    message = f"genai makes {trial.tokens:.1%} of a text's tokens otherwise than {TOKENIZER}, as {trial.example}."
    fix = (
        "genai follows that file only in part. Judge the answers to such a text. "
        "edgebuild's commands and edgebuild_runtime correct the spaces beside added tokens and digits."
    )
    if trial.tokens > TOKEN_TOLERANCE:
        raise SmokeError("convert-mismatch", f"{message}\nThe model would misread its prompts, and was not kept.", fix)
    events.report(warning("convert-tokens-differ", message, fix))
