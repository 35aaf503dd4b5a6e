"""Calls in the formats of Qwen and Llama, by a scripted model that has SmolLM2's real vocabulary."""

import json
import random
from types import SimpleNamespace

import jsonschema
import numpy as np
import pytest

from edgebuild_runtime import InvalidRequestError, Message, ToolCall
from edgebuild_runtime.messages import Options
from edgebuild_runtime.prompts import Prompter
from edgebuild_runtime.tools import LLAMA, PLAIN, QWEN, Tools, in_plain_words
from edgebuild_runtime.worker.grammar import Vocabulary, grammar_of
from edgebuild_runtime.worker.reply import Reply
from edgebuild_runtime.worker.sampling import Sampler
from edgebuild_runtime.worker.tokenizer import Tokenizer
from tests.support.models import smollm2_weights, tiny_text_model
from tests.support.parts import llama_cpp_source

SIZE, END = 49152, 2
LIGHT = {"properties": {"on": {"type": "boolean"}, "room": {"$ref": "#/$defs/room"}}, "required": ["on"]}
LIGHT["$defs"] = {"room": {"type": "string", "maxLength": 8}}
DEFINITIONS = [
    {"type": "function", "function": {"name": "light", "parameters": LIGHT}},
    {"type": "function", "function": {"name": "time"}},
]
ON, TIME = ToolCall("light", '{"on": true, "room": "a}\\"é"}'), ToolCall("time", "{}")


@pytest.fixture(scope="module")
def write():
    """Gives the reply of a model that wants to write `script`, and writes at random once it is kept from that."""
    tokenizer = Tokenizer(SimpleNamespace(encode=lambda text: []), smollm2_weights(), {"model": {}}, "")
    vocabulary = Vocabulary(tokenizer, SIZE, [END])
    tokens = {tokenizer.piece(token): token for token in range(SIZE)}

    def reply_to(script, tools, seed=0, limit=400, **options):
        sampler = Sampler(Options(), [], vocabulary.mask(grammar_of(Options(**options), tools)))
        reply = Reply(stop=options.get("stop", ()), strip="regex" not in options, tools=tools)
        rest, streamed = script.encode(), ""
        for _ in range(limit):
            logits = np.random.default_rng(seed := seed + 1).random(SIZE, np.float32)
            logits[END] = 50 if rest else 500
            for length in range(1, min(len(rest), 16) + 1):
                logits[tokens.get(rest[:length], 0)] = 100 + length
            token = sampler.choose(logits)
            if token == END or reply.is_stopped:
                break
            piece = tokenizer.piece(token)
            rest = rest[len(piece) :] if rest.startswith(piece) else b""
            streamed += reply.add(piece)
        assert streamed + reply.rest() == reply.text
        return reply.text, [(call.name, call.arguments) for call in reply.tool_calls]

    return reply_to


def pairs(*calls):
    return [(call.name, call.arguments) for call in calls]


@pytest.mark.parametrize(
    ("form", "script", "text", "calls"),
    [
        (QWEN, "It is 3 < 4 {o'clock}.", "It is 3 < 4 {o'clock}.", []),
        (QWEN, QWEN.write(ON), "", [ON]),
        (QWEN, f"Let me see.\n{QWEN.write(ON)}\n{QWEN.write(TIME)}", "Let me see.", [ON, TIME]),
        (LLAMA, f"Write {LLAMA.write(TIME)} to ask.", f"Write {LLAMA.write(TIME)} to ask.", []),
        (LLAMA, LLAMA.write(ON), "", [ON]),
        (LLAMA, f"{LLAMA.write(ON)}\n{LLAMA.write(TIME)}", "", [ON]),
    ],
)
def test_with_auto_the_model_chooses_between_text_and_calls(write, form, script, text, calls):
    assert write(script, Tools(DEFINITIONS, format=form)) == (text, pairs(*calls))


def test_the_request_limits_the_calls(write):
    both = f"{QWEN.write(ON)}\n{QWEN.write(TIME)}"
    assert write(both, Tools(DEFINITIONS, parallel=False, format=QWEN)) == ("", pairs(ON))
    assert write(both, Tools(DEFINITIONS, "time", format=QWEN)) == ("", pairs(TIME))
    assert write(both, Tools(DEFINITIONS, format=QWEN), limit=40) == ("", pairs(ON))
    assert write(both, Tools(DEFINITIONS, format=QWEN), stop=["true"]) == ("", pairs(ON, TIME))
    assert write("[1]", Tools(DEFINITIONS, format=QWEN), schema={"type": "array"}) == ("[1]", [])


