"""Ceilings and noise families: the query's latency, ceilings for many rows, and each family's sampling speed."""

import statistics

import httpx2
import numpy as np

import smoothcert
from benchmarks.harness import Table, real, timed
from smoothcert.models.load import LoadOptions, load_network
from smoothcert.results.bounds import ceilings_at
from smoothcert.theory.confidence import lower_bound, upper_bound
from smoothcert.theory.noise import make_noise
from tests.support.service import running_service

FAMILIES = {"gaussian": None, "laplace": None, "cube": None, "ball": None, "spherical": 1}
ROWS, DRAWS, ROUNDS = 10_000, 1500, 3


def queries(table):
    with running_service(workers=1) as service, httpx2.Client(base_url=service.url, timeout=30) as http:

        def milliseconds(**fields):
            fields = {"sigma": 0.25, "radius": 0.1} | {name: value for name, value in fields.items() if value}
            seconds, response = timed(lambda: http.get("/v1/bounds/smoothing", params=fields))
            response.raise_for_status()
            return 1000 * seconds

        table.add("the service's first query", milliseconds(p=0.9, dimension=784), "ms")
        for noise, exponent in FAMILIES.items():
            fields = {"noise": noise, "exponent": exponent}
            fresh = [milliseconds(p=0.9, dimension=dimension, **fields) for dimension in range(3068, 3073)]
            known = [milliseconds(p=p, dimension=3072, **fields) for p in np.linspace(0.6, 0.9999, 50)]
            table.add(f"query, {noise}: median", statistics.median(known), "ms", at_most=20)
            # Spherical noise has no closed form: its first query in a dimension builds a table.
            target = None if exponent else 20
            table.add(f"query, {noise}: median in a new dimension", statistics.median(fresh), "ms", at_most=target)


def many_rows(table):
    votes = np.random.default_rng(0).choice(np.arange(51_000, 100_001), ROWS, replace=False)

    def bound_rows(noise):
        bounds = [bound(votes=votes, draws=100_000, alpha=0.001) for bound in (lower_bound, upper_bound)]
        return ceilings_at(np.concatenate(bounds).tolist(), noise, 2)

    for name, exponent in FAMILIES.items():
        noise = make_noise(name, sigma=0.25, dimension=3072, exponent=exponent)
        seconds = timed(lambda noise=noise: bound_rows(noise))[0]
        table.add(f"ceilings at p_lower and p_upper, {ROWS:,} distinct rows, {name}", seconds, "s", at_most=2)


def families(table):
    model = load_network(real("models/cifar10_resnet20_noise_0.25.pth.tar"), LoadOptions(normalize="cifar10"))
    with np.load(real("images/cifar10_test.npz")) as data:
        x = data["x"][:1]

    def seconds(noise, n):
        options = {"noise": noise, "exponent": FAMILIES[noise], "n": n, "stopping": "fixed"}
        return timed(lambda: smoothcert.certify(model, x, sigma=0.25, **options))[0]

    for noise in FAMILIES:
        seconds(noise, 20)
    rounds = [{noise: seconds(noise, DRAWS) for noise in FAMILIES} for _ in range(ROUNDS)]
    best = {noise: min(times[noise] for times in rounds) for noise in FAMILIES}
    table.add("certify on ResNet-20, gaussian", (DRAWS + 100) / best["gaussian"], "draws/s")
    for noise in list(FAMILIES)[1:]:
        table.add(f"certify on ResNet-20, {noise} against gaussian", best["gaussian"] / best[noise], "x", at_least=0.7)


def main():
    table = Table("Ceilings and noise families")
    queries(table)
    many_rows(table)
    families(table)
    table.finish()


if __name__ == "__main__":
    main()
