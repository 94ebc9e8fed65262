"""Other people's models, unedited, through HTTP: each beside the accuracy that it is known to have. Nothing is timed.

python -m benchmarks.real_models
"""

import numpy as np

import smoothcert
from benchmarks.harness import Table, real, stated
from tests.support.service import running_service

# One draw selects the class, so that the candidate in a row is the model's own answer under noise.
ONE_DRAW = {"n0": 1, "n": 2, "alpha": 0.3, "stopping": "fixed", "seed": 0}
CLEAN = 1e-5
OWN_CONSTANTS = {"mean": [0.4914, 0.4822, 0.4465], "std": [0.2471, 0.2435, 0.2616]}

# The file, its data, how many images, σ, its options, and its known accuracy.
FILES = [
    ("cifar10_resnet20_noise_0.25.pth.tar", "cifar10", 2000, 0.25, {}, 0.74),
    ("mnist_lenet_noise_0.25.pth.tar", "mnist", 200, 0.25, {}, 0.995),
    ("mnist_lenet_noise_0.50.pth.tar", "mnist", 200, 0.5, {}, 0.98),
    ("cifar10_resnet20_plain.th", "cifar10", 200, CLEAN, {}, 0.91),
    ("cifar10_resnet20_plain.th", "cifar10", 200, 0.25, {}, 0.13),
    ("cifar10_resnet20_plain.th", "cifar10", 200, 0.25, {"denoiser": "cifar10_denoiser_0.25.pt2"}, 0.55),
    ("cifar10_resnet_2b.onnx", "cifar10", 200, CLEAN, OWN_CONSTANTS, 0.70),
    ("cifar10_channels_last.onnx", "cifar10", 200, CLEAN, {}, 0.58),
    ("mnist_opset7.onnx", "mnist", 200, CLEAN, {}, 0.99),
]
HUB = ("timm/resnet18.a1_in1k", "microsoft/resnet-50", "google/vit-base-patch16-224")


def main():
    table = Table("Real models through HTTP")
    with running_service() as service, smoothcert.Client(service.url) as client:
        for name, data, count, sigma, options, known in FILES:
            label = f"{name}, σ = {sigma:g}{', denoised' * ('denoiser' in options)}"
            options = {key: real(f"models/{value}") if key == "denoiser" else value for key, value in options.items()}
            job = {"model": real(f"models/{name}"), "dataset": real(f"images/{data}_test.npz"), "sigma": sigma}
            rows = client.run("certify", **job, **ONE_DRAW, **options, **stated(name), select={"count": count}).rows
            error = 1e-9 if sigma == CLEAN else 3 * np.sqrt(known * (1 - known) / count)
            accuracy = np.mean([row.candidate == row.label for row in rows])
            table.add(label, accuracy, at_least=known - error, at_most=known + error)
        for name in HUB:
            settings = {"sigma": 0.1, "n0": 2, "n": 10, "stopping": "fixed", "select": {"step": 5}, "seed": 0}
            rows = client.certify(name, real("images/imagenet_50.zip"), **settings).rows
            certified = np.mean([row.prediction == row.label and row.radius > 0 for row in rows])
            table.add(f"{name}: certified at σ = 0.1, n = 10", certified, at_least=0.3)
    table.finish()


if __name__ == "__main__":
    main()
