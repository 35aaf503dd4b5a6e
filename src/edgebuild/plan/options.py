"""What a user can say that decides a plan. Each field is also a flag of the command line."""

import dataclasses
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgebuild.core.credentials import redact
from edgebuild.core.errors import InputError
from edgebuild.core.options import DEFAULT_VENV, Options, flag, invalid_value, option_name, require_alone

PYTHON_HELP = "The Python to work for. Default: the active environment, else python3."
TARGET_HELP = "A named target such as orin-jp6.2, or a target file. Default: this machine."
_CUDA_HOME = "The CUDA toolkit. Default: the first one found that suits."
FORCE_HELP = "Turn refusals into warnings."
_INDEX = "Take any planned wheel, genai too, from this package index if it has one that suits."
_JOBS = "Compilers at a time. Default: what cores and free memory allow."
_ORT_HEADERS = "ONNX Runtime's headers: a folder, github or conda."
_ORT_INDEX = "Take ONNX Runtime from this package index: an address, or jetson."
_ORT_KERNELS = "Which CUDA kernels of ONNX Runtime to compile: model (the default for genai), or all."
_ORT_REF = "Compile this release, tag or commit of ONNX Runtime, in place of any other."
_ORT_SOURCE = "Compile your own checkout of ONNX Runtime, which stays unchanged."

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


@dataclass(frozen=True, kw_only=True)
class WheelOptions(Options):
    """What to build, wherever it is built."""

    target: str | None = flag(TARGET_HELP, None)
    cuda_arch: tuple[str, ...] = flag("The GPU's SM, such as 87, or several: 72,87. Default: the target's.", ())
    cpu: bool = flag("Build without CUDA.", False)
    recipe: str | None = flag(
        "A shipped recipe such as torchvision, or a .toml file. Default: onnxruntime-genai.", None
    )
    ref: str | None = flag("A release, tag or commit. Default: the newest release that suits.", None)
    source: Path | None = flag("Your own checkout, which stays unchanged.", None)
    define: tuple[str, ...] = flag(
        "A CMake definition, NAME=VALUE; for a dependency, PACKAGE.NAME=VALUE. Repeatable.", ()
    )
    wheel: tuple[Path, ...] = flag("A wheel of a dependency, to take in place of any other. Repeatable.", ())
    index: str | None = flag(_INDEX, None)
    ort: str | None = flag("ONNX Runtime as a wheel, tarball or folder; for plan also a version.", None)
    new_ort: bool = flag("Replace the installed ONNX Runtime with one that is downloaded or compiled.", False)
    ort_index: str | None = flag(_ORT_INDEX, None)
    ort_ref: str | None = flag(_ORT_REF, None)
    ort_source: Path | None = flag(_ORT_SOURCE, None)
    ort_kernels: str | None = flag(_ORT_KERNELS, None)
    ort_headers: str | None = flag(_ORT_HEADERS, None)
    model: str | None = flag("A model that must run: it decides the versions, and is the last test.", None)
    jobs: int | None = flag(_JOBS, None)
    output: Path | None = flag("The folder for the wheels. Default: dist/<target>.", None)
    remote_cache: str | None = flag("Storage that ccache shares: a redis://, http:// or file: address.", None)
    distcc: tuple[str, ...] = flag("Machines that compile C and C++ for this one: HOST[:PORT][/JOBS] ...", ())
    force: bool = flag(FORCE_HELP, False)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_alone(self, "cpu", ("cuda_arch", "cuda_home"))
        require_alone(self, "ort", ("new_ort", "ort_index"))
        _check_ort_build(self)
        if self.remote_cache:
            check_remote_cache(self.remote_cache)
        parse_distcc_hosts(self.distcc)

    @property
    def helpers(self) -> tuple[str, ...]:
        return parse_distcc_hosts(self.distcc)

    @property
    def sms(self) -> tuple[int, ...]:
        return parse_sms(self.cuda_arch)

    @property
    def defines(self) -> dict[str, str]:
        return parse_defines(self.define)


@dataclass(frozen=True, kw_only=True)
class BuildOptions(WheelOptions):
    """The options of `plan`, `fetch` and `build`: what to build, and with what on this machine."""

    python: str | None = flag(PYTHON_HELP, None)
    cuda_home: Path | None = flag(_CUDA_HOME, None)
    sysroot: Path | None = flag("Cross-compile against this copy of an aarch64 device's root.", None)
    no_install: bool = flag("Only make the wheels.", False)
    plan: Path | None = flag("Carry out a plan that `plan --save` wrote.", None)

    @classmethod
    def taken_from(cls, other: object) -> "BuildOptions":
        """Those of another command's options that a build has too."""
        return cls(**{name: value for name, value in vars(other).items() if name in cls.__dataclass_fields__})

    def as_typed(self) -> tuple[tuple[str, ...], ...]:
        """The flags that say this, each with its value."""
        return typed_flags(self, BuildOptions)


