"""`check` against real runtimes: it refuses what they fail on, and passes what they run."""

import codecs
import functools
import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from edgebuild import api
from edgebuild.core.cache import Cache
from edgebuild.core.versions import satisfies
from edgebuild.models.catalogue import small_models
from edgebuild.models.inspection import inspect_folder
from edgebuild.models.settings import table
from edgebuild.targets.ort.operators import ask_for_operators, tabled_operators
from tests.support import model_faults as faults
from tests.support.cli import edgebuild
from tests.support.model_faults import configured
from tests.support.models import (
    BARE_GENAI,
    GENAI_RELEASES,
    MIDDLE,
    NEWEST,
    OLDEST,
    SMOLLM2,
    edit_config,
    genai_python,
    linked_copy,
    old_ort_python,
    smollm2,
    tiny_model,
    tiny_text_model,
)
from tests.support.parts import call, make_venv
from tests.support.servers import free_port

PROMPT = "<|user|>\nHello<|end|>\n<|assistant|>\n"
PROBE = Path(__file__).parents[2] / "tools/genai_probe.py"


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    """`check` in this process, on an installed genai and its ORT. Gives the codes of each severity."""
    cache = Cache(tmp_path_factory.mktemp("cache"))

    def codes(model, release, **options):
        findings = api.check(model, cache=cache, python=genai_python(release), **options).findings
        return {f"{finding.severity} {finding.code}" for finding in findings}

    return codes


def bare_genai(model, release, prompt=PROMPT, *new_tokens):
    """The answer, or the last words of a genai that failed. Its address space is limited to 16 GiB."""
    command = ["sh", "-c", 'ulimit -c 0; ulimit -v 16777216; exec "$@"', "-", genai_python(release), BARE_GENAI]
    done = subprocess.run([*command, model, prompt, *new_tokens], capture_output=True, errors="replace", timeout=300)
    return f"exit {done.returncode}: {done.stderr}" if done.returncode else json.loads(done.stdout)["text"]


def other_export(release):
    return lambda folder: tiny_model(folder, release)


def decoder(**changes):
    return configured({f"model.decoder.{key}": value for key, value in changes.items()})


def names(**changes):
    return configured({f"model.decoder.inputs.{key}": value for key, value in changes.items()})


CRASH = "exit -"
# The damage, a genai that fails on it, how it fails, and the finding.
FAULTS = {
    "newer attribute": (faults.newer_attribute, OLDEST, "Unrecognized attribute: softcap", "model-operator"),
    "subgraph": (faults.newer_operator_in_a_subgraph, MIDDLE, "No Op registered for Swish", "model-operator"),
    "required attribute": (faults.required_attribute_missing, NEWEST, "'num_heads' is missing", "model-operator"),
    "custom operator": (faults.custom_operator, NEWEST, "not a registered function", "model-operator"),
    "custom library": (
        decoder(session_options={"custom_ops_library": "libabsent.so"}),
        NEWEST,
        "Failed to load library",
        "model-file-missing",
    ),
    "own input": (faults.input_of_the_users_own, NEWEST, "Missing Input: style", "model-input-unfed"),
    "processor step": (faults.unknown_processor_step, NEWEST, "type is not supported", "model-processor-step"),
    "IR version": (faults.newer_ir, OLDEST, "Unsupported model IR version: 11", "model-format-too-new"),
    "opset": (faults.newer_opset, OLDEST, "Opset 22 is under development", "model-format-too-new"),
    "older export": (other_export(OLDEST), NEWEST, "Unknown value.*visual_features", "model-export"),
    "newer export": (other_export(NEWEST), OLDEST, "Unknown value.*image_features", "model-export"),
    "newer key": (configured({"search.chunk_size": 8}), MIDDLE, "Unknown value.*chunk_size", "model-config-key"),
    "misspelt key": (configured({"search.topk": 8}), NEWEST, "Unknown value.*topk", "model-config-key"),
    "merges": (faults.merges_as_pairs, OLDEST, "type must be string, but is array", "model-tokenizer-merges"),
    "input name": (names(inputs_embeds="embeds"), MIDDLE, "exit 1.*embeds", "model-names"),
    "unfed input": (faults.unfed_position_ids, MIDDLE, "Missing Input: position_ids", "model-names"),
    "no %d": (names(past_key_names="past_key_values.key"), MIDDLE, "exit 1.*past_key_values", "model-names"),
    "KV heads": (decoder(num_key_value_heads=32), MIDDLE, "Got: 32 Expected: 2", "model-shapes"),
    "head size": (decoder(head_size=32), OLDEST, "Got: 32 Expected: 16", "model-shapes"),
    "no layers": (decoder(num_hidden_layers=None), MIDDLE, CRASH, "model-shapes"),
    "shared buffer": (faults.concatenated_cache, MIDDLE, "Concat node", "model-shared-buffer"),
    "BOM": (faults.byte_order_mark, NEWEST, "JSON Error.*at line 1 index 1", "model-config-bom"),
    "LFS pointer": (faults.lfs_pointer, NEWEST, "Protobuf parsing failed", "model-lfs-pointer"),
    "data missing": (faults.data_missing, NEWEST, "exit 1.*decoder.onnx.data", "model-file-missing"),
    "data cut": (faults.data_cut, MIDDLE, "out of bounds or can not be read in full", "model-data-cut"),
    "data linked": (faults.data_linked, NEWEST, "escapes model directory", "model-data-link"),
    "folder": (faults.decoder_is_a_folder, NEWEST, "exit 1.*(directory|parsing failed)", "model-file-is-folder"),
    "scales": (faults.float16_scales, NEWEST, "bound to different types", "model-tensor-type"),
    "mask": (faults.mask_of_floats, MIDDLE, "int32 or int64", "model-tensor-type"),
    "pattern": (faults.pattern_by_letter_case, MIDDLE, "Invalid regex", "model-tokenizer-pattern"),
    "class": (faults.tokenizer_setting(tokenizer_class="Mine"), MIDDLE, "class: Mine", "model-tokenizer-class"),
    "type": (configured({"model.vision": None}), MIDDLE, "Protobuf parsing failed", "model-type"),
    "processor": (
        lambda folder: (folder / "processor_config.json").write_text("{}"),
        NEWEST,
        "'processor' not found",
        "model-config-value",
    ),
    "end token": (
        configured({"model.eos_token_id": 10**8, "search.min_length": 64}),
        OLDEST,
        CRASH,
        "model-config-value",
    ),
}


