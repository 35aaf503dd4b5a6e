"""SmolVLM with its real weights, from `convert` and by its name in the catalogue."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from edgebuild import api
from edgebuild.core.cache import Cache
from edgebuild.models.catalogue import catalogue
from edgebuild.models.conversion import smolvlm as conversion
from edgebuild.models.conversion.checkpoint import find_checkpoint
from edgebuild.models.inspection import inspect_folder
from edgebuild_runtime import Message
from edgebuild_runtime.families.levels import Levels
from edgebuild_runtime.prompts import Prompter
from tests.support import parts
from tests.support.checkpoints import saved_by_transformers_5
from tests.support.cli import edgebuild
from tests.support.models import (
    CONVERTER_CACHE,
    NEWEST,
    SMOLVLM,
    edit_json,
    failure_of,
    genai_python,
    loaded,
    smolvlm,
)
from tests.support.pictures import BLUE, RED, cat_photograph

QUESTION = "What animal is this?"
SMALL_BOARD = "orin-nano-4gb-jp6.2"


def names_a_cat(text):
    return re.search(r"\bcat\b", text, re.IGNORECASE)


@pytest.fixture
def cache_with_downloads(tmp_path):
    """The test's own cache, which has the weights and the converters but no model."""
    smolvlm()
    for area in ("weights", "converters"):
        link = Cache.default().entry(area, "any").parent
        link.rmdir()
        link.symlink_to(Cache(CONVERTER_CACHE).managed / area)


def test_convert_holds_it_against_transformers():
    result = json.loads((smolvlm().parent / "convert.json").read_text())
    assert 0.01 < result["comparison"]["logits"] < 0.08  # 8 bits leave a trace
    assert [finding["code"] for finding in result["findings"]] == ["convert-tokens-differ"]  # before a digit
    assert 0 < result["comparison"]["tokens"] < 0.01
    assert "red" in result["results"][0]["text"].lower()


def test_no_two_products_overflow_16_bits_on_a_cpu_without_vnni():
    graph = onnx.load(smolvlm() / "decoder.onnx").graph
    used = {node.input[1] for node in graph.node if node.op_type == "MatMulIntegerToFloat"}
    matrices = (onnx.numpy_helper.to_array(weight) for weight in graph.initializer if weight.name in used)
    assert max(abs(matrix[::2].astype("int16") + matrix[1::2]).max() for matrix in matrices) <= (2**15 - 1) // 255


# The lengths are those that transformers' processor gives.
@pytest.mark.parametrize(("release", "detail", "length"), [("0.9.0", "low", 80), (NEWEST, "high", 875)])
def test_it_knows_a_cat(release, detail, length):
    with loaded(smolvlm(), release) as model:
        answer = model.ask(QUESTION, images=[cat_photograph()], detail=detail)
        assert (bool(names_a_cat(answer.text)), answer.prompt_tokens, answer.finish_reason) == (True, length, "end")
        assert "Paris" in model.ask("What is the capital of France?", max_new_tokens=12).text


@pytest.mark.parametrize(
    ("size", "detail", "grid", "tokens"),
    [
        ((1920, 1080), "low", (1, 1), 64),
        ((640, 480), "auto", (1, 1), 64),
        ((1920, 1080), "auto", (3, 2), 462),
        ((300, 1000), "high", (2, 4), 596),
        ((1000, 251), "high", (4, 2), 594),
        ((3000, 20), "high", (4, 1), 329),
        ((64, 64), "high", (4, 4), 1124),
    ],
)
def test_a_picture_is_tiled_as_transformers_does(size, detail, grid, tokens):
    [(view, *_)] = Prompter(smolvlm()).question("?", [Image.new("RGB", size)], detail=detail).views
    assert (view.size, view.tokens) == ((512 * grid[0], 512 * grid[1]), tokens)


def test_tiles_come_row_by_row_and_before_the_whole_picture():
    picture, prompter = Image.new("RGB", (1024, 1024), BLUE), Prompter(smolvlm())
    picture.paste(RED, (512, 0, 1024, 512))
    prompt = prompter.question("?", [picture, Image.new("RGB", (8, 8), RED)])
    tensors = prompter.family.tensors(prompt.pixels())
    redness = (tensors["pixel_values"][:, 0] > 0).mean(axis=(1, 2))
    assert np.allclose(redness, [0, 1, 0, 0, 0.25, 1], atol=0.01)
    marks = ["row_1_col_1", "row_1_col_2", "row_2_col_1", "row_2_col_2", "global-img", "global-img"]
    assert re.findall(r"<([\w-]+)>(?:<image>){64}", prompt.segments()[0]) == marks
    assert tensors["num_image_tokens"].tolist() == [6 * 64]


def test_the_texts_of_a_message_stay_apart_and_it_may_have_none():
    [text] = Prompter(smolvlm()).chat([Message("assistant", []), Message("user", ["What is 1", "2?"])]).texts
    assert "User: What is 1\n2?<end_of_utterance>" in text


