"""The memory that models take on a separate GPU, beside the estimate. The weights are random, and the shapes real."""

import random
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from benchmarks.figures import Figure
from edgebuild.core.cache import Cache
from edgebuild.models.conversion.builders import reference_interpreter
from edgebuild_runtime import Model
from edgebuild_runtime.client import Worker
from edgebuild_runtime.memory import Footprint
from tests.support.cli import edgebuild
from tests.support.models import CONVERTER_CACHE, SMOLVLM, smollm2_weights, tiny_model, tiny_text_model, weights_of
from tests.support.parts import call, kept, need, shared_venv

ONLY_WHEN_NAMED = True
GENAI = "0.15.2"  # that of JetPack 6.2
LENGTHS = (1024, 4096)
_REQUESTS = 20

_TOKENS = "bos_token_id=1, eos_token_id=2, pad_token_id=2"
_CONFIGS = {
    "8 layers of Phi-3": f"Phi3Config(vocab_size=49152, num_hidden_layers=8, {_TOKENS})",
    "Qwen2.5-0.5B": "Qwen2Config(vocab_size=151936, hidden_size=896, intermediate_size=4864, num_hidden_layers=24, "
    f"num_attention_heads=14, num_key_value_heads=2, {_TOKENS})",
    "SmolVLM-256M": "AutoConfig.from_pretrained(source)",
}
_SAVE = """
import pathlib, shutil, sys, torch, transformers as t
source, folder = sys.argv[1:]
config = t.{config}
torch.manual_seed(0)
loader = t.AutoModelForImageTextToText if hasattr(config, "vision_config") else t.AutoModelForCausalLM
for file in pathlib.Path(source).glob("*.json"):
    shutil.copy(file, folder)
loader.from_config(config).bfloat16().save_pretrained(folder)
"""


def _converted(name: str) -> Path:
    def make(folder: Path) -> None:
        source = weights_of(SMOLVLM) if name.startswith("SmolVLM") else smollm2_weights()
        (folder / "weights").mkdir()
        python = reference_interpreter(Cache(CONVERTER_CACHE)).executable
        call(python, "-I", "-c", _SAVE.format(config=_CONFIGS[name]), source, folder / "weights")
        flags = ("--model", folder / "weights", "--target", "agx-orin-jp6.2", "--output", folder / "model")
        edgebuild("convert", *flags, env={"EDGEBUILD_CACHE": CONVERTER_CACHE}, timeout=3600)

    return kept(f"random-cuda-{name}", make) / "model"


def _ask_of_all_sizes(model: Model) -> None:
    """Blocks of many sizes are what makes an arena grow. The last prompt is the longest."""
    chance = random.Random(0)
    for number, share in enumerate([*(chance.random() for _ in range(_REQUESTS)), 1]):
        size = (chance.randrange(256, 2600), chance.randrange(256, 2600)) if share < 1 else (2048, 2048)
        pictures = [Image.new("RGB", size, number)] if model.takes_images else []
        start = model.ask(str(number), images=pictures, max_new_tokens=1).prompt_tokens
        words = " a" * int(share * max(model.max_length - start - 16, 0))
        model.ask(f"{number}{words}", images=pictures, max_new_tokens=16)


def _peaks(folder: Path, length: int, ask: Callable[[Model], object]) -> tuple[int, int, dict[str, int]]:
    """In MiB: what the GPU held at most, the worker's own memory afterwards, and the estimate's terms."""
    python = shared_venv(f"onnxruntime-genai-cuda=={GENAI}", "onnxruntime-gpu[cuda,cudnn]")
    query = [need("nvidia-smi"), "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    idle = int(call(*query))
    with subprocess.Popen([*query, "--loop-ms=20"], stdout=subprocess.PIPE, text=True) as meter:
        try:
            worker = Worker(str(python))
            with Model(folder, provider="cuda", max_length=length, worker=worker) as model:
                ask(model)
                status = Path(f"/proc/{worker.pid}/status").read_text()
                footprint = Footprint.of(folder, model.prompter.config, model.prompter.family, on_cuda=True)
        finally:
            meter.terminate()
        on_gpu = max(map(int, meter.communicate()[0].split())) - idle
    own = sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))) // 1024
    terms = footprint.terms(length, 0, on_cuda=True, genai=GENAI)  # with no memory, the system gets none
    return on_gpu, own, {term: size // 2**20 for term, size in terms.items()}


def memory_beside_the_estimate(scratch: Path) -> list[Figure]:
    """CUDA's own share grows with the GPU, so it stands apart. A tiny model adds almost nothing to it."""
    figures, shares = [], {}
    for kind, tiny in {"text": tiny_text_model, "vision": tiny_model}.items():
        shares[kind], own, _ = _peaks(tiny(scratch / kind), min(LENGTHS), lambda model: model.ask("?"))
        figures.append(Figure(f"CUDA's share with a {kind} model", shares[kind], "MiB", baseline=_in_worker(own)))
    for name in _CONFIGS:
        for length in LENGTHS:
            on_gpu, own, terms = _peaks(_converted(name), length, _ask_of_all_sizes)
            beyond = on_gpu - shares["vision" if terms["the vision graph"] else "text"]
            title, estimate = f"{name} at {length:,} tokens, beyond that", sum(terms.values()) - terms["CUDA"]
            figures.append(Figure(title, beyond, "MiB", at_most=estimate, baseline=_in_worker(own)))
    return figures


def _in_worker(own: int) -> str:
    return f"the worker's own memory, {own} MiB"


BENCHMARKS = (memory_beside_the_estimate,)
