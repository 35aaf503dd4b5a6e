"""Finding an ONNX Runtime: installed, or as a wheel, tarball, folder or bare version."""

import re
from pathlib import Path

from msgspec.structs import replace

from edgebuild.binary.wheel import read_wheel
from edgebuild.errors import InputError
from edgebuild.ort.runtime import CUDA_PROVIDER, LIBRARY, Runtime
from edgebuild.ort.unpack import LIBRARIES, is_zip, unpack
from edgebuild.system.cache import Cache, stamp
from edgebuild.system.files import sha256_of
from edgebuild.targets.distributions import ORT_DISTRIBUTIONS, installed_distributions
from edgebuild.targets.interpreter import Interpreter

_LIBRARY_FOLDERS = ("", "lib", "lib64", "capi", "onnxruntime/capi", "*/lib", "*/lib64")


def find_runtime(ort: str | None, interpreter: Interpreter | None, cache: Cache) -> Runtime | None:
    """What `--ort` names; without it, the ORT that the interpreter has, if any."""
    if ort is None:
        return installed_runtime(interpreter, cache) if interpreter else None
    path = Path(ort).absolute()
    if path.is_dir():
        return _from_folder(path, cache)
    if path.is_file():
        return cache.remember(["runtime", stamp(path)], Runtime, lambda: _from_archive(path, cache))
    if re.fullmatch(r"v?\d{1,4}\.\d{1,4}(\.\d{1,4})?", ort, re.ASCII):
        return Runtime(kind="version", name="onnxruntime-gpu", version=ort.removeprefix("v"))
    raise InputError("ort-not-found", f"--ort {ort} does not exist.", "Give it a wheel, a tarball or a folder.")


def installed_runtime(interpreter: Interpreter, cache: Cache) -> Runtime | None:
    installed = installed_distributions(interpreter, cache)
    distribution = next((installed[name] for name in ORT_DISTRIBUTIONS if name in installed), None)
    if not distribution:
        return None
    folder = Path(distribution.location, "onnxruntime", "capi")
    return replace(_remembered(folder, cache), kind="installed", name=distribution.name, version=distribution.version)


def library_files(folder: Path) -> list[Path]:
    """One name for each of ORT's libraries in a folder. Links and copies under shorter names are left out."""
    files = sorted(path for path in folder.glob("libonnx*") if LIBRARIES.fullmatch(path.name) and path.is_file())
    return [path for path in files if not any(other.name.startswith(f"{path.name}.") for other in files)]


def _from_folder(top: Path, cache: Cache) -> Runtime:
    folders = (path.parent for inner in _LIBRARY_FOLDERS for path in top.glob(str(Path(inner, f"{LIBRARY}*"))))
    folder = next(folders, top)
    return _with_library(_remembered(folder, cache), top)


def _from_archive(path: Path, cache: Cache) -> Runtime:
    wheel = read_wheel(path) if is_zip(path) or path.suffix == ".whl" else None
    if wheel and wheel.name not in ORT_DISTRIBUTIONS:
        raise InputError(
            "ort-not-found",
            f"{path} is a wheel of {wheel.name}, not of ONNX Runtime.",
            "Give --ort a wheel of onnxruntime-gpu, or of onnxruntime for --cpu.",
        )
    with cache.scratch() as scratch:
        unpack(path, LIBRARIES, scratch)
        runtime = replace(_read_libraries(scratch), path=str(path))
    if wheel:
        return replace(runtime, kind="wheel", name=wheel.name, version=wheel.version)
    return replace(_with_library(runtime, path), kind="tarball")


def _with_library(runtime: Runtime, origin: Path) -> Runtime:
    if not runtime.has_library:
        raise InputError(
            "ort-not-found",
            f"{origin} holds no {LIBRARY} with a version.",
            "Give --ort one of ONNX Runtime's release tarballs, the folder that it unpacks to, or a wheel.",
        )
    return runtime


def _remembered(folder: Path, cache: Cache) -> Runtime:
    question = ["runtime", str(folder), *map(stamp, library_files(folder))]
    return cache.remember(question, Runtime, lambda: _read_libraries(folder))


def _read_libraries(folder: Path) -> Runtime:
    from edgebuild.binary.elf import read_elf

    files = library_files(folder)
    core = [path for path in files if path.name.startswith(LIBRARY)]
    if len(core) > 1:
        raise InputError(
            "ort-ambiguous",
            f"{folder} holds several ONNX Runtime libraries: {', '.join(path.name for path in core)}.",
            "Uninstall onnxruntime and onnxruntime-gpu, then install only the one you want; or remove the others.",
        )
    library = read_elf(core[0]) if core else None
    names = " ".join([*library.defined_versions, core[0].name]) if library else ""
    version = re.search(r"(?:VERS_|\.so\.)(\d+\.\d+(?:\.\d+)?)", names)
    needed = " ".join(read_elf(folder / CUDA_PROVIDER).needed) if (folder / CUDA_PROVIDER).is_file() else ""
    cuda, cudnn = (re.search(rf"lib(?:{name})\.so\.(\d+)", needed) for name in ("cudart|cublas|cublasLt", "cudnn"))
    return Runtime(
        kind="folder",
        version=version[1] if version else "0",
        path=str(folder),
        libraries={path.name: sha256_of(path) for path in files},
        library_version=version[1] if version else None,
        arch=library.arch if library else None,
        cuda=int(cuda[1]) if cuda else None,
        cudnn=int(cudnn[1]) if cudnn else None,
    )
