"""The installer that bundles and deployments share, on real environments with tiny wheels."""

import io
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest

from edgebuild.core.cache import Cache
from edgebuild.core.errors import EdgebuildError
from edgebuild.core.receipts import names_in
from edgebuild.deploy.bundle import read_bundle
from edgebuild.deploy.client import Installer, installer_program
from edgebuild.deploy.installer.checks import run_trials
from edgebuild.deploy.installer.install import Choices
from edgebuild.deploy.installer.manifest import jetson_socs
from edgebuild.deploy.installer.releases import Releases
from edgebuild.deploy.installer.rollback import Way
from edgebuild.deploy.manifest import Shipment
from edgebuild.deploy.probe import probe_device
from edgebuild.wheels.loader_path import loader_wheel
from tests.support import parts
from tests.support.binaries import c_library
from tests.support.builds import snapshot
from tests.support.cli import edgebuild
from tests.support.environments import Sandbox
from tests.support.models import failure_of
from tests.support.parts import call
from tests.support.shipments import in_use, rezip, tiny_bundle, tiny_shipment
from tests.support.upstream import write_files
from tests.support.wheels import pure_wheel

SAMPLE = Path(__file__).parents[1] / "data/formats/bundle-1.bundle"
WEIGHTS = random.Random(0).randbytes(3 * 2**20)


@pytest.fixture
def venv(tmp_path):
    return tmp_path / "my $(genai) 'env'"


def install(shipment, venv, python=None, timeout=None):
    return Installer(str(python or parts.python())).install(shipment, Choices(str(venv), seconds=timeout or 600))


