"""ONNX Runtime's recipe goes through the same engine, and its wheel then serves the build of genai."""

import dataclasses
import shutil
import zipfile
from pathlib import Path

from edgebuild.builder.record import load_record
from edgebuild.options import BuildOptions
from edgebuild.plan.planner import make_plan
from edgebuild.recipe.load import ONNXRUNTIME, load_recipe
from edgebuild.request.collect import request_here
from edgebuild.request.machines import find_machines
from edgebuild.system import documents
from edgebuild.system.cache import Cache
from edgebuild.system.resources import shipped
from tests.support import upstream
from tests.support.builds import ort_wheel
from tests.support.cli import edgebuild
from tests.support.github import HEADER_FOLDER
from tests.support.parts import make_venv, ort_headers, wheel

VERSION = "1.20.1"


def published_recipe(github, folder):
    """The shipped recipe, but for the commits, which are the stand-ins'."""
    project = Path(shutil.copytree(upstream.DATA / "upstream-onnxruntime", folder / "onnxruntime"))
    shutil.copytree(ort_headers(VERSION), project / HEADER_FOLDER)
    with zipfile.ZipFile(ort_wheel(VERSION)) as real:
        real.extractall(project, [name for name in real.namelist() if "/libonnxruntime." in name])
    upstream.write_files(project, {"VERSION_NUMBER": VERSION, "onnxruntime/__init__.py": ""})
    # Indented, so that reading the files does not show that they clash.
    upstream.write_files(project, {f"common/{name}.cc": "namespace {\n  int same;\n}\n" for name in "ab"})
    eigen = upstream.write_files(folder / "eigen", {"Eigen/Core": ""})
    recipe = load_recipe(ONNXRUNTIME)
    [replaced] = [entry.replace["eigen"] for entry in recipe.settings_for(VERSION, cuda=False) if entry.replace]
    text = (shipped("recipes") / f"{ONNXRUNTIME}.toml").read_text()
    text = text.replace(recipe.find_release(VERSION).commit, github.publish(recipe.repository, project))
    text = text.replace(replaced.commit, github.publish(replaced.repository, eigen))
    (folder / "recipe.toml").write_text(text.partition('[[releases]]\nversion = "1.21.0"')[0])
    return load_recipe(str(folder / "recipe.toml"))


def test_with_no_published_wheel_both_are_compiled_and_smoke_tested(github, tmp_path):
    options = BuildOptions(
        cpu=True,
        python=str(make_venv(tmp_path / "venv")),
        source=upstream.generate(tmp_path / "genai", "0.9.0", wheel("onnxruntime-genai==0.9.0")),
        define=upstream.supplying_dependency(tmp_path / "gsl")[1:],
    )
    cache = Cache.default()
    request = request_here(options, find_machines(options, cache), cache, preview=False)
    plan, _ = make_plan(dataclasses.replace(request, wheels=(), dependencies=(published_recipe(github, tmp_path),)))
    documents.save(tmp_path / "plan.json", plan)

    edgebuild("fetch", "--plan", "plan.json")
    run = edgebuild("build", "--plan", "plan.json", "--offline")

    built = [(product["name"], product["version"]) for product in run.json["wheels"]]
    assert built == [("onnxruntime", VERSION), ("onnxruntime-genai", "0.9.0")]
    assert run.stderr.count("Running the canary") == 2
    assert run.json["results"][0]["text"] == "mostly red"
    assert "onnxruntime_common_unity_0.cc" in run.finding("unity-failed")["message"]
    assert load_record(Path(run.json["wheels"][0]["record"])).unity  # the other measures stay
