"""The calls of genai's build.py that were confirmed on real source: see tests/data/build-calls/README.md."""

import shutil

import pytest

from tests.support import upstream
from tests.support.parts import need, ort_headers, shared_venv
from tests.support.spy import observe_call, recorded_call

# genai's release: onnxruntime-gpu, the nearest headers on conda-forge, and Python.
COMBINATIONS = {
    "0.4.0": ("1.19.2", "1.20.1", "3.8"),
    "0.9.0": ("1.20.2", "1.20.1", "3.10"),
    "0.13.1": ("1.24.4", "1.24.2", "3.11"),
    "0.15.2": ("1.24.4", "1.24.2", "3.11"),
}


def cuda_12_6(folder):
    """Nothing is compiled, so the toolkit needs only its version."""
    files = {
        "version.json": '{"cuda": {"version": "12.6.3"}, "cuda_nvcc": {"version": "12.6.85"}}',
        "bin/nvcc": "#!/bin/sh\necho 'Cuda compilation tools, release 12.6, V12.6.85'\n",
        "include/cudnn_version.h": "#define CUDNN_MAJOR 9\n#define CUDNN_MINOR 3\n#define CUDNN_PATCHLEVEL 0\n",
    }
    (upstream.write_files(folder, files) / "bin/nvcc").chmod(0o755)
    return folder


def flags_for(release, folder):
    ort, headers, python = COMBINATIONS[release]
    own_headers = shutil.copytree(ort_headers(headers), folder / "headers")
    if ort == "1.19.2":
        api = own_headers / "onnxruntime_c_api.h"
        api.write_text(api.read_text().replace("ORT_API_VERSION 20", "ORT_API_VERSION 19"))
    interpreter = shared_venv(f"onnxruntime-gpu=={ort}", version=python, deps=False)
    cuda = ("--cuda-home", cuda_12_6(folder / "cuda"), "--cuda-arch", "87")
    return ("--python", interpreter, "--ort-headers", own_headers, *cuda)


@pytest.mark.parametrize("release", COMBINATIONS)
def test_build_py_is_called_as_it_was_on_real_source(release, tmp_path):
    need("ccache")
    assert observe_call(release, flags_for(release, tmp_path)) == recorded_call(release)