def sh(bundle, *args, expect=0, python=None):
    env = {**os.environ, "PYTHON": str(python or parts.python())}
    done = subprocess.run([parts.need("dash"), bundle, *args], env=env, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    assert expect in (None, done.returncode), done.stderr
    return done


def releases_of(venv):
    return Path(f"{venv}.releases")


def with_manifest(change):
    def edit(members):
        manifest = json.loads(members["manifest.json"])
        change(manifest)
        members["manifest.json"] = json.dumps(manifest)

    return edit


def test_jetpack_4s_python_gets_far_enough_to_be_described_and_refused(tmp_path, venv):
    python = parts.python("3.6")
    assert probe_device(Installer(str(python))).python == "3.6"
    assert "is 3.6" in sh(tiny_bundle(tmp_path / "bundle"), "--venv", venv, python=python, expect=3).stderr


@pytest.mark.parametrize("version", ["3.8", "3.13"])
def test_a_bundle_installs_itself_and_rolls_back(tmp_path, venv, version):
    python = parts.python(version)
    for number in "12":
        done = sh(tiny_bundle(tmp_path / f"{number} b", number, python=version), "--venv", venv, python=python)
        assert f"is now release {number}: demo {number}" in done.stdout
        assert in_use(venv) == number
    assert "is still release 2" in sh(tmp_path / "2 b", "--venv", venv, python=python).stdout
    for flags, expected in (((), "1"), ((), "1"), (("--undo",), "2"), (("--to", "1"), "1")):
        sh(tmp_path / "2 b", "--venv", venv, "--rollback", *flags, python=python)
        assert in_use(venv) == expected


@pytest.mark.parametrize("sample", sorted(SAMPLE.parent.glob("*.bundle")), ids=lambda path: path.stem)
def test_the_sample_of_each_format_installs_itself_and_through_todays_edgebuild(sample, tmp_path, venv):
    sh(sample, "--venv", venv, "--force")
    assert in_use(venv) == "1"
    installer = Installer(str(parts.python()))
    shipment = read_bundle(sample, Cache(tmp_path / "cache"))
    assert installer.install(shipment, Choices(str(tmp_path / "other"), force=True)).packages == {"demo": "1"}
    assert installer.install(tiny_shipment("2"), Choices(str(venv))).release == 2
    assert installer.roll_back(str(venv)).packages == {"demo": "1"}


def test_the_installer_needs_only_what_it_carries_and_python_38():
    """Without site-packages, so that none of edgebuild's libraries can stand in."""
    program = installer_program("for_a_person")
    assert "--rollback" in call(parts.python("3.8"), "-I", "-S", "-", "bundle", "--help", input=program)


def test_the_same_shipment_gives_the_same_bytes(tmp_path):
    assert tiny_bundle(tmp_path / "a").read_bytes() == tiny_bundle(tmp_path / "b").read_bytes()


def test_a_bundle_that_is_cut_or_has_a_wrong_byte_changes_nothing(tmp_path, venv):
    whole = tiny_bundle(tmp_path / "whole", files={"model/weights": WEIGHTS[:50_000]}).read_bytes()
    with zipfile.ZipFile(tmp_path / "whole") as archive:
        starts = [(m.header_offset + 30 + len(m.filename), m.file_size) for m in archive.infolist()]
    chance = random.Random(1)
    flips = [start + chance.randrange(size) for start, size in starts]
    damaged = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in flips]
    # Cut after the wheel, the file ends as a zip file does.
    damaged += [whole[:end] for end in (sum(starts[2]), len(whole) - 1, *chance.sample(range(1000, len(whole)), 4))]
    for content in damaged:
        (tmp_path / "damaged").write_bytes(content)
        assert "error[bundle-invalid]" in sh(tmp_path / "damaged", "--venv", venv, expect=2).stderr
    assert not releases_of(venv).exists()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda members: members.update({"model/answer": b"wrong"}), "SHA-256"),
        (lambda members: members.update({"model/answer": b"right" * 9}), "larger"),
        (lambda members: members.pop("model/answer"), "missing"),
        (lambda members: members.update({"../outside": b""}), "leaves its folder"),
        (lambda members: members.update({"manifest.json": b"[" * 10**5}), "bundle-invalid"),
        (lambda members: members.update({"manifest.json": b"[]"}), "wrong kind"),
        (with_manifest(lambda m: m["files"][2].update(path="model/../../outside")), "leaves its folder"),
        (with_manifest(lambda m: m["files"][2].update(path="bin/python")), "leaves its folder"),
        (with_manifest(lambda m: m["files"][2].update(sha256="../outside")), "no hash"),
        (with_manifest(lambda m: m["needs"].pop("arch")), "lacks an entry"),
        (with_manifest(lambda m: m["trials"].update(cpu=[])), "lacks an entry"),
        (with_manifest(lambda m: m.update(format=99)), "format-too-new"),
        (with_manifest(lambda m: m.update(private="lib")), "of the wrong kind"),
        (with_manifest(lambda m: m.update(modes={"model/../..": 0})), "outside the model"),
    ],
)
def test_a_bundle_that_is_not_as_its_manifest_says_is_refused(tmp_path, venv, change, said):
    rezip(tiny_bundle(tmp_path / "bundle"), change)
    assert said in sh(tmp_path / "bundle", "--venv", venv, expect=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["bundle"]


@pytest.mark.parametrize(
    "member", ["../outside", "demo-1.data/data/../../outside", "demo-1.data/scripts/python", "demo-1.data2/file"]
)
def test_a_wheel_cannot_write_outside_its_release(venv, member):
    base = Path(shutil.copy(parts.python().resolve(), "python"))  # should a member go through bin/python
    assert failure_of(install, tiny_shipment(members={member: "x"}), venv, base.absolute())[0] in (2, 6)
    assert base.read_bytes() == parts.python().read_bytes()
    assert sorted(path.name for path in releases_of(venv).iterdir()) == ["history.json", "lock", "store"]


@pytest.mark.parametrize(
    ("needs", "said"),
    [
        ({"l4t": ("36.4",)}, "the JetPack with L4T 36.4, and this is no Jetson"),
        ({"python": "3.7"}, "for Python 3.7"),
        ({"arch": "riscv64"}, "for riscv64"),
        ({"glibc": "2.999"}, "glibc 2.999 or newer"),
    ],
)
def test_a_bundle_for_another_device_is_refused_unless_forced(tmp_path, venv, needs, said):
    bundle = tiny_bundle(tmp_path / "bundle", **needs)
    assert said in sh(bundle, "--venv", venv, expect=3).stderr
    assert not releases_of(venv).exists()
    assert "warning[bundle-other-device]" in sh(bundle, "--venv", venv, "--force").stderr


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        ({"answer": "wrong"}, "wrong-answer"),
        ({"members": {"demo/__init__.py": "import os; os.abort()"}}, "worker-failed"),
        ({"members": {"demo/__init__.py": "import time; time.sleep(600)"}}, "worker-hung"),
        ({"cuda": True, "files": {"share/edgebuild/describe_gpu.py": b"print(87)"}}, "wrong-device"),
    ],
)
def test_a_release_that_fails_its_test_is_never_used(venv, bad, code):
    install(tiny_shipment("1"), venv)
    assert failure_of(install, tiny_shipment("2", **bad), venv, timeout=1 if "hung" in code else None) == (7, code)
    assert in_use(venv) == "1"
    assert not (releases_of(venv) / "2").exists()


