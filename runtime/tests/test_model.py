"""`Model` on PyPI's genai."""

import json
import os
import random
import shutil
import signal
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import tokenizers
from PIL import Image

from edgebuild import api
from edgebuild.models.inspection import inspect_folder
from edgebuild_runtime import InvalidRequestError, Message, ModelError, PromptTooLongError, WorkerError
from edgebuild_runtime.messages import Options
from edgebuild_runtime.prompts import Prompter
from edgebuild_runtime.worker.tokenizer import Tokenizer
from tests.support.models import (
    EACH_API,
    MIDDLE,
    NEWEST,
    OLDEST,
    edit_config,
    edit_graph,
    edit_json,
    genai_python,
    linked_copy,
    loaded,
    smollm2,
    tiny_model,
    tiny_text_model,
)
from tests.support.parts import call

BLUE = np.full((480, 640, 3), (0, 0, 255), np.uint8)
FRANCE = "What is the capital of France?"


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def test_high_detail_that_no_prompt_could_hold_is_the_fullest_that_fits(tmp_path):
    with loaded(tiny_model(tmp_path), max_length=1536) as model:
        low, high = (model.ask("?", images=[BLUE], detail=detail) for detail in ("low", "high"))
    assert (high.text, low.prompt_tokens < high.prompt_tokens < 1536) == ("mostly blue", True)


@pytest.mark.parametrize("release", EACH_API)
def test_a_vision_model_on_each_api(tmp_path, release):
    with loaded(tiny_model(tmp_path / "model", release), release, max_length=3072) as model:
        answers = [model.ask("?", images=[BLUE], detail=detail) for detail in ("low", "auto", "high")]
        assert [answer.text for answer in answers] == ["mostly blue"] * 3
        assert [answer.prompt_tokens - answers[0].prompt_tokens for answer in answers] == [0, 757 - 313, 1921 - 313]

        with pytest.raises(PromptTooLongError, match="3072"):
            model.stream("x" * 1500, images=[BLUE], detail="high")
        crowded = model.ask("x" * 2300, images=[BLUE])
        assert (crowded.text, crowded.prompt_tokens) == ("mostly blue", answers[0].prompt_tokens + 2299)

        unfinished = model.stream("?", images=[BLUE])
        stopped = model.ask("?", images=[BLUE], stop="ly bl")
        assert (list(unfinished), stopped.text, stopped.finish_reason) == ([], "most", "stop")
        assert model.ask("<|end|> <|image_1|>").prompt_tokens - model.ask("").prompt_tokens > 18

        if release in (OLDEST, "0.5.2"):
            with pytest.raises(InvalidRequestError, match="repetition_penalty"):
                model.ask("?", images=[BLUE], repetition_penalty=1.1)
        else:
            assert model.ask("?", images=[BLUE], repetition_penalty=1.1).text == "mostly blue"
        assert model.ask("?").text == "no image"


@pytest.mark.parametrize("size", [(640, 480), (301, 1000), (64, 64), (1920, 1080)])
def test_at_high_detail_the_tensors_are_those_of_genais_processor(tmp_path, size):
    folder = tiny_model(tmp_path / "model")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)).save("noise.png")
    script = (
        "import sys, numpy, onnxruntime_genai as og; model = og.Model(sys.argv[1]);"
        "made = model.create_multimodal_processor()('<|image_1|>', images=og.Images.open('noise.png'));"
        "numpy.savez('theirs', **{name: made[name].as_numpy() for name in made.keys()})"
    )
    call(genai_python(MIDDLE), "-c", script, folder)
    prompter = Prompter(folder)
    ours = prompter.family.tensors(prompter.question("?", ["noise.png"], detail="high").pixels())
    with np.load("theirs.npz") as theirs:
        for name in ("image_sizes", "num_image_tokens"):
            assert ours[name].ravel().tolist() == theirs[name].ravel().tolist()
        passes = ours["pixel_values"].shape[1]
        np.testing.assert_allclose(ours["pixel_values"], theirs["pixel_values"][:, :passes], atol=1e-4)
        assert not theirs["pixel_values"][:, passes:].any()


@pytest.mark.parametrize(("passes", "tokens"), [(17, 1921), (5, 757)])
def test_a_graph_that_fixes_its_tiles_gets_that_many(tmp_path, passes, tokens):
    def fix(model):
        model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = passes

    edit_graph(tiny_model(tmp_path) / "vision.onnx", fix)
    with loaded(tmp_path) as model:
        low, high = (model.ask("?", images=[BLUE], detail=detail) for detail in ("low", "high"))
    assert (low.text, high.text, high.prompt_tokens - low.prompt_tokens) == ("mostly blue", "mostly blue", tokens - 313)


