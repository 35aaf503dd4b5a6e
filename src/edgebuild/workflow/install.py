"""`install` and `rollback`: changing an environment, and going back."""

from collections.abc import Sequence
from pathlib import Path

from edgebuild import events
from edgebuild.audit.cached import audit, require
from edgebuild.binary.wheel import read_wheel
from edgebuild.device.installer import release_link
from edgebuild.packages.environment import Environment, locked, opened, require_distinct
from edgebuild.packages.journal import Journal
from edgebuild.packages.requirements import add_wheels, genai_pins, warn_of_missing_onnxruntime
from edgebuild.packages.wheelhouse import Wheelhouse
from edgebuild.system.cache import Cache
from edgebuild.targets.interpreter import Interpreter, find_interpreter
from edgebuild.targets.probe import probe


def install(paths: Sequence[Path], python: str | None, cache: Cache, *, force: bool = False) -> Journal | None:
    """Audit the wheels against this machine, and install all or none. Returns None if they were there already."""
    interpreter = find_interpreter(python)
    wheels = [read_wheel(path) for path in paths]
    require_distinct(wheels)
    with opened(interpreter) as environment:
        target = probe(interpreter, cache)
        events.publish("target", target)
        events.publish("wheel", {"path": wheels[-1].path, "name": wheels[-1].name, "version": wheels[-1].version})
        findings = []
        for wheel in wheels:
            findings += audit(wheel.path, target, cache)
        require(findings, force=force)
        change = add_wheels(environment, wheels, genai_pins(wheels), Wheelhouse.of(target, cache))
        warn_of_missing_onnxruntime(environment, wheels)
        return change.read() if change else None


def release_to_roll_back(interpreter: Interpreter) -> Path | None:
    """The link to turn back, if the environment is a release and nothing was installed into it since."""
    if Environment(interpreter).has_changes():
        return None
    return release_link(Path(interpreter.prefix))


def roll_back(interpreter: Interpreter) -> Journal | None:
    """Returns what the last change had done, or None if it had been cut off."""
    with locked(interpreter) as environment:
        return environment.roll_back()
