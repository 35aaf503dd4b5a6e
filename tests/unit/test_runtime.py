"""The parts of edgebuild_runtime that need no genai, and how edgebuild packs it and finds its model."""

import io
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgebuild.inference import environment
from edgebuild.packages import runtime_wheel as packing
from edgebuild.system.cache import Cache
from edgebuild_runtime import ImageError, InvalidRequestError, Message, ModelError
from edgebuild_runtime.chat import ChatFormat, with_image_tags
from edgebuild_runtime.folder import environment_model
from edgebuild_runtime.images import prepare_image
from edgebuild_runtime.memory import estimate_footprint
from edgebuild_runtime.messages import Request, Sampling
from edgebuild_runtime.reply import Reply
from tests.support.models import edit_json, tiny_model, tiny_text_model

HELLO = [Message("user", "Hi")]
RED = Image.new("RGB", (8, 8), "red")


def with_template(folder, template):
    edit_json(tiny_text_model(folder) / "tokenizer_config.json", lambda config: config.update(chat_template=template))
    return ChatFormat(folder)


class TestChatFormat:
    def test_phi3_vision_numbers_the_pictures_of_a_whole_conversation(self, tmp_path):
        turns = [("system", "S"), ("user", "A", [RED]), ("assistant", "B"), ("user", "C", [RED])]
        prompt = ChatFormat(tiny_model(tmp_path)).render([Message(*turn) for turn in turns])
        assert prompt.text == (
            "<|system|>\nS<|end|>\n<|user|>\n<|image_1|>\nA<|end|>\n<|assistant|>\nB<|end|>\n"
            "<|user|>\n<|image_2|>\nC<|end|>\n<|assistant|>\n"
        )
        assert len(prompt.images) == 2

    @pytest.mark.parametrize(
        ("template", "expected"),
        [
            ("{{ bos_token }}{{ messages[0].content | tojson }}", '<s>"Hi"'),
            ("{% generation %}{{ messages[0].role }}{% endgeneration %}", "user"),
            ([{"name": "tools", "template": "no"}, {"name": "default", "template": "yes"}], "yes"),
            (None, "Hi"),
        ],
    )
    def test_templates_as_models_bring_them(self, tmp_path, template, expected):
        chat_format = with_template(tmp_path, template)
        assert (chat_format.render(HELLO).text, chat_format.known) == (expected, template is not None)

    def test_a_template_in_its_own_file_comes_first(self, tmp_path):
        (tiny_text_model(tmp_path) / "chat_template.jinja").write_text("a\r\nb\r\n", encoding="utf-16")
        assert ChatFormat(tmp_path).render(HELLO).text == "a\nb"

    @pytest.mark.parametrize(
        ("template", "error"),
        [
            ("{{ messages.__class__.__name__ }}", ModelError),
            ("{% for", ModelError),
            ("{{ raise_exception('Roles must alternate') }}", InvalidRequestError),
        ],
    )
    def test_templates_that_fail(self, tmp_path, template, error):
        with pytest.raises(error):
            with_template(tmp_path, template).render(HELLO)

    def test_control_tokens_stay_text(self, tmp_path):
        chat_format = with_template(tmp_path, None)
        tokens = ["<|end|>", "<s>", "</s>", "<|image_1|>"]

        @given(st.lists(st.sampled_from([*tokens, "<", "<|", "end", "|>", " "])))
        def check(parts):
            text = chat_format.render([Message("user", "".join(parts))]).text
            assert [token for token in tokens if token in text] == []
            assert text.replace("\N{ZERO WIDTH SPACE}", "") == "".join(parts)

        check()

    def test_only_missing_image_tags_are_added(self):
        assert with_image_tags("Is <|image_2|> the same?", 2) == "<|image_1|>\nIs <|image_2|> the same?"


