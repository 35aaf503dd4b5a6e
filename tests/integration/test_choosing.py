"""Every command gets its wheels from the same planner: from an index, from dist/, or from a source build."""

import dataclasses
import json
import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from edgebuild import api
from edgebuild.core import documents, events
from edgebuild.core.cache import Cache
from edgebuild.core.errors import RefusalError
from edgebuild.core.files import sha256_of
from edgebuild.plan.facts.indexes import consult_indexes
from edgebuild.plan.facts.planning import decide, plan_here
from edgebuild.plan.facts.ready import DeviceStack
from edgebuild.plan.facts.record import load_record, record_path
from edgebuild.plan.facts.shipping import plan_shipment
from edgebuild.plan.facts.target import resolve_target
from edgebuild.plan.options import BuildOptions, ContentOptions
from edgebuild.targets.named import named_target, packaged_toolkit
from edgebuild.targets.ort.locate import named_runtime
from edgebuild.wheels.loader_path import loader_folders
from tests.support import indexes, jetson_wheels
from tests.support.builds import ort_python, ort_wheel
from tests.support.cli import edgebuild
from tests.support.models import OLDEST, Heard, edit_config, failure_of, tiny_model
from tests.support.parts import make_venv, python, wheel
from tests.support.planning import request_for, shipped_data
from tests.support.upstream import DATA
from tests.support.wheels import pure_wheel

ORIN = named_target("orin-jp6.2")
PASSWORD = "hunter2-very-secret"


@pytest.fixture
def index(tmp_path):
    (tmp_path / "index").mkdir()
    return tmp_path / "index"


@pytest.fixture
def dist(tmp_path):
    return tmp_path / "dist" / ORIN.name


def planned(**options):
    """The plan, and the codes of its warnings."""
    with events.listening(heard := Heard()):
        return api.plan(BuildOptions(**{"target": ORIN.name, **options})), heard.codes


def downloads(made):
    return [download.requirement for download in made.downloads]


def shipped(target=ORIN, **fields):
    return plan_shipment(target, ContentOptions(**fields), Cache.default()).plan


def made_later(path, than):
    os.utime(path, ns=(than.stat().st_mtime_ns + 10**9,) * 2)


@pytest.mark.parametrize("target", ["orin-jp6.0", "orin-jp6.2"])
def test_an_ort_index_is_judged_by_what_it_holds(target, index):
    assert failure_of(planned, target=target, ort_index=str(index)) == (4, "wheel-unavailable")
    file = jetson_wheels.onnxruntime(index, "1.22.0")
    made, _ = planned(target=target, ort_index=str(index))
    assert (downloads(made), made.genai) == (["onnxruntime-gpu==1.22.0"], "0.11.2")
    assert made.downloads[0].sha256 == indexes.sha256(file)


def test_a_wheel_for_another_gpu_is_passed_over_and_no_older_one_is_downloaded_than_needed(index, tmp_path):
    for version, code in (("1.24.0", "sm_90"), ("1.23.0", "sm_87"), ("1.22.0", "sm_87")):
        jetson_wheels.onnxruntime(index, version, code=code)
    made, codes = planned(ort_index=str(index))
    assert downloads(made) == ["onnxruntime-gpu==1.23.0"]
    assert "wheel-passed-over" in codes
    assert not list((tmp_path / "cache").rglob("*-1.22.0-*.whl"))


def test_an_ort_index_with_nothing_suitable_is_refused_rather_than_compiled_around(index):
    jetson_wheels.onnxruntime(index, "1.23.0", code="sm_90")
    assert failure_of(planned, ort_index=str(index)) == (3, "wheel-gpu-code")


def test_an_index_offers_genai_too_and_its_metadata_chooses_onnxruntime(index):
    jetson_wheels.genai(index, "0.13.1", requires="onnxruntime-gpu<1.24")
    for version in ("1.23.0", "1.24.0"):
        jetson_wheels.onnxruntime(index, version)
    made, codes = planned(index=str(index))
    assert (downloads(made), made.specs, codes) == (
        ["onnxruntime-gpu==1.23.0", "onnxruntime-genai-cuda==0.13.1"],
        (),
        [],
    )
    assert downloads(shipped(index=str(index))) == downloads(made)


def test_a_published_wheel_that_is_taken_in_place_of_the_indexs_is_named(index):
    jetson_wheels.genai(index, "0.15.2", code=None, requires="onnxruntime>=1.22")
    jetson_wheels.onnxruntime(index, "1.21.0", code=None)
    made, codes = planned(cpu=True, index=str(index))
    assert ("wheel-passed-over" in codes, made.genai, made.onnxruntime != "1.21.0") == (True, "0.15.2", True)


