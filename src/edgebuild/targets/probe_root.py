"""A Target from files alone, so that a mounted or copied root reads like the device itself."""

import contextlib
import re
from pathlib import Path

from packaging.utils import canonicalize_name

from edgebuild.errors import InputError
from edgebuild.system.versions import release_numbers
from edgebuild.targets import capacity, cuda, jetson
from edgebuild.targets.distributions import WATCHED_DISTRIBUTIONS
from edgebuild.targets.named import packaged_gcc
from edgebuild.targets.root import Root
from edgebuild.targets.target import Compiler, Target

_MACHINES = {"arm64": "aarch64", "amd64": "x86_64"}
_DEVICE_TREES = ("/proc/device-tree", "/sys/firmware/devicetree/base")


def probe_root(folder: Path) -> Target:
    root = Root(folder)
    if not (root.has("/etc") or root.has("/usr")):
        raise InputError(
            "root-invalid", f"{folder} is not a root: it has no etc or usr folder.", "Give the top of the file system."
        )
    packages, dpkg_arch = _dpkg(root)
    l4t = _l4t(root, packages)
    jetpack = (l4t and jetson.jetpack_of(l4t)) or _leading_version(packages.get("nvidia-jetpack"))
    socs = re.findall(r"nvidia,(tegra\d+)(?:\0|$)", _device_tree(root, "compatible"), re.MULTILINE)
    family = jetson.family_of(socs[0] if socs else None)
    arch = dpkg_arch or _arch_from_folders(root) or ("aarch64" if l4t else None)
    libraries = [f"/usr/lib/{arch}-linux-gnu", f"/lib/{arch}-linux-gnu", "/usr/lib64", "/usr/lib"]
    toolkits = cuda.toolkits_in(root)
    cudnn_headers = cuda.cudnn_of_headers(root)
    python = _python(root, packages)
    memory = capacity.memory(root)
    return Target(
        name=f"{family.name if family else 'jetson'}-jp{jetpack}" if jetpack else f"linux-{arch or 'unknown'}",
        arch=arch,
        os=_os(root),
        board=_device_tree(root, "model").strip("\0\n ") or None,
        soc=socs[0] if socs else None,
        sm=family.sm if family else None,
        l4t=l4t,
        jetpack=jetpack,
        container=root.has("/.dockerenv") or root.has("/run/.containerenv"),
        cuda=toolkits[0].version if toolkits else None,
        toolkits=toolkits,
        cudnn=cudnn_headers or cuda.cudnn_of_libraries(root, libraries),
        cudnn_headers=bool(cudnn_headers),
        glibc=_leading_version(packages.get("libc6")) or _glibc(root, libraries),
        glibcxx=_glibcxx(root, libraries),
        compilers=_compilers(root, packages),
        python=python,
        python_headers=root.has(f"/usr/include/python{python}/Python.h") if python else None,
        packages=_distributions(root, python),
        cores=capacity.cores(root),
        offline_cores=capacity.offline_cores(root),
        memory_mb=memory.total_mb,
        free_memory_mb=memory.free_mb,
        swap_mb=memory.swap_mb,
        ccache=_leading_version(packages.get("ccache")),
    )


def _dpkg(root: Root) -> tuple[dict[str, str], str | None]:
    """The installed packages with their versions, and the system's architecture."""
    packages, machines = {}, {}
    for paragraph in root.text("/var/lib/dpkg/status").split("\n\n"):
        fields = dict(re.findall(r"^(Package|Status|Version|Architecture): *(.*?) *$", paragraph, re.MULTILINE))
        if fields.get("Status", "").endswith(" installed") and "Package" in fields:
            packages[fields["Package"]] = fields.get("Version", "")
            machines[fields["Package"]] = _MACHINES.get(fields.get("Architecture", ""))
    # libc6 can be there for several architectures; dpkg itself only for the system's.
    return packages, machines.get("dpkg") or machines.get("libc6")


def _leading_version(text: str | None) -> str | None:
    found = re.match(r"(?:\d+:)?(\d+(?:\.\d+)*)", text or "")
    return found[1] if found else None


def _l4t(root: Root, packages: dict[str, str]) -> str | None:
    release = re.search(r"R(\d+) .*?REVISION: *(\d+(?:\.\d+)*)", root.text("/etc/nv_tegra_release"))
    return f"{release[1]}.{release[2]}" if release else _leading_version(packages.get("nvidia-l4t-core"))


def _device_tree(root: Root, name: str) -> str:
    return next((text for folder in _DEVICE_TREES if (text := root.text(f"{folder}/{name}"))), "")


def _os(root: Root) -> str | None:
    text = root.text("/etc/os-release") or root.text("/usr/lib/os-release")
    fields = dict(re.findall(r"""^(ID|VERSION_ID)=["']?([\w.-]+)""", text, re.MULTILINE))
    return " ".join(fields[key] for key in ("ID", "VERSION_ID") if key in fields) or None


def _arch_from_folders(root: Root) -> str | None:
    present = [arch for arch in _MACHINES.values() if root.has(f"/usr/lib/{arch}-linux-gnu")]
    return present[0] if len(present) == 1 else None


def _glibc(root: Root, libraries: list[str]) -> str | None:
    from edgebuild.binary.elf import read_elf

    for folder in libraries:
        if root.has(f"{folder}/libc.so.6"):
            with contextlib.suppress(InputError):
                defined = " ".join(read_elf(root.path(f"{folder}/libc.so.6")).defined_versions)
                return max(re.findall(r"GLIBC_(\d+\.\d+)", defined), key=release_numbers, default=None)
    return None


def _glibcxx(root: Root, libraries: list[str]) -> str | None:
    """libstdc++.so.6.0.N defines the versions up to GLIBCXX_3.4.N."""
    names = " ".join(root.real(f"{folder}/libstdc++.so.6") for folder in libraries)
    found = re.search(r"libstdc\+\+\.so\.6\.0\.(\d+)", names)
    return f"3.4.{found[1]}" if found else None


def _compilers(root: Root, packages: dict[str, str]) -> tuple[Compiler, ...]:
    versions = {name.removeprefix("/usr/bin/"): name.rpartition("-")[2] for name in root.find("/usr/bin", "g++-*")}
    versions |= packages
    found = [_leading_version(version) for name, version in versions.items() if re.fullmatch(r"g\+\+-\d+", name)]
    default = root.real("/usr/bin/g++").rpartition("-")[2]
    compilers = (packaged_gcc(version) for version in found if version)
    return tuple(sorted(compilers, key=lambda gcc: (str(gcc.major) != default, -gcc.major)))


def _python(root: Root, packages: dict[str, str]) -> str | None:
    found = re.search(r"python(3\.\d+)$", root.real("/usr/bin/python3"))
    found = found or re.match(r"(3\.\d+)", packages.get("python3", ""))
    return found[1] if found else None


def _distributions(root: Root, python: str | None) -> dict[str, str]:
    found = {}
    homes = root.find("/home", "*")
    # Of several users, nothing tells whose packages count.
    user_sites = [f"{home}/.local/lib/python{python}/site-packages" for home in homes] if len(homes) == 1 else []
    for folder in ("/usr/lib/python3/dist-packages", f"/usr/local/lib/python{python}/dist-packages", *user_sites):
        for name, version in re.findall(r"/([^/\n]+?)-(\d[^/\n-]*)\.\w+-info", "\n".join(root.find(folder, "*-info"))):
            if canonicalize_name(name) in WATCHED_DISTRIBUTIONS:
                found[str(canonicalize_name(name))] = version
    return found
