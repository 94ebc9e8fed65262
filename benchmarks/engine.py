"""Fixed n on the CPU, through HTTP, beside the plain loop and the Adversarial Robustness Toolbox.

python -m benchmarks.engine [MODEL...]
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn

import smoothcert
from benchmarks.baselines import best_plain_rate, flops_per_draw, peak_flops, plain_counts, toolbox
from benchmarks.harness import Table, real, stated, timed
from benchmarks.zoo import VisionTransformer, calibrated
from smoothcert.models.export import export_module
from smoothcert.models.load import LoadOptions, load_network
from smoothcert.models.save import to_safetensors
from tests.support.service import running_service

GREY, CIFAR, IMAGENET = (1, 28, 28), (3, 32, 32), (3, 224, 224)
SECONDS = 6

# The shape, the plain loop's batch sizes, the ratio to reach, and whether 85% of the peak will do in its place.
MODELS = {
    "lenet": (GREY, [50, 100, 250, 500], 2, False),
    "cifar_resnet110": (CIFAR, [8, 16, 32, 64], 1.25, True),
    "cifar_resnet20": (CIFAR, [16, 32, 64, 128], 2, True),
    "mlp": (GREY, [250, 500, 1000, 4000], 2, False),
    "vgg16": (CIFAR, [16, 64, 128], 2, True),
    "wrn-28-10": (CIFAR, [4, 16], 2, True),
    "resnet50": (IMAGENET, [2, 4, 16], 2, True),
    "transformer": (CIFAR, [8, 16, 64], 2, True),
    "denoiser": (CIFAR, [4, 16, 32], 2, True),
}


def files_for(name, shape, folder):
    """The job's model files by field, and the same function as a plain module."""
    if name == "transformer":
        torch.manual_seed(0)
        module, path = VisionTransformer().eval(), folder / "transformer.pt2"
        path.write_bytes(export_module(module, torch.rand(2, *shape)))
        return {"model": path}, module
    if name == "denoiser":
        files = {
            "denoiser": real("models/cifar10_denoiser_0.25.pt2"),
            "model": real("models/cifar10_resnet20_plain.th"),
        }
        denoiser = load_network(files["denoiser"], LoadOptions(role="denoiser"))
        return files, nn.Sequential(denoiser.function(shape), load_network(files["model"]).function(shape))
    path = real("models/mnist_lenet_noise_0.25.pth.tar") if name == "lenet" else folder / f"{name}.safetensors"
    if name != "lenet":
        path.write_bytes(to_safetensors(calibrated(name, shape, 1000 if shape == IMAGENET else 10)))
    return {"model": path}, load_network(path).function(shape)


def service_rate(client, files, x):
    """Draws per second, from posting a job to having its result, on a warm worker."""
    roles = {"model": "classifier", "denoiser": "denoiser"}
    fields = {field: client.upload_model(path, role=roles[field], **stated(path)).id for field, path in files.items()}
    fields |= {"dataset": client.upload_dataset(x).id, "sigma": 0.25, "stopping": "fixed", "n0": 16}
    engine = client.run("certify", n=16, **fields).result.engine
    n = max(int(SECONDS * engine.draws_per_second / len(x)), 16)
    seconds, done = timed(lambda: client.run("certify", n=n, **fields))
    return done.result.draws / seconds


def default_batch_rates(module, x):
    """The plain loop and the toolbox, both at the batch of 1,000 that research scripts use."""
    n = 1000 if x.shape == CIFAR else 10_000
    plain = timed(lambda: plain_counts(module, x, sigma=0.25, n=n, batch=1000))[0]
    smoothed = toolbox(module, tuple(x.shape), sigma=0.25, n0=1)
    return n / plain, (n + 1) / timed(lambda: smoothed.certify(x[None].numpy(), n=n, batch_size=1000))[0]


def main():
    warnings.simplefilter("ignore")
    table, peak = Table(f"Fixed n through HTTP, on {torch.get_num_threads()} cores"), peak_flops()
    table.add("matrix-product peak", peak / 1e9, "GFLOP/s")
    with running_service(device="cpu") as service, smoothcert.Client(service.url) as client:
        for name in sys.argv[1:] or MODELS:
            shape, batches, target, or_peak = MODELS[name]
            x = np.random.default_rng(0).random((2, *shape), np.float32)
            with tempfile.TemporaryDirectory() as folder:
                files, module = files_for(name, shape, Path(folder))
                ours = service_rate(client, files, x)
            one = torch.from_numpy(x[0])
            batch, plain = best_plain_rate(module, one, batches, classes=1000 if shape == IMAGENET else 10)
            share = ours * flops_per_draw(module, one) / peak
            by_peak = or_peak and ours / plain < target
            table.add(f"{name}: smoothcert", ours, "draws/s")
            table.add(f"{name}: plain loop at its best batch, {batch}", plain, "draws/s")
            table.add(f"{name}: ratio", ours / plain, "×", at_least=None if by_peak else target)
            table.add(f"{name}: share of the peak", share, at_least=0.85 if by_peak else None)
            if name in ("lenet", "cifar_resnet110"):
                for peer, rate in zip(("plain loop", "toolbox"), default_batch_rates(module, one), strict=True):
                    table.add(f"{name}: ratio to the {peer} at a batch of 1,000", ours / rate, "×", at_least=2)
    table.finish()


if __name__ == "__main__":
    main()
