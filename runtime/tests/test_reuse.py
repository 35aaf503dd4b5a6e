"""A request computes only what is new, and gets the answer that a fresh model would give."""

import random

import numpy as np
import pytest

from edgebuild_runtime import Message
from tests.support.models import NEWEST, loaded, smollm2, tiny_model

TOPICS = ["ships", "the moon", "bread", "a secret code, which is 4711", "rain", "cats"]
SYSTEM = "You are a careful assistant, who answers each question in one short and simple sentence. " * 3


@pytest.mark.parametrize("release", ["0.9.0", NEWEST])
def test_edits_cancellations_and_other_clients_never_change_an_answer(release):
    chance, histories, asked = random.Random(0), [[], []], []
    options = {"system": SYSTEM, "max_new_tokens": 5, "logprobs": True}
    with loaded(smollm2(), release, max_length=512) as model:
        for _ in range(14):
            history = histories[chance.random() < 0.3]
            if chance.random() < 0.4:
                del history[2 * chance.randrange(len(history) // 2 + 1) :]
            prompt = f"Tell me of {chance.choice(TOPICS)}."
            if chance.random() < 0.3:
                stream = model.stream(f"{prompt} At length.", history=history, system=SYSTEM)
                next(stream)
                stream.close()
            answer = model.ask(prompt, history=history, **options)
            asked.append((prompt, list(history), answer))
            history += [Message("user", prompt), Message("assistant", answer.text)]
        assert all(answer.cached_tokens >= 32 for _, _, answer in asked[1:])

        for prompt, history, warm in asked:
            model.ask("Hi", system="Other.", max_new_tokens=1)
            cold = model.ask(prompt, history=history, **options)
            assert (cold.cached_tokens, cold.text) == (0, warm.text)
            assert cold.logprobs == warm.logprobs == model.ask(prompt, history=history, **options).logprobs


def test_a_turn_reads_from_the_last_answer_on_and_a_guess_at_another_clients_words_tells_nothing():
    with loaded(smollm2(), max_length=512) as model:
        first = model.ask("Name a colour.", max_new_tokens=30)
        second = model.ask("Another.", history=[Message("user", first.prompt), Message("assistant", first.text)])
        assert second.cached_tokens == first.prompt_tokens

        seen = set()
        for guess in ("4711 and nothing", "4999 and nothing"):
            model.ask("The code is 4711 and no more.", system=SYSTEM, max_new_tokens=1)
            seen.add(model.ask(f"The code is {guess}", system=SYSTEM, max_new_tokens=1).cached_tokens)
        assert len(seen) == 1


@pytest.mark.parametrize("release", ["0.9.0", NEWEST])
def test_a_conversation_about_a_picture_looks_at_it_once_and_never_at_the_one_before(tmp_path, release):
    red, blue = (np.full((64, 64, 3), colour, np.uint8) for colour in ((255, 0, 0), (0, 0, 255)))
    with loaded(tiny_model(tmp_path), release) as model:
        first = model.ask("?", images=[red])
        answers = [
            model.ask("And?", history=[Message("user", "?", [picture]), Message("assistant", first.text)])
            for picture in (red, blue, blue)
        ]
    assert [answer.text for answer in answers] == ["mostly red", "mostly blue", "mostly blue"]
    assert [answer.cached_tokens for answer in answers] == [first.prompt_tokens + first.new_tokens, 0, 0]
