"""Downloading one variant of a repository into a folder, and knowing later that it is there."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import msgspec

from edgebuild import events
from edgebuild.errors import DownloadError, InputError, RefusalError, file_errors_as
from edgebuild.model.config import CONFIG_NAME, TOKENIZER_LIMIT, read_config, read_document
from edgebuild.model.exports import export_for, export_need
from edgebuild.model.hub import RemoteFile, Repository
from edgebuild.model.repairs import ORIGINAL, keep_original
from edgebuild.model.variants import TOP, name_within, variants_in
from edgebuild.system import documents
from edgebuild.system.cache import Cache
from edgebuild.system.files import free_bytes, human_size

RECEIPT = ".edgebuild-pull.json"
_SPARE_BYTES = 64 * 2**20
_OUTLINE_FILE_LIMIT = 32 * 2**20


class Receipt(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Written when a download starts, to claim the folder, and again with `files` when all is verified."""

    format: int = 1
    repository: str
    commit: str
    variant: str
    variants: tuple[str, ...]  # all that the repository has
    files: dict[str, RemoteFile] = {}  # by their names in the folder

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())

    def is_whole(self, folder: Path, cache: Cache) -> bool:
        """A file is hashed again only if it was touched. JSON files may have been edited or repaired."""
        usable = (file.is_at(folder / name, cache) or _is_json(folder / name) for name, file in self.files.items())
        return bool(self.files) and all(usable)


def cached_folder(repository: str, variant: str, cache: Cache) -> Path:
    name = "top" if variant == TOP else quote(variant, safe="/").replace("/", "--")
    return cache.root / "models" / repository.replace("/", "--") / name


def cached_receipts(repository: str, cache: Cache) -> list[Receipt]:
    folders = sorted(cached_folder(repository, TOP, cache).parent.glob("*"))
    return [receipt for folder in folders if (receipt := read_receipt(folder))]


def read_receipt(folder: Path) -> Receipt | None:
    with contextlib.suppress(InputError):
        return documents.load(folder / RECEIPT, Receipt, "download receipt")
    return None


@dataclass(frozen=True)
class Download:
    repository: Repository
    variant: str
    cache: Cache

    @property
    def cache_folder(self) -> Path:
        return cached_folder(self.repository.name, self.variant, self.cache)

    @property
    def variants(self) -> list[str]:
        return variants_in(file.path for file in self.repository.files)

    @property
    def files(self) -> dict[str, RemoteFile]:
        """By their names in the model's folder: the config first, then from small to large."""
        variants = self.variants
        named = {
            name: file for file in self.repository.files if (name := name_within(self.variant, file.path, variants))
        }
        return dict(sorted(named.items(), key=lambda item: (item[0] != CONFIG_NAME, item[1].size)))

    def into(self, folder: Path, genai: str | None) -> Receipt:
        """Get what is missing or damaged. A model that `genai` would refuse is found out before its weights."""
        receipt = Receipt(
            repository=self.repository.name,
            commit=self.repository.commit,
            variant=self.variant,
            variants=tuple(self.variants),
        )
        with file_errors_as(DownloadError), self.cache.lock(f"the model in {folder}"):
            missing = {name: file for name, file in self.files.items() if not self._has(folder / name, file)}
            if missing:
                self._require_own(folder, missing)
                _require_space(folder, missing)
                documents.save(folder / RECEIPT, receipt)
            for name, file in self.files.items():
                if name in missing:
                    self._fetch(name, file, folder)
                if name == CONFIG_NAME:
                    self._require_export(folder, genai)
            receipt = msgspec.structs.replace(receipt, files=self.files)
            documents.save(folder / RECEIPT, receipt)
        return receipt

    def outline(self, folder: Path) -> Iterator[str]:
        """Get the configs and small graphs. Each other file becomes a hole of its size, and its name is yielded."""
        for name, file in self.files.items():
            if name.endswith((".json", ".onnx")) and file.size <= _OUTLINE_FILE_LIMIT:
                self.repository.fetch(file, folder / name, self.cache)
                continue
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as hole:
                hole.truncate(file.size)
            yield name

    def _has(self, path: Path, file: RemoteFile) -> bool:
        repaired = file.is_at(path.with_name(path.name + ORIGINAL), self.cache) and _is_json(path)
        return repaired or file.is_at(path, self.cache)

    def _fetch(self, name: str, file: RemoteFile, folder: Path) -> None:
        if name.endswith(".json") and (folder / name).is_file():
            events.say(f"{name} differs from the Hub's; it is kept as {keep_original(folder / name).name}.")
        with events.step(f"Downloading {name} ({human_size(file.size)})"):
            self.repository.fetch(file, folder / name, self.cache)

    def _require_own(self, folder: Path, missing: dict[str, RemoteFile]) -> None:
        earlier = read_receipt(folder)
        ours = earlier and (earlier.repository, earlier.variant) == (self.repository.name, self.variant)
        in_the_way = [name for name in missing if (folder / name).exists()]
        if in_the_way and not ours and not folder.is_relative_to(self.cache.root):
            message = f"{folder} holds another {in_the_way[0]}, which the download would replace."
            raise InputError("output-in-use", message, "Give --output a new or empty folder.")

    def _require_export(self, folder: Path, genai: str | None) -> None:
        export = read_config(folder).export
        if genai and export and export != export_for(genai):
            raise RefusalError(
                "model-export",
                f"{self.repository.name} does not run on genai {genai}.\n{export_need(export).reason}",
                "Take phi-3-vision, which has both exports; or pull for another genai with --ref, and build that.",
            )


def _is_json(path: Path) -> bool:
    with contextlib.suppress(InputError):
        return path.suffix == ".json" and bool(read_document(path, TOKENIZER_LIMIT))
    return False


def _require_space(folder: Path, missing: dict[str, RemoteFile]) -> None:
    parts = (folder / f"{name}.part" for name in missing)
    needed = sum(file.size for file in missing.values()) - sum(part.stat().st_size for part in parts if part.exists())
    if needed + _SPARE_BYTES > (free := free_bytes(folder)):
        raise DownloadError(
            "disk-full",
            f"The model needs {human_size(needed)} more at {folder}, where {human_size(free)} is free.",
            "Free some space (`edgebuild clean`), or use another disk with --output or EDGEBUILD_CACHE.",
        )
