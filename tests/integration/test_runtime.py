"""edgebuild_runtime and `chat` on PyPI's genai."""

import json
import os
import pty
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from edgebuild import api
from edgebuild.inference import environment
from edgebuild.model.inspection import inspect_folder
from edgebuild.packages.runtime_wheel import runtime_wheel
from edgebuild.system.cache import Cache
from edgebuild_runtime.messages import Request
from edgebuild_runtime.protocol import CANCEL_LINE, load_line, worker_command
from tests.support.cli import EDGEBUILD
from tests.support.models import (
    MIDDLE,
    NEWEST,
    OLDEST,
    failure_of,
    genai_python,
    linked_copy,
    smollm2,
    tiny_model,
    tiny_text_model,
)
from tests.support.parts import shared_venv
from tests.support.pictures import save_picture

APPLICATION = Path(__file__).parents[1] / "support/use_runtime.py"
RELEASES = [OLDEST, MIDDLE, NEWEST]


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def use_runtime(release, kind, model):
    """With the packed wheel on the path. The oldest genai runs on JetPack 5's Python."""
    if release == OLDEST:
        python = shared_venv(f"onnxruntime-genai=={OLDEST}", "onnxruntime==1.19.2", "numpy<2", version="3.8")
        libraries = shared_venv("jinja2", "pillow", version="3.8")
    else:
        python, libraries = genai_python(release), shared_venv("jinja2", "pillow")
    [site] = libraries.parents[1].glob("lib/*/site-packages")
    env = {**os.environ, "PYTHONPATH": f"{runtime_wheel(Cache.default()).path}:{site}"}
    done = subprocess.run([python, APPLICATION, kind, model], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("release", RELEASES)
def test_a_vision_model_in_an_application(tmp_path, release):
    assert use_runtime(release, "vision", tiny_model(tmp_path / "model", release)) == {
        "too long": [True, 3072],
        "after that": "mostly blue",
        "stopped": ["most", "stop"],
        "earlier stream": [],
        "history": ["mostly", " blue"],
        "as text": True,
    }


@pytest.mark.parametrize("release", RELEASES)
def test_a_real_model_gets_the_same_prompt_on_every_release_and_obeys_a_seed(tmp_path, release):
    model = linked_copy(smollm2(), tmp_path / "model")
    for repair in inspect_folder(model).repairs:
        (model / repair.file).unlink()
        (model / repair.file).write_text(json.dumps(repair.document, ensure_ascii=False))
    assert use_runtime(release, "text", model) == {
        "cold": [["The", "capital", "of"], 37],  # later words are near ties, which sampling may turn
        "short": [2, "length", True],
        "seeds": 2,
    }


def test_the_worker_outlives_a_refusal_and_a_cancellation(tmp_path):
    question = Request(["<|user|>\nHi<|end|>\n<|assistant|>\n"]).encode()
    lines = [load_line(tiny_text_model(tmp_path / "model"), max_length=64), Request(["x" * 99]).encode()]
    lines += [question, CANCEL_LINE, question]
    done = subprocess.run(worker_command(str(genai_python(MIDDLE))), input=b"".join(lines), capture_output=True)
    events = [json.loads(line) for line in done.stdout.splitlines() if line]
    refused, cancelled, answered = (event for event in events if event["event"] in ("refused", "answer"))
    assert (refused["code"], cancelled["finish_reason"]) == ("prompt-too-long", "cancelled")
    assert answered["text"] == "no image"
    assert (done.returncode, answered["resident_memory_mb"] > 10) == (0, True)


def test_no_environment_is_one_error(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)  # edgebuild's own, which has no genai
    assert failure_of(environment.choose_interpreter, None, None) == (7, "genai-unusable")
    assert failure_of(environment.choose_interpreter, None, tmp_path / "absent") == (2, "python-missing")


def test_check_and_smoke_find_the_environment_of_setup(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    (tmp_path / "genai").symlink_to(genai_python(MIDDLE).parent.parent)
    assert (api.check(tiny_text_model(tmp_path / "model")).model.genai, api.smoke().genai) == (MIDDLE, MIDDLE)


class TestChat:
    def command(self, tmp_path, release):
        model = tiny_model(tmp_path / "model", release)
        return [*EDGEBUILD, "chat", "--model", model, "--python", genai_python(release)]

    def test_piped_lines_with_pictures_on_a_genai_that_takes_only_one(self, tmp_path):
        blue, green = (save_picture(tmp_path, name) for name in ("cmyk.jpg", "alpha.png"))
        lines = [f"\ufeff/image {blue}", "What?", "", "Again?", f"/image '{green}'", "And this?", "/clear", "Now?"]
        script = "\r\n".join([*lines, "/image absent", "Hi"])
        done = subprocess.run(self.command(tmp_path, OLDEST), input=script, capture_output=True, text=True)
        assert done.stdout.splitlines() == ["mostly blue", "mostly blue", "mostly green", "no image"], done.stderr
        assert "forgot the oldest 1 of 2 exchanges" in done.stderr
        assert (done.returncode, "error[file-unreadable]" in done.stderr) == (2, True)

    def test_at_a_terminal_a_mistake_does_not_end_it(self, tmp_path):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"/imgae a.png\nHi\n\x04")
        done = subprocess.run(self.command(tmp_path, NEWEST), stdin=terminal, capture_output=True, text=True)
        os.close(keyboard)
        os.close(terminal)
        assert (done.returncode, done.stdout) == (0, "no image\n"), done.stderr
        assert "/imgae a.png is not a command" in done.stderr

    def test_a_conversation_outlives_a_refusal_and_reports_a_killed_worker(self, tmp_path):
        with api.chat(tiny_text_model(tmp_path / "model"), python=genai_python(MIDDLE)) as conversation:
            first = conversation.ask("Hi")
            assert failure_of(conversation.ask, "x" * 9000) == (3, "prompt-too-long")
            assert conversation.ask("Hi").prompt_tokens > 2 * first.prompt_tokens
            os.kill(conversation._worker._process._child.pid, signal.SIGKILL)
            assert failure_of(conversation.ask, "Hi") == (7, "worker-killed")


def with_engine(release, model, code):
    """What `code` prints, given `engine` on a real genai."""
    start = (
        "import pathlib, sys\n"
        "from edgebuild_runtime.engine import Engine\n"
        "engine = Engine(pathlib.Path(sys.argv[1]), provider='cpu', max_length=None, resident=False)\n"
    )
    variables = {**os.environ, "PYTHONPATH": str(runtime_wheel(Cache.default()).path)}
    command = [genai_python(release), "-c", start + textwrap.dedent(code), model]
    return subprocess.check_output(command, env=variables, text=True).strip()


def test_nothing_large_is_left_to_import_while_the_first_answer_is_timed(tmp_path):
    assert with_engine(MIDDLE, tiny_model(tmp_path / "model"), "print('numpy' in sys.modules)") == "True"


def test_the_oldest_genai_finds_the_prompt_still_there_when_it_places_the_image(tmp_path):
    """It reads the processor's result without holding it. Freed, that mostly misplaces the image, and may crash."""
    code = """
        import threading, weakref
        from edgebuild_runtime.messages import Request, Text
        process, results = engine._processor, []
        def watched(*arguments, **options):
            inputs = process(*arguments, **options)
            results.append(weakref.ref(inputs))
            return inputs
        engine._processor = watched
        events = engine.generate(Request(prompts=("Hi",)), threading.Event())
        next(event for event in events if isinstance(event, Text))
        print(results[0]() is not None)
    """
    assert with_engine(OLDEST, tiny_model(tmp_path / "model", OLDEST), code) == "True"
