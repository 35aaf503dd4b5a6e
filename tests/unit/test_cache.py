"""A cache that the user shares: what `clean` frees, what is overwritten, and what is remembered."""

import os
import re
import shutil
import tarfile
from pathlib import Path

import pytest

from edgebuild import api
from edgebuild.core import cache as caches
from edgebuild.core import resources, trees
from edgebuild.core.cache import AREAS, Cache
from edgebuild.deploy.installer import service
from edgebuild.models import store
from edgebuild.models.inference.defaults import note_environment, record_model
from edgebuild.targets.named import named_target
from edgebuild.wheels.resolver import Compatibility
from edgebuild.wheels.wheel_cache import WheelCache
from tests.support.models import failure_of
from tests.support.upstream import DATA, write_files

USERS_FILES = {f"{area}/{name}": "mine" for area in AREAS for name in ("notes.txt", "project/main.c")}
PULLED = "models/owner--tiny/cpu"


@pytest.fixture
def cache():
    return Cache.default()


@pytest.fixture
def first_cache(cache):
    """As the first release wrote it in building, failing to build and pulling; large files were left out."""
    with tarfile.open(DATA / "formats/cache-1.tar.gz") as archive:
        archive.extractall(cache.root, filter="data")
    return cache


def contents(cache):
    files = (path for path in cache.root.rglob("*") if path.is_file() and path.suffix not in (".lock", ".TAG"))
    return {str(path.relative_to(cache.root)): path.read_text(errors="replace") for path in files}


def keep(cache, area, name, text="made"):
    return trees.kept(cache.folder(area) / name, cache, lambda draft: write_files(draft, {"a.h": text}))


@pytest.mark.parametrize("is_link", [False, True])
def test_clean_empties_the_tagged_folder_and_touches_nothing_outside_it(is_link, cache, tmp_path):
    if is_link:
        (tmp_path / "disk").mkdir()
        cache.root.symlink_to(tmp_path / "disk")
    write_files(cache.root, USERS_FILES)
    for area in AREAS.keys() - {"models"}:
        write_files(cache.folder(area), {"a/b.o": "made", ".c.99999999.draft": "cut"})
    keep(cache, "sources", "d" * 40)
    with api.listening(api.Recorder()) as heard:
        areas = api.clean(models=True, cache=cache)
    assert contents(cache) == USERS_FILES
    assert [(area.name, area.other_bytes) for area in areas] == [(name, 8) for name in AREAS]
    assert [finding.code for finding in heard.findings] == ["cache-other-files"]


def test_an_area_that_is_a_link_to_a_folder_of_the_users_is_not_emptied(cache, tmp_path):
    cache.folder("logs").with_name("ccache").symlink_to(write_files(tmp_path / "mine", {"object": "mine"}))
    api.clean(models=True, cache=cache)
    assert (tmp_path / "mine/object").exists()


@pytest.mark.parametrize("tag", [{}, {"managed/CACHEDIR.TAG": "Signature: 8a477f597d28d172789f06886806bc55"}])
def test_a_folder_without_the_tag_is_neither_used_nor_emptied(tag, cache):
    write_files(cache.root, {"managed/logs/notes.txt": "mine", **tag})
    assert failure_of(cache.folder, "logs") == (2, "cache-name-taken")
    for free in (False, True):
        assert failure_of(api.clean, show=not free, models=True, cache=cache) == (2, "cache-name-taken")
    assert contents(cache) == {"managed/logs/notes.txt": "mine"}


def test_a_model_that_an_earlier_release_pulled_is_found_and_only_it_is_freed(first_cache):
    [receipt] = store.cached_receipts("owner/tiny", first_cache)
    assert receipt.is_whole(first_cache.root / PULLED, first_cache)
    others = {name for name in contents(first_cache) if not name.startswith(("models/", "managed/"))}
    api.clean(models=True, cache=first_cache)
    assert set(contents(first_cache)) == others


def test_the_changelogs_step_moves_an_earlier_caches_downloads_over(first_cache):
    [step] = re.findall(r"`mv (.*) managed/`", (DATA.parents[1] / "CHANGELOG.md").read_text())
    api.clean(cache=first_cache)
    for name in step.split():
        shutil.move(first_cache.root / name, first_cache.managed)
    assert trees.intact(first_cache.folder("headers") / "1.24.2", first_cache)
    wheels = WheelCache.of_pips(Cache(first_cache.root, offline=True), Compatibility.of(named_target("orin-jp6.2")), ())
    assert len(wheels.files("edgebuild-loader-path")) == 1


