"""What was taken from a cache, and where the rest was compiled, from ccache's and distcc's own logs."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_COMPILED = re.compile(r"distcc\[\d+\] compile .* on (?P<host>[^\s/,]+)\S* completed ok$")
# Before 4.7, ccache says "secondary" for "remote".
_OLD_NAME = re.compile(r"^secondary_")


@dataclass(frozen=True)
class Tally:
    """Each figure counts source files."""

    cache_hits: int
    remote_hits: int  # of `cache_hits`
    cache_misses: int
    remote_errors: int
    hosts: dict[str, int]

    @property
    def text(self) -> str:
        parts = []
        if files := self.cache_hits + self.cache_misses:
            remote = f" ({self.remote_hits} remote)" if self.remote_hits else ""
            parts.append(f"{self.cache_hits} of {files} files from ccache{remote}")
        parts += [f"{count} on {host}" for host, count in self.hosts.items()]
        return ", ".join(parts)


def read_tally(ccache_log: Path, distcc_log: Path) -> Tally:
    runs = list(_ccache_runs(ccache_log))
    hits = _having(runs, "direct_cache_hit", "preprocessed_cache_hit")
    hosts: Counter[str] = Counter()
    for line in _lines(distcc_log):
        if compiled := _COMPILED.match(line):
            hosts[compiled["host"]] += 1
    return Tally(
        cache_hits=len(hits),
        remote_hits=len(_having(hits, "remote_storage_hit", "remote_storage_read_hit")),
        cache_misses=len(_having(runs, "cache_miss")),
        remote_errors=len(_having(runs, "remote_storage_error", "remote_storage_timeout")),
        hosts=dict(hosts.most_common()),
    )


def _having(runs: list[set[str]], *counters: str) -> list[set[str]]:
    return [run for run in runs if not run.isdisjoint(counters)]


def _ccache_runs(log: Path) -> Iterator[set[str]]:
    """A comment with the source file starts each run's counters."""
    counters: set[str] = set()
    for line in _lines(log):
        if line.startswith("#"):
            yield counters
            counters = set()
        else:
            counters.add(_OLD_NAME.sub("remote_", line))
    yield counters


def _lines(log: Path) -> Iterator[str]:
    if log.exists():
        with log.open(errors="replace") as file:
            for line in file:
                yield line.rstrip("\n")
