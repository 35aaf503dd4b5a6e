"""Users' own recipes that are built against one another, and against packages that have no recipe."""

import shutil
from pathlib import Path

import pytest

from tests.support.builds import elf_member, snapshot
from tests.support.cli import edgebuild
from tests.support.indexes import forget_pip_settings, publish, serving
from tests.support.parts import call, make_venv
from tests.support.upstream import write_files
from tests.support.wheels import pure_wheel

HEAD = 'format = 2\nname = "{0}"\nfolder = "{0}"\nreleases = [{{ version = "1.0" }}]\n'
BASE = {
    "base.toml": HEAD.format("base") + 'stage = { libraries = ["base/lib/*.so*"], headers = ["include"] }\n',
    "base/include/base.h": "int base_number(void);\n",
    "base/base.c": "int base_number(void) { return 21; }\n",
    "base/base/__init__.py": "",
    "base/setup.py": """import os, subprocess
from setuptools import Distribution, setup
Distribution.has_ext_modules = lambda self: True
os.makedirs("base/lib", exist_ok=True)
subprocess.run("cc -shared -fPIC base.c -Wl,-soname,libbase.so.1 -o base/lib/libbase.so.1".split(), check=True)
setup(name="base", version="1.0", packages=["base"], package_data={"base": ["lib/*"]})
""",
}
SIDE = {
    "side.toml": HEAD.format("side") + 'smoke.code = "import side; assert side.FACTOR > 0"\n',
    "side/side.py": "FACTOR = 2\n",
    "side/setup.py": 'import setuptools; setuptools.setup(name="side", version="1.0", py_modules=["side"])\n',
}
TOP = {
    "top.toml": HEAD.format("top")
    + 'depends = ["base.toml", "side"]\nrequires = ["base"]\nsmoke.code = "import top; print(top.number)"\n',
    "top/top.c": """#include <Python.h>
#include <base.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "top"};
PyMODINIT_FUNC PyInit_top(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "number", FACTOR * base_number());
    return module;
}
""",
    "top/pyproject.toml": 'build-system.requires = ["setuptools>=70.1", "side"]\n',
    "top/setup.py": """from setuptools import Extension, setup
from side import FACTOR
module = Extension("top", ["top.c"], libraries=["base"], define_macros=[("FACTOR", str(FACTOR))])
setup(name="top", version="1.0", install_requires=["base"], ext_modules=[module])
""",
}
# It stands for any package that is only imported while another is built.
USER = {
    "user.toml": HEAD.format("user") + 'depends = ["tool>=1"]\nsmoke.code = "import user; print(user.seen)"\n'
    '[[settings]]\nenvironment = { SEEN = "{tool_version}", TOOL = "{tool_home}" }\n',
    "user/setup.py": """import os, pathlib, setuptools, tool
assert pathlib.Path(os.environ["TOOL"], "__init__.py").is_file()
pathlib.Path("user.py").write_text(f"seen = {os.environ['SEEN'] + ' ' + tool.word!r}")
setuptools.setup(name="user", version="1.0", py_modules=["user"], install_requires=["tool"])
""",
}


@pytest.fixture
def public(tmp_path, monkeypatch):
    """The index in pip's settings."""
    forget_pip_settings(monkeypatch)
    (tmp_path / "public").mkdir()
    with serving(tmp_path / "public") as server:
        monkeypatch.setenv("PIP_INDEX_URL", server.url)
        yield server


def compiled(run):
    return [wheel["name"] for wheel in run.json["wheels"] if not wheel["cached"]]


def printed(run):
    return run.json["results"][0]["text"]


