"""Threads that each run whole batches on one core.

Splitting every operator across cores leaves all but one idle while noise is drawn, and makes them wait for each
other after each layer. Lanes do neither, and a batch's result does not depend on how many there are.
"""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

import torch

Item = TypeVar("Item")


def lane_count(device: torch.device) -> int:
    return torch.get_num_threads() if device.type == "cpu" else 1


@cache
def _pool(lanes: int) -> ThreadPoolExecutor:
    pool = ThreadPoolExecutor(lanes, "lane")
    everyone = threading.Barrier(lanes)

    def narrow(_: int) -> None:
        torch.get_num_threads()  # A thread's first torch call would otherwise undo the next line.
        torch.set_num_threads(1)
        everyone.wait()

    list(pool.map(narrow, range(lanes)))
    torch.set_num_threads(lanes)  # The setting is also the default for threads started later.
    return pool


def run_in_lanes(work: Callable[[Item], None], items: Iterable[Item], device: torch.device) -> None:
    """Call `work` on every item, without gradients, and return when no lane is busy."""
    queue = iter(list(items))

    def drain() -> None:
        with torch.inference_mode():
            for item in queue:
                work(item)

    lanes = lane_count(device)
    if lanes == 1:
        return drain()
    futures = [_pool(lanes).submit(drain) for _ in range(lanes)]
    wait(futures)
    for future in futures:
        future.result()
    return None
