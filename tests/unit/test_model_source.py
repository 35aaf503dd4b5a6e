"""What `--model` names, and what is known of it before a download."""

import dataclasses
import shutil
from pathlib import Path

import msgspec
import pytest

from edgebuild.core.cache import Cache
from edgebuild.core.errors import InputError, RefusalError
from edgebuild.models import store
from edgebuild.models.catalogue import catalogue
from edgebuild.models.config import read_config
from edgebuild.models.graph import Use, read_graph
from edgebuild.models.hub import name_within, suitable
from edgebuild.models.memory import memory_findings
from edgebuild.models.obtain import model_needs, self_test_model
from edgebuild.models.source import HubModel, local_folder
from edgebuild.targets.named import load_target
from tests.support.models import tiny_model

FORMATS = Path(__file__).parents[1] / "data/formats"
GIB = 2**30


@pytest.fixture
def cache():
    return Cache.default(offline=True)


class TestNames:
    def test_a_folder_or_its_config(self, tmp_path):
        model = tiny_model(tmp_path / "my model")
        assert local_folder("my model") == local_folder("my model/genai_config.json") == model

    def test_a_clone_of_a_repository_lists_its_variants(self, tmp_path):
        tiny_model(tmp_path / "clone/gpu/int4")
        with pytest.raises(InputError, match="clone/gpu/int4"):
            local_folder("clone")

    def test_a_folder_of_pytorch_weights_gets_the_builders_command(self, tmp_path):
        (tmp_path / "my model").mkdir()
        (tmp_path / "my model/model.safetensors").touch()
        with pytest.raises(RefusalError) as raised:
            local_folder("my model")
        assert raised.value.findings[0].fix.endswith(f"\nedgebuild convert --model '{tmp_path}/my model'")

    def test_a_graph_inside_a_model_gets_its_folder(self, tmp_path):
        model = tiny_model(tmp_path / "model")
        with pytest.raises(InputError) as raised:
            local_folder("model/decoder.onnx")
        assert raised.value.findings[0].fix == f"Give --model its folder, {model}."

    def test_an_empty_folder_does_not_hide_a_catalogue_name(self, tmp_path):
        (tmp_path / "phi-3-mini").mkdir()
        assert local_folder("phi-3-mini") is None

    @pytest.mark.parametrize("name", ["phi3-vision", "../a", "a/b/c", "a/..", "x" * 5000, "~nobody-here/a"], ids=len)
    def test_anything_else_is_refused_with_the_catalogue(self, name):
        assert local_folder(name) is None
        with pytest.raises(InputError) as raised:
            HubModel.named(name, "cuda", None)
        assert "phi-3-vision" in raised.value.findings[0].fix


class TestVariants:
    ALL = ("cpu_and_mobile/cpu-int4", "cuda/cuda-fp16", "cuda/cuda-int4", "directml/directml-int4")

    @pytest.mark.parametrize(
        ("wanted", "provider", "expected"),
        [
            (None, "cuda", ["cuda/cuda-int4"]),
            (None, "cpu", ["cpu_and_mobile/cpu-int4"]),
            ("cpu", "cuda", ["cpu_and_mobile/cpu-int4"]),
            ("cuda-fp16", "cpu", ["cuda/cuda-fp16"]),
            ("./cuda/cuda-fp16/", "cpu", ["cuda/cuda-fp16"]),
            ("fp8", "cuda", []),
        ],
    )
    def test_the_choice(self, wanted, provider, expected):
        assert suitable(self.ALL, wanted, provider) == expected

    def test_a_variant_at_the_top_leaves_out_inner_ones_and_pytorch_weights(self):
        paths = ["model.onnx", "data/0.bin", "fp16/model.onnx", "model.safetensors", "pytorch_model-1.bin"]
        assert [name_within(".", path, [".", "fp16"]) for path in paths] == [*paths[:2], None, None, None]


