"""The whole service on one machine: a private Redis, the API and workers."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from smoothcert.errors import ConflictError, SmoothcertError
from smoothcert.store.facade import Store
from smoothcert.store.settings import Settings
from smoothcert.worker.child_process import ChildProcess, python
from smoothcert.worker.private_redis import URL_FILE, private_redis
from smoothcert.worker.restarter import Restarter

CLI = python("smoothcert.cli.main")


@dataclass(frozen=True)
class Service:
    url: str
    data_dir: Path
    settings: Settings
    restarter: Restarter
    """Of the API and the workers."""
    redis_keeper: Restarter


def default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share", "smoothcert")


def worker_devices(device: str, workers: int | None) -> list[str]:
    """Each worker's device. By default there is one for each GPU, or else one for the CPU."""
    gpus = 0
    if device in ("auto", "cuda") and shutil.which("nvidia-smi") and workers not in (0, 1):
        # In another process, since torch would stay in this one's memory.
        count = [sys.executable, "-P", "-c", "import torch; print(torch.cuda.device_count())"]
        gpus = int(subprocess.run(count, stdout=subprocess.PIPE, check=False).stdout or 0)
    devices = [f"cuda:{index}" for index in range(gpus)] or [device]
    return [devices[slot % len(devices)] for slot in range(len(devices) if workers is None else workers)]


def start_workers(
    restarter: Restarter, settings: Settings, devices: list[str], threads: int | None, output: IO[bytes] | None = None
) -> None:
    for number, device in enumerate(devices):
        command = [*CLI, "worker", "--workers=1", f"--device={device}", *([f"--threads={threads}"] if threads else [])]
        restarter.start(
            f"worker {number}", partial(ChildProcess, command, environment=settings.environment(), output=output)
        )


def _free_port(host: str, port: int) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as server:
            return int(server.getsockname()[1])
    except OSError as error:
        raise SmoothcertError(f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port.") from None


def _listening(host: str, port: int) -> bool:
    try:
        with closing(socket.create_connection((host, port), timeout=1)):
            return True
    except OSError:
        return False


def _settings(data_dir: Path, redis_url: str, given: Mapping[str, Any]) -> Settings:
    return Settings.load(**{"storage_url": f"file://{data_dir.resolve() / 'storage'}", **given, "redis_url": redis_url})


@contextmanager
def run_service(
    data_dir: Path,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    workers: int | None = None,
    device: str = "auto",
    threads: int | None = None,
    output: IO[bytes] | None = None,
    **settings: Any,
) -> Iterator[Service]:
    """A service that answers at its `url`. Port 0 is any free one; logs go to `output`, else standard error."""
    with ExitStack() as stack:
        redis_url, redis_keeper = stack.enter_context(private_redis(data_dir))
        loaded = _settings(data_dir, redis_url, settings)
        with Store(loaded) as store:
            store.prepare()
        port = _free_port(host, port)
        restarter = Restarter()
        stack.callback(restarter.stop)
        api = [*CLI, "api", f"--host={host}", f"--port={port}"]
        restarter.start("API", partial(ChildProcess, api, environment=loaded.environment(), output=output))
        start_workers(restarter, loaded, worker_devices(device, workers), threads, output)
        address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        restarter.wait_for("API", partial(_listening, address, port))
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        yield Service(url, data_dir, loaded, restarter, redis_keeper)


@contextmanager
def temporary_service(*, workers: int | None = 1, **options: Any) -> Iterator[Service]:
    """A quiet service on a free port, whose data goes when it stops. `options` are those of `run_service`."""
    with (
        tempfile.TemporaryDirectory(prefix="smoothcert-") as folder,
        run_service(Path(folder), workers=workers, **{"log_level": "error", **options}) as service,
    ):
        yield service


@contextmanager
def folder_store(data_dir: Path) -> Iterator[Store]:
    """The store of a data folder, whether or not `smoothcert serve` is running on it."""
    with ExitStack() as stack:
        try:
            url, _ = stack.enter_context(private_redis(data_dir))
        except ConflictError:
            url = (data_dir / URL_FILE).read_text()
        yield stack.enter_context(Store(_settings(data_dir, url, {})))