def test_cuda_wheels_without_a_gpu_pass_on_the_cpu_and_say_so_but_not_on_a_jetson(tmp_path, venv):
    bundle = tiny_bundle(tmp_path / "bundle", cuda=True, files={"share/edgebuild/describe_gpu.py": b""})
    assert "warning[cuda-unproven]" in sh(bundle, "--venv", venv).stderr

    write_files(tmp_path, {"proc/device-tree/compatible": "nvidia,p3767-0005\0nvidia,tegra234\0"})
    manifest, on_a_jetson = Releases(str(venv)).current.manifest, bool(jetson_socs(tmp_path))
    assert failure_of(run_trials, venv, manifest, 60, needs_gpu=on_a_jetson) == (7, "cuda-no-gpu")


def test_only_what_is_lacking_or_damaged_is_sent(venv):
    def shipment(version):
        return tiny_shipment(version, files={"model/weights": WEIGHTS})

    assert install(shipment("1"), venv).sent_bytes > len(WEIGHTS)
    assert install(shipment("2"), venv).sent_bytes == shipment("2").manifest.files[0].size
    before = snapshot(venv)
    again = install(shipment("2"), venv)
    assert (again.sent_bytes, again.changed, snapshot(venv)) == (0, False, before)

    next(venv.glob("lib/*/site-packages/demo/late.py")).unlink()
    assert (install(shipment("2"), venv).sent_bytes, in_use(venv)) == (0, "2")
    for path in (venv / "model/weights", releases_of(venv) / "store" / shipment("2").manifest.files[-1].sha256):
        path.chmod(0o644)
        with path.open("r+b") as weights:
            weights.write(b"damage")
    assert install(shipment("2"), venv).sent_bytes == len(WEIGHTS)
    assert (venv / "model/weights").read_bytes() == WEIGHTS


@pytest.mark.parametrize("arrived", [WEIGHTS[:1000], WEIGHTS, b"damaged", WEIGHTS + b"more"], ids=len)
def test_a_part_that_arrived_earlier_is_used_if_it_is_right(venv, arrived):
    install(tiny_shipment("1"), venv)
    shipment = tiny_shipment("1", files={"model/weights": WEIGHTS})
    (releases_of(venv) / f"store/{shipment.manifest.files[-1].sha256}.part").write_bytes(arrived)
    assert install(shipment, venv).sent_bytes == len(WEIGHTS) - len(arrived) * WEIGHTS.startswith(arrived)
    assert (venv / "model/weights").read_bytes() == WEIGHTS


def test_a_file_that_cannot_be_read_here_is_named_as_the_cause(venv):
    with pytest.raises(FileNotFoundError, match="gone"):
        install(Shipment(tiny_shipment().manifest, lambda _: Path("gone").open("rb")), venv)  # noqa: SIM115


