"""Runs a compiler, and appends its CPU time and peak memory to a log. For CCACHE_PREFIX, so cache hits do not count."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

LOG_VARIABLE = "EDGEBUILD_BENCH_COMPILE_LOG"


def main(command: list[str]) -> int:
    status = subprocess.call(command)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    entry = {
        "object": command[command.index("-o") + 1],
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "peak_mb": usage.ru_maxrss // 1024,
        "status": status,
    }
    with Path(os.environ[LOG_VARIABLE]).open("a") as log:
        log.write(json.dumps(entry) + "\n")
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
