"""Changing an environment: installing wheels with what they need, and going back."""

from collections.abc import Sequence
from pathlib import Path

from edgebuild import events
from edgebuild.audit.cached import audit, require
from edgebuild.binary.wheel import Wheel, read_wheel
from edgebuild.errors import InputError, RefusalError
from edgebuild.findings import warning
from edgebuild.packages.environment import Environment, opened
from edgebuild.packages.journal import Change, Journal
from edgebuild.packages.wheelhouse import Wheelhouse
from edgebuild.recipe.load import GENAI, load_recipe
from edgebuild.system.cache import Cache
from edgebuild.targets.distributions import GENAI_DISTRIBUTIONS, ORT_DISTRIBUTIONS
from edgebuild.targets.interpreter import Interpreter, find_interpreter
from edgebuild.targets.probe import probe


def install(paths: Sequence[Path], interpreter: Interpreter, cache: Cache, *, force: bool = False) -> Journal | None:
    """Audit the wheels against this machine, and install all or none. Returns None if they were there already."""
    wheels = [read_wheel(path) for path in paths]
    require_distinct(wheels)
    target = probe(interpreter, cache)
    events.publish("target", target)
    events.publish("wheel", {"path": wheels[-1].path, "name": wheels[-1].name, "version": wheels[-1].version})
    require([finding for wheel in wheels for finding in audit(wheel.path, target, cache)], force=force)
    genai = next((wheel for wheel in wheels if wheel.name in GENAI_DISTRIBUTIONS), None)
    pins = load_recipe(GENAI).pins_for(genai.version) if genai else ()
    with opened(interpreter) as environment:
        change = add_wheels(environment, wheels, pins, Wheelhouse.of(target, cache))
        if genai and environment.versions().keys().isdisjoint(ORT_DISTRIBUTIONS):
            message = "genai will not import until an ONNX Runtime wheel is installed."
            events.report(warning("ort-not-importable", message, "Install one with `edgebuild install --wheel`."))
        return change.read() if change else None


def add_wheels(
    environment: Environment, wheels: Sequence[Wheel], pins: Sequence[str], wheelhouse: Wheelhouse
) -> Change | None:
    require_open(environment)
    dependencies = wheelhouse.dependencies(wheels, pins, environment.versions(), environment.interpreter.path)
    return environment.install([*wheels, *dependencies])


def require_open(environment: Environment) -> None:
    if obstacle := environment.obstacle():
        raise RefusalError.of([obstacle])


def roll_back(interpreter: Interpreter) -> Journal | None:
    """Returns None if the last change had been cut off, and undoing that was all there was to do."""
    was_cut_off = Environment(interpreter).needs_recovery()
    with opened(interpreter) as environment:
        return None if was_cut_off else environment.roll_back()


def whole_interpreter(python: str | None) -> Interpreter:
    """As `find_interpreter`, after undoing any change to its environment that was cut off."""
    interpreter = find_interpreter(python)
    if Environment(interpreter).needs_recovery():
        with opened(interpreter):
            pass
    return interpreter


def require_distinct(wheels: Sequence[Wheel]) -> None:
    names = [wheel.name for wheel in wheels]
    for family in (ORT_DISTRIBUTIONS, GENAI_DISTRIBUTIONS, *((name,) for name in names)):
        if len(rivals := [wheel.path.name for wheel in wheels if wheel.name in family]) > 1:
            raise InputError("flag-invalid", f"{' and '.join(rivals)} write the same files.", "Give only one of them.")