@pytest.mark.parametrize(("free", "models"), [(False, True), (True, False)])
def test_models_stay_unless_they_are_asked_for(free, models, first_cache):
    write_files(first_cache.folder("weights"), {"tiny/model.safetensors": "large"})
    log = first_cache.entry("logs", "a.log")
    log.touch()
    areas = {area.name: area for area in api.clean(show=not free, models=models, cache=first_cache)}
    assert {f"{PULLED}/model.onnx", "managed/weights/tiny/model.safetensors"} <= contents(first_cache).keys()
    assert (areas["models"].freed, areas["models"].other_bytes, log.exists()) == (False, 0, not free)


def test_what_the_user_changed_in_a_model_stays(first_cache):
    changes = {f"{PULLED}/genai_config.json": "{}", f"{PULLED}/notes.part": "mine"}
    write_files(first_cache.root, changes)
    api.clean(models=True, cache=first_cache)
    left = contents(first_cache)
    assert changes.items() <= left.items()
    assert f"{PULLED}/model.onnx" not in left


@pytest.mark.parametrize("known", ["noted", "taken over", "default", "active", "served"])
@pytest.mark.parametrize("model", [PULLED, "managed/self-test/tiny"])
def test_the_model_that_an_environment_points_to_stays(model, known, first_cache, tmp_path, monkeypatch):
    write_files(first_cache.folder("self-test"), {"tiny/model.onnx": "made", "other/model.onnx": "made"})
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(service, "UNIT_FOLDER", tmp_path)
    venv = tmp_path / ("genai" if known == "default" else "my env")
    place = Path(f"{venv}.releases/0") if known == "taken over" else venv
    record_model(place, None, first_cache.root / model)
    if known in ("noted", "taken over"):
        note_environment(venv, first_cache)
    elif known == "active":
        monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    elif known == "served":
        (tmp_path / service.UNIT).write_text(service.unit_text(venv))

    with api.listening(api.Recorder()) as heard:
        api.clean(models=True, cache=first_cache)
    assert [name for name in contents(first_cache) if name.endswith("/model.onnx")] == [f"{model}/model.onnx"]
    assert str(place) in heard.findings[0].message
    shutil.rmtree(place)
    api.clean(models=True, cache=first_cache)
    assert not (first_cache.root / model).exists()


def test_a_changed_entry_is_made_again_and_the_change_is_kept(cache):
    folder = keep(cache, "headers", "1.20.0")
    (folder / "a.h").write_text("mine")
    assert (keep(cache, "headers", "1.20.0") / "a.h").read_text() == "made"
    (folder / "a.h").write_text("mine too")
    api.clean(models=True, cache=cache)
    assert contents(cache) == {"1.20.0.changed-1/a.h": "mine", "1.20.0.changed-2/a.h": "mine too"}


def test_clean_is_refused_while_a_command_runs(cache):
    folder = keep(cache, "headers", "1.20.0")
    with cache.in_use():
        assert failure_of(api.clean, models=False, cache=cache) == (3, "cache-busy")
        assert api.clean(show=True, cache=cache)
    assert folder.exists()
    api.clean(cache=cache)
    assert not folder.exists()


def test_commands_share_the_cache(cache):
    with cache.in_use(), cache.in_use(), cache.lock("a build"):
        assert keep(cache, "headers", "1.20.0").is_dir()


def test_a_cache_that_cannot_be_made_does_not_stop_a_command(tmp_path):
    (tmp_path / "file").touch()
    cache = Cache(tmp_path / "file/cache")
    with cache.in_use():
        assert cache.remember("question", int, lambda: 1) == 1


def test_a_memo_lasts_until_the_code_changes(cache, monkeypatch):
    path = os.fsdecode(b"caf\xe9")
    assert cache.remember(path, str, lambda: path) == path
    assert cache.remember(path, str, lambda: "asked again") == path
    assert cache.remember(os.fsdecode(b"caf\xe8"), str, lambda: "another") == "another"
    monkeypatch.setattr(caches, "code_fingerprint", lambda: "fixed")
    assert cache.remember(path, str, lambda: "asked again") == "asked again"


def test_the_fingerprint_follows_code_and_data_but_not_their_place_or_bytecode(tmp_path):
    copy = shutil.copytree(resources.shipped("src/edgebuild/targets"), tmp_path / "copy")
    write_files(copy, {"__pycache__/other.pyc": ""})
    assert resources.code_fingerprint(copy) == resources.code_fingerprint("targets")
    for name in ("probe.py", "jetson.toml"):
        edited = write_files(shutil.copytree(copy, tmp_path / name), {name: "# fixed"})
        assert resources.code_fingerprint(edited) != resources.code_fingerprint("targets")
