"""Each family of vision models, on PyPI's genai and against genai's own processor."""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from edgebuild_runtime import InvalidRequestError, Message, Model, ModelError, Picture, families
from edgebuild_runtime.client import Worker
from edgebuild_runtime.errors import OneImageError, TooManyImagesError
from edgebuild_runtime.families.phi3v import Phi3Vision
from edgebuild_runtime.folder import read_config
from edgebuild_runtime.graph import Decoder
from edgebuild_runtime.memory import Footprint
from edgebuild_runtime.messages import Options
from edgebuild_runtime.prompts import Prompter
from edgebuild_runtime.trial import red_disc
from tests.support.models import NEWEST, edit_config, edit_graph, edit_json, genai_python, smollm2, tiny_model
from tests.support.parts import call, llama_cpp_source, shared_venv
from tests.support.pictures import BLUE, GREEN, RED
from tests.support.servers import data_url, question, serving
from tests.support.vision_models import LAYOUTS, PROCESSOR, vision_model

JETPACK_6, WITH_ADAPTERS = "0.15.2", "0.8.3"
KINDS = [kind for kind in LAYOUTS if kind != "fara"]
WIDE, TALL = Image.new("RGB", (640, 480), RED), Image.new("RGB", (300, 500), BLUE)
SIZES = st.tuples(st.integers(1, 9000), st.integers(1, 9000))


def python_with(release):
    if release in (NEWEST, WITH_ADAPTERS):
        return genai_python(release)
    return shared_venv(f"onnxruntime-genai=={release}", "onnxruntime==1.23.2", "numpy", deps=False)


def loaded(folder, release=JETPACK_6, max_length=3072):
    return Model(folder, worker=Worker(str(python_with(release))), max_length=max_length)


