"""From messages to a prompt, and from logits to an answer: the parts that need no genai."""

import collections
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgebuild.models.catalogue import catalogue
from edgebuild_runtime import InvalidRequestError, Message, ModelError, Picture, PromptTooLongError
from edgebuild_runtime.errors import TooManyImagesError
from edgebuild_runtime.messages import Options
from edgebuild_runtime.prompts import Prompter
from edgebuild_runtime.protocol import TOKEN_BREAK
from edgebuild_runtime.search import Search
from edgebuild_runtime.worker.loading import cpu_threads
from edgebuild_runtime.worker.reply import Reply
from edgebuild_runtime.worker.sampling import Sampler
from tests.support.models import edit_config, edit_json, tiny_model, tiny_text_model

HELLO = [Message("user", "Hi")]
RED, BLUE = Image.new("RGB", (8, 8), "red"), Image.new("RGB", (8, 8), "blue")


def with_template(folder, template):
    edit_json(tiny_text_model(folder) / "tokenizer_config.json", lambda config: config.update(chat_template=template))
    return Prompter(folder)


@pytest.fixture(scope="module")
def phi3(tmp_path_factory):
    prompter = Prompter(tiny_model(tmp_path_factory.mktemp("phi3")))
    prompter.max_length = 3072
    return prompter


class TestChatFormat:
    def test_phi3_vision_gets_the_pictures_of_a_whole_conversation(self, phi3):
        turns = [("system", "S"), ("user", "A", [RED]), ("assistant", "B"), ("user", "C", [RED])]
        assert phi3.chat([Message(*turn) for turn in turns]).segments() == [
            "<|system|>\nS<|end|>\n<|user|>\n",
            [-1] * 313,
            "\nA<|end|>\n<|assistant|>\n B<|end|>\n<|user|>\n",
            [-2] * 313,
            "\nC<|end|>\n<|assistant|>\n",
        ]

    def test_text_and_pictures_keep_their_order(self, phi3):
        prompt = phi3.chat([Message("user", ["Before:", Picture(RED), "After:", Picture(BLUE)])])
        assert prompt.texts == ["<|user|>\nBefore:\n", "\nAfter:\n", "<|end|>\n<|assistant|>\n"]
        assert prompt.images == [RED, BLUE]

    def test_a_tag_places_its_own_picture_and_the_others_go_first(self, phi3):
        prompt = phi3.question("Is <|image_1|> the same?", [RED, BLUE])
        assert prompt.texts == ["<|user|>\n", "\nIs ", " the same?<|end|>\n<|assistant|>\n"]
        assert prompt.images == [BLUE, RED]

    @pytest.mark.parametrize("text", ["<|image_0|>", "<|image_2|>", "<|image_01|>", "<|image_1|> <|image_1|>"])
    def test_a_tag_must_name_one_image_once(self, phi3, text):
        with pytest.raises(InvalidRequestError):
            phi3.question(text, [RED])

    @pytest.mark.parametrize(
        ("template", "expected"),
        [
            ("{{ bos_token }}{{ messages[0].content | tojson }}", '<s>"Hi"'),
            ("{% generation %}{{ messages[0].content }}{% endgeneration %}", "Hi"),
            ([{"name": "tools", "template": "no"}, {"name": "default", "template": "{{ messages[0].content }}"}], "Hi"),
            (None, "Hi"),
        ],
    )
    def test_templates_as_models_bring_them(self, tmp_path, template, expected):
        prompter = with_template(tmp_path, template)
        assert (prompter.chat(HELLO).texts, prompter.template.known) == ([expected], template is not None)
        assert bool(prompter.chat(HELLO).warnings) == (template is None)

    def test_a_system_message_that_the_template_passes_over_opens_the_users_turn(self, tmp_path):
        template = "{% for each in messages if each.role == 'user' %}[{{ each.content }}]{% endfor %}"
        prompter = with_template(tmp_path, template)
        assert prompter.question("Hi", system="Be brief.").texts == ["[Be brief.\n\nHi]"]
        assert prompter.chat([Message("system", "Be brief."), *HELLO]).texts == ["[Be brief.\n\nHi]"]

    @pytest.mark.parametrize(
        ("shown", "expected"),
        [("", "[Ann:\nHi][Yes][Bob:\nNo]"), ("{{ each.name }}>", "[Ann>Hi][Bot>Yes][Bob>No]")],
    )
    def test_the_model_sees_who_speaks_once(self, tmp_path, shown, expected):
        prompter = with_template(tmp_path, "{% for each in messages %}[" + shown + "{{ each.content }}]{% endfor %}")
        turns = [("user", "Hi", "Ann"), ("assistant", "Yes", "Bot"), ("user", "No", "Bob")]
        messages = [Message(role, text, name=name) for role, text, name in turns]
        assert prompter.chat(messages).texts == [expected]
        assert "Critic" in prompter.chat([*messages, Message("assistant", "So", name="Critic")]).texts[0]

    def test_the_model_sees_a_schemas_descriptions(self, phi3):
        plain = {"properties": {"description": {"type": "string"}}}
        described = {"properties": {"pets": {"items": {"properties": {"n": {"description": "Legs<|end|>"}}}}}}
        asked = [Message("user", "Hi", [RED])]
        assert phi3.chat(asked, schema=plain).texts == phi3.chat(asked).texts
        for prompt in (phi3.chat(asked, schema=described), phi3.question("Hi", [RED], schema=described)):
            assert (prompt.question, "- pets.n: Legs" in prompt.texts[1], prompt.texts[1].count("<|end|>")) == (
                "Hi",
                True,
                1,
            )

    def test_a_template_in_its_own_file_comes_first(self, tmp_path):
        (tiny_text_model(tmp_path) / "chat_template.jinja").write_text(
            "a\r\n{{ messages[0].content }}\r\n", encoding="utf-16"
        )
        assert Prompter(tmp_path).chat(HELLO).texts == ["a\nHi"]

    @pytest.mark.parametrize(
        ("template", "error"),
        [
            ("{{ messages.__class__.__name__ }}", ModelError),
            ("{% for", ModelError),
            ("{% for each in messages %}{{ each.text }}{% endfor %}", ModelError),
            ("{{ raise_exception('Roles must alternate') }}", InvalidRequestError),
        ],
    )
    def test_templates_that_fail(self, tmp_path, template, error):
        with pytest.raises(error):
            with_template(tmp_path, template).chat(HELLO)

    @given(st.lists(st.sampled_from(["<|end|>", "<s>", "</s>", "<|image|>", "<", "<|", "end", "|>", " "])))
    def test_control_tokens_stay_text(self, phi3, parts):
        [text] = phi3.chat([Message("user", "".join(parts))]).texts
        text = text.removeprefix("<|user|>\n").removesuffix("<|end|>\n<|assistant|>\n")
        assert [token for token in ("<|end|>", "<s>", "</s>") if token in text] == []
        assert text.replace(TOKEN_BREAK, "") == "".join(parts)


