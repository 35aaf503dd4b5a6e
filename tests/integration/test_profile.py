"""`profile` on the self-test model. What it measures is checked, and not how long that took."""

import pytest

from edgebuild import api
from edgebuild.targets.root import Root
from edgebuild.targets.sensors import watching
from edgebuild_runtime import Stream
from tests.support.cli import edgebuild
from tests.support.models import NEWEST, genai_python, tiny_model, tiny_text_model


@pytest.fixture
def answers(monkeypatch):
    """All that the model gives."""
    given, finish = [], Stream.finish
    monkeypatch.setattr(Stream, "finish", lambda stream: given.append(finish(stream)) or given[-1])
    return given


def test_a_vision_model_is_measured_at_each_length_and_each_detail(tmp_path, answers):
    found = api.profile(tiny_model(tmp_path / "model"), python=genai_python(NEWEST), repeats=2, max_length=1024)
    assert (found.provider, found.genai, found.max_length) == ("cpu", NEWEST, 1024)
    assert [first.prompt_tokens for first in found.first_token] == [32, 256, 1000]
    low, auto, high = found.frames
    assert (low.detail, auto.detail, high.detail, low.new_tokens) == ("low", "auto", "high", 2)
    assert 313 < low.prompt_tokens < auto.prompt_tokens <= high.prompt_tokens < 1024
    assert found.peak_memory_mb >= found.memory_before_mb > 0
    assert [answer.cached_tokens for answer in answers] == [0] * 3 * 7


def test_no_timed_prompt_is_found_in_a_text_models_kv_cache(tmp_path, answers):
    found = api.profile(tiny_text_model(tmp_path / "model"), python=genai_python(NEWEST), repeats=2)
    assert ([answer.cached_tokens for answer in answers[:9]], found.frames) == ([0] * 9, [])


def test_the_table(tmp_path):
    flags = ("--model", tiny_model(tmp_path / "model"), "--python", genai_python(NEWEST))
    run = edgebuild("profile", *flags, "--repeats", 1, json=False)
    headings = [line[:11].strip() for line in run.stdout.splitlines()]
    assert headings[3:] == [
        "load",
        *["first token"] * 3,
        "generation",
        *(f"{detail} detail" for detail in ("low", "auto", "high")),
        "peak memory",
    ]
    assert ("CPU of linux-" in run.stdout, "Reading 256 tokens" in run.stderr) == (True, True)
    with pytest.raises(api.InputError, match="--repeats"):
        api.profile(repeats=101)


def test_a_jetsons_rails_and_memory_are_read(tmp_path):
    files = {
        "hwmon0": {"name": "pwmfan", "in1_label": "fan", "in1_input": 1, "curr1_input": 1},
        "hwmon1": {"name": "ina3221", "in1_label": "VDD_IN", "in1_input": 5000, "curr1_input": 1000, "in2_label": "NC"},
    }
    for chip, contents in files.items():
        (tmp_path / "sys/class/hwmon" / chip).mkdir(parents=True)
        for name, content in contents.items():
            (tmp_path / "sys/class/hwmon" / chip / name).write_text(f"{content}\n")
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/meminfo").write_text("MemTotal: 8192000 kB\nMemAvailable: 6144000 kB\n")
    with watching(Root(tmp_path)) as readings:
        pass
    assert (readings.mean_watts(), readings.used_mb[0]) == ({"VDD_IN": 5.0}, 2000)
