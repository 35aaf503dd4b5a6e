"""Answers that programs can use, through real clients: schemas, tools and log-probabilities."""

import base64
import contextlib
import http.client
import io
import json
import math
from pathlib import Path
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest
from huggingface_hub import InferenceClient
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from PIL import Image

from edgebuild_runtime import InvalidRequestError, Message
from tests.support.models import NEWEST, OLDEST, edit_config, genai_python, linked_copy, loaded, smollm2, tiny_model
from tests.support.pictures import BLUE, GREY, RED
from tests.support.servers import data_url, question, serving

CHAT = "/v1/chat/completions"
CAPITAL = [{"role": "user", "content": "What is the capital of France?"}]
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {"properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]},
    },
}


class Seen(pydantic.BaseModel):
    colour: Literal["red", "green", "blue", "grey"]


class Capital(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]
    is_large: bool


@pytest.fixture(scope="module", params=["0.9.0", NEWEST])
def release(request):
    return request.param


@pytest.fixture(scope="module")
def vision(release, tmp_path_factory):
    with serving(genai_python(release), tiny_model(tmp_path_factory.mktemp("tiny"))) as server:
        yield server


@pytest.fixture(scope="module")
def text(release):
    with serving(genai_python(release), smollm2(), "--max-length", 1024) as server:
        yield server


def test_parse_gives_a_typed_object_about_a_picture(vision):
    for colour, name in ((RED, "red"), (GREY, "grey"), (BLUE, "blue")):
        options = {"model": "any", "messages": question(data_url(colour)), "response_format": Seen}
        assert vision.openai.chat.completions.parse(**options).choices[0].message.parsed == Seen(colour=name)
    with vision.openai.chat.completions.stream(**options) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == Seen(colour="blue")


def test_the_description_of_a_response_format_reaches_the_model(text):
    def city(description):
        form = {"name": "it", "description": description, "schema": {"enum": ["Paris", "Rome"]}}
        return text.answer(
            question(text="Name the city."), response_format={"type": "json_schema", "json_schema": form}
        )

    assert [city(f"The city is {name}.") for name in ("Paris", "Rome")] == ['"Paris"', '"Rome"']


def test_a_choice_from_a_list_and_a_pattern(vision, text):
    choices = ["mostly green", "mostly blue", "no"]
    assert vision.answer(question(data_url(BLUE)), extra_body={"guided_choice": choices}) == "mostly blue"
    assert text.answer(CAPITAL, extra_body={"structured_outputs": {"regex": r"a/b\n\d{3}"}})[:4] == "a/b\n"


def test_tgis_grammar_and_log_probabilities(text):
    client, grammar = InferenceClient(f"{text.url}/invocations", token="none"), Capital.model_json_schema()
    reply = client.text_generation(
        "France: ", grammar={"type": "json", "value": grammar}, details=True, top_n_tokens=2, return_full_text=False
    )
    assert Capital.model_validate_json(reply.generated_text).city == "Paris"
    assert -20 < sum(token.logprob for token in reply.details.tokens) < 0
    assert len(reply.details.top_tokens) == len(reply.details.tokens)


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_langchains_structured_output(text, method):
    model = ChatOpenAI(base_url=f"{text.url}/v1", api_key="none", model="any", temperature=0)
    assert model.with_structured_output(Capital, method=method).invoke(CAPITAL).city == "Paris"


def test_langchain_makes_a_round_trip_through_a_tool(text):
    @tool
    def weather(city: Literal["Paris", "Rome"]) -> str:
        """Tells the weather in a city."""
        return f"It is snowing in {city}."

    model = ChatOpenAI(base_url=f"{text.url}/v1", api_key="none", model="any", temperature=0, max_tokens=24)
    messages = [HumanMessage("What is the weather in Rome?")]
    messages.append(model.bind_tools([weather], tool_choice="weather").invoke(messages))
    [call] = messages[-1].tool_calls
    assert call["args"] == {"city": "Rome"}
    messages.append(weather.invoke(call))
    assert "snow" in model.bind_tools([weather]).invoke(messages).content


def test_a_streamed_call_is_put_together_by_openais_helper(text):
    options = {"tools": [WEATHER], "tool_choice": "required", "parallel_tool_calls": False}
    with text.openai.chat.completions.stream(model="any", messages=CAPITAL, **options) as stream:
        [choice] = stream.get_final_completion().choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
    assert (choice.message.content or None, json.loads(call.function.arguments)) == (None, {"city": "Paris"})