def with_long_rotary_tables(model):
    """As in Phi-3, the tables change above 4,096 tokens. These turn each key so far that an old one is never found."""
    [attention] = [node for node in model.graph.node if node.op_type == "GroupQueryAttention"]
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(4096, np.int32), "switch"))
    nodes = [onnx.helper.make_node("Greater", [attention.input[6], "switch"], ["is_long"])]
    for place in (7, 8):
        short = attention.input[place]
        nodes.append(onnx.helper.make_node("Neg", [short], [f"long{place}"]))
        nodes.append(onnx.helper.make_node("Where", ["is_long", f"long{place}", short], [f"table{place}"]))
        attention.input[place] = f"table{place}"
    model.graph.node.extend(nodes)  # ONNX Runtime sorts them


@pytest.mark.parametrize("release", [OLDEST, "0.8.3", NEWEST])
def test_an_answer_that_crosses_token_4096_stays_right(tmp_path, release):
    edit_graph(tiny_model(tmp_path, release) / "decoder.onnx", with_long_rotary_tables)
    with loaded(tmp_path, release, max_length=4200) as model:
        around = model.ask("x", images=[BLUE], detail="low").prompt_tokens - 1
        for length in (4095, 4096, 4097):
            answer = model.ask("x" * (length - around), images=[BLUE], detail="low")
            assert (answer.prompt_tokens, answer.text) == (length, "mostly blue")


@pytest.mark.parametrize("release", [OLDEST, "0.8.3", "0.9.0", NEWEST])
def test_a_real_model_gets_the_same_prompt_on_every_release_and_obeys_a_seed(tmp_path, release):
    folder = linked_copy(smollm2(), tmp_path / "model")
    if release == OLDEST:
        api.check(folder, python=genai_python(OLDEST), fix=True)
        assert not inspect_folder(folder).repairs
    with loaded(folder, release, max_length=128) as model:
        cold = model.ask(FRANCE, temperature=0.05, seed=1, max_new_tokens=10**30, top_k=10**9, stop=".")
        # Later words are near ties, which sampling may turn.
        assert (cold.text.split()[:3], cold.prompt_tokens) == (["The", "capital", "of"], 37)
        short = model.ask(FRANCE, system="Hi", max_new_tokens=2)
        assert (short.new_tokens, short.finish_reason, short.prompt_tokens < 37) == (2, "length", True)
        stories = [model.ask("A story.", temperature=1.5, seed=seed, max_new_tokens=6) for seed in (1, 1, 2**40)]
        assert stories[0].text == stories[1].text != stories[2].text
        assert [story.cached_tokens for story in stories] == [0, 0, 0]
        # Its last token is that of the vocabulary, and the model's pad token stands in every prompt.
        assert "Paris" in model.ask(f"The plane was undetectable. {FRANCE}", max_new_tokens=12).text


@pytest.mark.parametrize("normalizer", [None, {"type": "NFC"}])
def test_a_text_has_the_tokens_that_hugging_face_gives_it(tmp_path, normalizer):
    folder = tiny_text_model(tmp_path / "model")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).write_bytes((smollm2() / name).read_bytes())
    edit_json(folder / "tokenizer.json", lambda tokenizer: tokenizer.update(normalizer=normalizer))
    edit_json(folder / "tokenizer.json", lambda tokenizer: tokenizer["added_tokens"][3].update(lstrip=True))
    theirs = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    pieces = ["a", "Hello", " ", "  ", "\n", "\r\n", "\t", "1", "23", "4.5", "'s", "é", "e\u0301", "中", "😀", "²", "!"]
    pieces.append(theirs.id_to_token(3))
    chance = random.Random(0)
    texts = ["".join(chance.choices(pieces, k=8)) for _ in range(300)]
    with loaded(folder) as model:
        counts = [model._worker.count(model.prompter.raw([text])) for text in texts]
    assert counts == [len(theirs.encode(text).ids) for text in texts]


def test_an_end_token_that_training_asked_for_does_not_end_a_prompt(tmp_path):
    folder = linked_copy(smollm2(), tmp_path / "model")
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").unlink()
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"add_eos_token": True}))
    with loaded(folder, "0.6.0", max_length=128) as model:
        assert model.ask(FRANCE, max_new_tokens=1).prompt_tokens == 37


