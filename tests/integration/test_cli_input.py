"""Configuration files, closed pipes and odd names, through each way to start a task."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import EDGEBUILD, edgebuild
from tests.support.models import NEWEST, genai_python, tiny_model

PROJECT = Path(__file__).parents[2]
BOOTSTRAPPED = [sys.executable, "-I", str(PROJECT / "tasks.py")]  # the last line of bootstrap.sh
INVOKE = [sys.executable, "-m", "invoke", "--search-root", str(PROJECT)]
OWN_PROGRAMS = pytest.mark.parametrize("program", [EDGEBUILD, BOOTSTRAPPED], ids=["edgebuild", "bootstrap"])
ALL_PROGRAMS = pytest.mark.parametrize(
    "program", [EDGEBUILD, BOOTSTRAPPED, INVOKE], ids=["edgebuild", "bootstrap", "invoke"]
)
SHOW_CACHE = ("clean", "--show")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def start(program, *args, stdout=subprocess.PIPE, stderr=subprocess.PIPE):
    return subprocess.run([*program, *args], stdout=stdout, stderr=stderr, text=True)


@OWN_PROGRAMS
def test_a_file_that_is_not_yaml_is_named_with_its_line(program):
    Path(".invoke.yaml").write_text("edgebuild:\n\tcpu: true\n")
    done = start(program, *SHOW_CACHE, "--json")
    [finding] = json.loads(done.stdout)["findings"]
    assert (done.returncode, finding["code"]) == (2, "file-invalid")
    assert ".invoke.yaml is not a valid configuration file.\nLine 2" in finding["message"]


@ALL_PROGRAMS
def test_a_version_in_a_file_keeps_its_last_zero(program):
    Path(".invoke.yaml").write_text("edgebuild: {target: orin-jp6.2, ort: 1.20, force: yes}")
    done = start(program, "plan", "--json")
    assert json.loads(done.stdout)["plan"]["onnxruntime"].startswith("1.20")


@ALL_PROGRAMS
def test_the_file_that_is_named_overrules_the_users(program):
    Path(".invoke.yaml").write_text("edgebuild: {target: thor-jp7.0, force: yes}")
    Path("named.yaml").write_text("edgebuild: {target: orin-jp6.2, ort: 1.20}")
    plan = json.loads(start(program, "--config", "named.yaml", "plan", "--json").stdout)["plan"]
    assert (plan["target"]["name"], plan["onnxruntime"][:4]) == ("orin-jp6.2", "1.20")


@pytest.mark.parametrize("section", ["[cpu]", "{cudahome: /opt/cuda}"])
def test_plain_invoke_refuses_wrong_settings_too(section):
    Path(".invoke.yaml").write_text(f"edgebuild: {section}")
    done = start(INVOKE, *SHOW_CACHE)
    assert (done.returncode, done.stderr.split()[0]) == (2, "error[file-invalid]")


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (("--config", "missing.yaml", *SHOW_CACHE), "file-unreadable"),
        (("--config", "settings.ini", *SHOW_CACHE), "flag-invalid"),
        (("--help", "bulid"), "usage"),
        (("--list-depth", "deep"), "usage"),
    ],
)
def test_invokes_own_flags_fail_as_the_others_do(arguments, code):
    done = start(EDGEBUILD, *arguments)
    assert (done.returncode, done.stderr.split()[0]) == (2, f"error[{code}]")


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [(("--verbose", "plan"), "task's name first"), (("check", "phi-3-mini"), "its own flag before")],
)
def test_words_in_the_wrong_place_get_a_hint(arguments, hint):
    assert hint in start(EDGEBUILD, *arguments).stderr


@OWN_PROGRAMS
def test_help_into_a_closed_pipe_ends_quietly(program, closed_pipe):
    done = start(program, "--help", stdout=closed_pipe)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(("program", "flags"), [(EDGEBUILD, ()), (INVOKE, ("--json",))], ids=["text", "json"])
def test_a_result_into_a_closed_pipe_ends_quietly(program, flags, closed_pipe):
    done = start(program, *SHOW_CACHE, *flags, stdout=closed_pipe)
    assert (done.returncode, done.stderr) == (0, "")


def test_smoke_needs_no_reader_and_an_answer_ends_without_one(closed_pipe, tmp_path):
    python = ("--python", genai_python(NEWEST))
    assert start(EDGEBUILD, "smoke", *python, stdout=closed_pipe).returncode == 0
    run = start(
        EDGEBUILD, "run", *python, "--model", tiny_model(tmp_path / "model"), "--prompt", "Hi", stdout=closed_pipe
    )
    assert (run.returncode, "Traceback" in run.stderr) == (130, False)


def test_a_failure_keeps_its_exit_code_when_nobody_reads_it(closed_pipe):
    refused = ("plan", "--target", "orin-jp5.1.1", "--ort", "1.16.3", "--json")
    assert start(EDGEBUILD, *refused, stdout=closed_pipe, stderr=closed_pipe).returncode == 3


def test_a_task_runs_with_its_streams_closed():
    assert start(["sh", "-c", '"$@" >&- 2>&-', "sh", *EDGEBUILD], *SHOW_CACHE).returncode == 0


@pytest.mark.parametrize(
    "command", [[*EDGEBUILD, "--help"], [*BOOTSTRAPPED, *SHOW_CACHE], [*INVOKE, *SHOW_CACHE, "--json"]]
)
def test_output_to_a_full_disk_is_an_error(command):
    with Path("/dev/full").open("w") as full:
        done = start(command, stdout=full)
    assert done.returncode == 2
    assert done.stderr.splitlines()[0] == "error[disk-full] The disk is full at standard output."
    assert len(done.stderr.splitlines()) == 2


def test_bootstraps_tasks_import_nothing_from_the_current_folder():
    for name in ("invoke", "rich", "edgebuild"):
        Path(f"{name}.py").write_text("raise SystemExit(99)")
    assert start(BOOTSTRAPPED, *SHOW_CACHE).returncode == 0


@pytest.mark.parametrize("flags", [(), ("--json",), ("--verbose",)])
def test_no_password_is_printed(flags):
    secrets = ("--ort-index", "http://me:SECRET@127.0.0.1:9/simple", "--define", "API_TOKEN=SECRET")
    done = start(EDGEBUILD, "plan", "--target", "orin-jp6.2", "--offline", *secrets, *flags)
    assert "127.0.0.1:9/simple" in done.stdout + done.stderr
    assert "SECRET" not in done.stdout + done.stderr


def test_a_name_that_is_not_utf8_is_spelt_out_and_reads_back(tmp_path):
    cache = tmp_path / os.fsdecode(b"caf\xe9")
    env = {"EDGEBUILD_CACHE": cache}
    (cache / "logs").mkdir(parents=True)
    assert "caf\\udce9" in edgebuild(*SHOW_CACHE, env=env, json=False).stdout
    assert {Path(area["path"]).parents[1] for area in edgebuild(*SHOW_CACHE, env=env).json["cache"]} == {cache}


def test_a_plan_fits_80_columns_with_every_word_whole():
    plan = ("plan", "--target", "orin-jp6.2", "--model", "phi-3-vision")
    wide, narrow = edgebuild(*plan, json=False), edgebuild(*plan, json=False, env={"COLUMNS": 80})
    assert max(map(len, wide.stdout.splitlines())) > 80
    assert max(map(len, (narrow.stdout + narrow.stderr).splitlines())) <= 80
    assert (narrow.stdout + narrow.stderr).split() == (wide.stdout + wide.stderr).split()