def ask(model, prompt="?", **options):
    return model.ask(prompt, max_new_tokens=3, **options)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Read-only."""
    root = tmp_path_factory.mktemp("families")
    return {kind: vision_model(root / kind, kind) for kind in LAYOUTS} | {"phi3v": tiny_model(root / "phi3v")}


@pytest.fixture(scope="module")
def prompters(folders):
    return {kind: Prompter(folder) for kind, folder in folders.items()}


@pytest.fixture
def copy(folders, tmp_path):
    return lambda kind, name="model": Path(shutil.copytree(folders[kind], tmp_path / name))


def set_step(folder, kind, step, **attributes):
    def change(config):
        for each in config["processor"]["transforms"]:
            if each["operation"]["type"] == step:
                each["operation"]["attrs"].update(attributes)

    edit_json(folder / LAYOUTS[kind].processor, change)
    return folder


@pytest.mark.parametrize(
    ("kind", "low", "high"),
    [
        ("qwen2_5_vl", 240, 851),
        ("fara", 240, 851),
        ("qwen3_vl", 240, 640),
        ("gemma3", 256, 256),
        ("gemma4", 60, 1092),
        ("mistral3", 252, 874),
        ("phi4mm", 443, 1743),
    ],
)
def test_each_names_a_colour_through_serve(folders, kind, low, high):
    python = python_with(WITH_ADAPTERS if kind == "phi4mm" else JETPACK_6)
    with serving(python, folders[kind], "--max-length", "2560") as server:
        replies = [
            server.ask(question(data_url(colour, (1024, 640)), detail=detail), max_tokens=3)
            for colour, detail in ((GREEN, "low"), (BLUE, "high"))
        ]
        assert [reply.choices[0].message.content for reply in replies] == ["mostly green", "mostly blue"]
        assert replies[1].usage.prompt_tokens - replies[0].usage.prompt_tokens == high - low
        assert server.answer(question(), max_tokens=3) == "no image"


@pytest.mark.parametrize(
    ("kind", "release"),
    [
        *((kind, release) for kind in KINDS if kind != "phi4mm" for release in (JETPACK_6, NEWEST)),
        ("gemma3", WITH_ADAPTERS),
        ("phi4mm", WITH_ADAPTERS),
    ],
)
def test_pictures_keep_their_order_and_later_tokens_their_positions(tmp_path, prompters, kind, release):
    family = prompters[kind].family
    views = [family.views(picture.size, "low")[0] for picture in (WIDE, TALL)]
    is_alone = (kind, release) == ("gemma4", JETPACK_6)
    # In Qwen, a picture moves the position on by its longer side.
    lag = sum(view.tokens - max(view.size) // family.cell for view in views) if "qwen" in kind else 0
    folder = vision_model(tmp_path, kind, dtype="float16" if release == NEWEST else "float32", lag=lag)
    with loaded(folder, release) as model:
        pictures = [Picture(WIDE, "low"), Picture(TALL, "low")]
        if is_alone:
            with pytest.raises(OneImageError, match=r"0\.18"):
                ask(model, pictures)
        else:
            assert ask(model, pictures[::-1]).text == "mostly red"

        # The text takes further passes, and the conversation then goes on in the same KV cache.
        long = [*pictures[is_alone:], "x" * (1200 if release != WITH_ADAPTERS else 1)]
        first = ask(model, long)
        second = ask(model, history=[Message("user", long), Message("assistant", f" {first.text}")])
        assert (first.text, second.text) == ("mostly blue", "mostly blue")
        assert second.cached_tokens == (first.prompt_tokens + 2 if release != WITH_ADAPTERS else 0)

        model._worker.try_processor(red_disc())
        if kind != "phi4mm":  # whose logits are not pruned
            heaviest = model.complete(model.prompter.heaviest(), Options(1)).finish()
            assert heaviest.prompt_tokens > family.low_tokens


@pytest.mark.parametrize("error", [0, 1])
def test_qwen_gets_its_positions_though_its_config_lacks_the_tokens(tmp_path, error):
    vision_model(tmp_path, "qwen3_vl", lag=20 * 15 - 20 + error)
    edit_config(tmp_path, dict.fromkeys(f"model.{name}_token_id" for name in ("image", "video", "vision_start")))
    with loaded(tmp_path) as model:
        assert (ask(model, "x" * 1200, images=[WIDE]).text == "mostly red") is (error == 0)


def test_phi4mm_is_refused_where_genai_would_leave_out_its_adapter(folders, monkeypatch):
    with pytest.raises(ModelError, match=r">=0\.7,<0\.9.*adapter"):
        loaded(folders["phi4mm"], NEWEST)
    monkeypatch.setattr(families.by_type()["phi4mm"], "needs", ())
    with loaded(folders["phi4mm"], NEWEST) as model:
        assert ask(model, images=[WIDE], detail="low").text == "mostly unreadable"


class TestAgainstGenaisProcessor:
    def processed(self, jobs):
        Path("jobs.json").write_text(json.dumps(jobs, default=str))
        return [json.loads(line) for line in call(genai_python(NEWEST), PROCESSOR, "jobs.json").splitlines()]

    def told(self, folder, kind, detail):
        """The model, with a processor's config that asks for this detail."""
        if "qwen" in kind:
            cells, side = {"low": 256, "high": 2048}[detail], 32 if kind == "qwen3_vl" else 28
            return set_step(folder, kind, "Resize", max_pixels=cells * side**2)
        if kind == "mistral3":
            # It would swap red and blue.
            edit_json(folder / "processor_config.json", lambda config: config["processor"]["transforms"].pop(1))
            return set_step(folder, kind, "Resize", max_pixels=256 * 28**2 if detail == "low" else 1540**2)
        if kind == "gemma4":
            return set_step(folder, kind, "Gemma4ImageTransform", max_soft_tokens=70 if detail == "low" else 1120)
        if kind == "phi4mm":
            return set_step(folder, kind, "Phi4VisionDynamicPreprocess", dynamic_hd=1 if detail == "low" else 36)
        return set_step(folder, kind, "Resize", interpolation="LINEAR")  # as in transformers

    @pytest.mark.parametrize("kind", KINDS)
    def test_the_tokens_and_the_tensors(self, copy, prompters, kind):
        prompter, chance, jobs, prompts = prompters[kind], random.Random(kind), [], []
        for detail, count in (("low", 8), ("high", 4)):
            folder = self.told(copy(kind, detail), kind, detail)
            for index in range(1 if kind == "gemma3" else count):
                # Past 1,540 pixels, genai gives Mistral a longer side than its encoder takes.
                size = [chance.randint(60, 1540 if kind == "mistral3" else 2400 if index else 700) for _ in "xy"]
                levels = np.random.default_rng(index).integers(64, 192, (*size[::-1], 3), np.uint8)
                name = f"{detail}{index}.png"
                Image.fromarray(levels * (index == 0)).save(name, compress_level=0)
                jobs.append([folder, f"a\n{prompter.family.processor_prompt()}b", [name], not index and detail])
                prompts.append(prompter.raw(["a\n", Picture(name, detail), "b"]))

        tokenizer = tokenizers.Tokenizer.from_file(str(prompter.folder / "tokenizer.json"))
        for prompt, theirs, (*_, saved) in zip(prompts, self.processed(jobs), jobs, strict=True):
            [text] = prompt.segments()
            if kind == "gemma4":  # transformers has no such lines
                text = text.replace("<|image>", "\n\n<|image>").replace("<image|>", "<image|>\n\n")
            assert tokenizer.encode(text).ids == theirs
            if saved:
                with np.load(f"{saved}.npz") as tensors:
                    for role, ours in prompter.family.tensors(prompt.pixels()).items():
                        expected = tensors[prompter.family.name_of("vision", "inputs", role)].squeeze()
                        # Two levels of a byte, since Pillow may scale the rows first and genai the columns.
                        np.testing.assert_allclose(ours.squeeze(), expected, atol=0.008 if kind == "gemma4" else 0.031)