def test_a_stop_string_never_cuts_a_call(write):
    assert write(PLAIN.write(ON), Tools(DEFINITIONS, "required", parallel=False), stop=["name"]) == ("", pairs(ON))


@pytest.mark.parametrize("required", [[], ["name"], ["name", "age"]])
def test_optional_properties_come_in_any_order_and_once(write, required):
    properties = {"name": {"type": "string", "maxLength": 5}, "age": {"type": "integer"}, 'a"': {"type": "null"}}
    schema = {"properties": properties, "required": required}
    for script in ('{"age": 41, "name": "Bob"}', '{"a\\"": null, "name": "Bob", "age": 41}'):
        assert write(script, None, schema=schema) == (script, [])
    for seed, script in enumerate(["{}", '"prose"', '{"age": 4}', '{"age": 1, "age": 2, "age": 3}']):
        members = json.loads(write(script, None, seed=seed, schema=schema)[0], object_pairs_hook=list)
        jsonschema.validate(dict(members), schema)
        assert len(members) == len(dict(members))


PET = {"properties": {"name": {"type": "string", "maxLength": 5}, "age": {"type": "integer", "default": 0}}}


@pytest.mark.parametrize(
    ("inner", "place"),
    [
        (PET, "%s"),
        ({**PET, "type": ["object", "null"]}, "%s"),
        ({"anyOf": [{"$ref": "#/$defs/pet"}, {"type": "null"}], "description": "Its pet"}, "%s"),
        ({"items": {"$ref": "#/$defs/pet"}, "maxItems": 3}, "[{}, %s]"),
        ({"items": PET, "minItems": 2, "maxItems": 2}, "[%s, {}]"),
        ({"anyOf": [PET, {"items": {"$ref": "#"}}]}, '[{"it": %s}]'),
        ({"anyOf": [PET, {"type": "object", "additionalProperties": {"type": "boolean"}}]}, "%s"),
    ],
)
def test_inner_objects_take_their_optional_properties_in_any_order_too(write, inner, place):
    schema = {"properties": {"it": inner}, "required": ["it"], "$defs": {"pet": PET}}
    script = '{"it": %s}' % (place % '{"age": 4, "name": "Rex"}')
    assert write(script, None, schema=schema) == (script, [])
    for stray in ('{"it": [{}, {}, {}, {}]}', '{"it": [{}]}', '{"it": {"age": "4"}}', "{}"):
        jsonschema.validate(json.loads(write(stray, None, schema=schema)[0]), schema)


def test_an_object_in_any_order_leaves_its_alternatives_open(write):
    flags = {"type": "object", "additionalProperties": {"type": "boolean"}}
    for script in ('{"age": true, "other": false}', "null"):
        assert write(script, None, schema={"anyOf": [PET, flags, {"type": "null"}]}) == (script, [])


def test_an_answer_is_valid_where_the_library_alone_would_stray(write):
    date = {"type": "string", "format": "date"}
    for day in ("2024-02-29", "2000-02-29", "2023-02-28", "2023-12-31"):
        assert write(f'"{day}"', None, schema=date)[0] == f'"{day}"'
    for year in ("2023", "1900"):
        assert write(f'"{year}-02-29"', None, schema=date)[0] != f'"{year}-02-29"'
    assert write("\N{ARABIC-INDIC DIGIT ONE}", None, regex=r"\d")[0] in "0123456789"
    assert write("  abc ", None, regex="  [a-z]{3} ")[0] == "  abc "
    nullable = {"properties": {"d": {"type": "integer", "nullable": True}}, "required": ["d"]}
    assert [write(text, None, schema=nullable)[0] for text in ('{"d": null}', '{"d": 1}')] == [
        '{"d": null}',
        '{"d": 1}',
    ]
    assert write("a 是", None, choices=["a no", "a 是"])[0] == "a 是"
    with pytest.raises(InvalidRequestError, match="minProperties 2"):
        write('{"a": 1, "a": 2}', None, schema={"type": "object", "minProperties": 2})