def test_log_probabilities_are_the_models_own(text):
    options = {"logprobs": True, "top_logprobs": 20, "max_tokens": 3}
    [choice] = text.ask(CAPITAL, **options).choices
    first = choice.logprobs.content[0]
    assert b"".join(bytes(entry.bytes) for entry in choice.logprobs.content).decode() == choice.message.content
    assert (first.token, first.logprob) == (first.top_logprobs[0].token, first.top_logprobs[0].logprob)
    assert 0.7 < sum(math.exp(each.logprob) for each in first.top_logprobs) <= 1

    one, other = first.top_logprobs[1:3]
    [held] = text.ask(CAPITAL, **options, extra_body={"guided_choice": [one.token, other.token]}).choices
    allowed = {each.token: each.logprob for each in held.logprobs.content[0].top_logprobs}
    assert allowed[one.token] - allowed[other.token] == pytest.approx(one.logprob - other.logprob, abs=0.01)

    chunks = [chunk.choices[0] for chunk in text.ask(CAPITAL, **options, stream=True)]
    streamed = [entry.token for chunk in chunks if chunk.logprobs for entry in chunk.logprobs.content]
    assert streamed == [entry.token for entry in choice.logprobs.content]


def test_a_boolean_has_a_probability_for_a_threshold(text):
    schema = {"type": "object", "properties": {"person": {"type": "boolean"}}, "required": ["person"]}
    asked = question(text="Is there a person at the door? Nobody is at the door.")
    [choice] = text.ask(asked, logprobs=True, top_logprobs=20, extra_body={"guided_json": schema}).choices
    [verdict] = [entry for entry in choice.logprobs.content if entry.token in (" true", " false")]
    chances = {each.token: math.exp(each.logprob) for each in verdict.top_logprobs}
    assert chances[" true"] + chances[" false"] == pytest.approx(1, abs=0.001)


def test_biases_and_penalties_change_the_answer(text):
    def continued(**options):
        body = {"prompt": "The dog," + " the dog," * 4, "max_tokens": 6, **options}
        return text.send("POST", "/v1/completions", json=body).json()["choices"][0]

    plain = continued(logprobs=1)
    assert (plain["text"], plain["logprobs"]["text_offset"]) == (" the dog," * 2, [44, 48, 52, 53, 57, 61])
    token = json.loads((smollm2() / "tokenizer.json").read_text())["model"]["vocab"]["Ġdog"]
    assert continued(logit_bias={token: 100})["text"] == " dog" * 6
    assert continued(frequency_penalty=2, max_tokens=30)["text"].count("dog") < 8


def test_a_last_message_of_the_assistant_is_continued(text):
    begun = [*CAPITAL, {"role": "assistant", "content": "The capital of France is"}]
    assert text.answer(begun, max_tokens=1) == " Paris"
    assert text.answer(begun, max_tokens=1, extra_body={"add_generation_prompt": True}) != " Paris"
    with pytest.raises(openai.BadRequestError, match="continued"):
        text.answer(begun, response_format={"type": "json_object"})


def test_fields_that_ask_for_nothing_are_taken(vision):
    earlier = {"role": "assistant", "content": "Hi", "reasoning_content": "", "provider_specific_fields": {}}
    assert vision.answer([earlier, *CAPITAL], max_tokens=-1, stop="", reasoning_effort="none") == "no image"


def test_no_client_reuses_the_context_of_another(text):
    def cached(address="127.0.0.1", headers=(), **fields):
        connection = http.client.HTTPConnection("127.0.0.1", text.port, source_address=(address, 0))
        body = json.dumps({"messages": CAPITAL, "max_tokens": 1, **fields})
        with contextlib.closing(connection):
            connection.request("POST", CHAT, body, dict(headers))
            return json.load(connection.getresponse())["usage"]["prompt_tokens_details"]["cached_tokens"]

    others = [{"address": "127.0.0.2"}, {"headers": {"X-Forwarded-For": "192.0.2.1"}}]
    for other in [*others, {"user": "ann"}, {"prompt_cache_key": "a"}, {"cache_salt": "a"}]:
        cached()
        assert (cached(**other), cached(**other) > 32) == (0, True)


