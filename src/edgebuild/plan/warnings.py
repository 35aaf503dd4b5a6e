"""What does not stop a plan, but should be known before it is carried out."""

import shlex
from collections.abc import Iterator

from edgebuild.core.findings import Finding, note, warning
from edgebuild.plan import offers, rules
from edgebuild.plan.costs import estimate_wait, swap_needed_mb, usable_memory_mb
from edgebuild.plan.plan import Plan
from edgebuild.plan.request import JETSON_INDEX, IndexWheel, Request, is_onnxruntime
from edgebuild.plan.selection import Selection
from edgebuild.plan.suggestions import cross_command
from edgebuild.targets import jetson, remedies
from edgebuild.targets.ort.runtime import FIRST_WHEEL_WITH_LIBRARY
from edgebuild.targets.remedies import known_faults
from edgebuild.targets.target import Target


def warnings_for(request: Request, selection: Selection, plan: Plan) -> Iterator[Finding]:
    yield from _about_the_request(request)
    yield from _unused_flags(request, selection, plan)
    yield from _unused_defines(request, selection)
    yield from _passed_over(request, selection)
    yield from _compiling_onnxruntime(request, selection, plan)
    yield from _about_the_device(request, selection)
    yield from _capacity(request.builder, plan)


def _about_the_request(request: Request) -> Iterator[Finding]:
    for finding in request.not_runnable:
        yield warning(finding.code, finding.message, "Call genai from your own program. edgebuild will not test it.")
    for package in request.packages:
        checkout = request.checkout_of(package)
        if checkout and not checkout.known:
            yield warning(
                "release-unknown",
                f"The recipe does not know {package.name} {checkout.release.version}.\n"
                "It is taken to need what the nearest release needs, and its own --help decides on the arguments.",
                "If the build fails, try a release from docs/compatibility.md.",
            )
    if request.may_compile and request.can_use_cuda and not (request.wants_cuda or request.cpu):
        yield warning("cpu-build", "No GPU was found, so this is for the CPU.", "For CUDA, give --cuda-arch.")
    will_import = request.running_ort is not None and request.running_ort.has_library
    if request.own_runtime and request.installs and not will_import:
        yield warning(
            "ort-not-importable",
            "The wheel will not import until an ONNX Runtime wheel is installed, so it is built but not installed.\n"
            f"A tarball or folder serves only the build; genai loads a wheel's library ({FIRST_WHEEL_WITH_LIBRARY}+).",
            "Install an ONNX Runtime wheel, then run this command again.",
        )


def _unused_defines(request: Request, selection: Selection) -> Iterator[Finding]:
    for candidate in selection.candidates[:-1]:
        names = ", ".join(request.defines_for(candidate.recipe))
        if names and candidate not in selection.source_builds:
            yield warning("flag-unused", f"--define {names} does not reach {candidate.title}: it is not compiled.")


def _unused_flags(request: Request, selection: Selection, plan: Plan) -> Iterator[Finding]:
    for flag, why in _reasons_for_no_effect(request, selection, plan).items():
        if not request.has_flag(flag):
            continue
        if flag != "--index" or request.may_compile:
            yield warning("flag-unused", f"{flag} has no effect: {why}.")
        elif selection.downloads:  # else genai and ONNX Runtime are the user's own, or stay as they are
            yield note("flag-unused", f"--index is used only for dependencies, not for genai or ONNX Runtime: {why}.")


def _reasons_for_no_effect(request: Request, selection: Selection, plan: Plan) -> dict[str, str]:
    reasons: dict[str, str] = {}
    name = request.recipe.name
    if not any(is_onnxruntime(package) for package in request.dependencies):
        flags = ("--ort", "--new-ort", "--ort-index", "--ort-ref", "--ort-source", "--ort-headers")
        reasons |= dict.fromkeys(flags, f"{name} is not built against ONNX Runtime")
    elif request.own_runtime:
        reasons["--ort-index"] = f"{request.own_runtime.title} is installed, and only --new-ort replaces it"
    elif request.ort_index == JETSON_INDEX and not offers.third_party_wheels(request, selection.toolkit):
        reasons["--ort-index"] = f"that index is not known to have a wheel for {request.target.name}"
    if not any(wheel.from_users_index for wheel in selection.downloads):
        reasons["--index"] = "no wheel there is both needed and suitable"
    if not any(is_onnxruntime(build.recipe) for build in selection.source_builds):
        reasons["--ort-kernels"] = "ONNX Runtime is not compiled"
    elif request.model_kernels and not any(spec.left_out for spec in plan.specs):
        reasons["--ort-kernels"] = f"the recipe leaves nothing out of this build of ONNX Runtime {plan.onnxruntime}"
    if not request.can_use_cuda:
        reasons |= dict.fromkeys(("--cuda-home", "--cuda-arch"), f"{name} does not use CUDA")
    if not selection.source_builds:
        reasons |= dict.fromkeys(("--jobs", "--ort-headers", "--distcc", "--remote-cache"), "nothing is compiled")
    return reasons


