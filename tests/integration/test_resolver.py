"""Which dependencies are chosen."""

import json
import random
import shutil
import subprocess
import sys

import pytest

from edgebuild.core import events
from edgebuild.core.cache import Cache
from edgebuild.core.errors import DownloadError
from edgebuild.targets.binary.wheel import read_wheel
from edgebuild.targets.named import named_target
from edgebuild.targets.target import Target
from edgebuild.wheels.builds import identity_of
from edgebuild.wheels.companions import info_of
from edgebuild.wheels.wheelhouse import Wheelhouse
from tests.support.cli import edgebuild
from tests.support.indexes import forget_pip_settings, link, publish, serving
from tests.support.models import Heard
from tests.support.parts import make_venv
from tests.support.wheels import pure_wheel

ORIN = named_target("orin-jp6.2")
SEEDS = [*range(8), 17, 33, 34, 38]  # the last four have several solutions, so the order of the search shows


@pytest.fixture
def index(tmp_path, monkeypatch):
    forget_pip_settings(monkeypatch)
    (tmp_path / "index").mkdir()
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "index").as_uri())
    return tmp_path / "index"


def chosen(*requirements, given=(), installed=(), path=(), target=ORIN, offline=False):
    wheelhouse = Wheelhouse.of(target, Cache.default(offline=offline))
    wheels = wheelhouse.dependencies(list(map(read_wheel, given)), requirements, dict(installed), path)
    return {wheel.name: wheel.version for wheel in wheels}


