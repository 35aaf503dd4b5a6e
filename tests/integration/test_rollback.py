"""Where a fleet ends after deployments and rollbacks. Each device is a folder here; tests/system has real ssh."""

import contextlib
import functools
import random
import time
from pathlib import Path

import pytest

from edgebuild import api
from edgebuild.core import process
from edgebuild.core.errors import InstallError, RefusalError
from edgebuild.deploy import hosts
from edgebuild.deploy.client import Installer
from edgebuild.deploy.installer.install import Choices
from edgebuild.deploy.installer.status import NOT_CHANGED
from tests.support import parts
from tests.support.cli import edgebuild
from tests.support.models import failure_of
from tests.support.parts import call
from tests.support.shipments import in_use, install_as_46f725f, tiny_bundle, tiny_shipment

ALL = ("a", "b", "c")


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """The hosts that cannot be reached."""
    unreachable = set()

    @contextlib.contextmanager
    def installer_on(host, python, config):
        if host in unreachable:
            raise InstallError("host-unreachable", f"{host} is off.", "Turn it on.")
        Path(host).mkdir(exist_ok=True)
        yield Installer(str(parts.python()), functools.partial(process.run, cwd=Path(host)), host)

    monkeypatch.setattr(hosts, "installer_on", installer_on)
    return unreachable


def deploy(version, on=ALL, *, failing_on="", **options):
    check = f"sh -c 'case $VIRTUAL_ENV in */[{failing_on}]/genai*) exit 1; esac'" if failing_on else None
    bundle = tiny_bundle(Path(f"{version}.bundle").absolute(), version)
    api.deploy(api.DeployOptions(host=on, venv="genai", bundle=bundle, check=check, **options))


def rollback(on=ALL, **options):
    """The version that each device then runs, with `!` if it failed."""
    reports = api.rollback(hosts=on, venv="genai", **options).hosts
    return " ".join(in_use(Path(report.host, "genai")) + "!" * bool(report.exit_code) for report in reports)


@pytest.fixture(scope="module")
def device_on_version_2(tmp_path_factory):
    home = tmp_path_factory.mktemp("device")
    for version in "12":
        Installer(str(parts.python())).install(tiny_shipment(version), Choices(str(home / "genai")))
    return home


@pytest.fixture
def on_version_2(device_on_version_2):
    for host in ALL:
        call("cp", "-a", device_on_version_2, host)


def test_a_deployment_that_failed_everywhere_leaves_nothing_to_roll_back(on_version_2):
    deploy("3", failing_on="abc")
    assert [host.previous for host in api.status(ALL, venv="genai")] == [None] * 3
    with api.listening(api.Recorder()) as heard:
        assert rollback() == "2 2 2"
    assert [(each.code, each.message[:2]) for each in heard.findings] == [
        ("not-rolled-back", f"{host}:") for host in ALL
    ]

    assert [rollback(to="demo==1") for _ in range(2)] == ["1 1 1"] * 2
    assert (rollback(), rollback(undo=True)) == ("1 1 1", "2 2 2")
    assert (rollback("a"), rollback("a", to="2"), rollback()) == ("1", "2", "1 2 2")


def test_only_the_devices_that_changed_go_back_and_that_can_be_undone(on_version_2):
    deploy("3", failing_on="b", stop_on_failure=True)
    elsewhere = api.Cache(Path("a colleague's cache"))
    previous = [host.previous for host in api.status(ALL, venv="genai", cache=elsewhere)]
    assert [each and each.release for each in previous] == [2, None, None]
    assert [rollback(cache=elsewhere) for _ in range(2)] == ["2 2 2"] * 2
    assert [rollback(undo=True) for _ in range(2)] == ["3 2 2"] * 2
    assert rollback() == "2 2 2"


@pytest.mark.parametrize("mistake", ["--hots a", "--host a --parallel many", "--host @lost.txt"])
def test_a_deployment_that_stopped_at_its_flags_does_not_get_the_one_before_undone(on_version_2, mistake, monkeypatch):
    edgebuild("deploy", *mistake.split(), expect=2)
    with pytest.raises(RefusalError, match="before it tried any device"):
        rollback()
    assert [in_use(Path(host, "genai")) for host in ALL] == ["2"] * 3
    monkeypatch.setattr(time, "time", functools.partial(float, time.time() + 60))
    assert rollback("a") == "1"


def test_running_a_deployment_again_is_the_same_deployment(on_version_2):
    deploy("3", failing_on="b")
    deploy("3", ALL[::-1])
    deploy("3")
    assert rollback() == "2 2 2"


def test_a_repeat_that_fails_takes_back_only_what_had_not_succeeded_everywhere(on_version_2, offline):
    deploy("3")
    offline.add("c")
    for _night in range(2):
        deploy("3")
        assert rollback() == "3 3 3!"
    offline.clear()
    deploy("3", failing_on="c")
    assert ([host.previous for host in api.status(ALL, venv="genai")], rollback()) == ([None] * 3, "3 3 3")
    deploy("4", failing_on="c")
    deploy("4", failing_on="c")
    assert rollback() == "3 3 3"


@pytest.mark.parametrize("failures", [0, 1])
def test_a_run_that_changes_a_device_is_no_repeat_of_one_that_had_succeeded(failures, on_version_2):
    deploy("3")
    Installer(str(parts.python())).install(tiny_shipment("4"), Choices(str(Path("c/genai").absolute())))
    for _ in range(failures):
        deploy("3", failing_on="c")
    for _ in range(2):
        deploy("3")
    assert rollback() == "3 3 4"


