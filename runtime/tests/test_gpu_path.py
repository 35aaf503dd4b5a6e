"""What the worker does for CUDA, as far as a CPU can show it. benchmarks/gpu.py measures its effect on a GPU."""

import json
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import onnx
import pytest
from onnx import TensorProto, helper

from edgebuild_runtime.errors import WrongDeviceError
from edgebuild_runtime.memory import Footprint, doubling_arena_bytes
from edgebuild_runtime.trial import red_disc
from tests.support.builds import wait_until
from tests.support.models import MIDDLE, NEWEST, OLDEST, edit_config, genai_python, linked_copy, loaded, tiny_model
from tests.support.servers import free_port, running

MIB = 2**20
OUTSIDE_THE_ARENA = "session.use_device_allocator_for_initializers"


@pytest.fixture
def cuda(tmp_path, monkeypatch):
    """The folder of the disguise."""
    folder = tmp_path / "site"
    folder.mkdir()
    shutil.copy(Path(__file__).parents[2] / "tests/support/genai_as_on_cuda.py", folder / "sitecustomize.py")
    (folder / "gpu").touch()
    monkeypatch.setenv("PYTHONPATH", str(folder))
    return folder


def logged(cuda, kind):
    return [value for found, value in map(json.loads, (cuda / "log").read_text().splitlines()) if found == kind]


@pytest.mark.parametrize("release", [OLDEST, MIDDLE, NEWEST])
def test_weights_take_their_exact_size_and_no_pattern_is_kept(tmp_path, cuda, release):
    folder = tiny_model(tmp_path / "model", release)
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    with loaded(folder, release, max_length=1024) as model:
        answer = model.ask("?", images=[red_disc()])
    assert (answer.text, answer.complete, answer.new_tokens, answer.provider) == ("mostly red", True, 2, "cuda")
    [options] = [stage["decoder"] for stage in logged(cuda, "options")]
    arena, outside = ({}, "1") if release == NEWEST else ({"arena_extend_strategy": "kSameAsRequested"}, None)
    assert (options["provider_options"], options.get(OUTSIDE_THE_ARENA)) == ([{"cuda": arena}], outside)
    assert options.get("enable_mem_pattern") is (None if release == OLDEST else False)
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before


def test_a_stage_with_options_of_its_own_keeps_them(tmp_path, cuda):
    edit_config(
        tiny_model(tmp_path), {"model.vision.session_options": {"provider_options": [{"cuda": {"device_id": "0"}}]}}
    )
    loaded(tmp_path, resident=False).close()
    own = [{"cuda": {"device_id": "0"}}]
    options = {"provider_options": own, "enable_mem_pattern": False, OUTSIDE_THE_ARENA: "1"}
    assert {"vision": options} in logged(cuda, "options")


def test_a_kv_cache_that_grows_keeps_the_default_arena(tmp_path, cuda):
    edit_config(tiny_model(tmp_path, MIDDLE), {"search.past_present_share_buffer": False})
    loaded(tmp_path, MIDDLE, resident=False).close()
    assert logged(cuda, "options")[0]["decoder"]["provider_options"] == [{"cuda": {}}]


def test_the_cpu_is_selected_though_each_stage_names_cuda(tmp_path):
    tiny_model(tmp_path, provider="cuda")
    edit_config(tmp_path, {"model.vision.session_options": {"provider_options": [{"cuda": {}}]}})
    with loaded(tmp_path, provider="cpu") as model:
        assert model.ask("?", images=[red_disc()]).text == "mostly red"


def test_a_silent_fall_back_to_the_cpu_is_a_failure(tmp_path, cuda):
    (cuda / "falls-back").touch()
    with pytest.raises(WrongDeviceError):
        loaded(tiny_model(tmp_path / "model"), resident=False)


