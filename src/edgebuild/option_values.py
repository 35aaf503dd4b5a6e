"""Parsers for the options whose values have a syntax of their own."""

import re
from collections.abc import Iterable

from edgebuild.errors import InputError

_DEFINE = re.compile(r"(?:-D)?(?P<name>[A-Za-z_][\w.+-]*)(?::[A-Z]+)?=(?P<value>[^\n\r\0]*)", re.ASCII)
_SM = re.compile(r"(?:sm_?)?(?P<major>[1-9]\d?)\.?(?P<minor>\d)(?:-real)?", re.ASCII | re.IGNORECASE)
_OLDEST_SM_MAJOR = 3
# ccache has no HTTPS. Attributes may follow an address, and several addresses one another.
_STORAGE = re.compile(r"((redis(\+unix)?:|http://|file:)[!-~]+( +|$))+")
_DISTCC_HOST = re.compile(
    r"(\w[\w.-]*@|@)?(\w[\w.-]*|\[[\da-fA-F:]+\])(:\d{1,5})?(/[1-9]\d{0,2})?(:/[\w./-]+)?(,lzo|,auth)*", re.ASCII
)
_BETWEEN_DISTCC_HOSTS = re.compile(r"\s+|,(?!(?:lzo|auth|cpp)(?![^\s,]))")
_IMAGE = re.compile(r"[A-Za-z0-9][\w./:@-]{0,499}", re.ASCII)


def invalid_value(option: str, value: object, wanted: str) -> InputError:
    return InputError("flag-invalid", f"{option} cannot be {value!r}.", f"Give it {wanted}.")


def parse_sms(values: Iterable[str]) -> tuple[int, ...]:
    """87 for each of `87`, `8.7`, `sm_87` and `87-real`."""
    sms = set()
    for value in values:
        for word in re.split(r"[,;\s]+", value.strip(",; ")):
            match = _SM.fullmatch(word)
            if match is None or int(match["major"]) < _OLDEST_SM_MAJOR:
                raise invalid_value("--cuda-arch", value, "an SM such as 87, or 72,87")
            sms.add(int(match["major"] + match["minor"]))
    return tuple(sorted(sms))


def parse_defines(values: Iterable[str]) -> dict[str, str]:
    defines = {}
    for value in values:
        match = _DEFINE.fullmatch(value)
        if match is None:
            raise invalid_value("--define", value, "NAME=VALUE, on one line")
        defines[match["name"]] = match["value"]
    return defines


def parse_distcc_hosts(values: Iterable[str]) -> tuple[str, ...]:
    hosts = []
    for value in values:
        for host in _BETWEEN_DISTCC_HOSTS.split(value):
            if not host or host in hosts:
                continue
            if not _DISTCC_HOST.fullmatch(host):
                raise invalid_value("--distcc", host, "HOST[:PORT][/JOBS][,lzo], or USER@HOST[/JOBS] for SSH")
            hosts.append(host)
    return tuple(hosts)


def check_remote_cache(address: str) -> None:
    if not _STORAGE.fullmatch(address):
        # The address is not repeated, since a misspelt one may hold a password anywhere.
        fix = "Give it redis://HOST, http://HOST/PATH or file:/FOLDER. ccache has no HTTPS."
        raise InputError("flag-invalid", "--remote-cache is not an address that ccache takes.", fix)


def is_local_storage(address: str) -> bool:
    return re.search(r"(^| )(file|redis\+unix):", address) is not None


def check_image_name(option: str, name: str) -> None:
    if not _IMAGE.fullmatch(name):
        raise invalid_value(option, name, "NAME[:TAG]")
