"""`smoke`: test an installation of genai, with the self-test model or a real one."""

from edgebuild.inference.protocol import Answer
from edgebuild.inference.smoke import smoke_test
from edgebuild.model.exports import Provider
from edgebuild.system.cache import Cache
from edgebuild.workflow.install import whole_interpreter


def smoke(
    cache: Cache,
    *,
    python: str | None = None,
    model: str | None = None,
    provider: Provider | None = None,
    timeout: float | None = None,
) -> Answer:
    interpreter = whole_interpreter(python)
    return smoke_test(interpreter, cache, model=model, provider=provider, timeout=timeout)
