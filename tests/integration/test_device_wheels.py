"""What `cross` leaves in dist/ is what `bundle` and `deploy` take."""

import pytest
from msgspec.structs import replace

from edgebuild.builder.record import load_record, record_path
from edgebuild.errors import RefusalError
from edgebuild.options import ContentOptions
from edgebuild.ort.locate import find_runtime
from edgebuild.system import documents
from edgebuild.system.cache import Cache
from edgebuild.targets.named import named_target, packaged_toolkit
from edgebuild.workflow.device_wheels import choose_wheels
from tests.support.binaries import c_library, cuda_library, pack
from tests.support.upstream import DATA


def cross_built(tmp_path, target):
    """genai with SM 87 code, its record as a container writes it, its ORT, and a later ORT of another build."""
    folder, tag = tmp_path / "dist" / target.name, "py3-none-linux_aarch64"
    folder.mkdir(parents=True)
    kernel = cuda_library(tmp_path, "sm_87").read_bytes()

    def onnxruntime(version):
        library = c_library(tmp_path, f"libonnxruntime.so.{version}")
        members = {f"onnxruntime/capi/{library.name}": library.read_bytes(), "onnxruntime/capi/libkernel.so": kernel}
        return pack(folder, members, name="onnxruntime_gpu", version=version, tag=tag)

    runtime = find_runtime(str(onnxruntime("1.23.0")), None, Cache.default())
    onnxruntime("1.24.0")
    genai = pack(folder, {"genai/libkernel.so": kernel}, name="onnxruntime_genai_cuda", version="0.15.2", tag=tag)
    record = load_record(DATA / "formats/record-1.json")
    spec = replace(record.spec, toolchain=replace(record.spec.toolchain, toolkit=target.toolkits[0]))
    documents.save(record_path(genai), replace(record, spec=spec, runtime=replace(runtime, path="/context/gone.whl")))


def chosen_for(target, **options):
    return choose_wheels(target, ContentOptions(**options), (), Cache.default())


def test_a_device_gets_the_wheels_of_a_like_target_with_the_runtime_that_they_were_built_against(tmp_path):
    cross_built(tmp_path, named_target("agx-orin-jp6.2"))
    chosen = chosen_for(named_target("orin-jp6.2.1"))
    assert (chosen.genai.version, chosen.onnxruntime.version) == ("0.15.2", "1.23.0")
    with pytest.raises(RefusalError, match="No wheel of genai"):
        chosen_for(named_target("xavier-jp5.1.2"))


def test_a_device_without_cuda_is_refused_before_anything_is_sent(tmp_path):
    cross_built(tmp_path, stock := named_target("orin-jp6.2"))
    with pytest.raises(RefusalError) as refusal:
        chosen_for(replace(stock, cuda=None, toolkits=(), cudnn=None))
    assert [finding.fix for finding in refusal.value.findings if finding.severity == "error"] == [
        "sudo apt-get install -y cuda-toolkit-12-6",
        "sudo apt-get install -y nvidia-cudnn-dev",
    ]


def test_a_wheel_of_a_newer_cuda_needs_that_toolkit_and_gets_its_loader_path(tmp_path):
    stock = named_target("orin-jp5.1.2")
    cross_built(tmp_path, replace(stock, toolkits=(packaged_toolkit("11.8"),)))
    with pytest.raises(RefusalError, match=r"lacks CUDA 11\.8"):
        chosen_for(stock)
    assert chosen_for(stock, force=True).wheels[-1].name == "edgebuild-loader-path"
