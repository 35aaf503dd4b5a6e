"""Several devices at once, the service, and Ansible: real ssh, and for the service real genai."""

import contextlib
import os
import re
import socket
import subprocess
from pathlib import Path

import pytest
import requests
from msgspec import structs

from edgebuild.deploy.bundle import write_bundle
from edgebuild.deploy.manifest import Shipment
from tests.support import parts, systemctl
from tests.support.cli import edgebuild
from tests.support.models import tiny_model
from tests.support.parts import shared_venv
from tests.support.servers import data_url, free_port, question
from tests.support.shipments import in_use, tiny_bundle, tiny_shipment
from tests.support.sshd import serving_ssh
from tests.support.wheels import pure_wheel

MANUAL = (Path(__file__).parents[2] / "docs/deploying.md").read_text()
NAMES = ("one", "two", "three")


@pytest.fixture
def fleet(tmp_path):
    """Three devices, and `gone`, which cannot be reached. `config` knows them all."""
    with contextlib.ExitStack() as stack:
        devices = {name: stack.enter_context(serving_ssh(tmp_path / name, name=name)) for name in NAMES}
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        gone = f"Host gone\n  HostName 127.0.0.1\n  Port {closed.getsockname()[1]}\n"
        Path("config").write_text("".join(device.config.read_text() for device in devices.values()) + gone)
        yield devices


def on(*hosts):
    """A list as Notepad saves it."""
    lines = ["# the lab", "", *(f"  {host}  # a remark" for host in hosts)]
    Path("hosts.txt").write_bytes("\r\n".join(lines).encode("utf-16"))
    return "--ssh-config", "config", "--host", "@hosts.txt"


def running(fleet):
    return [in_use(device.home / "genai") for device in fleet.values()]


def test_devices_are_worked_on_at_once_and_reported_in_order(fleet, tmp_path):
    # No device passes its check before all three have begun theirs.
    meet = f"sh -c 'touch {tmp_path}/met-$$; until [ $(ls {tmp_path}/met-* | wc -l) = 3 ]; do sleep 0.1; done'"
    flags = ("--bundle", tiny_bundle(tmp_path / "bundle"), "--check", meet, "--timeout", 60)
    run = edgebuild("deploy", *on("one", "gone", "two", "three"), "--parallel", 4, *flags, expect=6)
    assert [(host["host"], host["exit_code"]) for host in run.json["hosts"]] == [
        *(("one", 0), ("gone", 6), ("two", 0), ("three", 0))
    ]
    assert (running(fleet), "three: Installing release 1 ..." in run.stderr) == (["1"] * 3, True)

    status = edgebuild("status", *on("one", "gone", "two"), expect=6).json["hosts"]
    assert [host["current"] and host["current"]["packages"] for host in status] == [{"demo": "1"}, None, {"demo": "1"}]


def test_a_new_device_gets_no_public_package_where_another_has_the_users_own(fleet, tmp_path):
    def bundle(version, private):
        made = tiny_shipment(version)
        write_bundle(tmp_path / version, Shipment(structs.replace(made.manifest, private=private), made.read))
        return "--bundle", tmp_path / version

    edgebuild("deploy", *on("two"), *bundle("1", ("demo",)))
    run = edgebuild("deploy", *on("one", "two", "gone"), *bundle("9", ()), expect=3)
    codes = [host["findings"][0]["code"] for host in run.json["hosts"]]
    assert (codes, run.codes.count("host-unreachable")) == (["wheel-not-yours"] * 2 + ["host-unreachable"], 1)


@pytest.mark.parametrize("parallel", [1, 3])
def test_stop_on_failure_tries_one_first(fleet, tmp_path, parallel):
    flags = (*on(*NAMES), "--parallel", parallel, "--stop-on-failure")
    edgebuild("deploy", *flags, "--bundle", tiny_bundle(tmp_path / "old", "1"))
    broken = tiny_bundle(tmp_path / "new", "2", answer="wrong")
    table = edgebuild("deploy", *flags, "--bundle", broken, expect=7, json=False).stdout
    assert [line.split()[1] for line in table.splitlines()[:3]] == ["failed", "skipped", "skipped"]
    assert (running(fleet), [device.cable.connections for device in fleet.values()]) == (["1"] * 3, [2, 1, 1])


@pytest.mark.parametrize(
    ("content", "code"), [("# nobody\n", "file-invalid"), ("one\n-F\n", "flag-invalid"), (None, "file-unreadable")]
)
def test_a_bad_list_is_refused_before_any_device_is_reached(content, code):
    if content:
        Path("hosts.txt").write_text(content)
    assert edgebuild("status", "--host", "@hosts.txt", expect=2).codes == [code]