@pytest.mark.parametrize("kind", [*KINDS, "phi3v"])
class TestCosts:
    @settings(max_examples=40)
    @given(SIZES)
    def test_detail_decides(self, prompters, kind, size):
        family = prompters[kind].family
        [low], auto, high = (family.views(size, detail) for detail in ("low", "auto", "high"))
        assert low.tokens <= family.low_tokens
        assert auto[-1].tokens == low.tokens
        assert all(view.tokens <= high[0].tokens <= family.high_tokens for view in auto)
        for view in auto[:-1]:
            assert max(view.size) <= max(size) + 16  # to the nearest cell

    @settings(max_examples=20)
    @given(SIZES)
    def test_the_warm_up_is_within_the_estimate_and_rules_out_no_single_picture(self, prompters, kind, size):
        family = prompters[kind].family
        for length, detail in ((1024, "low"), (12288, "high")):
            assert family.activations(family.heaviest(length)) <= family.encoder_bytes(length, is_fused=True)
            assert family.has_room_for(family.views(size, detail)[:1], length)


def test_no_more_pictures_are_taken_than_the_estimate_counts(folders):
    prompter = Prompter(folders["gemma3"])
    prompter.max_length = 3072
    prompter.raw([Picture(TALL)] * 3)
    with pytest.raises(TooManyImagesError, match="no memory"):
        prompter.raw([Picture(TALL)] * 4)


def test_an_encoder_that_keeps_its_scores_gets_smaller_pictures(copy, prompters):
    folder = copy("qwen3_vl")
    softmax = onnx.helper.make_node("Softmax", ["pixel_values"], ["scores"])
    edit_graph(folder / "vision.onnx", lambda model: model.graph.node.append(softmax))
    frame = [Picture(Image.new("L", (1920, 1080)), "high")]
    assert [each.raw(frame).views[0][0].tokens for each in (prompters["qwen3_vl"], Prompter(folder))] == [2040, 700]


@pytest.mark.parametrize(
    ("kind", "weights_mb", "layers", "kv_size", "hidden_size", "vocab_size", "lengths"),
    [
        ("qwen3_vl", 2314, 28, 1024, 2048, 151936, [4864, 1536]),
        ("qwen3_vl", 3800, 36, 1024, 2560, 151936, [2048, 256]),
        ("qwen2_5_vl", 3550, 36, 256, 2048, 151936, [3328, 768]),
        ("gemma3", 4100, 34, 1024, 2560, 262208, [1536, 0]),
    ],
)
def test_what_fits_8_gb_with_pruned_logits_and_without(
    kind, weights_mb, layers, kv_size, hidden_size, vocab_size, lengths
):
    sizes = weights_mb * 2**20, 4 * layers * kv_size, 2 * layers, vocab_size, hidden_size, 32768
    footprint = Footprint(kind, *sizes, shares_buffer=True, is_prunable=True, is_fused=True)
    assert [footprint.cautious_length(7620, on_cuda=True, genai=genai) for genai in (JETPACK_6, "0.14.0")] == lengths


def test_the_estimate_reads_the_graphs_wherever_they_lie(prompters):
    prompter = prompters["gemma4"]
    footprint = Footprint.of(prompter.folder, prompter.config, prompter.family, on_cuda=True)
    assert footprint.weight_bytes == sum(file.stat().st_size for file in prompter.folder.glob("*/*"))
    assert (footprint.is_prunable, footprint.is_fused) == (True, True)


