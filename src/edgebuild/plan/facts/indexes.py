"""Wheels on package indexes as candidates: those of the shipped table, and what the user's index really holds."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

from msgspec import structs
from packaging.version import Version

from edgebuild.core import events
from edgebuild.core.cache import Cache
from edgebuild.core.errors import DownloadError, InputError
from edgebuild.core.findings import forced
from edgebuild.plan.facts.provenance import check_unedited, published_provenance, source_now, with_source
from edgebuild.plan.facts.ready import Indexes, inner_index, public_index
from edgebuild.plan.facts.wheels import inspected
from edgebuild.plan.options import ContentOptions, SetupOptions, WheelOptions
from edgebuild.plan.plan import Plan
from edgebuild.plan.request import JETSON_INDEX, IndexWheel, LocalWheel, Request, is_onnxruntime
from edgebuild.plan.selection import select
from edgebuild.plan.suggestions import suggest_system_packages
from edgebuild.targets.distributions import ORT_DISTRIBUTIONS
from edgebuild.wheels.index import IndexFile
from edgebuild.wheels.published import Published, names_that_may_suit, published_wheels
from edgebuild.wheels.recipe.format import Recipe
from edgebuild.wheels.wheelhouse import Wheelhouse

IndexOptions = WheelOptions | SetupOptions | ContentOptions

_NOT_TO_BE_HAD = ("wheel-unavailable", "offline")


def tabled_wheels(packages: Sequence[Recipe]) -> tuple[IndexWheel, ...]:
    wheels = []
    for row in published_wheels():
        wheels += [_candidate(package, row) for package in packages if row.name in package.distributions]
    return tuple(wheels)


def consult_indexes(request: Request, options: IndexOptions, cache: Cache, *, preview: bool) -> Request:
    """The request with what the user's indexes hold, and with the audit of each wheel that would be chosen.

    A wheel must be downloaded to be audited, so only the best are looked at, until the choice falls on audited ones.
    A `preview` takes the table's word for the table's wheels. Nothing vouches for those that an index lists.
    """
    if (preview and not (options.index or options.ort_index or _public_ones(request))) or _needs_no_wheel(request):
        return request
    wheelhouse = Wheelhouse.of(request.builder, cache)
    own = [wheel for wheel in request.wheels if not isinstance(wheel, IndexWheel)]
    tabled = [wheel for wheel in request.wheels if isinstance(wheel, IndexWheel)]
    request = dataclasses.replace(request, wheels=(*own, *_listed_wheels(request, options, wheelhouse), *tabled))
    while wheel := _next_to_audit(request, preview=preview):
        audited = _audited(wheel, request, options, wheelhouse)
        wheels = tuple(audited if other is wheel else other for other in request.wheels)
        request = dataclasses.replace(request, wheels=wheels)
    _require_downloadable(request)
    return request


def packages_on(index: str, request: Request, cache: Cache) -> set[str]:
    """Those of the request of which the user's index has a wheel."""
    wheels = _on_users_index(index, request.packages, request, Wheelhouse.of(request.builder, cache))
    return {wheel.recipe.name for wheel in wheels}


def with_hashes(plan: Plan, cache: Cache) -> Plan:
    """The plan with each download pinned to the hash that its index gives, so that a replay gets the same file."""
    if all(download.sha256 for download in plan.downloads):
        return plan
    wheelhouse = Wheelhouse.of(plan.target, cache)
    return structs.replace(plan, downloads=tuple(_with_hash(download, wheelhouse) for download in plan.downloads))


def _with_hash(download: Published, wheelhouse: Wheelhouse) -> Published:
    if download.sha256:
        return download
    try:
        files = wheelhouse.listing(download.name, download.index)
    except DownloadError as failure:
        events.report(*forced(failure.findings))
        return download
    for file in files:
        if file.version == download.version:
            return structs.replace(download, sha256=file.sha256)
    return download


def _candidate(package: Recipe, download: Published, *, listed: bool = False) -> IndexWheel:
    return IndexWheel(
        recipe=package,
        version=download.version,
        distribution=download.name,
        has_cuda=package.uses_cuda and download.name == package.distribution(cuda=True),
        requires=dict.fromkeys(ORT_DISTRIBUTIONS, download.onnxruntime),
        download=download,
        listed=listed,
    )


def _needs_no_wheel(request: Request) -> bool:
    """Whether the best of the user's own wheels has all that it needs on disk. Then no index is asked."""
    if not request.wheels or not isinstance(request.wheels[0], LocalWheel):
        return False
    selection = select(request)
    return selection is not None and selection.main is request.wheels[0] and not selection.downloads


def _listed_wheels(request: Request, options: IndexOptions, wheelhouse: Wheelhouse) -> Iterator[IndexWheel]:
    for_index, found = [], []
    for package in filter(request.may_download, request.packages):
        takes_ort_index = package is not request.recipe and is_onnxruntime(package)
        if takes_ort_index and options.ort_index not in (None, JETSON_INDEX):
            wheels = _on_index(options.ort_index, package, request, wheelhouse)
            if not wheels:
                raise _empty_ort_index(package, request, wheelhouse)
            yield from wheels
        else:
            for_index.append(package)
    if options.index:
        found = _on_users_index(options.index, for_index, request, wheelhouse)
    yield from found
    for package in _public_ones(request):
        if not any(wheel.recipe is package for wheel in found):  # else its name may be a private one
            yield from _on_index(None, package, request, wheelhouse)


