"""The attack job beside Foolbox's DeepFool and DDN at their defaults, and against a smoothed classifier.

python -m benchmarks.attack [lenet] [resnet20] [resnet20-plain] [smoothed-lenet] [smoothed-resnet20]
"""

import math
import sys
import warnings

import numpy as np
import torch

import smoothcert
from benchmarks.harness import Table, real, stated, timed
from smoothcert.datasets.arrays import from_arrays
from smoothcert.models.load import LoadOptions, load_network

with warnings.catch_warnings(action="ignore"):
    import foolbox

# The model, its normalisation, its images and how many to attack.
CASES = {
    "lenet": ("mnist_lenet_noise_0.25.pth.tar", "none", "mnist_test.npz", 200),
    "resnet20": ("cifar10_resnet20_noise_0.25.pth.tar", "cifar10", "cifar10_test.npz", 50),
    "resnet20-plain": ("cifar10_resnet20_plain.th", "imagenet", "cifar10_test.npz", 50),
}
SMOOTHED_INPUTS, SIGMA = 50, 0.25


def load(name, count=None):
    model, normalize, images, inputs = CASES[name]
    with np.load(real(f"images/{images}")) as arrays:
        dataset = from_arrays(arrays["x"][: count or inputs], arrays["y"][: count or inputs])
    return load_network(real(f"models/{model}"), LoadOptions(**stated(model) | {"normalize": normalize})), dataset


def job(network, dataset, **fields):
    request = {"kind": "attack", "model": "m", "dataset": "d", "seed": 0, **fields}
    return smoothcert.run(request, {"m": network, "d": dataset}, device="cpu").rows


def distances(rows):
    return np.array([witness.distance if (witness := row.witnesses["unconstrained"]) else math.inf for row in rows])


def peer(attack, function, x, classes):
    """Foolbox's distances from the predicted classes. A point that changes none is infinitely far, as for us."""
    found = attack.run(foolbox.PyTorchModel(function, (0, 1), device="cpu"), x, classes)
    return torch.where(function(found).argmax(1) != classes, (found - x).flatten(1).norm(dim=1), math.inf).numpy()


def beside_foolbox(table, name):
    network, dataset = load(name)
    function, x = network.function(dataset.shape), torch.from_numpy(dataset.take(range(len(dataset)))).contiguous()
    classes = function(x).argmax(1)
    job(network, dataset, select={"count": 2})
    peer(foolbox.attacks.DDNAttack(steps=2), function, x, classes)
    runs = {
        "DeepFool": timed(lambda: peer(foolbox.attacks.L2DeepFoolAttack(), function, x, classes)),
        "DDN": timed(lambda: peer(foolbox.attacks.DDNAttack(), function, x, classes)),
        "the job": timed(lambda: distances(job(network, dataset))),
    }
    medians = {who: float(np.median(found)) for who, (_, found) in runs.items()}
    for who, (seconds, _) in runs.items():
        table.add(f"{name}, {len(x)} inputs: {who}, median {medians[who]:.4f}", seconds, "s")
    better = min(("DeepFool", "DDN"), key=medians.get)
    table.add(f"{name}: median over {better}'s", 100 * medians["the job"] / medians[better], "%", at_most=101)
    table.add(f"{name}: faster than {better}", runs[better][0] / runs["the job"][0], "x", at_least=1)


def against_smoothed(table, name):
    rows = job(*load(name, SMOOTHED_INPUTS), sigma=SIGMA)
    found, certified = distances(rows), np.array([row.certified_radius for row in rows])
    table.add(f"smoothed {name}: witnesses among {len(rows)} inputs", np.isfinite(found).sum(), at_least=45)
    table.add(f"smoothed {name}: witnesses below their certificate", (found < certified).sum(), at_most=0)
    table.add(f"smoothed {name}: median certificate", np.median(certified))
    table.add(f"smoothed {name}: median witness", np.median(found))


def main():
    table = Table("Minimum-norm attack in ℓ2")
    for name in sys.argv[1:] or [*CASES, "smoothed-lenet"]:
        (against_smoothed if name.startswith("smoothed-") else beside_foolbox)(table, name.removeprefix("smoothed-"))
    table.finish()


if __name__ == "__main__":
    main()