@pytest.mark.parametrize(("damage", "release", "failure", "code"), FAULTS.values(), ids=FAULTS)
def test_check_refuses_what_the_runtime_fails_on(tmp_path, judge, damage, release, failure, code):
    model = tiny_model(tmp_path / "model", release)
    damage(model)
    assert judge(model, release) - {"error model-unsupported"} == {f"error {code}"}
    assert re.search(failure, said := bare_genai(model, release), re.DOTALL), said


@pytest.mark.parametrize("release", GENAI_RELEASES)
def test_the_table_of_settings_holds_what_the_wheels_say(tmp_path, release):
    settings = {setting: versions for versions, listed in table().settings.items() for setting in listed}
    command = (genai_python(release), PROBE, tiny_model(tmp_path / "model", release))
    taken = call(*command, input="\n".join(settings)).splitlines()
    assert taken == [setting for setting, versions in settings.items() if satisfies(release, versions)]


def test_what_run_and_serve_cannot_do_check_says_and_they_refuse_at_the_start(tmp_path):
    model = tiny_model(tmp_path / "model")
    faults.as_whisper(model)
    flags = ("--model", model, "--python", genai_python(NEWEST))
    for command in (["check"], ["run", "--prompt", "Hi"], ["serve", "--port", free_port()]):
        assert edgebuild(*command, *flags, expect=3).codes == ["model-unsupported"]


def test_the_small_model_that_a_refusal_offers_is_as_the_catalogue_says():
    [entry] = small_models()
    real, listed = inspect_folder(smollm2()).footprint, entry.survey("cpu").footprint
    assert (entry.name, replace(real, weight_bytes=listed.weight_bytes, model_type=listed.model_type)) == (
        SMOLLM2,
        listed,
    )
    assert real.weight_bytes == pytest.approx(listed.weight_bytes, rel=0.05)
    assert api.preview_setup(api.SetupOptions(target="orin-nano-4gb-jp6.2", model=smollm2())).plan.genai == "0.15.2"


def test_what_genai_passes_over_is_no_reason_to_refuse_a_text_model(tmp_path, judge):
    model = tiny_text_model(tmp_path / "model")
    edit_config(model, {"model.vision": {"filename": "absent.onnx"}, "search.max_length": 10**5})
    with (model / "genai_config.json").open("a") as config:
        config.write("}")
    assert judge(model, NEWEST) == {"warning model-stage-unused", "warning model-search"}
    [answer] = edgebuild("run", "--model", model, "--prompt", "Hi", "--python", genai_python(NEWEST)).json["results"]
    assert answer["text"] == "no image"


@pytest.mark.parametrize("provider", ["dml", "cuda"])
def test_a_provider_that_genai_lacks_is_a_warning_since_run_overrides_it(tmp_path, judge, provider):
    model = tiny_model(tmp_path / "model")
    edit_config(model, {"model.decoder.session_options.provider_options": [{provider: {}}]})
    assert (judge(model, NEWEST), bare_genai(model, NEWEST)[:6]) == ({"warning model-provider"}, "exit 1")
    [answer] = edgebuild("run", "--model", model, "--prompt", "Hi", "--python", genai_python(NEWEST)).json["results"]
    assert answer["text"] == "no image"


