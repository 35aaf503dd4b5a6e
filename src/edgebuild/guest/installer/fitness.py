"""Is this the kind of device that a manifest is for? Only files are read, and nothing is changed."""

import os
import platform
import re
import sys
from pathlib import Path
from typing import Any, Dict, Iterator, List

_LIBRARY_FOLDERS = ("usr/local/cuda*/lib64", "usr/lib/*-linux-gnu")


def own_python() -> str:
    return "{}.{}".format(*sys.version_info)


def own_glibc() -> str:
    return (os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2]


def misfits(needs: Dict[str, Any], top: Path) -> Iterator[str]:
    """Each need that the system under `top` does not meet. An empty need is met by all."""
    if needs["arch"] != platform.machine():
        yield f"It is for {needs['arch']}, and this is {platform.machine()}."
    if needs["python"] != own_python():
        yield f"It is for Python {needs['python']}, and {sys.executable} is {own_python()}."
    if _numbers(needs["glibc"]) > _numbers(own_glibc()):
        yield f"It is for glibc {needs['glibc']} or newer, and this is {own_glibc()}."
    l4t = _l4t(top)
    if needs["l4t"] and l4t not in needs["l4t"]:
        found = f"has L4T {l4t}" if l4t else "is no Jetson"
        yield f"It is for the JetPack with L4T {' or '.join(needs['l4t'])}, and this {found}."
    # A container hides the device tree.
    socs = re.findall(r"nvidia,(tegra\d+)", _text(top / "proc/device-tree/compatible"))
    if needs["soc"] and socs and needs["soc"] not in socs:
        yield f"It is for the GPU of a {needs['soc']}, and this is a {socs[0]}."
    for library in needs["libraries"]:
        if not any(any(top.glob(f"{folder}/{library}*")) for folder in _LIBRARY_FOLDERS):
            yield f"It needs {library}, which is not installed."


def _l4t(top: Path) -> str:
    """Major and minor."""
    found = re.search(r"R(\d+) .*?REVISION: *(\d+)", _text(top / "etc/nv_tegra_release"))
    if not found:
        core_package = r"^Package: nvidia-l4t-core\n(?:.+\n)*?Version: (\d+)\.(\d+)"
        found = re.search(core_package, _text(top / "var/lib/dpkg/status"), re.MULTILINE)
    return f"{found[1]}.{found[2]}" if found else ""


def _numbers(version: str) -> List[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
