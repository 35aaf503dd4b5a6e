"""What Docker is sent: edgebuild laid out as in a checkout, the plan with its inputs, and the secrets."""

import os
import shlex
import shutil
from pathlib import Path

from msgspec import structs

import edgebuild
from edgebuild.builder.dependencies import source_folders
from edgebuild.options import CrossOptions
from edgebuild.ort.header_text import write_headers
from edgebuild.ort.headers import find_headers
from edgebuild.ort.locate import library_files
from edgebuild.ort.runtime import Runtime
from edgebuild.plan.plan import Plan
from edgebuild.plan.spec import BuildSpec
from edgebuild.system import documents, trees
from edgebuild.system.cache import Cache
from edgebuild.system.resources import shipped

DOCKERFILE = "Dockerfile.jetson"

_MOUNTED_AT = Path("/context")
_PLAN, _ORT, _HEADERS, _SOURCES = (Path("inputs", name) for name in ("plan.json", "ort", "headers", "sources"))
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_INHERITED = ("EDGEBUILD_GITHUB", "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", *_PROXIES, *map(str.lower, _PROXIES))
_CERTIFICATES = ("PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")


def copy_edgebuild(context: Path) -> None:
    package = Path(edgebuild.__file__).parent
    shutil.copytree(package, context / "src" / package.name, ignore=shutil.ignore_patterns("__pycache__", "shipped"))
    trees.copy_tree(shipped("recipes"), context / "recipes")
    for name in (DOCKERFILE, "pyproject.toml"):
        shutil.copyfile(shipped(name), context / name)
    (context / "README.md").touch()


def copy_inputs(context: Path, plan: Plan, options: CrossOptions, cache: Cache) -> list[str]:
    """Returns the flags with which the container builds from them. None holds a user's text: a shell splits them."""
    specs = tuple(_with_copied_sources(spec, context) for spec in plan.specs)
    runtime = plan.runtime and _copied_runtime(plan.runtime, context)
    # The model has had its say in the plan; under qemu it would run for hours.
    documents.save(context / _PLAN, structs.replace(plan, model=None, runtime=runtime, specs=specs))
    flags = ["--plan", str(_MOUNTED_AT / _PLAN)]
    if plan.runtime or options.ort_headers:
        ort = plan.runtime or Runtime(kind="version", version=plan.onnxruntime or "")
        oldest = max((spec.oldest_api for spec in specs), default=0)
        names = [name for spec in specs for name in spec.ort_headers]
        headers = find_headers(ort, names, cache, choice=options.ort_headers, oldest_api=oldest, force=options.force)
        write_headers(headers, context / _HEADERS)
        flags += ["--ort-headers", str(_MOUNTED_AT / _HEADERS)]
    return [*flags, *(["--jobs", str(options.jobs)] if options.jobs else []), *["--force"] * options.force]


def _with_copied_sources(spec: BuildSpec, context: Path) -> BuildSpec:
    def copied(folder: str, name: str) -> str:
        trees.copy_tree(Path(folder), context / _SOURCES / name)
        return str(_MOUNTED_AT / _SOURCES / name)

    source = spec.source
    if Path(source.folder).is_absolute():
        # A copy's links are rewritten, so its hash is taken anew.
        source = structs.replace(source, folder=copied(source.folder, spec.name), sha256=None)
    copies = {name: copied(folder, name) for name, folder in source_folders(spec.user_defines).items()}
    return structs.replace(spec, source=source, user_defines=spec.user_defines | copies)


def _copied_runtime(runtime: Runtime, context: Path) -> Runtime:
    path = Path(runtime.path)
    (context / _ORT).mkdir(parents=True)
    for file in library_files(path) if path.is_dir() else [path]:
        shutil.copyfile(file, context / _ORT / file.name)
    return structs.replace(runtime, path=str(_MOUNTED_AT / _ORT / ("" if path.is_dir() else path.name)))


def write_secrets(folder: Path, options: CrossOptions, *, offline: bool) -> dict[str, Path]:
    """Addresses may hold passwords, which a build argument would leave in the image's history."""
    settings = {name: os.environ.get(name) for name in _INHERITED}
    settings |= {"EDGEBUILD_REMOTE_CACHE": options.remote_cache, "EDGEBUILD_DISTCC": " ".join(options.helpers)}
    settings["EDGEBUILD_OFFLINE"] = "1" if offline else None
    secrets = {"settings": folder / "settings"}
    lines = (f"{name}={shlex.quote(value)}\n" for name, value in settings.items() if value)
    secrets["settings"].write_text("".join(lines), errors="surrogateescape")
    bundles = (Path(os.environ.get(name, "")) for name in _CERTIFICATES)
    if bundle := next((path for path in bundles if path.is_file()), None):
        secrets["ca"] = bundle.absolute()
    return secrets
