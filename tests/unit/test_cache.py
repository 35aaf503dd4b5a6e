"""A cache that the user shares: what `clean` frees, what is overwritten, and what is remembered."""

import hashlib
import os
import shutil
import tarfile

import pytest

from edgebuild.errors import InputError, RefusalError
from edgebuild.model import store
from edgebuild.system import cache as caches
from edgebuild.system import resources, trees
from edgebuild.system.cache import AREAS, Cache, fingerprint
from edgebuild.workflow.clean import clean
from tests.support.upstream import DATA, write_files

KEY = "0123456789abcdef"
USERS_FILES = {
    **{f"{area}/notes.txt": "mine" for area in [*AREAS, "locks"]},
    **{f"{area}/project/main.c": "mine" for area in AREAS},
    f"sources/{'c' * 40}/main.c": "mine",
    "sources/project.sha256": "0" * 64,
    "wheels/tool-1-py3-none-any.whl": "mine",
    "wheels/aarch64-py3.10-910f8365/pip (copy).whl": "mine",
    f"builds/app-1.0-{KEY}/main.o": "mine",
    f"built/app-1.0-{KEY}/app-1-py3-none-any.whl": "mine",
    f"logs/train-{KEY}.log": "mine",
    "logs/docker-compose.log": "mine",
    f"memos/{KEY}": "mine",
    "models/owner--tiny/mine/model.onnx": "mine",
    "scratch/tmpa1b2c3d4/results.csv": "mine",
    "headers/1.20.0/onnxruntime_c_api.h": "mine",
}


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
    files = (path for path in cache.root.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {str(path.relative_to(cache.root)): path.read_text(errors="replace") for path in files}


def keep(cache, area, name, text="made"):
    return trees.kept(cache.folder(area) / name, cache, lambda draft: write_files(draft, {"a.h": text}))


def test_clean_frees_a_cache_of_the_first_release_and_none_of_the_users_files(first_cache):
    write_files(first_cache.root, USERS_FILES)
    areas = clean(first_cache, free=True, models=True)
    left = contents(first_cache)
    # The first release's seal does not cover a dist/, so nothing shows that this source is unchanged.
    [unsealed] = [name.partition("/")[2][:40] for name in left if name.endswith("/dist/b.h")]
    assert {name: text for name, text in left.items() if unsealed not in name} == USERS_FILES
    assert {area.name for area in areas if area.bytes and area.freed} == set(AREAS) - {
        "scratch",
        "timings",
        "converters",
    }
    assert all(area.other_bytes for area in areas)


def test_a_cache_of_the_first_release_is_still_used(first_cache):
    root = first_cache.root
    folders = [*root.glob("sources/*/"), *root.glob("headers/*/"), *root.glob("dependencies/*/*/")]
    folders = [folder for folder in folders if folder.is_dir()]
    assert [trees.intact(folder, first_cache) for folder in folders] == [True] * 4
    [receipt] = store.cached_receipts("owner/tiny", first_cache)
    assert receipt.is_whole(root / "models/owner--tiny/cpu", first_cache)
    assert first_cache.compiler_cache() == root / "ccache"
    assert (root / "wheels" / f"aarch64-py3.10-{fingerprint(['2.35', None])[:8]}").is_dir()


@pytest.mark.parametrize(("free", "models"), [(False, True), (True, False)])
def test_models_stay_unless_they_are_asked_for(free, models, first_cache):
    areas = {area.name: area for area in clean(first_cache, free=free, models=models)}
    assert "models/owner--tiny/cpu/model.onnx" in contents(first_cache)
    assert (areas["models"].freed, areas["models"].other_bytes) == (False, 0)
    assert any(first_cache.root.glob("built/*")) != free


def test_what_the_user_changed_in_an_entry_stays(first_cache):
    changes = {"headers/1.24.2/onnxruntime_c_api.h": "mine", "models/owner--tiny/cpu/genai_config.json": "{}"}
    write_files(first_cache.root, changes)
    clean(first_cache, free=True, models=True)
    left = contents(first_cache)
    assert changes.items() <= left.items()
    assert "models/owner--tiny/cpu/model.onnx" not in left


def test_a_downloaded_wheel_that_the_user_replaced_stays(cache):
    for name, content in {"same": "made", "replaced": "mine"}.items():
        cache.entry("wheels", f"index/{name}.whl").write_text(content)
        cache.entry("wheels", f"index/{name}.sha256").write_text(hashlib.sha256(b"made").hexdigest())
    clean(cache, free=True, models=False)
    assert {path.name for path in cache.root.glob("wheels/*/*")} == {"replaced.whl", "replaced.sha256"}


def test_clean_frees_what_was_claimed_or_left_by_a_kill(cache, tmp_path):
    (tmp_path / "disk").mkdir()
    cache.root.symlink_to(tmp_path / "disk")
    write_files(cache.root, USERS_FILES)
    cache.entry("wheels", "sdists/a.tar.gz").write_text("made")
    cache.entry("logs", "never-written.log")
    write_files(cache.entry("builds", "work"), {"a.o": "made"})
    write_files(cache.compiler_cache(), {"a/1/object": "made"})
    keep(cache, "sources", "d" * 40)
    write_files(cache.root, {"sources/.a.99999999.draft/a.c": "cut", "scratch/edgebuild-tmp.a1b2c3d4/a": "cut"})
    clean(cache, free=True, models=True)
    assert contents(cache) == USERS_FILES
    assert not (cache.root / "wheels/sdists").exists()


@pytest.mark.parametrize("edgebuild_built_here", [False, True])
def test_the_users_own_compiler_cache_is_neither_used_nor_freed(edgebuild_built_here, cache, monkeypatch):
    write_files(cache.root, {"ccache/a/1/object": "mine"})
    if edgebuild_built_here:
        write_files(cache.root, {f"logs/canary-1-{KEY}.log": "$ python build.py"})
        monkeypatch.setenv("CCACHE_DIR", str(cache.root / "ccache"))
    clean(cache, free=True, models=True)
    write_files(cache.compiler_cache(), {"a/1/object": "made"})
    clean(cache, free=True, models=True)
    assert contents(cache) == {"ccache/a/1/object": "mine"}


def test_a_name_that_the_user_has_taken_is_refused(cache):
    write_files(cache.root, USERS_FILES)
    for take in (lambda: keep(cache, "headers", "1.20.0"), lambda: cache.entry("logs", "docker-compose.log")):
        with pytest.raises(InputError, match="did not make"):
            take()
    assert contents(cache) == USERS_FILES


def test_a_changed_entry_is_made_again_and_the_change_is_kept(cache):
    folder = keep(cache, "headers", "1.20.0")
    (folder / "a.h").write_text("mine")
    assert (keep(cache, "headers", "1.20.0") / "a.h").read_text() == "made"
    clean(cache, free=True, models=True)
    assert contents(cache) == {"headers/1.20.0.changed-1/a.h": "mine"}


@pytest.mark.parametrize("hold", [Cache.in_use, lambda cache: cache.lock("a build of the first release")])
def test_clean_is_refused_while_a_command_runs(hold, cache):
    folder = keep(cache, "headers", "1.20.0")
    with hold(cache):
        with pytest.raises(RefusalError) as caught:
            clean(cache, free=True, models=False)
        assert caught.value.findings[0].code == "cache-busy"
        assert clean(cache, free=False, models=False)
    assert folder.exists()
    clean(cache, free=True, models=False)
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
    copy = shutil.copytree(resources.guest_script("").parent / "targets", tmp_path / "copy")
    write_files(copy, {"__pycache__/other.pyc": ""})
    assert resources.code_fingerprint(copy) == resources.code_fingerprint("targets")
    for name in ("probe.py", "jetson.toml"):
        edited = write_files(shutil.copytree(copy, tmp_path / name), {name: "# fixed"})
        assert resources.code_fingerprint(edited) != resources.code_fingerprint("targets")
