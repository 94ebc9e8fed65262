"""The modulus job beside the recipe of Fawzi et al. (2018), on the same latents.

python -m benchmarks.modulus [mnist] [demo]
"""

import sys

import torch

import smoothcert
from benchmarks.harness import Table, real, timed
from smoothcert import demo
from smoothcert.jobs.searching import generator_for
from smoothcert.models.load import LoadOptions, load_network

SAMPLES, RADII, SEED = 100, (0.2, 0.5, 1.5), 0
# The generator's file, and the least ratio of mean suprema.
GENERATORS = {"mnist": (lambda: real("models/mnist_dcgan.pt2"), 1.05), "demo": (lambda: demo.GENERATOR, 1.0)}


def papers_recipe(generator, latents, radius, steps=1000, rate=0.1):
    """Projected gradient ascent on all latents at once. It is credited with its best step, not its last."""
    images, best = generator(latents), torch.zeros(len(latents))
    delta = 1e-3 * torch.randn(latents.shape, generator=torch.Generator().manual_seed(SEED))
    for _ in range(steps):
        delta.requires_grad_()
        distance = (generator(latents + delta) - images).flatten(1).norm(dim=1)
        (slope,) = torch.autograd.grad(distance.sum(), delta)
        best = torch.maximum(best, distance.detach())
        delta = (delta.detach() + rate * slope).renorm(2, 0, radius)
    return float(best.mean())


def whole_job(network, radius):
    request = {"kind": "modulus", "generator": "g", "samples": SAMPLES, "latent_radii": [radius], "seed": SEED}
    return smoothcert.run(request, {"g": network}, device="cpu").result.curve[0].mean


def main():
    table = Table(f"Modulus search on {SAMPLES} latents, against 1,000 projected steps at 0.1")
    for name in sys.argv[1:] or GENERATORS:
        path, larger = GENERATORS[name]
        network = load_network(path(), LoadOptions(role="generator"))
        generator = generator_for(network, torch.device("cpu"))
        plain, latents = generator.forms.plain, generator.latents(SEED, range(SAMPLES))
        whole_job(network, RADII[0])
        papers_recipe(plain, latents, RADII[0], steps=3)
        for radius in RADII:
            slow, theirs = timed(lambda: papers_recipe(plain, latents, radius))  # noqa: B023
            fast, ours = timed(lambda: whole_job(network, radius))  # noqa: B023
            table.add(f"{name}, radius {radius}: the paper's recipe", slow, "s")
            table.add(f"{name}, radius {radius}: the job", fast, "s")
            table.add(f"{name}, radius {radius}: faster", slow / fast, "x", at_least=25)
            label = f"{name}, radius {radius}: mean supremum {ours:.3f} over {theirs:.3f}"
            table.add(label, 100 * (ours / theirs - 1), "% larger", at_least=round(100 * (larger - 1)))
    table.finish()


if __name__ == "__main__":
    main()
