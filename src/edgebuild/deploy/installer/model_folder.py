"""The files of a model's folder that go into a release, whether they are sent or are on the device already."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NoReturn

from edgebuild.core import events
from edgebuild.core.errors import InputError
from edgebuild.core.findings import listed, note

MODEL_FILE_LIMIT = 10_000
_LEFT_BY_TOOLS = (".git", ".cache", ".huggingface", ".edgebuild", ".DS_Store", "._")


def files_of(folder: Path, place: str) -> dict[str, Path]:
    """Links are followed, as the Hugging Face cache needs. What is hidden, such as .git or .env, stays behind."""
    found: dict[str, Path] = {}
    left_out: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=_fail, followlinks=True):
        left_out += [Path(parent, name) for name in folders if name.startswith(".")]
        left_out += [] if folders or names else [Path(parent)]
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in names):
            if path.is_file() and not path.name.startswith("."):
                found[f"{place}/{path.relative_to(folder)}"] = path
            else:
                left_out.append(path)
        if len(found) > MODEL_FILE_LIMIT:
            message = f"{folder} holds more than {MODEL_FILE_LIMIT} files."
            raise InputError("folder-too-large", message, "Give --model a folder that holds only the model.")
    for name, path in found.items():
        if not name.isprintable():
            message = f"The name of {str(path)!a} is not printable text."
            raise InputError("file-invalid", message, "Rename or remove it.")
    if users := sorted(str(path.relative_to(folder)) for path in left_out if not path.name.startswith(_LEFT_BY_TOOLS)):
        message = f"These in {folder} are hidden, or are no files, and stay behind: {listed(users)}"
        events.report(note("model-files-left-out", message, "Only files whose names have no leading dot are taken."))
    return dict(sorted(found.items()))


def _fail(cause: OSError) -> NoReturn:
    raise cause
