"""What the worker does for CUDA, as far as a CPU can show it. None of this runs on a GPU."""

import dataclasses
import json
import re
import subprocess
from pathlib import Path

import onnx
import pytest
from onnx import TensorProto, helper

from edgebuild.inference.prompts import question_request
from edgebuild.inference.trials import self_test_trial
from edgebuild.inference.worker import Worker
from edgebuild_runtime.chat import ChatFormat
from edgebuild_runtime.memory import doubling_arena_bytes
from edgebuild_runtime.protocol import WORKER_SCRIPT
from tests.support.models import MIDDLE, NEWEST, OLDEST, edit_config, genai_python, linked_copy, tiny_model

AS_ON_CUDA = Path(__file__).parents[1] / "support/genai_as_on_cuda.py"
MIB = 2**20


def as_on_cuda(model, release, prompts=None):
    """The answers, and the log of what the worker did on the way."""
    log = model.parent / "log"
    job = self_test_trial(model, "cuda").job
    if prompts:
        request = question_request(ChatFormat(model), prompts, [], max_new_tokens=8)
        job = dataclasses.replace(job, questions=prompts, request=request)
    answers = Worker([genai_python(release), AS_ON_CUDA, WORKER_SCRIPT, log]).ask(job)
    return answers, [json.loads(line) for line in log.read_text().splitlines()]


def logged(log, kind):
    return [value for found, value in log if found == kind]


@pytest.mark.parametrize(
    ("release", "value"), [(OLDEST, "kSameAsRequested"), (MIDDLE, "kSameAsRequested"), (NEWEST, "1")]
)
def test_arenas_are_exact_and_a_pad_token_ends_the_answer(tmp_path, release, value):
    [answer], log = as_on_cuda(tiny_model(tmp_path / "model", release), release)
    assert logged(log, "options") == [{"decoder": [{"cuda": {"arena_extend_strategy": value}}]}]
    assert (answer.text, answer.complete, answer.new_tokens) == ("mostly red", True, 2)


def test_a_stage_with_options_of_its_own_keeps_them(tmp_path):
    model = tiny_model(tmp_path / "model")
    edit_config(model, {"model.vision.session_options": {"provider_options": [{"cuda": {"device_id": "0"}}]}})
    _, log = as_on_cuda(model, NEWEST)
    assert {"vision": [{"cuda": {"arena_extend_strategy": "1", "device_id": "0"}}]} in logged(log, "options")


def test_a_kv_cache_that_grows_keeps_the_default_arena(tmp_path):
    model = tiny_model(tmp_path / "model")
    edit_config(model, {"search.past_present_share_buffer": False})
    _, log = as_on_cuda(model, NEWEST)
    assert logged(log, "options") == [{"decoder": [{"cuda": {}}]}]


def test_the_longest_prompt_runs_first_and_the_answers_keep_their_order(tmp_path):
    prompts = ("ab", "abcdef", "a", "abcd")
    answers, log = as_on_cuda(tiny_model(tmp_path / "model"), NEWEST, prompts=prompts)
    lengths = logged(log, "length")
    assert (len(set(lengths)), lengths) == (4, sorted(lengths, reverse=True))
    assert len({answer.prompt_tokens - len(answer.prompt) for answer in answers}) == 1


def test_the_page_cache_is_dropped_before_and_after_loading(tmp_path):
    _, log = as_on_cuda(linked_copy(tiny_model(tmp_path / "blobs"), tmp_path / "model"), NEWEST)
    steps = [kind for kind, value in log if kind == "options" or value == "decoder.onnx.data"]
    assert steps == ["dropped", "options", "dropped"]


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
