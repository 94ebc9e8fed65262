"""Ctrl-C cancels the job wherever it lands."""

import json
import signal
import subprocess
import sys

import pytest

from smoothcert.client import Client
from smoothcert.errors import InputError
from tests.support.halfplane import X, Y, model_bytes

# A new process, in which no schema is built yet, gets a real SIGINT at one function call of its posting and waiting.
SCRIPT = """
import json, signal, sys
from smoothcert.client import Client

url, fields, landing = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3]
signal.signal(signal.SIGINT, signal.default_int_handler)
started = False

def watch(frame, event, _):
    global started
    started = started or (frame.f_code.co_name, event) == ("submit", "call")
    if started and event == "call" and frame.f_code.co_name == landing:
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)

with Client(url, progress=True) as client:
    sys.setprofile(watch)
    try:
        client.run("certify", **fields)
    except KeyboardInterrupt as interrupt:
        print(*interrupt.__notes__)
"""
# Before the request is sent, inside the HTTP library, inside Pydantic's lazy build, and while the job is followed.
LANDINGS = ["submit", "handle_request", "_receive_response_headers", "model_rebuild", "_model_schema", "wait", "follow"]


@pytest.mark.parametrize("landing", LANDINGS)
def test_the_job_is_canceled(service, tmp_path, landing):
    (tmp_path / "model").write_bytes(model_bytes())
    with Client(service.url) as client:
        files = {"model": client.upload_model(tmp_path / "model").id, "dataset": client.upload_dataset(X, Y).id}
        fields = json.dumps(files | {"sigma": 0.5, "n": 10**8, "stopping": "fixed"})
        command = [sys.executable, "-c", SCRIPT, service.url, fields, landing]
        said = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
        assert "is canceled" in said
        assert client.jobs.get(said.split()[2]).status == "canceled"


def test_an_interrupt_outlives_a_post_that_is_refused(monkeypatch):
    def refuse(*_, **__):
        signal.raise_signal(signal.SIGINT)
        raise InputError("No.")

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with Client("http://service.invalid") as client:
            monkeypatch.setattr(client.jobs, "submit", refuse)
            with pytest.raises(KeyboardInterrupt):
                client.certify("model_00000000", "dataset_00000000", sigma=0.5)
    finally:
        signal.signal(signal.SIGINT, before)
