"""`deploy`, `rollback --host` and `doctor --host`: real ssh, real genai, and an arm64 device under qemu."""

import contextlib
import os
import random
import select
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

from edgebuild.core.cache import Cache
from edgebuild.deploy.bundle import read_bundle
from tests.support import indexes, parts, roots
from tests.support.binaries import c_library, pack
from tests.support.builds import wait_until
from tests.support.cli import EDGEBUILD, edgebuild
from tests.support.kills import KILLS
from tests.support.models import edit_config, tiny_model
from tests.support.parts import call
from tests.support.shipments import in_use, tiny_bundle
from tests.support.sshd import serving_ssh
from tests.support.wheels import pure_wheel

DEVICES = Path(__file__).parents[1] / "data/devices"
STEPS = ("Connecting", "Copying", "Installing release", "Testing", "Switching")
PADDING = 8 * 2**20


@pytest.fixture(autouse=True)
def shared_cache(isolated, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("EDGEBUILD_CACHE", str(tmp_path_factory.getbasetemp() / "deploy-cache"))


@pytest.fixture
def device(tmp_path):
    with serving_ssh(tmp_path / "device") as served:
        yield served


def app(version):
    """A wheel of the user's own, which tells one release from another."""
    files = dict.fromkeys(("demo/__init__.py", "demo/late.py"), f"VERSION = '{version}'")
    return ["--wheel", pure_wheel(Path.cwd(), "demo", version, files)]


def weights_in(model):
    return max(model.glob("*.data"))


def padded_model(folder, seed=0):
    """With weights that are large enough to be linked to the store."""
    with weights_in(tiny_model(folder)).open("ab") as weights:
        weights.write(random.Random(seed).randbytes(PADDING))
    return ["--model", folder]


def release_of(run):
    return run.json["hosts"][0]["release"]


@contextlib.contextmanager
def deploying_until(step, *flags):
    """A deployment that has just begun this step."""
    command = [*EDGEBUILD, "deploy", *map(str, flags)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=-1, stderr=-1, text=True) as deployment:
        assert any(line.startswith(step) for line in deployment.stderr), f"it never got to {step}"
        yield deployment


def test_an_arm64_device_gets_its_own_wheels_and_answers(tmp_path):
    root = roots.changeable_copy(roots.arm64_root(), tmp_path / "root")
    with roots.binfmt(), serving_ssh(tmp_path / "ssh", root=root) as device:
        run = edgebuild("deploy", *device.flags, *app("1"))
        assert (run.json["target"]["arch"], release_of(run)["results"][0]["text"]) == ("aarch64", "mostly red")
        version = "~/genai/bin/python -c 'import demo, platform; print(demo.VERSION, platform.machine())'"
        assert device.ssh(version) == "1 aarch64\n"


def test_a_cut_transfer_resumes_a_repeat_sends_nothing_and_the_model_is_kept(device, tmp_path):
    venv = device.home / "genai"
    edgebuild("deploy", *device.flags, *app("1"))
    assert device.cable.connections == 1
    flags = [*device.flags, *app("2"), *padded_model(tmp_path / "model")]

    device.cable.breaks_after = device.cable.sent + PADDING * 3 // 4
    assert edgebuild("deploy", *flags, expect=6).codes == ["connection-lost"]
    assert in_use(venv) == "1"
    before = device.cable.sent
    run = edgebuild("deploy", *flags)
    assert 0 < release_of(run)["sent_bytes"] < device.cable.sent - before < PADDING * 3 // 4
    assert [answer["text"] for answer in release_of(run)["results"]] == ["mostly red", "mostly red"]
    assert (in_use(venv), weights_in(venv / "model").read_bytes()) == ("2", weights_in(tmp_path / "model").read_bytes())

    before = device.cable.sent
    table = edgebuild("deploy", *flags, json=False).stdout
    assert table.startswith("device  still release 2  onnxruntime ")
    assert 'sent 0 B; answered "mostly red" on CPU' in table
    assert device.cable.sent - before < 400_000

    edit_config(venv / "model", {"search.top_k": 7})
    kept = release_of(edgebuild("deploy", *device.flags, *app("3")))
    assert [answer["text"] for answer in kept["results"]] == ["mostly red", "mostly red"]
    assert kept["changes"][-1] == "your files and edits are kept: model/genai_config.json"


def test_killed_at_seeded_points_the_device_runs_one_whole_version_and_a_rerun_finishes(device, tmp_path):
    venv, chance = device.home / "genai", random.Random(7)
    edgebuild("deploy", *device.flags, *app("0"))
    for number in range(1, KILLS + 1):
        step, victim = STEPS[(number + 1) % len(STEPS)], chance.choice(["host", "device", "both"])
        flags = [*device.flags, *app(number), *padded_model(tmp_path / f"model-{number}", number)]
        with deploying_until(step, *flags) as deployment:
            time.sleep(chance.random() ** 3 * (3 if step == "Connecting" else 0.5))
            if victim != "host":
                device.kill_programs()
            if victim != "device":
                deployment.kill()
            assert "error[bug]" not in deployment.communicate()[1]
        wait_until(lambda: not device.programs())
        running = in_use(venv)
        print(f"kill {number}: {victim} at {step}: release {running} runs")  # noqa: T201 - shown with -s
        assert running in (str(number - 1), str(number))
        assert edgebuild("smoke", "--python", venv).json["results"][0]["text"] == "mostly red"
        edgebuild("deploy", *flags)
        assert (in_use(venv), weights_in(venv / "model").read_bytes()) == (
            str(number),
            weights_in(flags[-1]).read_bytes(),
        )


@pytest.mark.parametrize("step", STEPS[1:4])
def test_a_connection_cut_at_each_step_leaves_the_old_release(device, tmp_path, step):
    edgebuild("deploy", *device.flags, "--bundle", tiny_bundle(tmp_path / "old", "1"))
    # The test waits for the cut, so that the cut is certain to come before the switch.
    waiting = f"import os, time\nwhile not os.path.exists({str(tmp_path / 'cut')!r}): time.sleep(0.02)\nVERSION = '2'"
    new = tiny_bundle(tmp_path / "new", "2", members={"demo/__init__.py": waiting})
    with deploying_until(step, *device.flags, "--bundle", new) as deployment:
        device.cable.cut()
        assert "error[connection-lost]" in deployment.communicate()[1]
    wait_until(lambda: not device.sessions())
    (tmp_path / "cut").touch()
    wait_until(lambda: not device.programs())
    assert (deployment.returncode, in_use(device.home / "genai")) == (6, "1")
    edgebuild("deploy", *device.flags, "--bundle", new)
    assert in_use(device.home / "genai") == "2"


def test_one_device_failing_leaves_the_others_done_and_itself_as_it_was(device, tmp_path):
    with serving_ssh(tmp_path / "other", name="other") as other, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        gone = f"Host gone\n  HostName 127.0.0.1\n  Port {closed.getsockname()[1]}\n"
        Path("config").write_text(device.config.read_text() + other.config.read_text() + gone)
        hosts = ["--ssh-config", "config", "--host", "device", "--host", "other"]
        edgebuild("deploy", *hosts, "--bundle", tiny_bundle(tmp_path / "old", "1"))
        picky = f"import sys; assert not sys.prefix.startswith({str(device.home)!r}); VERSION = '2'"
        new = tiny_bundle(tmp_path / "new", "2", members={"demo/__init__.py": picky})

        run = edgebuild("deploy", *hosts, "--host", "gone", "--bundle", new, expect=7, json=False)
        assert [line.split()[:3] for line in run.stdout.splitlines()] == [
            ["device", "failed", "[worker-failed]"],
            ["other", "now", "release"],
            ["gone", "failed", "[host-unreachable]"],
        ]
        assert (in_use(device.home / "genai"), in_use(other.home / "genai")) == ("1", "2")
        run = edgebuild("rollback", *hosts, "--host", "gone", expect=6)
        assert [host["release"] and host["release"]["changed"] for host in run.json["hosts"]] == [False, True, None]
        assert (run.codes.count("host-unreachable"), in_use(other.home / "genai")) == (1, "1")


def test_a_library_follows_the_index_and_otherwise_stays_as_the_device_has_it(device, tmp_path, monkeypatch):
    def publish(*flags):
        edgebuild("publish", "--python", parts.python(), "--output", "site", *flags)

    apps = [pure_wheel(tmp_path, "app", version, {"app.py": ""}, ["own-lib"]) for version in "12"]
    libraries = [pure_wheel(tmp_path, "own-lib", version, {}) for version in "12"]
    publish(*(word for wheel in (*apps, *libraries) for word in ("--wheel", wheel)))
    flags = (*device.flags, "--index", "site")
    assert release_of(edgebuild("deploy", *flags, "--wheel", apps[0]))["packages"]["own-lib"] == "2"
    publish("--current", "own-lib==1")
    run = edgebuild("deploy", *flags)
    assert release_of(run)["changes"] == ["own-lib 2 becomes 1"]
    assert "keeps app 1, though the index's current one is 2" in run.stderr

    # PyPI has a newer six, and may get a stranger's own-lib.
    call(
        device.home / "genai/bin/python",
        "-m",
        "pip",
        "install",
        "-q",
        "--no-index",
        pure_wheel(tmp_path, "six", "1", {}),
    )
    newer = pure_wheel(tmp_path, "app", "3", {"app.py": ""}, ["own-lib", "six"])
    assert release_of(edgebuild("deploy", *device.flags, "--wheel", newer))["changes"] == ["app 1 becomes 3"]
    demanding = pure_wheel(tmp_path, "app", "5", {"app.py": ""}, ["own-lib>=9"])
    assert "No public own-lib" in edgebuild("deploy", *device.flags, "--wheel", demanding, expect=4).stderr
    pinned = pure_wheel(tmp_path, "app", "4", {"app.py": ""}, ["own-lib==2"])
    assert (
        "own-lib 2, which is yanked"
        in edgebuild("deploy", *flags, "--wheel", pinned).finding("wheel-yanked")["message"]
    )
    assert "own-lib 2" in edgebuild("status", *device.flags, json=False).stdout

    indexes.publish(tmp_path / "strangers", "own-lib", "9")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", (tmp_path / "strangers").as_uri())
    refused = edgebuild("deploy", *device.flags, "--wheel", apps[0], "--fresh", expect=4)
    assert refused.finding("wheel-not-yours")["fix"].endswith("--public own-lib")
    changes = release_of(edgebuild("deploy", *device.flags, "--wheel", apps[0], "--public", "Own_Lib"))["changes"]
    assert changes == ["app 4 becomes 1", "own-lib 2 becomes 9"]

    call(device.home / "genai/bin/python", "-m", "pip", "install", "-q", "idna==3.6")
    run = edgebuild("deploy", *device.flags, "--wheel", pure_wheel(tmp_path, "app", "6", {}, ["idna>3.6"]), "--fresh")
    assert release_of(run)["packages"]["idna"] != "3.6"


def test_extras_and_bounds_on_onnxruntime_hold_between_what_is_sent_and_what_is_kept(device, tmp_path):
    def wheel(name, version, *requires):
        return "--wheel", pure_wheel(tmp_path, name, version, {}, requires)

    def changes(*flags):
        return release_of(edgebuild("deploy", *device.flags, "--index", "own", *flags))["changes"]

    Path("own").mkdir()
    for name in ("first", "second"):
        pure_wheel(tmp_path / "own", name, "1", {})
    changes(*wheel("app", "1", "lib"), *wheel("lib", "1", "first; extra == 'x'"))
    assert changes(*wheel("app", "2", "lib[x]")) == ["app 1 becomes 2", "first 1 is added"]
    assert "second 1 is added" in changes(*wheel("lib", "2", "second; extra == 'x'"))
    refused = edgebuild("deploy", *device.flags, *wheel("lib", "3", "onnxruntime-gpu<1; extra == 'x'"), expect=3)
    assert refused.finding("application-conflict")["message"].startswith("lib needs onnxruntime-gpu<1, and the")
    assert edgebuild("bundle", "--cpu", *wheel("app", "3", "onnxruntime<1"), expect=3).codes == ["application-conflict"]


def test_a_bundle_is_open_to_other_users_only_if_all_its_wheels_are(tmp_path):
    def mode():
        made = edgebuild("bundle", "--cpu", "--index", "own", "--wheel", app, env={"HOME": tmp_path}).json
        return Path(made["path"]).stat().st_mode & 0o777, made["private"]

    Path("own").mkdir()
    app, _ = pure_wheel(tmp_path, "app", "1", {}, ["own-lib"]), pure_wheel(Path("own"), "own-lib", "1", {})
    assert mode() == (0o755, ["app", "own-lib"])
    Path("own").chmod(0o700)
    assert mode()[0] == 0o700
    assert read_bundle(next(Path("dist").glob("*.bundle")), Cache.default()).manifest.restricted == ("own-lib",)


def test_a_wheel_that_fails_the_audit_is_not_sent(device, tmp_path):
    foreign = pack(tmp_path, {"demo/libdemo.so": c_library(tmp_path, "libdemo.so").read_bytes()})
    assert "wheel-architecture" in edgebuild("deploy", *device.flags, "--wheel", foreign, expect=3).codes
    assert list(device.home.iterdir()) == []


def test_names_and_paths_stay_text(device, tmp_path):
    name = "a b'c\"d $(touch marker) `touch marker`;é*"
    python = device.home / f"python {name}"
    python.symlink_to(parts.python())
    bundle = tiny_bundle(tmp_path / name, files={f"model/{name}": b"text"})
    edgebuild("deploy", *device.flags, "--bundle", bundle, "--venv", f"~/{name}", "--python", python)
    assert (device.home / name / "model" / name).read_text() == "text"
    for host in ("-F", "user@-F", "device; true", "$(true)", "two words", "line\nbreak"):
        run = edgebuild("deploy", *device.flags, f"--host={host}", "--bundle", bundle, expect=2)
        assert run.codes == ["flag-invalid"]
    assert device.cable.connections == 1


def test_the_users_configuration_and_host_keys_are_obeyed(device, tmp_path):
    folder, config = device.config.parent, device.config.read_text()
    for_people = "RemoteCommand sleep 600\nRequestTTY force\nStdinNull yes\nSessionType none\n"
    device.config.write_text(config + for_people + "ForkAfterAuthentication yes\n")
    edgebuild("deploy", *device.flags, "--bundle", tiny_bundle(tmp_path / "bundle"))
    assert edgebuild("doctor", *device.flags, "--python", "no-python", expect=2).codes == ["python-missing"]

    device.config.write_text(config + "NoSuchOption yes\n")
    assert edgebuild("doctor", *device.flags, expect=2).codes == ["ssh-configuration"]
    device.config.write_text(config.replace("user_key", "host_key"))
    assert edgebuild("doctor", *device.flags, expect=6).codes == ["host-login"]
    device.config.write_text(config)
    for known in (f"[127.0.0.1]:{device.cable.port} {(folder / 'user_key.pub').read_text()}", ""):
        (folder / "known_hosts").write_text(known)
        assert edgebuild("doctor", *device.flags, expect=6).codes == ["host-key"]
        assert (folder / "known_hosts").read_text() == known


def test_at_a_terminal_ssh_asks_about_a_new_host_key_once(device, tmp_path):
    (device.config.parent / "known_hosts").write_text("")
    command = [*EDGEBUILD, "deploy", *device.flags, "--bundle", tiny_bundle(tmp_path / "bundle")]
    keyboard, terminal = os.openpty()
    with subprocess.Popen(["setsid", "--ctty", "--wait", *command], stdin=terminal, stdout=-1, stderr=-1) as deployment:
        shown = b""
        while b"continue connecting" not in shown:
            assert deployment.poll() is None, deployment.stderr.read()
            shown += os.read(keyboard, 4096) if select.select([keyboard], [], [], 0.1)[0] else b""
        os.write(keyboard, b"yes\n")
        assert b"now release 1" in deployment.communicate(timeout=300)[0]
    os.close(keyboard)
    os.close(terminal)
    assert device.cable.connections == 1


def test_doctor_sees_over_ssh_what_it_sees_on_the_machine(device):
    here = edgebuild("doctor", "--python", parts.python(), env={"PATH": "/usr/bin:/bin"}).json["target"]
    there = edgebuild("doctor", *device.flags).json["target"]
    facts = (
        "name",
        "arch",
        "os",
        "glibc",
        "glibcxx",
        "python",
        "python_headers",
        "cuda",
        "toolkits",
        "cudnn",
        "packages",
    )
    assert {fact: there[fact] for fact in facts} == {fact: here[fact] for fact in facts}


def test_a_device_behind_a_jump_host_with_the_python_of_jetpack_4_can_be_described(device, tmp_path):
    with serving_ssh(tmp_path / "nano", name="nano", python=parts.python("3.6")) as nano:
        Path("config").write_text(f"{nano.config.read_text()}  ProxyJump device\n{device.config.read_text()}")
        flags = ("--host", "nano", "--ssh-config", "config")
        assert edgebuild("doctor", *flags).json["target"]["python"] == "3.6"
        refusal = edgebuild("deploy", *flags, "--bundle", tiny_bundle(tmp_path / "bundle"), expect=3)
    assert "is 3.6" in refusal.finding("bundle-other-device")["message"]
    assert device.cable.connections == 2


def test_doctor_saves_a_jetson_as_a_target_for_a_cross_build(tmp_path):
    root = roots.changeable_copy(roots.arm64_root("bullseye"), tmp_path / "root")
    (root / "etc/os-release").unlink(missing_ok=True)
    shutil.copytree(DEVICES / "orin-nx-jp5.1.1", root, dirs_exist_ok=True)
    shutil.copytree(root / "proc/device-tree", root / "sys/firmware/devicetree/base")  # the real /proc hides it
    with roots.binfmt(), serving_ssh(tmp_path / "ssh", root=root) as device:
        edgebuild("doctor", *device.flags, "--save", "target.json")
        assert edgebuild("deploy", *device.flags, expect=3).codes == ["wheel-not-built"]
        for_jetpack_6 = tiny_bundle(tmp_path / "bundle", arch="aarch64", python="3.9", l4t=("36.4",))
        refusal = edgebuild("deploy", *device.flags, "--bundle", for_jetpack_6, expect=3).finding("bundle-other-device")
    assert refusal["message"].endswith("It is for the JetPack with L4T 36.4, and this has L4T 35.3.")
    target = edgebuild("doctor", "--target", "target.json").json["target"]
    facts = [target[fact] for fact in ("name", "sm", "cuda", "cudnn", "python", "glibc")]
    assert facts == ["orin-jp5.1.1", 87, "11.4", "8.6", "3.9", "2.31"]
    assert list(device.home.glob("genai*")) == []
