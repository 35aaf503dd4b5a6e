"""How long a compilation will take, estimated before it starts."""

from dataclasses import dataclass

from edgebuild.plan.request import Request
from edgebuild.plan.spec import BuildSpec

# Against the server cores on which the recipes' `cpu_minutes` were measured. No Jetson was timed.
_JETSON_SLOWDOWN = 1.5
_EMULATION_SLOWDOWN = 10


@dataclass(frozen=True)
class Wait:
    duration: str
    basis: str


def estimate_wait(request: Request, spec: BuildSpec, jobs: int) -> Wait | None:
    """None if the recipe does not say what the build costs."""
    if not spec.cpu_minutes:
        return None
    builder = request.builder
    minutes = float(spec.cpu_minutes)
    basis = [f"{spec.cpu_minutes} CPU minutes on x86-64"]
    if request.has_flag("--emulate"):
        minutes *= _EMULATION_SLOWDOWN
        basis.append(f"{_EMULATION_SLOWDOWN} times that under qemu")
    elif builder.l4t and request.cross_defines is None:
        minutes *= _JETSON_SLOWDOWN
        basis.append(f"taken to be {_JETSON_SLOWDOWN} times that on a Jetson")
    if builder.cores is None:
        return Wait(f"about {_rounded(minutes)} of CPU time", ", ".join([*basis, "shared among the cores"]))
    cores = min(jobs, builder.cores)
    basis.append("on 1 core" if cores == 1 else f"on {cores} cores")
    return Wait(f"about {_rounded(minutes / cores)}", ", ".join(basis))


def _rounded(minutes: float) -> str:
    if minutes < 10:
        return f"{max(round(minutes), 1)} min"
    if minutes < 100:
        return f"{round(minutes / 5) * 5} min"
    return f"{round(minutes / 60)} h"
