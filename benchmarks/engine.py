"""Fixed n on the CPU, through HTTP, beside the plain loop in float32 at its best batch. The sides take turns.

python -m benchmarks.engine [MODEL...]
"""

import statistics
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import torch
from torch import nn

import smoothcert
from benchmarks.baselines import best_plain_rate, plain_counts, plain_rate, toolbox
from benchmarks.diffusion import CLASSIFIER, DENOISER, diffusers_pipeline
from benchmarks.harness import Table, real, stated, timed
from benchmarks.zoo import UNTUNED, VisionTransformer, calibrated, untuned
from smoothcert.engine.allocator import keep_freed_memory
from smoothcert.models.export import export_module
from smoothcert.models.load import LoadOptions, load_network
from smoothcert.models.save import to_safetensors
from tests.support.diffusion import denoised
from tests.support.service import running_service

GREY, CIFAR, IMAGENET = (1, 28, 28), (3, 32, 32), (3, 224, 224)
SIGMA, ROUNDS, JOB_SECONDS, PLAIN_SECONDS = 0.25, 3, 6, 1.5
JOB = {"sigma": SIGMA, "stopping": "fixed", "n0": 16}


class Case(NamedTuple):
    shape: tuple[int, ...]
    batches: list[int]
    """For the plain loop to choose from."""
    float32: float
    """The ratio to reach."""
    int8: float | None = None


MODELS = {
    "lenet": Case(GREY, [50, 100, 250, 500], 2),
    "mlp": Case(GREY, [250, 500, 1000, 4000], 2),
    "cifar_resnet20": Case(CIFAR, [16, 32, 64, 128], 1.4, 2.5),
    "cifar_resnet110": Case(CIFAR, [16, 32, 64], 1.4, 2.5),
    "vgg16": Case(CIFAR, [16, 64, 128], 2.5, 2.5),
    "wrn-28-10": Case(CIFAR, [4, 16], 2.5, 2.5),
    "resnet18": Case(IMAGENET, [2, 4, 16], 1.7, 2.5),
    "resnet50": Case(IMAGENET, [1, 2, 4, 8], 1.5, 2.2),
    "transformer": Case(CIFAR, [8, 16, 64], 1.3, 2),
    "dncnn": Case(CIFAR, [4, 16, 32], 1.6, 2),
    "diffusion": Case(CIFAR, [4, 16], 2),
    # Within a fifth of the targets of ResNet-18, the transformer and ResNet-50, which they are most like.
    "silu_resnet": Case(CIFAR, [8, 32, 64], 0.8 * 1.7, 0.8 * 2.5),
    "convnext": Case(IMAGENET, [1, 2, 4], 0.8 * 1.3, 0.8 * 2),
    "densenet": Case(IMAGENET, [1, 2, 4], 0.8 * 1.5, 0.8 * 2.2),
}


def as_pt2(module, shape, folder):
    (path := folder / "model.pt2").write_bytes(export_module(module, torch.rand(2, *shape)))
    return path


def as_onnx(module, shape, folder):
    path, free = folder / "model.onnx", {"x": {0: "batch"}}
    torch.onnx.export(module, (torch.rand(2, *shape),), path, input_names=["x"], dynamic_axes=free, dynamo=False)
    return path


def files_for(name, shape, folder):
    """The job's models by field, and the same function as a plain loop would have it."""
    if name == "transformer" or name in UNTUNED:
        torch.manual_seed(0)
        module = untuned(name) if name in UNTUNED else VisionTransformer().eval()
        return {"model": as_pt2(module, shape, folder)}, module
    if name in ("dncnn", "diffusion"):
        classifier = load_network(real(CLASSIFIER), LoadOptions(**stated(CLASSIFIER))).function(shape)
        if name == "diffusion":
            pipe = diffusers_pipeline()
            return {"denoiser": DENOISER, "model": real(CLASSIFIER)}, lambda x: classifier(denoised(pipe, x, SIGMA))
        path = real("models/cifar10_denoiser_0.25.pt2")
        denoiser = load_network(path, LoadOptions(role="denoiser")).function(shape)
        return {"denoiser": path, "model": real(CLASSIFIER)}, nn.Sequential(denoiser, classifier)
    path = real("models/mnist_lenet_noise_0.25.pth.tar") if name == "lenet" else folder / f"{name}.safetensors"
    if name != "lenet":
        path.write_bytes(to_safetensors(calibrated(name, shape, 1000 if shape == IMAGENET else 10)))
    return {"model": path}, load_network(path, LoadOptions(**stated(path))).function(shape)


