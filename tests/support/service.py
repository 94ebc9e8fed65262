"""A real service for tests and benchmarks: Redis, the API and workers, each in its own process."""

import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from smoothcert.store.facade import Store
from smoothcert.worker.service import run_service


def eventually(condition, seconds=120, every=0.02):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(every)
    return value


@contextmanager
def running_service(data_dir=None, *, workers=1, wait=True, **options):
    """A Service, with `.url`, `.settings` and `.data_dir`. Its log is `service.log` in that folder.

    With `wait`, its workers have imported torch.
    `options` are `threads`, `device`, `port`, or any field of Settings, such as `limits=Limits(...)`.
    """
    with ExitStack() as stack:
        folder = Path(data_dir or stack.enter_context(tempfile.TemporaryDirectory(prefix="smoothcert-")))
        folder.mkdir(parents=True, exist_ok=True)
        log = stack.enter_context((folder / "service.log").open("ab"))
        try:
            service = stack.enter_context(run_service(folder, workers=workers, output=log, **options))
            if wait:
                with Store(service.settings) as store:
                    service.restarter.wait_for(
                        "API", lambda: sum(worker.state != "starting" for worker in store.workers()) >= workers
                    )
            yield service
        except Exception:
            print((folder / "service.log").read_text()[-6000:], file=sys.stderr)
            raise