@pytest.mark.parametrize("wish", [{"ref": "0.13.1"}, {"define": ("X=1",)}])
def test_an_index_does_not_stand_in_for_a_build_that_was_asked_for(wish, index):
    jetson_wheels.genai(index, "0.13.1")
    made, codes = planned(index=str(index), ort="1.23.0", **wish)
    assert ([spec.name for spec in made.products], made.downloads) == (["onnxruntime-genai"], ())
    assert "flag-unused" in codes


@pytest.mark.parametrize(
    "options",
    [
        {"target": "orin-jp6.0", "ort_index": "jetson"},
        {"index": "index"},
        {"recipe": "onnxruntime", "ort_index": "jetson"},
    ],
)
def test_a_flag_without_effect_is_reported(options, index):
    assert "flag-unused" in planned(**options)[1]


def on_device(ort, genai, *, target=ORIN, cuda=True, comments=(), **fields):
    """The packages that a device keeps, the versions that it then has, and the warnings."""
    names = ("onnxruntime-gpu", "onnxruntime-genai-cuda") if cuda else ("onnxruntime", "onnxruntime-genai")
    stack = DeviceStack(dict(zip(names, (ort, genai), strict=True)), dict.fromkeys(names, ()), comments=comments)
    with events.listening(heard := Heard()):
        ready = plan_shipment(target, ContentOptions(**fields), Cache.default(), stack=stack)
    replaced = heard.codes.count("stack-replaced")
    return list(ready.kept.packages.values()), (ready.plan.onnxruntime, ready.plan.genai), replaced


def test_a_device_keeps_its_genai_and_onnxruntime_unless_others_are_named(index, dist):
    own = ("1.23.0", "0.11.2")
    assert on_device(*own) == on_device(*own, cuda=False) == (list(own), own, 0)
    ort, genai = jetson_wheels.onnxruntime(index, "1.24.0"), jetson_wheels.genai(index, "0.13.1")
    assert on_device(*own, wheel=(genai,)) == (["1.23.0"], ("1.23.0", "0.13.1"), 0)
    assert (
        on_device(*own, wheel=(ort,)) == on_device(*own, ort_index=str(index)) == (["0.11.2"], ("1.24.0", "0.11.2"), 0)
    )
    assert on_device(*own, index=str(index)) == ([], ("1.24.0", "0.13.1"), 0)
    jetson_wheels.genai(dist, "0.13.1")
    assert on_device(*own) == (["1.23.0"], ("1.23.0", "0.13.1"), 0)


def test_a_new_model_is_judged_by_the_devices_own_genai_and_onnxruntime(tmp_path):
    model = str(tiny_model(tmp_path / "model"))
    assert on_device("1.23.0", "0.11.2", model=model)[0] == ["1.23.0", "0.11.2"]
    assert failure_of(on_device, "1.23.0", "0.4.0", model=model) == (3, "model-export")
    here = resolve_target(None, str(python()), Cache.default())
    kept, (_, genai), replaced = on_device("1.32.0", "0.4.0", target=here, cuda=False, model=model)
    assert (kept, genai != "0.4.0", replaced) == (["1.32.0"], True, 1)
    lacking = ("edgebuild-kernels head_sizes=64 plain_flash=ON operators=GroupQueryAttention on_cpu=",)
    assert failure_of(on_device, "1.23.0", "0.11.2", comments=lacking, model=model) == (3, "model-kernel-left-out")


def test_no_command_takes_an_onnxruntime_that_lacks_the_models_kernels(index, dist, tmp_path):
    lacking = "edgebuild-kernels head_sizes=64 plain_flash=ON operators=GroupQueryAttention on_cpu="
    for folder in (index, dist):
        jetson_wheels.onnxruntime(folder, "1.23.0", comment=lacking)
    jetson_wheels.genai(dist, "0.13.1")
    model = str(tiny_model(tmp_path / "model"))
    assert len(shipped().wheels) == 2
    assert failure_of(shipped, model=model) == (3, "model-kernel-left-out")
    assert downloads(planned(index=str(index))[0]) == ["onnxruntime-gpu==1.23.0"]
    made, codes = planned(index=str(index), model=model)
    assert (made.downloads, "wheel-passed-over" in codes) == ((), True)