def test_a_transfer_that_falls_silent_frees_the_device_for_the_next(venv, monkeypatch):
    impatient = installer_program("for_edgebuild").replace("SILENT_SECONDS = 60", "SILENT_SECONDS = 1")
    monkeypatch.setattr("edgebuild.deploy.client.installer_program", lambda _: impatient)
    shipment, over = tiny_shipment(files={"model/weights": WEIGHTS}), threading.Event()

    class Stalling(io.BytesIO):
        def read(self, size):
            return super().read(size) or (over.wait() and b"")

    def read(file):
        return Stalling(WEIGHTS[: 2**20]) if file.path == "model/weights" else shipment.read(file)

    assert failure_of(install, Shipment(shipment.manifest, read), venv) == (6, "transfer-cut")
    over.set()
    impatient = installer_program("for_edgebuild")
    assert install(shipment, venv).sent_bytes == len(WEIGHTS) - 2**20


def test_a_path_that_is_not_text_is_refused(tmp_path):
    assert failure_of(install, tiny_shipment(), tmp_path / os.fsdecode(b"\xff")) == (2, "flag-invalid")


def test_rollback_goes_back_through_tested_releases_only(venv):
    for version in "1234":
        install(tiny_shipment(version), venv)
    assert len(list((releases_of(venv) / "store").iterdir())) == 3 + 2  # three wheels; the worker and the answer
    edgebuild("rollback", "--venv", venv)
    assert in_use(venv) == "3"
    assert install(tiny_shipment("5"), venv).release == 5
    assert edgebuild("rollback", "--python", venv).json["hosts"][0]["release"]["packages"] == {"demo": "3"}
    assert edgebuild("rollback", "--venv", venv, "--to", 4, expect=6).codes == ["nothing-to-roll-back"]
    edgebuild("rollback", "--venv", venv, "--to", "demo==2")
    assert in_use(venv) == "2"


def test_rollback_undoes_an_install_into_a_release_before_it_turns_the_link(tmp_path, venv):
    for version in "12":
        install(tiny_shipment(version), venv)
    edgebuild("install", "--python", venv, "--wheel", pure_wheel(tmp_path, "bar", "1", {"bar.py": ""}))
    assert edgebuild("rollback", "--python", venv).json["removed"] == {"bar": "1"}
    assert (in_use(venv), list(venv.glob("lib/*/site-packages/bar*"))) == ("2", [])
    assert not install(tiny_shipment("2"), venv).changed
    edgebuild("rollback", "--python", venv)
    assert in_use(venv) == "1"


@pytest.mark.parametrize(
    ("fate", "name"), [("too old", "notes.txt"), ("rolled back", "model/answer"), ("its link was removed", "notes.txt")]
)
def test_the_users_work_in_a_release_is_never_deleted(tmp_path, venv, fate, name):
    install(tiny_shipment("1"), venv)
    install(tiny_shipment("2"), venv)
    (venv / name).write_text("mine")
    if fate == "too old":
        for version in "34":
            sh(tiny_bundle(tmp_path / "bundle", version), "--venv", venv, "--fresh")
    elif fate == "rolled back":
        Installer(str(parts.python())).roll_back(str(venv))
    else:
        venv.unlink()
    assert "warning[release-kept]" in sh(tiny_bundle(tmp_path / "bundle", "5"), "--venv", venv).stderr
    [kept] = releases_of(venv).glob("*.kept")
    assert (kept.name, names_in(kept), (kept / name).read_text()) == ("2.kept", [name], "mine")


