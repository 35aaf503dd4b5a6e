"""The folders that the loader must be told of, as a wheel, so that they are installed and undone with the rest."""

import hashlib
import zipfile
from collections.abc import Sequence

from edgebuild.binary.wheel import Wheel, read_wheel, record_hash
from edgebuild.system.cache import Cache, fingerprint
from edgebuild.system.files import replacing
from edgebuild.system.resources import guest_script
from edgebuild.targets import jetson
from edgebuild.targets.target import Target, Toolkit

_NAME = "edgebuild_loader_path"
_INFO = f"{_NAME}-1.dist-info"


def loader_folders(target: Target, toolkit: Toolkit | None) -> list[str]:
    """NVIDIA's packages register the default toolkit. One newer than JetPack's needs its own driver library too."""
    if toolkit is None:
        return []
    if jetson.is_cuda_upgrade(target, toolkit.version):
        return [f"{toolkit.home}/compat", f"{toolkit.home}/lib64"]
    is_registered = toolkit.version == target.cuda and toolkit.home.startswith("/usr/local/cuda")
    # A saved target has only a stand-in for a folder that could name its user.
    return [] if is_registered or not toolkit.home.startswith("/") else [f"{toolkit.home}/lib64"]


def loader_wheel(folders: Sequence[str], cache: Cache) -> Wheel:
    members = {
        f"{_NAME}.py": guest_script("loader_path.py").read_text(),
        f"{_NAME}.pth": f"import {_NAME}; {_NAME}.require({list(folders)!a})\n",
        f"{_INFO}/METADATA": f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: 1\n",
        f"{_INFO}/WHEEL": "Wheel-Version: 1.0\nGenerator: edgebuild\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    rows = [f"{name},{_digest(text)},{len(text.encode())}\n" for name, text in members.items()]
    members[f"{_INFO}/RECORD"] = "".join([*rows, f"{_INFO}/RECORD,,\n"])
    path = cache.folder("wheels") / f"loader-{fingerprint(members)}" / f"{_NAME}-1-py3-none-any.whl"
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, text in members.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return read_wheel(path)


def _digest(text: str) -> str:
    return record_hash(hashlib.sha256(text.encode()).hexdigest())
