"""The self-test model in the cache."""

import contextlib
from pathlib import Path

from edgebuild.model.exports import Export, Provider
from edgebuild.system.cache import Cache, fingerprint
from edgebuild.system.files import replacing, sha256_of
from edgebuild.system.resources import code_fingerprint

_SEAL = ".seal"


def self_test_model(export: Export, provider: Provider, cache: Cache) -> Path:
    """The model's folder, made again if any file in it has changed. Other code that writes it gets another folder."""
    folder = cache.entry("self-test", f"{export}-{provider}-{code_fingerprint('model/tiny')}")
    with cache.lock(f"the self-test model {folder.name}"):
        with contextlib.suppress(OSError):
            if (folder / _SEAL).read_bytes() == _seal(folder):
                return folder
        from edgebuild.model.tiny.files import write_self_test_model  # onnx takes a second to import

        with replacing(folder, own_folder=True) as draft:
            write_self_test_model(draft, export, provider)
            (draft / _SEAL).write_bytes(_seal(draft))
    return folder


def _seal(folder: Path) -> bytes:
    return fingerprint({file.name: sha256_of(file) for file in folder.iterdir() if file.name != _SEAL}).encode()
