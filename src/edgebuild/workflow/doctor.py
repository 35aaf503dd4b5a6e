"""A machine's facts, and what it lacks."""

from pathlib import Path

from edgebuild.findings import Finding, forced
from edgebuild.ort.locate import installed_runtime
from edgebuild.ort.numpy_abi import numpy_findings
from edgebuild.packages.environment import Environment, inspected_interpreter
from edgebuild.plan.lacks import lacks
from edgebuild.recipe.load import GENAI, load_recipe
from edgebuild.system.cache import Cache
from edgebuild.targets.file import load_target
from edgebuild.targets.probe import probe
from edgebuild.targets.probe_root import probe_root
from edgebuild.targets.target import Target


def examine(cache: Cache, *, python: str | None, root: Path | None, target: str | None) -> tuple[Target, list[Finding]]:
    """This machine, unless a `root` or a `target` is given."""
    recipe = load_recipe(GENAI)
    if elsewhere := probe_root(root) if root else load_target(target) if target else None:
        return elsewhere, lacks(elsewhere, recipe)
    interpreter = inspected_interpreter(python)
    here = probe(interpreter, cache)
    findings = lacks(here, recipe, interpreter.executable)
    if not any(finding.code == "ort-rivals" for finding in findings):
        findings += numpy_findings(
            installed_runtime(interpreter, cache), here.packages.get("numpy"), interpreter, cache
        )
    return here, [*findings, *forced(filter(None, [Environment(interpreter).obstacle()]))]


def examine_device(host: str, python: str, ssh_config: Path | None) -> tuple[Target, list[Finding]]:
    from edgebuild.device.probe import probe_device
    from edgebuild.workflow.deploy import installer_on

    with installer_on(host, python, ssh_config) as installer:
        device = probe_device(installer)
    return device, lacks(device, load_recipe(GENAI), python)