def test_the_list_of_models_tells_the_length(text):
    assert [model.max_model_len for model in text.openai.models.list()] == [1024]


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"type": "array", "uniqueItems": True, "x-guidance": {"lenient": True}}, "uniqueItems"),
        ({"$ref": "http://127.0.0.1:9/schema"}, "127.0.0.1"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "minimum"),
        ({"name": "it", "schema": {"type": "boolean"}}, "nothing around it"),
        ({"const": 2**53 + 1}, "Use a string"),
        ({"enum": ["x" * 300_000]}, "limit is 256"),
        (json.loads('{"items": ' * 70 + "{}" + "}" * 70), "64 levels"),
    ],
    ids=range(8),
)
def test_a_schema_that_cannot_be_held_is_refused_with_its_cause(vision, schema, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        vision.ask(CAPITAL, response_format={"type": "json_schema", "json_schema": {"name": "it", "schema": schema}})


def expanded(value):
    """In the recorded bodies, "@JPEG WxH" stands for a picture, and "@repeat" repeats its parts."""
    if isinstance(value, str) and value.startswith("@JPEG "):
        file = io.BytesIO()
        Image.new("RGB", tuple(map(int, value[6:].split("x"))), RED).save(file, "JPEG")
        return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
    if isinstance(value, list):
        repeated = [item["parts"] * item["@repeat"] if "@repeat" in item else [item] for item in value]
        return [expanded(item) for items in repeated for item in items]
    return {key: expanded(inner) for key, inner in value.items()} if isinstance(value, dict) else value


@pytest.mark.parametrize("client", ["frigate", "home-assistant", "live-vlm-webui"])
def test_what_real_clients_send_gets_a_usable_answer(vision, client):
    for name, body in json.loads(Path(__file__).with_name("clients").joinpath(f"{client}.json").read_text()).items():
        reply = vision.send("POST", CHAT, json={"seed": 0, **expanded(body), "stream": False})
        assert reply.ok, (name, reply.text)
        [choice] = reply.json()["choices"]
        assert choice["message"]["content"], name
        if "response_format" in body:
            schema = body["response_format"]["json_schema"]["schema"]
            jsonschema.validate(json.loads(choice["message"]["content"]), schema)


def test_model_takes_a_class_tools_and_their_results():
    with loaded(smollm2(), max_length=512) as model:
        answer = model.ask(CAPITAL[0]["content"], schema=Capital, logprobs=2)
        assert Capital.model_validate_json(answer.text).city == "Paris"
        assert [len(entry.top) <= 2 for entry in answer.logprobs] == [True] * answer.new_tokens
        assert (
            json.loads(model.ask("Give a small JSON object.", schema={"type": "object", "maxProperties": 0}).text) == {}
        )

        asked = Message("user", "What is the weather in Rome?")
        [call] = model.ask(asked.text, tools=[WEATHER], tool_choice="weather").tool_calls
        history = [
            asked,
            Message("assistant", "", tool_calls=[call]),
            Message("tool", "It is snowing in Rome.", tool_call_id=call.id),
        ]
        assert "snow" in model.ask(None, history=history, tools=[WEATHER], max_new_tokens=24).text.lower()


def test_the_tokenizers_end_token_ends_an_answer_too(tmp_path):
    folder = linked_copy(smollm2(), tmp_path / "model")
    config = (folder / "genai_config.json").read_text()
    (folder / "genai_config.json").unlink()
    (folder / "genai_config.json").write_text(config.replace('"eos_token_id": 2', '"eos_token_id": 0'))
    with loaded(folder, max_length=128) as model:
        assert model.ask(CAPITAL[0]["content"], max_new_tokens=16).text == "The capital of France is Paris."


def test_a_client_is_told_what_had_no_effect(text):
    def warnings(**options):
        reply = text.ask([{"role": "user", "content": "Hi"}], max_tokens=1, **options)
        return getattr(next(iter(reply)) if options.get("stream") else reply, "warnings", None)

    assert (warnings(), warnings(tools=[WEATHER], tool_choice="required")) == (None, None)
    assert warnings(tools=[WEATHER]) == warnings(tools=[WEATHER], stream=True)
    assert (warnings(top_p=0.9, temperature=1), "greedy" in warnings(top_p=0.9)[0]) == (None, True)
    assert "shown none" in warnings(tools=[WEATHER])[0]


def test_the_genai_of_jetpack_5_says_why_it_cannot(tmp_path):
    with loaded(tiny_model(tmp_path, OLDEST), OLDEST) as model:
        for options in ({"schema": {}}, {"logprobs": True}, {"presence_penalty": 1}):
            with pytest.raises(InvalidRequestError, match=r"keeps the logits to itself.*JetPack 5"):
                model.ask("?", **options)
        assert model.ask("?", tools=[WEATHER]).text == "no image"


@pytest.mark.parametrize("release", [OLDEST, NEWEST])
def test_the_lengths_in_a_models_config_hold(tmp_path, release):
    with loaded(tiny_model(tmp_path, release), release) as model:
        plain = model.ask("?")
    least = plain.prompt_tokens + plain.new_tokens + 3
    edit_config(tmp_path, {"search.min_length": least, "search.max_length": 500})
    with loaded(tmp_path, release) as model:
        assert model.ask("?", max_new_tokens=plain.new_tokens + 3).new_tokens == plain.new_tokens + 3
        assert model.max_length == 500