def _public_ones(request: Request) -> list[Recipe]:
    """The requirements that may come from the sources in pip's settings."""
    wanted = filter(request.may_download, request.dependencies)
    return [package for package in wanted if not (package.has_source or package.uses_cuda)]


def _on_users_index(
    index: str, packages: Sequence[Recipe], request: Request, wheelhouse: Wheelhouse
) -> list[IndexWheel]:
    """The address may also be that of a folder of indexes, as `publish` keeps them. Then the target's is taken."""

    def listed(address: str) -> list[IndexWheel]:
        return [wheel for package in packages for wheel in _on_index(address, package, request, wheelhouse)]

    if wheels := listed(index):
        return wheels
    for name in names_that_may_suit(request.target, request.wanted_sms):
        with contextlib.suppress(DownloadError):
            if wheels := listed(inner_index(index, name)):
                return wheels
    if packages:
        wheelhouse.require_index(index)
    return []


def _on_index(index: str | None, package: Recipe, request: Request, wheelhouse: Wheelhouse) -> list[IndexWheel]:
    address = public_index(index)
    wheels = []
    for name in request.distributions_of(package):
        files = _listing(name, index, request, wheelhouse)
        nightly = [file for file in files if Version(file.version).is_prerelease]
        current = wheelhouse.current_on(index) if nightly else []
        # A nightly comes last, unless `publish` has made it current.
        for file in sorted(files, key=lambda file: file in nightly and file.filename not in current):
            download = Published(
                name=file.name,
                version=file.version,
                arch=(wheelhouse.target.arch,),
                python=f"=={wheelhouse.python}",
                glibc="",
                pins=_known_pins(file.name, file.version, address),
                index=address,
                sha256=file.sha256,
                evidence="probed",
            )
            wheels.append(_candidate(package, download, listed=True))
    return wheels


def _listing(name: str, index: str | None, request: Request, wheelhouse: Wheelhouse) -> list[IndexFile]:
    """While an index is down, what was downloaded from it earlier stands in."""
    try:
        return wheelhouse.listing(name, index)
    except DownloadError as failure:
        cached = Wheelhouse.of(request.builder, Cache(wheelhouse.cache.root, offline=True)).listing(name, index)
        if not cached:
            raise
        events.report(*forced(failure.findings))
        return cached


def _known_pins(name: str, version: str, index: str | None) -> tuple[str, ...]:
    """The Jetson index is the same one, whether it is named by its address or as `jetson`."""
    for row in published_wheels():
        if row.index and (row.name, row.version, row.index) == (name, version, (index or "").rstrip("/")):
            return row.pins
    return ()


def _empty_ort_index(package: Recipe, request: Request, wheelhouse: Wheelhouse) -> DownloadError:
    name = request.distributions_of(package)[0]
    wheelhouse.cache.require_network(f"a wheel of {name} from {request.ort_index}")
    return DownloadError(
        "wheel-unavailable",
        f"{request.ort_index} has no wheel of {name} for {wheelhouse.target}.",
        "Check --ort-index; or leave it out, or give the wheel itself with --ort.",
    )


def _require_downloadable(request: Request) -> None:
    """If wheels that cannot be had are why there is no plan, it is a download that failed, and no refusal."""
    missing = []
    for wheel in request.wheels:
        missing += [fault for fault in wheel.faults if fault.code in _NOT_TO_BE_HAD]
    if missing and select(request) is None:
        raise DownloadError.of(missing)


def _next_to_audit(request: Request, *, preview: bool) -> IndexWheel | None:
    selection = select(request)
    only_listed = preview or selection is None
    if selection is None and any(isinstance(wheel, IndexWheel) and wheel.listed for wheel in request.wheels):
        # These would be chosen once the machine has its system packages, which `setup` is about to install.
        suggestion = suggest_system_packages(request)
        selection = suggestion.selection if suggestion else None
    if selection is None:
        return None
    for wheel in reversed(selection.downloads):  # the package that was asked for decides what it depends on
        if not wheel.audited and (wheel.listed or not only_listed):
            return wheel
    return None


def _audited(candidate: IndexWheel, request: Request, options: IndexOptions, wheelhouse: Wheelhouse) -> IndexWheel:
    cache, indexes = wheelhouse.cache, Indexes(options.index, options.ort_index)
    try:
        if candidate.recipe.name in request.own:
            made_from = published_provenance(indexes.record(candidate.download, wheelhouse))
            source = source_now(candidate, cache)
            candidate = with_source(candidate, source, made_from)
            if faults := tuple(check_unedited(candidate.recipe, source, made_from)):
                return dataclasses.replace(candidate, audited=True, faults=faults)
        wheel = indexes.download(candidate.download, wheelhouse)
    except DownloadError as failure:
        # A third party's index loses files, and it or the cache may still have an older one.
        if failure.findings[0].code not in _NOT_TO_BE_HAD or not (candidate.listed or candidate.download.index):
            raise
        return dataclasses.replace(candidate, audited=True, faults=tuple(failure.findings))
    except InputError as failure:
        if failure.findings[0].code != "wheel-invalid":
            raise
        return dataclasses.replace(candidate, audited=True, faults=tuple(failure.findings))
    [sha256] = cache.hashes([wheel.path])
    download = structs.replace(candidate.download, sha256=sha256)
    return dataclasses.replace(inspected(candidate, wheel, request, cache), audited=True, download=download)
