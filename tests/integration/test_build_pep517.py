"""Packages that edgebuild knows only from a recipe: each kind of source, built by PEP 517."""

import hashlib
import json
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from installer.sources import WheelFile

from tests.support.builds import elf_member, member, snapshot
from tests.support.cli import edgebuild
from tests.support.parts import STORE, call, cuda_home, make_venv, need, shared_venv
from tests.support.upstream import write_files
from tests.support.wheels import pure_wheel

EXTENSION = {
    "answer.c": """#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "answer", "42"};
PyMODINIT_FUNC PyInit_answer(void) { return PyModule_Create(&definition); }
""",
    "setup.py": """from setuptools import Extension, setup
setup(name="answer", version="1.0", ext_modules=[Extension("answer", ["answer.c"])])
""",
}
RECIPE = """format = 2
name = "answer"
folder = "answer"
releases = [{ version = "1.0" }]
smoke.code = "import answer; assert answer.__doc__ == '42'"
"""
# A backend in the source tree, which needs a package that only its hook names, and runs CMake as backends do.
OWN_BACKEND = {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    "backend.py": """
import os, shlex, subprocess

def get_requires_for_build_wheel(config_settings):
    return ["packer"]

def build_wheel(folder, config_settings, metadata_directory=None):
    import pathlib, packer
    build = config_settings["build-dir"]
    subprocess.run(["cmake", "-B", build, *shlex.split(os.environ["CMAKE_ARGS"])], check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    word = pathlib.Path(build, "word").read_text()
    return packer.pure_wheel(pathlib.Path(folder), "answer", "1.0", {"answer.py": word}).name
""",
    "CMakeLists.txt": """cmake_minimum_required(VERSION 3.26)
project(Answer C)
add_library(answer answer.c)
message(STATUS "Fetching from ${MIRROR}")
file(WRITE "${CMAKE_BINARY_DIR}/word" "${WORD}")
""",
    "answer.c": "int answer = 42;\n",
}


def build(*flags, **options):
    return edgebuild("build", "--recipe", "answer.toml", "--python", shared_venv(), "--no-install", *flags, **options)


def as_sdist(folder):
    """The recipe, for the extension as an sdist that pip's settings find."""
    write_files(folder / "answer-1.0", EXTENSION)
    archive = Path(shutil.make_archive(folder / "index/answer-1.0", "gztar", folder, "answer-1.0"))
    return archive, recipe_for_sdist(archive)


def recipe_for_sdist(archive):
    release = f'version = "1.0", sha256 = "{hashlib.sha256(archive.read_bytes()).hexdigest()}"'
    return RECIPE.replace("folder =", "sdist =").replace('version = "1.0"', release)


@pytest.fixture
def index(tmp_path, monkeypatch):
    (tmp_path / "index").mkdir()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    return tmp_path / "index"


def test_a_c_extension_needs_five_lines_and_a_wrong_one_is_taken_out_again(tmp_path):
    write_files(tmp_path, {"answer.toml": RECIPE})
    project, python = write_files(tmp_path / "answer", EXTENSION), make_venv(tmp_path / "venv")
    command = ("build", "--recipe", "answer.toml", "--python", python, "--offline")

    run = edgebuild(*command)
    (result,) = run.json["results"]
    assert (result["text"], result["provider"]) == ("answer 1.0 passed its smoke test", "cpu")
    assert run.json["plan"]["onnxruntime"] is None
    assert sorted(snapshot(project, ignoring=())) == sorted(EXTENSION)

    write_files(project, {"answer.c": EXTENSION["answer.c"].replace("42", "43")})
    assert edgebuild(*command, env={"PYTHONOPTIMIZE": 1}, expect=7).codes[-2:] == ["smoke-failed", "rolled-back"]
    assert call(python, "-I", "-c", "import answer; print(answer.__doc__)") == "42\n"


def test_an_sdist_is_fetched_by_its_hash_and_then_builds_offline(tmp_path, index):
    archive, recipe = as_sdist(tmp_path)
    write_files(tmp_path, {"answer.toml": recipe})
    content = archive.read_bytes()
    archive.write_bytes(content + b"\0")
    assert "download-hash" in build(expect=4).codes

    archive.write_bytes(content)
    edgebuild("fetch", "--recipe", "answer.toml", "--python", shared_venv())
    archive.unlink()
    assert build("--offline").wheel["name"] == "answer"
    assert build("--ref", "2.0", expect=2).codes == ["flag-invalid"]


