"""How the source model is meant to generate, in genai's words. Each builder carries over only a part of it."""

from pathlib import Path

from edgebuild.core import events
from edgebuild.core.errors import InputError, RefusalError
from edgebuild.core.findings import warning
from edgebuild.models.config import Document
from edgebuild.models.conversion.checkpoint import GENERATION, SETTINGS
from edgebuild.models.conversion.tokenizer import TOKENIZER, document_if_present, portable_settings, read_vocabulary

_SAMPLING = ("do_sample", "temperature", "top_k", "top_p", "repetition_penalty", "min_length")
_TOKENS = ("bos_token_id", "eos_token_id", "pad_token_id")
# These leave the text alone, or are for the caller to say.
_HARMLESS = (
    "_from_model_config", "_commit_hash", "transformers_version", "use_cache", "cache_implementation", "chat_format",
    "compile_config", "max_length", "output_attentions", "output_hidden_states", "output_logits",
    "output_scores", "return_dict_in_generate",
)  # fmt: skip
_OFF_AT_ONE = (
    "num_beams", "num_beam_groups", "num_return_sequences", "length_penalty", "typical_p", "guidance_scale",
    "encoder_repetition_penalty",
)  # fmt: skip
# In config.json, these stand among the keys that describe the architecture.
_OTHER_GENERATION = (
    *_OFF_AT_ONE, "bad_words_ids", "begin_suppress_tokens", "diversity_penalty", "dola_layers", "early_stopping",
    "encoder_no_repeat_ngram_size", "epsilon_cutoff", "eta_cutoff", "exponential_decay_length_penalty",
    "force_words_ids", "forced_bos_token_id", "forced_decoder_ids", "forced_eos_token_id", "max_time",
    "min_new_tokens", "min_p", "no_repeat_ngram_size", "penalty_alpha", "remove_invalid_values", "renormalize_logits",
    "sequence_bias", "stop_strings", "suppress_tokens", "token_healing", "watermarking_config",
)  # fmt: skip


def carry_over(source: Path, output: Path, config: Document) -> None:
    """Into genai's `config`. `output` has the tokenizer already."""
    generation = _stated(source / GENERATION)
    stated = _stated(source / SETTINGS) | generation
    model, search = config["model"], config["search"]
    named = _named_tokens(output, model["vocab_size"])
    ends = _end_tokens(stated.get("eos_token_id"), named.get("eos_token"), model["vocab_size"], source)
    model["eos_token_id"] = ends if len(ends) > 1 else ends[0]
    model["pad_token_id"] = _first_id(model["vocab_size"], stated.get("pad_token_id"), ends[0])
    model["bos_token_id"] = _first_id(model["vocab_size"], stated.get("bos_token_id"), named.get("bos_token"), ends[0])

    # Where the source says nothing, the builders write a top_k of 1 or 50.
    for key in _SAMPLING:
        search.pop(key, None)
    search |= {key: stated[key] for key in _SAMPLING if key in stated}
    search |= {"num_beams": 1, "num_return_sequences": 1, "no_repeat_ngram_size": 0}
    unfollowed = {*generation, *_OTHER_GENERATION}.difference(_SAMPLING, _TOKENS, _HARMLESS)
    dropped = [key for key, value in stated.items() if key in unfollowed and _is_on(key, value)]
    if dropped:
        message = f"The source has generation settings that the converted model will not follow: {', '.join(dropped)}."
        events.report(warning("convert-left-out", message, "If the model needs them, apply them in your program."))


def _is_on(key: str, value: object) -> bool:
    return key.endswith("_token_id") or (bool(value) and not (key in _OFF_AT_ONE and value == 1))


def _stated(path: Path) -> Document:
    return {key: value for key, value in document_if_present(path).items() if value is not None}


def _named_tokens(folder: Path, vocab_size: int) -> dict[str, int | None]:
    """The ids of eos_token and its like. A tokenizer with more tokens than the model is another model's."""
    if not (folder / TOKENIZER).is_file():
        return {}
    size, ids = read_vocabulary(folder)
    if size > vocab_size:
        message = f"The tokenizer has {size} tokens, and the model only {vocab_size}, so they do not belong together."
        raise RefusalError("convert-tokenizer", message, "Use the tokenizer that the model was trained with.")
    named = {}
    for name, token in portable_settings(folder).items():
        match token:
            case str(text) | {"content": str(text)} if name.endswith("_token"):
                named[name] = ids.get(text)
    return named


def _end_tokens(stated: object, of_tokenizer: int | None, vocab_size: int, source: Path) -> list[int]:
    """Fine-tuning for chat often changes only the tokenizer's, which then is the one that ends a turn."""
    tokens = [*(stated if isinstance(stated, list) else [stated]), of_tokenizer]
    ends = [token for token in tokens if token is not None]
    fix = f'Write its number into {GENERATION} there, as {{"eos_token_id": 2}}.'
    if not ends:
        raise InputError("model-config-value", f"No file in {source} says which token ends an answer.", fix)
    for token in ends:
        if not _is_id(token, vocab_size):
            message = f"The files in {source} end an answer with {token!r}, which is none of its {vocab_size} tokens."
            raise InputError("model-config-value", message, "Correct eos_token_id, or the tokenizer's eos_token.")
    return list(dict.fromkeys(ends))


def _first_id(vocab_size: int, *tokens: object) -> object:
    return next(token for token in tokens if _is_id(token, vocab_size))


def _is_id(token: object, vocab_size: int) -> bool:
    return isinstance(token, int) and 0 <= token < vocab_size
