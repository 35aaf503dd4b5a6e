"""Shipments of a few kilobytes, for tests of the installer's own steps. tests/system runs it with real genai."""

import hashlib
import io
import platform
import subprocess
import zipfile

import msgspec

from edgebuild.core.documents import to_json
from edgebuild.deploy import manifest
from edgebuild.deploy.bundle import write_bundle
from tests.support.parts import OWN_PYTHON, call, python
from tests.support.upstream import DATA

# Like the real worker, it answers only if the release's own package imports and its own model is there.
_WORKER = b"""
import json, sys, demo
request = json.load(sys.stdin)
text = open(request["model"] + "/answer").read()
if text == "garbage":
    print(json.dumps({"event": "wrong", "message": "It is garbage.", "fix": "Convert it again."}))
figures = dict(prompt_tokens=1, new_tokens=2, first_token_seconds=0.1, tokens_per_second=9.0, peak_memory_mb=1)
print(json.dumps({"event": "installed", "genai": demo.VERSION}))
print(json.dumps({"event": "loaded", "device": "cpu"}))
print(json.dumps({"event": "answer", "text": text, "complete": True, **figures}))
"""


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in members.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return content.getvalue()


def tiny_shipment(
    version="1", *, answer="right", members=None, files=None, cuda=False, self_test="model", applications=(), **needs
):
    """`members` are added to its wheel, and `files` to the release."""
    package = {"demo/__init__.py": f"VERSION = {version!r}\n", "demo/late.py": f"VERSION = {version!r}\n"}
    package |= {
        f"demo-{version}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: demo\nVersion: {version}\n",
        f"demo-{version}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"demo-{version}.dist-info/RECORD": "",
    }
    contents = {
        f"wheels/demo-{version}-py3-none-any.whl": zipped(package | (members or {})),
        "share/edgebuild/run_model.py": _WORKER,
        f"{self_test}/answer": answer.encode(),
        **(files or {}),
    }

    def trials(provider):
        return (manifest.PackedTrial("demo", {"model": self_test, "provider": provider, "prompts": ["?"]}, "^right$"),)

    described = manifest.Manifest(
        target="test",
        needs=manifest.Needs(**{"arch": platform.machine(), "python": OWN_PYTHON, **needs}),
        packages={"demo": version},
        applications=applications,
        unpacked_bytes=0,
        files=tuple(
            manifest.File(name, len(data), hashlib.sha256(data).hexdigest()) for name, data in contents.items()
        ),
        trials={"cpu": trials("cpu"), "cuda": trials("cuda") if cuda else ()},
    )
    return manifest.Shipment(described, lambda file: io.BytesIO(contents[file.path]))


def tiny_bundle(path, *args, **options):
    write_bundle(path, tiny_shipment(*args, **options))
    return path


def rezip(bundle, change):
    """The bundle with its members changed, and each one's CRC right."""
    content = bundle.read_bytes()
    with zipfile.ZipFile(bundle) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    bundle.write_bytes(content[: content.index(b"PK\3\4")] + zipped(members))


def install_as_46f725f(shipment, venv, *flags):
    """With the installer of a bundle that that commit wrote."""
    bundle = venv.with_name("earlier.bundle")
    write_bundle(bundle, shipment)
    earlier_format = to_json(msgspec.structs.replace(shipment.manifest, format=2, private=msgspec.UNSET))
    with zipfile.ZipFile(DATA / "formats/bundle-2-46f725f.bundle") as sample:
        earlier = {"install.py": sample.read("install.py"), "manifest.json": earlier_format}
    rezip(bundle, lambda members: members.update(earlier))
    call("sh", bundle, "--venv", venv, *flags, env={"PYTHON": str(python())})


def in_use(venv):
    """The version that a program of the user's gets, which must be the same in all of its files."""
    code = "import demo.late; print(demo.VERSION, demo.late.VERSION)"
    words = subprocess.run([venv / "bin/python", "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert len(set(words)) == 1, words
    return words[0]
