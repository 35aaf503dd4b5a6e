"""The cross build's call of genai's build.py that was confirmed on upstream's source."""

from tests.support.parts import cuda_home, need, ort_headers
from tests.support.roots import arm_wheel, cuda_root
from tests.support.spy import observe_call, recorded_call


def observe_cross_call(**options):
    root = ("--sysroot", cuda_root(), "--cuda-home", cuda_home())
    ort = ("--ort", arm_wheel("onnxruntime-gpu==1.32.0"), "--ort-headers", ort_headers("1.26.0"))
    return observe_call(
        "0.15.2", (*root, *ort, "--cuda-arch", "87", "--force"), replay_flags=(*root, "--force"), **options
    )


def test_build_py_is_called_as_it_was_on_real_source():
    need("qemu-aarch64-static"), need("aarch64-linux-gnu-g++"), need("ccache")
    assert observe_cross_call() == recorded_call("0.15.2-sysroot")