def test_plan_and_build_agree_on_real_wheels(index, tmp_path):
    for real in (ort_wheel("1.22.0"), ort_wheel(), wheel("onnxruntime-genai==0.9.2")):
        (index / real.name).symlink_to(real)
    options = BuildOptions(python=str(make_venv(tmp_path / "venv")), cpu=True, index=str(index))
    previewed = api.plan(options)
    built = plan_here(options, Cache.default()).plan
    assert downloads(previewed) == ["onnxruntime==1.24.2", "onnxruntime-genai==0.9.2"]
    assert replace(built, target=previewed.target) == previewed


def test_a_saved_plan_pins_the_hash_of_a_published_wheel(index, monkeypatch, tmp_path):
    file = indexes.publish(index, "onnxruntime-gpu", "1.32.0", tag="cp312-cp312-manylinux_2_34_aarch64")
    indexes.forget_pip_settings(monkeypatch)
    with indexes.serving(index) as server:
        monkeypatch.setenv("PIP_INDEX_URL", server.url)
        edgebuild("plan", "--target", "orin-jp7.2")
        assert server.requests == []
        edgebuild("plan", "--target", "orin-jp7.2", "--save", "plan.json")
    [download] = json.loads((tmp_path / "plan.json").read_text())["downloads"]
    assert download["sha256"] == indexes.sha256(file)