class TestPruning:
    def test_a_real_decoder_gives_the_same_last_logits(self, tmp_path):
        (tmp_path / "pruned.onnx").write_bytes(Decoder(smollm2(), read_config(smollm2())).pruned())
        (tmp_path / "model.onnx.data").symlink_to(smollm2() / "model.onnx.data")
        script = """
import sys, numpy as np, onnxruntime as ort
feed = {"input_ids": np.array([[5, 600, 70]]), "attention_mask": np.ones((1, 3), np.int64)}
sessions = [ort.InferenceSession(path) for path in sys.argv[1:]]
feed |= {port.name: np.zeros((1, 3, 0, 64), np.float32) for port in sessions[0].get_inputs() if "past" in port.name}
whole, last = (session.run(["logits"], feed)[0] for session in sessions)
print(last.shape, abs(whole[:, -1:] - last).max() < 1e-3)
"""
        printed = call(python_with(JETPACK_6), "-c", script, smollm2() / "model.onnx", "pruned.onnx")
        assert printed.strip() == "(1, 1, 49152) True"

    def test_a_pruned_export_is_taken_as_it_is(self, copy):
        folder = copy("gemma4")
        decoder = Decoder(folder, read_config(folder))
        decoder.path.write_bytes(decoder.pruned())
        assert Decoder(folder, read_config(folder)).is_pruned
        with loaded(folder) as model:
            assert ask(model, images=[TALL]).text == "mostly blue"

    @pytest.mark.parametrize("node", [("CumSum", ["raw", "const_0"]), ("Add", ["raw", "attention"])])
    def test_logits_that_may_depend_on_other_tokens_are_left_alone(self, copy, node):
        def change(model):
            model.graph.node[-1].output[0] = "raw"
            model.graph.node.append(onnx.helper.make_node(*node, ["logits"]))

        folder = copy("qwen3_vl")
        edit_graph(folder / "text.onnx", change)
        assert not Decoder(folder, read_config(folder)).is_prunable


class TestTemplates:
    CONVERSATION = (
        Message("system", "S"),
        Message("user", "A", [WIDE]),
        Message("assistant", "B"),
        Message("user", "C"),
    )
    QWEN = (
        "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\n",
        "A<|im_end|>\n<|im_start|>assistant\nB<|im_end|>\n<|im_start|>user\nC<|im_end|>\n<|im_start|>assistant\n",
    )
    MISTRAL = ("<s>[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]", "A[/INST]B</s>[INST]C[/INST]")
    GEMMA_4 = (
        "<bos><|turn>system\nS<turn|>\n<|turn>user\n",
        "A<turn|>\n<|turn>model\nB<turn|>\n<|turn>user\nC<turn|>\n",
    )

    @pytest.mark.parametrize(
        ("kind", "name", "expected"),
        [
            ("qwen2_5_vl", None, QWEN),
            ("qwen2_5_vl", "Qwen-Qwen2.5-7B-Instruct", QWEN),  # it knows no pictures
            ("qwen3_vl", "Qwen3.5-4B", (QWEN[0], QWEN[1] + "<think>\n")),
            ("mistral3", None, MISTRAL),
            ("mistral3", "Mistral-Small-3.2-24B-Instruct-2506", MISTRAL),
            ("mistral3", "mistralai-Ministral-3-14B-Reasoning-2512", MISTRAL),
            ("gemma4", None, (GEMMA_4[0], GEMMA_4[1] + "<|turn>model\n")),
            # It takes parts, but not from the system.
            (
                "gemma4",
                "google-gemma-4-31B-it",
                (GEMMA_4[0], GEMMA_4[1] + "<|turn>model\n<|channel>thought\n<channel|>"),
            ),
            (
                "gemma3",
                None,
                (
                    "<bos><start_of_turn>user\nS\n\n",
                    (
                        "A<end_of_turn>\n<start_of_turn>model\nB<end_of_turn>\n"
                        "<start_of_turn>user\nC<end_of_turn>\n<start_of_turn>model\n"
                    ),
                ),
            ),
            (
                "phi4mm",
                None,
                ("<|system|>S<|end|><|user|>", "A<|end|><|assistant|>B<|end|><|user|>C<|end|><|assistant|>"),
            ),
        ],
    )
    def test_real_templates_and_none(self, copy, kind, name, expected):
        folder = copy(kind)
        if name:
            shutil.copy(llama_cpp_source() / f"models/templates/{name}.jinja", folder / "chat_template.jinja")
        assert tuple(Prompter(folder).chat(self.CONVERSATION).texts) == expected

    def test_the_processors_template_comes_before_the_tokenizers(self, copy):
        folder = copy("mistral3")
        parts = "{% for m in messages %}{% for p in m.content %}({{ p.text or '[IMG]' }}){% endfor %}{% endfor %}"
        edit_json(folder / "tokenizer_config.json", lambda settings: settings.update(chat_template="text only"))
        (folder / "chat_template.json").write_text(json.dumps({"chat_template": parts}))
        assert Prompter(folder).chat(self.CONVERSATION).texts == ["(S)(", ")(A)(B)(C)"]

    @pytest.mark.parametrize("kind", KINDS)
    def test_no_text_stands_for_a_picture(self, prompters, kind):
        prompter = prompters[kind]
        [text] = prompter.chat([Message("user", prompter.family.tag + prompter.family.token)]).segments()
        assert prompter.family.token not in text
        with pytest.raises(InvalidRequestError, match="cannot have"):
            prompter.raw([prompter.family.token])


