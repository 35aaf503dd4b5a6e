"""`setup`: from a flashed device to an answering model. Each step looks at what is there, so a rerun carries on."""

import dataclasses
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from edgebuild.builder.installation import install_and_test
from edgebuild.builder.obtain import PlanBuilder, Product
from edgebuild.builder.smoke import SmokeResult, smoke_test_model
from edgebuild.commands.base.task import Group, Summary, TaskResult, task
from edgebuild.commands.plan import plan_rows
from edgebuild.commands.shared.devices import main_contents
from edgebuild.core import events
from edgebuild.core.cache import Cache
from edgebuild.core.errors import InputError, RefusalError
from edgebuild.core.findings import note, warning
from edgebuild.core.versions import major
from edgebuild.deploy import service
from edgebuild.deploy import setup as device
from edgebuild.deploy.bundle import read_bundle
from edgebuild.deploy.client import Installer
from edgebuild.deploy.contents import MODEL, PICTURE, SELF_TEST
from edgebuild.deploy.installer.install import Choices
from edgebuild.deploy.installer.keeping import setup_record
from edgebuild.deploy.opencv import numpy_warning, system_opencv
from edgebuild.deploy.system_packages import run_with_consent, with_package_lists
from edgebuild.models.config import read_config
from edgebuild.models.inference.defaults import default_venv, note_environment, record_model
from edgebuild.plan.facts.indexes import consult_indexes
from edgebuild.plan.facts.machines import find_machines
from edgebuild.plan.facts.planning import decide, local_plan
from edgebuild.plan.facts.ready import Indexes
from edgebuild.plan.facts.saved_plan import with_tools_located
from edgebuild.plan.facts.setup import build_options, request_for_preview, request_for_setup, request_to_keep
from edgebuild.plan.options import SetupOptions
from edgebuild.plan.plan import Plan
from edgebuild.plan.request import Request
from edgebuild.plan.suggestions import with_system_packages
from edgebuild.targets.interpreter import find_interpreter
from edgebuild.targets.named import load_target
from edgebuild.targets.probe import Machines
from edgebuild.targets.remedies import Command
from edgebuild.targets.target import Target
from edgebuild.wheels.environment import Environment, opened
from edgebuild.wheels.resolver import UnsatisfiableError
from edgebuild.wheels.runtime_wheel import runtime_with_dependencies
from edgebuild.wheels.venv import create_venv, is_venv
from edgebuild.wheels.wheelhouse import Wheelhouse
from edgebuild_runtime import Answer

__all__ = ["SetupOptions", "SetupPreview", "SetupResult", "preview_setup", "setup"]


@dataclass(frozen=True, kw_only=True)
class SetupResult(TaskResult):
    """An environment that is ready, with a model and perhaps a picture to try it on. A bundle brings no plan."""

    venv: Path
    packages: dict[str, str]
    changed: bool
    smoke_test: SmokeResult
    results: list[Answer]
    model: Path
    picture: Path | None
    target: Target | None = None
    plan: Plan | None = None
    wheels: Sequence[Product] = ()  # those that were compiled
    service: str | None = None  # the systemd unit
    run: list[str] = dataclasses.field(default_factory=list)  # a command that asks the model something

    def summary(self) -> Summary:
        rows = [
            ("installed" if self.changed else "kept", f"{main_contents(self.packages)} in {self.venv}"),
            ("tested", f"on {self.smoke_test.provider.upper()}: {self.smoke_test.text}"),
            ("speed", self.smoke_test.figures),
            ("your scripts", shlex.join([".", str(self.venv / "bin/activate")])),
            ("try", shlex.join(self.run)),
        ]
        if self.service:
            rows.append(("service", "systemctl status edgebuild-serve"))
        return Summary(rows=rows)