def test_setup_goes_from_the_name_to_a_right_answer(cache_with_downloads, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    [answer] = edgebuild("setup", "--model", "smolvlm", "--python", parts.python()).json["results"]
    assert "red" in answer["text"].lower()
    run = edgebuild("run", "--offline", "--image", cat_photograph(), "--prompt", QUESTION)
    assert names_a_cat(run.json["results"][0]["text"])
    assert edgebuild("check", "--model", "smolvlm", "--offline").codes == []
    assert "model-not-pulled" in edgebuild("check", "--model", "smolvlm", "--target", SMALL_BOARD).codes


def test_the_catalogue_says_what_the_conversions_are(cache_with_downloads):
    for_cuda = Path(edgebuild("pull", "--model", "smolvlm", "--target", SMALL_BOARD).json["model"]["path"])
    for provider, folder in {"cpu": smolvlm(), "cuda": for_cuda}.items():
        real, listed = inspect_folder(folder), catalogue()["smolvlm"].survey(provider)
        assert replace(real.footprint, weight_bytes=listed.footprint.weight_bytes, is_fused=False) == listed.footprint
        assert real.footprint.weight_bytes == pytest.approx(listed.footprint.weight_bytes, rel=0.02)
        assert real.kernels.full_head_sizes == listed.kernels.full_head_sizes == ()


def test_its_id_leads_to_convert(cache_with_downloads):
    refusal = edgebuild("check", "--model", SMOLVLM, expect=3).finding("model-not-genai")
    assert f"edgebuild convert --model {SMOLVLM}" in refusal["fix"]


class TestAnotherShape:
    @pytest.fixture
    def weights(self, tmp_path, monkeypatch):
        monkeypatch.setenv("EDGEBUILD_CACHE", str(CONVERTER_CACHE))
        return shutil.copytree(saved_by_transformers_5("smolvlm"), tmp_path / "weights")

    def options(self, weights):
        return api.ConvertOptions(model=str(weights), target=SMALL_BOARD, python=str(genai_python(NEWEST)))

    def test_it_agrees_with_transformers_in_float16_and_keeps_its_filter_and_its_privacy(self, weights):
        edit_json(weights / "processor_config.json", lambda settings: settings["image_processor"].update(resample=3))
        weights.chmod(0o700)
        result = api.convert(self.options(weights))
        assert (result.model.path.name, result.comparison.logits < 0.02) == ("weights-float16-cuda", True)
        assert Prompter(result.model.path).family.resampling == "BICUBIC"
        assert {path.stat().st_mode & 0o777 for path in result.model.path.iterdir()} == {0o600}

    def test_each_setting_of_its_processor_is_followed_named_or_refused(self, weights, tmp_path):
        def written(**changes):
            stated = {"size": {"longest_edge": 180}, "do_resize": True, "do_pad": True, "crop_size": None, **changes}
            (weights / "processor_config.json").write_text(json.dumps({"image_processor": stated}))
            checkpoint = find_checkpoint(str(weights), api.Cache(tmp_path), with_code=False)
            with api.listening(api.Recorder()) as heard:
                made = conversion._processor(checkpoint, conversion._settings(checkpoint).picture)
            levels = Levels(*made["processor"]["transforms"][1]["operation"]["attrs"].values())
            return levels.of_floats(np.array([0, 255]))[0, 0].round(3).tolist(), [
                each.message for each in heard.findings
            ]

        assert written() == ([-1, 1], [])
        assert written(do_normalize=False) == ([0, 1], [])
        assert written(do_rescale=False) == ([-1, 509], [])
        assert written(rescale_factor=2 / 255, do_normalize=False) == ([0, 2], [])
        assert written(do_resize=False, do_center_crop=True)[1][0].endswith(": do_center_crop, do_resize.")
        assert failure_of(written, max_image_size={"longest_edge": 7}) == (3, "convert-architecture")

    def test_a_wrong_graph_is_not_kept(self, weights, tmp_path, monkeypatch):
        monkeypatch.setattr(conversion, "with_older_rope_keys", lambda settings: settings | {"rope_theta": 50})
        assert failure_of(api.convert, self.options(weights))[1] == "convert-mismatch"
        assert not (tmp_path / "weights-float16-cuda").exists()

    @pytest.mark.parametrize(
        ("change", "code"),
        [
            ({"hidden_act": "relu"}, "convert-architecture"),
            ({"rope_parameters": {"rope_type": "linear", "factor": 2}}, "convert-architecture"),
            ({"num_hidden_layers": 3}, "convert-no-weights"),
        ],
    )
    def test_what_the_graphs_cannot_do_is_refused(self, weights, change, code):
        edit_json(weights / "config.json", lambda settings: settings["text_config"].update(change))
        assert failure_of(api.convert, self.options(weights))[1] == code
