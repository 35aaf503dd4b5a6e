"""`serve` when its worker is slow, crashes or hangs, and when it is told to stop."""

import asyncio
import http.client
import json
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import openai
import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import GenerationError

from edgebuild_runtime.server import supervisor
from edgebuild_runtime.server.settings import Settings
from tests.support.builds import is_running, wait_until
from tests.support.models import NEWEST, genai_python, smollm2, tiny_model
from tests.support.pictures import BLUE, GREEN, RED
from tests.support.servers import data_url, question, serving

COLOURS = {"mostly red": RED, "mostly green": GREEN, "mostly blue": BLUE}
HELLO = question(text="Hello")
COUNTING = ", ".join(map(str, range(20)))  # SmolLM2 goes on with it for minutes


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = tiny_model(tmp_path_factory.mktemp("tiny"))
    with serving(genai_python(NEWEST), model, "--queue", 2, key="key", env={"EDGEBUILD_API_KEY": "key"}) as server:
        yield server


@pytest.fixture
def clients():
    with ThreadPoolExecutor(4) as pool:
        yield pool


def ask_each_colour(server, clients):
    """Three requests, of which the first reaches the worker."""
    futures = []
    for colour in COLOURS.values():
        futures.append(clients.submit(server.answer, question(data_url(colour))))
        server.wait_for_pending(len(futures))
    return futures


def leaving_client(server):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request("POST", "/invocations", json.dumps({"messages": HELLO}), {"Authorization": "Bearer key"})
    return connection


def test_the_model_is_in_another_process_which_lacks_the_key(server):
    parent = re.search(r"PPid:\s*(\d+)", Path(f"/proc/{server.worker()}/status").read_text())[1]
    assert "onnxruntime" not in Path(f"/proc/{parent}/maps").read_text()
    assert "onnxruntime" in Path(f"/proc/{server.worker()}/maps").read_text()
    assert b"EDGEBUILD_API_KEY" not in Path(f"/proc/{server.worker()}/environ").read_bytes()


def test_a_busy_server_answers_pings_and_refuses_past_its_queue(server, clients):
    worker = server.freeze_worker()
    futures = ask_each_colour(server, clients)
    assert server.send("GET", "/ping").ok
    with pytest.raises(openai.RateLimitError) as full:
        server.ask(HELLO)
    assert full.value.code == "queue_full"
    refusal = server.send("POST", "/invocations", json={"inputs": "Hello"})
    assert (refusal.status_code, refusal.json()["error_type"]) == (429, "overloaded")
    os.kill(worker, signal.SIGCONT)
    assert [future.result() for future in futures] == list(COLOURS)


def test_a_worker_that_dies_before_it_begins_loses_no_request(server, clients):
    before = server.metric("worker_replacements_total", reason="killed")
    worker = server.freeze_worker()
    futures = ask_each_colour(server, clients)
    os.kill(worker, signal.SIGKILL)
    assert server.send("GET", "/ping").ok
    assert [future.result() for future in futures] == list(COLOURS)
    assert server.metric("worker_replacements_total", reason="killed") == before + 1


def test_an_idle_worker_that_dies_is_replaced_unasked(server):
    worker = server.worker()
    scratch = Path(f"/proc/{worker}/cwd").readlink()
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: server.worker() != worker)
    assert not scratch.exists()


def test_clients_that_leave_give_up_their_place_and_end_a_prefill(server):
    worker, generations = server.freeze_worker(), server.metric("queue_seconds_count")
    running = leaving_client(server)
    wait_until(lambda: server.metric("queue_seconds_count") == generations + 1)
    waiting = leaving_client(server)
    server.wait_for_pending(2)
    waiting.close()
    server.wait_for_pending(1)
    running.close()
    assert server.answer(HELLO) == "no image"
    assert not is_running(worker)
    assert server.metric("worker_replacements_total", reason="abandoned") == 1
    assert server.metric("queue_seconds_count") == generations + 2


def test_a_crash_ends_the_stream_in_flight_with_an_error_and_spares_the_queue(clients):
    with serving(genai_python(NEWEST), smollm2()) as server:
        streams = {
            openai.APIError: lambda: server.openai.completions.create(
                model="any", prompt=COUNTING, max_tokens=5000, stream=True
            ),
            GenerationError: lambda: InferenceClient(f"{server.url}/invocations", token="none").text_generation(
                COUNTING, stream=True
            ),
        }
        for error, start in streams.items():
            stream = iter(start())
            next(stream)
            queued = clients.submit(server.answer, question(text="What is the capital of France?"), max_tokens=12)
            server.wait_for_pending(2)
            os.kill(server.worker(), signal.SIGKILL)
            with pytest.raises(error, match="The worker was killed"):
                list(stream)
            assert "Paris" in queued.result()


def test_a_hung_worker_fails_its_request_and_a_model_that_no_longer_loads_ends_the_server(tmp_path, clients):
    model = tiny_model(tmp_path / "tiny")
    with serving(genai_python(NEWEST), model, "--timeout", 12) as server:
        server.freeze_worker()
        hung = clients.submit(server.send, "POST", "/v1/chat/completions", json={"messages": HELLO, "stream": True})
        server.wait_for_pending(1)
        assert server.answer(question(data_url())) == "mostly red"
        assert json.loads(hung.result().text.removeprefix("data:"))["error"]["code"] == "worker_hung"

        (model / "decoder.onnx").write_text("damaged")
        os.kill(server.worker(), signal.SIGKILL)
        assert server.send("POST", "/invocations", json={"inputs": "Hello"}).status_code == 503
        assert server.process.wait(60) == 7
        assert "error[worker-failed]" in server.log


@pytest.mark.parametrize("turns", range(4))
def test_a_second_signal_ends_the_server_though_a_request_has_just_arrived(turns, monkeypatch):
    killed = threading.Event()
    frozen = Mock(generate=lambda *_: killed.wait(10) and (), kill=killed.set)
    monkeypatch.setattr(supervisor, "Worker", Mock(return_value=frozen))

    async def stop_twice():
        ready = asyncio.Event()
        subject = supervisor.Supervisor(Settings(), Mock(), "/bin/python", Mock(), lambda _: ready.set())
        running = asyncio.ensure_future(subject.run())
        await ready.wait()
        subject.submit(supervisor.Job(Mock(), Mock()))
        for _ in range(turns):
            await asyncio.sleep(0)
        subject.stop()
        subject.stop()
        return (await asyncio.wait([running], timeout=10))[1]

    assert not asyncio.run(stop_twice())


@pytest.mark.parametrize("signals", [1, 2])
def test_sigterm_finishes_the_accepted_requests_and_a_second_signal_fails_them(tmp_path, clients, signals):
    with serving(genai_python(NEWEST), tiny_model(tmp_path / "tiny")) as server:
        worker = server.freeze_worker()
        futures = ask_each_colour(server, clients)
        server.process.terminate()
        wait_until(lambda: server.send("GET", "/ping").status_code == 503)
        with pytest.raises(openai.InternalServerError) as stopping:
            server.ask(HELLO)
        assert stopping.value.code == "server_stopping"
        if signals == 1:
            os.kill(worker, signal.SIGCONT)
            assert [future.result() for future in futures] == list(COLOURS)
        else:
            server.process.send_signal(signal.SIGINT)
            assert [future.exception().code for future in futures] == ["server_stopping"] * 3
        assert server.process.wait(60) == 0
        assert not is_running(worker)
        assert "Traceback" not in server.log