@pytest.mark.parametrize(
    ("kind", "spoil", "cause"),
    [
        ("gemma3", lambda folder: edit_config(folder, {"model.vision": None}), "needs a graph in model.vision"),
        ("gemma3", lambda folder: set_step(folder, "gemma3", "Resize", width=448), "896, 448"),
        ("phi4mm", lambda folder: edit_config(folder, {"model.speech": None}), "needs a graph in model.speech"),
        ("fara", lambda folder: edit_config(folder, {"model.type": "lfm2_vl"}), "does not know.*lfm2_vl.*gemma3, "),
        ("fara", lambda folder: (folder / "processor_config.json").write_text("{}"), "genai's processor"),
        ("fara", lambda folder: set_step(folder, "fara", "Resize", patch_size=0), "patch_size must be"),
        ("fara", lambda folder: set_step(folder, "fara", "Resize", patch_size=16), "1176"),
        ("fara", lambda folder: set_step(folder, "fara", "Normalize", std=[1, 0, 1]), "deviations"),
        ("fara", lambda folder: retyped(folder / "vision.onnx", elem_type=onnx.TensorProto.BFLOAT16), "float16 export"),
        ("fara", lambda folder: retyped(folder / "vision.onnx", shape={"dim": [{"dim_value": 748}]}), "one size only"),
    ],
    ids=range(10),
)
def test_a_folder_that_cannot_work_is_refused_with_its_cause(copy, kind, spoil, cause):
    folder = copy(kind)
    spoil(folder)
    with pytest.raises(ModelError, match=cause):
        Prompter(folder)


def retyped(path, **fields):
    def change(model):
        tensor = model.graph.input[0].type.tensor_type
        for name in fields:
            tensor.ClearField(name)
        tensor.MergeFrom(onnx.TypeProto.Tensor(**fields))

    edit_graph(path, change)


def test_a_family_can_know_its_folder_by_more_than_the_type(copy, folders, monkeypatch):
    class Guest(Phi3Vision):
        types = ("guest",)

        @classmethod
        def recognises(cls, folder, config):
            return (folder / "guest").exists()

    monkeypatch.setitem(families.by_type(), "guest", Guest)
    folder = copy("phi3v")
    (folder / "guest").touch()
    config = read_config(folder)
    assert [families.find(each, config) for each in (folder, folders["phi3v"])] == [Guest, Phi3Vision]
    assert Footprint.of(folder, config, Guest(folder, config), on_cuda=True).family is Guest


def test_a_familys_facts_need_no_model_and_no_library():
    script = """
import sys
sys.modules.update(numpy=None, PIL=None, jinja2=None)
from edgebuild_runtime import families, memory
for name, family in families.by_type().items():
    assert family.low_tokens <= family.high_tokens and family.encoder_bytes(1024, is_fused=True) > 0
    assert [need.package for need in family.needs] == ["genai", "onnxruntime"] and "decoder" in family.stages()
    print(name)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert set(printed.split()) >= {*LAYOUTS, "phi3v"}
