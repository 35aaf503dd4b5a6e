"""Runs the worker on a CPU build of genai that takes a request for CUDA: `python genai_as_on_cuda.py WORKER LOG`.

LOG gets what the worker asked of genai and of the kernel. Like CUDA's search up to genai 0.7.1, each step returns the
pad token in place of the end token.
"""

import json
import os
import runpy
import sys
from pathlib import Path

import numpy
import onnxruntime_genai as og

WORKER, LOG = sys.argv[1:]
load, advise, next_tokens = og.Model, os.posix_fadvise, og.Generator.get_next_tokens
settings = {}


def record(kind, value):
    with Path(LOG).open("a") as log:
        print(json.dumps([kind, value]), file=log)


def load_on_the_cpu(folder):
    path = Path(folder, "genai_config.json")
    config = json.loads(path.read_text())
    settings.update(config["model"])
    for name, stage in config["model"].items():
        if isinstance(stage, dict) and "session_options" in stage:
            record("options", {name: stage["session_options"].pop("provider_options")})
    path.write_text(json.dumps(config))
    return load(folder)


def recorded_advice(descriptor, start, length, advice):
    if (start, length, advice) == (0, 0, os.POSIX_FADV_DONTNEED):
        record("dropped", Path(f"/proc/self/fd/{descriptor}").resolve().name)
    advise(descriptor, start, length, advice)


def padded_tokens(generator):
    tokens = next_tokens(generator)
    if tokens[0] == settings["eos_token_id"]:
        record("length", len(generator.get_sequence(0)))
    return numpy.where(tokens == settings["eos_token_id"], settings["pad_token_id"], tokens)


load.device_type = "CUDA"
og.Model, os.posix_fadvise, og.Generator.get_next_tokens = load_on_the_cpu, recorded_advice, padded_tokens
runpy.run_path(WORKER, run_name="__main__")
