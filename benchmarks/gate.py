"""The `gate` job: its draws beside `certify`'s, how often it errs, small files, and its time on a real model.

python -m benchmarks.gate [draws] [errors] [small] [real]

All but `real` are simulations of the service's own rules, on the vote rates of five published runs.
"""

import json
import statistics
import sys

import numpy as np
from scipy import special, stats

import smoothcert
from benchmarks import stopping
from benchmarks.harness import Table, real, timed
from smoothcert.theory.gate import decide
from tests.support.service import running_service
from tests.support.simulated_gate import simulate

FILE, REPEATS = 10_000, 41


def cases():
    """Each run at the radii σ and 2σ, with the vote rate that the radius needs."""
    for name, run in json.loads(stopping.RUNS.read_text()).items():
        for multiple in (1, 2):
            yield f"{name} at {multiple}σ", run, multiple * run["sigma"], float(special.ndtr(multiple))


def population(run, size, rng):
    """Vote rates of labels. A little jitter makes a run's 500 inputs a smooth law.

    The logs do not give the label's rate of a wrong input, so it is drawn from 30% to all of what is left for it.
    """
    pick = rng.integers(len(run["p"]), size=size)
    top = special.ndtr(special.ndtri(np.array(run["p"])[pick]) + rng.normal(0, 0.08, size))
    return np.where(np.array(run["correct"], bool)[pick], top, np.minimum(1 - top, 0.5) * rng.uniform(0.3, 1, size))


def certify_draws(run, radius, rng):
    """Of `certify` at its defaults with this one radius, on the run's own 500 inputs."""
    rule, rates, correct = stopping.rule_for(run["sigma"], [radius]), np.array(run["p"]), np.array(run["correct"], bool)
    each = (stopping.simulate(rule, rates, correct, rng)[0].sum() for _ in range(REPEATS))
    return statistics.median(each) + stopping.N0 * len(rates)


def draws(table):
    rng, gains = np.random.default_rng(0), {0.1: [], 0.05: []}
    for name, run, radius, rate in cases():
        truth, baseline = np.mean(population(run, 10**6, rng) > rate), certify_draws(run, radius, rng)
        table.add(f"{name}, true share {truth:.3f}: certify on 500 inputs", baseline, "draws")
        for margin, found in gains.items():
            runs = [
                simulate(population(run, FILE, rng), vote_rate=rate, min_accuracy=truth - margin, rng=rng)[0]
                for _ in range(REPEATS)
            ]
            spent = [one.draws.sum() if one.verdict(truth - margin) == "pass" else np.inf for one in runs]
            found.append(baseline / statistics.median(spent))
            table.add(
                f"  the gate's median to a pass, {100 * margin:g} points above", statistics.median(spent), "draws"
            )
    for (margin, found), target in zip(gains.items(), (20, 3), strict=True):
        gain = stats.gmean(found)
        table.add(f"Fewer draws at {100 * margin:g} points, geometric mean", gain, "×", at_least=target)


def errors(table):
    """The true share is the threshold itself, and every rate lies at one of two distances from what is needed."""
    rng, repeats = np.random.default_rng(1), 300
    for needed in (0, 2):
        rate = float(special.ndtr(needed))
        for above, below in ((1e-6, 1e-6), (0.3, 0.3), (5, 1e-6), (1e-6, 5), (5, 5)):
            rates = special.ndtr([needed + above, needed - below])
            verdicts = [
                simulate(rng.choice(rates, 300), vote_rate=rate, min_accuracy=0.5, rng=rng)[0].verdict(0.5)
                for _ in range(repeats)
            ]
            worst = max(verdicts.count("pass"), verdicts.count("fail")) / repeats
            table.add(f"At {needed}σ, +{above:g}σ or -{below:g}σ: false passes, or fails", 100 * worst, "%", at_most=5)


def small(table):
    """Thresholds 3 points outside the interval that `certify` gives on the same 500 inputs."""
    rng, settled, spent = np.random.default_rng(2), [], []
    for _, run, radius, rate in cases():
        rule = stopping.rule_for(run["sigma"], [radius])
        for _ in range(REPEATS):
            rates = population(run, 500, rng)
            certified = int(np.sum(stopping.simulate(rule, rates, rates > 0.5, rng)[2] >= radius))
            bounds = decide(certified=certified, inputs=500, min_accuracy=0, alpha=stopping.ALPHA, confidence=0.95)
            for threshold, due in ((bounds.lower_bound - 0.03, "pass"), (bounds.upper_bound + 0.03, "fail")):
                evidence, _ = simulate(rates, vote_rate=rate, min_accuracy=threshold, rng=rng)
                settled.append(evidence.verdict(threshold) == due)
                spent.append(evidence.draws.sum())
    table.add(f"Of {len(settled)} thresholds on files of 500 inputs: left open", settled.count(False), at_most=0)
    table.add("Their median draws", statistics.median(spent), "draws")


def real_model(table):
    """From two files that the service has never seen to the verdict, and then again under other seeds."""
    model, data = real("models/cifar10_resnet20_noise_0.25.pth.tar"), real("images/cifar10_test.npz")
    with running_service(device="cpu") as service, smoothcert.Client(service.url) as client:
        runs = [
            timed(lambda seed=seed: client.gate(model, data, sigma=0.25, radius=0.25, min_accuracy=0.42, seed=seed))
            for seed in range(9)
        ]
        certifying, certified = timed(
            lambda: client.certify(model, data, sigma=0.25, radii=[0.25], select={"step": 100}, seed=0)
        )
    times = [seconds for seconds, _ in runs]
    table.add("ResNet-20, radius 0.25 at 0.42: passes in 9 seeds", sum(bool(done) for _, done in runs), at_least=9)
    table.add("the first, with uploads and tuning", times[0], "s", at_most=60)
    table.add("the slowest", max(times), "s", at_most=60)
    table.add("the median", statistics.median(times), "s")
    table.add("median draws", statistics.median(done.result.draws for _, done in runs), "draws")
    table.add("draws a second, on a warm worker", sum(done.result.draws for _, done in runs[1:]) / sum(times[1:]))
    table.add("certify at that radius on 500 images, scaled up from 100", 5 * certifying, "s")
    table.add("its draws a second", certified.result.draws / certifying)
    table.add("its time over the gate's median", 5 * certifying / statistics.median(times), "×", at_least=2)


def main():
    parts, table = {"draws": draws, "errors": errors, "small": small, "real": real_model}, Table("The gate job")
    for name in sys.argv[1:] or parts:
        parts[name](table)
    table.finish()


if __name__ == "__main__":
    main()
