"""The main job: plan, make the wheels, install them, and prove them."""

from dataclasses import dataclass

from edgebuild import events
from edgebuild.builder.obtain import Obtained, PlanBuilder
from edgebuild.builder.smoke import SmokeResult, smoke_test_model, smoke_test_plan
from edgebuild.errors import SmokeError
from edgebuild.findings import note
from edgebuild.inference.providers import CudaFailedError
from edgebuild.options import BuildOptions
from edgebuild.ort.locate import installed_runtime
from edgebuild.packages.environment import Environment, opened, recovered_interpreter
from edgebuild.packages.requirements import add_wheels
from edgebuild.packages.venv import lend_onnxruntime, scratch_environment
from edgebuild.plan.plan import Plan
from edgebuild.system.cache import Cache
from edgebuild.targets.distributions import ORT_DISTRIBUTIONS
from edgebuild.targets.interpreter import Interpreter
from edgebuild.targets.machines import Machines
from edgebuild.workflow.planning import prepare


@dataclass(frozen=True)
class Report:
    plan: Plan
    made: Obtained
    installed_into: str | None = None
    proof: SmokeResult | None = None


def build(options: BuildOptions, cache: Cache) -> Report:
    if not (options.sysroot or options.no_install):
        recovered_interpreter(options.python)
    return carry_out(*prepare(options, cache), options, cache)


def carry_out(plan: Plan, machines: Machines, options: BuildOptions, cache: Cache) -> Report:
    interpreter = machines.interpreter
    installing = not options.no_install and _will_import(plan, interpreter, cache)
    if installing and not machines.is_cross:
        Environment(interpreter).require_open()
    events.say(_headline(plan))
    workshop = PlanBuilder(plan, machines, options, cache)
    if installing:
        workshop.fetch_requirements({} if machines.is_cross else Environment(interpreter).versions())
    made = workshop.obtain()
    if not installing:
        return Report(plan, made)
    if machines.is_cross:
        return Report(plan, made, proof=_prove_in_scratch(workshop, made))
    return Report(plan, made, interpreter.executable, install_and_prove(workshop, made, interpreter))


def install_and_prove(workshop: PlanBuilder, made: Obtained, interpreter: Interpreter) -> SmokeResult | None:
    """An installation that fails its self-test on the CPU too is undone. A model's own failure does not undo it."""
    plan, cache = workshop.plan, workshop.cache
    with opened(interpreter) as environment:
        change = add_wheels(environment, made.wheels, plan.pins, workshop.wheelhouse)
        try:
            proof = smoke_test_plan(plan, interpreter, cache)
        except SmokeError as failure:
            if change and not isinstance(failure, CudaFailedError):
                change.undo()
                failure.findings.append(note("rolled-back", "The environment is as it was before this build."))
            raise
    return smoke_test_model(plan.model, interpreter, cache) if plan.model and plan.genai else proof


def fetch(options: BuildOptions, cache: Cache) -> Plan:
    """Download all that `build` with the same options would, so that it can run offline."""
    plan, machines = prepare(options, cache)
    workshop = PlanBuilder(plan, machines, options, cache)
    workshop.fetch()
    workshop.fetch_requirements({})
    if plan.model:
        from edgebuild.model.obtain import obtain_model

        obtain_model(plan.model, cache, genai=plan.genai, cuda=plan.has_cuda)
    return plan


def _prove_in_scratch(workshop: PlanBuilder, made: Obtained) -> SmokeResult | None:
    """A root is never changed. Under qemu a real model would take hours, so only the self-test runs."""
    plan, interpreter, cache = workshop.plan, workshop.machines.interpreter, workshop.cache
    with scratch_environment(interpreter, cache) as scratch:
        if not any(wheel.name in ORT_DISTRIBUTIONS for wheel in made.wheels):
            lend_onnxruntime(interpreter, scratch, cache)
        with opened(scratch) as environment:
            add_wheels(environment, made.wheels, plan.pins, workshop.wheelhouse)
        proof = smoke_test_plan(plan, scratch, cache)
    return proof and proof.without_figures()


def _will_import(plan: Plan, interpreter: Interpreter, cache: Cache) -> bool:
    if plan.runtime is None or plan.runtime.is_wheel:
        return True
    installed = installed_runtime(interpreter, cache)
    return bool(installed and installed.has_library)


def _headline(plan: Plan) -> str:
    chosen = [decision for decision in plan.decisions if decision.subject in ("genai", "onnxruntime", "CUDA")]
    return "\n".join(f"{decision.subject} {decision.value}: {decision.reason}" for decision in chosen)
