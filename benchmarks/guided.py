"""Guided draws against blind ones: their error and savings in simulation, and their time through HTTP.

python -m benchmarks.guided [errors|savings|lenet|resnet20|others]...
"""

import json
import sys
from functools import partial

import numpy as np
from scipy import special
from torch import nn

import smoothcert
from benchmarks.harness import Table, ratio_interval, real, stated, timed
from benchmarks.stopping import RUNS
from benchmarks.table import CIFAR, LENET, MNIST, PARTS, RESNET
from smoothcert.models.load import LoadOptions, load_network
from smoothcert.theory.noise import make_noise
from smoothcert.theory.stopping import make_rule
from tests.support.guided import DECEITS, linear_misses, simulate
from tests.support.service import running_service

GUIDE_COST = 250
"""In draws of a ResNet-20, with the backward passes."""


def rule_for(sigma, radii, alpha=0.001):
    noise = make_noise("gaussian", sigma=sigma, dimension=3072)
    options = {"norm": "l2", "n": 100_000, "n0": 100, "stopping": "adaptive", "tolerance": None}
    return make_rule(noise, **options, alpha=alpha, radii=tuple(radii), guided=True)


def errors(table, client):
    """Each vote rate is exactly that of its radius, so every pass is false. The worst of four radii is given."""
    rule, rng, runs = rule_for(1.0, (1.0, 2.0, 3.0), alpha=0.2), np.random.default_rng(0), 4000
    for name, spread in DECEITS.items():
        shares = []
        for radius, wager in enumerate(rule.schedule.wagers):
            misses = spread(special.ndtr(-radius), wager)
            verdicts = [simulate(rule, misses, rng)[0] for _ in range(runs)]
            shares.append(np.mean([verdict.certified and verdict.radius >= radius for verdict in verdicts]))
        table.add(f"false at alpha = 0.2, with {name}", max(shares), at_most=0.2)


def savings(table, client):
    """On the vote rates of five published runs, where the margin is Gaussian. Wrong inputs take 200 draws.

    Gains are geometric means over the runs.
    """
    for correlation, hidden in [(0.55, 0), (0.7, 0), (0.85, 0), (0.7, 0.5)]:
        name = f"correlation {correlation}" + ", but none for half the misses" * bool(hidden)
        gains, losses = [], []
        for run in json.loads(RUNS.read_text()).values():
            rule, right = rule_for(run["sigma"], run["radii"]), np.array(run["correct"], bool)
            rates = np.maximum(1 - np.array(run["p"])[right], 1e-9)
            inputs = [(1 - hidden) * linear_misses(rate, correlation) + hidden * rate for rate in rates] * 40
            draws, cells = {}, {}
            for guided in (True, False):
                rows = [simulate(rule, one, np.random.default_rng(at), guided=guided) for at, one in enumerate(inputs)]
                draws[guided] = (
                    sum(100 + taken + GUIDE_COST * found for _, taken, found in rows) + 8000 * (~right).sum()
                )
                reached = np.array([verdict.radius if verdict.certified else -1 for verdict, _, _ in rows])
                cells[guided] = 100 * right.mean() * (reached[:, None] >= run["radii"]).mean(0)
            gains.append(draws[False] / draws[True])
            losses.append((cells[False] - cells[True]).max())
        table.add(f"{name}: fewer draws", np.exp(np.log(gains).mean()), "×")
        table.add(f"{name}: worst cell's loss", max(losses), "points", at_most=0.3)


def compare(table, client, name, fields, *, step, target):
    """The inputs go in parts, and the sides take turns at going first."""
    fields = fields | {"radii": [fields["sigma"] * times for times in (1, 2, 3)], "seed": 0}
    client.run("certify", select={"count": 1}, **fields)
    seconds, rows = {True: 0, False: 0}, {True: [], False: []}
    for part in range(PARTS):
        for guided in (True, False)[:: (-1) ** part]:
            select = {"start": part * step, "step": PARTS * step}
            taken, done = timed(partial(client.run, "certify", guided=guided, select=select, **fields))
            seconds[guided] += taken
            rows[guided] += done.rows
    blind, guided = (np.array([row.total_draws for row in rows[side]]) for side in (False, True))
    sooner = seconds[False] / seconds[True]
    low, high = sooner * ratio_interval(blind, guided)
    table.add(f"{name}: {len(guided)} inputs, guided", seconds[True], "s")
    table.add("  inputs that sought a guide", sum(row.guide_draws > 0 for row in rows[True]))
    table.add("  inputs that followed one", sum(row.strata is not None for row in rows[True]))
    table.add("  fewer draws", blind.sum() / guided.sum(), "×")
    table.add(f"  less time ({low:.2f} to {high:.2f})", sooner, "×", at_least=target)
    for radius in [0, *fields["radii"]]:
        ours, theirs = (100 * np.mean([row.certified_at(radius) for row in rows[side]]) for side in (True, False))
        table.add(f"  certified at {radius:g}, against {theirs:.1f}% when blind", ours, "%")


def uploaded(client, model, data):
    return {
        "model": client.upload_model(real(model), **stated(model)).id,
        "dataset": client.upload_dataset(real(data)).id,
    }


def lenet(table, client):
    compare(table, client, "LeNet", uploaded(client, LENET, MNIST) | {"sigma": 0.5}, step=20, target=1.7)


def resnet20(table, client):
    compare(table, client, "ResNet-20", uploaded(client, RESNET, CIFAR) | {"sigma": 0.25}, step=20, target=1.4)


class Misleading(nn.Module):
    """A model's scores, with the opposite gradient. Every search for a guide is paid for and fails."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(2 * x.detach() - x)


def others(table, client):
    """Where guides help least: a model that gets none, and one whose draws are cheap beside its float32 gradients."""
    lenet = load_network(real(LENET), LoadOptions(**stated(LENET))).function((1, 28, 28))
    fields = uploaded(client, LENET, MNIST) | {"sigma": 0.5}
    misleading = client.upload_model(Misleading(lenet).eval(), input_shape=(1, 28, 28)).id
    compare(table, client, "LeNet without a useful gradient", fields | {"model": misleading}, step=50, target=0.95)
    in_int8 = client.upload_model(real(LENET), precision="int8", **stated(LENET)).id
    compare(table, client, "LeNet in int8", fields | {"model": in_int8}, step=50, target=0.95)


def main():
    parts = {part.__name__: part for part in (errors, savings, lenet, resnet20, others)}
    table = Table("Guided draws: n = 100,000")
    with running_service(device="cpu") as service, smoothcert.Client(service.url) as client:
        for name in sys.argv[1:] or parts:
            parts[name](table, client)
    table.finish()


if __name__ == "__main__":
    main()
