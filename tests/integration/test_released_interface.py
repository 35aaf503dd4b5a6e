"""All that a release offered is still there. The files in tests/data/releases are never edited."""

import dataclasses
import json
import sys
from pathlib import Path

import pytest

import tasks
from edgebuild import errors
from edgebuild.cli.flags import find_setting
from edgebuild.cli.program import collection
from edgebuild.cli.settings import Setting
from edgebuild.options import option_name
from tests.support.interface import SCENARIOS, Transcript, dockerfile_interface
from tests.support.upstream import DATA
from tools.reference import codes

PROJECT = Path(__file__).parents[2]


@pytest.fixture(params=sorted((DATA / "releases").glob("*.json")), ids=lambda path: path.stem)
def release(request):
    return json.loads(request.param.read_text())


def test_every_task_keeps_its_flags(release):
    parsers = {parser.name: parser for parser in tasks.namespace.to_contexts()}
    assert release["tasks"].keys() <= parsers.keys()
    for task, flags in release["tasks"].items():
        assert set(flags) <= {flag for flag, _ in parsers[task].help_tuples()}, task


def test_every_flag_keeps_its_variable(release, monkeypatch):
    for name, task in collection().tasks.items():
        fields = {option_name(field.name): field for field in dataclasses.fields(task.flags)}
        for flag in release["tasks"].get(name, ()):
            field = fields[flag.partition("=")[0]]
            variable = f"EDGEBUILD_{field.name.upper()}"
            monkeypatch.setenv(variable, "1")
            assert find_setting(field, given={}, settings={}) == Setting("1", variable), f"{name} {flag}"


def test_the_other_variables_are_still_documented(release):
    manual = (PROJECT / "docs/commands.md").read_text()
    assert [name for name in release["variables"] if name not in manual] == []


def test_every_exit_code_is_still_there(release):
    failures = {kind.exit_code for kind in errors.EdgebuildError.__subclasses__()}
    assert set(map(int, release["exit_codes"])) <= {0, errors.BUG, errors.INTERRUPTED, *failures}


def test_every_finding_code_is_still_given(release):
    given = {"bootstrap", *codes.codes_in_source(), *codes.log_causes()}
    assert set(release["finding_codes"]) - given == set()


def test_the_dockerfile_keeps_its_arguments_and_stages(release):
    for kind, names in dockerfile_interface(PROJECT).items():
        assert set(release["dockerfile"][kind]) <= set(names)


def lost_keys(before, now):
    """Whether there are warnings or CUDA toolkits depends on the machine, so those lists may be empty."""
    lost = set(before) - set(now)
    for items in ("findings[]", "target.toolkits[]"):
        if not any(items in key for key in now):
            lost = {key for key in lost if items not in key}
    return sorted(lost)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_tasks_keep_their_exit_codes_and_json_keys(release, scenario):
    transcript = Transcript(sys.executable)
    SCENARIOS[scenario](transcript.run)
    breaks = []
    for name, before in release["scenarios"].get(scenario, {}).items():
        now = transcript.entries[name]
        if now["exit_code"] != before["exit_code"]:
            breaks.append(f"{name} exits {now['exit_code']}, not {before['exit_code']}:\n{now['stderr']}")
        elif lost := lost_keys(before["keys"], now["keys"]):
            breaks.append(f"{name} lost {', '.join(lost)}")
    assert not breaks, "\n".join(breaks)
