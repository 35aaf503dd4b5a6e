"""`convert` with genai's real model builders, and with decoders of a user's own."""

import json
import shutil

import pytest
from onnx import helper

from edgebuild import api
from edgebuild.commands.convert import intended_runtime
from edgebuild.core import events
from edgebuild.core.cache import Cache
from edgebuild.models.compatibility import RuntimeVersions
from edgebuild.models.conversion.builders import choose_builder, table
from edgebuild.models.conversion.checkpoint import Checkpoint, find_checkpoint
from edgebuild.models.conversion.comparison import LOGIT_TOLERANCE, require_all_weights
from edgebuild.models.conversion.generation import carry_over
from edgebuild.models.conversion.tokenizer import copy_tokenizer
from edgebuild.models.hub import RemoteFile, Repository
from edgebuild.models.inspection import inspect_folder
from edgebuild.targets.named import load_target
from edgebuild.targets.target import Target
from selftest.vocabulary import TOKENS
from tests.support import model_faults as faults
from tests.support.checkpoints import saved_by_transformers_5
from tests.support.cli import edgebuild
from tests.support.llama_tokenizers import write_llama_tokenizer
from tests.support.models import (
    CONVERTER_CACHE,
    GENAI_RELEASES,
    MIDDLE,
    NEWEST,
    OLDEST,
    SMOLLM2,
    Heard,
    edit_config,
    edit_graph,
    edit_json,
    failure_of,
    genai_python,
    linked_copy,
    smollm2,
    smollm2_weights,
    tiny_text_model,
)
from tests.support.upstream import write_files

SHARED_CACHE = {"EDGEBUILD_CACHE": CONVERTER_CACHE}
WORKSTATION = Target(name="workstation", arch="x86_64", python="3.11")
NEEDED_ORT = {builder.genai: builder.onnxruntime for builder in table().builders}
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
QUESTION = "What is the capital of France?"


def answer_of(model, release, prompt=QUESTION):
    command = ("run", "--model", model, "--prompt", prompt, "--max-new-tokens", 12, "--python", genai_python(release))
    return edgebuild(*command).json["results"][0]["text"]


def weights_with(folder, source=None, **settings):
    linked_copy(source or smollm2_weights(), folder)
    original = json.loads((folder / "config.json").read_text())
    (folder / "config.json").unlink()
    (folder / "config.json").write_text(json.dumps(original | settings))
    return folder


def refusal_of(model, **options):
    return failure_of(api.convert, api.ConvertOptions(model=model, output="out", **options))


def converted(model, output, **options):
    """The result, and the codes of what was reported."""
    heard = Heard()
    with events.listening(heard):
        result = api.convert(api.ConvertOptions(model=model, output=output, **options), cache=Cache(CONVERTER_CACHE))
    return result, set(heard.codes) - {"chat-format"}


def config_of(result):
    return json.loads((result.model.path / "genai_config.json").read_text())


