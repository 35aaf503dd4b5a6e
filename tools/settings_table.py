"""Write src/edgebuild/model/settings.json by offering config keys to each of PyPI's onnxruntime-genai wheels.

Add the new release to RELEASES, then run `python -m tools.settings_table` on Python 3.11.
"""

import contextlib
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from edgebuild.model.settings import ANY_KEY, SECTIONS, TABLE, genai_complaints, settings_of
from edgebuild.system.documents import save
from tests.support.parts import make_venv

RELEASES = """
    0.4.0 0.5.0 0.5.1 0.5.2 0.6.0 0.7.0 0.7.1 0.8.0 0.8.1 0.8.2 0.8.3 0.9.0 0.9.1 0.9.2 0.10.0 0.11.0 0.11.1 0.11.2
    0.11.3 0.11.4 0.12.0 0.12.1 0.12.2 0.13.0 0.13.1 0.13.2 0.14.0 0.14.1 0.15.0 0.15.1 0.15.2 0.16.0 0.17.0 0.17.1
    0.18.0
""".split()  # noqa: SIM905 - a list would take a line for each
SAMPLES = ("ORT_ENABLE_ALL", 1, True, [], {})  # graph_optimization_level takes only such a string
# The model builder's source names most keys and types; it does not write these.
MORE_WORDS = """
    visual_features image_features audio_features pixel_values image_sizes config_filename adapter_filename vision
    embedding speech encoder sep_token_id decoder_start_token_id intra_op_num_threads inter_op_num_threads batch_size
    enable_cpu_mem_arena enable_mem_pattern log_severity_level enable_profiling graph_optimization_level random_seed
    pipeline run_options use_env_allocators gpt2 llama mistral gemma gemma2 gemma3 gemma3_text phi phi3 phi3small phimoe
    phi3v phi4mm qwen2 qwen3 granite nemotron chatglm olmo smollm3 gptoss whisper custom_ops_library config_entries
    disable_cpu_ep_fallback disable_quant_qdq enable_quant_qdq_cleanup ep_context_enable ep_context_embed_mode
    ep_context_file_path use_deterministic_compute
"""


class Entry(NamedTuple):
    section: str
    key: str
    value: object

    @property
    def name(self) -> str:
        return next(settings_of({self.key: self.value}, self.section))

    @property
    def config(self) -> dict:
        # A length keeps genai going as far as the model's type.
        config = {"model": {"type": "llama", "context_length": 1}}
        section = config
        for name in self.section.split("."):
            section = section.setdefault(name, {})
        section[self.key] = self.value
        return config


@contextlib.contextmanager
def python_with(release: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield make_venv(folder, f"onnxruntime-genai=={release}", "onnxruntime==1.28.0", "numpy<2", deps=False)


def accepted(python: Path, entries: list[Entry]) -> list[Entry]:
    complaints = genai_complaints(python, [entry.config for entry in entries])
    if complaints is None:
        raise SystemExit(f"The genai of {python} crashed on a config.")
    return [entry for entry, complaint in zip(entries, complaints, strict=True) if not complaint]


def discover(python: Path) -> list[Entry]:
    """The entries that one release takes, out of every quoted word of its model builder."""
    words = set(MORE_WORDS.split())
    for source in python.parent.parent.glob("lib/*/site-packages/onnxruntime_genai/models/**/*.py"):
        words.update(re.findall(r'"([a-z][a-z0-9_]+)"', source.read_text()))
    found = accepted(python, [Entry("model", "type", word) for word in sorted(words)])
    for section in SECTIONS:
        wildcards = accepted(python, [Entry(section, ANY_KEY, sample) for sample in SAMPLES])
        taken_under_any_key = [entry.value for entry in wildcards]
        entries = []
        for word in sorted(words - {"type"}):
            entries += [Entry(section, word, sample) for sample in SAMPLES if sample not in taken_under_any_key]
        found += wildcards + accepted(python, entries)
    return found


def specifier(takers: list[str]) -> str:
    first = RELEASES.index(takers[0])
    after = RELEASES.index(takers[-1]) + 1
    clauses = []
    if first > 0:
        clauses.append(f">={RELEASES[first]}")
    if after < len(RELEASES):
        clauses.append(f"<{RELEASES[after]}")
    clauses += [f"!={release}" for release in RELEASES[first:after] if release not in takers]
    return ",".join(clauses)


def main() -> None:
    entries = {}
    for release in (RELEASES[0], RELEASES[len(RELEASES) // 3], RELEASES[-1]):
        with python_with(release) as python:
            entries.update({entry.name: entry for entry in discover(python)})
    takers = defaultdict(list)
    for release in RELEASES:
        with python_with(release) as python:
            taken = accepted(python, list(entries.values()))
        print(f"{release} takes {len(taken)} of {len(entries)} settings", flush=True)
        for entry in taken:
            takers[entry.name].append(release)
    table = defaultdict(list)
    for name in sorted(takers):
        table[specifier(takers[name])].append(name)
    save(TABLE, dict(sorted(table.items())))


if __name__ == "__main__":
    main()