def test_an_sdist_cannot_write_outside_its_folder(tmp_path, index):
    with tarfile.open(index / "answer-1.0.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("../../../escaped"))
    write_files(tmp_path, {"answer.toml": recipe_for_sdist(index / "answer-1.0.tar.gz")})
    assert build(expect=2).codes == ["source-invalid"]
    assert list(tmp_path.rglob("escaped")) == []


@pytest.mark.parametrize("address", ["https://github.com/some/code.git", "../code.git"])
def test_a_repository_comes_with_its_submodules(address, tmp_path, github):
    code = github.publish("some/code", write_files(tmp_path / "code", {"answer.c": EXTENSION["answer.c"]}))
    files = {
        "setup.py": EXTENSION["setup.py"].replace("answer.c", "code/answer.c"),
        ".gitmodules": f'[submodule "code"]\npath = code\nurl = {address}\n',
    }
    project = write_files(tmp_path / "project", files)
    call("git", "clone", "--quiet", github.folder / "some/code.git", project / "code")
    assert call("git", "rev-parse", "HEAD", cwd=project / "code").strip() == code
    github.publish("some/answer", project, "release-1.0")
    source = 'repository = "some/answer"\nsubmodules = true\ntag = "release-{version}"'
    write_files(tmp_path, {"answer.toml": RECIPE.replace('folder = "answer"', source)})
    assert b"PyInit_answer" in member(build().wheel["path"], ".so")


SCM_PROJECT = {
    "pyproject.toml": """build-system.requires = ["setuptools>=70.1", "setuptools-scm>=8"]
build-system.build-backend = "setuptools.build_meta"
project = { name = "answer", dynamic = ["version"] }
tool.setuptools.packages = ["answer"]
tool.setuptools_scm.search_parent_directories = true
""",
    "answer/__init__.py": "",
    "answer/tracked.txt": "42",
    "answer/tsconfig.build.json": "{}",
    "answer/__pycache__/tracked-by-mistake": "",
}


def git(folder, *arguments):
    call("git", "-c", "user.name=A", "-c", "user.email=a@example.invalid", *arguments, cwd=folder)


def files_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if "__pycache__" not in name}


@pytest.mark.parametrize("source", ["subfolder", "repository"])
def test_a_project_that_asks_git_gets_the_wheel_that_uv_builds(source, tmp_path, github):
    project = write_files(tmp_path / "top/answer", SCM_PROJECT)
    top = write_files(project.parent, {"other.txt": ""}) if source == "subfolder" else project
    for step in ("init", "add --force .", "commit -m first", "tag v1.0"):
        git(top, *step.split())
    write_files(project, {"answer/untracked.txt": "", "build/lib/answer/stale.py": ""})
    recipe = RECIPE.replace('folder = "answer"', 'folder = "top/answer"')
    if source == "repository":
        recipe = RECIPE.replace('folder = "answer"', f'repository = "{project.as_uri()}"')
    write_files(tmp_path, {"answer.toml": recipe})
    before = snapshot(top)

    wheel = Path(build().wheel["path"])

    assert snapshot(top) == before
    call(sys.executable, "-m", "uv", "build", "--python", sys.executable, "--out-dir", tmp_path / "uv", project)
    assert files_of(wheel) == files_of(tmp_path / "uv" / wheel.name)
    assert {"answer/tracked.txt", "answer-1.0.dist-info/METADATA"} <= files_of(wheel)


def test_a_wheel_that_is_not_the_planned_one_is_refused_with_a_fix_that_works(tmp_path):
    write_files(tmp_path, {"answer.toml": RECIPE})
    project = write_files(tmp_path / "answer", SCM_PROJECT)
    for step in ("init", "add .", "commit -m first", "tag v1.1"):
        git(project, *step.split())
    assert "--ref 1.1 beside --source" in build(expect=3).finding("wheel-not-planned")["fix"]
    assert not list(tmp_path.glob("dist/**/*.whl"))
    assert build("--source", project, "--ref", "1.1").wheel["version"] == "1.1"

    for step in ("tag --delete v1.1", "tag v1.0"):
        git(project, *step.split())
    assert build().wheel["version"] == "1.0"

    write_files(tmp_path, {"answer.toml": RECIPE.replace('name = "answer"', 'name = "question"')})
    assert "provides.cpu" in build(expect=3).finding("wheel-not-planned")["fix"]


def test_a_wheel_loads_nothing_from_the_current_folder_or_the_build_folder(tmp_path):
    setup = """import os, subprocess
from setuptools import Extension, setup
subprocess.run("cc -shared -x c /dev/null -o libpart.so", shell=True, check=True)
paths = f"-Wl,--no-as-needed,./libpart.so,-rpath,.:$ORIGIN/lib::{os.getcwd()}:lib:{os.environ['TOOLKIT']}:"
setup(name="answer", version="1.0", ext_modules=[Extension("answer", ["answer.c"], extra_link_args=[paths])])
"""
    write_files(tmp_path, {"answer.toml": RECIPE, "answer/answer.c": EXTENSION["answer.c"], "answer/setup.py": setup})
    (tmp_path / "toolkit").mkdir()
    call("cc", "-shared", "-x", "c", "/dev/null", "-o", tmp_path / "toolkit/libpart.so")
    command = ("build", "--recipe", "answer.toml", "--python", make_venv(tmp_path / "venv"), "--offline")

    run = edgebuild(*command, env={"TOOLKIT": tmp_path / "toolkit"})

    module = elf_member(run.wheel["path"], ".so")
    runpath = [entry for entry in module.runpath if not entry.startswith(sys.base_prefix)]  # pyenv adds its own
    assert runpath == ["$ORIGIN/lib", str(tmp_path / "toolkit")]
    assert "libpart.so" in module.needed
    with WheelFile.open(run.wheel["path"]) as wheel:
        wheel.validate_record()