class TestWeights:
    def test_an_id_on_the_hub_becomes_a_model_that_says_paris(self, tmp_path):
        run = edgebuild("convert", "--model", SMOLLM2, "--python", genai_python(NEWEST), env=SHARED_CACHE)
        model = tmp_path / "SmolLM2-135M-Instruct-int4-cpu"
        assert (run.json["model"]["path"], run.codes) == (str(model), ["convert-tokens-differ"])
        assert r"['\n', '\n'] for ['\n\n']" in run.finding("convert-tokens-differ")["message"]  # before a digit
        assert run.json["model"]["needs_onnxruntime"] == NEEDED_ORT[NEWEST]
        assert run.json["comparison"] == pytest.approx({"logits": 0, "tokens": 0, "cache": 0}, abs=0.03)
        assert "Paris" in run.json["results"][0]["text"]
        # transformers 5 would have dropped the step that splits digits.
        tokenizers = [json.loads((folder / "tokenizer.json").read_text()) for folder in (model, smollm2_weights())]
        assert tokenizers[0] == tokenizers[1]

    def test_what_transformers_5_saved_converts_for_cuda_on_version_4(self, tmp_path):
        result, codes = converted(saved_by_transformers_5("llama3"), tmp_path / "out", target="orin-jp6.0")
        assert (result.builder, result.model.needs_onnxruntime, codes) == ("0.9.0", NEEDED_ORT["0.9.0"], set())
        assert "cuda" in config_of(result)["model"]["decoder"]["session_options"]["provider_options"][0]
        assert result.comparison.logits < LOGIT_TOLERANCE / 10

    def test_the_oldest_builder_gets_llama_3_right_and_runs_none_of_the_repositorys_code(self, tmp_path):
        """By itself it scales by the wrong length, has a fixed epsilon, and writes merges that its genai refuses."""
        auto_map = {"AutoConfig": "trap.Config"}
        weights = weights_with(tmp_path / "my weights", saved_by_transformers_5("llama3"), auto_map=auto_map)
        (weights / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
        result, codes = converted(weights, tmp_path / "it's here", python=genai_python(OLDEST))
        assert (result.builder, codes) == (OLDEST, {"convert-left-out"})
        assert result.comparison.logits < LOGIT_TOLERANCE / 100
        assert "top_k" not in config_of(result)["search"]
        assert not (tmp_path / "ran").exists()

    def test_rope_scaling_that_the_builder_drops_leaves_nothing_even_by_force(self, tmp_path):
        rope = {"rope_type": "linear", "rope_theta": 5e5, "factor": 2.0}
        weights = weights_with(tmp_path / "weights", saved_by_transformers_5("llama3"), rope_parameters=rope)
        command = ("convert", "--model", weights, "--ref", OLDEST, "--output", "out", "--force")
        assert "linear" in edgebuild(*command, env=SHARED_CACHE, expect=7).finding("convert-mismatch")["fix"]
        assert not (tmp_path / "out").exists()

    def test_a_head_of_its_own_is_not_taken_for_the_embeddings(self, tmp_path):
        weights = weights_with(tmp_path / "weights", saved_by_transformers_5("llama3"), tie_word_embeddings=True)
        run = edgebuild("convert", "--model", weights, "--output", "out", env=SHARED_CACHE, expect=3)
        assert "tie_word_embeddings" in run.finding("convert-no-weights")["fix"]

    def test_a_window_on_the_wrong_layers_ends_the_context(self, tmp_path):
        result, codes = converted(saved_by_transformers_5("gemma2"), tmp_path / "out", target="orin-jp6.2")
        assert (result.builder, result.model.needs_onnxruntime) == ("0.15.2", NEEDED_ORT["0.15.2"])
        assert (config_of(result)["model"]["context_length"], codes) == (600, {"convert-context-limited"})
        assert result.comparison.logits < LOGIT_TOLERANCE / 10

    def test_rotary_tables_that_change_where_genai_does_not_expect_it_end_the_context(self, tmp_path):
        result, codes = converted(saved_by_transformers_5("phi3"), tmp_path / "out", target="orin-jp6.2")
        assert (config_of(result)["model"]["context_length"], codes) == (2048, {"convert-context-limited"})

    def test_the_space_that_genai_adds_after_a_control_token_is_named(self, tmp_path):
        weights = shutil.copytree(saved_by_transformers_5("llama3"), tmp_path / "weights")
        write_llama_tokenizer(weights, "first")
        _, codes = converted(weights, tmp_path / "out", target="orin-jp6.2")
        assert codes == {"convert-tokens-differ"}

    def test_an_older_builder_takes_over_and_no_release_is_called_any(self):
        command = ("convert", "--model", saved_by_transformers_5("gemma3"))
        run = edgebuild(*command, env=SHARED_CACHE, json=False)
        shown = run.stdout
        assert "genai >=0.9.0, ONNX Runtime >=1.20" in shown
        assert "not compared" not in shown
        assert "no chat template" in run.stderr

    @pytest.mark.parametrize(
        ("names", "code"),
        [
            ({"missing": ["lm_head.weight"]}, "convert-no-weights"),
            ({"missing": ["norm.weight"], "unused": ["_orig_mod.norm.weight"]}, "convert-no-weights"),
            ({"unused": ["q_proj.lora_A.default.weight"]}, "convert-adapter"),
        ],
    )
    def test_weights_that_transformers_only_logs_are_refused(self, names, code):
        checkpoint = find_checkpoint(str(smollm2_weights()), Cache.default(), with_code=False)
        assert failure_of(require_all_weights, checkpoint, **{"missing": [], "unused": [], **names}) == (3, code)

    @pytest.mark.parametrize(
        ("files", "code", "named"),
        [
            ({"adapter_config.json": {}, "adapter_model.safetensors": {}}, "convert-adapter", "adapter_model"),
            ({INDEX: {"weight_map": {"a": "b.safetensors"}}, "b.safetensors": {}}, "convert-no-weights", "two saves"),
            ({INDEX: {"weight_map": {"a": "b.safetensors"}}, WEIGHTS: None}, "convert-no-weights", "b.safetensors"),
            ({"model.fp16.safetensors": {}, WEIGHTS: None}, "convert-no-weights", "model.fp16.safetensors"),
            ({"tokenizer.json": None, "vocab.json": None}, "convert-tokenizer", "tokenizer.json"),
        ],
    )
    def test_a_folder_that_would_be_misread_is_refused_by_name(self, tmp_path, files, code, named):
        weights = weights_with(tmp_path / "weights")
        for name, document in files.items():
            (weights / name).unlink() if document is None else (weights / name).write_text(json.dumps(document))
        assert named in str(edgebuild("convert", "--model", weights, expect=3).finding(code))

    def test_two_statements_of_the_rope_are_refused(self, tmp_path):
        weights = weights_with(tmp_path / "weights", rope_parameters={"rope_type": "default", "rope_theta": 5.0})
        assert refusal_of(weights) == (2, "model-config-value")

    @pytest.mark.parametrize(
        ("settings", "code"),
        [
            ({"quantization_config": {"quant_method": "bitsandbytes"}}, "convert-quantised"),
            ({"architectures": ["MambaForCausalLM"]}, "convert-architecture"),
            ({"architectures": ["Phi3VForCausalLM"], "img_processor": {"name": "clip"}}, "convert-not-text"),
            ({"architectures": ["Gemma3ForConditionalGeneration"], "vision_config": {"a": 1}}, "convert-not-text"),
        ],
    )
    def test_what_cannot_be_converted_is_refused_before_pytorch_is_installed(self, tmp_path, settings, code):
        assert refusal_of(weights_with(tmp_path / "weights", **settings), ref=OLDEST) == (3, code)
        assert not (tmp_path / "cache/managed/converters").exists()
        assert not (tmp_path / "out").exists()

    def test_weights_beyond_the_memory_and_the_disk_are_refused_first(self, tmp_path):
        weights = weights_with(tmp_path / "weights")
        (weights / WEIGHTS).unlink()
        with (weights / WEIGHTS).open("wb") as hole:
            hole.truncate(2**42)
        run = edgebuild("convert", "--model", weights, "--ref", OLDEST, expect=3)
        assert set(run.codes) == {"convert-memory", "disk-full"}

    def test_the_repositorys_code_is_staged_only_when_it_is_trusted(self, tmp_path):
        weights = weights_with(tmp_path / "weights", auto_map={"AutoConfig": "own.Config"})
        (weights / "own.py").touch()
        for trusted in (False, True):
            staged = tmp_path / str(trusted)
            checkpoint = find_checkpoint(str(weights), Cache.default(), with_code=trusted)
            checkpoint.stage(staged, checkpoint.settings)
            assert (staged / "own.py").exists() == ("auto_map" in (staged / "config.json").read_text()) == trusted

    def test_a_folder_in_use_is_left_alone(self, tmp_path):
        (tmp_path / "out").mkdir()
        (tmp_path / "out/mine").touch()
        assert refusal_of(SMOLLM2) == (2, "output-in-use")

    def test_a_model_for_genai_needs_no_converting(self, tmp_path):
        assert refusal_of(tiny_text_model(tmp_path / "model")) == (3, "convert-no-weights")


def test_merges_with_a_carriage_return_stay_pairs_unless_genai_reads_none(tmp_path):
    """Llama 2's and Phi-3's tokenizers have them, and newer releases follow them only as pairs."""
    merges = [["a", "b"], [";", "\r"]]
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": {"merges": merges}}))
    for reads_pairs, expected in ((True, merges), (False, ["a b"])):
        copy_tokenizer(tmp_path, tmp_path, reads_pairs=reads_pairs)
        assert json.loads((tmp_path / "tokenizer.json").read_text())["model"]["merges"] == expected


def test_each_setting_and_template_is_carried_over_or_named(tmp_path):
    settings = {"hidden_size": 8, "eos_token_id": 0, "repetition_penalty": 1.2, "num_beams": 1, "min_length": 0}
    settings |= {"no_repeat_ngram_size": 3, "suppress_tokens": [1], "forced_bos_token_id": 0}
    templates = [{"name": name, "template": name} for name in ("default", "tool_use")]
    files = {
        "config.json": json.dumps(settings),
        "tokenizer.json": '{"model": {"vocab": {"a": 0}}}',
        "tokenizer_config.json": json.dumps({"chat_template": templates}),
        "additional_chat_templates/rag.jinja": "rag",
    }
    source, config = write_files(tmp_path / "source", files), {"model": {"vocab_size": 2}, "search": {}}
    with api.listening(api.Recorder()) as heard:
        copy_tokenizer(source, tmp_path)
        carry_over(source, tmp_path, config)
    assert [(finding.code, finding.message.partition(": ")[2]) for finding in heard.findings] == [
        ("convert-left-out", "rag, tool_use."),
        ("convert-left-out", "no_repeat_ngram_size, suppress_tokens, forced_bos_token_id."),
    ]
    assert config["search"]["repetition_penalty"] == 1.2


def test_the_other_templates_of_a_model_on_the_hub_are_named(tmp_path):
    files = [RemoteFile(name, 1, None, "") for name in ("chat_template.jinja", "additional_chat_templates/rag.jinja")]
    checkpoint = Checkpoint("a/b", tmp_path, {}, {}, False, (), Repository("a/b", "0" * 40, tuple(files)))
    with api.listening(api.Recorder()) as heard:
        checkpoint.report_what_is_left_out()
    assert [finding.message.partition(": ")[2] for finding in heard.findings] == ["rag."]


class TestChoosingTheBuilder:
    @pytest.mark.parametrize(
        ("onnxruntime", "genai", "builder"),
        [(None, None, table().builders[0].genai), ("1.22.0", "0.11.4", "0.9.0"), ("1.19.2", "0.9.0", "0.4.0")],
    )
    def test_it_is_the_newest_whose_output_loads(self, onnxruntime, genai, builder):
        assert choose_builder(RuntimeVersions(onnxruntime, genai), WORKSTATION).genai == builder

    def test_a_stock_jetpack_5_gets_what_setup_would_build(self):
        runtime = intended_runtime(load_target("xavier-jp5.1.2"), Cache.default(), ort=None, ref=None)
        assert choose_builder(runtime, WORKSTATION).writes_for(runtime)
        assert runtime.genai is not None

    def test_a_jetson_is_sent_to_a_workstation_where_no_builder_is_published_for_it(self):
        runtime = RuntimeVersions("1.21.0", "0.9.0")
        assert failure_of(choose_builder, runtime, load_target("orin-jp6.2")) == (3, "builder-unavailable")


OWN_NAMES = {
    "input_ids": "tokens",
    "attention_mask": "Mask",
    "past_key_values.0.key": "cache_k_0",
    "past_key_values.0.value": "cache_v_0",
    "present.0.key": "new/0/k",
    "present.0.value": "new/0/v",
    "logits": "scores",
}


def rename_ports(model):
    for port in (*model.graph.input, *model.graph.output):
        port.name = OWN_NAMES[port.name]
    model.graph.input.reverse()
    for node in model.graph.node:
        node.input[:] = [OWN_NAMES.get(name, name) for name in node.input]
        node.output[:] = [OWN_NAMES.get(name, name) for name in node.output]


def own_decoder(folder, *edits):
    """A graph and its tokenizer, with no config for genai."""
    tiny_text_model(folder)
    for edit in edits:
        edit(folder)
    edit_graph(folder / "decoder.onnx", rename_ports)
    edit_json(folder / "tokenizer_config.json", lambda settings: settings.update(eos_token="<|end|>"))
    (folder / "genai_config.json").unlink()
    return folder / "decoder.onnx"


class TestOwnGraph:
    @pytest.mark.parametrize("release", GENAI_RELEASES)
    def test_other_names_and_no_group_query_attention(self, tmp_path, release):
        by_hand = tiny_text_model(tmp_path / "by-hand")
        faults.concatenated_cache(by_hand)
        edit_config(by_hand, {"search.past_present_share_buffer": False})
        graph = own_decoder(tmp_path / "own", faults.concatenated_cache)
        run = edgebuild("convert", "--model", graph, "--python", genai_python(release))
        assert run.json["results"][0]["text"] == answer_of(by_hand, release) != ""
        config = json.loads((tmp_path / "decoder-genai/genai_config.json").read_text())
        inputs = config["model"]["decoder"]["inputs"]
        assert (inputs["past_key_names"], inputs["past_value_names"]) == ("cache_k_%d", "cache_v_%d")
        assert (config["search"]["max_length"], config["search"]["past_present_share_buffer"]) == (8192, False)
        assert run.json["comparison"] == pytest.approx({"logits": None, "tokens": 0, "cache": 0}, abs=0.05)

    def test_group_query_attention_shares_its_buffer_and_states_its_heads(self, tmp_path):
        result = api.convert(api.ConvertOptions(model=own_decoder(tmp_path / "own"), python=genai_python(MIDDLE)))
        config = inspect_folder(result.model.path).config
        sizes = [config["model"]["decoder"][key] for key in ("num_attention_heads", "num_key_value_heads", "head_size")]
        assert (result.answer.text, sizes, config["search"]["past_present_share_buffer"]) == (
            "no image",
            [4, 2, 16],
            True,
        )

    def test_a_head_size_that_the_graph_leaves_open_comes_from_the_settings(self, tmp_path):
        def open_head_size(model):
            for port in (*model.graph.input, *model.graph.output):
                for size in port.type.tensor_type.shape.dim[3:]:
                    size.dim_param = "head_size"

        graph = own_decoder(tmp_path / "own", faults.in_decoder(open_head_size))
        assert refusal_of(graph) == (3, "convert-sizes-unknown")
        graph.with_name("config.json").write_text('{"hidden_size": 64, "num_attention_heads": 4}')
        assert api.convert(api.ConvertOptions(model=graph, python=genai_python(MIDDLE))).answer.text == "no image"

    def test_a_graph_without_a_cache_is_told_what_to_add(self, tmp_path):
        graph = own_decoder(tmp_path / "own")
        edit_graph(graph, lambda model: model.graph.output.pop())
        finding = edgebuild("convert", "--model", graph, expect=3).finding("convert-no-cache")
        assert "past_key_values.N.key" in finding["fix"]

    def test_the_end_tokens_template_and_sampling_of_all_files_are_kept(self, tmp_path):
        graph = own_decoder(tmp_path / "own")
        generation = {"eos_token_id": [5], "repetition_penalty": 1.1, "num_beams": 1, "suppress_tokens": [9]}
        generation["max_new_tokens"] = 40
        graph.with_name("generation_config.json").write_text(json.dumps(generation), encoding="utf-16")
        tokenizer = tmp_path / "tokenizer"
        tokenizer.mkdir()
        for name in ("tokenizer.json", "tokenizer_config.json"):
            graph.with_name(name).rename(tokenizer / name)
        edit_json(tokenizer / "tokenizer_config.json", lambda s: s.update(tokenizer_class="TokenizersBackend"))
        (tokenizer / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfQ:\r\n{{ messages[0].content }}")
        options = ("--tokenizer", tokenizer, "--python", genai_python(MIDDLE), "--output", "out")
        run = edgebuild("convert", "--model", graph, *options)
        config, settings = (
            json.loads((tmp_path / f"out/{name}_config.json").read_text()) for name in ("genai", "tokenizer")
        )
        assert config["model"]["eos_token_id"] == [5, TOKENS["<|end|>"]]
        assert (config["search"]["repetition_penalty"], settings["chat_template"][:3]) == (1.1, "Q:\n")
        assert run.finding("convert-left-out")["message"].endswith(": suppress_tokens, max_new_tokens.")

    def test_a_cache_that_comes_back_crosswise_leaves_nothing(self, tmp_path):
        def cross(model):
            for node in model.graph.node:
                if node.op_type == "GroupQueryAttention":
                    node.output[1:] = [f"{node.name}/key", f"{node.name}/value"]
                    for part, other in (("key", "value"), ("value", "key")):
                        present = node.input[3].replace("past_key_values", "present").replace("key", other)
                        copies.append(helper.make_node("Identity", [f"{node.name}/{part}"], [present]))
            model.graph.node.extend(copies)

        copies = []
        own = shutil.copytree(smollm2(), tmp_path / "own")
        edit_graph(own / "model.onnx", cross)
        assert refusal_of(own / "model.onnx", python=genai_python(MIDDLE)) == (7, "convert-mismatch")
        assert not (tmp_path / "out").exists()

    def test_a_tokenizer_that_genai_reads_otherwise_leaves_nothing(self, tmp_path):
        graph = own_decoder(tmp_path / "own")
        reverse = {"type": "Replace", "pattern": {"String": "e"}, "content": "a"}
        edit_json(graph.with_name("tokenizer.json"), lambda tokenizer: tokenizer.update(normalizer=reverse))
        assert refusal_of(graph, python=genai_python(MIDDLE)) == (7, "convert-mismatch")
        assert not (tmp_path / "out").exists()

    @pytest.mark.parametrize(
        ("change", "named"),
        [
            (lambda tokenizer: tokenizer["added_tokens"][3].update(single_word=True), "<repo_name>"),
            (lambda tokenizer: tokenizer.update(normalizer={"type": "NFKC"}), " off"),
        ],
    )
    def test_a_step_of_the_tokenizer_that_genai_passes_over_is_named(self, tmp_path, change, named):
        own = shutil.copytree(smollm2(), tmp_path / "own")
        edit_json(own / "tokenizer.json", change)
        run = edgebuild("convert", "--model", own / "model.onnx", "--python", genai_python(NEWEST), "--output", "out")
        assert named in run.finding("convert-tokens-differ")["message"]

    def test_without_a_network_the_cache_is_still_compared(self, tmp_path):
        graph = own_decoder(tmp_path / "own")
        run = edgebuild("convert", "--model", graph, "--python", genai_python(MIDDLE), "--offline")
        assert run.json["comparison"] == pytest.approx({"logits": None, "tokens": None, "cache": 0}, abs=0.05)
        assert "tokens were not compared" in run.finding("convert-untried")["message"]

    def test_another_models_tokenizer_and_an_adapter_are_refused(self, tmp_path):
        graph = own_decoder(tmp_path / "own")
        assert refusal_of(graph, tokenizer=smollm2_weights()) == (3, "convert-tokenizer")
        graph.with_name("style.onnx_adapter").touch()
        assert refusal_of(graph) == (3, "convert-adapter")

    def test_a_missing_tokenizer_is_asked_for(self, tmp_path):
        assert refusal_of(own_decoder(tmp_path / "own"), tokenizer=tmp_path) == (2, "model-file-missing")
        assert not (tmp_path / "out").exists()