def warmed(certify):
    """A function that times one job in draws a second, and the seconds that the first job took beyond the second."""
    first, engine = timed(lambda: certify(n=16).engine)
    second = timed(lambda: certify(n=16))[0]
    n = max(int(JOB_SECONDS * engine.draws_per_second), 64)

    def rate():
        seconds, result = timed(lambda: certify(n=n))
        return result.draws / seconds

    return rate, first - second


def through_http(client, files, x, precision="float32"):
    """From posting a job to having its result."""
    options = {"model": {"precision": precision}, "denoiser": {"role": "denoiser"}}
    fields = {field: client.upload_model(path, **options[field], **stated(path)).id for field, path in files.items()}
    fields["dataset"] = client.upload_dataset(x).id
    return warmed(lambda n: client.run("certify", n=n, **fields, **JOB).result)


def onnxruntime_rate(path, x, batches):
    session = onnxruntime.InferenceSession(path)

    def model(batch):
        return torch.from_numpy(session.run(None, {"x": batch.numpy()})[0])

    def alone(measure, *given, **options):
        """torch's idle threads would spin beside onnxruntime's, and take a third of its speed."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        found = measure(model, x, *given, classes=1000, **options)
        torch.set_num_threads(threads)
        return found

    return partial(alone, plain_rate, batch=alone(best_plain_rate, batches)[0], seconds=PLAIN_SECONDS)


def default_batch_rates(module, x):
    """The plain loop and the toolbox, both at the batch of 1,000 that research scripts use."""
    n = 1000 if x.shape == CIFAR else 10_000
    plain = timed(lambda: plain_counts(module, x, sigma=SIGMA, n=n, batch=1000))[0]
    smoothed = toolbox(module, tuple(x.shape), sigma=SIGMA, n0=1)
    return n / plain, (n + 1) / timed(lambda: smoothed.certify(x[None].numpy(), n=n, batch_size=1000))[0]


def compare(table, client, name, folder):
    shape, batches, target, int8_target = MODELS[name]
    x = np.random.default_rng(0).random((1, *shape), np.float32)
    files, module = files_for(name, shape, folder)
    ours = {"float32": through_http(client, files, x)}
    if int8_target:
        ours["int8"] = through_http(client, files, x, "int8")
    if name in UNTUNED:
        ours["ONNX"] = through_http(client, {"model": as_onnx(module, shape, folder)}, x)
        ours["module, in the library"] = warmed(lambda n: smoothcert.certify(module, x, n=n, **JOB).result)
    one = torch.from_numpy(x[0])
    batch = best_plain_rate(module, one, batches, classes=1000)[0]
    sides = {"plain": partial(plain_rate, module, one, batch=batch, seconds=PLAIN_SECONDS, classes=1000)}
    if name == "resnet18":
        sides["onnxruntime"] = onnxruntime_rate(as_onnx(module, shape, folder), one, batches)
    sides |= {side: rate for side, (rate, _) in ours.items()}
    rounds = [{side: rate() for side, rate in sides.items()} for _ in range(ROUNDS)]

    def ratio(side, peer="plain"):
        return statistics.median(each[side] / each[peer] for each in rounds)

    plain = statistics.median(each["plain"] for each in rounds)
    table.add(f"{name}: plain loop at its best batch, {batch}", plain, "draws/s")
    for side, (_, tuning) in ours.items():
        table.add(f"{name}, {side}: ratio", ratio(side), "×", at_least=int8_target if side == "int8" else target)
        table.add(f"{name}, {side}: loading, checks and tuning in the first job", tuning, "s", at_most=10)
    if "onnxruntime" in sides:
        table.add(f"{name}: ratio to the loop on onnxruntime", ratio("float32", "onnxruntime"), "×", at_least=1)
    if name in ("lenet", "cifar_resnet110"):
        for peer, rate in zip(("plain loop", "toolbox"), default_batch_rates(module, one), strict=True):
            gain = rounds[-1]["float32"] / rate
            table.add(f"{name}: ratio to the {peer} at a batch of 1,000", gain, "×", at_least=2)


def main():
    keep_freed_memory()  # For the plain loop too.
    warnings.simplefilter("ignore")
    table = Table(f"Fixed n through HTTP, on {torch.get_num_threads()} cores")
    with running_service(device="cpu") as service, smoothcert.Client(service.url) as client:
        for name in sys.argv[1:] or MODELS:
            with tempfile.TemporaryDirectory() as folder:
                compare(table, client, name, Path(folder))
    table.finish()


if __name__ == "__main__":
    main()
