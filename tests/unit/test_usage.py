"""The help, the suggestions and the completions of the command line."""

import pytest

from edgebuild.commands.cli.program import Edgebuild, collection

TASKS = collection().tasks


@pytest.fixture
def printed(capfd, monkeypatch):
    def run(*arguments):
        monkeypatch.setenv("COLUMNS", "80")
        with pytest.raises(SystemExit):
            Edgebuild(collection()).run(["edgebuild", *arguments])
        return "".join(capfd.readouterr())

    return run


def test_the_help_opens_with_the_tasks_and_leaves_out_invokes_idle_flags(printed):
    text = printed("--help")
    assert text.splitlines()[3].split()[0] == "setup"
    assert "--pty" not in text


def test_all_help_fits_80_columns(printed):
    for arguments in [(), *((name,) for name in TASKS)]:
        assert max(map(len, printed(*arguments, "--help").splitlines())) <= 80, arguments


def test_a_repeatable_flag_shows_its_value(printed):
    text = printed("run", "--help")
    assert text.startswith("Usage: edgebuild run --prompt PROMPT... [FLAGS]\n")
    assert "  --image IMAGE...  " in text


@pytest.mark.parametrize(("typed", "meant"), [("biuld", "build"), ("plan --tagret=x", "--target")])
def test_a_misspelling_gets_a_suggestion(printed, typed, meant):
    assert f"Did you mean {meant}?" in printed(*typed.split())


def test_a_flag_that_is_given_twice_is_named_as_the_cause(printed):
    assert "given twice" in printed("plan", "--model", "a", "--model", "b")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("plan --target", "orin-jp6.2"),
        ("plan --target thor", "thor-jp7.0"),
        ("pull --model phi-3-v", "phi-3-vision"),
        ("plan --t", "--target"),
    ],
)
def test_names_complete(printed, typed, offered):
    assert offered in printed("--complete", "--", "edgebuild", *typed.split()).split()
