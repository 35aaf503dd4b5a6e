"""Finding CUDA toolkits and cuDNN."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from edgebuild.errors import InputError
from edgebuild.system import process
from edgebuild.system.versions import release_numbers
from edgebuild.targets import jetson
from edgebuild.targets.root import Root
from edgebuild.targets.target import Toolkit

_HERE = Root(Path("/"))


def toolkits_in(root: Root, preferred: Iterable[str] = ()) -> tuple[Toolkit, ...]:
    """The preferred homes, then the one that /usr/local/cuda names, then the rest from the newest down."""
    others = [kit for home in root.find("/usr/local", "cuda-*") if (kit := _read_toolkit(root, home))]
    others.sort(key=lambda kit: release_numbers(kit.version), reverse=True)
    firsts = [kit for home in (*preferred, "/usr/local/cuda") if (kit := _read_toolkit(root, home))]
    return tuple(dict.fromkeys([*firsts, *others]))


def toolkits_here() -> tuple[Toolkit, ...]:
    homes = [home for name in ("CUDA_HOME", "CUDA_PATH") if (home := os.environ.get(name))]
    if nvcc := shutil.which("nvcc"):
        homes.append(str(Path(nvcc).resolve().parent.parent))
    return tuple(replace(kit, has_nvcc=_HERE.has(f"{kit.home}/bin/nvcc")) for kit in toolkits_in(_HERE, homes))


def toolkit_at(home: Path) -> Toolkit:
    """The toolkit that `--cuda-home` names. Its nvcc has the last word on the version."""
    nvcc = home / "bin" / "nvcc"
    answer = process.run([nvcc, "--version"], timeout=60).stdout if os.access(nvcc, os.X_OK) else ""
    version = re.search(r"release (\d+\.\d+)", answer)
    if not version:
        found = [f"--cuda-home {process.command_line([kit.home])}" for kit in toolkits_here() if kit.has_nvcc]
        raise InputError(
            "cuda-home-invalid",
            f"{home} is not a CUDA home: {'it has no working bin/nvcc' if home.exists() else 'it does not exist'}.",
            f"Use {' or '.join(found)}." if found else "Install a CUDA toolkit (`edgebuild doctor` says how).",
        )
    return Toolkit(version[1], str(home.resolve()), True, _newest_gcc(_HERE, str(home), version[1]))


def cudnn_of_headers(root: Root) -> str | None:
    for folder in ("/usr/include", *root.find("/usr/include", "*-linux-gnu"), "/usr/local/cuda/include"):
        for header in root.find(folder, "cudnn_version*.h"):
            numbers = dict(re.findall(r"#define CUDNN_(MAJOR|MINOR)\s+(\d+)", root.text(header)))
            if len(numbers) == 2:
                return f"{numbers['MAJOR']}.{numbers['MINOR']}"
    return None


def cudnn_of_libraries(root: Root, library_folders: Iterable[str]) -> str | None:
    """A library's name may give only the major version."""
    names = " ".join(name for folder in library_folders for name in root.find(folder, "libcudnn.so.*"))
    return max(re.findall(r"libcudnn\.so\.(\d+(?:\.\d+)?)", names), key=release_numbers, default=None)


def _read_toolkit(root: Root, home: str) -> Toolkit | None:
    home = root.real(home)
    manifest, legacy = root.text(f"{home}/version.json"), root.text(f"{home}/version.txt")
    # In version.json "cuda" is the SDK's own number; nvcc's has an entry to itself.
    listed_nvcc = re.search(r'"cuda_nvcc"[^}]*?"version"\s*:\s*"(\d+\.\d+)', manifest) or re.search(
        r"CUDA Version (\d+\.\d+)", legacy
    )
    listed = listed_nvcc or re.search(r'"cuda(?:_cudart)?"[^}]*?"version"\s*:\s*"(\d+\.\d+)', manifest)
    version = listed[1] if listed else _version_from_files(root, home)
    if not version:
        return None
    has_nvcc = root.has(f"{home}/bin/nvcc") or (bool(listed_nvcc) and not root.has(f"{home}/lib64"))
    return Toolkit(version, home, has_nvcc, _newest_gcc(root, home, version))


def _version_from_files(root: Root, home: str) -> str | None:
    for include in (f"{home}/include", *(f"{folder}/include" for folder in root.find(f"{home}/targets", "*"))):
        if number := re.search(r"#define CUDART_VERSION\s+(\d+)", root.text(f"{include}/cuda_runtime_api.h")):
            return f"{int(number[1]) // 1000}.{int(number[1]) % 1000 // 10}"
    library = re.search(r"libcudart\.so\.(\d+\.\d+)\.", " ".join(root.find(f"{home}/lib64", "libcudart.so.*")))
    return library[1] if library else None


def _newest_gcc(root: Root, home: str, version: str) -> int | None:
    limit = re.search(r"#if __GNUC__ > (\d+)", root.text(f"{home}/include/crt/host_config.h"))
    return int(limit[1]) if limit else jetson.newest_gcc_for(version)
