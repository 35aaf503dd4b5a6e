"""`publish`: its index as pip, uv, edgebuild and a browser see it."""

import contextlib
import html
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import pytest
from installer.sources import WheelFile

from edgebuild import api
from edgebuild.core import receipts
from edgebuild.core.cache import Cache
from edgebuild.core.files import sha256_of
from edgebuild.core.receipts import RECEIPT
from edgebuild.deploy.publishing.catalogue import load_catalogue
from edgebuild.plan.facts.ready import DeviceStack, Indexes, ShippingPlan
from edgebuild.plan.facts.shipping import plan_shipment
from edgebuild.plan.options import ContentOptions
from edgebuild.targets.binary.wheel import read_wheel
from edgebuild.targets.named import named_target
from edgebuild.wheels.wheelhouse import Wheelhouse
from tests.support import indexes, jetson_wheels, parts, upstream
from tests.support.binaries import pack
from tests.support.builds import member, ort_wheel, snapshot
from tests.support.cli import EDGEBUILD, edgebuild
from tests.support.models import edit_json, failure_of
from tests.support.parts import call, make_venv
from tests.support.upstream import DATA
from tests.support.wheels import pure_wheel

PROJECT = Path(__file__).parents[2]
NATIVE_TAG = f"py3-none-linux_{os.uname().machine}"
# Ends edgebuild with SIGKILL just before it gives a file of the index its name for the N-th time.
_DYING = """
import os, runpy, sys
left = [int(sys.argv.pop(1))]
def count(event, arguments):
    if event == "os.rename" and "/site/" in str(arguments[1]):
        left[0] -= 1
        if not left[0]:
            os.kill(os.getpid(), 9)
sys.addaudithook(count)
runpy.run_module("edgebuild", run_name="__main__")
"""


@pytest.fixture
def public(tmp_path, monkeypatch):
    """Stands in for PyPI, in pip's settings."""
    (tmp_path / "public").mkdir()
    indexes.forget_pip_settings(monkeypatch)
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "public").as_uri())
    monkeypatch.setenv("EDGEBUILD_PUBLIC_INDEX", (tmp_path / "public").as_uri())
    return tmp_path / "public"


def compiled(version="1.0", *, content="ours", name="fast", metadata="", folder="built"):
    Path(folder).mkdir(exist_ok=True)
    members = {f"{name}.py": f"ORIGIN = {content!r}".encode(), f"{name}-{version}.data/data/share/note": b"text"}
    members[f"{name}-{version}.dist-info/RECORD"] = b""
    metadata = f"Metadata-Version: 2.1\n{metadata}"
    return pack(Path(folder).absolute(), members, name=name, version=version, tag=NATIVE_TAG, metadata=metadata)


def publish(*wheels, **options):
    options.setdefault("python", None if "target" in options else parts.python())
    defaults = {"output": "site", "public_index": os.environ["EDGEBUILD_PUBLIC_INDEX"]}
    return api.publish(api.PublishOptions(wheel=wheels, **defaults | options))


def codes_of(*wheels, **options):
    with api.listening(api.Recorder()) as heard:
        publish(*wheels, **options)
    return [finding.code for finding in heard.findings]


def pins(result):
    return re.findall(r"(?m)^(\S+==\S+)", result.requirements.read_text())


def offered(result):
    wheelhouse = Wheelhouse.of(api.doctor(python=parts.python()).target, Cache.default())
    return [file.version for file in wheelhouse.listing("fast", str(result.index))]