@pytest.mark.parametrize(
    ("bounds", "outside", "inside"),
    [
        ({"exclusiveMinimum": 0, "maximum": 0.5}, "0", "0.000001"),
        ({"exclusiveMinimum": 36, "exclusiveMaximum": 36.9}, "36", "36.1"),
        ({"minimum": -1.5, "exclusiveMaximum": -1}, "-1", "-1.1"),
    ],
)
def test_a_number_never_equals_an_exclusive_bound(write, bounds, outside, inside):
    schema = {"type": "array", "items": {"allOf": [{"type": "number", **bounds}]}, "maxItems": 1}
    jsonschema.validate(json.loads(write(f"[{outside}]", None, schema=schema)[0]), schema)
    assert write(f"[{inside}]", None, schema=schema)[0] == f"[{inside}]"


@pytest.mark.parametrize("identifier", ["call_0", ""])
def test_a_result_is_told_with_its_own_call(identifier):
    def calling(*cities):
        return Message("assistant", "", tool_calls=[ToolCall("sky", city, identifier) for city in cities])

    def giving(text):
        return Message("tool", text, tool_call_id=identifier)

    [told] = in_plain_words([calling("Paris"), giving("sun"), calling("Rome", "Oslo"), giving("rain")], None)
    assert told.parts == [
        *("The tool sky with Paris gave this:", "sun", "The tool sky with Rome gave this:", "rain"),
        "The tool sky with Oslo gave no result.",
    ]


@pytest.mark.parametrize("form", [QWEN, LLAMA, PLAIN])
def test_arguments_fit_their_schema_whatever_the_model_wants(write, form):
    chance = random.Random(0)
    for seed in range(20):
        tools = Tools(DEFINITIONS, "required" if form is PLAIN or seed % 2 else "auto", format=form)
        script = form.write(ON)[: chance.randrange(len(form.opening) + 1, len(form.write(ON)))] + "\0"
        text, calls = write(script, tools, seed=seed * 1000)
        assert (text, len(calls) > 0) == ("", True)
        for name, arguments in calls:
            jsonschema.validate(json.loads(arguments), tools.schemas[name])


@pytest.mark.parametrize(
    ("template", "form", "result"),
    [
        ("Qwen-Qwen2.5-7B-Instruct", QWEN, "<tool_response>\nNoon\n</tool_response>"),
        ("Qwen-Qwen3-0.6B", QWEN, "<tool_response>\nNoon\n</tool_response>"),
        ("meta-llama-Llama-3.2-3B-Instruct", LLAMA, 'ipython<|end_header_id|>\n\n"Noon"'),
        ("microsoft-Phi-3.5-mini-instruct", PLAIN, "The tool time with {} gave this:\nNoon"),
    ],
)
def test_a_models_own_template_shows_the_tools_and_their_results(tmp_path, template, form, result):
    source = llama_cpp_source() / "models/templates" / f"{template}.jinja"
    (tiny_text_model(tmp_path) / "chat_template.jinja").write_bytes(source.read_bytes())
    call = ToolCall("time", "{}", "call_1")
    messages = [Message("user", "?"), Message("assistant", "", tool_calls=[call])]
    messages.append(Message("tool", "Noon", tool_call_id=call.id))
    prompt = Prompter(tmp_path).chat(messages, tools=Tools(DEFINITIONS, "required"))
    [text] = prompt.texts
    assert (prompt.tools.format, "#/$defs/room" in text, form is PLAIN or form.write(call) in text, result in text) == (
        form,
        *[True] * 3,
    )


def test_a_template_takes_the_requests_variables(tmp_path):
    source = llama_cpp_source() / "models/templates/Qwen-Qwen3-0.6B.jinja"
    (tiny_text_model(tmp_path) / "chat_template.jinja").write_bytes(source.read_bytes())
    prompter, hello = Prompter(tmp_path), [Message("user", "Hi")]
    assert prompter.chat(hello).texts[0].endswith("assistant\n")
    assert prompter.chat(hello, variables={"enable_thinking": False}).texts[0].endswith("</think>\n\n")
    with pytest.raises(InvalidRequestError):
        prompter.chat(hello, variables={"messages": []})
    with pytest.raises(InvalidRequestError, match="no variable enable_thinkng"):
        prompter.chat(hello, variables={"enable_thinkng": False, "thinking": False})


def test_a_misspelt_keyword_is_refused_but_a_property_may_have_any_name():
    assert grammar_of(Options(schema={"properties": {"max_length": {"type": "integer", "x-note": 1}}}), None)
    with pytest.raises(InvalidRequestError, match="Did you mean maxLength"):
        grammar_of(Options(schema={"properties": {"names": {"items": {"type": "string", "max_length": 3}}}}), None)
