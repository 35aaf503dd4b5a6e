"""Run a converted model on the installed onnxruntime-genai. ../comparison.py describes the job and the answers."""

import difflib
import json
import sys
from typing import Any, Dict, List, Tuple

import numpy as np
import onnxruntime_genai as og
from logits import CACHE_PROMPT, CACHE_STEPS, PASSAGE, STRIDE, drift, load_tokenizer, probe, tiles


def run(model: Any, job: Dict[str, Any], prompt: List[int], steps: int) -> Tuple[List[int], Any]:
    """All tokens that were fed, and the logits of the last pass."""
    output = job["output"]
    params = og.GeneratorParams(model)
    params.set_search_options(max_length=len(prompt) + steps + 1)
    if not hasattr(og.Generator, "append_tokens"):
        return run_before_0_6(model, params, output, prompt, steps)
    generator = og.Generator(model, params)
    if job["picture"]:
        inputs = with_picture(job, prompt)  # genai goes on reading these without holding them
        generator.set_inputs(inputs)
    else:
        generator.append_tokens(prompt)
    more = prompt[len(prompt) - steps :]
    for token in more:
        generator.append_tokens([token])
    return prompt + more, generator.get_output(output)[0].astype(np.float32)


def with_picture(job: Dict[str, Any], prompt: List[int]) -> Any:
    inputs = og.NamedTensors()
    inputs["input_ids"] = np.array([prompt], np.int32)
    if count := prompt.count(job["picture"]["token"]):
        inputs["pixel_values"] = tiles(job).astype(job["pixel_type"])
        inputs["num_image_tokens"] = np.array([count], np.int64)
    return inputs


def run_before_0_6(model: Any, params: Any, output: str, prompt: List[int], steps: int) -> Tuple[List[int], Any]:
    """These releases choose the further tokens themselves."""
    tokens = list(prompt)
    params.input_ids = np.array(prompt, dtype=np.int32)
    generator = og.Generator(model, params)
    while True:
        generator.compute_logits()
        logits = generator.get_output(output)[0].astype(np.float32)
        generator.generate_next_token()
        if generator.is_done() or len(tokens) == len(prompt) + steps:
            return tokens, logits
        tokens.append(int(generator.get_next_tokens()[0]))


def against_source(job: Dict[str, Any]) -> float:
    actual = run(og.Model(job["model"]), job, probe(job, load_tokenizer(job)), steps=0)[1][::STRIDE]
    return float(drift(np.load(job["logits"])[: len(actual)], actual))


def against_itself(job: Dict[str, Any]) -> Dict[str, Any]:
    try:
        tokenizer = load_tokenizer(job)
    except Exception as cause:  # the library raises nothing narrower
        return {"tokenizer_fault": str(cause)}
    model = og.Model(job["model"])
    tokens, stepwise = run(model, job, probe(job, tokenizer)[:CACHE_PROMPT], CACHE_STEPS)
    at_once = run(model, job, tokens, steps=0)[1]
    answer = {"is_finite": bool(np.isfinite(at_once[-1]).all()), "cache": drift(at_once[-1], stepwise[-1])}
    if tokenizer:
        text = PASSAGE + special_cases(tokenizer)
        answer.update(compare_tokens(tokenizer, text, list(map(int, og.Tokenizer(model).encode(text)))))
    return answer


def special_cases(tokenizer: Any) -> str:
    """Text for what this tokenizer does, and the passage gives it no cause to: genai may pass over these steps."""
    added = tokenizer.get_added_tokens_decoder()
    kinds = {(each.lstrip, each.rstrip, each.single_word): each.content for _, each in sorted(added.items())}
    text = "".join(f" One {content} and two{content}s." for content in kinds.values())
    word = "\N{FULLWIDTH LATIN SMALL LETTER O}\N{LATIN SMALL LIGATURE FF}"
    if tokenizer.normalizer and word not in tokenizer.normalizer.normalize_str(word):
        text += f" It is {word}."
    if "Digits" in str(json.loads(tokenizer.to_str())["pre_tokenizer"]):
        text += " Steps:\n\n1. Open."
    return text


def compare_tokens(tokenizer: Any, text: str, actual: List[int]) -> Dict[str, Any]:
    expected = tokenizer.encode(text, add_special_tokens=False).ids
    if actual and actual[:1] != expected[:1] and actual[0] in tokenizer.get_added_tokens_decoder():
        del actual[0]  # only some releases add the start token
    matcher = difflib.SequenceMatcher(a=expected, b=actual, autojunk=False)
    for kind, start, end, other_start, other_end in matcher.get_opcodes():
        if kind != "equal":
            wanted, got = (
                [tokenizer.decode([token], skip_special_tokens=False) for token in tokens[:6]]
                for tokens in (expected[start:end], actual[other_start:other_end])
            )
            return {"tokens": 1 - matcher.ratio(), "example": f"{got} for {wanted}"}
    return {"tokens": 0}


def main() -> None:
    job = json.load(sys.stdin)
    answer = against_source(job) if "logits" in job else against_itself(job)
    print("\n" + json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
