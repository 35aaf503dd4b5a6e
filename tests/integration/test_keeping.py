"""A deployment knows the application: it keeps it, tests it, and takes over an environment from `setup`."""

import contextlib
import json
import os
import shutil
import sqlite3
import struct
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from msgspec import structs

from edgebuild import api
from edgebuild.deploy.bundle import read_bundle, write_bundle
from edgebuild.deploy.client import Installer
from edgebuild.deploy.installer import service, writers
from edgebuild.deploy.installer.checks import check_command, modules_of
from edgebuild.deploy.installer.edits import LOOSE_FILE_LIMIT
from edgebuild.deploy.installer.install import Choices
from edgebuild.deploy.installer.model_folder import files_of
from edgebuild.deploy.installer.permissions import private_modes
from edgebuild.deploy.installer.release import Venv
from edgebuild.deploy.installer.rollback import Way
from edgebuild.deploy.kept import Kept
from edgebuild.deploy.manifest import Shipment
from edgebuild.plan.facts.ready import DeviceStack
from edgebuild.targets.binary.wheel import read_wheel
from edgebuild.wheels.builds import COMPANIONS, companions_note, identity_of
from edgebuild.wheels.companions import info_of
from edgebuild.wheels.resolver import Compatibility, ProjectVersion
from tests.support import parts
from tests.support.builds import is_running
from tests.support.cli import edgebuild
from tests.support.models import failure_of
from tests.support.parts import call
from tests.support.shipments import in_use, install_as_46f725f, tiny_shipment
from tests.support.upstream import DATA, write_files
from tests.support.wheels import pure_wheel

INSTALLER = Installer(str(parts.python()))
ANY = Compatibility("aarch64", "3.10", "2.35")
WEIGHTS, OTHER_WEIGHTS = b"1" * 2**21, b"2" * 2**21
EDITED = '{"model": {"type": "phi3v"}, "search": {"max_length": 900}}'


@pytest.fixture
def venv(tmp_path):
    return tmp_path / "my $(genai) 'env'"


def wheel(name, version="1", code="", requires=()):
    return pure_wheel(Path.cwd(), name, version, {f"{name}/__init__.py": f"VERSION = '{version}'\n{code}"}, requires)


def shipment(version="1", *, given=(), needed=(), model=None, weights=None):
    """The worker and the self-test, the `given` wheels, those that they need, and perhaps a model."""
    wheels = [*given, *needed]
    files = {f"wheels/{path.name}": path.read_bytes() for path in wheels}
    if model:
        files |= {"model/answer": model.encode(), "model/genai_config.json": b'{"model": {"type": "phi3v"}}'}
    if weights:
        files["model/weights"] = weights
    made = tiny_shipment(version, files=files, self_test="share/edgebuild/self-test")
    manifest = structs.replace(
        made.manifest,
        packages=made.manifest.packages | dict(path.name.split("-")[:2] for path in wheels),
        applications=tuple(path.name.partition("-")[0] for path in given),
        model="phi" if model else "",
    )
    return Shipment(manifest, made.read)


def deploy(made, venv, **choices):
    return INSTALLER.install(made, Choices(str(venv), **choices))


def versions(venv, *names):
    return call(venv / "bin/python", "-c", f"for name in {names}: print(__import__(name).VERSION)").split()


def test_the_model_and_the_application_stay_until_they_are_replaced(venv):
    app = wheel("app", code="import lib", requires=["lib"])
    deploy(shipment(given=[app], needed=[wheel("lib")], model="red"), venv)
    assert not deploy(shipment(), venv).changed

    second = deploy(shipment("2"), venv)
    assert (second.applications, second.model, second.changes) == (("app",), "phi", ("demo 1 becomes 2",))
    assert [answer.text for answer in second.results] == ["right", "red"]
    assert (versions(venv, "demo", "app", "lib"), second.sent_bytes < 2000) == (["2", "1", "1"], True)
    assert not deploy(shipment("2"), venv).changed

    third = deploy(shipment("2", given=[wheel("app", "2")], model="other"), venv)
    assert third.changes == ("app 1 becomes 2", "lib 1 is removed", "the model phi gets other files: answer")

    with api.listening(api.Recorder()) as heard:
        fresh = deploy(shipment("2"), venv, fresh=True)
    assert fresh.changes == ("app 2 is removed", "the model phi is removed")
    assert ([finding.code for finding in heard.findings], (venv / "model").exists()) == (["model-dropped"], False)
    assert INSTALLER.roll_back(str(venv)).changes == ("app 2 is added", "the model phi is added")


def test_the_changes_are_listed_before_the_switch(venv):
    class Watcher(api.Listener):
        def said(self, text):
            self.seen = text, in_use(venv)

    deploy(shipment("1"), venv)
    with api.listening(Watcher()) as watcher:
        deploy(shipment("2"), venv)
    assert watcher.seen == ("What changes:\n  demo 1 becomes 2", "1")


def test_a_kept_model_is_tested_on_the_new_release(venv):
    deploy(shipment(model="garbage"), venv)
    assert failure_of(deploy, shipment("2"), venv) == (7, "wrong-answer")
    assert in_use(venv) == "1"


def named(made):
    manifest = made.manifest
    packages = {name.replace("_", "-"): version for name, version in manifest.packages.items()}
    applications = tuple(name.replace("_", "-") for name in manifest.applications)
    return Shipment(structs.replace(manifest, packages=packages, applications=applications), made.read)


def test_genai_and_onnxruntime_stay_with_what_they_need_until_one_of_their_family_is_sent(venv):
    provider = {"onnxruntime/capi/libonnxruntime_providers_cuda.so": "ELF\0edgebuild-kernels head_sizes=64\0"}
    ort = pure_wheel(Path.cwd(), "onnxruntime_gpu", "1", provider, ["lib"])
    stack = [ort, wheel("onnxruntime_genai_cuda"), wheel("edgebuild_loader_path"), wheel("lib")]
    first = deploy(named(shipment(needed=stack)), venv)
    assert not deploy(shipment(), venv).changed
    assert deploy(shipment(given=[wheel("app")]), venv).packages == first.packages | {"app": "1"}
    there = INSTALLER.status(str(venv)).stack
    assert (there.packages["onnxruntime-gpu"], there.comments) == ("1", ("edgebuild-kernels head_sizes=64",))
    last = deploy(named(shipment(needed=[wheel("onnxruntime", "2"), wheel("onnxruntime_genai", "2")])), venv)
    assert last.packages == {"app": "1", "demo": "1", "onnxruntime": "2", "onnxruntime-genai": "2"}


