"""The test that fits what a plan has installed."""

from dataclasses import dataclass

from edgebuild import events
from edgebuild.inference.protocol import Answer
from edgebuild.plan.plan import Plan
from edgebuild.system.cache import Cache
from edgebuild.targets.interpreter import Interpreter


@dataclass(frozen=True)
class Proof:
    text: str
    provider: str
    figures: str = ""

    @classmethod
    def of(cls, answer: Answer, model: str | None) -> "Proof":
        return cls(f'{model or "the self-test model"} answered "{answer.text}"', answer.provider, answer.figures)

    def without_figures(self) -> "Proof":
        """For a test on another machine or under qemu, whose speed says nothing about the device."""
        return Proof(self.text, self.provider)


def prove_installation(plan: Plan, interpreter: Interpreter, cache: Cache) -> Proof | None:
    """None for ORT alone, which has no self-test without genai."""
    from edgebuild.workflow.rehearsal import prove_installed_canary

    if plan.genai:
        return prove_model(None, interpreter, cache)
    canary = next((spec for spec in plan.products if spec.makes == "canary"), None)
    if canary is None:
        return None
    proof = Proof(*prove_installed_canary(canary, interpreter))
    events.publish("results", [proof])
    return proof


def prove_model(model: str | None, interpreter: Interpreter, cache: Cache) -> Proof:
    from edgebuild.inference.smoke import smoke_test

    return Proof.of(smoke_test(interpreter, cache, model=model), model)
