"""Why a stack cannot work. Each broken rule is one Finding, so the stack with the fewest is the nearest to working."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import structs

from edgebuild.findings import Finding, error
from edgebuild.ort.runtime import CUDA_PROVIDER, FIRST_WHEEL_WITH_LIBRARY, Runtime
from edgebuild.plan.compilers import choose_compilers, cxx_range, nvcc_range
from edgebuild.plan.request import Request
from edgebuild.plan.stacks import Stack
from edgebuild.recipe.format import Recipe, Release, Requirement
from edgebuild.system.process import command_line
from edgebuild.system.versions import major, satisfies, tightest
from edgebuild.targets import remedies
from edgebuild.targets.distributions import ORT_DISTRIBUTIONS
from edgebuild.targets.target import Target, Toolkit

_NEW_ORT = "Give a suitable wheel with --ort, or let --new-ort download or build one."
# The first CUDA with code for each SM from the key up.
_FIRST_CUDA = {80: "11.0", 86: "11.1", 87: "11.4", 89: "11.8", 100: "12.8", 110: "13.0", 120: "12.8"}


def jetpack_obstacle(target: Target) -> Finding | None:
    if not (target.l4t and major(target.l4t) < 34):
        return None
    return error(
        "jetpack-too-old",
        f"JetPack {target.jetpack or 4} cannot build onnxruntime-genai with CUDA.\n"
        "genai needs GCC 11, and CUDA 10.2's nvcc takes at most GCC 8, so no compiler suits both.",
        "Flash JetPack 5." if target.soc == "tegra194" else "Use a Xavier, Orin or Thor: this board ends at JetPack 4.",
    )


def rival_orts(packages: Mapping[str, str], python: str | None) -> Finding | None:
    if not set(ORT_DISTRIBUTIONS) <= set(packages):
        return None
    both = " and ".join(f"{name} {packages[name]}" for name in ORT_DISTRIBUTIONS)
    pip = command_line([python or "python3", "-m", "pip"])
    return error(
        "ort-rivals",
        f"{both} are both installed.\nThey write the same folder, so CUDA can be silently missing.",
        f"{pip} uninstall -y {' '.join(ORT_DISTRIBUTIONS)}\nthen install only the GPU wheel, or give it with --ort.",
    )


def foundation_obstacles(request: Request, stack: Stack) -> Iterator[Finding]:
    """Those that no choice of genai can change."""
    yield from _machine(request, stack.toolkit)
    if isinstance(stack.ort, Runtime):
        yield from _own_runtime(request, stack.ort, stack.toolkit)
    elif isinstance(stack.ort, Release):
        yield from _compiling(request, ort_recipe(request), stack.ort, stack.toolkit)
    running = request.running_ort if isinstance(stack.ort, Runtime) else None
    yield from _model(request, "onnxruntime", (running or stack.ort).version)


def genai_obstacles(request: Request, stack: Stack) -> Iterator[Finding]:
    if stack.genai and request.recipe.short_name == "genai":
        yield from _model(request, "genai", stack.genai.version)
    if not isinstance(stack.genai, Release):
        return
    recipe, version = request.recipe, stack.genai.version
    yield from _compiling(request, recipe, stack.genai, stack.toolkit)
    floors = [recipe.version_range(version, "onnxruntime")]
    if unmet := _unmet(stack.ort.version, floors):
        message = f"{recipe.name} {version} needs ONNX Runtime {unmet}, not {stack.ort.version}."
        yield error("ort-too-old", message, _NEW_ORT)
    # A tarball or folder serves only the build; afterwards genai loads the installed wheel.
    loaded = request.running_ort if isinstance(stack.ort, Runtime) and not stack.ort.is_wheel else None
    if loaded and loaded.has_library and (unmet := _unmet(loaded.version, floors)):
        message = f"{recipe.name} {version} needs ONNX Runtime {unmet}, and would load the installed {loaded.version}."
        yield error("ort-too-old", message, _NEW_ORT)
    lacks_provider = isinstance(stack.ort, Runtime) and not stack.ort.is_wheel and not stack.ort.has_cuda
    if lacks_provider and any(
        s.needs_cuda_provider_file for s in recipe.settings_for(version, cuda=bool(stack.toolkit))
    ):
        yield error("ort-without-cuda", f"{recipe.name} {version} needs {CUDA_PROVIDER}, which --ort lacks.", _NEW_ORT)


def ort_recipe(request: Request) -> Recipe:
    return request.recipe if request.recipe.short_name == "onnxruntime" else request.ort_recipe


def _machine(request: Request, toolkit: Toolkit | None) -> Iterator[Finding]:
    target, builder = request.target, request.builder
    if request.wants_cuda and not toolkit:
        yield error("cuda-missing", "There is no CUDA toolkit with nvcc.", "Install one, or name it with --cuda-home.")
    if request.wants_cuda and not request.wanted_sms:
        yield error("sm-unknown", "No GPU is visible here, so its SM is unknown.", "Give --cuda-arch or --target.")
    for sm in request.wanted_sms if toolkit else ():
        first = _FIRST_CUDA.get(max((known for known in _FIRST_CUDA if known <= sm), default=0), "0")
        if toolkit and not satisfies(toolkit.version, f">={first}" if sm >= 75 else "<13"):
            yield error("cuda-lacks-sm", f"CUDA {toolkit.version} has no code for SM {sm}.", "Use another toolkit.")
    if toolkit and target.toolkits and builder is not target and not _has_cuda_major(target, major(toolkit.version)):
        yield error(
            "cuda-not-on-target",
            f"{target.name} has CUDA {target.cuda}, and cannot load code from CUDA {toolkit.version}.",
            "Give --cuda-home a toolkit of the target's major version.",
        )
    if target.python and builder.python and target.python != builder.python:
        yield error(
            "python-not-on-target",
            f"{target.name} has Python {target.python}, but the wheel would be for {builder.python}.",
            f"Give --python a Python {target.python}.",
        )


def _has_cuda_major(target: Target, wanted: int) -> bool:
    return any(major(toolkit.version) == wanted for toolkit in target.toolkits)


def _own_runtime(request: Request, runtime: Runtime, toolkit: Toolkit | None) -> Iterator[Finding]:
    target, running = request.target, request.running_ort
    if not runtime.has_library:
        yield error(
            "ort-no-library",
            f"The wheel of ONNX Runtime {runtime.version} has no libonnxruntime.so, which genai loads.\n"
            f"Wheels have that library from {FIRST_WHEEL_WITH_LIBRARY} on.",
            _NEW_ORT,
        )
    if runtime.arch and target.arch and runtime.arch != target.arch:
        yield error("ort-architecture", f"This ONNX Runtime is for {runtime.arch}, not {target.arch}.", _NEW_ORT)
    if request.runtime_faults and runtime.arch in (None, target.arch):
        yield from (structs.replace(fault, fix=_NEW_ORT) for fault in request.runtime_faults)
    if running and running is request.installed and (rivals := rival_orts(request.builder.packages, request.python)):
        yield rivals
    if not (running and request.wants_cuda and request.recipe.short_name == "genai"):
        return
    name = f"{'The installed ' * (running is request.installed)}{running.name} {running.version}"
    if not running.has_cuda:
        yield error("ort-without-cuda", f"{name} is a CPU build: it has no {CUDA_PROVIDER}.", _NEW_ORT)
    if toolkit and running.cuda not in (None, major(toolkit.version)):
        yield error("ort-other-cuda", f"{name} is for CUDA {running.cuda}, not {toolkit.version}.", _NEW_ORT)
    if target.cudnn and running.cudnn not in (None, major(target.cudnn)):
        yield error(
            "ort-other-cudnn",
            f"{name} needs libcudnn.so.{running.cudnn}, and {target.name} has cuDNN {target.cudnn}.",
            _NEW_ORT,
        )


def _compiling(request: Request, recipe: Recipe, release: Release, toolkit: Toolkit | None) -> Iterator[Finding]:
    builder, name = request.builder, f"{recipe.name} {release.version}"
    requirements = recipe.requirements_for(release.version, toolkit.version if toolkit else None)
    yield from _versions(builder, name, requirements, toolkit)
    gcc, nvcc_gcc = choose_compilers(builder.compilers, requirements, toolkit)
    present = " and ".join(f"GCC {compiler.version}" for compiler in builder.compilers) or "no GCC with g++"
    if not gcc:
        yield error(
            "compiler-unsuitable",
            f"{name} needs the compiler GCC {cxx_range(requirements)}; there is {present}.",
            "Install a GCC in that range, with its g++.",
        )
    if toolkit and not nvcc_gcc:
        yield error(
            "nvcc-compiler-unsuitable",
            f"For {name}, CUDA {toolkit.version}'s nvcc needs GCC {nvcc_range(requirements, toolkit)}; "
            f"there is {present}.",
            "Install a GCC in that range, with its g++.",
        )
    if builder.python_headers is False:
        yield error(
            "python-headers-missing",
            f"Python {builder.python} has no C headers (Python.h).",
            remedies.as_text(remedies.install_python_headers(builder)),
        )
    if request.cross_defines is not None and not recipe.cross:
        yield error(
            "cannot-cross-compile",
            f"{recipe.name} cannot be cross-compiled.\nIt takes {recipe.duration}, and ten times as long under qemu.",
            "Give --ort a wheel (on JetPack 6, --ort-index jetson gets one), or use `edgebuild cross --emulate`.",
        )


def _versions(builder: Target, name: str, rules: list[Requirement], toolkit: Toolkit | None) -> Iterator[Finding]:
    python, cudnn = builder.python, None if builder.cudnn_headers is False else builder.cudnn
    if python and (unmet := _unmet(python, (rule.python for rule in rules))):
        yield error("python-unsuitable", f"{name} needs Python {unmet}, not {python}.", "Use another --python.")
    if toolkit and (unmet := _unmet(toolkit.version, (rule.cuda for rule in rules))):
        why = "".join(f": {rule.why}" for rule in rules if rule.why and not satisfies(toolkit.version, rule.cuda))
        yield error(
            "cuda-unsuitable", f"{name} needs CUDA {unmet}, not {toolkit.version}{why}.", "Use another toolkit."
        )
    if toolkit and (unmet := _unmet(cudnn or "0", (rule.cudnn for rule in rules))):
        yield error(
            "cudnn-unsuitable",
            f"{name} needs cuDNN {unmet} with its headers; there is {cudnn or 'none'}.",
            remedies.as_text(remedies.install_cudnn(builder)),
        )


def _unmet(version: str, specifiers: Iterable[str]) -> str:
    """The specifiers that the version breaks, as one; empty if it breaks none."""
    return tightest(specifier for specifier in specifiers if not satisfies(version, specifier))


def _model(request: Request, package: str, version: str) -> Iterator[Finding]:
    title = "ONNX Runtime" if package == "onnxruntime" else "onnxruntime-genai"
    for need in request.needs:
        if need.package == package and not satisfies(version, need.versions):
            yield Finding(
                need.code,
                "error",
                f"This model needs {title} {need.versions}, not {version}.\n{need.reason}",
                _NEW_ORT if package == "onnxruntime" else "Use another export of the model, or another genai.",
            )
