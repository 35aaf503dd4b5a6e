"""What `setup` has to do as root before its plan can be carried out."""

from edgebuild.plan.plan import Plan
from edgebuild.plan.request import Request
from edgebuild.plan.suggestions import suggest_system_packages
from edgebuild.plan.warnings import swap_needed_mb
from edgebuild.targets import remedies
from edgebuild.targets.remedies import Command
from edgebuild.targets.target import Target


def with_system_packages(request: Request) -> tuple[Request, list[Command]]:
    """The request as it will be once the commands have run, and those. If none help, the planner will say why."""
    suggestion = suggest_system_packages(request)
    if suggestion is None:
        return request, []
    return suggestion.request, suggestion.as_root


def build_aids(plan: Plan, builder: Target, *, has_git: bool, has_own_swap: bool) -> list[Command]:
    """What no rule asks for, since a cached source or more free memory would do as well."""
    commands = []
    if not has_git and any(spec.source.repository for spec in plan.specs):
        commands.append(remedies.apt("git"))
    swap = swap_needed_mb(builder, plan)
    if swap and not builder.container and not has_own_swap:
        commands += remedies.add_swap(swap)
    return commands