@dataclass(frozen=True)
class SetupPreview(TaskResult):
    """What `setup` would do on a device: run the commands `as_root`, and then carry out the `plan`."""

    target: Target
    plan: Plan
    as_root: list[Command]

    def summary(self) -> Summary:
        rows = [*plan_rows(self.plan), ("test", self.plan.model or "the self-test")]
        lines = [f"sudo {shlex.join(command)}" for command in self.as_root]
        if lines:
            lines.insert(0, "On the device, `setup` would first ask to run:")
        return Summary(rows=rows, text="\n".join(lines), wrap=True)


@task(Group.START, place=1)
def setup_or_preview(options: SetupOptions, cache: Cache) -> SetupResult | SetupPreview:
    """Take this machine to an answering model: system packages, an environment, ORT, genai and the model."""
    return preview_setup(options, cache) if options.target else setup(options, cache)


def setup(options: SetupOptions, cache: Cache) -> SetupResult:
    """Take this machine to an answering model. A command that needs root waits for the listener's `confirm`."""
    if options.target:
        raise InputError("flag-invalid", "A target can only be previewed from here.", "Call `preview_setup`.")
    if options.service:
        service.require_systemd()
    model_before = setup_record(_venv(options))
    if options.bundle:
        result = _from_bundle(options.bundle, _venv(options), options, cache)
    else:
        result = _from_plan(_venv(options), options, cache)
    if options.service:
        changed = result.changed or setup_record(result.venv) != model_before
        run_with_consent(service.installing_commands(result.venv, changed=changed), yes=options.yes)
    return dataclasses.replace(result, run=_run_command(result), service=service.UNIT if options.service else None)


def preview_setup(options: SetupOptions, cache: Cache) -> SetupPreview:
    """What `setup` would do on the device that `options.target` names. Nothing is changed."""
    if not options.target:
        raise InputError("flag-invalid", "A preview of `setup` needs a target.", "Name one, such as orin-jp6.2.")
    request = request_for_preview(options, _venv(options), load_target(options.target), cache)
    request = consult_indexes(request, options, cache, preview=True)
    request, packages = with_system_packages(request)
    plan = decide(request)
    return SetupPreview(plan.target, plan, as_root=with_package_lists(packages))


def _venv(options: SetupOptions) -> Path:
    return options.venv or default_venv()


def _from_plan(venv: Path, options: SetupOptions, cache: Cache) -> SetupResult:
    device.prepare_venv(venv, options.python)
    before = device.installations(venv)
    machines = find_machines(build_options(options, venv), cache)
    request = request_for_setup(options, venv, machines, cache)

    to_keep = request_to_keep(request, options)
    smoke_test = device.passing_self_test(machines.interpreter, cache) if to_keep else None
    wheels: list[Product] = []
    if to_keep and smoke_test:
        plan = decide(to_keep)
        _complete(machines, options, cache)
    else:
        plan, machines = _provision(request, machines, venv, options, cache)
        wheels, smoke_test = _install(plan, machines, options, cache)
    if plan.model:
        smoke_test = smoke_test_model(plan.model, machines.interpreter, cache)

    model = device.model_to_try(plan, smoke_test, cache)
    note_environment(venv, cache)
    record_model(venv, plan.model, model)
    return SetupResult(
        venv=venv,
        packages=Environment(machines.interpreter).versions(),
        changed=device.installations(venv) != before,
        smoke_test=smoke_test,
        results=[smoke_test.answer] if smoke_test.answer else [],
        model=model,
        picture=device.picture_to_try(model, cache),
        target=plan.target,
        plan=plan,
        wheels=wheels,
    )


def _provision(
    request: Request, machines: Machines, venv: Path, options: SetupOptions, cache: Cache
) -> tuple[Plan, Machines]:
    """Plan, and give the machine the system packages and the environment that the plan needs."""
    request = consult_indexes(request, options, cache, preview=False)
    request, packages = with_system_packages(request)
    plan = decide(request)
    events.say(device.describe(plan, venv))
    commands = device.root_commands(packages, plan, request.builder)
    if commands:
        run_with_consent(commands, yes=options.yes)
        machines = find_machines(build_options(options, venv), cache)  # it is no longer the machine that was probed
        plan = with_tools_located(plan, machines, jobs=options.jobs)
    if not is_venv(venv):
        create_venv(venv, machines.interpreter)
        machines = dataclasses.replace(machines, interpreter=find_interpreter(str(venv)))
    return plan, machines