def test_a_new_opencv_replaces_the_one_that_a_kept_application_brought(venv):
    def opencv(name, version):
        return pure_wheel(Path.cwd(), name, version, {"cv2/__init__.py": f"VERSION = '{version}'"})

    app = wheel("app", requires=["opencv-python"])
    deploy(named(shipment(given=[app], needed=[opencv("opencv-python", "5")])), venv)
    deploy(named(shipment(given=[opencv("opencv-contrib-python", "4")])), venv)
    deploy(shipment("2"), venv)
    assert versions(venv, "app", "cv2") == ["1", "4"]
    assert [info.name for info in venv.glob("lib/*/site-packages/opencv*")] == ["opencv_contrib_python-4.dist-info"]


def test_a_kept_plain_graph_is_not_given_to_genai(venv):
    made = tiny_shipment("1", files={"model/detector.onnx": b"graph"}, self_test="share/edgebuild/self-test")
    deploy(Shipment(structs.replace(made.manifest, model="detector.onnx"), made.read), venv)
    second = deploy(shipment("2"), venv)
    assert (second.model, [answer.text for answer in second.results]) == ("detector.onnx", ["right"])
    assert (venv / "model/detector.onnx").read_bytes() == b"graph"


@pytest.mark.parametrize("first", [deploy, install_as_46f725f])
def test_the_users_edits_are_kept_and_listed(first, venv):
    first(shipment(given=[wheel("app")], model="red"), venv)
    site = next(venv.glob("lib/*/site-packages")).relative_to(venv)
    mine = {
        "model/genai_config.json": EDITED,
        "model/notes.txt": "mine",
        f"{site}/app/__init__.py": "VERSION = 'fixed'",
    }
    write_files(venv, mine)
    (venv / site / "cv2").symlink_to("/usr/lib/python3/dist-packages/cv2")
    names = sorted([*mine, f"{site}/cv2"])
    assert list(INSTALLER.status(str(venv)).current.edits) == names
    assert not deploy(shipment(), venv).changed

    with api.listening(api.Recorder()) as heard:
        for made in (shipment("2"), shipment("3", model="red"), shipment("4")):
            assert deploy(made, venv).changes[1:] == (f"your files and edits are kept: {', '.join(names)}",)
            assert {name: (venv / name).read_text() for name in mine} == mine
    assert ((venv / site / "cv2").is_symlink(), heard.findings, Path(f"{venv}.releases/1").exists()) == (
        True,
        [],
        False,
    )

    replaced = deploy(shipment("4", given=[wheel("app", "2")]), venv)
    assert replaced.changes[-1].endswith(f"not kept, and stay in release 4: {site}/app/__init__.py")
    assert (versions(venv, "app"), (venv / "model/genai_config.json").read_text()) == (["2"], EDITED)
    INSTALLER.roll_back(str(venv))
    assert versions(venv, "app") == ["fixed"]


def test_an_edit_gives_way_to_a_new_version_of_its_file_and_a_removed_file_is_put_back(venv):
    deploy(shipment(model="red"), venv)
    write_files(venv, {"model/answer": "dark red", "recording": "x" * (LOOSE_FILE_LIMIT + 1)})
    (venv / "model/genai_config.json").unlink()
    assert deploy(shipment(model="light red"), venv).changes[1:] == (
        "your files and edits are not kept, and stay in release 1: model/answer, recording",
        "removed files are put back: model/genai_config.json",
    )
    assert (venv / "model/answer").read_text() == "light red"


@pytest.mark.parametrize("first", [deploy, install_as_46f725f])
def test_an_edit_outlives_a_new_wheel_that_has_the_same_file(first, venv):
    def app(version, conf):
        files = {"app/__init__.py": f"VERSION = '{version}'", "app/conf.json": conf}
        return shipment(given=[pure_wheel(Path.cwd(), "app", version, files)])

    first(app("1", "{}"), venv)
    conf = next(venv.glob("lib/*/site-packages/app/conf.json"))
    conf.write_text("mine")
    assert deploy(app("2", "{}"), venv).changes[-1] == f"your files and edits are kept: {conf.relative_to(venv)}"
    assert (versions(venv, "app"), conf.read_text(), deploy(app("2", "{}"), venv).changed) == (["2"], "mine", False)
    assert "not kept" in deploy(app("3", "[]"), venv).changes[-1]
    assert conf.read_text() == "[]"


def open_to_others(top, content):
    """The files with this content that another user can reach and read."""
    paths = [path for path in top.rglob("*") if path.is_file() and path.stat().st_size == len(content)]
    return [
        path
        for path in paths
        if path.stat().st_mode & 0o044
        and all((top / folder).stat().st_mode & 0o011 for folder in path.relative_to(top).parents)
        and path.read_bytes() == content
    ]