def test_the_users_files_beside_the_releases_stay(venv):
    install(tiny_shipment("1"), venv)
    mine = [releases_of(venv) / name for name in ("0/photo", "7/photo", "old.discarded/photo", "store/notes")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    install(tiny_shipment("2"), venv)
    installer = Installer(str(parts.python()))
    installer.roll_back(str(venv))
    assert failure_of(installer.roll_back, str(venv), Way(to="0")) == (6, "nothing-to-roll-back")
    assert (in_use(venv), [path.read_text() for path in mine]) == ("1", ["mine"] * 4)


def test_releases_that_the_first_installer_made_are_pruned(venv):
    sh(SAMPLE, "--venv", venv, "--force")
    for version in "234":
        install(tiny_shipment(version), venv)
    assert sorted(path.name for path in releases_of(venv).iterdir()) == ["2", "3", "4", "history.json", "lock", "store"]


def test_wheels_that_share_a_file_install_on_a_device_as_they_do_here(tmp_path, venv):
    wheels = [
        pure_wheel(tmp_path, name, "1", {"space/__init__.py": f"# {name}", f"space/{name}.py": ""})
        for name in ("one", "two")
    ]
    here = Sandbox(tmp_path)
    here.install_wheels(*wheels)
    install(tiny_shipment(files={f"wheels/{path.name}": path.read_bytes() for path in wheels}), venv)
    there = next(venv.glob("lib/*/site-packages"))
    assert (there / "space/__init__.py").read_text() == "# two"
    for name in ("space", "one-1.dist-info", "two-1.dist-info"):
        assert snapshot(there / name) == snapshot(here.site / name)


def test_a_running_program_keeps_its_version(venv):
    install(tiny_shipment("1"), venv)
    code = "import demo; print(flush=True); input(); import demo.late; print(demo.late.VERSION)"
    with subprocess.Popen([venv / "bin/python", "-c", code], stdin=-1, stdout=-1, text=True) as program:
        program.stdout.readline()
        for version in "2345":
            install(tiny_shipment(version), venv, python=venv / "bin/python")
        assert (program.communicate("\n")[0], in_use(venv)) == ("1\n", "5")
    install(tiny_shipment("6"), venv)
    assert not (releases_of(venv) / "1").exists()


def test_a_release_that_was_rolled_back_stays_while_it_runs_and_is_never_returned_to(venv):
    installer = Installer(sys.executable)
    for version in "12":
        install(tiny_shipment(version), venv)
    code = "print(flush=True); input(); import demo; print(demo.VERSION)"
    with subprocess.Popen([venv / "bin/python", "-c", code], stdin=-1, stdout=-1, text=True) as program:
        program.stdout.readline()
        installer.roll_back(str(venv))
        install(tiny_shipment("3"), venv)
        assert installer.roll_back(str(venv)).release == 1
        assert program.communicate("\n")[0] == "2\n"
    install(tiny_shipment("4"), venv)
    assert sorted(path.name for path in releases_of(venv).glob("[0-9]*")) == ["1", "4"]


def test_commands_and_data_of_a_wheel_are_installed(venv):
    members = {
        "demo/tool.py": "import demo\nclass Tool:\n    def main(): print(demo.VERSION)",
        "demo-1.dist-info/entry_points.txt": "[console_scripts]\nDemo-tool = demo.tool:Tool.main [extra]\n",
        "demo-1.data/scripts/script": "#!python\nimport demo; print(demo.VERSION)",
        "demo-1.data/data/share/note": "text",
    }
    install(tiny_shipment(members=members), venv)
    assert call(venv / "bin/Demo-tool") == call(venv / "bin/script") == "1\n"
    assert (venv / "share/note").read_text() == "text"


@pytest.mark.parametrize("taken", ["", ".releases"])
def test_a_folder_of_the_users_is_left_alone(venv, taken):
    Path(f"{venv}{taken}/1").mkdir(parents=True)
    assert failure_of(install, tiny_shipment(), venv) == (3, "venv-in-use")
    assert [path.name for path in Path(f"{venv}{taken}").iterdir()] == ["1"]


def test_two_at_once_take_turns(tmp_path, venv):
    bundle = tiny_bundle(tmp_path / "bundle", files={"model/weights": WEIGHTS})
    with ThreadPoolExecutor() as pool:
        said = [done.stdout for done in pool.map(lambda _: sh(bundle, "--venv", venv), range(3))]
    assert sorted(text.split(" release ")[0].split()[-1] for text in said) == ["now", "still", "still"]
    assert in_use(venv) == "1"


def test_a_full_disk_leaves_the_old_release_and_still_rolls_back(small_disk):
    venv = small_disk / "genai"
    for version in "12":
        install(tiny_shipment(version), venv)
    foreseen = tiny_shipment("3", files={"model/weights": WEIGHTS * 10})
    assert failure_of(install, foreseen, venv) == (6, "disk-full")
    assert not list(releases_of(venv).glob("store/*.part"))

    wheel = small_disk.with_name("large.whl")
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("large", bytes(50 * 2**20))
    unforeseen = tiny_shipment("3", files={"wheels/large.whl": wheel.read_bytes()})
    assert failure_of(install, unforeseen, venv) == (6, "disk-full")
    assert (in_use(venv), (releases_of(venv) / "3").exists()) == ("2", False)

    subprocess.run(["dd", "if=/dev/zero", f"of={small_disk}/filler", "bs=4k"], capture_output=True)
    for way, expected in ((Way(to="1"), "1"), (Way(), "1"), (Way(undo=True), "2")):
        Installer(str(parts.python())).roll_back(str(venv), way)
        assert in_use(venv) == expected


# Ends the installer with SIGKILL just before its N-th change of a name on disk.
_DYING_PYTHON = """#!{python}
import os, sys
left = [{number}]
def count(event, arguments):
    if event in ("os.rename", "os.symlink", "os.link", "os.utime", "subprocess.Popen", "shutil.rmtree"):
        left[0] -= 1
        if not left[0]:
            os.kill(os.getpid(), 9)
sys.addaudithook(count)
exec(sys.argv[-1])
"""


def test_killed_at_every_step_the_device_has_a_whole_release_and_a_rerun_finishes(tmp_path):
    start, dying = tmp_path / "start", tmp_path / "dying"
    for version in "123":
        install(tiny_shipment(version, files={"model/weights": WEIGHTS}), tmp_path / "device/genai")
    (tmp_path / "device").rename(start)
    new, venv, seen = tiny_shipment("4", files={"model/weights": WEIGHTS}), tmp_path / "device/genai", []
    for number in itertools.count(1):
        shutil.rmtree(venv.parent, ignore_errors=True)
        call("cp", "-a", start, venv.parent)
        dying.write_text(_DYING_PYTHON.format(python=parts.python(), number=number))
        dying.chmod(0o755)
        try:
            install(new, venv, dying)
            break
        except EdgebuildError as failure:
            code = failure.findings[0].code
        seen.append((code, in_use(venv)))
        install(new, venv)
        assert (in_use(venv), (venv / "model/weights").read_bytes()) == ("4", WEIGHTS)
        assert (venv / "model/weights").stat().st_nlink == 1
        Installer(str(parts.python())).roll_back(str(venv))
        assert in_use(venv) == "3"
    assert seen == sorted(seen)
    assert set(seen) == {("installer-crashed", "3"), ("installer-crashed", "4")}


def test_the_loader_path_reaches_every_program_of_the_environment(tmp_path, venv):
    folder = tmp_path / "cuda's compat"
    folder.mkdir()
    c_library(folder, "libonly-here.so.1", arch=os.uname().machine)
    wheel = loader_wheel([str(folder), "/missing"], Cache(tmp_path / "cache")).path
    install(tiny_shipment(files={"wheels/loader.whl": wheel.read_bytes()}), venv)
    code = "import ctypes, sys; print(ctypes.CDLL('libonly-here.so.1').answer(), sys.argv[1:], input())"
    assert call(venv / "bin/python", "-c", code, "a b", "", input="typed") == "42 ['a b', ''] typed\n"
    assert subprocess.run([sys.executable, "-c", code], input=b"typed", capture_output=True).returncode == 1


def test_dropping_the_model_is_pointed_out(tmp_path, venv):
    shipment = tiny_shipment("1")
    install(Shipment(msgspec.structs.replace(shipment.manifest, model="phi"), shipment.read), venv)
    assert "had the model phi" in sh(tiny_bundle(tmp_path / "bundle", "2"), "--venv", venv).stderr
