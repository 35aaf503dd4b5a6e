"""All that one target needs, as a Shipment: wheels, the self-test, perhaps a model, and the tests of them."""

import os
from pathlib import Path

import msgspec

from edgebuild.audit.cached import require
from edgebuild.binary.wheel import Wheel, open_wheel
from edgebuild.device.manifest import File, Manifest, Needs, PackedTrial, Shipment
from edgebuild.errors import InputError
from edgebuild.inference.images import red_disc
from edgebuild.inference.trials import Trial, model_trial, self_test_trial
from edgebuild.model.compatibility import RuntimeVersions
from edgebuild.model.exports import Provider, export_for
from edgebuild.model.inspection import inspect_folder
from edgebuild.model.obtain import model_needs, obtain_model
from edgebuild.model.selftest import self_test_model
from edgebuild.model.source import local_folder
from edgebuild.options import ContentOptions
from edgebuild.system.cache import Cache
from edgebuild.system.files import write_atomically
from edgebuild.system.resources import guest_script
from edgebuild.targets.target import Target
from edgebuild.workflow.device_wheels import Chosen, choose_wheels

# Places in a release.
MODEL, SHARED = "model", "share/edgebuild"
SELF_TEST, PICTURE = f"{SHARED}/self-test", f"{SHARED}/red-disc.png"
MODEL_FILE_LIMIT = 10_000
_BLOCK_BYTES = 4096


def shipment_for(target: Target, options: ContentOptions, cache: Cache) -> Shipment:
    needs, findings = model_needs(options.model, target, cache) if options.model else ((), [])
    require(findings, force=options.force)
    chosen = choose_wheels(target, options, needs, cache)
    providers: list[Provider] = ["cpu", "cuda"] if chosen.has_cuda else ["cpu"]
    paths = {f"wheels/{wheel.filename}": wheel.path for wheel in chosen.wheels}
    paths |= {f"{SHARED}/{name}": guest_script(name) for name in ("run_model.py", "describe_gpu.py")}
    paths[PICTURE] = example_picture(cache)
    trials: dict[str, list[PackedTrial]] = {"cpu": [], "cuda": []}
    for provider in providers:
        place = f"{SELF_TEST}-{provider}"
        paths |= _files_of(self_test_model(export_for(chosen.genai.version), provider, cache), place)
        trials[provider].append(_packed(f"genai {chosen.genai.version}", self_test_trial(place, provider)))
    name = ""
    if options.model:
        folder = _runnable_model(options.model, chosen, cache, force=options.force)
        name = folder.name if local_folder(options.model) else options.model
        paths |= _files_of(folder, MODEL)
        for provider in providers:
            trials[provider].append(_packed(name, model_trial(folder, provider, MODEL)))
    manifest = Manifest(
        target=target.name,
        needs=Needs.of(target, cuda=chosen.toolkit.version if chosen.toolkit else None),
        packages={wheel.name: wheel.version for wheel in chosen.wheels},
        model=name,
        unpacked_bytes=sum(map(_unpacked_bytes, chosen.wheels)),
        files=tuple(File(place, path.stat().st_size, cache.hashes([path])[0]) for place, path in paths.items()),
        trials={provider: tuple(tests) for provider, tests in trials.items()},
    )
    return Shipment(manifest, lambda file: paths[file.path].open("rb"))


def example_picture(cache: Cache) -> Path:
    """For the user's first `run`."""
    path, content = cache.folder("self-test") / Path(PICTURE).name, red_disc()
    if not (path.is_file() and path.read_bytes() == content):
        write_atomically(path, content)
    return path


def _runnable_model(model: str, chosen: Chosen, cache: Cache, *, force: bool) -> Path:
    folder = obtain_model(model, cache, genai=chosen.genai.version, cuda=chosen.has_cuda)
    require(
        RuntimeVersions(chosen.onnxruntime.version, chosen.genai.version).judge(inspect_folder(folder), cache),
        force=force,
    )
    return folder


def _files_of(folder: Path, place: str) -> dict[str, Path]:
    """Links to files are followed, as the Hugging Face cache needs. What is hidden, such as .git, stays behind."""
    found: dict[str, Path] = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        found |= {f"{place}/{path.relative_to(folder)}": path for path in paths if path.is_file()}
        if len(found) > MODEL_FILE_LIMIT:
            message = f"{folder} holds more than {MODEL_FILE_LIMIT} files."
            raise InputError("folder-too-large", message, "Give --model a folder that holds only the model.")
    if unfit := next((path for name, path in found.items() if not name.isprintable()), None):
        raise InputError("file-invalid", f"The name of {str(unfit)!a} is not printable text.", "Rename or remove it.")
    return dict(sorted(found.items()))


def _packed(subject: str, trial: Trial) -> PackedTrial:
    return PackedTrial(subject, msgspec.to_builtins(trial.request), trial.expected)


def _unpacked_bytes(wheel: Wheel) -> int:
    with open_wheel(wheel.path) as archive:
        return sum(member.file_size + _BLOCK_BYTES for member in archive.infolist())
