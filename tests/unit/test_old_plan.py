"""A plan that 0b47cd1 saved names no headers, and its canary lacks what later ones demand."""

from edgebuild.options import BuildOptions
from edgebuild.request.saved_plan import load_plan
from tests.support.upstream import DATA


def test_a_saved_plan_is_completed():
    canary, genai = load_plan(DATA / "formats/plan-1-genai-0.4.0.json", BuildOptions()).specs
    assert genai.ort_headers == ("onnxruntime_c_api.h", "onnxruntime_float16.h")
    assert genai.defines["CMAKE_INTERPROCEDURAL_OPTIMIZATION"] == "OFF"
    assert canary.user_defines["CMAKE_INTERPROCEDURAL_OPTIMIZATION"] == "OFF"
    assert "onnxruntime_float16.h" in canary.user_defines["CANARY_ORT_HEADERS"]
    assert "cudnn" in canary.user_defines["CANARY_MODULE_CUDA_LIBRARIES"]
