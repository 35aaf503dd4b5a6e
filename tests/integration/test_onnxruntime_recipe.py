"""What the shipped recipe of ONNX Runtime plans."""

from tests.support.cli import edgebuild


def plan(*options, target="orin-jp6.2", expect=0):
    return edgebuild("plan", "--target", target, *options, expect=expect)


def test_only_1_24_4_needs_a_newer_python_than_that_of_jetpack_6():
    assert plan("--recipe", "onnxruntime", "--ref", "1.24.1").json["plan"]["onnxruntime"] == "1.24.1"
    assert ">=3.11" in plan("--recipe", "onnxruntime", "--ref", "1.24.4", expect=3).stdout
