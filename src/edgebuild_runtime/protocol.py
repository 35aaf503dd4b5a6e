"""How to start the worker and talk to it. Both directions carry one JSON object a line.

The first line names the model (`load_line`). Each later one is a `Request`, or `CANCEL_LINE`, which stops the request
before it at its next token. A first line that also has a request's keys is the only one, and its KV cache is sized for
it alone. When its input ends, the worker finishes what it has and exits.

Each line that it writes has an `event`. A reader skips other lines, since a sitecustomize may print too.

    installed  genai, cuda, onnxruntime, numpy; unasked, at the start
    loaded     device, max_length, context_length
    started    the fields of `Started`
    text       the fields of `Text`, for each token; they are sent in bunches, at most ten a second
    answer     the fields of `Answer`, with complete, peak_memory_mb and resident_memory_mb; one for each prompt
    refused    code and message, and for prompt-too-long also tokens and limit; the worker goes on
    failed     message; the worker exits with status 1

A worker that is killed leaves its scratch files, so give it a TMPDIR that you remove. It ignores SIGINT.
"""

import json
import os
from pathlib import Path
from typing import List, Optional

WORKER_SCRIPT = Path(__file__).with_name("run_worker.py")
CANCEL_LINE = b'{"cancel": true}\n'


def worker_command(python: str) -> List[str]:
    """For any Python that has genai. This package need not be installed there."""
    return [python, str(WORKER_SCRIPT)]


def load_line(folder: Path, provider: Optional[str] = None, max_length: Optional[int] = None) -> bytes:
    """The worker chooses what is None."""
    fields = {"model": os.fspath(Path(folder).absolute()), "provider": provider, "max_length": max_length}
    return json.dumps(fields).encode() + b"\n"