@pytest.mark.parametrize("earlier", [False, True], ids=["first", "after an open copy"])
def test_what_is_private_in_a_models_folder_stays_so(earlier, venv, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    files = {"model/train.jsonl": b"private", "model/weights": WEIGHTS, "model/data/set": b"behind a folder"}
    made = tiny_shipment(files=files, self_test="share/edgebuild/self-test")
    write_files(tmp_path, dict.fromkeys(files, ""))
    for name, mode in {"train.jsonl": 0o600, "weights": 0o400, "data": 0o700}.items():
        (tmp_path / "model" / name).chmod(mode)
    manifest = structs.replace(made.manifest, model="phi")
    if earlier:
        deploy(Shipment(manifest, made.read), venv)
        write_bundle(tmp_path / "bundle", made)
    modes = private_modes({name: tmp_path / name for name in files})
    write_bundle(tmp_path / "bundle", Shipment(structs.replace(manifest, modes=modes), made.read))
    assert (tmp_path / "bundle").stat().st_mode & 0o777 == 0o700

    bundled = read_bundle(tmp_path / "bundle", api.Cache(tmp_path / "cache"))
    for step in (lambda: deploy(bundled, venv), lambda: deploy(shipment("2"), venv)):
        assert step().changed
        assert [open_to_others(Path(f"{venv}.releases"), content) for content in files.values()] == [[], [], []]
    INSTALLER.roll_back(str(venv), Way(to="1"))
    assert [open_to_others(Path(f"{venv}.releases"), content) for content in files.values()] == [[], [], []]
    assert (venv / "model").stat().st_mode & 0o777 == 0o755


def test_modes_are_kept_and_each_file_is_kept_or_listed(venv):
    deploy(shipment(model="red", weights=WEIGHTS), venv)
    mine = ["bin/activate_camera.sh", "bin/python-job.sh", "secrets/token", "share/edgebuild/notes.txt"]
    write_files(venv, dict.fromkeys(mine, "mine"))
    (venv / "spool").mkdir()
    os.mkfifo(venv / "pipe")
    modes = {".": 0o750, "secrets": 0o700, "spool": 0o770, "model/genai_config.json": 0o600, "model/weights": 0o600}
    for name, mode in modes.items():
        (venv / name).chmod(mode)
    for number, made in enumerate([shipment("2"), shipment("3", model="red", weights=OTHER_WEIGHTS)]):
        changes = deploy(made, venv).changes
        assert f"your files and edits are kept: {', '.join(mine)}, spool/" in changes
        assert number or changes[-1] == "your files and edits are not kept, and stay in release 1: pipe"
        assert {name: (venv / name).stat().st_mode & 0o777 for name in modes} == modes


@pytest.mark.parametrize("first", [deploy, install_as_46f725f])
def test_restricted_weights_have_no_open_copy_and_no_rollback_opens_them(first, venv):
    def open_copies():
        large = [path for path in Path(f"{venv}.releases").rglob("*") if path.lstat().st_size == len(WEIGHTS)]
        return [path for path in large if path.stat().st_mode & 0o004]

    first(shipment(model="red", weights=WEIGHTS), venv)
    deploy(shipment("2", model="red", weights=OTHER_WEIGHTS), venv)
    weights = venv / "model/weights"
    assert open_copies() == [weights.resolve()]
    weights.chmod(0o640)
    INSTALLER.roll_back(str(venv))
    assert (weights.read_bytes(), weights.stat().st_mode & 0o777, open_copies()) == (WEIGHTS, 0o640, [])
    deploy(shipment("3"), venv, fresh=True)
    INSTALLER.roll_back(str(venv))
    assert (weights.stat().st_mode & 0o777, open_copies()) == (0o640, [])


def test_a_rollback_lists_what_stays_behind(venv):
    deploy(shipment(model="red"), venv)
    write_files(venv, {"token": "old", "same": "in both"})
    deploy(shipment("2"), venv)
    write_files(venv, {"token": "new", "site.conf": "mine"})
    (venv / "model/answer").chmod(0o600)
    with api.listening(Mock(api.Listener)) as listener:
        changes = INSTALLER.roll_back(str(venv)).changes
    assert changes[1:] == (f"your files and edits stay behind in {venv}.releases/2: site.conf, token",)
    assert (venv / "model/answer").stat().st_mode & 0o777 == 0o600
    assert changes[1] in listener.said.call_args.args[0]
    assert INSTALLER.roll_back(str(venv), Way(undo=True)).changes[1].endswith(".releases/1: token")


def test_a_repeated_deployment_names_the_edits_that_stay(venv):
    deploy(shipment(model="red"), venv)
    write_files(
        venv, {"model/answer": "dark red", "data/__pycache__/mine.txt": "", "data/__pycache__/a.cpython-311.pyc": ""}
    )
    with api.listening(Mock(api.Listener)) as listener:
        assert not deploy(shipment(model="red"), venv).changed
    assert "kept: data/__pycache__/mine.txt, model/answer." in listener.said.call_args.args[0]


def test_a_rollback_lists_what_comes_back(venv):
    deploy(shipment(model="red"), venv)
    write_files(venv, {".env": "withdrawn", "model/answer": "dark red"})
    deploy(shipment("2"), venv)
    (venv / ".env").unlink()
    (venv / "model/genai_config.json").unlink()
    write_files(venv, {"model/answer": "red"})
    assert INSTALLER.roll_back(str(venv)).changes[1:] == (
        "files and edits that you no longer had come back: .env, model/answer, model/genai_config.json",
    )


def test_what_pip_installed_on_the_device_is_kept_until_pip_removes_it(venv):
    def pip(*words):
        call(sys.executable, "-m", "uv", "pip", *words, "--python", venv)

    deploy(shipment(given=[wheel("app")]), venv)
    pip("install", wheel("added", requires=["lib"]), wheel("lib"))
    assert not deploy(shipment(), venv).changed
    pip("install", wheel("app", "2"))
    assert INSTALLER.status(str(venv)).current.by_pip == ("added", "app", "lib")
    second = deploy(shipment("2"), venv)
    assert (second.applications, versions(venv, "added", "lib", "app")) == (("added", "app"), ["1", "1", "2"])
    assert not deploy(shipment("2"), venv).changed
    pip("uninstall", "added")
    assert deploy(shipment("3"), venv).packages == {"app": "2", "demo": "3"}


def test_releases_do_not_change_each_other_and_a_model_is_on_the_disk_twice(venv):
    def copies():
        paths = [*Path(f"{venv}.releases").glob("*/model/weights")]
        assert all(path.stat().st_nlink == 1 or not path.stat().st_mode & 0o222 for path in paths)
        return (venv / "model/weights").stat().st_nlink, len({path.stat().st_ino for path in paths})

    install_as_46f725f(shipment(model="red", weights=WEIGHTS), venv)
    deploy(shipment("2"), venv)
    own = (venv / "model/weights").stat().st_ino
    deploy(shipment("3"), venv)
    assert (copies(), (venv / "model/weights").stat().st_ino) == ((1, 2), own)

    (venv / "model/weights").write_bytes(OTHER_WEIGHTS)
    status = INSTALLER.status(str(venv))
    assert (status.current.edits, status.previous.edits) == (("model/weights",), ())
    INSTALLER.roll_back(str(venv))
    assert ((venv / "model/weights").read_bytes(), copies()) == (WEIGHTS, (1, 3))
    INSTALLER.roll_back(str(venv), Way(undo=True))
    deploy(shipment("4"), venv)
    assert (venv / "model/weights").read_bytes() == OTHER_WEIGHTS


def test_without_room_for_a_second_copy_the_model_is_shared_and_read_only(small_disk):
    with api.listening(api.Recorder()) as heard:
        deploy(shipment(model="red", weights=WEIGHTS), small_disk / "genai")
    mode = (small_disk / "genai/model/weights").stat().st_mode
    assert ([finding.code for finding in heard.findings], mode & 0o222) == (["model-shared"], 0)


@pytest.mark.parametrize("name", ["model/weights", "lib/*/site-packages/demo/late.py"])
def test_a_rollback_reads_what_it_restores(name, venv):
    deploy(shipment(model="red", weights=WEIGHTS), venv)
    deploy(shipment("2"), venv)
    path = next(Path(f"{venv}.releases/1").glob(name))
    before = path.stat()
    path.chmod(0o644)
    path.write_bytes(path.read_bytes().replace(b"1", b"7"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (failure_of(INSTALLER.roll_back, str(venv)), in_use(venv)) == ((6, "release-damaged"), "2")
    assert (venv / "model/weights").read_bytes() == WEIGHTS
    assert INSTALLER.roll_back(str(venv), Way(force=True)).release == 1


def test_a_release_of_46f725f_that_a_later_one_overwrote_is_not_restored(venv):
    install_as_46f725f(shipment(model="red", weights=WEIGHTS), venv)
    install_as_46f725f(shipment("2"), venv)
    (venv / "model/weights").write_bytes(OTHER_WEIGHTS)
    assert failure_of(INSTALLER.roll_back, str(venv)) == (6, "release-damaged")
    deploy(shipment("3"), venv)
    assert (venv / "model/weights").read_bytes() == OTHER_WEIGHTS


def test_this_installer_and_that_of_46f725f_can_take_turns(venv):
    deploy(shipment(given=[wheel("app")], model="red", weights=WEIGHTS), venv)
    install_as_46f725f(shipment("2"), venv)
    assert (versions(venv, "demo", "app"), (venv / "model/weights").read_bytes()) == (["2", "1"], WEIGHTS)
    assert [INSTALLER.roll_back(str(venv)).release for _ in range(2)] == [1, 1]
    assert INSTALLER.roll_back(str(venv), Way(undo=True)).release == 2
    deploy(shipment("3"), venv)
    install_as_46f725f(shipment("3"), venv, "--rollback")
    assert in_use(venv) == "2"


def test_a_kept_file_that_is_damaged_is_named(venv):
    first = shipment(given=[wheel("app")])
    deploy(first, venv)
    [stored] = [file for file in first.manifest.files if "app" in file.path]
    Path(f"{venv}.releases/store", stored.sha256).write_text("damage")
    assert failure_of(deploy, shipment("2"), venv) == (6, "kept-file-damaged")
    assert deploy(shipment("2"), venv, fresh=True).changed


@pytest.mark.parametrize("code", ["import absent", "import os; os.abort()", "import time; time.sleep(600)"])
def test_an_application_that_does_not_import_never_goes_live(venv, code):
    deploy(shipment(given=[wheel("app")]), venv)
    broken = shipment(given=[wheel("app", "2", code)])
    assert failure_of(deploy, broken, venv, seconds=3) == (7, "application-broken")
    assert versions(venv, "app") == ["1"]


def test_a_kept_application_must_import_on_the_new_stack(venv):
    deploy(shipment(given=[wheel("app", code="import demo; assert demo.VERSION == '1'")]), venv)
    assert failure_of(deploy, shipment("2"), venv) == (7, "application-broken")


@pytest.mark.parametrize(
    ("members", "modules"),
    [
        (["app/__init__.py", "app/cli.py", "tool.py", "tests/__init__.py", "setup.py"], ["app", "tool"]),
        (["company/one/__init__.py", "company/one/deep.py", "company/two.py"], ["company.one", "company.two"]),
        (["fast.cpython-310-aarch64-linux-gnu.so", "x.libs/libz.so", "x-1.data/scripts/run.py"], ["fast"]),
        (["x-1.data/purelib/app/__init__.py"], ["app"]),
        (["weights.bin"], []),
        (["tool.py", "company/app/__init__.py"], ["company.app", "tool"]),
    ],
)
def test_what_a_wheel_gives_to_import(members, modules, tmp_path):
    assert modules_of(pure_wheel(tmp_path, "x", "1", dict.fromkeys(members, "")), "x") == modules


def test_the_modules_of_commands_and_a_package_named_as_its_wheel_are_imported(tmp_path):
    commands = "[console_scripts]\na = example.cli:main\nb = example.gui:main [gui]\nc = example.__main__:main\n"
    made = pure_wheel(tmp_path, "example", "1", {"example/__init__.py": "", "INFO/entry_points.txt": commands})
    assert modules_of(made, "example") == ["example", "example.cli"]


def test_the_check_runs_in_the_new_release_and_its_words_stay_text(venv, tmp_path):
    deploy(shipment("1"), venv)
    code = "import demo, sys; assert (demo.VERSION, sys.argv[1]) == ('2', '$(touch marker); x')"
    assert deploy(shipment("2"), venv, check=["python", "-c", code, "$(touch marker); x"]).changed
    assert failure_of(deploy, shipment("3"), venv, check=["python", "-c", code, ""]) == (7, "check-failed")
    assert failure_of(deploy, shipment("2"), venv, check=["no-such-program"]) == (7, "check-failed")
    assert failure_of(deploy, shipment("3"), venv) == (7, "check-failed")  # the one that passed is kept
    assert (in_use(venv), (Path.home() / "marker").exists()) == ("2", False)
    assert not deploy(shipment("2"), venv, check=["true"]).changed
    assert deploy(shipment("3"), venv).changed


def test_a_check_that_goes_through_the_link_keeps_a_broken_release_out(venv):
    check = [str(venv / "bin/python"), "-c", "import demo; assert demo.VERSION != '2'"]
    deploy(shipment("1"), venv)
    assert failure_of(deploy, shipment("2"), venv, check=check) == (7, "check-failed")
    assert (in_use(venv), INSTALLER.roll_back(str(venv)).changed) == ("1", False)
    assert (deploy(shipment("3"), venv, check=check).changed, in_use(venv)) == (True, "3")
    assert INSTALLER.roll_back(str(venv)).packages == {"demo": "1"}


def test_a_check_runs_in_the_home_folder_and_comes_back_with_its_release(venv, monkeypatch):
    monkeypatch.setenv("HOME", str(write_files(Path("home").absolute(), {"marker": ""})))
    check = [
        "python",
        "-c",
        "import demo, sys; open('marker'), open(sys.argv[1]); assert demo.VERSION < '3'",
        "~/marker",
    ]
    deploy(shipment("1"), venv, check=check)
    assert any("no longer runs" in line for line in deploy(shipment("2"), venv, fresh=True).changes)
    INSTALLER.roll_back(str(venv))
    assert failure_of(deploy, shipment("3"), venv) == (7, "check-failed")


def test_what_a_check_writes_into_the_release_in_use_is_kept(venv):
    deploy(shipment("1"), venv)
    write_files(venv, {"data/log": "1\n", "data/sent": "", "data/still": "same"})
    writing = 'cd "$0"; echo 2 >>data/log; rm -f data/sent; mkdir -pm 700 shots; echo >shots/new'
    deploy(shipment("2"), venv, check=["sh", "-c", writing, str(venv.resolve())])
    assert {path.name: path.read_text() for path in venv.glob("data/*")} == {"log": "1\n2\n", "still": "same"}
    assert ((venv / "shots/new").exists(), (venv / "shots").stat().st_mode & 0o777) == (True, 0o700)


def test_a_rollback_keeps_the_check_where_the_earlier_release_has_none(venv):
    deploy(shipment("1"), venv)
    deploy(shipment("2"), venv, check=["python", "-c", "import demo; assert demo.VERSION < '3'"])
    INSTALLER.roll_back(str(venv))
    assert failure_of(deploy, shipment("3"), venv) == (7, "check-failed")


def test_a_file_that_is_open_for_writing_stops_a_deployment_and_outlasts_its_release(venv):
    deploy(shipment("1"), venv)
    write_files(venv, {"settings": ""})
    with (venv / "log").open("a") as log, (venv / "settings").open():
        assert (failure_of(deploy, shipment("2"), venv), in_use(venv)) == ((3, "files-in-use"), "1")
        with api.listening(api.Recorder()) as heard:
            for version in "234":
                deploy(shipment(version), venv, force=True)
        assert any("cannot be copied whole: log" in finding.message for finding in heard.findings)
        assert os.fstat(log.fileno()).st_nlink == 1
    with (venv / "settings").open():
        assert deploy(shipment("5"), venv).changed


def test_a_file_that_changes_during_the_tests_stops_a_deployment_unless_it_lies_elsewhere(venv, tmp_path):
    deploy(shipment("1"), venv)
    (venv / "data").symlink_to(write_files(tmp_path / "data", {"log": ""}))

    def writing(name):  # when the deployment imports it, as a running program might just then
        return shipment(given=[wheel("app", code=f"print(1, file=open({str(venv / name)!r}, 'a'))")])

    assert failure_of(deploy, writing("log"), venv) == (3, "files-in-use")
    assert deploy(writing("data/log"), venv).changed
    assert [(venv / name).read_text() for name in ("log", "data/log")] == ["1\n", "1\n"]


def test_a_mounted_folder_stops_a_deployment_and_is_never_emptied(venv, tmp_path):
    if os.geteuid() != 0:
        parts.unavailable("root, to mount a folder")
    deploy(shipment("1"), venv)
    place = venv.resolve() / "my data"
    place.mkdir()
    call("mount", "--bind", write_files(tmp_path / "disk", {"rows": "mine"}), place)
    try:
        assert failure_of(deploy, shipment("2"), venv) == (3, "files-in-use")
        for version in "234":
            deploy(shipment(version), venv, force=True)
        assert (place / "rows").read_text() == "mine"
    finally:
        call("umount", place)


def test_what_pip_installs_during_a_deployment_stops_it(venv):
    deploy(shipment("1"), venv)
    check = [sys.executable, "-m", "uv", "pip", "install", "--python", str(venv), str(wheel("late"))]
    assert failure_of(deploy, shipment("2"), venv, check=check) == (3, "files-in-use")
    assert deploy(shipment("2"), venv).packages == {"demo": "2", "late": "1"}


def test_only_the_login_can_read_a_check(venv):
    deploy(shipment("1"), venv, check=["sh", "-c", "TOKEN=s3cret true"])
    holders = [
        path for path in Path(f"{venv}.releases").rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()
    ]
    assert [path.stat().st_mode & 0o077 for path in holders] == [0]


def test_a_hard_link_is_named_and_keeps_its_owner_and_no_note_outlives_its_package(venv):
    deploy(shipment("1"), venv)
    info = next(venv.glob("lib/*/site-packages/demo-1.dist-info"))
    write_files(venv, {"rows": "", info / "notes": ""})
    os.link(venv / "rows", "outside")
    owner = os.getuid() or 65534
    os.chown("outside", owner, -1)
    assert deploy(shipment("2"), venv).changes[-1] == "hard links become copies: rows"
    assert ((venv / "rows").stat().st_uid, info.exists()) == (owner, False)


def test_a_link_in_the_models_place_stays_until_a_model_is_sent(venv, tmp_path):
    deploy(shipment(model="red", weights=WEIGHTS), venv)
    outside = write_files(tmp_path / "disk", {"answer": "dark red", "genai_config.json": EDITED, "weights": ""})
    dates = [path.stat().st_ctime_ns for path in outside.iterdir()]
    shutil.rmtree(venv / "model")
    (venv / "model").symlink_to(outside)
    assert [deploy(shipment(version), venv).changed for version in "233"] == [True, True, False]
    assert (venv / "model").resolve() == outside
    assert deploy(shipment("3", model="red", weights=WEIGHTS), venv).changes[-1].endswith("stay in release 3: model")
    assert ((venv / "model/answer").read_text(), [path.stat().st_ctime_ns for path in outside.iterdir()]) == (
        "red",
        dates,
    )


def test_a_folder_keeps_its_acl(venv):
    entries = [(1, 7, -1), (2, 5, 65534), (4, 0, -1), (16, 5, -1), (32, 0, -1)]  # one more user, and not the group
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    deploy(shipment("1"), venv)
    write_files(venv, {"keys/one": ""})
    os.setxattr(venv / "keys", "system.posix_acl_access", acl)
    deploy(shipment("2"), venv)
    assert os.getxattr(venv / "keys", "system.posix_acl_access") == acl


def test_a_database_goes_with_its_journal_and_a_program_that_works_in_the_old_release_is_named(venv):
    deploy(shipment("1"), venv)
    write_files(venv, {"a.db": "", "a.db-wal": b"1" * (LOOSE_FILE_LIMIT + 1), "b.db": "", "b.db-wal": ""})
    with subprocess.Popen(["cat"], cwd=venv, stdin=subprocess.PIPE) as program, api.listening(api.Recorder()) as heard:
        deploy(shipment("2"), venv)
    assert sorted(path.name for path in venv.glob("*.db*")) == ["b.db", "b.db-wal"]
    assert any(f"cat ({program.pid})" in finding.message for finding in heard.findings)


def test_an_edit_that_the_switch_makes_private_is_not_taken_for_a_late_write(venv):
    deploy(shipment(model="red"), venv)
    (venv / "model/genai_config.json").write_text(EDITED)
    made = shipment("2", model="red")
    private = Shipment(structs.replace(made.manifest, modes={"model/genai_config.json": 0o600}), made.read)
    with api.listening(api.Recorder()) as heard:
        deploy(private, venv)
    assert "files-in-use" not in [finding.code for finding in heard.findings]


def test_a_database_that_is_open_in_wal_mode_shows_in_the_locks(tmp_path):
    with contextlib.closing(sqlite3.connect("a.db")) as database:
        database.executescript("pragma journal_mode=wal; create table t(x)")
        assert writers.locked(tmp_path, ["a.db", "a.db-wal", "gone"]) == {"a.db"}
    assert writers.locked(tmp_path, ["a.db"]) == set()


def test_what_names_an_earlier_release_follows_the_link(tmp_path):
    venv = tmp_path / "genai"
    deploy(shipment("1"), venv)
    first, site = venv.resolve(), next(venv.glob("lib/*/site-packages"))
    script = f"#!{first}/bin/python\nimport demo, hook; assert demo.VERSION != '2'; print(demo.VERSION, hook.X)"
    write_files(venv, {"bin/selftest": script, "src/hook.py": "X = 'old'", "day": "day"})
    write_files(site, {"hook.pth": f"{first}/src\n"})
    (venv / "bin/selftest").chmod(0o755)
    (venv / "active").symlink_to(first / "day")
    assert failure_of(deploy, shipment("2"), venv, check=["selftest"]) == (7, "check-failed")
    write_files(venv, {"settings.json": json.dumps(f"{first}/day")})
    with api.listening(api.Recorder()) as heard:
        assert (deploy(shipment("3"), venv).changed, deploy(shipment("3"), venv).changed) == (True, False)
    assert [finding.message.rpartition(": ")[2] for finding in heard.findings] == ["settings.json"]
    write_files(venv, {"src/hook.py": "X = 'newer'", "day": "night"})
    assert (call(venv / "bin/selftest"), (venv / "active").read_text()) == ("3 newer\n", "night")


def test_links_out_of_an_environment_survive_its_move(tmp_path):
    write_files(tmp_path, {"rows": "outside", "env/var/own": "inside"})
    (tmp_path / "env/var/out").symlink_to("../../rows")
    (tmp_path / "env/in").symlink_to("var/own")
    Venv(tmp_path / "env").anchor_links()
    (tmp_path / "deeper").mkdir()
    moved = (tmp_path / "env").rename(tmp_path / "deeper/0")
    assert [(moved / name).read_text() for name in ("var/out", "in")] == ["outside", "inside"]


def test_a_check_that_fails_after_the_switch_leaves_the_earlier_data_alone(venv):
    deploy(shipment("1"), venv)
    write_files(venv, {"data": "rows"})
    migrating = 'rm -f "$VIRTUAL_ENV/data"; test -e "$0/data"'
    assert failure_of(deploy, shipment("2"), venv, check=["sh", "-c", migrating, str(venv)]) == (7, "check-failed")
    assert (in_use(venv), (venv / "data").read_text()) == ("1", "rows")


def test_a_check_that_hangs_is_ended_with_all_that_it_started(venv):
    deploy(shipment("1"), venv)
    hanging = ["sh", "-c", 'sleep 600 & echo $! >"$0"; wait', str(Path("pid").absolute())]
    assert failure_of(deploy, shipment("2"), venv, check=hanging, seconds=3) == (7, "check-failed")
    assert (in_use(venv), is_running(int(Path("pid").read_text()))) == ("1", False)


@pytest.mark.parametrize(
    "check",
    ["true && false", "true; false", "true\nfalse", "true>log", "echo `false`", "echo $(false)", "echo 'open", " "],
)
def test_a_check_that_only_a_shell_could_run_is_refused(check):
    assert failure_of(api.deploy, api.DeployOptions(host="unused", check=check)) == (2, "flag-invalid")


def test_a_quoted_operator_is_part_of_the_check():
    assert check_command("""sh -c 'a && "b"' "c; 'd'" \\;\n""") == ["sh", "-c", 'a && "b"', "c; 'd'", ";"]


def test_the_application_of_a_release_of_the_first_installer_is_kept(venv):
    call("sh", DATA / "formats/bundle-1.bundle", "--venv", venv, "--force", env={"PYTHON": str(parts.python())})
    assert INSTALLER.status(str(venv)).current.release == 1
    old = shipment(given=[wheel("app", requires=["lib"])], needed=[wheel("lib")])
    deploy(old, venv)
    manifest = json.loads((venv / "manifest.json").read_text())
    del manifest["applications"], manifest["model_needs"]
    (venv / "manifest.json").write_text(json.dumps(manifest | {"format": 1}))
    assert deploy(shipment("2"), venv).applications == ("app",)
    assert versions(venv, "app", "lib") == ["1", "1"]


def test_of_wheels_with_the_same_module_the_application_that_was_sent_last_wins(venv):
    old, new, library = (pure_wheel(Path.cwd(), name, "1", {"app.py": f"VERSION = '{name}'"}) for name in "zma")
    deploy(shipment(given=[old]), venv)
    with api.listening(api.Recorder()) as heard:
        deploy(shipment(given=[new]), venv)
    assert ([each.message for each in heard.findings], versions(venv, "app")) == (
        ["m overwrites modules of z: app.py"],
        ["m"],
    )
    assert not deploy(shipment(given=[new]), venv).changed
    assert (deploy(shipment(given=[old]), venv).changed, versions(venv, "app")) == (True, ["z"])
    deploy(shipment("2", needed=[library]), venv)
    assert versions(venv, "app") == ["z"]


def test_the_new_wheels_are_held_to_what_the_kept_application_requires(venv):
    app = wheel("app", requires=["lib<2", "absent; extra == 'more'"])
    deploy(shipment(given=[app], needed=[wheel("lib")]), venv)
    status, newer = INSTALLER.status(str(venv)), [ProjectVersion("lib", "2", list, file=Mock())]
    assert Kept.of(status, [], DeviceStack(), ANY).limits_on(newer) == ["lib<2"]
    replaced = Kept.of(status, [read_wheel(app)], DeviceStack(), ANY)
    assert (replaced.limits_on(newer), replaced) == ([], Kept(spare=replaced.spare, remembered={"app"}))


def test_a_bundle_with_another_build_of_what_the_application_was_compiled_against_is_refused(venv):
    lib = wheel("lib")
    note = {f"app-1.dist-info/{COMPANIONS}": companions_note({"lib": identity_of(info_of(read_wheel(lib)))}).decode()}
    app = pure_wheel(Path.cwd(), "app", "1", {"app/__init__.py": "", **note}, ["lib"])
    deploy(shipment(given=[app, lib]), venv)
    assert failure_of(deploy, shipment(given=[wheel("lib", code="X = 1")]), venv) == (3, "application-conflict")


def test_a_bundle_that_breaks_a_requirement_of_the_kept_application_is_refused(venv):
    pip = parts.wheel("pip")
    deploy(shipment(given=[wheel("app", requires=["lib<2"])], needed=[wheel("lib"), pip]), venv)
    newer = shipment(needed=[wheel("lib", "2"), pip])
    assert failure_of(deploy, newer, venv) == (3, "application-conflict")
    assert versions(venv, "lib") == ["1"]
    assert deploy(newer, venv, force=True).changed


@pytest.fixture
def from_setup(venv, tmp_path):
    """As `setup` leaves it, with an application that pip installed and the user edited, and a loose file."""
    tool = {"app/__init__.py": "VERSION = '1'\ndef main(): print('tool', VERSION)\n", "app-1.data/data/share/note": "x"}
    tool["INFO/entry_points.txt"] = "[console_scripts]\napp-tool = app:main\n"
    parts.make_venv(venv, pure_wheel(tmp_path, "app", "1", tool))
    genai = pure_wheel(tmp_path, "onnxruntime-genai", "1", {"onnxruntime_genai/__init__.py": ""})
    api.install(genai, python=venv)
    module = next(venv.glob("lib/*/site-packages/app/__init__.py"))
    module.write_text(module.read_text().replace("'1'", "'edited'"))
    model = write_files(tmp_path / "phi", {"answer": "red", "genai_config.json": '{"model": {"type": "phi3v"}}'})
    record = json.dumps({"format": 1, "model": "phi-3-vision", "folder": str(model)})
    return write_files(venv, {"share/edgebuild/setup.json": record, "notes.txt": "mine"})


def test_a_device_from_setup_joins_with_nothing_lost(from_setup):
    venv = from_setup
    assert (INSTALLER.status(str(venv)).current.release, venv.is_symlink()) == (None, False)
    assert failure_of(deploy, shipment(), venv, check=["false"]) == (7, "check-failed")
    assert not venv.is_symlink()

    Path("phi/answer").chmod(0o600)
    joined = deploy(shipment(), venv)
    assert (venv / "model/answer").stat().st_mode & 0o777 == 0o600
    assert (joined.applications, joined.model, joined.results[-1].text) == (("app",), "phi-3-vision", "red")
    assert (call(venv / "bin/app-tool"), (venv / "share/note").read_text()) == ("tool edited\n", "x")
    module = next(venv.glob("lib/*/site-packages/app/__init__.py")).relative_to(venv)
    assert joined.changes[-1] == f"your files and edits are kept: {module}, notes.txt"
    assert not deploy(shipment(), venv).changed

    for _ in range(2):  # the second does not go on to undo `setup`
        back = api.rollback(venv=venv).hosts[0].release
        assert (back.release, [line for line in back.changes if line.startswith("app ")]) == (0, [])
    assert (call(venv / "bin/app-tool"), (venv / "notes.txt").read_text()) == ("tool edited\n", "mine")
    for version in "234":
        deploy(shipment(version), venv)
    assert (Path(f"{venv}.releases/0.kept/notes.txt").read_text(), versions(venv, "app")) == ("mine", ["edited"])


@pytest.mark.parametrize("earlier_deployments", [0, 1])
def test_an_edit_to_what_pip_installed_outlives_a_new_wheel_that_has_the_same_file(earlier_deployments, from_setup):
    for _ in range(earlier_deployments):
        deploy(shipment(), from_setup)
    same = {"app/__init__.py": "VERSION = '1'\ndef main(): print('tool', VERSION)\n"}
    deploy(shipment(given=[pure_wheel(Path.cwd(), "app", "2", same)]), from_setup)
    assert versions(from_setup, "app") == ["edited"]
    deploy(shipment(given=[wheel("app", "3")]), from_setup)
    assert versions(from_setup, "app") == ["3"]


@pytest.mark.parametrize("earlier_deployments", [0, 1])
def test_each_kind_of_edit_to_what_pip_installed_is_kept(earlier_deployments, from_setup, tmp_path):
    def tool(version):
        files = dict.fromkeys(["tool/dated.py", "tool/linked.py", "tool/conf/a", "tool/gone.py"], "")
        files |= {"tool/__init__.py": "main = int", f"tool-{version}.data/data/etc/tool.conf": ""}
        return pure_wheel(
            tmp_path, "tool", version, files | {"INFO/entry_points.txt": "[console_scripts]\ntool = tool:main"}
        )

    venv = from_setup
    for _ in range(earlier_deployments):
        deploy(shipment(), venv)
    call(sys.executable, "-m", "uv", "pip", "install", "--link-mode=copy", "--python", venv, tool("1"))
    package = next(venv.glob("lib/*/site-packages/tool"))
    write_files(tmp_path, {"secret.py": "private", "conf/a": "private"})
    shutil.rmtree(package / "conf")
    (package / "linked.py").unlink()
    (package / "gone.py").unlink()
    (package / "linked.py").symlink_to(tmp_path / "secret.py")
    (package / "conf").symlink_to(tmp_path / "conf")
    edited = [package / "dated.py", venv / "etc/tool.conf", venv / "bin/activate", venv / "bin/tool"]
    for path in edited:
        path.write_text(path.read_text() + "\n# mine\n")
        os.utime(path, (0, 0))

    for version in "23":
        assert not any("another wheel" in line for line in deploy(shipment(version), venv).changes)
        assert all(path.read_text().endswith("# mine\n") for path in edited)
        assert [(package / name).resolve() for name in ("linked.py", "conf")] == [
            tmp_path / "secret.py",
            tmp_path / "conf",
        ]
        assert ".releases" not in (venv / "bin/activate").read_text()
    *_, lost, back = deploy(shipment("3", given=[tool("2")]), venv).changes
    assert all(path.read_text().endswith("# mine\n") for path in edited[:3])
    assert all(name in lost for name in ("not kept", "bin/tool", "tool/conf", "tool/linked.py"))
    assert "tool/gone.py" in back


def test_the_model_of_setup_joins_whole_or_its_change_is_named(from_setup, tmp_path):
    write_files(tmp_path, {"prompts/day": "mine", "phi/.env": "", "phi/.gitattributes": ""})
    (tmp_path / "phi/prompts").symlink_to(tmp_path / "prompts")
    with api.listening(api.Recorder()) as heard:
        deploy(shipment(), from_setup)
    assert (from_setup / "model/prompts/day").read_text() == "mine"
    assert [finding.message.rpartition(": ")[2] for finding in heard.findings] == [".env"]
    INSTALLER.roll_back(str(from_setup))
    (tmp_path / "phi/genai_config.json").write_text(EDITED)
    made = shipment(model="red")
    changes = deploy(Shipment(structs.replace(made.manifest, model="phi-3-vision"), made.read), from_setup).changes
    assert "the model phi-3-vision gets other files: genai_config.json, prompts/day" in changes


def test_a_file_of_the_user_with_the_name_of_a_note_is_kept_or_listed(from_setup):
    unit = service.unit_text(from_setup)
    write_files(from_setup, {"manifest.json": '{"name": "mine"}', service.UNIT: unit})
    assert deploy(shipment(), from_setup).changes[-1].endswith("not kept, and stay in release 0: manifest.json")
    assert not (from_setup / service.UNIT).exists()
    write_files(from_setup, {service.UNIT: f"{unit}Nice=5\n"})
    deploy(shipment("2"), from_setup)
    assert (from_setup / service.UNIT).read_text().endswith("Nice=5\n")
    write_files(from_setup, {"manifest.json": "{}"})
    assert failure_of(deploy, shipment("3"), from_setup) == (6, "kept-file-damaged")
    assert deploy(shipment("3"), from_setup, fresh=True).changed


def test_what_the_login_cannot_read_is_listed_and_outlasts_its_release(venv, tmp_path):
    if os.geteuid() != 0:
        parts.unavailable("root, to give files to another user")
    unprivileged = f'#!/bin/sh\nexec setpriv --bounding-set=-dac_override,-dac_read_search {parts.python()} "$@"'
    (write_files(tmp_path, {"python": unprivileged}) / "python").chmod(0o755)
    deploy(shipment("1"), venv)
    write_files(venv, {"certs/key": "secret", "token": "secret"})
    for name in ("certs", "token"):
        os.chown(venv / name, 65534, 65534)
        (venv / name).chmod(0o700)
    done = [Installer(str(tmp_path / "python")).install(shipment(version), Choices(str(venv))) for version in "2345"]
    assert done[0].changes[-1] == "your files and edits are not kept, and stay in release 1: certs/, token"
    assert sorted(path.name for path in Path(f"{venv}.releases").glob("[0-9]*")) == ["1.kept", "3", "4", "5"]
    assert Path(f"{venv}.releases/1.kept/certs/key").read_text() == "secret"


def test_a_model_is_as_private_as_the_folders_that_lead_to_it_but_for_the_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_files(tmp_path, {"shut/tiny/weights": "", "open/config": ""}).chmod(0o700)
    (tmp_path / "shut").chmod(0o750)
    (tmp_path / "open/weights").symlink_to("../shut/tiny/weights")
    assert private_modes({"model/weights": tmp_path / "shut/tiny/weights"}) == {"model": 0o750}
    assert private_modes(files_of(tmp_path / "open", "model")) == {"model/weights": 0o640}


def test_what_the_user_wrote_into_the_files_of_tools_is_kept_or_listed(from_setup):
    mine = {".gitignore": "*.log\n", ".lock": "mine"}
    write_files(from_setup, {**mine, "pyvenv.cfg": (from_setup / "pyvenv.cfg").read_text() + "prompt = cam\n"})
    assert deploy(shipment(), from_setup).changes[-1].endswith("not kept, and stay in release 0: pyvenv.cfg")
    assert {name: (from_setup / name).read_text() for name in mine} == mine


def test_the_systems_packages_stay_visible(from_setup):
    settings = from_setup / "pyvenv.cfg"
    settings.write_text(settings.read_text().replace("site-packages = false", "site-packages = true"))
    for version in "12":
        deploy(shipment(version), from_setup)
        assert "include-system-site-packages = true" in settings.read_text()
    deploy(shipment("2"), from_setup, fresh=True)
    assert "include-system-site-packages = false" in settings.read_text()


def test_an_environment_that_edgebuild_did_not_make_is_left_alone(venv):
    parts.make_venv(venv)
    assert failure_of(deploy, shipment(), venv) == (3, "venv-in-use")


def test_status_shows_what_runs_and_what_a_rollback_would_restore(venv):
    assert "There is no environment" in edgebuild("status", "--venv", venv, json=False).stdout
    deploy(shipment(given=[wheel("app")], model="red"), venv)
    deploy(shipment(given=[wheel("app", "2")]), venv)
    call(sys.executable, "-m", "uv", "pip", "install", "--python", venv, wheel("added"))
    [host] = edgebuild("status", "--venv", venv).json["hosts"]
    assert (host["current"]["packages"], host["service"]["state"]) == (
        {"added": "1", "app": "2", "demo": "1"},
        "absent",
    )
    assert [
        line.split("  ")[-1].strip() for line in edgebuild("status", "--venv", venv, json=False).stdout.splitlines()
    ] == [*("added 1, app 2", "phi", "absent", "added 1", "release 1: app 1, phi")]


def test_a_release_whose_additions_were_all_carried_on_leaves_nothing_behind(venv):
    deploy(shipment(), venv)
    tool = pure_wheel(
        Path.cwd(),
        "tool",
        "1",
        {"tool.py": "", "tool-1.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main"},
    )
    call(parts.python(), "-m", "pip", "--python", venv / "bin/python", "install", "-q", "--no-index", tool)
    (venv / "bin/activate").write_text((venv / "bin/activate").read_text() + "export CAMERA=1\n")
    deploy(shipment("2"), venv)
    assert INSTALLER.roll_back(str(venv)).changes == ("demo 2 becomes 1",)
    for version in "345":
        deploy(shipment(version), venv)
    assert ((venv / "bin/tool").exists(), list(venv.resolve().parent.glob("*.kept"))) == (True, [])
