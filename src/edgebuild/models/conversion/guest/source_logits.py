"""Run a checkpoint on transformers, with a text model's weights rounded as int4 rounds them.

../comparison.py describes the job and the answer.
"""

import json
import sys
from typing import Any, Callable, Dict, List

import numpy as np
import torch
import transformers
from logits import STRIDE, load_tokenizer, probe, tiles
from torch.nn.utils.parametrize import register_parametrization

BLOCK = 32
ROWS_AT_ONCE = 1024


def rounded(rows: Any) -> Any:
    """As ONNX Runtime's symmetric quantiser does, ties included: the largest weight of a block becomes -8 steps."""
    width = rows.shape[-1]
    blocks = torch.nn.functional.pad(rows.float(), (0, -width % BLOCK)).reshape(-1, BLOCK)
    lowest, highest = blocks.aminmax(dim=1, keepdim=True)
    step = torch.where(highest > -lowest, highest, lowest) / -8
    levels = (blocks * (1 / step) + 8.5).nan_to_num().floor().clamp(0, 15)
    return ((levels - 8) * step).reshape(len(rows), -1)[:, :width]


def as_int4(weight: Any, dtype: Any) -> Any:
    result = torch.empty(weight.shape, dtype=torch.float32)
    for rows, place in zip(weight.split(ROWS_AT_ONCE), result.split(ROWS_AT_ONCE)):
        place.copy_(rounded(rows.to(dtype)))
    return result


def on_each_use(module: Any, name: str, change: Callable[[Any], Any]) -> None:
    """The weights stay as they are stored, and only the one in use takes the room of float32."""
    parametrization = torch.nn.Module()
    parametrization.forward = change
    register_parametrization(module, name, parametrization, unsafe=True)


def round_to_int4(model: Any, job: Dict[str, Any]) -> None:
    dtype = torch.float16 if job["float16"] else torch.float32
    quantised = (torch.nn.Linear, torch.nn.Embedding) if job["rounded_embedding"] else torch.nn.Linear
    for module in list(model.modules()):
        for name, _ in list(module.named_parameters(recurse=False)):
            if name == "weight" and isinstance(module, quantised):
                on_each_use(module, name, lambda weight: as_int4(weight, dtype))
            else:
                on_each_use(module, name, torch.Tensor.float)


def windows(config: Any) -> List[int]:
    """An architecture that has no such setting ignores it."""
    window = getattr(config, "sliding_window", None) if "sliding_window" in type(config)().to_dict() else None
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * config.num_hidden_layers
    return [(window or 0) if kind == "sliding_attention" else 0 for kind in kinds]


def main() -> None:
    job = json.load(sys.stdin)
    loader = transformers.AutoModelForImageTextToText if job["picture"] else transformers.AutoModelForCausalLM
    model, loading = loader.from_pretrained(
        job["model"],
        torch_dtype="auto",
        trust_remote_code=job["with_code"],
        attn_implementation="eager",  # the others leave out Gemma's soft capping
        output_loading_info=True,
    )
    inputs = {"input_ids": torch.tensor([probe(job, load_tokenizer(job))])}
    stated = transformers.AutoConfig.from_pretrained(job["model"], trust_remote_code=job["with_code"])
    tables = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    is_falsely_tied = bool(getattr(stated, "tie_word_embeddings", False)) and not torch.equal(*tables)
    if job["picture"]:
        model.float()
        inputs["pixel_values"] = torch.from_numpy(tiles(job))[None]
    else:
        round_to_int4(model, job)
    with torch.no_grad():
        logits = model(**inputs, use_cache=False).logits[0, ::STRIDE]
    np.save(job["logits"], logits.float().numpy())
    missing, unused = sorted(loading["missing_keys"]), sorted(loading["unexpected_keys"])
    answer: Dict[str, Any] = {
        "windows": [] if job["picture"] else windows(model.config),
        "missing": missing,
        "unused": unused,
    }
    answer["is_falsely_tied"] = is_falsely_tied
    print("\n" + json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