class TestDetail:
    def tokens(self, prompter, sizes, detail):
        prompt = prompter.chat([Message("user", "?", [Image.new("L", size) for size in sizes])], detail)
        return [views[0].tokens for views in prompt.views]

    @pytest.mark.parametrize(
        ("size", "low", "auto", "high"),
        [((64, 64), 313, 313, 2509), ((640, 480), 313, 757, 1921), ((1920, 1080), 313, 2353, 2353)],
    )
    def test_what_a_picture_costs(self, phi3, size, low, auto, high):
        assert [self.tokens(phi3, [size], detail) for detail in ("low", "auto", "high")] == [[low], [auto], [high]]

    @given(st.tuples(st.integers(1, 9000), st.integers(1, 9000)))
    def test_auto_enlarges_nothing_beyond_one_tile(self, phi3, size):
        for view in phi3.family.views(size, "auto"):
            assert max(view.size) <= max(*size, 336)
            assert view.tokens <= phi3.family.views(size, "high")[0].tokens

    def test_auto_shrinks_pictures_until_they_fit_and_high_does_not(self, phi3):
        assert self.tokens(phi3, [(1920, 1080)] * 2, "auto") == [1045, 1045]
        assert self.tokens(phi3, [(640, 360)] * 8, "auto") == [313] * 8
        with pytest.raises(PromptTooLongError):
            self.tokens(phi3, [(1920, 1080)] * 2, "high")

    def test_padding_never_gives_the_encoder_more_than_the_estimate_counts(self, phi3):
        with pytest.raises(TooManyImagesError):
            phi3.chat([Message("user", "?", [Picture(RED, "high"), Picture(RED, "low")])])


@given(st.lists(st.text("ab", min_size=1, max_size=3)), st.lists(st.text("ab", min_size=1, max_size=4), max_size=3))
def test_a_stream_ends_before_the_first_stop_string_however_the_text_is_cut(pieces, stops):
    reply, streamed = Reply(stop=stops, strip=False), []
    while len(streamed) < len(pieces) and not reply.is_stopped:
        streamed.append(reply.add(pieces[len(streamed)].encode()))
    seen = "".join(pieces[: len(streamed)])
    places = [seen.index(stop) for stop in stops if stop in seen]
    assert "".join(streamed) + reply.rest() == reply.text == seen[: min(places, default=None)]
    assert not any(stop in "".join(pieces[: len(streamed) - 1]) for stop in stops)