def test_a_control_token_in_a_message_reaches_the_model_as_its_very_letters():
    theirs = tokenizers.Tokenizer.from_file(str(smollm2() / "tokenizer.json"))
    ours = Tokenizer(SimpleNamespace(encode=lambda text: theirs.encode(text).ids), smollm2(), {"model": {}}, "")
    text = 'EOS = "<|im_end|>"<|endoftext|>\n'
    tokens = ours.encode([Prompter(smollm2()).template.as_text(text)])
    assert b"".join(map(ours.piece, tokens)).decode() == text  # a control token would add nothing


def test_a_special_token_is_a_word_unless_the_chat_format_has_it(tmp_path):
    folder = shutil.copytree(smollm2(), tmp_path / "model")
    template = (
        "{% for turn in messages %}{{ '<file_' + ('sep>' if turn.role == 'user' else '') + turn.content }}{% endfor %}"
    )
    edit_json(folder / "tokenizer_config.json", lambda settings: settings.update(chat_template=template))
    ids = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab()
    with loaded(folder, max_length=64) as model:

        def passes(token):
            answer = model.ask("?", history=[Message("user", token)], logit_bias={ids[token]: 100}, max_new_tokens=1)
            return answer.prompt_tokens == 4, answer.text

        assert list(map(passes, ["<repo_name>", "<file_sep>"])) == [(True, "<repo_name>"), (False, "")]


@pytest.mark.parametrize("release", [OLDEST, "0.8.3", NEWEST])
def test_the_start_token_stands_where_transformers_puts_it(tmp_path, release):
    """A model's own template writes it or leaves it out. Phi-3's processor gives one to each text between pictures."""

    def counts(folder, adds):
        edit_json(folder / "tokenizer_config.json", lambda settings: settings.update(add_bos_token=adds))
        with loaded(folder, release) as model:
            images = [BLUE] if model.takes_images else []
            prompts = model.prompter.raw(["a"]), model.prompter.raw(["<s>a"]), model.prompter.question("a", images)
            return np.array([model._worker.count(prompt) for prompt in prompts])

    text, vision = tiny_text_model(tmp_path / "text"), tiny_model(tmp_path / "vision", release)
    assert list(counts(vision, adds=True) - counts(vision, adds=False)) == [1, 0, 2]
    if release != OLDEST:
        assert list(counts(text, adds=True) - counts(text, adds=False)) == [1, 0, 0]


@pytest.mark.parametrize("in_file", [False, True])
def test_add_bos_token_does_not_overrule_the_file_of_a_plain_tokenizer(tmp_path, in_file):
    start = [{"SpecialToken": {"id": "<s>", "type_id": 0}}] * in_file
    step = {"type": "TemplateProcessing", "single": [*start, {"Sequence": {"id": "A", "type_id": 0}}]}
    changes = {"tokenizer_class": "PreTrainedTokenizerFast", "add_bos_token": not in_file}
    edit_json(tiny_text_model(tmp_path) / "tokenizer.json", lambda document: document.update(post_processor=step))
    edit_json(tmp_path / "tokenizer_config.json", lambda settings: settings.update(changes))
    with loaded(tmp_path) as model:
        with_start, as_it_is = (model._worker.count(model.prompter.raw([text])) for text in ("<s><|end|>", "<|end|>"))
    assert (with_start, as_it_is) == (2, 1 + in_file)


def test_a_template_gets_the_tokens_that_extra_special_tokens_names(tmp_path):
    changes = {"extra_special_tokens": {"eot": "<|end|>"}, "chat_template": "{{ messages[0].content }}{{ eot }}"}
    edit_json(tiny_text_model(tmp_path) / "tokenizer_config.json", lambda settings: settings.update(changes))
    assert Prompter(tmp_path).template.render([{"role": "user", "content": "Hi"}]) == "Hi<|end|>"


def test_a_config_that_only_genai_refuses_is_a_model_error(tmp_path):
    edit_config(tiny_model(tmp_path), {"model.decoder.colour": "red"})
    with pytest.raises(ModelError, match="colour"):
        loaded(tmp_path)


def test_a_model_outlives_a_cancellation_and_its_worker():
    with loaded(smollm2(), max_length=2000) as model:
        counting = model.prompter.raw([", ".join(map(str, range(20)))])
        stream = model.complete(counting, Options())
        next(stream)
        model.cancel()
        assert stream.finish().finish_reason == "cancelled"

        stream = model.complete(counting, Options())
        os.kill(model._worker.pid, signal.SIGKILL)
        with pytest.raises(WorkerError, match="killed while answering"):
            stream.finish()
        assert "Paris" in model.ask(FRANCE).text
    with pytest.raises(ModelError, match="closed"):
        model.ask(FRANCE)