def test_a_recipe_builds_against_others_and_a_change_rebuilds_only_what_lies_above(tmp_path, public):
    write_files(tmp_path, BASE | SIDE | TOP)
    for name in ("base", "side"):
        publish(tmp_path / "public", name, "9.0")
    command = ("--recipe", "top.toml", "--python", make_venv(tmp_path / "venv"))

    edgebuild("fetch", *command)
    run = edgebuild("build", *command)
    assert (compiled(run), printed(run)) == (["base", "side", "top"], "42")
    assert "wheel-library-unchecked" not in run.codes
    assert {"subject": "order", "value": "base, side, top"}.items() <= run.json["plan"]["decisions"][4].items()
    assert "$ORIGIN/base/lib" in elf_member(run.wheel["path"], ".so").runpath
    other = make_venv(tmp_path / "other")
    installed = edgebuild("install", "--wheel", run.wheel["path"], "--python", other).json["installed"]
    assert sorted(installed) == ["base", "side", "top"]
    refused = edgebuild(
        "publish", "--wheel", run.wheel["path"], "--python", other, "--public-index", public.url, expect=2
    )
    assert refused.finding("not-published")["fix"].count("--wheel") == 2
    assert public.requests == []  # a package of the same name there is a stranger's

    write_files(tmp_path, {"side/side.py": "FACTOR = 3\n"})
    run = edgebuild("build", *command)
    assert (compiled(run), printed(run)) == (["side", "top"], "63")

    write_files(tmp_path, {"side/side.py": "FACTOR = 0\n"})
    assert "side 1.0 failed" in edgebuild("build", *command, expect=7).finding("smoke-failed")["message"]
    assert call(tmp_path / "venv/bin/python", "-I", "-c", "import top; print(top.number)") == "63\n"
    top = ("--wheel", run.wheel["path"], "--python", other)
    assert edgebuild("install", *top, expect=3).codes == ["smoke-failed"]
    assert "side-1.0" in edgebuild("publish", "--python", other, expect=3).finding("smoke-failed")["message"]

    write_files(tmp_path, {"side/side.py": "FACTOR = 4\n"})
    alone = edgebuild("build", "--recipe", "side.toml", *command[2:], "--output", "elsewhere")
    assert alone.finding("builds-mixed")["fix"] == "Build top again."
    side, lone = ("--wheel", alone.wheel["path"]), ("--wheel", shutil.copy(run.wheel["path"], "."))
    for mixing in (
        ("install", *top, *side),
        ("install", *lone, *command[2:]),
        ("bundle", *top, *side),
        ("publish", *top, *side, "--wheel", run.json["wheels"][0]["path"]),
    ):
        assert "top" in edgebuild(*mixing, expect=3).finding("builds-mixed")["fix"]
    for lacking in (("install", *lone, "--python", make_venv(tmp_path / "third")), ("bundle", *lone)):
        assert set(edgebuild(*lacking, expect=3).codes) == {"dependency-absent"}

    write_files(tmp_path, {"top.toml": TOP["top.toml"].replace(', "side"]', "]")})
    assert "side" in edgebuild("build", *command, expect=2).finding("dependency-absent")["message"]
    assert public.requests == []


def test_an_index_stands_in_only_for_what_is_unchanged_and_was_built_together(tmp_path, public):
    write_files(tmp_path, BASE | SIDE | TOP)
    command = ("--recipe", "top.toml", "--python", make_venv(tmp_path / "venv"))
    publishing = ("publish", *command[2:], "--public-index", public.url)
    edgebuild("build", *command, "--no-install")
    edgebuild(*publishing)

    with serving(tmp_path / "dist/index") as site:
        command += ("--index", site.url)

        def to_compile(*flags):
            return [spec["name"] for spec in edgebuild("plan", *command, *flags).json["plan"]["specs"]]

        assert to_compile() == to_compile("--offline") == []
        assert to_compile("--define", "side.X=1") == ["side", "top"]
        write_files(tmp_path, {"side.toml": SIDE["side.toml"] + '[[settings]]\nenvironment = { X = "1" }\n'})
        assert to_compile() == ["side", "top"]

        write_files(tmp_path, SIDE | {"base/base.c": "int base_number(void) { return 5; }\n"})
        assert to_compile() == ["base", "top"]
        run = edgebuild("build", *command)
        assert (compiled(run), printed(run)) == (["base", "top"], "10")
        both = [word for wheel in run.json["wheels"] for word in ("--wheel", wheel["path"])]
        assert "builds-mixed" in edgebuild(*publishing, *both[:2], expect=3).codes
        edgebuild(*publishing, *both)
        assert "builds-mixed" in edgebuild(*publishing, "--current", "base==1.0+cpu", expect=3).codes

        write_files(tmp_path, BASE)  # as at an earlier commit, whose builds the index has too
        run = edgebuild("build", *command[:-1], tmp_path / "dist/index")
        assert (compiled(run), printed(run)) == ([], "42")

    [newest] = tmp_path.glob("dist/index/*/top/*cpu.2-*.whl")
    installed = edgebuild("install", "--wheel", newest, *command[2:4]).json["installed"]
    assert (installed["base"], public.requests) == ("1.0+cpu.2", [])