def test_the_password_of_an_index_is_used_but_never_shown_or_stored(index, tmp_path):
    indexes.link(jetson_wheels.onnxruntime(index / "onnxruntime-gpu", "1.19.2"))
    with indexes.serving(index, login=f"me:{PASSWORD}") as server:
        flags = ("plan", "--target", ORIN.name, "--ort-index", server.url.replace("://", f"://me:{PASSWORD}@"))
        runs = [
            edgebuild(*flags, "--save", "plan.json", "--verbose"),
            edgebuild(*flags, json=False),
            edgebuild(*flags, "--ref", "0.15.2", expect=3),
        ]
    assert runs[0].json["plan"]["downloads"][0]["index"] == server.url
    assert "--ort-index" in runs[2].finding("way-out")["fix"]
    assert not any(PASSWORD in run.stdout + run.stderr for run in runs)
    assert not any(PASSWORD.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_secret_definition_is_asked_for_again_when_a_plan_is_replayed(tmp_path):
    flags = ("--python", make_venv(tmp_path / "venv"), "--cpu", "--define", f"API_TOKEN={PASSWORD}")
    edgebuild("plan", *flags, "--offline", "--save", "plan.json")
    saved = tmp_path / "plan.json"
    assert PASSWORD not in saved.read_text()
    assert failure_of(plan_here, BuildOptions(plan=saved), Cache.default()) == (2, "flag-invalid")
    replayed = plan_here(BuildOptions(plan=saved, define=(f"API_TOKEN={PASSWORD}",)), Cache.default()).plan
    assert replayed.products[-1].user_defines == {"API_TOKEN": PASSWORD}


def test_a_refusal_gives_the_chain_of_reasons_down_to_jetpacks_cudnn(tmp_path):
    model = tiny_model(tmp_path / "model")
    edit_config(model, {"model.bot_token_id": 1})
    run = edgebuild("plan", "--target", "orin-jp6.0", "--new-ort", "--model", model, expect=3)
    _, model_needs, _, genai_needs, compiled, fact = run.finding("chain-of-reasons")["message"].splitlines()
    assert model_needs.startswith("The model needs onnxruntime-genai >=0.15")
    assert genai_needs == "onnxruntime-genai 0.15.0 needs onnxruntime >=1.23."
    assert compiled.endswith("so onnxruntime 1.23.2 would be compiled.")
    assert fact == "onnxruntime 1.23.2 needs cuDNN >=9, and JetPack 6.0 comes with cuDNN 8.9."
    assert "1.19.2" not in run.stdout
    assert "--new-ort" not in run.stdout


def test_cuda_arch_tells_the_audit_which_gpu_to_check_for(tmp_path):
    file = str(jetson_wheels.onnxruntime(tmp_path, "1.23.0", code="sm_90"))
    assert failure_of(planned, ort=file) == (3, "wheel-gpu-code")
    assert planned(ort=file, cuda_arch=("90",))[0].sms == (90,)
    assert failure_of(planned, ort=file, cuda_arch=("87,90",)) == (3, "wheel-gpu-code")


def test_an_orin_gets_the_cuda_wheel_though_a_cpu_wheel_is_newer(dist):
    jetson_wheels.onnxruntime(dist, "1.23.0")
    with_cuda = jetson_wheels.genai(dist, "0.13.1")
    made_later(for_cpu := jetson_wheels.genai(dist, "0.15.2", code=None), than=with_cuda)
    assert shipped().wheels[-1] == str(with_cuda)
    assert shipped(cpu=True).wheels[-1] == str(for_cpu)


def test_the_model_chooses_among_the_wheels_in_dist(dist, tmp_path):
    jetson_wheels.onnxruntime(dist, "1.23.0")
    older = jetson_wheels.genai(dist, OLDEST)
    made_later(jetson_wheels.genai(dist, "0.15.2"), than=older)
    assert shipped().genai == "0.15.2"
    for_model = shipped(model=str(tiny_model(tmp_path / "model", OLDEST)))
    assert (for_model.genai, for_model.pins) == (OLDEST, ("numpy<2",))


def test_a_bundle_with_an_ort_that_lacks_its_library_is_refused(dist):
    ort = jetson_wheels.onnxruntime(dist, "1.23.0", with_library=False)
    jetson_wheels.genai(dist, "0.15.2")
    assert "ort-no-library" in edgebuild("bundle", "--target", ORIN.name, "--wheel", ort, expect=3).codes
    assert not list(dist.parent.glob("*.bundle"))


def cross_built(target):
    """genai, its record as a container writes it, its ORT, and a later ORT of another build."""
    folder = Path("dist", target.name).absolute()
    built_against = jetson_wheels.onnxruntime(folder, "1.23.0")
    made_later(jetson_wheels.onnxruntime(folder, "1.24.0"), than=built_against)
    runtime = replace(named_runtime(built_against, Cache.default()), path="/context/gone.whl")
    record = load_record(DATA / "formats/record-1.json")
    spec = replace(record.spec, toolchain=replace(record.spec.toolchain, toolkit=target.toolkits[0]))
    documents.save(record_path(jetson_wheels.genai(folder, "0.15.2")), replace(record, spec=spec, runtime=runtime))


def test_a_compiled_wheel_that_is_not_sent_is_named_and_a_genai_that_failed_is_refused(dist):
    cross_built(ORIN)
    [genai] = dist.glob("*genai*.whl")
    record = load_record(record_path(genai))
    documents.save(record_path(pure_wheel(dist, "camera", "1.0", {"camera.py": ""})), record)
    pure_wheel(dist, "copied", "1.0", {})
    heard = Heard()
    with events.listening(heard):
        shipped(ORIN)
    assert [finding.code for finding in heard.findings if "-1.0-py3" in finding.fix] == ["wheel-passed-over"] * 2

    documents.save(record_path(genai), replace(record, sha256=sha256_of(genai), failed="its smoke test"))
    assert failure_of(shipped, ORIN) == (3, "smoke-failed")


def test_a_device_gets_the_wheels_of_a_like_target_with_the_runtime_that_they_were_built_against():
    cross_built(named_target("agx-orin-jp6.2"))
    made = shipped(named_target("orin-jp6.2.1"))
    assert (made.genai, made.onnxruntime) == ("0.15.2", "1.23.0")
    assert failure_of(shipped, named_target("xavier-jp5.1.2")) == (3, "wheel-not-built")


def test_a_device_without_cuda_is_refused_before_anything_is_sent():
    cross_built(ORIN)
    with pytest.raises(RefusalError) as refusal:
        shipped(replace(ORIN, cuda=None, toolkits=(), cudnn=None))
    assert [finding.fix for finding in refusal.value.findings] == [
        "sudo apt-get install -y cuda-toolkit-12-6",
        "sudo apt-get install -y nvidia-cudnn-dev",
    ]


def test_a_wheel_of_a_newer_cuda_needs_that_toolkit_and_gets_its_loader_path():
    stock = named_target("orin-jp5.1.2")
    cross_built(replace(stock, toolkits=(packaged_toolkit("11.8"),)))
    with pytest.raises(RefusalError, match=r"lacks CUDA 11\.8"):
        shipped(stock)
    assert loader_folders(stock, shipped(stock, force=True).toolkit)[0] == "/usr/local/cuda-11.8/compat"


def test_setup_previews_what_it_would_do_on_a_device(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run = edgebuild("setup", "--target", "orin-jp5.1.1", "--offline")
    made, as_root = run.json["plan"], [" ".join(command) for command in run.json["as_root"]]
    assert (made["genai"], made["onnxruntime"], made["model"]) == (OLDEST, "1.19.2", "phi-3-vision")
    assert "apt-get install -y cuda-toolkit-11-8 cuda-compat-11-8" in as_root
    assert not (tmp_path / "genai").exists()


def test_with_both_wheels_on_an_index_a_flashed_device_needs_no_compiler(index, tmp_path):
    jetson_wheels.onnxruntime(index, "1.23.0")
    jetson_wheels.genai(index, "0.15.2")
    bare = replace(ORIN, cuda=None, toolkits=(), cudnn=None, compilers=(), python_headers=False)
    documents.save(tmp_path / "flashed.json", bare)
    run = edgebuild("setup", "--target", "flashed.json", "--index", index, "--no-model")
    assert run.json["plan"]["specs"] == []
    assert [command[-1] for command in run.json["as_root"]] == [
        "update",
        "cuda-toolkit-12-6",
        "nvidia-cudnn-dev",
    ]


def test_a_nightly_on_an_index_comes_after_its_releases_unless_it_was_made_current(index):
    for version in ("1.23.0", "1.25.0.dev20260101"):
        jetson_wheels.onnxruntime(index, version)
    assert planned(ort_index=str(index))[0].onnxruntime == "1.23.0"
    current = [path.name for path in index.rglob("*dev*.whl")]
    (index / "catalogue.json").write_text(json.dumps({"current": {"3.10": {"wheels": current}}}))
    assert planned(ort_index=str(index))[0].onnxruntime == "1.25.0.dev20260101"


def test_a_damaged_wheel_on_an_index_or_in_dist_is_passed_over(index, dist):
    for folder in (index, dist):
        jetson_wheels.onnxruntime(folder, "1.23.0")
        os.truncate(jetson_wheels.onnxruntime(folder, "1.24.0"), 100)
    jetson_wheels.genai(dist, "0.15.2")
    assert planned(ort_index=str(index))[0].onnxruntime == shipped().onnxruntime == "1.23.0"


def test_while_an_index_is_down_its_cached_wheels_serve(index):
    indexes.link(jetson_wheels.onnxruntime(index / "onnxruntime-gpu", "1.23.0"))
    with indexes.serving(index) as server:
        before, _ = planned(ort_index=server.url)
    after, codes = planned(ort_index=server.url)
    assert (after.downloads, codes) == (before.downloads, ["download-failed"])


def test_a_wheel_that_the_jetson_index_has_lost_gives_way_to_its_older_one_also_offline(index):
    indexes.link(jetson_wheels.onnxruntime(index / "onnxruntime-gpu", "1.23.0"))

    def chosen(url, cache):
        tabled = [wheel for wheel in shipped_data()["wheels"] if wheel.download.index]
        wheels = tuple(dataclasses.replace(wheel, download=replace(wheel.download, index=url)) for wheel in tabled)
        request = request_for(ORIN, ort_index="jetson", wheels=wheels)
        made = decide(consult_indexes(request, BuildOptions(ort_index="jetson"), cache, preview=False))
        return made.onnxruntime, made.pins

    with indexes.serving(index) as server:
        assert failure_of(chosen, server.url, Cache.default(offline=True)) == (4, "offline")
        assert chosen(server.url, Cache.default()) == ("1.23.0", ("numpy<2",))
    assert chosen(server.url, Cache.default(offline=True)) == ("1.23.0", ("numpy<2",))


def test_the_last_build_is_shipped_even_if_only_an_older_one_suits_the_ort_in_dist(dist, index):
    jetson_wheels.onnxruntime(dist, "1.19.2")
    made_later(jetson_wheels.genai(dist, "0.15.2"), than=jetson_wheels.genai(dist, OLDEST))
    jetson_wheels.onnxruntime(index, "1.23.0")
    made = shipped(ort_index=str(index))
    assert (made.genai, made.onnxruntime) == ("0.15.2", "1.23.0")


def test_a_secret_in_a_compiler_variable_comes_from_the_environment_on_replay(tmp_path, monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "-DAPI_KEY=abc")
    saved, cache = tmp_path / "plan.json", Cache.default(offline=True)
    api.plan(BuildOptions(python=str(ort_python()), cpu=True), cache=cache, save=saved)
    assert plan_here(BuildOptions(plan=saved), cache).plan.products[-1].user_environment == {
        "CXXFLAGS": "-DAPI_KEY=abc"
    }
    monkeypatch.delenv("CXXFLAGS")
    assert failure_of(plan_here, BuildOptions(plan=saved), cache) == (2, "flag-invalid")
