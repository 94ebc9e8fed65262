"""`smoothcert serve` as a user runs it, and kills it."""

import os
import re
import signal
import socket
import subprocess
from contextlib import ExitStack, closing, contextmanager

import httpx2
import psutil
import pytest

from smoothcert.errors import ConflictError, SmoothcertError
from smoothcert.store import upkeep
from smoothcert.store.records import key
from smoothcert.worker.private_redis import private_redis
from smoothcert.worker.service import CLI, folder_store, worker_devices
from tests.support.cluster import running
from tests.support.samples import connect, ended_job, get_job, job_rows, linear_job, post_job
from tests.support.service import eventually, running_service

QUICK = {"SMOOTHCERT_LEASE_SECONDS": "3"}


@contextmanager
def serve(folder):
    command = [*CLI, "serve", "--port=0", f"--data-dir={folder}", "--threads=1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | QUICK) as process:
        try:
            with connect(re.search(r"http://[\d.:]+", process.stdout.readline())[0]) as http:
                yield process, http
        finally:
            process.kill()


def test_after_any_kill_serve_goes_on_from_its_folder_and_leaves_no_process(tmp_path):
    folder = tmp_path / "a [long] näme with % and #" / ("x" * 90)
    with serve(folder) as (process, http):
        request = linear_job(http, 30, n=50_000)
        calm = ended_job(http, post_job(http, request))
        family = psutil.Process(process.pid).children(recursive=True)
        id = post_job(http, request)
        eventually(lambda: get_job(http, id)["progress"]["total"], every=0.002)
        for member in [process, *family]:
            member.kill()
    with serve(folder) as (process, http):
        assert get_job(http, calm["id"]) == calm
        assert ended_job(http, id)["status"] == "succeeded"
        assert job_rows(http, id) == job_rows(http, calm["id"])
        id = post_job(http, request | {"n": 10**8})
        eventually(lambda: get_job(http, id)["progress"]["done"])
        family = psutil.Process(process.pid).children(recursive=True)
    with serve(folder) as (process, http):  # At once, while the orphans are still leaving.
        eventually(lambda: not any(map(running, family)))
        assert get_job(http, id)["status"] == "running"
        family = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        assert process.wait(60) == 0
        eventually(lambda: not any(map(running, family)))


def test_an_api_killed_in_an_upload_is_replaced_and_its_file_is_swept(tmp_path):
    with running_service(tmp_path, workers=0) as service, connect(service.url) as http, folder_store(tmp_path) as store:
        id = post_job(http, linear_job(http, 5))
        with closing(socket.create_connection((http.base_url.host, http.base_url.port))) as connection:
            head = f"POST /v1/models HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {2**22}\r\n\r\n"
            connection.sendall(head.encode() + bytes(2**21))
            [partial] = eventually(lambda: list(tmp_path.rglob("*.partial")))
            service.restarter.parts["API"].process.signal(signal.SIGKILL)

        def back():
            try:
                return get_job(http, id)
            except httpx2.TransportError:
                return None

        assert "No worker is alive" in eventually(back, every=0.1)["waiting_for"]
        assert len(http.get("/v1/models").json()["items"]) == 1
        assert upkeep.sweep(store) == 0
        [folder] = store.records.redis.zrange(key("trash"), 0, -1)
        store.records.redis.zadd(key("trash"), {folder: 0})  # A day passes.
        assert upkeep.sweep(store) == 1
        assert not partial.parent.exists()


def test_a_folder_has_one_redis(tmp_path):
    with private_redis(tmp_path), pytest.raises(ConflictError, match="Another smoothcert"), private_redis(tmp_path):
        pass


def test_a_port_in_use_and_a_missing_redis_are_named(tmp_path, monkeypatch):
    with ExitStack() as stack:
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        with pytest.raises(SmoothcertError, match=f"port {port}: Address already in use"):
            stack.enter_context(running_service(tmp_path, port=port))
        monkeypatch.setenv("PATH", str(tmp_path))
        with pytest.raises(SmoothcertError, match="no redis-server"):
            stack.enter_context(running_service(tmp_path))


def test_a_device_that_is_not_there_stops_serve(tmp_path):
    command = [*CLI, "serve", "--port=0", f"--data-dir={tmp_path}", "--device=cuda:63"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "There is no device cuda:63" in done.stderr
    assert "Traceback" not in done.stderr


def test_there_is_one_worker_for_each_gpu(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").touch(mode=0o755)
    (tmp_path / "torch.py").write_text("class cuda:\n    device_count = lambda: 2")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert worker_devices("auto", None) == ["cuda:0", "cuda:1"]
    assert worker_devices("cuda", 3) == ["cuda:0", "cuda:1", "cuda:0"]
    assert worker_devices("cpu", 2) == ["cpu", "cpu"]
    assert worker_devices("cuda:1", None) == ["cuda:1"]
