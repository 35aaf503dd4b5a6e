"""The plan for a set of options, new or saved."""

from edgebuild import events
from edgebuild.options import BuildOptions
from edgebuild.plan.plan import Plan
from edgebuild.plan.planner import make_plan
from edgebuild.plan.request import Request
from edgebuild.system.cache import Cache
from edgebuild.targets.file import load_target
from edgebuild.targets.machines import Machines
from edgebuild.workflow.gather import request_here, request_on_device
from edgebuild.workflow.machines import find_machines
from edgebuild.workflow.replay import as_planned, load_plan, refreshed


def preview(options: BuildOptions, cache: Cache) -> Plan:
    """What `build` would do. Nothing is downloaded or changed."""
    if options.plan:
        return _published(load_plan(options.plan, options))
    if options.target and not options.sysroot:
        return decide(request_on_device(options, load_target(options.target), cache))
    return decide(request_here(options, find_machines(options, cache), cache, download=False))


def prepare(options: BuildOptions, cache: Cache) -> tuple[Plan, Machines]:
    """A plan that can be carried out here."""
    if options.plan is None:
        machines = find_machines(options, cache)
        return decide(request_here(options, machines, cache, download=True)), machines
    plan = load_plan(options.plan, options)
    machines = find_machines(as_planned(options, plan), cache, plan.target)
    return _published(refreshed(plan, options, machines, cache)), machines


def decide(request: Request) -> Plan:
    events.publish("target", request.target)
    plan, warnings = make_plan(request)
    events.report(*warnings)
    return _published(plan)


def _published(plan: Plan) -> Plan:
    events.publish("target", plan.target)
    events.publish("plan", plan)
    return plan