@pytest.mark.parametrize(("call", "tabled"), [("replace('a', 'b')", True), ("zfill(9)", False)])
def test_a_template_that_genai_cannot_render_is_a_warning(tmp_path, judge, call, tabled):
    model = tiny_model(tmp_path / "model")
    faults.tokenizer_setting(chat_template="{{ messages[0].content.%s }}" % call)(model)  # noqa: UP031
    assert judge(model, NEWEST) == {"warning model-chat-template"}
    assert judge(model, NEWEST, ref=NEWEST) == ({"warning model-chat-template"} if tabled else set())


def test_a_plain_graph_is_judged_against_onnx_runtime_alone(tmp_path):
    graph = tiny_model(tmp_path / "model") / "decoder.onnx"
    (graph.parent / "genai_config.json").unlink()
    report = edgebuild("check", "--model", graph, "--python", genai_python(MIDDLE)).json["model"]
    assert (report["path"], report["needs_onnxruntime"], report["genai"]) == (str(graph), ">=1.17", None)
    assert edgebuild("check", "--model", graph, "--python", old_ort_python(), expect=3).codes == ["model-operator"]


def test_a_max_length_beyond_the_memory(tmp_path, judge):
    model = tiny_text_model(tmp_path / "model")
    edit_config(model, {"model.context_length": 2**31 - 1, "search.max_length": 2**31 - 1})
    assert judge(model, MIDDLE) == set()
    assert judge(model, MIDDLE, max_length=2**31 - 1) == {"error model-memory"}
    assert "Could not allocate" in bare_genai(model, MIDDLE)
    [answer] = edgebuild("run", "--model", model, "--prompt", "Hi", "--python", genai_python(MIDDLE)).json["results"]
    assert (answer["text"], answer["peak_memory_mb"] < 500) == ("no image", True)


@pytest.mark.parametrize("release", GENAI_RELEASES)
def test_sound_models_pass(tmp_path, judge, release):
    for model in (tiny_model(tmp_path / "vision", release), tiny_text_model(tmp_path / "text")):
        assert (judge(model, release), bare_genai(model, release)) == (set(), "no image")


def test_a_real_model_passes(judge):
    assert judge(smollm2(), MIDDLE) == judge(smollm2(), NEWEST) == set()


@pytest.mark.parametrize("changes", [{"num_key_value_heads": 32}, {"head_size": 32}, {"num_hidden_layers": 2}], ids=str)
def test_a_wrong_size_that_newer_releases_get_over_is_a_warning(tmp_path, judge, changes):
    model = tiny_model(tmp_path / "model")
    decoder(**changes)(model)
    assert (judge(model, NEWEST), bare_genai(model, NEWEST)) == ({"warning model-shapes"}, "no image")


def test_plan_lets_the_model_choose_the_genai(tmp_path):
    model = tiny_model(tmp_path / "model")
    decoder(num_key_value_heads=32)(model)
    command = ("plan", "--target", "orin-jp7.2", "--model", model)
    assert satisfies(edgebuild(*command).json["plan"]["genai"], ">=0.15")
    assert "model-shapes" in edgebuild(*command, "--ref", "0.14.1", expect=3).codes


