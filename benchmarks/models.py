"""`check` on a model of Phi-3-vision's size, and `run` against a bare genai loop."""

import functools
import re
import shutil
from pathlib import Path

import onnx

from benchmarks.bare_loop import NEW_TOKENS, PROMPT, bare_speed
from benchmarks.figures import Figure, best_in_turns, measure, summary
from tests.support.cli import EDGEBUILD, edgebuild
from tests.support.models import NEWEST, edit_graph, genai_python, smollm2, tiny_model

# Phi-3-vision's int4 weights take 2.42 GiB. A protobuf file holds under 2 GiB, so they are split between two graphs.
_WEIGHT_BYTES = {"decoder.onnx": 1900 * 2**20, "vision.onnx": 580 * 2**20}
_COPIES_OF_SMOLLM2 = {"decoder.onnx": 2, "vision.onnx": 6}
_TENSORS = 400

_ROUNDS = 11
# The numbers of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9


def _sized_field(number: int, size: int) -> bytes:
    """The header of a protobuf field, with its size as a varint of five bytes."""
    key = number << 3 | 2
    low_bytes = [(size >> shift) & 0x7F | 0x80 for shift in (0, 7, 14, 21)]
    return bytes([key, *low_bytes, size >> 28])


def _add_weights(path: Path, total: int, *, inside: bool) -> None:
    """The weights are holes, which take no disk. Protobuf merges a second `graph` field into the first."""
    size, data = total // _TENSORS, path.with_suffix(".weights")
    with path.open("r+b") as file:
        file.seek(0, 2)
        for index in range(_TENSORS):
            tensor = onnx.TensorProto(name=f"weight.{index}", data_type=onnx.TensorProto.UINT8, dims=[size])
            if inside:
                head = tensor.SerializeToString() + _sized_field(_RAW_DATA, size)
                hole = size
            else:
                tensor.data_location = onnx.TensorProto.EXTERNAL
                for key, value in {"location": data.name, "offset": index * size, "length": size}.items():
                    tensor.external_data.add(key=key, value=str(value))
                head = tensor.SerializeToString()
                hole = 0
            initializer = _sized_field(_INITIALIZER, len(head) + hole) + head
            file.write(_sized_field(_GRAPH, len(initializer) + hole) + initializer)
            file.seek(hole, 1)
        file.truncate()
    with data.open("wb") as file:
        file.truncate(0 if inside else total)


def _add_copies(model: onnx.ModelProto, graph: onnx.GraphProto, copies: int) -> None:
    """`check` refuses a node that reads what nothing gives, so an empty tensor stands for each input and weight."""
    for number in range(copies):
        copy = onnx.compose.add_prefix_graph(graph, f"copy{number}/")
        model.graph.node.extend(copy.node)
        for port in copy.input:
            model.graph.initializer.add(name=port.name, data_type=port.type.tensor_type.elem_type, dims=[0])
        for weight in copy.initializer:
            model.graph.initializer.add(name=weight.name, data_type=weight.data_type, dims=[0])


def _phi3_sized_model(folder: Path, *, inside: bool) -> Path:
    """The tiny model, filled up with real nodes and a real tokenizer. It can be checked, but not run."""
    tiny_model(folder)
    shutil.copy(smollm2() / "tokenizer.json", folder)
    graph = onnx.load(smollm2() / "model.onnx", load_external_data=False).graph
    for name, copies in _COPIES_OF_SMOLLM2.items():
        edit_graph(folder / name, functools.partial(_add_copies, graph=graph, copies=copies))
        _add_weights(folder / name, _WEIGHT_BYTES[name], inside=inside)
    return folder


def check_phi3_sized_model(scratch: Path) -> list[Figure]:
    figures = []
    for inside, place in ((False, "beside the graphs"), (True, "inside the graphs")):
        model = _phi3_sized_model(scratch / place, inside=inside)
        command = [*EDGEBUILD, "check", "--model", model, "--python", genai_python(NEWEST)]
        # Each run has an empty cache, so each asks the installed ONNX Runtime for its operators.
        cost = summary([measure(command, runs=1, env={"EDGEBUILD_CACHE": model / f"cache-{run}"}) for run in range(3)])
        name = f"`check` of 2.4 GiB of weights {place}"
        figures += [
            Figure(name, cost.seconds, "s", at_most=1.5),
            Figure(f"{name}, memory", cost.peak_mb, "MB", at_most=200),
        ]
    return figures


def run_against_bare_genai(scratch: Path) -> list[Figure]:
    python, model = genai_python(NEWEST), smollm2()
    command = ["run", "--model", model, "--prompt", PROMPT, "--max-new-tokens", NEW_TOKENS, "--python", python]
    env = {"EDGEBUILD_CACHE": scratch}

    def streaming() -> float:
        return float(re.search(r"([\d.]+) tokens/s", edgebuild(*command, json=False, env=env).stderr)[1])

    def whole() -> float:
        return edgebuild(*command, env=env).json["results"][0]["tokens_per_second"]

    baseline, streamed, with_json = best_in_turns([bare_speed, streaming, whole], rounds=_ROUNDS, best=max)
    against = f"a bare genai loop, {baseline:.1f} tokens/s"
    return [
        Figure("`run` on SmolLM2, streaming", 100 * streamed / baseline, "%", at_least=97, baseline=against),
        Figure("`run` on SmolLM2, with --json", 100 * with_json / baseline, "%", at_least=97, baseline=against),
    ]


BENCHMARKS = (check_phi3_sized_model, run_against_bare_genai)
