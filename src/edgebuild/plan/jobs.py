"""How many compilers may run at once."""

from typing import NamedTuple

from edgebuild.plan.spec import BuildSpec
from edgebuild.targets.target import Target

# Of a machine that is not at hand, the system and a desktop are taken to use this much.
_SYSTEM_MB = 1500


class JobPools(NamedTuple):
    heavy: int  # as many heavy files at once as leave the other jobs their share, and at least one
    large: int  # as many files of `memory_per_job_mb` as fit beside those, and at least one


def usable_memory_mb(builder: Target) -> int | None:
    if builder.free_memory_mb is not None:
        return builder.free_memory_mb
    if builder.memory_mb:
        return max(builder.memory_mb - _SYSTEM_MB, 0)
    return None


def choose_jobs(builder: Target, spec: BuildSpec) -> int:
    """Swap does not count: it saves one large job from being killed, but makes several crawl."""
    limits = []
    if builder.cores is not None:
        limits.append(builder.cores)
    memory = usable_memory_mb(builder)
    if memory is not None and memory < spec.peak_memory_mb(jobs=2):
        limits.append(1)
    elif memory is not None:
        limits.append(memory // spec.memory_per_job_mb)
    return max(1, min(limits, default=1))


def job_pools(spec: BuildSpec, jobs: int, memory_mb: int) -> JobPools:
    extra_mb = max(spec.largest_job_mb - spec.memory_per_job_mb, 1)
    heavy = min(max((memory_mb - jobs * spec.memory_per_job_mb) // extra_mb, 1), jobs)
    large = max((memory_mb - heavy * spec.largest_job_mb) // spec.memory_per_job_mb, 1)
    return JobPools(heavy, large)
