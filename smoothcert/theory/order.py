"""A seeded random order, which a reader of a result can make again in any later version."""

from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

_KEYS = {"select": 2**32 - 1, "gate": 2**32 - 2}
"""No stream of noise has these."""


@lru_cache(maxsize=8)
def random_order(count: int, seed: int, purpose: Literal["select", "gate"]) -> NDArray[np.intp]:
    """0 to count - 1, shuffled. NumPy keeps a bit generator's raw stream from version to version, but not a shuffle.

    >>> random_order(6, 0, "select").tolist()
    [1, 5, 0, 2, 3, 4]
    """
    bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=[_KEYS[purpose]]))
    order = np.argsort(bits.random_raw(count), kind="stable")
    order.flags.writeable = False
    return order