def test_the_manuals_playbook_installs_a_bundle_once(fleet, tmp_path):
    Path("playbook.yml").write_text(re.search(r"(?s)```yaml\n(.*?)```", MANUAL)[1])
    Path("inventory").write_text(f"[jetsons]\none\ntwo\n[jetsons:vars]\nansible_python_interpreter={parts.python()}\n")
    bundle = tiny_bundle(tmp_path / "my bundle")
    playbook = shared_venv("ansible-core").with_name("ansible-playbook")
    variables = {"ANSIBLE_HOME": str(tmp_path / "ansible"), "ANSIBLE_SSH_ARGS": "-F config", "LC_ALL": "C.UTF-8"}
    # Ansible asks the password file for a home, so these devices, which share a user, are each told theirs.
    for name in ("one", "two"):
        Path("host_vars").mkdir(exist_ok=True)
        Path("host_vars", name).write_text(f"ansible_remote_tmp: {fleet[name].home}/.ansible\n")

    def play():
        argv = [playbook, "-i", "inventory", "-e", f'{{"bundle": "{bundle}"}}', "playbook.yml"]
        done = subprocess.run(
            argv, env=os.environ | variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return re.findall(r"changed=(\d+)", done.stdout)

    assert play() == ["2", "2"]
    assert [in_use(fleet[name].home / "genai") for name in ("one", "two")] == ["1", "1"]
    assert play() == ["0", "0"]


def test_the_old_application_keeps_serving_whatever_is_wrong_with_the_new_one(tmp_path, tmp_path_factory, monkeypatch):
    def app(version, **files):
        return "--wheel", pure_wheel(tmp_path, "app", version, {"app/__init__.py": "", **files})

    def serving():
        url = f"http://127.0.0.1:{port}/v1/chat/completions"
        reply = requests.post(url, json={"messages": question(data_url())}, timeout=120)
        assert reply.json()["choices"][0]["message"]["content"] == "mostly red"
        [host] = edgebuild("status", *device.flags).json["hosts"]
        assert (host["service"]["state"], host["findings"]) == ("ready", [])
        return host["current"]["packages"]["app"]

    if os.geteuid() != 0:
        parts.unavailable("root, to give the device a systemd folder of its own")
    monkeypatch.setenv("EDGEBUILD_CACHE", str(tmp_path_factory.getbasetemp() / "deploy-cache"))
    with serving_ssh(tmp_path / "device") as device:
        assert edgebuild("deploy", *device.flags, "--service", expect=3).codes == ["systemd-missing"]
        device.ssh("mkdir -p /run/systemd/system && mount -t tmpfs none /etc/systemd/system")
        port = free_port()
        calls = systemctl.install(tmp_path / "device/bin", units="/etc/systemd/system", port=port)

        assert "model-absent" in edgebuild("deploy", *device.flags, "--service", *app("1")).stderr
        assert serving() == "1"
        packages = edgebuild("doctor", *device.flags, "--save", "target.json").json["target"]["packages"]
        assert ("onnxruntime-genai" in packages, "onnxruntime-genai" in Path("target.json").read_text()) == (
            True,
            False,
        )

        broken = edgebuild(
            "deploy", *device.flags, "--service", *app("2", **{"app/__init__.py": "import absent"}), expect=7
        )
        assert "No module named 'absent'" in broken.finding("application-broken")["message"]
        again = edgebuild("deploy", *device.flags, "--service").json["hosts"][0]["release"]
        assert (again["changed"], again["applications"], calls.read_text().count("restart")) == (False, ["app"], 1)

        ends_the_server = {"app.pth": "import os; 'NOTIFY_SOCKET' in os.environ and os._exit(1)\n"}
        unhealthy = edgebuild("deploy", *device.flags, "--service", *app("3", **ends_the_server), expect=7)
        assert unhealthy.finding("service-unhealthy")["message"].endswith("release 1, which serves again.")
        assert serving() == "1"

        (calls.parent / "denied").touch()
        assert "service-not-restarted" in edgebuild("deploy", *device.flags, *app("3", **ends_the_server)).codes
        assert edgebuild("status", *device.flags).codes == ["service-not-restarted"]
        (calls.parent / "denied").unlink()
        edgebuild("deploy", *device.flags, expect=7)  # it changes no release, but the service is behind
        assert serving() == "1"

        unit = "/etc/systemd/system/edgebuild-serve.service"
        device.ssh(f"""sed -i -e 's/^Restart=.*/Restart=always/' -e 's/^ExecStart=.*/& --queue 3/' {unit}""")
        edgebuild("deploy", *device.flags, *app("4"))
        assert serving() == "4"
        device.ssh(f"grep -q Restart=always {unit}")
        edgebuild("rollback", *device.flags)
        assert serving() == "1"

        other = tiny_model(tmp_path / "other")
        device.ssh(f"sed -i 's|--queue 3|--model {other}|' {unit} && systemctl restart edgebuild-serve")
        assert edgebuild("status", *device.flags).codes == ["service-other-model"]

        systemctl.stop(calls.parent)
        assert edgebuild("status", *device.flags, expect=7).codes == ["service-unhealthy"]
        (calls.parent / "denied").touch()
        assert "service-not-restarted" in edgebuild("deploy", *device.flags).codes
        (calls.parent / "denied").unlink()
        assert edgebuild("deploy", *device.flags).json["hosts"][0]["release"]["service"]["healthy"]
        systemctl.stop(calls.parent)