def _passed_over(request: Request, selection: Selection) -> Iterator[Finding]:
    """A wheel that was looked at and found wanting is named, since the user may have expected it to be taken."""
    for wheel in request.wheels:
        if wheel in selection.candidates or (isinstance(wheel, IndexWheel) and not wheel.audited):
            continue
        for obstacle in rules.check_candidate(request, wheel, selection.toolkit):
            yield note("wheel-passed-over", f"{wheel.title} is passed over.\n{obstacle.message}")
            break
    offered = [wheel for wheel in request.wheels if isinstance(wheel, IndexWheel) and wheel.from_users_index]
    for taken in selection.downloads:
        own = [wheel for wheel in offered if wheel.recipe.name == taken.recipe.name]
        if own and not taken.from_users_index:
            message = f"Your index's {own[0].title} does not fit the rest, so the published {taken.title} is taken."
            yield warning("wheel-passed-over", message, "To see why, give its file with --wheel.")


def _compiling_onnxruntime(request: Request, selection: Selection, plan: Plan) -> Iterator[Finding]:
    for build, spec in zip(selection.source_builds, plan.products, strict=True):
        if not is_onnxruntime(build.recipe):
            continue
        lines = ["ONNX Runtime has to be compiled."]
        if wait := estimate_wait(request, spec, plan.jobs[spec.name]):
            lines = [f"Compiling ONNX Runtime will take {wait.duration}.", f"That is an estimate: {wait.basis}."]
        if build.checkout.release.evidence == "run":
            lines.append("Its recipe has made a wheel of this release, but has not yet run on a device.")
        elif build.checkout.release.tested:
            lines.append(f"Its recipe has made a wheel of a snapshot, but not of the release {spec.version}.")
        else:
            lines.append(f"Its recipe has never made a wheel of {spec.version}.")
        yield warning("ort-recipe-unproven", "\n".join(lines), _faster_choices(request))
        available = offers.third_party_wheels(request, selection.toolkit)
        if available and not request.ort_index:
            wheel = available[0]
            yield note(
                "ort-index-available",
                f"{wheel.download.index} has had {wheel.title} for this machine. It is a third party's index.",
                f"To accept it and save that time, add --ort-index {JETSON_INDEX}.",
            )


def _faster_choices(request: Request) -> str:
    choices = ["With a wheel for this machine: --ort FILE", "With an index that has one: --index URL"]
    if request.cross_defines is None and (cross := cross_command(request)):
        choices += ["On a workstation with Docker:", cross]
    return "\n".join(choices)


def _about_the_device(request: Request, selection: Selection) -> Iterator[Finding]:
    toolkit = selection.toolkit
    if toolkit and jetson.is_cuda_upgrade(request.target, toolkit.version):
        folders = shlex.quote(f"{toolkit.home}/compat:{toolkit.home}/lib64")
        yield note(
            "cuda-compat-needed",
            f"CUDA {toolkit.version} is newer than JetPack's, so it needs its own driver library to run.\n"
            "An environment that edgebuild installs into finds it by itself.",
            f"In any other: export LD_LIBRARY_PATH={folders}",
        )
    yield from known_faults(request.target)


def _capacity(builder: Target, plan: Plan) -> Iterator[Finding]:
    memory = usable_memory_mb(builder)
    if memory is not None and plan.memory_mb > memory:
        message = f"The compilers may take {plan.memory_mb} MiB, and {memory} MiB is free."
        swap = swap_needed_mb(builder, plan)
        if swap:
            yield warning("memory-low", message, remedies.as_text(remedies.add_swap(swap)))
        elif any(plan.jobs[spec.name] > 1 for spec in plan.products):
            yield warning("memory-low", message, "Use fewer --jobs.")
    if builder.free_disk_mb is not None and plan.disk_mb > builder.free_disk_mb:
        yield warning(
            "disk-low",
            f"Compiling takes about {plan.disk_mb} MiB of disk, and {builder.free_disk_mb} MiB is free.",
            "Free some (`edgebuild clean`), or set EDGEBUILD_CACHE to a folder on a larger disk.",
        )