def install(site, name, version, *requires):
    (info := site / f"{name}-{version}.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("\n".join([f"Name: {name}", *(f"Requires-Dist: {text}" for text in requires)]))


def publish_conflict(index):
    """The newest `app` needs a `base` that `lib` rules out."""
    publish(index, "app", "1", ["base<2"])
    publish(index, "app", "2", ["base>=2"])
    publish(index, "lib", "1", ["base<2"])
    publish(index, "base", "1")
    publish(index, "base", "2")


def test_an_extra_brings_its_dependencies_and_no_other_extras(index):
    publish(index, "srv", "1", ["loop; extra == 'standard-io'", "absent; extra == 'docs'"])
    publish(index, "loop", "1")
    assert chosen("srv") == {"srv": "1"}
    assert chosen("SRV[Standard_IO]") == {"loop": "1", "srv": "1"}


def test_what_other_sources_gave_is_taken_from_the_cache_only_offline(index, tmp_path, monkeypatch):
    publish(index, "lib", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(publish(tmp_path / "private", "lib", "1+fork").parent))
    assert chosen("lib") == {"lib": "1+fork"}
    monkeypatch.delenv("PIP_FIND_LINKS")
    with events.listening(heard := Heard()):
        assert chosen("lib", offline=True) == {"lib": "1+fork"}
        assert chosen("lib") == chosen("lib", offline=True) == {"lib": "1"}
    assert [(each.code, each.message[-10:]) for each in heard.findings] == [("wheel-other-source", "lib 1+fork")]


def test_a_cached_wheel_that_was_yanked_since_is_passed_over_once_its_index_is_asked(index):
    publish(index, "lib", "1")
    page = (index / "lib/index.html").read_text()
    newer = publish(index, "lib", "2")
    assert chosen("lib") == {"lib": "2"}
    (index / "lib/index.html").write_text(page)
    link(newer, yanked="")
    assert chosen("lib") == chosen("lib", offline=True) == {"lib": "1"}


@pytest.mark.parametrize("over_http", [False, True])
def test_a_cached_wheel_gives_way_when_its_source_has_built_it_again_or_removed_it(over_http, index, monkeypatch):
    with serving(index) as server:
        monkeypatch.setenv("PIP_INDEX_URL", server.url if over_http else index.as_uri())
        for name in ("first", "second"):
            publish(index, name, "1")
            shutil.rmtree(index / "lib", ignore_errors=True)
            publish(index, "lib", "2", [name])
            assert chosen("lib==2") == {name: "1", "lib": "2"}
        shutil.rmtree(index / "lib")
        publish(index, "lib", "1")
        assert chosen("lib") == chosen("lib", offline=True) == {"lib": "1"}


def test_the_cache_opens_no_wheel_to_users_who_could_not_get_it(index, tmp_path, monkeypatch):
    def mode_of(name):
        [wheel] = Wheelhouse.of(ORIN, Cache.default()).dependencies([], [name], {})
        return wheel.path.stat().st_mode & 0o777

    monkeypatch.setenv("HOME", str(tmp_path))
    wheel = publish(index, "lib", "1")
    assert mode_of("lib") == 0o644
    wheel.parent.chmod(0o700)
    assert mode_of("lib") == 0o600
    with serving(index, login="user:word") as server:
        monkeypatch.setenv("PIP_INDEX_URL", server.url.replace("//", "//user:word@"))
        assert mode_of("lib") == 0o600


def test_a_build_is_known_to_be_public_only_from_the_source_of_its_successor(index, tmp_path, monkeypatch):
    def succeeds(old):
        wheelhouse = Wheelhouse.of(ORIN, Cache.default())
        return wheelhouse.has_beside(wheelhouse.listing("lib")[0], "1", identity_of(info_of(read_wheel(old))))

    (tmp_path / "own").mkdir()
    own = pure_wheel(tmp_path / "own", "lib", "1", {"lib.py": "own"})
    publish(index, "lib", "9")
    monkeypatch.setenv("PIP_FIND_LINKS", str(own.parent))
    assert not succeeds(own)
    monkeypatch.delenv("PIP_FIND_LINKS")
    link(public := pure_wheel(index / "lib", "lib", "1", {"lib.py": "public"}))
    assert (succeeds(public), succeeds(own)) == (True, False)


def test_any_opencv_serves_for_the_others_and_no_indexs_replaces_the_compiled_one(index, tmp_path):
    for name in ("opencv-python", "opencv-python-headless", "opencv-contrib-python"):
        publish(index, name, "4.8")
        publish(index, name, "5")
    wanted = ("opencv-python>=4.6", "opencv_python_headless<5")
    compiled = {"opencv-contrib-python": "4.14"}
    assert chosen(*wanted) == {"opencv-python": "4.8"}
    assert chosen(*wanted, installed=compiled) == {}
    own = publish(tmp_path, "opencv-contrib-python", "4.14")
    assert chosen(*wanted, given=[own], installed={"opencv-python": "5"}) == {}
    assert chosen("opencv-python>=5", installed={"opencv-python-headless": "4.8"}) == {"opencv-python-headless": "5"}
    with pytest.raises(DownloadError, match="opencv-contrib-python>=5"):
        chosen("opencv-python>=5", installed=compiled)


def test_an_extra_of_what_is_given_or_installed(index, tmp_path):
    publish(index, "loop", "1")
    publish(index, "srv", "2")
    given = publish(tmp_path / "mine", "srv", "1", ["loop; extra == 'standard'"])
    assert chosen("srv[standard]", given=[given]) == {"loop": "1"}
    install(tmp_path / "site", "srv", "1", "loop; extra == 'standard'")
    assert chosen("srv[standard]", installed={"srv": "1"}, path=[str(tmp_path / "site")]) == {"loop": "1"}


def test_backtracking(index):
    publish_conflict(index)
    assert chosen("app", "lib") == {"app": "1", "base": "1", "lib": "1"}


def test_a_conflict_names_both_sides(index):
    publish_conflict(index)
    with pytest.raises(DownloadError) as failure:
        chosen("app==2", "lib")
    [finding] = failure.value.findings
    assert finding.code == "wheel-unavailable"
    assert finding.message.splitlines()[1:] == ["app 2 needs base>=2.", "lib 1 needs base<2."]


def test_what_is_installed_stays_where_it_suits(index):
    publish_conflict(index)
    assert chosen("base", installed={"base": "1"}) == {}
    assert chosen("base", installed={"base": "1.1build1"}) == {}
    assert chosen("lib", installed={"base": "2"}) == {"base": "1", "lib": "1"}


def test_a_given_wheel_is_never_replaced(index):
    publish_conflict(index)
    given = index / "base/base-1-py3-none-any.whl"
    assert chosen("app", given=[given]) == {"app": "1"}
    with pytest.raises(DownloadError, match="base>=2"):
        chosen("app==2", given=[given])


def test_onnxruntime_is_never_added_but_its_extensions_are(index, tmp_path):
    for name in ("onnxruntime", "onnxruntime-gpu", "onnxruntime-genai", "numpy"):
        publish(index, name, "9")
    publish(index, "onnxruntime-extensions", "1", ["onnxruntime>=9"])
    wanted = ("onnxruntime_gpu>=9", "onnxruntime-extensions", "onnxruntime-genai")
    mine = [publish(tmp_path, "onnxruntime-gpu", "1", ["numpy"]), publish(tmp_path, "onnxruntime-genai-cuda", "1")]
    assert chosen(*wanted, given=mine) == {"numpy": "9", "onnxruntime-extensions": "1"}
    installed = {"onnxruntime-gpu": "1", "onnxruntime-genai-cuda": "1"}
    assert chosen(*wanted, installed=installed) == {"onnxruntime-extensions": "1"}


@pytest.mark.parametrize(
    ("marker", "on_orin", "on_pc"),
    [
        ("platform_machine == 'aarch64'", True, False),
        ("python_version < '3.11'", True, False),
        ("python_full_version >= '3.10.2' and implementation_version < '3.11'", True, False),
        ("'tegra' in platform_release", True, False),
        ("sys_platform == 'darwin' and platform_release >= '20'", False, False),
        ("os_name == 'posix' and platform_python_implementation == 'CPython'", True, True),
    ],
)
def test_markers_are_those_of_the_target(marker, on_orin, on_pc, index):
    publish(index, "lib", "1")
    assert bool(chosen(f"lib; {marker}")) == on_orin
    assert bool(chosen(f"lib; {marker}", target=Target(name="pc", arch="x86_64", python="3.13"))) == on_pc


def test_wheels_that_pip_would_pass_over(index):
    publish(index, "lib", "1")
    publish(index, "lib", "2", metadata="Requires-Python: >=3.12\n")
    publish(index, "lib", "3", ["not a requirement"])
    publish(index, "lib", "4", yanked="")
    publish(index, "lib", "5rc1")
    assert chosen("lib") == {"lib": "1"}
    assert chosen("lib==4") == {"lib": "4"}
    assert chosen("lib>=5rc1") == {"lib": "5rc1"}


def test_a_requirement_with_an_address_is_not_met_by_its_namesake_on_the_index(index):
    publish(index, "lib", "1")
    with pytest.raises(DownloadError, match="address of its own"):
        chosen("lib @ http://127.0.0.1:9/lib-1-py3-none-any.whl")


def test_a_second_run_downloads_nothing_and_needs_no_index_even_where_it_backtracks(index, monkeypatch):
    publish_conflict(index)
    with serving(index) as server:
        monkeypatch.setenv("PIP_INDEX_URL", server.url)
        with pytest.raises(DownloadError, match="the cache lacks app"):
            chosen("app", "lib", offline=True)
        assert server.requests == []
        first = chosen("app", "lib")
        server.requests.clear()
        assert (chosen("app", "lib", offline=True), server.requests) == (first, [])
        assert chosen("app", "lib") == first
        assert [path for path, _ in server.requests] == ["/app/", "/base/", "/lib/"]
        server.login = "user:expired"
        assert chosen("app", "lib") == first


def publish_graph(index, prefix, chance):
    """Five projects that need later ones, with ranges, extras and markers. Returns what to ask for."""
    names = [f"{prefix}-{letter}" for letter in "abcde"]

    def requirement(name, conditions):
        extra = chance.choice(["", "", "[more]"])
        limit = chance.choice(["", "", ">=2", ">=3", "<2", "<3", "==2", "!=3"])
        return f"{name}{extra}{limit}{chance.choice(conditions)}"

    conditions = ["", "", "", "; extra == 'more'", "; os_name == 'nt'"]
    for place, name in enumerate(names):
        later = names[place + 1 :]
        for version in "123":
            requires = [requirement(other, conditions) for other in chance.sample(later, min(2, len(later)))]
            publish(index, name, version, requires, metadata="Provides-Extra: more\n")
    return [requirement(name, [""]) for name in names[:2]]


def pip_chooses(requirements):
    command = [sys.executable, "-m", "pip", "install", "--dry-run", "--ignore-installed", "--quiet", "--report=-"]
    run = subprocess.run([*command, "--disable-pip-version-check", *requirements], capture_output=True, text=True)
    if run.returncode:
        assert "ResolutionImpossible" in run.stderr
        return None
    entries = [entry["metadata"] for entry in json.loads(run.stdout)["install"]]
    return {entry["name"].replace("_", "-"): entry["version"] for entry in entries}


def test_install_adds_extras_and_backtracks(index, tmp_path):
    """`srv` is installed already, so only its own metadata there tells what its extra needs."""
    publish_conflict(index)
    publish(index, "loop", "1")
    publish(index, "onnxruntime-extensions", "1")
    python = make_venv(tmp_path / "venv", publish(tmp_path, "srv", "1", ["loop; extra == 'standard'"]))
    mine = publish(tmp_path, "mine", "1", ["srv[standard]", "onnxruntime-extensions", "app", "lib"])
    edgebuild("install", "--python", python, "--wheel", mine)
    installed = {path.stem for path in tmp_path.glob("venv/lib/*/site-packages/*.dist-info")}
    assert installed == {"mine-1", "srv-1", "loop-1", "onnxruntime_extensions-1", "app-1", "lib-1", "base-1"}


def test_generated_graphs_resolve_as_with_pip(index):
    """The graphs share no project, so one run of pip answers for all that have a solution."""
    ours, solvable, unsolvable = {}, [], []
    for seed in SEEDS:
        requirements = publish_graph(index, f"g{seed}", random.Random(seed))
        try:
            ours |= chosen(*requirements)
            solvable += requirements
        except DownloadError:
            unsolvable.append(requirements)
    assert ours == pip_chooses(solvable)
    assert unsolvable
    assert [pip_chooses(requirements) for requirements in unsolvable] == [None] * len(unsolvable)
