"""An application of edgebuild_runtime, for a Python with genai: `python use_runtime.py vision|text FOLDER`."""

import json
import sys

import numpy

from edgebuild_runtime import Message, Model, PromptTooLongError

FRANCE = "What is the capital of France?"


def refusal(model, prompt, **options):
    try:
        model.stream(prompt, **options)
    except PromptTooLongError as error:
        return [error.tokens >= error.limit, error.limit]
    return None


def vision(model):
    blue = numpy.full((30, 90, 3), (0, 0, 255), numpy.uint8)
    shown = [Message("user", "?", [blue]), Message("assistant", "Yes")]
    stopped = model.ask("?", images=[blue], stop="ly bl")
    stream = model.stream("?", history=shown)
    return {
        "too long": refusal(model, "x" * 1500, images=[blue]),
        "after that": model.ask("?", images=[blue]).text,
        "stopped": [stopped.text, stopped.finish_reason],
        "earlier stream": list(stream),
        "history": list(model.stream("?", history=shown)),
        "as text": model.ask("<|end|> <|image_1|>").prompt_tokens - model.ask("").prompt_tokens > 18,
    }


def text(model):
    def sample(seed):
        return model.ask("Write a story.", temperature=1.5, seed=seed, max_new_tokens=6).text

    cold = model.ask(FRANCE, temperature=0.05, seed=1, max_new_tokens=10**30, top_k=10**9, stop=".")
    short = model.ask(FRANCE, system="Hi", max_new_tokens=2)
    return {
        "cold": [cold.text.split()[:3], cold.prompt_tokens],
        "short": [short.new_tokens, short.finish_reason, short.prompt_tokens < cold.prompt_tokens],
        "seeds": len({sample(1), sample(1), sample(2**40 + 7)}),
    }


if __name__ == "__main__":
    kind, folder = sys.argv[1:]
    with Model(folder, max_length=3072 if kind == "vision" else 128) as loaded:
        print(json.dumps(vision(loaded) if kind == "vision" else text(loaded)))
