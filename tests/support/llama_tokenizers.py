"""Small tokenizers of SentencePiece's kind, in each form that transformers saves."""

import json
import string

import tokenizers
from tokenizers import AddedToken, decoders, normalizers, pre_tokenizers

from tests.support.models import edit_json

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_REPLACE = normalizers.Replace(" ", SPACE)
# As transformers 4 saves Llama 2 and Phi-3, and as version 5 saves them and Mistral.
STEPS = {
    "prepend": {"normalizer": normalizers.Sequence([normalizers.Prepend(SPACE), _REPLACE])},
    "first": {"pre_tokenizer": pre_tokenizers.Metaspace(prepend_scheme="first", split=False)},
    "always": {"pre_tokenizer": pre_tokenizers.Metaspace(prepend_scheme="always", split=False)},
}


def write_llama_tokenizer(folder, form):
    merges = [("t", "h"), ("th", "e"), (SPACE, "the"), (SPACE, "a"), (SPACE, SPACE)]
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), SPACE, *string.ascii_letters, "1"]
    vocab = {piece: number for number, piece in enumerate([*pieces, *map("".join, merges)])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True))
    for name, step in STEPS[form].items():
        setattr(tokenizer, name, step)
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    )
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", AddedToken("<|end|>", rstrip=True, normalized=False)])
    tokenizer.add_tokens(["<label>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    edit_json(
        folder / "tokenizer.json", lambda it: it["model"].update(merges=list(map(" ".join, it["model"]["merges"])))
    )
    settings = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return tokenizer
