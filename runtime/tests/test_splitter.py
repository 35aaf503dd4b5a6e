"""Spaces beside added tokens, and digits, on PyPI's genai, held against the `tokenizers` library."""

import json
import os
import random
from pathlib import Path

import pytest
import tokenizers

import edgebuild_runtime
from tests.support.llama_tokenizers import STEPS, write_llama_tokenizer
from tests.support.models import NEWEST, OLDEST, edit_config, genai_python, smollm2, tiny_text_model
from tests.support.parts import call

_ENCODE = """
import json, pathlib, sys, onnxruntime_genai as og
from edgebuild_runtime.worker.tokenizer import Tokenizer
folder = pathlib.Path(sys.argv[1])
config = json.loads((folder / "genai_config.json").read_text())
ours = Tokenizer(og.Tokenizer(og.Model(str(folder))), folder, config, "")
print(json.dumps([ours.encode([text]) for text in json.load(sys.stdin)]))
"""


@pytest.mark.parametrize("release", [OLDEST, "0.8.3", NEWEST])
@pytest.mark.parametrize("form", STEPS)
def test_a_prompt_has_the_tokens_of_its_tokenizer(form, release, tmp_path):
    folder = tiny_text_model(tmp_path)
    theirs = write_llama_tokenizer(folder, form)
    edit_config(folder, {"model.bos_token_id": 1})
    compare(folder, release, theirs, ["a", "the", " the", " ", "\n", "1", "!", "<s>", "</s>", "<|end|>", " <label>"])


@pytest.mark.parametrize("release", ["0.9.0", NEWEST])
def test_digits_of_any_script_stand_alone_where_the_tokenizer_says_so(release):
    theirs = tokenizers.Tokenizer.from_file(str(smollm2() / "tokenizer.json"))
    compare(smollm2(), release, theirs, ["a", " ", "  ", "\n\n", "1", "23", ".", "é", *"\u00b2\u00bd\u0663\u2167"])


def compare(folder, release, theirs, pieces):
    chance = random.Random(0)
    texts = ["".join(chance.choices(pieces, k=chance.randint(1, 7))) for _ in range(300)]

    variables = os.environ | {"PYTHONPATH": str(Path(edgebuild_runtime.__file__).parents[1])}
    ours = json.loads(call(genai_python(release), "-c", _ENCODE, folder, input=json.dumps(texts), env=variables))
    assert dict(zip(texts, ours, strict=True)) == {text: theirs.encode(text).ids for text in texts}
