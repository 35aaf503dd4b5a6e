"""A genai model from a user's own ONNX decoder. The sizes come from the graph, and the tokens from its tokenizer."""

import shutil
from pathlib import Path

from edgebuild import events
from edgebuild.conversion.checkpoint import SETTINGS
from edgebuild.conversion.decoder_ports import DecoderPorts, find_ports
from edgebuild.errors import InputError, RefusalError
from edgebuild.findings import has_errors, note
from edgebuild.model.config import CONFIG_NAME, TOKENIZER_LIMIT, Document, read_document
from edgebuild.model.exports import Provider
from edgebuild.model.graph import Graph
from edgebuild.model.plain_graph import PlainGraph
from edgebuild.model.repairs import SHARING_OPERATORS
from edgebuild.model.tokenizers import TEMPLATE_FILE
from edgebuild.system.documents import to_json

_TOKENIZER, _TOKENIZER_SETTINGS = "tokenizer.json", "tokenizer_config.json"
_TOKENIZER_FILES = (_TOKENIZER, _TOKENIZER_SETTINGS, "special_tokens_map.json", TEMPLATE_FILE)
# Every release takes this type for a decoder by itself, and gives it no treatment of its own.
_PLAIN_DECODER = "llama"
_HEADS = ("num_attention_heads", "n_head")
_ASSUMED_CONTEXT = 2048
_LONGEST_CONTEXT = 2**24  # transformers writes 1e30 for "no limit"


def write_own_model(plain: PlainGraph, tokenizer: Path | None, output: Path, provider: Provider) -> None:
    if not plain.graph or has_errors(plain.survey.faults):
        raise RefusalError.of(plain.survey.faults)
    ports = find_ports(plain.path.name, plain.graph)
    folder = _tokenizer_folder(plain.path, tokenizer)
    config = _config(plain.path.name, plain.graph, ports, folder, provider)
    files = plain.files | {name: folder / name for name in _TOKENIZER_FILES if (folder / name).is_file()}
    with events.step(f"Copying {plain.path.name} and its tokenizer"):
        for name, path in files.items():
            (output / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, output / name)
    (output / CONFIG_NAME).write_bytes(to_json(config))


def _tokenizer_folder(graph: Path, given: Path | None) -> Path:
    """The Hub's repositories keep their graphs in onnx/, one folder below the tokenizer."""
    if given and given.name == _TOKENIZER:
        given = given.parent
    places = [given] if given else [graph.parent, graph.parent.parent]
    for folder in places:
        if (folder / _TOKENIZER).is_file() and (folder / _TOKENIZER_SETTINGS).is_file():
            return folder
    raise InputError(
        "model-file-missing",
        f"{places[0]} does not have both {_TOKENIZER} and {_TOKENIZER_SETTINGS}.",
        "Give --tokenizer the folder that the tokenizer's save_pretrained() wrote.",
    )


def _config(file: str, graph: Graph, ports: DecoderPorts, folder: Path, provider: Provider) -> Document:
    settings: Document = {}
    for name in (_TOKENIZER_SETTINGS, SETTINGS, "generation_config.json"):  # the later ones know better
        if (folder / name).is_file():
            settings |= {key: value for key, value in read_document(folder / name).items() if value is not None}
    _, kv_heads, _, head_size = graph.inputs[min(ports.past.names)].shape
    kv_heads = kv_heads or _size(settings, "num_key_value_heads")
    head_size = head_size or _stated_head_size(settings)
    vocab_size = graph.outputs[ports.logits].shape[2] or settings.get("vocab_size")
    if not (kv_heads and head_size and vocab_size):
        raise RefusalError(
            "convert-sizes-unknown",
            f"{file} leaves the number of KV heads, their size or the size of the vocabulary open.",
            f"Put the model's {SETTINGS} beside its tokenizer, or export it with only the batch and the length open.",
        )
    heads = graph.attention_heads or _size(settings, *_HEADS) or kv_heads
    ends, context = _end_tokens(settings, folder), _context_length(settings)
    decoder = {
        "filename": file,
        "session_options": {"provider_options": [{"cuda": {}}] if provider == "cuda" else []},
        "hidden_size": heads * head_size,
        "head_size": head_size,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "num_hidden_layers": ports.past.layers,
        "inputs": ports.inputs,
        "outputs": ports.outputs,
    }
    model = {
        "type": _PLAIN_DECODER,
        "vocab_size": vocab_size,
        "context_length": context,
        "eos_token_id": ends if len(ends) > 1 else ends[0],
        "pad_token_id": ends[0],
        "decoder": decoder,
    }
    shares_buffer = all(graph.readers[name] & SHARING_OPERATORS for name in ports.past.names)
    return {"model": model, "search": {"max_length": context, "past_present_share_buffer": shares_buffer}}


def _size(settings: Document, *keys: str) -> int | None:
    """Architectures have different names for one size."""
    return next((settings[key] for key in keys if isinstance(settings.get(key), int) and settings[key] > 0), None)


def _stated_head_size(settings: Document) -> int | None:
    width, heads = _size(settings, "hidden_size", "n_embd"), _size(settings, *_HEADS)
    return _size(settings, "head_dim") or (width // heads if width and heads else None)


def _end_tokens(settings: Document, folder: Path) -> list[int]:
    match settings:
        case {"eos_token_id": int(token)}:
            return [token]
        case {"eos_token_id": [int(), *_] as tokens}:
            return list(tokens)
        case {"eos_token": str(text) | {"content": str(text)}}:
            for added in read_document(folder / _TOKENIZER, TOKENIZER_LIMIT).get("added_tokens") or ():
                match added:
                    case {"content": content, "id": int(token)} if content == text:
                        return [token]
    raise InputError(
        "model-config-value",
        f"No file in {folder} says which token ends an answer.",
        f'Write its number into generation_config.json there, as {{"eos_token_id": 2}}, or add {SETTINGS}.',
    )


def _context_length(settings: Document) -> int:
    for key in ("max_position_embeddings", "n_positions", "model_max_length"):
        length = settings.get(key)
        if isinstance(length, int) and 0 < length <= _LONGEST_CONTEXT:
            return length
    message = f"No file gives the length of the model's context, so {_ASSUMED_CONTEXT} tokens are assumed."
    events.report(note("convert-context-assumed", message, f"If it differs, correct context_length in {CONFIG_NAME}."))
    return _ASSUMED_CONTEXT