class TestImages:
    def test_every_kind_of_source_gives_the_same_file(self, tmp_path):
        RED.save(tmp_path / "red.bmp")
        from_opencv = np.full((8, 8, 3), (0, 0, 255), np.uint8)[:, :, ::-1]
        sources = [tmp_path / "red.bmp", str(tmp_path / "red.bmp"), (tmp_path / "red.bmp").read_bytes(), from_opencv]
        assert {prepare_image(source) for source in sources} == {prepare_image(RED)}

    def test_the_callers_image_stays_as_it_was(self):
        wide = Image.new("RGB", (3000, 300))
        assert (Image.open(io.BytesIO(prepare_image(wide))).width, wide.width) == (2688, 3000)

    @pytest.mark.parametrize("source", [None, "absent.png", b"", np.zeros((3, 8, 8)), np.zeros((0, 0, 3), np.uint8)])
    def test_what_is_no_picture(self, source):
        with pytest.raises(ImageError):
            prepare_image(source)


@given(st.lists(st.text("ab", min_size=1, max_size=3)), st.lists(st.text("ab", min_size=1, max_size=4), max_size=3))
def test_a_stream_ends_before_the_first_stop_string_however_the_text_is_cut(pieces, stops):
    reply = Reply(pieces.__getitem__, end_tokens=[], pad=-1, stop=stops, strip=False)
    streamed = ""
    for token in range(len(pieces)):
        reply.add(token, now=0)
        streamed += reply.take_text().text
    reply.finish("length")
    answer = reply.answer()
    assert streamed + reply.take_text().text == answer.text
    seen = "".join(pieces[: answer.new_tokens])
    places = [seen.index(stop) for stop in stops if stop in seen]
    assert (answer.text, answer.finish_reason) == ((seen[: min(places)], "stop") if places else (seen, "length"))
    assert not any(stop in "".join(pieces[: answer.new_tokens - 1]) for stop in stops)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Sampling(float("nan")),
        lambda: Sampling(top_p=0),
        lambda: Sampling(None),
        lambda: Request(["Hi"], stop=None),
        lambda: Request(["cut\0here"]),
        lambda: Request(["Hi"], stop=[""]),
        lambda: Request(["Hi"], max_new_tokens=0),
        lambda: Message("user", "Hi", "photo.jpg"),
    ],
)
def test_requests_that_make_no_sense(make):
    with pytest.raises(InvalidRequestError):
        make()


@pytest.mark.parametrize(("memory_mb", "length"), [(2000, 3072), (7620, 4608), (64000, 8192)])
def test_phi3_vision_never_gets_the_48_gib_cache_of_its_config(tmp_path, memory_mb, length):
    with (tmp_path / "weights").open("wb") as weights:
        weights.truncate(2480 * 2**20)
    decoder = {"num_hidden_layers": 32, "num_key_value_heads": 32, "head_size": 96}
    model = {"decoder": decoder, "vision": {}, "vocab_size": 32064, "context_length": 131072}
    config = {"model": model, "search": {"past_present_share_buffer": True}}
    footprint = estimate_footprint(tmp_path, config, on_cuda=True)
    assert footprint.resident_length(memory_mb, on_cuda=True, genai="0.4.0") == length


def test_the_wheel_is_reproducible_and_its_version_follows_its_content(tmp_path, monkeypatch):
    first, second = (packing.runtime_wheel(Cache(tmp_path / name)) for name in ("a", "b"))
    assert (first.name, first.path.read_bytes()) == (packing.RUNTIME, second.path.read_bytes())
    zipfile.ZipFile(first.path).extractall(tmp_path / "copy")
    monkeypatch.setattr("edgebuild_runtime.__file__", str(tmp_path / "copy/edgebuild_runtime/__init__.py"))
    assert packing.runtime_wheel(Cache(tmp_path / "a")).version == first.version
    (tmp_path / "copy/edgebuild_runtime/model.py").write_text("")
    assert packing.runtime_wheel(Cache(tmp_path / "a")).version != first.version


def test_a_setup_without_a_model_keeps_the_earlier_one(tmp_path):
    environment.record_model(tmp_path, "phi-3-vision", tmp_path / "phi")
    environment.record_model(tmp_path, None, tmp_path / "self-test")
    assert environment.read_record(tmp_path).model == "phi-3-vision"
    assert environment_model(tmp_path, "cpu") == tmp_path / "phi"
