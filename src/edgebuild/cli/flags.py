"""Flags as typed dataclass fields. Invoke ignores annotations, so values are converted here."""

import dataclasses
import os
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from edgebuild.errors import InputError
from edgebuild.options import flag, option_name
from edgebuild.system.cache import Cache

__all__ = ["Flags", "PythonFlags", "TargetFlags", "flag", "parse_flags", "value_type"]

_Flags = TypeVar("_Flags", bound="Flags")
_TRUTH = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}


@dataclass(frozen=True, kw_only=True)
class Flags:
    """What every task takes."""

    json: bool = flag("Print one JSON document on standard output.", False)
    verbose: bool = flag("Show each command that runs, and its output.", False)
    offline: bool = flag("Use only the cache; download nothing.", False)

    @property
    def cache(self) -> Cache:
        return Cache.default(offline=self.offline)


@dataclass(frozen=True, kw_only=True)
class PythonFlags(Flags):
    python: str | None = flag("The Python to work for. Default: the active environment, else python3.", None)


@dataclass(frozen=True, kw_only=True)
class TargetFlags(PythonFlags):
    target: str | None = flag("A named target such as orin-jp6.2, or a target file. Default: this machine.", None)


def value_type(field: "dataclasses.Field[Any]") -> tuple[type, bool]:
    """The type of one value, and whether the flag can be repeated."""
    origin, arguments = typing.get_origin(field.type), typing.get_args(field.type)
    single = arguments[0] if origin in (tuple, types.UnionType, typing.Union) else field.type
    return typing.cast(type, single), origin is tuple


def parse_flags(kind: type[_Flags], given: Mapping[str, object], configured: Mapping[str, object]) -> _Flags:
    """Each value comes from the command line, else EDGEBUILD_<NAME>, else Invoke's configuration."""
    settings = {str(key).replace("-", "_"): value for key, value in configured.items()}
    values: dict[str, Any] = {}
    for field in dataclasses.fields(kind):
        variable = os.environ.get(f"EDGEBUILD_{field.name.upper()}") or None
        sources = (given.get(field.name), variable, settings.get(field.name))
        raw = next((value for value in sources if value is not None and value is not False and value != []), None)
        single, repeatable = value_type(field)
        if raw is None:
            if field.default is dataclasses.MISSING:
                raise InputError("flag-missing", f"{option_name(field.name)} is required.", field.metadata["help"])
        elif repeatable:
            items = raw if isinstance(raw, list | tuple) else [raw]
            values[field.name] = tuple(_convert(field.name, item, single) for item in items)
        else:
            values[field.name] = _convert(field.name, raw, single)
    return kind(**values)


def _convert(name: str, raw: object, kind: type) -> object:
    text = str(raw)
    if kind is bool and text.lower() in _TRUTH:
        return _TRUTH[text.lower()]
    if kind is int and text.strip().isdecimal() and len(text) < 19 and int(text) > 0:
        return int(text)
    if kind is Path and text:
        return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 - Path's raises on an unknown user
    if kind is str and text:
        return text
    wanted = {bool: "true or false", int: "a whole number above zero"}.get(kind, "a value that is not empty")
    raise InputError("flag-invalid", f"{option_name(name)} cannot be {text!r}.", f"Give it {wanted}.")
