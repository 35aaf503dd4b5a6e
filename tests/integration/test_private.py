"""A device remembers the user's own packages, and takes no public one of the same name in their place."""

import shlex
import subprocess
from pathlib import Path

import msgspec
import pytest
from msgspec import structs

from edgebuild.core.cache import Cache
from edgebuild.deploy.bundle import read_bundle, write_bundle
from edgebuild.deploy.client import Installer
from edgebuild.deploy.installer.install import Choices
from edgebuild.deploy.manifest import Shipment
from tests.support import parts
from tests.support.cli import edgebuild
from tests.support.models import failure_of
from tests.support.parts import call
from tests.support.shipments import install_as_46f725f, tiny_shipment
from tests.support.wheels import pure_wheel

INSTALLER = Installer(str(parts.python()))
REFUSED = (3, "wheel-not-yours")


def shipment(version=None, *, private=(), given=(), name="lib"):
    """With the library in this version, if one is named."""
    wheels = [pure_wheel(Path.cwd(), name, version, {})] if version else []
    made = tiny_shipment(files={f"wheels/{path.name}": path.read_bytes() for path in wheels}, applications=given)
    packages = made.manifest.packages | ({name: version} if version else {})
    return Shipment(structs.replace(made.manifest, packages=packages, private=private), made.read)


def run_bundle(sent, *flags):
    write_bundle(Path("bundle"), sent)
    command = ["sh", "bundle", "--venv", "genai", *flags]
    return subprocess.run(command, capture_output=True, text=True, env={"PYTHON": str(parts.python())}, check=False)


def deploy(sent, **choices):
    return INSTALLER.install(sent, Choices(str(Path("genai").absolute()), **choices))


def by_deployment():
    assert deploy(shipment("1", private=("lib",))).private == ("lib",)


def by_bundle():
    assert run_bundle(shipment("1", private=("lib",))).returncode == 0


def by_an_earlier_edgebuild():
    sent = shipment("1", given=("lib",))
    install_as_46f725f(sent, Path("genai").absolute())


def by_pip():
    deploy(shipment())
    wheel = pure_wheel(Path.cwd(), "lib", "1", {})
    call(parts.python(), "-m", "pip", "--python", "genai/bin/python", "install", "-q", "--no-index", wheel)


def by_pip_and_its_name():
    deploy(shipment())
    pure_wheel(Path.cwd(), "lib", "1", {})
    call(parts.python(), "-m", "pip", "--python", "genai/bin/python", "install", "-q", "--no-index", "-f", ".", "lib")


@pytest.mark.parametrize("bring", [by_deployment, by_bundle, by_an_earlier_edgebuild, by_pip, by_pip_and_its_name])
def test_a_namesake_is_refused_however_the_library_came_and_after_it_is_gone(bring):
    bring()
    assert failure_of(deploy, shipment("9")) == failure_of(deploy, shipment("9"), fresh=True, force=True) == REFUSED
    assert "lib" not in deploy(shipment(), fresh=True).packages
    status = INSTALLER.status(str(Path("genai").absolute()))
    assert {*status.private, *status.doubtful} == {"lib"}
    assert failure_of(deploy, shipment("9")) == REFUSED
    assert deploy(shipment("2", private=("lib",))).packages["lib"] == "2"


def test_a_rollback_forgets_nothing_that_pip_installed():
    deploy(shipment("1", name="other"))
    by_pip_and_its_name()
    assert "lib" not in INSTALLER.roll_back(str(Path("genai").absolute())).packages
    assert failure_of(deploy, shipment("9")) == REFUSED


def test_a_library_counts_though_its_release_failed_or_only_another_device_has_it():
    assert failure_of(deploy, shipment("9"), private=["lib"]) == REFUSED
    assert failure_of(deploy, shipment("1", private=("lib",)), check=["false"])[1] == "check-failed"
    assert failure_of(deploy, shipment("9")) == REFUSED


def test_the_fix_of_a_bundles_refusal_works_and_is_needed_once():
    by_bundle()
    refused = run_bundle(shipment("9"))
    assert (refused.returncode, refused.stderr.splitlines()[-1].endswith("add --public lib")) == (3, True)
    assert run_bundle(shipment("9"), "--public", "lib").returncode == 0
    assert deploy(shipment("10")).private == ()


def test_setup_says_where_the_flag_of_that_fix_belongs():
    by_bundle()
    write_bundle(Path("public"), shipment("9"))
    refused = edgebuild("setup", "--bundle", "public", "--venv", "genai", "--python", parts.python(), expect=3)
    flags, command = (finding["fix"] for finding in refused.json["findings"])
    words = [*shlex.split(command.partition(": ")[2]), *flags.split()[-2:]]
    call("env", f"PYTHON={parts.python()}", *words)
    assert INSTALLER.status(str(Path("genai").absolute())).current.packages["lib"] == "9"


def test_the_very_wheel_that_the_device_has_is_no_namesake():
    sent = shipment("1", private=("lib",))
    deploy(sent)
    assert not deploy(Shipment(structs.replace(sent.manifest, private=()), sent.read)).changed


def test_what_pip_installed_is_public_once_a_bundle_has_that_very_build():
    by_pip_and_its_name()
    assert [deploy(shipment(version)).packages["lib"] for version in "12"] == ["1", "2"]


def test_what_needed_a_login_gives_way_only_to_another_that_did():
    def restricted(version):
        sent = shipment(version)
        return Shipment(structs.replace(sent.manifest, restricted=("lib",)), sent.read)

    assert [deploy(restricted(version)).packages["lib"] for version in "12"] == ["1", "2"]
    assert failure_of(deploy, shipment("9")) == REFUSED
    assert deploy(shipment("9"), public=["lib"]).changed
    assert deploy(shipment("10")).changed


def test_a_bundle_of_an_earlier_format_cannot_say_whose_a_wheel_is_and_so_only_warns():
    by_deployment()
    sent = shipment("2")
    run = run_bundle(Shipment(structs.replace(sent.manifest, format=3, private=msgspec.UNSET), sent.read))
    assert (run.returncode, "warning[wheel-not-yours]" in run.stderr) == (0, True)


def test_a_bundle_keeps_the_names():
    write_bundle(Path("bundle"), shipment("1", private=("lib",)))
    assert read_bundle(Path("bundle"), Cache.default()).manifest.private == ("lib",)
