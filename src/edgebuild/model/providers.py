"""The execution providers that a config names. edgebuild chooses its own, but a user's program gets these."""

from collections.abc import Iterator

from edgebuild.findings import Finding, warning
from edgebuild.model.config import CONFIG_NAME, Document


def foreign_providers(config: Document) -> Iterator[Finding]:
    for name in sorted(_named(config)):
        if name.lower() not in ("cpu", "cuda"):
            yield _unavailable(f"{CONFIG_NAME} names the provider {name}, and edgebuild builds only CPU and CUDA.")


def missing_cuda(config: Document) -> Iterator[Finding]:
    """For a genai that was built without CUDA."""
    if "cuda" in map(str.lower, _named(config)):
        yield _unavailable(f"{CONFIG_NAME} names the provider cuda, and the installed genai is for the CPU.")


def _unavailable(reason: str) -> Finding:
    return warning(
        "model-provider",
        f"A program that loads this model with genai itself will fail.\n{reason}",
        "edgebuild's commands and edgebuild_runtime choose the provider themselves. For other programs, "
        'set provider_options to [{"cuda": {}}], or to [] for the CPU.',
    )


def _named(config: Document) -> set[str]:
    names: set[str] = set()
    for stage in config["model"].values():
        match stage:
            case {"session_options": {"provider_options": list(providers)}}:
                for provider in providers:
                    names.update(provider if isinstance(provider, dict) else ())
    return names
