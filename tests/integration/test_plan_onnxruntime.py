"""What the flags for compiling ONNX Runtime plan, with the shipped recipe."""

import dataclasses

import pytest
from msgspec.structs import replace

from edgebuild.errors import InputError, RefusalError
from edgebuild.options import BuildOptions, SetupOptions
from edgebuild.plan.planner import make_plan
from edgebuild.request.collect import request_on_device
from edgebuild.system.cache import Cache
from edgebuild.targets.named import named_target
from tests.support.specs import spec_of


def request(target="orin-jp6.2", **flags):
    target = named_target(target) if isinstance(target, str) else target
    return request_on_device(BuildOptions(**flags), target, Cache.default())


def planned(target="orin-jp6.2", **flags):
    """The plan's specs by name, and its warnings' messages by code."""
    plan, warnings = make_plan(request(target, **flags))
    return {spec.name: spec for spec in plan.products}, {finding.code: finding.message for finding in warnings}


def test_only_1_24_4_needs_a_newer_python_than_that_of_jetpack_6():
    specs, _ = planned(recipe="onnxruntime", ref="1.24.1")
    assert specs["onnxruntime"].version == "1.24.1"
    with pytest.raises(RefusalError) as caught:
        planned(recipe="onnxruntime", ref="1.24.4")
    assert "Python >=3.11" in caught.value.findings[0].message


def test_ort_ref_replaces_the_installed_release_and_decides_genai():
    target = replace(named_target("orin-jp6.2"), packages={"onnxruntime-gpu": "1.23.0"})
    specs, warnings = planned(target, ort_ref="v1.21.0")
    assert (specs["onnxruntime"].version, specs["onnxruntime-genai"].version) == ("1.21.0", "0.9.0")
    assert "1.21.0" in warnings["release-experimental"]


def test_ort_ref_is_compiled_even_where_a_wheel_is_published():
    assert "onnxruntime" not in planned("orin-jp7.2")[0]
    specs, warnings = planned("orin-jp7.2", ort_ref="1.25.0")
    assert specs["onnxruntime"].source.ref == "v1.25.0"
    assert "onnxruntime 1.25.0" in warnings["release-unknown"]


@pytest.mark.parametrize("options", [BuildOptions, SetupOptions])
@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"ort_kernels": "phi"}, "all or model"),
        ({"ort_ref": "1.21.0", "ort": "ort.whl"}, "--ort-ref and --ort"),
        ({"ort_ref": "1.21.0", "ort_index": "jetson"}, "--ort-ref and --ort-index"),
    ],
)
def test_flags_that_make_no_sense_are_refused(options, flags, said):
    with pytest.raises(InputError) as caught:
        options(**flags)
    assert said in caught.value.findings[0].message + caught.value.findings[0].fix


def test_a_release_that_was_run_beats_a_newer_one_and_an_experimental_one_is_never_chosen():
    def chosen(**changes):
        usual = request()
        [recipe] = usual.dependencies
        releases = [replace(each, **changes) if each.version == "1.21.0" else each for each in recipe.releases]
        changed = dataclasses.replace(usual, dependencies=(replace(recipe, releases=tuple(releases)),), wheels=())
        return make_plan(changed)[0].onnxruntime

    assert chosen(evidence="run", experimental=False) == "1.21.0"
    assert chosen(evidence="read", experimental=False) == "1.23.2"
    assert chosen(evidence="run", experimental=True) == "1.23.2"


def test_the_plan_says_which_kernels_are_left_out():
    plan, warnings = make_plan(request(ort_ref="1.21.0", ort_kernels="model"))
    ort, genai = plan.products
    assert ort.defines["EDGEBUILD_ORT_HEAD_SIZES"] == "64;96"
    assert [row.reason for row in plan.decisions if row.subject.strip() == "left out"] == list(ort.left_out)
    assert "mixture of experts" in " ".join(ort.left_out)
    assert not genai.left_out
    assert "flag-unused" not in [finding.code for finding in warnings]


@pytest.mark.parametrize("kernels", [None, "all"])
def test_otherwise_every_kernel_is_built(kernels):
    ort = planned(ort_ref="1.21.0", ort_kernels=kernels)[0]["onnxruntime"]
    assert not ort.left_out
    assert "EDGEBUILD_ORT_HEAD_SIZES" not in ort.defines


@pytest.mark.parametrize(("target", "why"), [("orin-jp6.2", "leaves nothing out"), ("orin-jp7.2", "is not compiled")])
def test_ort_kernels_says_when_it_has_no_effect(target, why):
    specs, warnings = planned(target, ort_kernels="model")
    assert not any(spec.left_out or spec.cmake_include for spec in specs.values() if spec.name == "onnxruntime")
    assert why in warnings["flag-unused"]


def test_each_definition_reaches_its_own_build(tmp_path):
    (tmp_path / "eigen").mkdir()
    specs, _ = planned(define=("A=1", "onnxruntime_B=2", "onnxruntime.FETCHCONTENT_SOURCE_DIR_EIGEN=eigen"))
    assert specs["onnxruntime-genai"].user_defines == {"A": "1", "onnxruntime_B": "2"}
    assert specs["onnxruntime"].user_defines == {
        "onnxruntime_B": "2",
        "FETCHCONTENT_SOURCE_DIR_EIGEN": str(tmp_path / "eigen"),
    }


def test_a_definition_for_a_ready_wheel_is_reported():
    _, warnings = planned("orin-jp7.2", define="onnxruntime.A=1")
    assert "--define A does not reach onnxruntime-gpu" in warnings["flag-unused"]


@pytest.mark.parametrize(("sms", "setting"), [((72,), "OFF"), ((87,), None), ((72, 87), None)])
def test_flash_attention_is_left_out_only_where_no_gpu_can_run_it(sms, setting):
    assert spec_of("onnxruntime", sms).defines.get("onnxruntime_USE_FLASH_ATTENTION") == setting
