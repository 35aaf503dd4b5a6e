"""What a user could change about a machine or a command, each with its effect on the request."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from msgspec import structs

from edgebuild.plan.request import Request
from edgebuild.targets import jetson, remedies
from edgebuild.targets.named import packaged_gcc, packaged_toolkit
from edgebuild.targets.remedies import Command

_SPARE_PYTHON = "3.10"
_SPARE_VENV = f"venv-{_SPARE_PYTHON}"
_DESKTOP_CUDAS = ("13.0", "12.6")
# The GCC versions that each release's archive, or Ubuntu's toolchain PPA, has and genai or nvcc can use.
_GCC_PACKAGES = {"ubuntu 20.04": (11, 10), "ubuntu 24.04": (13, 12, 11), "debian 11": (10,), "debian 13": (13, 12)}


@dataclass(frozen=True)
class Change:
    """`apply` gives the request as it would be after the commands have run, with its flags changed too."""

    apply: Callable[[Request], Request]
    as_root: tuple[Command, ...] = ()
    as_user: tuple[Command, ...] = ()


def possible_changes(request: Request) -> list[Change]:
    """Cheapest first. A cross build's root and compilers are not this planner's to mend."""
    return [*_flags(request), *(_machine(request) if request.cross_defines is None else ())]


def giving_up_cuda() -> Change:
    return Change(lambda r: _typed(r, ("--cuda-home", "--cuda-arch"), ("--cpu",), cpu=True, toolkit=None, sms=()))


def _flags(request: Request) -> Iterator[Change]:
    if request.toolkit:
        yield Change(lambda r: _typed(r, ("--cuda-home",), (), toolkit=None))
    if request.checkout and not request.checkout.source.folder:
        yield Change(lambda r: _typed(r, ("--ref",), (), checkout=None))
    if request.wants_cuda and not request.wanted_sms:
        boards = jetson.boards_for(request.target.jetpack) if request.target.jetpack else []
        sm = 87 if not boards or any(board.sm == 87 for board in boards) else boards[-1].sm
        yield Change(lambda r: _typed(r, (), ("--cuda-arch", str(sm)), sms=(sm,)))
    if request.runtime:
        yield Change(lambda r: _typed(r, ("--ort",), ("--new-ort",), runtime=None))


def _machine(request: Request) -> Iterator[Change]:
    builder, series = request.builder, jetson.series_for(request.builder)
    if builder.python_headers is False:
        yield Change(lambda r: _changed(r, python_headers=True), tuple(remedies.install_python_headers(builder)))
    for major in _GCC_PACKAGES.get(builder.os or "", (11, 12)):
        if all(gcc.major != major for gcc in builder.compilers):
            yield Change(functools.partial(_with_gcc, major), tuple(remedies.install_gcc(builder, major)))
    if request.wants_cuda:
        present = {toolkit.version for toolkit in builder.toolkits if toolkit.has_nvcc}
        for version in (series.cuda, *series.cuda_upgrades) if series else () if builder.l4t else _DESKTOP_CUDAS:
            if version not in present:
                yield Change(functools.partial(_with_cuda, version), tuple(remedies.install_cuda(builder, version)))
        if not builder.cudnn or builder.cudnn_headers is False:
            cudnn = builder.cudnn or (series.cudnn if series else "9")
            yield Change(lambda r: _changed(r, cudnn=cudnn, cudnn_headers=True), tuple(remedies.install_cudnn(builder)))
    if builder.python != _SPARE_PYTHON and (builder is request.target or request.target.python == _SPARE_PYTHON):
        uv_venv = ("python3", "-m", "uv", "venv", "--python", _SPARE_PYTHON, _SPARE_VENV)
        yield Change(_with_spare_python, as_user=(("python3", "-m", "pip", "install", "--user", "uv"), uv_venv))


def _with_gcc(major: int, request: Request) -> Request:
    return _changed(request, compilers=(*request.builder.compilers, packaged_gcc(str(major))))


def _with_cuda(version: str, request: Request) -> Request:
    toolkits = (*request.builder.toolkits, packaged_toolkit(version))
    return _changed(request, toolkits=toolkits, cuda=toolkits[0].version)


def _with_spare_python(request: Request) -> Request:
    """A new environment is empty, and the user's ORT wheel was for the other Python."""
    request = _changed(request, python=_SPARE_PYTHON, python_headers=True, packages={})
    flag = ("--python", _SPARE_VENV)
    return _typed(
        request, ("--python", "--ort"), flag, python=f"{_SPARE_VENV}/bin/python", runtime=None, installed=None
    )


def _changed(request: Request, **facts: object) -> Request:
    builder = structs.replace(request.builder, **facts)
    target = builder if request.target is request.builder else request.target
    return dataclasses.replace(request, builder=builder, target=target)


def _typed(request: Request, dropped: tuple[str, ...], added: tuple[str, ...], **fields: Any) -> Request:
    kept = tuple(flag for flag in request.command if flag[0] not in dropped)
    return dataclasses.replace(request, command=(*kept, added) if added else kept, **fields)
