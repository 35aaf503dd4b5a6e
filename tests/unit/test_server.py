"""The server's settings and leak meter, and what `setup --service` refuses."""

import dataclasses
from pathlib import Path

import pytest

from edgebuild import api
from edgebuild.device import service
from edgebuild.guest.installer import service as installer_service
from edgebuild.options import ServeOptions
from edgebuild.workflow import serve as workflow
from edgebuild_runtime.server import __main__ as standalone
from edgebuild_runtime.server.leaks import LeakMeter
from edgebuild_runtime.server.settings import ApiKeyError, Settings, read_api_key
from tests.support.models import failure_of


@pytest.fixture
def started(monkeypatch):
    """The settings with which `edgebuild-serve` would listen."""
    settings = []
    monkeypatch.setattr(standalone, "serve", lambda given, on_ready: settings.append(given))
    return settings


def test_both_commands_have_the_same_defaults():
    options, settings = ServeOptions(), Settings(Path())
    assert (options.bind, options.port, options.queue) == (settings.bind, settings.port, settings.queue)
    assert (options.timeout, options.max_growth) == (settings.timeout, settings.max_growth_mb)


def test_flags_overrule_variables(started, monkeypatch, tmp_path):
    for name, value in {"MODEL": "model", "PORT": "1", "MAX_LENGTH": "99", "API_KEY": "k3y"}.items():
        monkeypatch.setenv(f"EDGEBUILD_{name}", value)
    assert standalone.main(["--port", "2"]) == 0
    [settings] = started
    assert (settings.model, settings.port, settings.max_length, settings.api_key) == (tmp_path / "model", 2, 99, "k3y")
    assert "k3y" not in repr(settings)


def test_a_folder_without_a_model_is_named(caplog):
    assert standalone.main(["--model", "missing"]) == 7
    assert "missing" in caplog.text


def test_listening_further_without_a_key_is_warned_of(started, monkeypatch, caplog):
    standalone.main(["--model", "model", "--bind", "0.0.0.0"])
    [settings] = started
    assert "without an API key" in caplog.text
    for change in ({"api_key": "k3y"}, {"bind": "::1"}, {"bind": "localhost"}):
        assert dataclasses.replace(settings, **change).warning is None

    monkeypatch.setattr(workflow, "_settings", lambda options, cache: settings)
    monkeypatch.setattr(workflow.lifecycle, "serve", lambda settings, on_ready: None)
    with api.listening(api.Recorder()) as recorder:
        api.serve(ServeOptions())
    assert [finding.code for finding in recorder.findings] == ["serve-unprotected"]


@pytest.mark.parametrize(
    "content", [b"", b"\n", b"two words", b"\xff", b"k" * 5000, b"EDGEBUILD_API_KEY=k"], ids=range(6)
)
def test_an_unusable_key_never_leaves_the_server_open(tmp_path, content):
    (tmp_path / "key").write_bytes(content)
    with pytest.raises(ApiKeyError):
        read_api_key(tmp_path / "key")


def test_growth_for_a_larger_request_is_no_leak():
    meter = LeakMeter(memory=100, max_length=8000)
    meter.record(200, prompt_tokens=20, max_new_tokens=10)
    meter.record(2000, prompt_tokens=2000, max_new_tokens=10)
    meter.record(3000, prompt_tokens=20, max_new_tokens=None)
    assert meter.leaked_bytes == 0
    meter.record(3022, prompt_tokens=2010, max_new_tokens=10)
    meter.record(3044, prompt_tokens=2020, max_new_tokens=None)
    assert meter.leaked_bytes == 44


def test_a_service_that_cannot_work_is_refused(tmp_path, monkeypatch):
    assert failure_of(service.installing_commands, tmp_path / "a\nUser=root", changed=True) == (3, "service-path")
    monkeypatch.setattr(installer_service, "SYSTEMD_MARKER", tmp_path / "missing")
    assert failure_of(api.setup, api.SetupOptions(service=True, venv="genai")) == (3, "systemd-missing")
    assert not (tmp_path / "genai").exists()
