"""Draws saved and accuracy lost by the stopping rules, on the vote rates of five published runs.

Each input is simulated through the service's own rule, and its draws are then continued to n, so that fixed n is
scored on the same votes. The class is taken as given, and every input is charged n0 draws for choosing it.
"""

import json
import math
from pathlib import Path

import numpy as np
from scipy import special

from benchmarks.harness import Table, best_seconds
from smoothcert.theory.confidence import lower_bound
from smoothcert.theory.noise import make_noise
from smoothcert.theory.stopping import Look, Verdict, make_rule

N, N0, ALPHA, REPEATS = 100_000, 100, 0.001, 40
RUNS = Path(__file__).parents[1] / "tests" / "reference" / "vote_rates.json"


def rule_for(sigma, radii, *, n=N, stopping="adaptive"):
    noise = make_noise("gaussian", sigma=sigma, dimension=3072)
    radii = radii and tuple(radii)
    return make_rule.__wrapped__(
        noise, norm="l2", n=n, n0=N0, alpha=ALPHA, stopping=stopping, radii=radii, tolerance=None
    )


def simulate(rule, p, correct, rng, n=N):
    """For each input: the draws, the looks, its radius (-1 unless right and certified), and the votes among all n."""
    rows = []
    for rate, right in zip(p.tolist(), correct.tolist(), strict=True):
        looks, draws, votes = [], 0, 0
        while not isinstance(step := rule.decide(looks, wrong=not right), Verdict):
            votes, draws = votes + rng.binomial(step - draws, rate), step
            looks.append(Look(draws, votes))
        radius = step.radius if right and step.certified else -1
        rows.append((draws, len(looks), radius, votes + rng.binomial(n - draws, rate)))
    return np.array(rows).T


def fixed_radius(votes, correct, sigma, n=N):
    p_lower = lower_bound(votes=votes, draws=n, alpha=ALPHA)
    return np.where(correct & (p_lower > 0.5), sigma * special.ndtri(np.maximum(p_lower, 0.5)), -1)


def betting(p, correct, sigma, radii, rng):
    """The same figures for a betting confidence sequence (Jeffreys' mixture), with 300 looks and the same radii."""
    looks = np.unique(np.geomspace(20, N, 300).round().astype(int))
    votes = rng.binomial(np.diff(looks, prepend=0), p[:, None]).cumsum(axis=1)
    mixture = special.betaln(votes + 0.5, looks - votes + 0.5) - math.log(math.pi)
    end, radius, alive = np.zeros(p.size, int), np.full(p.size, -1.0), correct.copy()
    for wanted in radii:
        needed = special.ndtr(wanted / sigma)
        rejected = mixture - votes * math.log(needed) - (looks - votes) * math.log1p(-needed) >= -math.log(ALPHA)
        first = np.where(rejected.any(axis=1), rejected.argmax(axis=1), looks.size - 1)
        end[alive] = np.maximum(end, first)[alive]
        alive &= (rejected & (votes > needed * looks))[np.arange(p.size), first]
        radius[alive] = wanted
    return np.where(correct, looks[end], N0), end + 1, radius, votes[:, -1]


def score(outcome, correct, sigma, radii, n=N):
    """Times fewer draws, points lost in the worst cell, per cent of the average radius lost, and looks an input."""
    draws, looks, radius, votes = outcome
    full = fixed_radius(votes, correct, sigma, n)
    cell = max(np.mean(full >= wanted) - np.mean(radius >= wanted) for wanted in radii)
    average = 1 - np.maximum(radius, 0).sum() / np.maximum(full, 0).sum()
    return (n + N0) / (N0 + draws.mean()), 100 * cell, 100 * average, looks.mean()


def main():
    rng = np.random.default_rng(0)
    table = Table(f"Stopping early: n = {N:,}, alpha = {ALPHA}, {REPEATS} repeats of each run")
    given, free, rival = [], [], []
    for name, run in json.loads(RUNS.read_text()).items():
        sigma, radii = run["sigma"], run["radii"]
        p, correct = np.tile(run["p"], REPEATS), np.tile(run["correct"], REPEATS).astype(bool)
        given.append(score(simulate(rule_for(sigma, radii), p, correct, rng), correct, sigma, radii))
        free.append(score(simulate(rule_for(sigma, None), p, correct, rng), correct, sigma, radii))
        rival.append(score(betting(p, correct, sigma, radii, rng), correct, sigma, radii))
        table.add(f"{name}, with radii: fewer draws", given[-1][0], "x")
        table.add(f"{name}, with radii: loss in the worst cell", given[-1][1], "points", at_most=0.3)
        table.add(f"{name}, no radii: fewer draws", free[-1][0], "x")
        table.add(f"{name}, no radii: loss of average radius", free[-1][2], "%", at_most=1)

    given, free, rival = np.array(given), np.array(free), np.array(rival)
    ours, ours_free, theirs = (math.exp(np.log(figures[:, 0]).mean()) for figures in (given, free, rival))
    table.add("With radii: fewer draws, geometric mean", ours, "x", at_least=13)
    table.add("Betting sequence: fewer draws, geometric mean", theirs, "x")
    table.add("Betting sequence: loss in the worst cell", rival[:, 1].max(), "points")
    table.add("With radii, against the betting sequence", ours / theirs, "x", at_least=2)
    table.add("No radii: fewer draws, geometric mean", ours_free, "x", at_least=2.5)
    table.add("Looks for an input, with radii", given[:, 3].mean())
    table.add("Looks for an input, no radii", free[:, 3].mean())

    for n, count in [(N, 0), (N, 4), (N, 16), (N, 256), (10**8, 0), (10**8, 4), (10**8, 256)]:
        radii = np.linspace(0, 3.5, count).tolist() or None
        seconds = best_seconds(lambda n=n, radii=radii: rule_for(1.0, radii, n=n))
        table.add(f"Building the rule: n = {n:,}, {count or 'no'} radii", seconds, "s", at_most=0.5)
    table.finish()


if __name__ == "__main__":
    main()
