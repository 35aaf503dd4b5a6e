"""A JSON Schema as rules of llguidance's Lark syntax, narrowed to what its author means."""

from __future__ import annotations

import json
import re
from typing import Any, Iterator

from edgebuild_runtime.errors import require

# With free white space, a model can write nothing else until its limit.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_DEFINITIONS = ("$defs", "definitions")
_REMARKS = {"title", "description", "default", "examples", "deprecated", "$comment", "$schema", *_DEFINITIONS}
_OF_AN_OBJECT = {"type", "properties", "required", "additionalProperties"}
_OF_AN_ARRAY = {"type", "items", "minItems", "maxItems"}
_CONSTRAINTS = (
    *(_OF_AN_OBJECT | _OF_AN_ARRAY),
    *("enum", "const", "anyOf", "oneOf", "allOf", "prefixItems", "uniqueItems", "pattern", "format", "multipleOf"),
    *("minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("minProperties", "maxProperties", "patternProperties"),
)
_BY_LETTERS = {keyword.lower(): keyword for keyword in _CONSTRAINTS}
_NAMED_PART = re.compile(r'"\$ref": "(?!#[/"])')  # a reference that is no path from the top
_MOST_IN_ANY_ORDER = 64  # the bits of a rule's parameter
_LARGEST_GRAMMAR = 16 * 2**20  # a part with a reference may repeat the whole schema
_LARGEST_EXACT = 2**53  # llguidance reads numbers as floats
_HAIR = 1e-15  # a few steps of a float
_LEAP_YEAR = "([0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
# Its own format allows 29 February in every year.
_REAL_DATE = f"^([0-9]{{4}}-(0[13-9]|1|02-[01]|02-2[0-8])|{_LEAP_YEAR}-02-29)"


def rules_of(name: str, schema: dict[str, Any]) -> dict[str, str]:
    """The rule `name`, and those that it needs."""
    schema = json.loads(json.dumps(schema))
    for part in _parts(schema):
        _require_spelling(part)
        _require_countable(part)
        _move_whole_bounds(part)
    # Closing the parts of these would change what they mean together.
    if not any(f'"{keyword}"' in json.dumps(schema) for keyword in ("allOf", "oneOf")):
        schema = _narrowed(schema)
    if not _NAMED_PART.search(json.dumps(schema)) and (parts := _Rules(name, schema)).frees_an_order:
        return parts.rules
    return {name: _json(schema)}


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    """It and each schema inside it."""
    for part in schema if isinstance(schema, list) else [schema]:
        if isinstance(part, dict):
            yield part
            for key, value in part.items():
                if key in ("properties", "patternProperties", *_DEFINITIONS) and isinstance(value, dict):
                    yield from _parts(list(value.values()))
                elif key in ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"):
                    yield from _parts(value)


def _require_spelling(part: dict[str, Any]) -> None:
    """JSON Schema passes over a keyword that it does not know, so `max_length` would limit nothing."""
    for key in part:
        meant = _BY_LETTERS.get(re.sub("[-_]", "", key).lower(), key)
        require(meant == key, f"A schema has no keyword {key}. Did you mean {meant}?")


def _require_countable(part: dict[str, Any]) -> None:
    """No grammar keeps a model from repeating a key of its own choice."""
    least, required = part.get("minProperties"), part.get("required")
    named = len(required) if isinstance(required, list) else 0
    require(
        not isinstance(least, (int, float)) or least <= named + 1,
        f"An answer cannot be held to minProperties {least}. Name the keys in required, or use an array with minItems.",
    )


def _move_whole_bounds(part: dict[str, Any]) -> None:
    """llguidance lets 0 pass for "above 0 and up to 0.5". A bound that is a hair further in holds."""
    for key, sign in (("exclusiveMinimum", 1), ("exclusiveMaximum", -1)):
        bound: Any = part.get(key)
        if type(bound) in (int, float) and part.get("type") != "integer" and bound % 1 == 0 and bound * sign >= 0:
            part[key] = bound + sign * max(abs(bound), 1) * _HAIR


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _json(schema: dict[str, Any]) -> str:
    return f"%json {json.dumps({**schema, 'x-guidance': _LAYOUT})}"


class _Rules:
    """Takes a schema apart down to its objects, so that one with optional properties can have them in any order.

    llguidance keeps the schema's order, in which a model that begins with a later property loses those before it.
    What cannot be taken apart is left to llguidance whole.
    """

    def __init__(self, name: str, schema: dict[str, Any]) -> None:
        self.rules: dict[str, str] = {}
        self.frees_an_order = False
        self._name = name
        self._names: dict[str, str] = {}  # of the rule for each part, by its JSON
        # A part's references must still lead into the whole once the part stands alone.
        whole = json.loads(json.dumps(schema).replace('"$ref": "#', '"$ref": "#/$defs/whole'))
        self._around = {"$defs": {"whole": whole}}
        self._waiting: list[tuple[str, Any]] = []
        self.rules[name] = self._rule_for(whole)
        size = 0
        while self._waiting:
            rule, part = self._waiting.pop()
            self.rules[rule] = self._taken_apart(rule, part) or self._as_a_whole(part)
            size += len(self.rules[rule])
            if size > _LARGEST_GRAMMAR:
                self.frees_an_order = False
                return

    def _rule_for(self, part: Any) -> str:
        if isinstance(part, dict):
            part = {key: value for key, value in part.items() if key not in _REMARKS}
        text = json.dumps(part)
        if text not in self._names:
            self._names[text] = f"{self._name}_{len(self._names)}"
            self._waiting.append((self._names[text], part))
        return self._names[text]

    def _as_a_whole(self, part: Any) -> str:
        schema = part if isinstance(part, dict) else {"allOf": [part]}
        return _json({**schema, **self._around} if '"$ref"' in json.dumps(part) else schema)

    def _taken_apart(self, rule: str, part: Any) -> str | None:
        if not isinstance(part, dict):
            return None
        if part.keys() == {"$ref"} and isinstance(part["$ref"], str) and (target := self._target_of(part["$ref"])):
            return self._rule_for(target)
        if part.keys() == {"anyOf"} and _are_schemas(part["anyOf"]):
            return " | ".join(map(self._rule_for, part["anyOf"]))
        for kind, keywords, expand in (("object", _OF_AN_OBJECT, self._object), ("array", _OF_AN_ARRAY, self._array)):
            is_nullable = part.get("type") in ([kind, "null"], ["null", kind])
            if (part.get("type") == kind or is_nullable) and part.keys() <= keywords and (body := expand(rule, part)):
                return f'{body} | "null"' if is_nullable else body
        return None

    def _target_of(self, reference: str) -> Any:
        target: Any = self._around
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        return target

    def _array(self, rule: str, part: dict[str, Any]) -> str | None:
        least, most = part.get("minItems", 0), part.get("maxItems", _LARGEST_EXACT)
        is_counted = type(least) is type(most) is int and 0 <= least <= most and most > 1
        if not (is_counted and _are_schemas([part.get("items")])):
            return None
        item = self._rule_for(part["items"])
        items = f'{item} (", " {item}){{{max(least - 1, 0)},{most - 1 if "maxItems" in part else ""}}}'
        return f'"[" {items} "]"' if least else f'"[" ({items})? "]"'

    def _object(self, rule: str, part: dict[str, Any]) -> str | None:
        is_closed = _names_all_required(part) and part.get("additionalProperties") is False
        if not (is_closed and _are_schemas(list(part["properties"].values()))):
            return None
        members = {
            key: f'{literal(literal(key))} ": " {self._rule_for(value)}' for key, value in part["properties"].items()
        }
        required = set(map(str, part.get("required", [])))
        if required == members.keys():
            return '"{" ' + ' ", " '.join(members.values()) + ' "}"'
        return self._in_any_order(rule, members, required) if len(members) <= _MOST_IN_ANY_ORDER else None

    def _in_any_order(self, rule: str, members: dict[str, str], required: set[str]) -> str:
        """A rule's parameter has a bit for each member that was written."""
        self.frees_an_order = True
        firsts, others, condition = [], [], "true"
        for bit, (key, member) in enumerate(members.items()):
            self.rules[f"{rule}_{bit}"] = member
            firsts.append(f"{rule}_{bit} {rule}_rest::{1 << bit:#x}")
            others.append(f'", " {rule}_{bit} {rule}_rest::set_bit({bit}) %if bit_clear({bit})')
            if key in required:
                condition = f"and(bit_set({bit}), {condition})"
        self.rules[f"{rule}_rest::_"] = "\n    | ".join([f'"}}" %if {condition}', *others])
        return f'"{{" ({" | ".join(firsts if required else [*firsts, literal("}")])})'


def _are_schemas(parts: object) -> bool:
    return isinstance(parts, list) and bool(parts) and all(isinstance(part, dict) for part in parts)


def _names_all_required(schema: dict[str, Any]) -> bool:
    names, required = schema.get("properties"), schema.get("required", [])
    return isinstance(names, dict) and isinstance(required, list) and all(str(key) in names for key in required)


def _narrowed(schema: Any) -> Any:
    """An object gets only the properties that it names, unless it asks for more. Models invent keys without end."""
    if isinstance(schema, list):
        return [_narrowed(each) for each in schema]
    if not isinstance(schema, dict) or ("properties" in schema and schema.keys() & {"anyOf", "$ref"}):
        return schema
    narrowed = dict(schema)
    for key, value in schema.items():
        if key in ("items", "prefixItems", "anyOf", "additionalProperties"):
            narrowed[key] = _narrowed(value)
        elif key in ("properties", *_DEFINITIONS) and isinstance(value, dict):
            narrowed[key] = {name: _narrowed(inner) for name, inner in value.items()}
        elif key in ("const", "enum"):
            for each in value if isinstance(value, list) else [value]:
                is_exact = not isinstance(each, int) or abs(each) <= _LARGEST_EXACT
                require(is_exact, f"A schema cannot ask for the number {each}, which is above 2^53. Use a string.")
    if _names_all_required(schema) and "minProperties" not in schema:
        narrowed.setdefault("additionalProperties", False)
    if "properties" in schema or "items" in schema:  # with no type, any string would fit too
        narrowed.setdefault("type", "object" if "properties" in schema else "array")
    if schema.get("format") in ("date", "date-time"):
        narrowed.setdefault("pattern", _REAL_DATE)
    if narrowed.pop("nullable", False) is True:  # OpenAPI's word
        top = {key: narrowed.pop(key) for key in _DEFINITIONS if key in narrowed}
        return {**top, "anyOf": [narrowed, {"type": "null"}]}
    return narrowed
