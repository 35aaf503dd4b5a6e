"""The shipped recipe configures ONNX Runtime's real source with CUDA. The whole build is a benchmark."""

import re
from pathlib import Path

import ninja
import pytest

from edgebuild.builder.engine import Engine
from edgebuild.builder.inputs import Dependencies, Inputs
from edgebuild.builder.invocation import Resources
from edgebuild.options import BuildOptions
from edgebuild.packages.wheelhouse import Wheelhouse
from edgebuild.request.planning import plan_here
from edgebuild.system.cache import Cache
from tests.support import ort_source
from tests.support.parts import call, python

NINJA = Path(ninja.BIN_DIR, "ninja")


@pytest.fixture
def configured():
    """CMake's folder for five jobs in 6 GiB. cuDNN is in the toolkit, and not in /usr."""
    cache = Cache.default()
    plan, machines = plan_here(BuildOptions(python=str(python()), **ort_source.build_flags()), cache)
    [spec] = plan.products
    engine = Engine(machines.interpreter, Wheelhouse.of(machines.builder, cache), cache)
    staged = engine._stage(Inputs.of(spec, Dependencies(), cache), Resources(jobs=5, memory_mb=6144), "onnxruntime")
    staged.attempts.configure()
    return staged.workspace.cmake_folder


def test_the_real_source_is_configured_with_every_measure(configured):
    objects = [name for name in call(NINJA, "-C", configured, "-t", "inputs", "all").split() if name.endswith(".o")]
    batched = re.findall(
        r'#include "(.*\.c[cu])"', "".join(map(Path.read_text, configured.glob("edgebuild/*_unity_*")))
    )
    alone = [name.removesuffix(".o") for name in objects]

    def compiled(pattern):
        return sorted(Path(name).name for name in (*alone, *batched) if re.search(pattern, name))

    assert len(objects) < 700 < len(objects) + len(batched)
    assert compiled("/flash_fwd_") == [
        f"flash_fwd_{kind}hdim{size}_fp16_sm80.cu" for kind in ("", "split_") for size in (64, 96)
    ]
    assert compiled("/fmha_sm") == ["fmha_sm80.cu"]
    assert compiled(r"/moe/|protoc\.dir|flatc\.dir") == []
    assert compiled("/cuda/.*/(matmul_nbits|group_query_attention|conv).cc") == [
        *("conv.cc", "group_query_attention.cc", "matmul_nbits.cc")
    ]
    assert len(batched) == len(set(batched))

    registered = re.findall(
        r"BuildKernelCreateInfo<.*, (\w+)\)>", (configured / "edgebuild/cuda_contrib_kernels.cc").read_text()
    )
    assert {"GroupQueryAttention", "MatMulNBits"} <= set(registered)
    assert not {"MoE", "QMoE", "BeamSearch"} & set(registered)

    assert "pool edgebuild_heavy\n  depth = 1\n" in (configured / "CMakeFiles/rules.ninja").read_text()
    assert (configured / "build.ninja").read_text().count("pool = edgebuild_heavy") == 5
    link = call(NINJA, "-C", configured, "-t", "commands", "-s", "libonnxruntime_providers_cuda.so")
    assert "--no-undefined" in link
    assert str(ort_source.cuda_home().resolve()) in re.search(r"\S*libcudnn\.so", link)[0]
