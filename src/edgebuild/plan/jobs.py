"""How many compilers may run at once."""

from edgebuild.plan.spec import BuildSpec
from edgebuild.targets.target import Target

# Of a machine that is not at hand, the system and a desktop are taken to use this much.
_SYSTEM_MB = 1500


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
    if memory is not None:
        limits.append(1 + (memory - spec.largest_job_mb) // spec.memory_per_job_mb)
    return max(1, min(limits, default=1))


def heavy_jobs(spec: BuildSpec, jobs: int, memory_mb: int) -> int:
    """As many heavy files at once as leave the other jobs their share, and at least one."""
    extra_mb = spec.largest_job_mb - spec.memory_per_job_mb
    if not extra_mb:
        return jobs
    return max(1, (memory_mb - jobs * spec.memory_per_job_mb) // extra_mb)
