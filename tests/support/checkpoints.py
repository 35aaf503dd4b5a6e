"""Checkpoints as transformers 5 really saves them: small models with random weights.

Run as a script by a Python that has transformers, this file writes them.
"""

import json
import subprocess
import sys
from pathlib import Path

_SIZES = {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 16384,
    "bos_token_id": 1,
    "eos_token_id": [2, 3],
    "initializer_range": 0.08,
}
_LLAMA_3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
_LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 32, "long_factor": [4.0] * 32}
_RANDOM = {
    "phi3": ("phi3", {"rope_parameters": _LONG_ROPE, "original_max_position_embeddings": 2048, "pad_token_id": 0}),
    "llama3": ("llama", {"rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, **_LLAMA_3}}),
    "gemma2": ("gemma2", {"query_pre_attn_scalar": 64, "sliding_window": 600}),
    "gemma3": ("gemma3_text", {"query_pre_attn_scalar": 64, "sliding_window": 512, "num_hidden_layers": 6}),
}
# As in the 2.2B model, a tile is no whole number of patches, and a token stands for 3 by 3 of them.
_VISION = {"hidden_size": 72, "intermediate_size": 80, "num_hidden_layers": 2, "num_attention_heads": 2}
_VISION |= {"image_size": 90, "patch_size": 14}


def saved_by_transformers_5(name):
    from edgebuild.core.cache import Cache
    from edgebuild.models.conversion.builders import reference_interpreter
    from tests.support.models import CONVERTER_CACHE
    from tests.support.parts import kept

    def make(folder):
        python = reference_interpreter(Cache(CONVERTER_CACHE)).executable
        subprocess.run([python, "-I", __file__, folder], check=True)

    return kept(f"random-checkpoints-{len(_RANDOM)}", make) / name


def _save_all(folder):
    import tokenizers
    import torch
    import transformers

    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator([__doc__] * 2, vocab_size=300, special_tokens=["<pad>", "<s>", "</s>"])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, eos_token="</s>")

    def save(name, loader, config):
        torch.manual_seed(0)
        model = loader.from_config(config)
        for weight in model.parameters():
            if weight.ndim == 1:  # the norms would else be all alike
                weight.data += 0.1 * torch.randn_like(weight)
        model.bfloat16().save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)

    for name, (kind, settings) in _RANDOM.items():
        save(name, transformers.AutoModelForCausalLM, transformers.AutoConfig.for_model(kind, **_SIZES | settings))

    tokenizer.add_tokens(["<image>"], special_tokens=True)
    text = _SIZES | {
        "model_type": "llama",
        "num_key_value_heads": 1,
        "max_position_embeddings": 2048,
        "pad_token_id": 0,
    }
    settings = {"scale_factor": 3, "image_token_id": len(tokenizer) - 1, "tie_word_embeddings": True, "pad_token_id": 0}
    config = transformers.SmolVLMConfig(text_config=text, vision_config=_VISION, **settings)
    save("smolvlm", transformers.AutoModelForImageTextToText, config)
    processor = {"image_processor": {"size": {"longest_edge": 180}}}
    (folder / "smolvlm/processor_config.json").write_text(json.dumps(processor))


if __name__ == "__main__":
    _save_all(Path(sys.argv[1]))