def test_cmake_finds_a_dependency_two_levels_down(tmp_path, public):
    backend = """import os, pathlib, shlex, subprocess, packer
def build_wheel(folder, config_settings, metadata_directory=None):
    subprocess.run(["cmake", "-B", "out", *shlex.split(os.environ["CMAKE_ARGS"])], check=True)
    return packer.pure_wheel(pathlib.Path(folder), "app", "1.0", {"app.py": ""}).name
"""
    files = {
        "app.toml": HEAD.format("app") + 'depends = ["side.toml"]\n',
        "side.toml": SIDE["side.toml"] + 'depends = ["base"]\n',
        "app/pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
        "app/backend.py": backend,
        "app/packer.py": Path(pure_wheel.__code__.co_filename).read_text(),
        "app/CMakeLists.txt": "cmake_minimum_required(VERSION 3.26)\nproject(App C)\n"
        "find_path(HEADER base.h REQUIRED)\nfind_library(LIBRARY base REQUIRED)\n",
    }
    write_files(tmp_path, BASE | SIDE | files)
    command = ("build", "--recipe", "app.toml", "--python", make_venv(tmp_path / "venv"), "--no-install")
    run = edgebuild(*command)
    assert compiled(run) == ["base", "side", "app"]

    assert compiled(edgebuild(*command, "--wheel", run.json["wheels"][0]["path"])) == []  # its record names the source
    given = shutil.copy(run.json["wheels"][0]["path"], tmp_path)
    assert "no folder include" in edgebuild(*command, "--wheel", given, expect=2).finding("stage-incomplete")["message"]


def test_a_requirement_is_downloaded_installed_or_given_and_what_is_installed_stays(tmp_path, monkeypatch):
    write_files(tmp_path, USER)
    (links := tmp_path / "links").mkdir()
    forget_pip_settings(monkeypatch)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(links))
    command = ("build", "--recipe", "user.toml", "--python", make_venv(tmp_path / "venv"))

    def tool(folder, version, word):
        return pure_wheel(folder, "tool", version, {"tool/__init__.py": f"import helper\nword = {word!r}"}, ["helper"])

    assert edgebuild(*command, expect=3).codes == ["dependency-absent"]
    pure_wheel(links, "helper", "1.0", {"helper.py": ""})
    tool(links, "1.0", "first")
    assert printed(edgebuild(*command)) == "1.0 first"

    for wheel in links.glob("tool-*"):
        wheel.unlink()
    tool(links, "2.0", "newer")
    [installed] = tmp_path.glob("venv/lib/*/site-packages/tool")
    before = snapshot(installed)
    edgebuild("plan", *command[1:], "--save", "plan.json")
    run = edgebuild(*command, env={"EDGEBUILD_CACHE": tmp_path / "empty"})
    assert (printed(run), run.json["plan"]["installed"]) == ("1.0 first", {"tool": "1.0"})
    assert snapshot(installed) == before

    assert printed(edgebuild(*command, "--wheel", tool(tmp_path, "1.5", "given"))) == "1.5 given"
    assert edgebuild("build", "--plan", "plan.json", expect=3).codes == ["plan-stale"]
    assert "dependency-unsuitable" in edgebuild(*command, "--wheel", tool(tmp_path, "0.9", "old"), expect=3).codes
