"""A Redis for one data folder: on a Unix socket only, with every write on disk before it is answered."""

import fcntl
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from smoothcert.errors import ConflictError, SmoothcertError
from smoothcert.worker.child_process import ChildProcess
from smoothcert.worker.restarter import Restarter

LONGEST_SOCKET_PATH = 100
OLDEST_REDIS = (6, 2)
LEFTOVER_SECONDS = 20
URL_FILE = "redis.url"
_OPTIONS = {
    "port": "0",
    "unixsocketperm": "700",
    "appendonly": "yes",
    "appendfsync": "always",  # With `everysec`, a kill can lose writes that were acknowledged.
    "save": "",
    "maxmemory-policy": "noeviction",
    "loglevel": "warning",
    "logfile": "redis.log",
}


def redis_program() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


@contextmanager
def _locked(path: Path, seconds: float) -> Iterator[int]:
    """A lock that lasts until every process that has inherited its descriptor has ended."""
    with path.open("ab") as file:
        deadline = time.monotonic() + seconds
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise ConflictError(
                        f"Another smoothcert is using {path.parent}. Stop it, or choose another --data-dir."
                    ) from None
                time.sleep(0.05)
        yield file.fileno()


def _version(url: str) -> tuple[int, ...] | None:
    """None until the server has loaded its data."""
    try:
        with redis.Redis.from_url(url, retry=Retry(NoBackoff(), 0)) as client:
            client.ping()
            return tuple(map(int, client.info("server")["redis_version"].split(".")))
    except redis.ConnectionError:
        return None


@contextmanager
def private_redis(data_dir: Path) -> Iterator[tuple[str, Restarter]]:
    """The URL of the folder's Redis, and what keeps it running. Raises ConflictError if the folder is in use."""
    program = redis_program()
    if program is None:
        raise SmoothcertError(
            "There is no redis-server or valkey-server on the PATH. Install one: `apt install redis-server`, "
            "`brew install redis` or `conda install -c conda-forge redis-server`."
        )
    folder = data_dir.resolve() / "redis"
    with ExitStack() as stack:
        try:
            data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
            stack.enter_context(_locked(data_dir / "serve.lock", 0.5))
        except OSError as error:
            raise SmoothcertError(f"The data folder {data_dir} cannot be used: {error.strerror}.") from None
        # The Redis of a service that was killed holds this one until it has shut down.
        lock = stack.enter_context(_locked(data_dir / "redis.lock", LEFTOVER_SECONDS))
        socket = folder / "socket"
        if len(bytes(socket)) > LONGEST_SOCKET_PATH:
            socket = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="smoothcert-", dir="/tmp")), "socket")
        url = f"unix://{quote(str(socket))}"
        options = {"dir": str(folder), "unixsocket": str(socket), **_OPTIONS}
        command = [program, *(word for name, value in options.items() for word in (f"--{name}", value))]
        restarter = Restarter()
        stack.callback(restarter.stop)
        restarter.start("redis", lambda: ChildProcess(command, hand=lock))
        try:
            restarter.wait_for("redis", lambda: _version(url) is not None)
        except SmoothcertError as error:
            raise SmoothcertError(f"{error} See {folder / 'redis.log'}.") from None
        if (_version(url) or OLDEST_REDIS) < OLDEST_REDIS:
            raise SmoothcertError(f"{program} is too old: smoothcert needs Redis 6.2 or newer.")
        (data_dir / URL_FILE).write_text(url)
        yield url, restarter