def _install(plan: Plan, machines: Machines, options: SetupOptions, cache: Cache) -> tuple[list[Product], SmokeResult]:
    environment = Environment(machines.interpreter)
    opencv = system_opencv(environment)

    def fetched(*pins: str) -> PlanBuilder:
        pinned = structs.replace(plan, pins=(*plan.pins, "pip", *pins))
        builder = PlanBuilder(local_plan(pinned, machines, options.for_build), cache)
        builder.fetch_requirements(environment.versions())
        return builder

    try:
        builder = fetched(*(opencv.pins if opencv else ()))
    except UnsatisfiableError:
        builder, opencv = fetched(), None
        message = "The system's OpenCV cannot be used here: it needs NumPy 1, and the planned wheels need NumPy 2."
        events.report(warning("opencv-numpy", message, "Install opencv-python into the environment."))
    own = runtime_with_dependencies(environment, builder.wheelhouse)
    if opencv:
        own.append(opencv.wheel(cache))
    obtained = builder.obtain()
    smoke_test = install_and_test(builder, obtained, also=own)
    assert smoke_test is not None  # genai always has one
    return obtained.products, smoke_test


def _complete(machines: Machines, options: SetupOptions, cache: Cache) -> None:
    """Add edgebuild's own packages to an environment whose ORT and genai stay."""
    with opened(machines.interpreter) as environment:
        index = Indexes(options.index).for_target(machines.target, cache)
        own = runtime_with_dependencies(environment, Wheelhouse.of(machines.target, cache, also=index))
        opencv, numpy = system_opencv(environment), environment.versions().get("numpy", "1")
        if opencv and opencv.pins and major(numpy) > 1:
            events.report(numpy_warning(numpy, machines.interpreter.executable))
        elif opencv:
            own.append(opencv.wheel(cache))
        environment.install(own)


def _from_bundle(bundle: Path, venv: Path, options: SetupOptions, cache: Cache) -> SetupResult:
    installer = Installer(find_interpreter(options.python).executable)
    shipment = read_bundle(bundle, cache)
    try:
        deployment = installer.install(shipment, Choices(str(venv), force=options.force))
    except RefusalError as refusal:
        if (code := refusal.findings[0].code) in ("wheel-not-yours", "application-conflict"):
            fix = f"Give them to: {shlex.join(['sh', str(bundle), '--venv', str(venv)])}"
            refusal.findings.append(note(code, "--public and --fresh are flags of the bundle, not of `setup`.", fix))
        raise
    answer = deployment.results[-1]
    model = venv / (MODEL if deployment.model else f"{SELF_TEST}-{answer.provider}")
    return SetupResult(
        venv=venv,
        packages=deployment.packages,
        changed=deployment.changed,
        smoke_test=SmokeResult.of(answer, deployment.model),
        results=[answer],
        model=model,
        picture=venv / PICTURE if read_config(model).model.vision else None,
    )


def _run_command(result: SetupResult) -> list[str]:
    run = [*_own_command(), "run", "--python", str(result.venv), "--model", str(result.model)]
    if result.picture:
        return [*run, "--image", str(result.picture), "--prompt", "What is in this picture?"]
    return [*run, "--prompt", "What is the capital of France?"]


def _own_command() -> list[str]:
    """After bootstrap.sh, edgebuild is not on PATH. `python -m` comes last, as it imports from the current folder."""
    if shutil.which("edgebuild"):
        return ["edgebuild"]
    if script := shutil.which("edgebuild", path=sysconfig.get_path("scripts")):
        return [script]
    return [sys.executable, "-m", "edgebuild"]