def test_a_resident_model_first_reads_the_largest_prompt_that_it_will_take(tmp_path, cuda):
    loaded(tiny_model(tmp_path / "model"), max_length=3072).close()
    assert logged(cuda, "inputs") == [{"input_ids": [1, 3071], "pixel_values": [9, 2, 3, 336, 336]}]


def test_the_page_cache_is_dropped_before_and_after_loading(tmp_path, cuda):
    loaded(linked_copy(tiny_model(tmp_path / "blobs"), tmp_path / "model"), resident=False).close()
    log = map(json.loads, (cuda / "log").read_text().splitlines())
    steps = [kind for kind, value in log if kind == "options" or value == "decoder.onnx.data"]
    assert steps == ["dropped", "options", "dropped"]


def test_a_service_for_cuda_waits_for_the_gpu_and_fails_without_it(tmp_path, cuda):
    (cuda / "gpu").unlink()
    script = (
        "import pathlib, sys; from edgebuild_runtime.server import __main__ as service;"
        "service._ENVIRONMENT = pathlib.Path(sys.argv.pop(1)); sys.exit(service.main())"
    )
    command = [sys.executable, "-c", script, genai_python(NEWEST).parents[1], "--max-length", "512"]
    command += ["--model", tiny_model(tmp_path / "model")]
    done = subprocess.run([*command, "--timeout", "8", "--port", str(free_port())], capture_output=True, text=True)
    assert (done.returncode, "error[cuda-no-gpu]" in done.stderr) == (7, True)

    def let_the_gpu_appear():
        wait_until(lambda: logged(cuda, "no GPU"))
        (cuda / "gpu").touch()

    (cuda / "log").write_text("")
    threading.Thread(target=let_the_gpu_appear).start()
    with running(*command) as server:
        assert (server.health["provider"], "Waiting up to 60 s" in server.log) == ("cuda", True)


@pytest.mark.parametrize(("size", "count"), [(9 * MIB // 8, 64), (MIB, 20), (3 * MIB, 7)])
def test_the_estimate_is_what_onnx_runtimes_own_arena_takes(tmp_path, size, count):
    """The CPU's arena is the same code as CUDA's."""
    names = [f"block{number}" for number in range(count)]
    graph = helper.make_graph(
        [helper.make_node("RandomUniform", [], [name], shape=[size // 4]) for name in names],
        "blocks",
        [],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=7), "blocks.onnx")
    script = "import onnxruntime as o; o.set_default_logger_severity(1); o.InferenceSession('blocks.onnx').run([], {})"
    log = subprocess.run([genai_python(MIDDLE), "-c", script], capture_output=True, text=True, check=True).stderr
    assert int(re.findall(r"Total allocated bytes: (\d+)", log)[-1]) == doubling_arena_bytes([size] * count)


@pytest.mark.parametrize(
    ("kind", "weights_mb", "layers", "kv_size", "hidden_size", "vocab_size", "taken"),
    [
        ("phi3", 857, 8, 3072, 3072, 49152, {1024: 1163, 4096: 1547}),
        ("qwen2", 530, 24, 128, 896, 151936, {1024: 624, 4096: 656}),
        ("smolvlm", 465, 30, 192, 576, 49280, {1024: 788, 4096: 1764}),
    ],
)
def test_the_estimate_is_near_what_a_gpu_was_asked_for(
    kind, weights_mb, layers, kv_size, hidden_size, vocab_size, taken
):
    """The MiB that the models of benchmarks/gpu.py asked cudaMalloc for, on an H100."""
    sizes = weights_mb * MIB, 4 * layers * kv_size, 2 * layers, vocab_size, hidden_size, 4096
    footprint = Footprint(kind, *sizes, shares_buffer=True, is_prunable=True, is_fused=True)
    for length, measured in taken.items():
        terms = footprint.terms(length, memory_mb=0, on_cuda=True, genai="0.15.2")
        assert 0.99 * measured <= (sum(terms.values()) - terms["CUDA"]) / MIB <= 1.2 * measured
