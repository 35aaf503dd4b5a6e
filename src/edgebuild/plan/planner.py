"""Facts in, a Plan or a refusal out. Nothing here reads a file or starts a process."""

from msgspec import structs

from edgebuild.errors import RefusalError
from edgebuild.findings import Finding, forced
from edgebuild.ort.runtime import Runtime
from edgebuild.plan.cautions import cautions
from edgebuild.plan.choose import nearest_stack, working_stack
from edgebuild.plan.decisions import explain
from edgebuild.plan.jobs import choose_jobs
from edgebuild.plan.plan import Plan
from edgebuild.plan.request import Request
from edgebuild.plan.stack_specs import specs_for
from edgebuild.plan.stacks import Stack
from edgebuild.plan.way_out import find_way_out
from edgebuild.recipe.published import Published


def make_plan(request: Request) -> tuple[Plan, list[Finding]]:
    """The plan and its warnings. A refusal holds every cause, and the way out if there is one."""
    stack = working_stack(request)
    overruled: list[Finding] = []
    if stack is None:
        stack, obstacles = nearest_stack(request)
        if not request.force:
            way_out = find_way_out(request)
            raise RefusalError.of([*obstacles, *([way_out.finding] if way_out else [])])
        overruled = forced(obstacles)
    plan = _plan(request, stack)
    plan = structs.replace(plan, decisions=tuple(explain(request, stack, plan)))
    return plan, [*overruled, *cautions(request, stack, plan)]


def _plan(request: Request, stack: Stack) -> Plan:
    specs = tuple(specs_for(request, stack))
    jobs = {spec.name: request.jobs or choose_jobs(request.builder, spec.memory_per_job_mb) for spec in specs}
    genai = stack.genai.version if stack.genai and request.recipe.short_name == "genai" else None
    return Plan(
        genai=genai,
        onnxruntime=specs[-1].onnxruntime if specs else stack.ort.version,
        target=request.target,
        python=request.python,
        model=request.model,
        runtime=stack.ort if isinstance(stack.ort, Runtime) and request.recipe.depends else None,
        ort_headers=request.ort_headers,
        downloads=tuple(wheel for wheel in (stack.ort, stack.genai) if isinstance(wheel, Published)),
        specs=specs,
        pins=request.recipe.pins_for(genai) if genai else (),
        jobs=jobs,
        disk_mb=max((spec.disk_mb for spec in specs), default=0),
        memory_mb=max((spec.memory_per_job_mb * jobs[spec.name] for spec in specs), default=0),
    )
