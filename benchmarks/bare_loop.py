"""The baseline of `run` and `serve`: the same story from SmolLM2, with nothing but genai."""

import json
import subprocess

from tests.support.models import BARE_GENAI, NEWEST, genai_python, smollm2

PROMPT = "Write a long story about a small dog that lives on a ship."
CHAT = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
    f"<|im_start|>user\n{PROMPT}<|im_end|>\n<|im_start|>assistant\n"
)
NEW_TOKENS = 128


def bare_speed() -> float:
    output = subprocess.check_output([genai_python(NEWEST), BARE_GENAI, smollm2(), CHAT, str(NEW_TOKENS)])
    return json.loads(output)["tokens_per_second"]