def mentions(text):
    return [path.name for path in Path("site").rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def with_record(wheel, **fields):
    record = json.loads((DATA / "formats/record-2.json").read_text()) | {"sha256": sha256_of(wheel), **fields}
    record["spec"]["toolchain"]["toolkit"] = None
    record["spec"]["user_defines"] = {"LICENSE_KEY": "k-123456"}
    wheel.with_suffix(".build.json").write_text(json.dumps(record))
    return wheel


def sample_site():
    """46f725f wrote it: two indexes, each given app 1.10 and then 1.9, the latter with its build record."""
    with tarfile.open(DATA / "formats/site-1.tar.gz") as archive:
        archive.extractall("site", filter="data")


def linked_files(top):
    """Each wheel that a project's page links to, checked against the page's hashes."""
    found = {}
    for page in top.glob("*/*/index.html"):
        for digest, metadata, name in re.findall(
            r'#sha256=(\w+)" data-core-metadata="sha256=(\w+)".*>(.+)</a>', page.read_text()
        ):
            assert (sha256_of(page.parent / name), sha256_of(page.parent / f"{name}.metadata")) == (digest, metadata)
            found[name] = digest
    return found


def install_with(installer, venv, *arguments):
    if installer == "pip":
        argv = [sys.executable, "-m", "pip", "--python", venv, "install", "--no-cache-dir"]
    else:
        argv = [sys.executable, "-m", "uv", "pip", "install", "--no-config", "--no-cache", "--python", venv]
    return subprocess.run([*argv, *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_installer_takes_the_published_wheels_and_never_the_public_one(installer, public, tmp_path):
    indexes.publish(public, "base", "1.0")
    (public / "fast").mkdir()
    for version in ("1.0", "1.0+cpu", "9.0"):
        indexes.link(compiled(version, content="theirs", folder=public / "fast"))
    result = publish(compiled(metadata="Requires-Dist: base\nRequires-Python: >=3.8,<4\n"))
    python = make_venv(tmp_path / "venv")

    with indexes.serving(tmp_path / "site") as site, indexes.serving(public) as pypi:
        index = f"{site.url}/{result.index.name}/"
        only_public = install_with(installer, python, "--index-url", pypi.url, "-r", result.requirements)
        assert (only_public.returncode != 0, "hash" in only_public.stderr.lower()) == (True, True)
        done = install_with(installer, python, "--index-url", index, "-r", f"{index}requirements.txt")
        assert done.returncode == 0, done.stderr
        assert (
            install_with(installer, make_venv(tmp_path / "dry"), "--dry-run", "--index-url", index, "fast").returncode
            == 0
        )
        assert any(path.endswith(".whl.metadata") for path, _ in site.requests)
    code = "import fast, importlib.metadata as m; print(fast.ORIGIN, m.version('fast'), m.version('base'))"
    assert call(python, "-c", code).split() == ["ours", "1.0+cpu", "1.0"]
    assert (tmp_path / "venv/share/note").read_text() == "text"

    other = make_venv(tmp_path / "other")
    assert install_with(installer, other, "--index-url", result.index.as_uri(), "fast==1.0+cpu").returncode == 0


def test_a_labelled_wheel_is_whole_by_its_own_record(public):
    [wheel] = publish(compiled()).wheels
    with WheelFile.open(wheel.path) as source:
        source.validate_record()
        assert (source.version, source.dist_info_dir) == ("1.0+cpu", "fast-1.0+cpu.dist-info")


def test_each_gpu_has_its_own_index_and_the_planner_finds_it(public, tmp_path):
    for target, code in (("orin-jp6.2", "sm_87"), ("thor-jp7.0", "sm_110")):
        ort = jetson_wheels.onnxruntime(tmp_path / target, "1.23.0", code=code)
        genai = jetson_wheels.genai(tmp_path / target, "0.15.2", code=code)
        run = edgebuild("publish", "--target", target, "--wheel", ort, "--wheel", genai, "--output", "site")
        assert "index-incomplete" in run.codes  # this public index has none of what `setup` installs
    assert run.json["index"] == str(tmp_path / "site/jp7.0-cu130-sm110")
    assert [wheel["version"] for wheel in run.json["wheels"]] == ["1.23.0+cu130.sm110", "0.15.2+cu130.sm110"]

    with indexes.serving(tmp_path / "site", login="me:secret") as site:
        address = site.url.replace("//", "//me:secret@")
        plan = edgebuild("setup", "--target", "orin-jp6.1", "--no-model", "--index", address).json["plan"]
    assert (plan["genai"], plan["onnxruntime"], plan["specs"]) == ("0.15.2+cu126.sm87", "1.23.0+cu126.sm87", [])
    assert {download["index"] for download in plan["downloads"]} == {f"{site.url}/jp6.2-cu126-sm87"}


def test_an_extension_of_torch_is_published_without_the_public_torch(public):
    indexes.publish(public, "torch", "2.6.0")
    run = publish(compiled(metadata="Requires-Dist: torch==2.6.0\n"))
    assert (run.current, run.complete) == ({"fast": "1.0+cpu"}, True)
    assert not list(run.index.rglob("torch*"))


def test_a_published_file_is_never_replaced(public, tmp_path):
    first = publish(compiled(), pure_wheel(tmp_path, "app", "1", {"app.py": "1"}))
    before = linked_files(tmp_path / "site")
    assert [wheel.added for wheel in publish(compiled(), first.wheels[1].path).wheels] == [False, False]

    assert [wheel.version for wheel in publish(compiled(content="patched")).wheels] == ["1.0+cpu.2"]
    assert failure_of(publish, pure_wheel(tmp_path, "app", "1", {"app.py": "2"})) == (3, "already-published")
    assert before.items() < linked_files(tmp_path / "site").items()
    assert pins(first) == ["app==1", "fast==1.0+cpu.2"]


def test_a_pure_wheel_that_differs_only_in_its_dates_is_there_already(public, tmp_path):
    wheel = pure_wheel(tmp_path, "app", "1", {"app.py": "1"})
    publish(wheel)
    with zipfile.ZipFile(wheel) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name, (2001, 1, 1, 0, 0, 0)), content)
    assert [entry.added for entry in publish(wheel).wheels] == [False]


@pytest.mark.parametrize("commands", [[("1.10", "1.9")], [("1.9", "1.10")], [("1.10",), ("1.9",)]], ids=str)
def test_the_highest_version_is_current_and_a_rerun_changes_nothing(commands, public, tmp_path):
    commands = [[compiled(version) for version in versions] for versions in commands]
    for wheels in commands:
        result = publish(*wheels)
    assert (pins(result), offered(result)) == (["fast==1.10+cpu"], ["1.10+cpu", "1.9+cpu"])
    before = snapshot(tmp_path / "site")
    for wheels in commands:
        assert codes_of(*wheels) == ([] if any("1.10" in wheel.name for wheel in wheels) else ["published-earlier"])
        assert snapshot(tmp_path / "site") == before


def test_the_later_of_two_builds_is_current_in_either_order(public):
    first, second = (compiled(content=text, folder=text) for text in "ba")
    os.utime(first, (1, 1))
    for site, wheels in {"one": (first, second), "two": (second, first)}.items():
        result = publish(*wheels, output=site)
        assert b"ORIGIN = 'a'" in member(result.index / "fast" / result.wheels[-1].path.name, "fast.py")
        assert pins(result) == [f"fast=={result.wheels[-1].version}"]


def test_going_back_is_asked_for_by_name_and_lasts(public, tmp_path):
    wheels = compiled("1.0"), compiled("2.0")
    publish(*wheels)
    for _ in range(2):
        result = publish(current="Fast==1.0")
        assert (pins(result), offered(result), result.current) == (["fast==1.0+cpu"], ["1.0+cpu"], {"fast": "1.0+cpu"})
    assert (pins(publish(*wheels)), len(linked_files(tmp_path / "site"))) == (["fast==1.0+cpu"], 2)
    assert pins(publish(compiled("1.1"))) == ["fast==1.1+cpu"]
    assert offered(publish(current="fast==2.0")) == ["2.0+cpu", "1.1+cpu", "1.0+cpu"]
    assert failure_of(publish, current="fast==3") == (2, "not-published")
    assert failure_of(publish, current="fast") == (2, "flag-invalid")
    assert failure_of(publish, current=("fast==1.0", "Fast==2.0")) == (2, "flag-invalid")


def test_an_own_build_is_taken_in_place_of_a_higher_copy(public, tmp_path):
    indexes.publish(public, "fast", "3")
    publish(pure_wheel(tmp_path, "app", "1", {}, ["fast"]))
    result = publish(compiled("2.0"))
    assert (pins(result), offered(result)) == (["app==1", "fast==2.0+cpu"], ["2.0+cpu"])


def test_a_requirement_by_address_is_named_and_its_login_is_never_published(public, tmp_path):
    def app(version, address):
        return pure_wheel(tmp_path, "app", version, {}, [f"lib @ {address}"])

    lib = pure_wheel(tmp_path, "lib", "1", {})
    assert failure_of(publish, lib, app("1", "git+https://me:t0ken@127.0.0.1/lib")) == (3, "package-private")
    assert codes_of(lib, app("2", "git+ssh://git@127.0.0.1/lib")) == ["index-incomplete"]
    assert (publish(lib).complete, mentions("t0ken")) == (False, [])


@pytest.mark.parametrize("over_http", [False, True])
def test_a_device_gets_the_current_dependency_of_a_site_whatever_the_cache_and_pypi_hold(over_http, public, tmp_path):
    target, app = named_target("orin-jp6.2"), read_wheel(pure_wheel(tmp_path, "app", "1", {}, ["core"]))
    packages = {"onnxruntime-gpu": "1.23.0", "onnxruntime-genai-cuda": "0.11.2"}
    stack = DeviceStack(packages, dict.fromkeys(packages, ()))
    indexes.publish(public, "core", "9")
    assert [wheel.version for wheel in Wheelhouse.of(target, Cache.default()).dependencies([app], [], {})] == ["9"]

    with indexes.serving(tmp_path / "site") as served:

        def shipped_after(**options):
            publish(*options.pop("wheels", ()), target=target.name, **options)
            chosen = ContentOptions(wheel=(app.path,), index=served.url if over_http else "site")
            ready = plan_shipment(target, chosen, Cache.default(), stack=stack)
            assert ready.kept == stack
            return [wheel.version for wheel in ready.wheelhouse(target, Cache.default()).dependencies([app], [], {})]

        assert shipped_after(wheels=[pure_wheel(tmp_path, "core", "1", {})]) == ["1"]
        assert shipped_after(wheels=[pure_wheel(tmp_path, "core", "2", {})]) == ["2"]
        assert shipped_after(current="core==1") == ["1"]
        assert shipped_after(wheels=[pure_wheel(tmp_path, "core", "3rc1", {})]) == ["1"]
        assert shipped_after(current="core==3rc1") == ["3rc1"]
        index = Indexes(served.url if over_http else "site").for_target(target, Cache.default())
    assert Wheelhouse.of(target, Cache.default(offline=True), also=index).own_index.current("core") == "3rc1"
    assert Wheelhouse.of(target, Cache.default()).listing("core", "site") == []


def test_a_version_means_one_wheel(public, tmp_path):
    publish(*(pure_wheel(tmp_path, "fast", version, {}) for version in ("1.1", "1.1+cu126")))
    assert pins(publish(current="fast==1.1")) == ["fast==1.1"]
    changed = pure_wheel(tmp_path, "fast", "1.1", {"fast.py": ""}).rename("fast-1.1-py2.py3-none-any.whl")
    assert failure_of(publish, changed.absolute()) == (3, "already-published")


def test_another_index_of_the_site_that_offers_another_version_is_named(public, tmp_path):
    first, second = (pure_wheel(tmp_path, "app", version, {}) for version in "12")
    publish(first, target="orin-jp6.2")
    assert codes_of(first) == []
    assert codes_of(second) == ["versions-differ"]
    assert codes_of(second, target="orin-jp6.2") == []
    assert codes_of(current="app==1") == ["versions-differ"]


def test_a_python_that_keeps_another_version_of_a_copied_dependency_is_named(public, tmp_path):
    pure_wheel(public, "base", "1", {})
    app = pure_wheel(tmp_path, "app", "1", {}, ["base"])
    for python in ("3.10", "3.11"):
        publish(app, python=parts.python(python))
    newer = compiled("2", name="base", metadata="Requires-Python: >=3.11\n")
    assert (codes_of(newer), by_python()) == (["versions-differ"], ["app-1 base-1", "app-1 base-2+cpu"])


def by_python():
    catalogue = load_catalogue(next(Path("site").glob("*/catalogue.json")))
    files = [(*each.wheels, *each.dependencies) for _, each in sorted(catalogue.current.items())]
    return [" ".join(name.partition("-py3")[0] for name in names) for names in files]


def test_every_python_of_an_index_gets_the_highest_version_that_it_can_install(public, tmp_path):
    older, newer = parts.python("3.10"), parts.python("3.11")
    pure_wheel(public, "base", "1", {})
    first = pure_wheel(tmp_path, "app", "1", {})
    publish(pure_wheel(tmp_path, "app", "2", {}), pure_wheel(tmp_path, "tool", "1", {}), python=newer)
    publish(first, python=older)
    assert by_python() == ["app-2", "app-2 tool-1"]
    publish(pure_wheel(tmp_path, "app", "3", {}, ["base; python_version < '3.11'"]), python=newer)
    assert by_python() == ["app-3 base-1", "app-3 tool-1"]
    publish(compiled("4", name="app", metadata="Requires-Python: >=3.11\n"), python=newer)
    assert by_python() == ["app-3 base-1", "app-4+cpu tool-1"]
    publish(pure_wheel(tmp_path, "app", "5rc1", {}), current="app==5rc1", python=newer)
    assert by_python() == ["app-5rc1", "app-5rc1 tool-1"]
    assert (codes_of(current="app==1", python=older), by_python()) == ([], ["app-1", "app-1 tool-1"])


@pytest.mark.parametrize(("current", "expected"), [((), "app-2 lib-2"), ("lib==1", "app-2 lib-1")])
def test_another_python_gets_the_users_library_that_a_new_version_needs(current, expected, public, tmp_path):
    first = pure_wheel(tmp_path, "app", "1", {})
    publish(first, python=parts.python("3.10"))
    publish(first, pure_wheel(tmp_path, "lib", "1", {}))
    later = pure_wheel(tmp_path, "app", "2", {}, ["lib"]), pure_wheel(tmp_path, "lib", "2", {})
    assert (codes_of(*later, current=current), by_python()) == ([], [expected] * 2)


def test_another_python_gets_no_public_namesake_of_a_new_library_that_it_cannot_install(public, tmp_path):
    pure_wheel(public, "lib", "9", {})
    publish(pure_wheel(tmp_path, "app", "1", {}), python=parts.python("3.10"))
    lib = compiled("1", name="lib", metadata="Requires-Python: >=3.11\n")
    assert codes_of(pure_wheel(tmp_path, "app", "2", {}, ["lib"]), lib) == ["index-incomplete", "versions-differ"]
    assert by_python() == ["app-1", "app-2 lib-1+cpu"]


def test_a_version_is_withdrawn_for_each_python_that_has_a_wheel_of_its_own(public, tmp_path):
    def release(version, python):
        members = {"app.py": b"", f"app-{version}.dist-info/RECORD": b""}
        tag = f"cp{python.replace('.', '')}-none-any"
        wheel = pack(tmp_path, members, name="app", version=version, tag=tag, metadata="Metadata-Version: 2.1\n")
        return codes_of(wheel, python=parts.python(python))

    def versions():
        return [name.split("-")[1] for name in by_python()]

    codes = [release(version, python) for version in "12" for python in ("3.10", "3.11")]
    assert codes == [[], [], ["versions-differ"], []]
    assert (codes_of(current="app==1"), versions()) == ([], ["1", "1"])
    assert (codes_of(current="app==2"), versions()) == ([], ["2", "2"])
    release("3", "3.10")
    codes_of(current="app==2", python=parts.python("3.10"))
    assert (release("3", "3.11"), versions()) == (["versions-differ"], ["2", "3"])


def test_a_rebuild_is_withdrawn_for_each_python_and_one_without_that_build_is_named(public, tmp_path):
    def build(content, python):
        members = {"app.py": content.encode(), "app-1.dist-info/RECORD": b""}
        tag = f"cp{python.replace('.', '')}-none-linux_{os.uname().machine}"
        wheel = pack(tmp_path, members, name="app", version="1", tag=tag, metadata="Metadata-Version: 2.1\n")
        publish(wheel, python=parts.python(python))

    def versions():
        return [name.split("-")[1] for name in by_python()]

    for content, python in (("good", "3.10"), ("good", "3.11"), ("bad", "3.10"), ("bad", "3.11"), ("new", "3.11")):
        build(content, python)
    assert (codes_of(current="app==1+cpu"), versions()) == ([], ["1+cpu"] * 2)
    assert (codes_of(current="app==1+cpu.3"), versions()) == (["versions-differ"], ["1+cpu", "1+cpu.3"])


def test_going_back_from_another_python_changes_only_that_version(public, tmp_path):
    wheels = [pure_wheel(tmp_path, name, version, {}) for name, version in (("app", "1"), ("app", "2"), ("tool", "1"))]
    publish(*wheels, python=parts.python("3.10"))
    result = publish(current="app==1")
    assert (by_python(), "python_version" in result.requirements.read_text()) == (["app-1 tool-1"], False)


def test_a_python_that_cannot_go_back_is_named_and_gets_the_next_version(public, tmp_path):
    second = pure_wheel(tmp_path, "app", "2", {})
    publish(compiled("1", name="app", metadata="Requires-Python: >=3.11\n"), second)
    publish(second, python=parts.python("3.10"))
    assert failure_of(publish, current="app==1", python=parts.python("3.10")) == (2, "not-published")
    assert (codes_of(current="app==1"), by_python()) == (
        ["yanked-still-current", "versions-differ"],
        ["app-2", "app-1+cpu"],
    )
    assert (codes_of(pure_wheel(tmp_path, "app", "3", {})), by_python()) == ([], ["app-3"] * 2)


@pytest.mark.parametrize("source", ["PIP_EXTRA_INDEX_URL", "PIP_INDEX_URL", "PIP_FIND_LINKS"])
def test_a_package_that_is_not_public_is_copied_only_if_it_is_named(source, public, tmp_path, monkeypatch):
    for name in ("base", "secret"):  # the public one of that name is another file
        indexes.publish(public, name, "1.0")
    secret = indexes.publish(tmp_path / "private", "secret", "2.0", ["base"])
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", public.as_uri())
    monkeypatch.setenv(source, (secret.parent if "LINKS" in source else tmp_path / "private").as_uri())
    app = compiled(metadata="Requires-Dist: secret\n")
    assert codes_of(app) == ["package-private"]
    result = publish(app)
    assert (pins(result), result.complete, mentions("secret-2.0")) == (["base==1.0", "fast==1.0+cpu"], False, [])
    result = publish(secret)
    assert (pins(result), result.complete) == (["base==1.0", "fast==1.0+cpu", "secret==2.0"], True)


def test_the_public_index_learns_no_private_name(public, tmp_path, monkeypatch):
    mirror, dist = tmp_path / "mirror", tmp_path / "dist/orin-jp6.2"
    indexes.publish(public, "numpy", "1.0", ["base"])
    indexes.publish(public, "base", "1.0")
    shutil.copytree(public, mirror)
    indexes.publish(mirror, "secret", "1.0", ["numpy"])
    monkeypatch.setenv("PIP_INDEX_URL", mirror.as_uri())
    dist.mkdir(parents=True)
    with_record(pure_wheel(dist, "app", "1", {}, ["secret"]))
    pure_wheel(dist, "vendors", "1", {})
    with indexes.serving(public) as pypi:
        result = publish(target="orin-jp6.2", public_index=pypi.url)
    assert {path.strip("/") for path, _ in pypi.requests} == {"numpy", "base"}
    assert pins(result) == ["app==1", "base==1.0", "numpy==1.0"]


def test_damage_in_any_index_of_the_site_is_found_and_each_can_be_mended(public, tmp_path):
    wheel = pure_wheel(tmp_path, "app", "1", {})
    orin, thor = (publish(wheel, target=target).wheels[0].path for target in ("orin-jp6.2", "thor-jp7.0"))
    orin.unlink()
    thor.unlink()
    with pytest.raises(api.InputError) as caught:
        publish(wheel, target="orin-jp6.2")
    assert caught.value.findings[0].message.splitlines()[1:] == [str(thor)]
    publish(wheel, target="thor-jp7.0")
    assert (orin.exists(), thor.exists()) == (True, True)


def test_nothing_is_copied_while_the_public_index_cannot_be_asked(public, tmp_path):
    indexes.publish(public, "base", "1.0")
    assert codes_of(compiled(metadata="Requires-Dist: base\n"), public_index="absent") == ["index-incomplete"]
    assert [name.partition("-")[0] for name in linked_files(tmp_path / "site")] == ["fast"]


@pytest.mark.parametrize("is_public", [False, True])
def test_the_onnxruntime_that_was_built_against_comes_along_only_if_it_is_public(is_public, public, tmp_path):
    ort = indexes.publish(public if is_public else tmp_path / "vendor", "onnxruntime", "1.23.0")
    runtime = {"kind": "wheel", "name": "onnxruntime", "version": "1.23.0", "path": str(ort)}
    assert ("package-private" in codes_of(with_record(compiled(), runtime=runtime))) != is_public
    assert (ort.name in linked_files(tmp_path / "site")) == is_public


def test_of_dist_only_what_was_built_or_is_public_is_published(public, tmp_path):
    dist = tmp_path / "dist/orin-jp6.2"
    dist.mkdir(parents=True)
    pure_wheel(dist, "onnxruntime-gpu", "1.23.0", {})
    assert failure_of(publish, target="orin-jp6.2") == (2, "wheel-not-built")
    with_record(pure_wheel(dist, "built", "1", {}))
    with_record(pure_wheel(dist, "replaced", "1", {}), sha256="0" * 64)
    shutil.copy(indexes.publish(public, "base", "1.0"), dist)
    assert codes_of(target="orin-jp6.2") == ["record-stale", "package-private", "package-private"]
    assert sorted(name.partition("-")[0] for name in linked_files(tmp_path / "site")) == ["base", "built"]


def test_a_pre_release_is_current_only_alone_or_by_name(public):
    final, first, second = (compiled(version) for version in ("1.1", "2.0rc1", "2.0rc2"))
    assert [pins(publish(wheel)) for wheel in (first, second)] == [["fast==2.0rc1+cpu"], ["fast==2.0rc2+cpu"]]
    assert pins(publish(final)) == pins(publish(compiled("2.0.dev1"))) == ["fast==1.1+cpu"]
    assert pins(publish(current="fast==2.0rc1")) == pins(publish(final, first)) == ["fast==2.0rc1+cpu"]
    assert pins(publish(compiled("1.2"))) == ["fast==1.2+cpu"]


@pytest.mark.parametrize("lost", ["fast/*.whl", "fast/*.metadata", "fast/*.json", "base/*.whl", "*/*"])
def test_missing_files_are_restored(lost, public):
    indexes.publish(public, "base", "1.0")
    wheel = with_record(compiled(metadata="Requires-Dist: base\n"))
    index = publish(wheel).index
    before = {path: path.read_bytes() for path in index.glob(lost)}
    for path in before:
        path.unlink()
    assert codes_of(wheel) == []
    assert {path: path.read_bytes() for path in index.glob(lost)} == before != {}


def test_a_file_that_changed_or_cannot_be_restored_is_named(public, tmp_path, monkeypatch):
    indexes.publish(public, "base", "1.0")
    result = publish(compiled(metadata="Requires-Dist: base\n"), compiled("0.9"))
    [base], [old] = result.index.glob("base/*.whl"), result.index.glob("fast/fast-0.9*.whl")
    with monkeypatch.context() as patch:  # an untouched wheel is not read again
        patch.setattr(receipts, "sha256_of", lambda path: path.suffix != ".whl" and sha256_of(path))
        publish(current="fast==1.0")
    base.write_bytes(base.read_bytes()[::-1])
    old.unlink()
    with pytest.raises(api.InputError) as caught:
        publish(current="fast==1.0")
    assert caught.value.findings[0].message.splitlines()[1:] == [str(old), str(base)]

    base.unlink()
    edit_json(result.index / "catalogue.json", lambda catalogue: catalogue["entries"].pop(1))
    assert (codes_of(current="fast==1.0"), len(linked_files(tmp_path / "site"))) == ([], 2)


def test_a_published_record_has_no_definition_and_no_folder(public):
    [wheel] = publish(with_record(compiled())).wheels
    record = json.loads(wheel.path.with_suffix(".build.json").read_text())
    assert (record["sha256"], record["spec"]["toolchain"]["gcc"]) == (wheel.sha256, {"version": "12.2.0"})
    assert [name for text in ("k-123456", "LICENSE_KEY", "/home/user", "/usr/bin") for name in mentions(text)] == []


@pytest.mark.parametrize("wrote_it", ["this release", "46f725f", "nobody"])
@pytest.mark.parametrize("name", ["../index.html", "index.html", "requirements.txt", "app/index.html", "app/NEW"])
def test_a_file_of_the_users_in_the_site_stops_publishing_before_any_change(name, wrote_it, public, tmp_path):
    old, new = (pure_wheel(tmp_path, "app", version, {}) for version in "12")
    if wrote_it == "this release":
        publish(old, target="orin-jp6.2")
    elif wrote_it == "46f725f":
        sample_site()
    mine = Path(os.path.normpath(f"site/jp6.2-cu126-sm87/{name.replace('NEW', new.name)}"))
    upstream.write_files(tmp_path, {str(mine): (mine.read_text() if mine.exists() else "") + "# mine\n"})
    before = snapshot(tmp_path / "site", ignoring=[".edgebuild-lock"])
    assert failure_of(publish, new, target="orin-jp6.2") == (2, "output-in-use")
    assert snapshot(tmp_path / "site", ignoring=[".edgebuild-lock"]) == before
    mine.unlink()
    assert pins(publish(new, target="orin-jp6.2")) == ["app==2"]


def test_a_site_of_46f725f_carries_on_and_loses_its_secrets(public, tmp_path):
    sample_site()
    upstream.write_files(tmp_path / "site", {"shop/catalogue.json": "[]"})
    before, tool = linked_files(tmp_path / "site"), pure_wheel(tmp_path, "tool", "1", {})
    assert len(mentions("k-123456")) == 2
    assert (codes_of(tool, target="orin-jp6.2"), mentions("k-123456")) == (["record-was-public"], [])
    assert pins(publish(tool, target="thor-jp7.0")) == ["app==1.10", "base==1.0", "tool==1"]
    assert before.items() < linked_files(tmp_path / "site").items()

    Path("site", RECEIPT).unlink()  # as `cp -r site/*` loses it
    assert pins(publish(current="app==1.9", target="orin-jp6.2")) == ["app==1.9", "base==1.0", "tool==1"]


@pytest.mark.parametrize("requires", [[], ["absent"]])
def test_the_line_that_is_printed_for_another_package_installs_it(requires, public, tmp_path):
    wheel = pure_wheel(tmp_path, "app", "1", {"app.py": ""}, requires)
    said = edgebuild("publish", "--python", parts.python(), "--wheel", wheel, "--output", "my site", json=False).stdout
    assert "edgebuild setup" not in said + Path("my site/index.html").read_text()
    python = make_venv(tmp_path / "venv")
    done = install_with("pip", python, *shlex.split(re.search("pip install (.*)", said)[1]))
    assert done.returncode == 0, done.stderr
    call(python, "-c", "import app")


def test_a_full_disk_is_named_and_leaves_the_site_as_it_was(public, small_disk, tmp_path):
    publish(compiled(), output=small_disk)
    before = snapshot(small_disk)
    with pytest.raises(api.InputError) as caught:
        publish(pure_wheel(tmp_path, "large", "1", {"large.py": "#" * 41 * 2**20}), output=small_disk)
    [finding] = caught.value.findings
    assert (finding.message, "cache" in finding.fix.lower()) == (f"The disk of {small_disk} is full.", False)
    assert snapshot(small_disk) == before


def test_requirements_that_install_are_not_replaced_by_some_that_do_not(public, tmp_path):
    indexes.publish(public, "base", "1.0")
    requirements = publish(compiled(metadata="Requires-Dist: base\n")).requirements
    before = requirements.read_text()
    with api.listening(api.Recorder()) as heard:
        publish(compiled("2.0", metadata="Requires-Dist: absent\n"))
    assert ("index-incomplete" in [finding.code for finding in heard.findings], requirements.read_text()) == (
        True,
        before,
    )


def test_a_requirement_on_onnxruntime_holds_as_it_does_for_pip(public, tmp_path):
    def app(version, requirement):
        return pure_wheel(tmp_path, "app", version, {}, [requirement])

    assert not publish(app("1", "onnxruntime>=1.20")).complete
    assert publish(pure_wheel(tmp_path, "onnxruntime", "1.22.0", {})).complete
    assert codes_of(app("2", "onnxruntime>=1.23")) == ["index-incomplete"]
    assert pins(publish(app("1", "onnxruntime>=1.20"))) == ["app==1", "onnxruntime==1.22.0"]


def test_two_names_for_one_module_are_warned_of_until_one_is_retired(public, tmp_path):
    old, new = (pure_wheel(tmp_path, name, "1", {"app.py": f"# {name}"}) for name in ("old", "new"))
    assert (codes_of(old, new), codes_of(pure_wheel(tmp_path, "old", "2", {}))) == (["modules-shared"], [])


@pytest.mark.parametrize("over_http", [False, True])
def test_a_sites_own_package_never_comes_from_the_public_index_but_a_copy_does(over_http, public, tmp_path):
    indexes.publish(public, "base", "1")
    folder = publish(pure_wheel(tmp_path, "own", "1", {}, ["base"])).index
    for name in ("base", "own", "given"):
        indexes.publish(public, name, "9")
    with indexes.serving(folder) as served:
        wheelhouse = Wheelhouse.of(
            named_target("orin-jp6.2"), Cache.default(), also=served.url if over_http else str(folder)
        )
        assert [each.version for each in wheelhouse.choose([], ["own"], {})] == ["1", "1"]
        assert [each.version for each in wheelhouse.choose([], ["base>=2"], {})] == ["9"]
        for requirement in ("own>=2", "given"):
            with pytest.raises(api.DownloadError) as refusal:
                wheelhouse.choose([], [requirement], {}, private=["given"])
            assert "could be a stranger's" in refusal.value.findings[-1].message
    offline = Wheelhouse.of(named_target("orin-jp6.2"), Cache.default(offline=True), also=wheelhouse.own_index.address)
    assert [name for name in ("base", "own") if offline.own_index.is_private(name)] == ["own"]


@pytest.mark.parametrize("over_http", [False, True])
def test_a_library_that_the_site_has_only_for_another_machine_is_not_taken_from_pypi(over_http, public, tmp_path):
    indexes.publish(public, "own", "9")
    app = pure_wheel(tmp_path, "app", "1", {}, ["own"])
    publish(pure_wheel(tmp_path, "own", "1", {}))
    with indexes.serving(tmp_path / "site") as served:
        index = served.url if over_http else "site"
        assert failure_of(dependencies_for_orin, app, index) == (4, "wheel-unavailable")
        assert not publish(app, target="orin-jp6.2").complete
        assert failure_of(dependencies_for_orin, app, index) == (4, "wheel-unavailable")
        publish(pure_wheel(tmp_path, "own", "1", {}), target="orin-jp6.2")
        assert dependencies_for_orin(app, index) == ["1"]


def dependencies_for_orin(app, index):
    """With genai and ONNX Runtime settled, so that nothing else asks the index."""
    ready = ShippingPlan(
        plan=Mock(target=named_target("orin-jp6.2"), downloads=(), withheld=()),
        indexes=Indexes(index),
        force=False,
        given=[],
        model=None,
        kept=DeviceStack(),
    )
    wheelhouse = ready.wheelhouse(ready.plan.target, Cache.default())
    return [wheel.version for wheel in wheelhouse.dependencies([read_wheel(app)], [], {})]


def test_an_index_that_cannot_be_read_makes_no_name_public_but_its_last_answers_hold(public, tmp_path):
    for name in ("own", "other", "base"):
        indexes.publish(public, name, "9")
    indexes.publish(tmp_path / "index", "own", "1", ["base"])
    app, later = (pure_wheel(tmp_path, "app", version, {}, [name]) for version, name in [("1", "own"), ("2", "other")])
    with indexes.serving(tmp_path / "index") as served:
        assert failure_of(dependencies_for_orin, app, f"{served.url}/typo") == (4, "download-failed")
        served.login = "user:expired"
        assert failure_of(dependencies_for_orin, app, served.url) == (4, "download-refused")
        served.login = None
        assert dependencies_for_orin(app, served.url) == ["9", "1"]
        served.login = "user:expired"
        assert dependencies_for_orin(app, served.url) == ["9", "1"]
        assert failure_of(dependencies_for_orin, later, served.url) == (4, "download-refused")


@pytest.mark.parametrize(
    ("page", "is_an_index"),
    [
        ("<h1>Links for own</h1>", True),
        ('{"name": "own", "files": []}', True),
        ("<h1>Please sign in</h1>", False),
        ('<form action="/login?next=/own/"></form>', False),
    ],
)
def test_a_page_to_sign_in_does_not_pass_for_an_index_that_lacks_the_package(page, is_an_index, public, tmp_path):
    indexes.publish(public, "own", "9")
    app = pure_wheel(tmp_path, "app", "1", {}, ["own"])
    with indexes.serving(upstream.write_files(tmp_path / "index", {"own/index.html": page})) as served:
        if is_an_index:
            assert dependencies_for_orin(app, served.url) == ["9"]
        else:
            assert failure_of(dependencies_for_orin, app, served.url) == (4, "download-refused")


def test_an_address_that_is_nearly_that_of_an_index_is_refused(public, tmp_path):
    def is_real(address):
        index = Wheelhouse.of(named_target("orin-jp6.2"), Cache.default(), also=address).own_index
        with contextlib.suppress(api.DownloadError):
            index.require_real(["absent"])
            return True
        return False

    inner = publish(pure_wheel(tmp_path, "own", "1", {})).index.name
    indexes.publish(tmp_path / "simple", "own", "1")
    for name in ("flat", "empty"):
        (tmp_path / name).mkdir()
    pure_wheel(tmp_path / "flat", "own", "1", {})
    with indexes.serving(tmp_path) as served:
        right = ["site", "simple", "flat", *(f"{served.url}/{path}" for path in ("site", f"site/{inner}/", "simple"))]
        wrong = ["empty", *(f"{served.url}/{path}" for path in ("", "flat", "site/index.html", "simple/own"))]
        assert list(filter(is_real, [*right, *wrong])) == right


def test_going_back_to_a_version_that_another_wheel_rejects_changes_nothing(public, tmp_path):
    publish(compiled("1.0"), compiled("2.0"), compiled(name="app", metadata="Requires-Dist: fast>=2\n"))
    before = snapshot(tmp_path / "site")
    assert failure_of(publish, current="fast==1.0") == (3, "index-incomplete")
    assert snapshot(tmp_path / "site") == before
    assert failure_of(publish, current="fast==1.0", output="typo") == (2, "not-published")
    assert not (tmp_path / "typo").exists()


def test_an_address_with_no_index_is_an_error_and_not_a_long_build(tmp_path):
    with indexes.serving(tmp_path) as site:
        run = edgebuild("setup", "--target", "orin-jp6.2", "--no-model", "--index", f"{site.url}/typo/", expect=4)
    assert "There is no index at" in run.finding("download-failed")["message"]


def test_two_publishers_at_once_lose_nothing(public, tmp_path):
    def run(wheel):
        return edgebuild("publish", "--python", parts.python(), "--wheel", wheel, "--output", "site")

    with ThreadPoolExecutor() as pool:
        list(pool.map(run, [compiled(content=text, folder=text) for text in "abc"]))
    assert len(set(linked_files(tmp_path / "site").values())) == 3


def test_killed_at_each_step_the_index_is_whole_and_a_rerun_finishes(public, tmp_path):
    publish(compiled())
    shutil.move("site", "start")
    before, new = linked_files(tmp_path / "start"), compiled("2.0")
    flags = ["publish", "--python", parts.python(), "--wheel", new, "--output", "site"]
    for number in itertools.count(1):
        shutil.rmtree("site", ignore_errors=True)
        shutil.copytree("start", "site")
        ending = subprocess.run([sys.executable, "-c", _DYING, str(number), *flags], capture_output=True).returncode
        assert before.items() <= linked_files(tmp_path / "site").items()
        assert "fast==2.0+cpu" in publish(new).requirements.read_text()
        assert (len(linked_files(tmp_path / "site")), list(Path("site").rglob("*.draft"))) == (2, [])
        if ending == 0:
            break
    assert number > 5


def test_bad_wheels_and_folders_are_refused_and_nothing_is_written(public, tmp_path):
    foreign = jetson_wheels.genai(tmp_path / "other", "0.15.2", code="sm_110")
    assert failure_of(publish, foreign, target="orin-jp6.2") == (3, "wheel-gpu-code")
    damaged = pure_wheel(tmp_path, "app", "1", {"app.py": "sound"})
    damaged.write_bytes(damaged.read_bytes().replace(b"sound", b"wrong"))
    assert failure_of(publish, compiled(), damaged) == (2, "wheel-invalid")
    assert failure_of(publish) == (2, "wheel-not-built")
    assert failure_of(api.PublishOptions, output="s3://bucket/wheels") == (2, "flag-invalid")
    assert not Path("site").exists()

    upstream.write_files(tmp_path / "site", {"index.html": "my home page"})
    assert failure_of(publish, compiled()) == (2, "output-in-use")
    assert os.listdir("site") == ["index.html"]  # noqa: PTH208


def test_a_wheels_text_stays_text_in_every_page(public, tmp_path):
    hostile = '>=3.8"><script>alert(1)</script>'
    result = publish(with_record(compiled(metadata=f"Requires-Python: {hostile}\n"), tested=hostile))
    for page in (result.front_page, result.index / "fast/index.html"):
        assert ("<script>alert" in page.read_text(), hostile in html.unescape(page.read_text())) == (False, True)


def test_the_sample_catalogue_opens_whole():
    assert load_catalogue(DATA / "formats/catalogue-1.json").entries[0].version == "1.0+cpu"


def test_one_machine_builds_and_publishes_and_one_without_a_compiler_answers_from_that_index_alone(
    tmp_path, monkeypatch
):
    ort = ort_wheel("1.20.1")
    source = upstream.generate(tmp_path / "genai", "0.9.0", parts.wheel("onnxruntime-genai==0.9.0"))
    builder = ("--python", make_venv(tmp_path / "builder"))
    headers = ("--ort-headers", parts.ort_headers("1.20.1"))
    edgebuild(
        "build",
        *builder,
        "--cpu",
        "--source",
        source,
        "--ort",
        ort,
        *headers,
        *upstream.supplying_dependency(tmp_path / "gsl"),
    )
    index = Path(edgebuild("publish", *builder, "--output", "site").json["index"])
    page = (tmp_path / "site/index.html").read_text()
    assert "It passed the audit, and the smoke test of onnxruntime-genai 0.9.0, on the CPU only" in page
    [record] = index.glob("onnxruntime-genai/*.build.json")
    assert json.loads(record.read_text())["sha256"] == sha256_of(next(record.parent.glob("*.whl")))

    indexes.forget_pip_settings(monkeypatch)
    (tmp_path / "device/bin").mkdir(parents=True)
    bare = {"PATH": tmp_path / "device/bin", "PIP_INDEX_URL": "http://127.0.0.1:9/", "EDGEBUILD_CACHE": "device/cache"}
    flags = ("--python", parts.python(), "--cpu")
    with indexes.serving(tmp_path / "site") as site:
        run = edgebuild("setup", *flags, "--venv", "device/genai", "--index", f"{site.url}/{index.name}/", env=bare)
        made = edgebuild("bundle", *flags, "--index", site.url, env=bare, cwd=tmp_path / "device").json
    assert (run.json["results"][0]["text"], run.json["plan"]["specs"]) == ("mostly red", [])
    assert run.json["packages"]["onnxruntime-genai"] == made["packages"]["onnxruntime-genai"] == "0.9.0+cpu"
    assert "edgebuild-runtime" in run.json["packages"]

    down = edgebuild(
        "setup", *flags, "--venv", "other", "--index", site.url, env=bare | {"EDGEBUILD_CACHE": "new"}, expect=4
    )
    assert (down.codes, Path("other").exists()) == (["download-failed"], False)


def test_the_example_workflow_passes_actionlint_and_uses_real_flags():
    workflow = PROJECT / "docs/examples/publish.yml"
    call(parts.conda_program("actionlint"), workflow)
    for task, flags in re.findall(r"edgebuild (\w+) (--.*)", workflow.read_text()):
        assert set(re.findall(r"--[\w-]+", flags)) <= set(re.findall(r"--[\w-]+", call(*EDGEBUILD, task, "--help")))