class TestMemory:
    PHI3 = catalogue()["phi-3-vision"].survey("cuda").footprint

    def judged(self, memory_gib, max_length=None):
        target = msgspec.structs.replace(load_target("orin-jp6.2"), memory_mb=memory_gib * 1024, swap_mb=0)
        return [(finding.severity, finding.code) for finding in memory_findings(self.PHI3, target, max_length)]

    def test_phi3s_cache_takes_48_gib_at_its_default_length(self):
        assert self.PHI3.bytes_at(self.PHI3.context_length) - self.PHI3.weight_bytes == 48 * GIB

    @pytest.mark.parametrize(
        ("memory_gib", "max_length", "expected"),
        [
            (8, 2816, []),
            (8, None, []),
            (4, None, [("error", "model-memory")]),
            (8, 8192, [("warning", "model-memory")]),
            (8, 131072, [("error", "model-memory")]),
            (2, None, [("error", "model-memory")]),
            (128, 131073, [("error", "model-max-length")]),
        ],
    )
    def test_only_what_cannot_fit_is_refused(self, memory_gib, max_length, expected):
        assert self.judged(memory_gib, max_length) == expected

    def rounding(self, footprint, genai):
        return footprint.terms(3072, 7620, on_cuda=True, genai=genai)["the arenas' rounding"] // 2**20

    def test_the_arena_that_no_option_reaches_is_counted(self):
        assert [self.rounding(self.PHI3, genai) for genai in ("0.7.1", "0.8.0", "0.11.0", None)] == [0, 332, 940, 940]
        assert self.rounding(dataclasses.replace(self.PHI3, shares_buffer=False), "0.7.1") == 332 + 1024

    def test_a_model_that_needs_the_desktops_memory_says_how_to_get_it(self):
        target = msgspec.structs.replace(load_target("orin-jp6.2"), memory_mb=7620)
        [finding] = memory_findings(self.PHI3, target, 2816)
        assert (finding.severity, "multi-user.target" in finding.fix) == ("warning", True)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("phi-3-vision", {"onnxruntime": ">=1.17"}), ("Phi-3.5-Vision", {"onnxruntime": ">=1.17", "genai": ">=0.5"})],
)
def test_the_planner_learns_a_catalogue_models_needs_offline(cache, name, expected):
    needs, _ = model_needs(name, load_target("orin-jp6.2"), cache)
    assert {need.package: need.versions for need in needs.versions} == expected


@pytest.mark.parametrize("name", ["decoder.onnx.data", "genai_config.json"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(bytes(path.stat().st_size))])
def test_a_damaged_self_test_model_is_made_again(cache, name, damage):
    folder = self_test_model("image_features", "cpu", cache)
    whole, inode = (folder / name).read_bytes(), (folder / name).stat().st_ino
    assert (self_test_model("image_features", "cpu", cache) / name).stat().st_ino == inode
    damage(folder / name)
    assert (self_test_model("image_features", "cpu", cache) / name).read_bytes() == whole


@pytest.mark.parametrize("export", ["visual_features", "image_features"])
def test_the_self_test_needs_cudnn_and_tells_padding_from_the_end(cache, export):
    folder = self_test_model(export, "cuda", cache)
    assert read_graph(folder / "vision.onnx").uses.keys() >= {
        Use("", "Conv", inputs=2, outputs=1, attributes=frozenset({"kernel_shape", "strides"}))
    }
    config = read_config(folder)
    assert config.model.vocab_size - 1 not in config.end_tokens  # the token that the worker pads with


def test_the_first_format_of_receipt_still_opens(tmp_path, cache):
    shutil.copy(FORMATS / "pull-receipt-1.json", tmp_path / store.RECEIPT)
    (tmp_path / "genai_config.json").write_text("{}")
    (tmp_path / "model.onnx").write_text("graph")
    receipt = store.read_receipt(tmp_path)
    assert (receipt.variant, receipt.size, receipt.is_whole(tmp_path, cache)) == ("cuda/int4", 7, True)
