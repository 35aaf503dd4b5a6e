"""Loading a model from an edited copy of its config, beside links to its other files, which so stay unchanged."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from edgebuild_runtime.families.base import Family
from edgebuild_runtime.folder import CONFIG_NAME, Document, end_tokens, read_config
from edgebuild_runtime.graph import Decoder
from edgebuild_runtime.memory import ARENAS_DOUBLE_FROM

# The worker chooses the tokens, or sets these for each request.
_PLAIN_SEARCH = {"do_sample": False, "num_beams": 1, "min_length": 0, "repetition_penalty": 1.0}
_MOST_THREADS = 16  # as in genai


def load_model(
    og: Any, source: Path, copy: Path, family: Family | None, *, on_cuda: bool, release: tuple[int, ...], pruned: bool
) -> Any:
    """`copy` is an empty folder."""
    for entry in source.iterdir():
        (copy / entry.name).symlink_to(entry)
    # ORT 1.24.1 refuses a data file that is a link, so the graphs are reached through a link to their folder.
    (copy / ".source").symlink_to(source)
    config = read_config(source)
    decoder = Decoder(source, config)
    if family:
        family.edit_config(config["model"])
    replace_file(copy / CONFIG_NAME, _edited(config, on_cuda, release))
    if on_cuda:
        _drop_page_cache(source)
    if pruned and not decoder.is_pruned:
        model = _load_with_decoder(og, copy, config, decoder.pruned())
    else:
        model = og.Model(str(copy))
    if on_cuda:
        _drop_page_cache(source)  # loading has filled it again, and the KV cache comes next
    return model


def pad_token(config: Document) -> int:
    """genai masks the pad token wherever it stands, and many models pad with one that prompts hold. This id is free."""
    return int(config["model"]["vocab_size"])


def cpu_threads() -> int:
    """One for each core. genai takes half of the CPUs, which is as many only where each core has two."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    cpus = [Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") for cpu in os.sched_getaffinity(0)]
    return min(len({path.read_text() if path.exists() else path for path in cpus}), _MOST_THREADS)


def replace_file(path: Path, document: Document) -> None:
    with contextlib.suppress(FileNotFoundError):
        path.unlink()  # it may be a link to the user's file
    path.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")


def _load_with_decoder(og: Any, copy: Path, config: Document, graph: bytes) -> Any:
    """ORT takes weights from another folder only for a graph that comes from memory."""
    decoder = config["model"]["decoder"]
    for stage in config["model"].values():
        if isinstance(stage, dict) and stage.get("filename"):  # it would follow the decoder to that one's weights
            stage.setdefault("session_options", dict(decoder["session_options"]))
    weights = str(Path(decoder["filename"]).parent)
    decoder["session_options"]["session.model_external_initializers_file_folder_path"] = weights
    replace_file(copy / CONFIG_NAME, config)
    settings = og.Config(str(copy))
    settings.add_model_data(decoder["filename"], graph)
    return og.Model(settings)


def _edited(config: Document, on_cuda: bool, release: tuple[int, ...]) -> Document:
    model, search = config["model"], config.setdefault("search", {})
    search.update(_PLAIN_SEARCH)
    search.pop("batch_size", None)  # not every release knows it
    model.setdefault("eos_token_id", end_tokens(config)[0])
    model["pad_token_id"] = pad_token(config)
    cuda = {}
    # By default ORT's arenas grow in powers of two. Exact sizes save that rounding, but a block can never serve a
    # larger request, so a KV cache that grows with each token would take new memory at every step.
    if search.get("past_present_share_buffer") and release < ARENAS_DOUBLE_FROM:
        cuda["arena_extend_strategy"] = "kSameAsRequested"

    model["decoder"].setdefault("session_options", {})
    for stage in model.values():
        if isinstance(stage, dict) and stage.get("filename"):
            stage["filename"] = ".source/" + stage["filename"]
        if isinstance(stage, dict) and "session_options" in stage:  # a stage without its own follows the decoder
            options = stage["session_options"]
            own = [entry["cuda"] for entry in options.get("provider_options", []) if "cuda" in entry]
            options["provider_options"] = [{"cuda": {**cuda, **(own[0] if own else {})}}] if on_cuda else []
            if not on_cuda:
                options.setdefault("intra_op_num_threads", cpu_threads())
            elif release >= ARENAS_DOUBLE_FROM:  # at least the weights stay out of them
                options["session.use_device_allocator_for_initializers"] = "1"
            # From a graph's second run, a memory pattern takes one more block of the size of the first run's peak.
            # genai 0.4 turns it off only with the CPU's arena, without which ONNX Runtime 1.19 gives wrong answers.
            if release >= (0, 5):
                options["enable_mem_pattern"] = False
    return config


def _drop_page_cache(folder: Path) -> None:
    """A Jetson's GPU shares the system's memory, and CUDA can fail rather than reclaim cached files."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with contextlib.suppress(OSError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
