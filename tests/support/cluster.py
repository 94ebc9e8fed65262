"""A real Redis and store, whose workers are started, and killed, one by one."""

import json
import os
import signal
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from smoothcert.store.facade import Store
from smoothcert.store.settings import Settings
from smoothcert.worker.child_process import ChildProcess
from smoothcert.worker.private_redis import private_redis
from tests.support.service import eventually

OWNER = "local"
ROOT = Path(__file__).parents[2]


def running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def compute_process(worker_pid):
    """A worker's compute process, or None between two."""
    for child in psutil.Process(worker_pid).children():
        try:
            if "temp_dir" in child.cmdline()[-1]:  # Its set-up, as JSON.
                return child
        except (psutil.NoSuchProcess, IndexError):
            continue
    return None


def journal(path):
    """(task, turn, pid, time) of each turn that sleepers began."""
    return [tuple(json.loads(line)) for line in path.read_text().splitlines()] if path.exists() else []


class Cluster:
    def __init__(self, folder, store, redis_keeper, log):
        self.folder, self.store, self.redis_keeper, self.log = folder, store, redis_keeper, log
        self.processes = []

    def start(self, module="tests.support.sleeper", *arguments, **environment):
        variables = {
            **self.store.settings.environment(),
            "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]),
            **environment,
        }
        command = [sys.executable, "-m", module, *arguments]
        self.processes.append(ChildProcess(command, orphaned="KILL", environment=variables, output=self.log))
        return self.processes[-1]

    def workers(self, count=1, module="tests.support.sleeper", *arguments, **environment):
        """Start workers, and wait until they are ready."""
        started = [self.start(module, *arguments, **environment) for _ in range(count)]

        def ready():
            assert all(worker.exit_code() is None for worker in started)
            return {worker.pid for worker in started} <= {w.pid for w in self.store.workers() if w.state != "starting"}

        eventually(ready)
        return started

    def submit(self, request):
        return self.store.jobs.submit(OWNER, request).id

    def job(self, id):
        return self.store.jobs.get(OWNER, id)

    def ended(self, id):
        return eventually(lambda: (job := self.job(id)).ended and job)

    def rows(self, id):
        return list(self.store.jobs.all_rows(OWNER, id))

    def kill_redis(self):
        """Its restarter starts it again."""
        part = self.redis_keeper.parts["redis"]
        killed = part.process
        killed.signal(signal.SIGKILL)
        eventually(lambda: part.process is not killed)

    def logs(self):
        lines = (self.folder / "cluster.log").read_text().splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]


@contextmanager
def running_cluster(folder, **settings):
    with ExitStack() as stack:
        url, restarter = stack.enter_context(private_redis(folder))
        given = {"redis_url": url, "storage_url": f"file://{folder / 'storage'}", **settings}
        store = stack.enter_context(Store(Settings.load(**given), retry_forever=True))
        store.prepare()
        cluster = Cluster(folder, store, restarter, stack.enter_context((folder / "cluster.log").open("ab")))
        try:
            yield cluster
        except Exception:
            print((folder / "cluster.log").read_text()[-6000:], file=sys.stderr)
            raise
        finally:
            for process in cluster.processes:
                process.end()