class TestSampling:
    def shares(self, probabilities, search=(), **options):
        sampler = Sampler(Search.of({"search": dict(search)}).filling(Options(seed=1, **options)), [-1, 0])
        draws = collections.Counter(sampler.choose(np.log(probabilities, dtype=np.float32)) for _ in range(2000))
        return [draws[token] / 2000 for token in range(len(probabilities))]

    @pytest.mark.parametrize(
        ("options", "expected"),
        [
            ({}, [1, 0, 0]),
            ({"temperature": 1}, [0.6, 0.3, 0.1]),
            ({"temperature": 0.5}, [36 / 46, 9 / 46, 1 / 46]),
            ({"temperature": 1, "top_k": 2}, [2 / 3, 1 / 3, 0]),
            ({"temperature": 1, "top_p": 0.7}, [2 / 3, 1 / 3, 0]),
            ({"temperature": 1, "top_p": 0.01}, [1, 0, 0]),
            ({"temperature": 1, "top_p": 0}, [1, 0, 0]),
        ],
    )
    def test_tokens_come_as_often_as_they_should(self, options, expected):
        assert self.shares([0.6, 0.3, 0.1], **options) == pytest.approx(expected, abs=0.03)

    @pytest.mark.parametrize(
        ("search", "distinct"),
        [
            ({}, 100),
            ({"top_k": 1}, 100),
            ({"top_k": 50}, 100),
            ({"top_k": 50, "do_sample": True}, 50),
            ({"top_k": 7}, 7),
            ({"top_k": -1, "top_p": 0}, 100),
            ({"top_p": 0.095}, 10),
        ],
    )
    def test_only_a_cap_that_somebody_asked_for_applies(self, search, distinct):
        assert np.count_nonzero(self.shares([0.01] * 100, search, temperature=2)) == distinct

    def test_a_request_overrules_the_config(self):
        search = Search.of({"search": {"random_seed": 5, "top_p": 0.5}})
        filled = [search.filling(options) for options in (Options(), Options(seed=0, top_p=1))]
        assert [(options.seed, options.top_p) for options in filled] == [(5, 0.5), (0, 1)]

    def test_an_answer_ends_before_min_length_only_if_nothing_else_is_allowed(self):
        sampler = Sampler(Options(), [1, 1], min_length=5, ends=[0])
        rows = [[2, 1], [2, -np.inf], [2, 1], [2, 1]]
        assert [sampler.choose(np.array(row, np.float32)) for row in rows] == [1, 0, 1, 0]

    def test_the_repetition_penalty_passes_over_pictures(self):
        sampler = Sampler(Options(repetition_penalty=2), [-1, 0])
        assert sampler.choose(np.array([3, 1.7, 2], np.float32)) == 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: Options(temperature=float("nan")),
        lambda: Options(temperature=None),
        lambda: Options(stop=None),
        lambda: Options(stop=[""]),
        lambda: Options(max_new_tokens=0),
        lambda: Message("user", "Hi", "photo.jpg"),
        lambda: Message("user", [RED]),
        lambda: Picture(RED, "medium"),
    ],
)
def test_requests_that_make_no_sense(make):
    with pytest.raises(InvalidRequestError):
        make()


@pytest.mark.parametrize(
    "change",
    [
        {"model.vocab_size": "many"},
        {"model.context_length": -1},
        {"model.decoder": []},
        {"model.decoder.num_hidden_layers": None},
        {"model.eos_token_id": 10**6},
        {"model.vision.filename": "absent.onnx"},
        {"model.vision.inputs.pixel_values": "other"},
        {"model.embedding": None},
        {"model.type": "whisper"},
        {"search": 3},
    ],
    ids=json.dumps,
)
def test_a_bad_config_is_a_model_error(tmp_path, change):
    edit_config(tiny_model(tmp_path), change)
    with pytest.raises(ModelError):
        Prompter(tmp_path)


@pytest.mark.parametrize(
    ("genai", "memory_mb", "lengths"),
    [
        ("0.4.0", 7620, [2560, 3328]),
        ("0.9.0", 7620, [3072, 3328]),
        ("0.15.2", 7620, [1536, 2816]),
        ("0.15.2", 3600, [0, 0]),
    ],
)
def test_what_phi3_vision_has_room_for_with_a_desktop_and_without(genai, memory_mb, lengths):
    footprint = catalogue()["phi-3-vision"].survey("cuda").footprint
    assert [footprint.cautious_length(memory_mb, on_cuda=True, genai=genai, desktop=on) for on in (1, 0)] == lengths


def test_the_cpu_gets_a_thread_for_each_core_unless_fewer_are_asked_for(monkeypatch):
    assert cpu_threads() == 1  # as conftest.py asks
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {9000, 9001, 9002})
    assert cpu_threads() == 3