def test_a_backend_gets_its_requirements_and_definitions_and_no_secret_is_stored(tmp_path, index):
    need("ccache")
    pure_wheel(index, "packer", "1.0", {"packer.py": Path(pure_wheel.__code__.co_filename).read_text()})
    settings = '[[settings]]\nconfig_settings.build-dir = "{build}"\ncmake_include = "cmake/word.cmake"\n'
    lever = {"cmake/word.cmake": 'set(WORD "${WORD}, unity ${EDGEBUILD_UNITY}")'}
    write_files(tmp_path, {"answer.toml": RECIPE + settings, **lever})
    write_files(tmp_path / "answer", OWN_BACKEND)
    cache = tmp_path / "cost$HOME"
    defines = ("--define", "WORD=it's two words", "--define", "MIRROR=https://me:hunter2@mirror.invalid/x")

    run = build(*defines, "--define", "WROD=1", env={"EDGEBUILD_CACHE": cache, "TMPDIR": tmp_path})

    assert member(run.wheel["path"], "answer.py") == b"it's two words, unity ON"
    unused = [finding["message"] for finding in run.json["findings"] if finding["code"] == "flag-unused"]
    assert unused == ["CMake says that answer 1.0 does not use --define WROD."]
    assert run.wheel["compilation"]["cache_misses"] == 1
    assert any(cache.glob("managed/ccache/?/?/*"))
    [timings] = cache.glob("managed/timings/*")
    assert list(json.loads(timings.read_text())) == ["CMakeFiles/answer.dir/answer.c.o"]
    stored = [*cache.glob("managed/logs/*"), *tmp_path.rglob("*.build.json")]
    assert len(stored) == 3
    assert all("mirror.invalid" in path.read_text() and "hunter2" not in path.read_text() for path in stored)


def test_only_its_owner_can_enter_the_folder_of_an_unfinished_build(tmp_path):
    write_files(tmp_path, {"answer.toml": RECIPE, "answer/setup.py": "", "answer/pyproject.toml": "[build-system"})
    build("--define", "TOKEN=hunter2", expect=2)
    builds = tmp_path / "cache/managed/builds"
    assert (any(builds.iterdir()), builds.stat().st_mode & 0o077) == (True, 0)


@pytest.mark.parametrize(
    "pyproject",
    ["[build-system", "build-system.requires = 1", 'build-system = { requires = [], build-backend = "no" }'],
)
def test_a_project_without_a_usable_backend_is_bad_input(pyproject, tmp_path):
    write_files(tmp_path, {"answer.toml": RECIPE, "answer/pyproject.toml": pyproject})
    assert build(expect=2).codes == ["source-invalid"]


def test_llama_cpp_python_builds_from_its_recipe_alone(tmp_path):
    """The oldest release, without optimisation, since the newest has five times as many files."""
    cheap = ("LLAVA_BUILD=OFF", "CMAKE_C_FLAGS_RELEASE=-O0", "CMAKE_CXX_FLAGS_RELEASE=-O0")
    flags = ["--recipe", "llama-cpp-python", "--ref", "0.3.2", "--cpu", "--python", make_venv(tmp_path / "venv")]
    for define in cheap:
        flags += ["--define", define]
    run = edgebuild("build", *flags, env={"CCACHE_DIR": STORE / "ccache-llama-cpp-python"}, timeout=1800)
    assert run.json["results"][0]["text"] == "a model that counts went on from 5 with [6, 7, 8, 9]"
    assert run.wheel["name"] == "llama-cpp-python"
    assert not [code for code in run.codes if code.startswith("wheel-")]


def test_a_build_that_went_on_without_cuda_is_refused(tmp_path):
    settings = '[[settings]]\ncuda = true\nenvironment.SMS = "{cuda_architectures}"\n'
    write_files(tmp_path / "answer", EXTENSION)
    (tmp_path / "answer.toml").write_text(RECIPE + settings)
    assert build("--cuda-home", cuda_home(), "--cuda-arch", "87", expect=3).codes[-1] == "wheel-gpu-code-absent"
    assert not list(tmp_path.glob("dist/*/*.whl"))