@dataclass(frozen=True, kw_only=True)
class CrossOptions(WheelOptions):
    """The options of `cross`: what to build, and in which Docker images."""

    target: str | None = flag("A named target such as orin-jp6.2, or a target file.")
    emulate: bool = flag("Compile inside the arm64 image under qemu: any recipe, at a tenth of the speed.", False)
    base_image: str | None = flag("The arm64 image with the target's system. Default: its JetPack's.", None)
    host_image: str | None = flag("An image for this machine with the same Ubuntu and CUDA.", None)
    image: str | None = flag("Also make a runtime image with this name.", None)
    runtime_image: str | None = flag("The arm64 image that --image starts from.", None)
    register_binfmt: bool = flag("If Docker cannot run arm64 programs, register qemu with the kernel.", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("base_image", "host_image", "image", "runtime_image"):
            if image := getattr(self, name):
                check_image_name(option_name(name), image)
        if self.remote_cache and is_local_storage(self.remote_cache):
            message = "A container cannot reach a --remote-cache that is a path on this machine."
            raise InputError("flag-invalid", message, "Give it redis://HOST or http://HOST/PATH.")


@dataclass(frozen=True, kw_only=True)
class SetupOptions(Options):
    """The options of `setup`."""

    venv: Path | None = flag(f"The environment to make or to complete. Default: {DEFAULT_VENV}.", None)
    python: str | None = flag("The Python to make it from. Default: the active environment's, else python3.", None)
    # A target that is configured for the other commands must not turn each `setup` into a preview.
    target: str | None = flag("Only show what would be done on this target or target file.", None, configurable=False)
    model: str | None = flag("The model to get and test. Default: phi-3-vision on a Jetson, else the self-test.", None)
    no_model: bool = flag("Get no model; run only the self-test.", False)
    bundle: Path | None = flag("Install this bundle, and download nothing.", None)
    service: bool = flag("Also install a systemd unit that serves the model from boot.", False)
    yes: bool = flag("Run the commands that need root without asking.", False)
    cpu: bool = flag("Do without CUDA.", False)
    cuda_home: Path | None = flag(_CUDA_HOME, None)
    cuda_arch: tuple[str, ...] = flag("The GPU's SM, where it cannot be seen, as in a container.", ())
    ref: str | None = flag("Compile this release, tag or commit of genai.", None)
    source: Path | None = flag("Compile your own checkout of genai.", None)
    index: str | None = flag(_INDEX, None)
    ort: str | None = flag("A wheel of ONNX Runtime.", None)
    new_ort: bool = flag("Replace the environment's ONNX Runtime with one that is downloaded or compiled.", False)
    ort_index: str | None = flag(_ORT_INDEX, None)
    ort_ref: str | None = flag(_ORT_REF, None)
    ort_source: Path | None = flag(_ORT_SOURCE, None)
    ort_kernels: str | None = flag(_ORT_KERNELS, None)
    ort_headers: str | None = flag(_ORT_HEADERS, None)
    jobs: int | None = flag(_JOBS, None)
    force: bool = flag(FORCE_HELP, False)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_alone(self, "no_model", ("model",))
        require_alone(self, "service", ("target", "no_model"))
        require_alone(self, "bundle", ("target", "model", "no_model", "cpu", "cuda_home", "cuda_arch"))
        require_alone(self, "bundle", ("ref", "source", "index", "ort", "new_ort", "ort_index"))
        require_alone(self, "bundle", ("ort_ref", "ort_source", "ort_kernels"))
        _check_ort_build(self)

    @property
    def for_build(self) -> BuildOptions:
        return BuildOptions.taken_from(self)


@dataclass(frozen=True, kw_only=True)
class ContentOptions(Options):
    """What goes to a device."""

    wheel: tuple[Path, ...] = flag(
        "Any wheel to send. Repeatable. genai and ONNX Runtime default to those in dist/<target>, else published ones.",
        (),
    )
    model: str | None = flag("A model to include and test: a folder, catalogue name or Hugging Face id.", None)
    cpu: bool = flag("Take wheels without CUDA.", False)
    index: str | None = flag(_INDEX, None)
    ort_index: str | None = flag(_ORT_INDEX, None)
    force: bool = flag(FORCE_HELP, False)


def typed_flags(options: object, kind: type[Any], *, without: tuple[str, ...] = ()) -> tuple[tuple[str, ...], ...]:
    """The fields of the options class `kind` as flags, each with its value, and with `***` for each credential."""
    typed: list[tuple[str, ...]] = []
    for field in dataclasses.fields(kind):
        value = getattr(options, field.name)
        if not value or field.name in without:
            continue
        if field.name == "remote_cache" and redact(value) != value:
            continue  # A build works without the cache, so the command can be run as it is shown.
        name = option_name(field.name)
        if value is True:
            typed.append((name,))
        elif isinstance(value, tuple):
            typed += [(name, redact(str(item))) for item in value]
        else:
            typed.append((name, redact(str(value))))
    return tuple(typed)


def _check_ort_build(options: "WheelOptions | SetupOptions") -> None:
    require_alone(options, "ort_ref", ("ort", "ort_index"))
    require_alone(options, "ort_source", ("ort", "ort_index"))
    if options.ort_kernels not in (None, "all", "model"):
        raise invalid_value("--ort-kernels", str(options.ort_kernels), "all or model")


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
