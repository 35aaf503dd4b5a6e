"""What `--model` names: a folder, or a variant on the Hub by a catalogue name or an id."""

import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from edgebuild.errors import InputError
from edgebuild.model import store, variants
from edgebuild.model.catalogue import Entry, catalogue
from edgebuild.model.config import CONFIG_NAME
from edgebuild.model.exports import Provider
from edgebuild.model.hub import list_repository
from edgebuild.model.inspection import inspect_folder
from edgebuild.model.survey import Survey
from edgebuild.system.cache import Cache
from edgebuild.system.documents import did_you_mean

_HUB_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)


def local_folder(model: str) -> Path | None:
    """The model's folder, if `model` is a path. A folder that is no model does not hide a name or an id."""
    path = Path(os.path.expanduser(model)).absolute()  # noqa: PTH111 - Path's raises on an unknown user
    folder = path.parent if path.name == CONFIG_NAME else path
    if os.path.lexists(folder / CONFIG_NAME):
        return folder
    if model.lower() in catalogue() or not os.path.isdir(folder):  # noqa: PTH112 - Path's raises on a long name
        return None
    inner = [config.parent for depth in ("*", "*/*") for config in sorted(folder.glob(f"{depth}/{CONFIG_NAME}"))]
    if inner:
        message = "\n".join([f"{folder} is not a model, but holds these:", *map(str, inner[:10])])
        raise InputError("model-variant", message, "Give --model one of them.")
    raise variants.not_for_genai(str(folder), (entry.name for entry in folder.iterdir()), "-i")


@dataclass(frozen=True)
class HubModel:
    """`wanted` is as `--variant` gives it; without it, the provider chooses."""

    repository: str
    wanted: str | None
    provider: Provider
    entry: Entry | None = None

    @classmethod
    def named(cls, model: str, provider: Provider, genai: str | None, wanted: str | None = None) -> "HubModel":
        if entry := catalogue().get(model.lower()):
            provider = "cpu" if wanted == "cpu" else "cuda" if wanted == "cuda" else provider
            variant = entry.variant(provider, genai)
            folder = variant.folder if wanted in (None, provider) else wanted
            return cls(variant.repository, folder, provider, entry)
        if _HUB_ID.fullmatch(model) and ".." not in model:
            return cls(model, wanted, provider)
        raise InputError(
            "model-not-found",
            f"{model} is not a folder, a name in the catalogue or a Hugging Face id.",
            did_you_mean(model.lower(), catalogue()) or f"The catalogue has {', '.join(catalogue())}.",
        )

    def cached(self, cache: Cache) -> Path | None:
        """Where it already is, whole."""
        if not (receipt := self._pulled(cache)):
            return None
        folder = store.cached_folder(self.repository, receipt.variant, cache)
        return folder if receipt.is_whole(folder, cache) else None

    def locate(self, cache: Cache) -> store.Download:
        repository = list_repository(self.repository, cache)
        paths = [file.path for file in repository.files]
        available = variants.variants_in(paths)
        if not available:
            raise variants.not_for_genai(self.repository, paths, "-m")
        candidates = self._candidates(available)
        if (pulled := self._pulled(cache)) and pulled.variant in candidates:
            candidates = [pulled.variant]
        if len(candidates) != 1:
            raise variants.unclear_choice(self.repository, available, self.wanted)
        return store.Download(repository, candidates[0], cache)

    def survey_without_weights(self, cache: Cache) -> Survey:
        """Without its weights: from the catalogue's data, else from its configs and graphs alone."""
        if self.entry:
            return self.entry.survey(self.provider)
        download = self.locate(cache)
        with tempfile.TemporaryDirectory(prefix="edgebuild-") as scratch:
            return inspect_folder(Path(scratch), unread=set(download.outline(Path(scratch))))

    def _pulled(self, cache: Cache) -> store.Receipt | None:
        """Of variants that suit equally, the one that the user has pulled is meant."""
        receipts = store.cached_receipts(self.repository, cache)
        fitting = [receipt for receipt in receipts if receipt.variant in self._candidates(list(receipt.variants))]
        return fitting[0] if len(fitting) == 1 else None

    def _candidates(self, available: list[str]) -> list[str]:
        fitting = variants.suitable(available, self.wanted, self.provider)
        return fitting if fitting or self.wanted else available
