"""Inference threads: each runs whole batches, noise included, on one core.

Splitting every operator across cores leaves all but one idle while noise is drawn, and makes them wait for each
other after each layer. These threads do neither, and a batch's result does not depend on how many there are.
"""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

import torch

from smoothcert.engine.allocator import keep_freed_memory

Item = TypeVar("Item")
Returned = TypeVar("Returned")


def thread_count(device: torch.device) -> int:
    return torch.get_num_threads() if device.type == "cpu" else 1


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    pool = ThreadPoolExecutor(threads, "inference")
    everyone = threading.Barrier(threads)

    def narrow(_: int) -> None:
        torch.get_num_threads()  # A thread's first torch call would otherwise undo the next line.
        torch.set_num_threads(1)
        everyone.wait()

    list(pool.map(narrow, range(threads)))
    torch.set_num_threads(threads)  # The setting is also the default for threads started later.
    return pool


def run_on_threads(work: Callable[[Item], None], items: Iterable[Item], device: torch.device) -> None:
    """Call `work` on every item, without gradients, and return when no thread is busy."""
    keep_freed_memory()
    queue = iter(list(items))

    def drain() -> None:
        with torch.inference_mode():
            for item in queue:
                work(item)

    threads = thread_count(device)
    if threads == 1:
        return drain()
    futures = [_pool(threads).submit(drain) for _ in range(threads)]
    wait(futures)
    for future in futures:
        future.result()
    return None


def on_one_thread(work: Callable[[], Returned], device: torch.device) -> Returned:
    """Do `work` as an inference thread does: kernels and compiled code are made for their caller's threads."""
    found: list[Returned] = []
    run_on_threads(lambda _: found.append(work()), [None], device)
    return found[0]
