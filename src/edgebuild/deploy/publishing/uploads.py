"""Which wheels are to be published, and into which index. All is checked before the first file is written."""

import contextlib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgebuild.core import events
from edgebuild.core.cache import Cache
from edgebuild.core.credentials import public_url
from edgebuild.core.errors import DownloadError, InputError, RefusalError
from edgebuild.core.events import require
from edgebuild.core.findings import warning
from edgebuild.deploy.publishing.index import Upload
from edgebuild.deploy.publishing.public import PublicIndex
from edgebuild.plan.facts.record import Record, check_not_failed, own_record, record_of
from edgebuild.targets.audit.verdict import audit_together
from edgebuild.targets.binary.wheel import Wheel, open_wheel, read_wheel
from edgebuild.targets.distributions import ORT_DISTRIBUTIONS
from edgebuild.targets.target import Target
from edgebuild.wheels.published import index_name, label


@dataclass(frozen=True)
class Batch:
    index_name: str
    title: str
    uploads: list[Upload]  # of two builds of one version, the later comes last


def collect(named: Sequence[Path] | None, target: Target, public: PublicIndex) -> Batch:
    """With None for the wheels that the user `named`, those in dist/<target> are taken."""
    cache = public.wheelhouse.cache
    paths = Path("dist", target.name).absolute().glob("*.whl") if named is None else named
    wheels = sorted(map(read_wheel, paths), key=lambda wheel: (wheel.path.stat().st_mtime_ns, wheel.path))
    records = {wheel.path: _own_record(wheel, cache) for wheel in wheels}
    runtime = _built_against(list(records.values()))
    if runtime and not any(wheel.name in ORT_DISTRIBUTIONS for wheel in wheels):
        wheels.insert(0, runtime)
        records[runtime.path] = _own_record(runtime, cache)
    wheels = [
        wheel for wheel in wheels if wheel.path in (named or ()) or records[wheel.path] or _is_public(wheel, public)
    ]
    if named is None and not wheels:
        fix = "Run `edgebuild build` or `edgebuild cross` for this target first, or name the wheels with --wheel."
        raise InputError("wheel-not-built", f"There is no wheel that edgebuild built in dist/{target.name}.", fix)
    cuda, sms = _gpu_of(target, list(records.values()))

    for wheel in wheels:
        _require_whole(wheel)
        _require_no_credentials(wheel)
    require([*check_not_failed(wheels, cache), *audit_together(wheels, target, cache, sms)])

    uploads = []
    for wheel in wheels:
        [sha256] = cache.hashes([wheel.path])
        uploads.append(Upload(wheel, sha256, label(cuda, sms) if wheel.is_compiled else None, records[wheel.path]))
    return Batch(index_name(target, cuda, sms), _title(target, cuda, sms), uploads)


def _own_record(wheel: Wheel, cache: Cache) -> Record | None:
    record = own_record(wheel, cache)
    if record is None and record_of(wheel):
        message = f"The build record beside {wheel.path.name} is that of another file, so it is not published."
        events.report(warning("record-stale", message, "Build the wheel again."))
    return record


def _built_against(records: Sequence[Record | None]) -> Wheel | None:
    """The wheel of ONNX Runtime that the last build used, if it is still there. A device needs that very one."""
    for record in reversed(records):
        runtime = record.runtime if record else None
        if runtime and runtime.kind == "wheel" and Path(runtime.path).is_file():
            return read_wheel(Path(runtime.path))
    return None


def _is_public(wheel: Wheel, public: PublicIndex) -> bool:
    """A wheel that the user did not name and edgebuild did not build could be a vendor's."""
    with contextlib.suppress(DownloadError):
        if public.has(wheel):
            return True
    message = f"{wheel.path.name} is not copied: it has no build record, and is not known to be public."
    events.report(warning("package-private", message, f"To publish it, give --wheel {shlex.quote(str(wheel.path))}"))
    return False


def _gpu_of(target: Target, records: Sequence[Record | None]) -> tuple[str | None, tuple[int, ...]]:
    """The CUDA and the SMs of the index. The records know better than the target, as on JetPack 5 with CUDA 11.8."""
    toolchains = [record.spec.toolchain for record in records if record]
    built = {(tools.toolkit.version, tools.sms) for tools in toolchains if tools.toolkit}
    if target.sm:
        built = {(cuda, (target.sm,)) for cuda, _ in built}
    if len(built) > 1:
        kinds = " and ".join(sorted(label(cuda, sms) for cuda, sms in built))
        raise RefusalError(
            "wheels-mixed",
            f"These wheels belong in different indexes: they were built for {kinds}.",
            "Publish each kind by itself, with --wheel.",
        )
    if built:
        return built.pop()
    if target.sm and target.cuda:
        return target.cuda, (target.sm,)
    return None, ()


def _require_whole(wheel: Wheel) -> None:
    """The audit reads only a wheel's libraries, and what is published stays for good."""
    with open_wheel(wheel.path) as archive:
        for member in archive.infolist():
            with archive.open(member) as content:
                while content.read(2**20):
                    pass


def _require_no_credentials(wheel: Wheel) -> None:
    """An index shows each wheel's requirements. The user of an SSH address is no secret."""
    for address in re.findall(r"@\s*(\S*https?://[^\s;]+)", "\n".join(wheel.requires)):
        if public_url(address) != address:
            message = (
                f"{wheel.path.name} requires {public_url(address)} with a login or a query, which would be public."
            )
            raise RefusalError(
                "package-private", message, "Require that package by its name, and build the wheel again."
            )


def _title(target: Target, cuda: str | None, sms: Sequence[int]) -> str:
    system = f"Linux on {target.arch}"
    if target.jetpack:
        system = "JetPack " + ".".join(target.jetpack.split(".")[:2])
    if cuda is None:
        return f"{system}, without a GPU"
    return f"{system}, CUDA {cuda}, SM {' and '.join(map(str, sms))}"