def test_a_run_that_changes_nothing_does_not_count_on_any_hosts_or_after_a_bundle(on_version_2):
    deploy("2")
    assert rollback() == "1 1 1"
    deploy("3")
    deploy("3", "a")
    assert (rollback("b", to="demo==3"), rollback()) == ("3", "1 1 1")


def test_going_to_a_release_can_be_completed_and_undone_and_a_typo_changes_nothing(on_version_2, offline):
    assert (rollback(to="9"), rollback(), rollback(undo=True)) == ("2! 2! 2!", "1 1 1", "2 2 2")
    offline.add("c")
    assert rollback(to="demo==1") == "1 1 2!"
    offline.clear()
    assert (rollback(to="demo==1"), rollback(undo=True)) == ("1 1 1", "2 2 2")


@pytest.mark.parametrize("seed", range(2))
def test_a_rollback_restores_the_fleet_from_before_the_last_deployment_whatever_came_between(
    seed, on_version_2, offline
):
    chance, colleague = random.Random(seed), api.Cache(Path("a colleague's cache"))

    def some(hosts, least=0):
        return chance.sample(hosts, chance.randint(least, len(hosts)))

    def running():
        return " ".join(in_use(Path(host, "genai")) for host in ALL)

    def change_nothing():
        host = chance.choice(ALL)
        version = in_use(Path(host, "genai"))
        chance.choice([lambda: deploy(version, host), lambda: rollback(host, to=f"demo=={version}"), list])()

    for version in "345":
        before, on = running(), some(ALL, least=1)
        for _try in range(chance.randint(1, 3)):
            failing = some(on) if _try == 0 or chance.random() < 0.5 else []
            offline.update(some(failing) if _try == 0 else [])
            deploy(version, on, failing_on="".join(failing), stop_on_failure=_try == 0 and chance.random() < 0.3)
            machine = {} if offline or chance.random() < 0.5 else {"cache": colleague}
            offline.clear()
            if not failing:
                break
        after = running()
        change_nothing()
        foretold = [
            (host.previous or host.current).packages["demo"] for host in api.status(ALL, venv="genai", **machine)
        ]
        assert [" ".join(foretold), rollback(**machine)] == [before] * 2
        change_nothing()
        assert rollback(**machine) == before
        if chance.random() < 0.7:
            assert rollback(undo=True, **machine) == after


def test_a_canary_is_left_with_a_warning_whose_command_takes_it_back(on_version_2):
    def warnings():
        with api.listening(api.Recorder()) as heard:
            return rollback(), [finding for finding in heard.findings if finding.severity == "warning"]

    deploy("3", "a")
    deploy("3")
    assert [host.why_no_previous for host in api.status(ALL, venv="genai")] == [NOT_CHANGED, "", ""]
    running, [left] = warnings()
    assert (running, rollback("a"), warnings()[1]) == ("3 2 2", "3", [left])
    assert left.message.startswith("a still runs what was just withdrawn from b, c.")
    assert left.fix.endswith(": edgebuild rollback --host a --to 2 --venv genai")
    assert (rollback("a", to="2"), warnings()) == ("2", ("2 2 2", []))


def test_a_canary_that_the_deployment_changed_too_is_named(on_version_2):
    deploy("3", ["a"])
    more = tiny_bundle(Path("more.bundle").absolute(), "3", files={"model/labels": b"more"})
    api.deploy(api.DeployOptions(host=ALL, venv="genai", bundle=more))
    with api.listening(api.Recorder()) as heard:
        assert rollback() == "3 2 2"
    assert [each.message[:12] for each in heard.findings if each.code == "withdrawn-still-runs"] == ["a still runs"]
    deploy("3")
    assert rollback() == "3 2 2"


def test_deploying_the_old_version_after_a_failure_is_a_deployment_of_its_own(on_version_2):
    deploy("3", failing_on="b", stop_on_failure=True)
    deploy("2")
    assert rollback() == "3 2 2"


def test_a_deployment_that_reached_no_device_counts_too(on_version_2, offline):
    offline.add("a")
    deploy("3", "a")
    offline.clear()
    assert rollback("a") == "2"
    deploy("3", "a")
    assert failure_of(api.deploy, api.DeployOptions(host="a", venv="genai", bundle="typo")) == (2, "file-unreadable")
    assert rollback("a") == "3"


def test_a_deployment_that_was_refused_before_anything_was_sent_counts_on_any_machine(on_version_2):
    [report] = api.deploy(api.DeployOptions(host="a", venv="genai", wheel="absent.whl"))
    assert (report.exit_code, rollback("a", cache=api.Cache(Path("other")))) == (2, "2")


def test_a_first_deployment_cannot_be_undone_and_a_device_without_one_is_left():
    deploy("1", ("a", "b"), failing_on="b")
    reports = api.rollback(hosts=("a", "b"), venv="genai").hosts
    assert ([report.exit_code for report in reports], reports[1].release.release) == ([6, 0], None)
    assert api.rollback(hosts="a", venv="typo").hosts[0].exit_code == 6


@pytest.mark.parametrize("made_by", ["a bundle", "46f725f"])
def test_devices_that_installed_a_bundle_themselves_go_back_together(made_by, tmp_path):
    for version, names in (("1", "c"), ("2", "abc"), ("3", "ab")):
        for name in names:
            venv = tmp_path / name / "genai"
            venv.parent.mkdir(exist_ok=True)
            shipment = tiny_shipment(version, applications=("demo",))
            if made_by == "46f725f":
                install_as_46f725f(shipment, venv)
            else:
                Installer(str(parts.python())).install(shipment, Choices(str(venv)))
    assert (rollback(), rollback(), rollback(undo=True)) == ("2 2 2", "2 2 2", "3 3 2")
