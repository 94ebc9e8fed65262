"""What every benchmark shares: timing, real data, and a table of figures beside their targets."""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

DATA = Path(os.environ.get("SMOOTHCERT_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def real(name):
    """The path of one real file, such as "images/mnist_test.npz"."""
    path = DATA / name
    if not path.exists():
        raise SystemExit(f"This benchmark needs {name}; set SMOOTHCERT_TEST_DATA to the folder that holds it.")
    return path


def timed(work):
    """The seconds that one call takes, and its value."""
    start = time.perf_counter()
    value = work()
    return time.perf_counter() - start, value


def best_seconds(work, repeats=3):
    """The shortest of several calls."""
    return min(timed(work)[0] for _ in range(repeats))


def ratio_interval(above, below):
    """The factors that give a 95% interval around a ratio of two sums over inputs, by resampling the inputs."""
    picks = np.random.default_rng(0).integers(len(below), size=(4000, len(below)))
    return np.quantile(above[picks].sum(1) / below[picks].sum(1), [0.025, 0.975]) * below.sum() / above.sum()


@dataclass
class Table:
    """Prints each figure as it is measured. `finish` exits with 1 if a target was missed."""

    title: str
    missed: list = field(default_factory=list)

    def __post_init__(self):
        print(f"\n{self.title}", flush=True)

    def add(self, name, value, unit="", *, at_least=None, at_most=None):
        verdict = ""
        if at_least is not None or at_most is not None:
            met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
            target = f">= {at_least:g}" if at_least is not None else f"<= {at_most:g}"
            verdict = f"target {target}: {'met' if met else 'MISSED'}"
            if not met:
                self.missed.append(name)
        figure = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
        print(f"  {name:<68} {figure:>11} {unit:<9} {verdict}".rstrip(), flush=True)

    def finish(self):
        raise SystemExit(1 if self.missed else 0)


def stated(path):
    """The options that say what a real state dict computes, where its file does not."""
    name = Path(path).name
    if name.startswith("mnist_lenet"):
        return {"architecture": "lenet", "normalize": "none"}
    return {"architecture": "akamaster_resnet20", "normalize": "imagenet"} if name.endswith("plain.th") else {}