SAVED_AS = {
    "Windows": lambda text: text.replace("\n", "\r\n").replace("  ", "\t").encode(),
    "BOM": lambda text: codecs.BOM_UTF8 + text.encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "DOS": lambda text: text.encode() + b"\x1a",
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("files", ["genai_config.json", "[pt]*.json"])
def test_configs_as_editors_save_them_run_or_are_fixed(tmp_path, judge, form, files):
    model = tiny_model(tmp_path / "model")
    for file in model.glob(files):
        file.write_bytes(SAVED_AS[form](file.read_text()))
    assert (judge(model, NEWEST) == set()) == (bare_genai(model, NEWEST) == "no image")
    assert (judge(model, NEWEST, fix=True), bare_genai(model, NEWEST)) == (set(), "no image")


def test_fix_makes_a_model_with_three_faults_run(tmp_path):
    model, python = tiny_model(tmp_path / "model", OLDEST), genai_python(OLDEST)
    for damage in (faults.concatenated_cache, faults.merges_as_pairs, faults.byte_order_mark):
        damage(model)
    refused = edgebuild("check", "--model", model, "--python", python, expect=3)
    assert set(refused.codes) == {"model-config-bom", "model-shared-buffer", "model-tokenizer-merges"}
    assert all("--fix" in finding["fix"] for finding in refused.json["findings"])
    assert edgebuild("check", "--model", model, "--python", python, "--fix").codes == ["model-repaired"] * 2
    assert not bare_genai(model, OLDEST).startswith("exit")


def test_joined_merges_tokenize_a_real_vocabulary_identically(tmp_path, judge):
    model = linked_copy(smollm2(), tmp_path / "model")
    assert (judge(model, OLDEST), judge(model, OLDEST, fix=True)) == ({"error model-tokenizer-merges"}, set())
    script = "import sys, onnxruntime_genai as g; print(list(g.Tokenizer(g.Model(sys.argv[1])).encode(sys.argv[2])))"
    text = f"Übermäßig naïve, 東京 12345 ## ###\r\n\t{BARE_GENAI.read_text()}"
    tokens = [subprocess.check_output([genai_python(MIDDLE), "-c", script, at, text]) for at in (model, smollm2())]
    assert tokens[0] == tokens[1]
    assert tokens[0].count(b",") > 400


def test_check_changes_nothing_in_the_environment(tmp_path):
    python = make_venv(tmp_path / "venv", f"onnxruntime-genai=={MIDDLE}", "onnxruntime==1.22.0", "numpy", deps=False)
    model = tiny_model(tmp_path / "model")
    edit_config(model, {"search.topk": 8})  # so that genai is imported too
    before = set((tmp_path / "venv").rglob("*"))
    run = edgebuild("check", "--model", model, "--python", python, env={"PYTHONDONTWRITEBYTECODE": ""}, expect=3)
    assert "The installed genai refuses" in run.finding("model-config-key")["message"]
    assert set((tmp_path / "venv").rglob("*")) == before


class TestTheReportThatStartedIt:
    """Phi-3-vision's GroupQueryAttention on ONNX Runtime 1.16.3."""

    @pytest.fixture
    def model(self, tmp_path):
        return tiny_model(tmp_path / "model", OLDEST)

    @staticmethod
    def assert_names_the_cause(run):
        message = run.finding("model-operator")["message"]
        assert "gives GroupQueryAttention 9 inputs (1 node); ONNX Runtime 1.16.3 takes 7, 1.17 is the first" in message

    def test_the_runtime_fails(self, model):
        script = "import onnxruntime as o; o.InferenceSession('decoder.onnx', providers=['CPUExecutionProvider'])"
        done = subprocess.run([old_ort_python(), "-c", script], cwd=model, capture_output=True, text=True)
        assert "has input size 9 not in range [min=7, max=7]" in done.stderr

    @pytest.mark.parametrize("installed", [True, False])
    def test_check_says_so(self, model, installed):
        runtime = ["--python", old_ort_python()] if installed else ["--ort", "1.16.3", "--ref", "v0.4.0"]
        run = edgebuild("check", "--model", model, *runtime, expect=3)
        self.assert_names_the_cause(run)
        assert (run.json["model"]["needs_onnxruntime"], run.json["model"]["needs_genai"]) == (">=1.17", "<0.5")

    def test_plan_says_so_and_offers_a_stack(self, model):
        run = edgebuild("plan", "--target", "orin-jp5.1.1", "--ort", "1.16.3", "--model", model, expect=3)
        self.assert_names_the_cause(run)
        assert re.search(r"onnxruntime 1\.19\.2 .* onnxruntime-genai 0\.4\.0", run.finding("way-out")["message"])


@pytest.mark.parametrize("python", [old_ort_python, functools.partial(genai_python, MIDDLE)], ids=["1.16.3", "1.22.0"])
def test_the_table_holds_what_the_wheels_say(python):
    asked = ask_for_operators(python())
    tabled = tabled_operators(asked.version)
    assert (tabled.ir, tabled.opset) == (asked.ir, asked.opset)
    assert {name: schemas for name, schemas in tabled.schemas.items() if schemas} == asked.schemas


def test_a_catalogue_model_is_judged_for_a_board_before_any_download():
    command = ("check", "--model", "phi-3-vision", "--target", "orin-nx-jp6.2", "--offline")
    run = edgebuild(*command, json=False)
    assert "384 MiB of KV cache for each 1,024 tokens" in run.stdout
    assert "checked against 0.15.2" in run.stdout
    assert "max_length up to 8704" in " ".join(run.stdout.split())
    assert "model-memory" in edgebuild(*command, "--max-length", 131072, expect=3).codes


@pytest.mark.parametrize(("file", "code"), [("genai_config.json", "model-json"), ("vision.onnx", "model-not-onnx")])
def test_an_unreadable_model_exits_2(tmp_path, file, code):
    model = tiny_model(tmp_path / "model")
    (model / file).write_bytes((model / file).read_bytes()[:700])
    assert edgebuild("check", "--model", model, "--target", "orin-jp6.2", expect=2).codes == [code]
