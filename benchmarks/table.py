"""A certified-accuracy table on real models, through HTTP, at n = 100,000.

python -m benchmarks.table [lenet|resnet20|int8|agreement|memory]...

Fixed n and the plain loop would take hours, so their times are scaled up from a sample of their draws.
"""

import sys
import threading
import warnings
from functools import partial

import numpy as np
import psutil
import torch
from scipy import stats
from torch import nn

import smoothcert
from benchmarks.baselines import best_plain_rate, plain_counts, plain_rate, toolbox
from benchmarks.harness import Table, ratio_interval, real, stated, timed
from smoothcert.engine.allocator import keep_freed_memory
from smoothcert.models.load import load_network
from tests.support.service import running_service

RESNET, CIFAR = "models/cifar10_resnet20_noise_0.25.pth.tar", "images/cifar10_test.npz"
LENET, MNIST = "models/mnist_lenet_noise_0.50.pth.tar", "images/mnist_test.npz"
N, N0 = 100_000, 100
PARTS, SAMPLE_SECONDS = 10, 3
STEP = 20
"""Every 20th test image gives the 500 that papers use."""


def compare(table, client, model, data, *, sigma, radii, batches, target=None, precision="float32"):
    """The inputs go in parts, and both baselines are sampled after each, so that all sides meet the same machine."""
    fields = {"model": client.upload_model(real(model), precision=precision, **stated(model)).id}
    fields |= {"dataset": client.upload_dataset(real(data)).id}
    fields |= {"sigma": sigma, "seed": 0}
    warm = client.run("certify", n=100, select={"count": 1}, **fields).result
    module, x = load_network(real(model)).function(tuple(warm.preflight.shape)), torch.rand(warm.preflight.shape)
    batch = best_plain_rate(module, x, batches, seconds=1)[0]
    fixed = {"stopping": "fixed", "n": int(SAMPLE_SECONDS * warm.engine.draws_per_second), "select": {"count": 1}}

    seconds, fixed_seconds, plain_seconds, rows = 0, 0, 0, []
    for part in range(PARTS):
        select = {"start": part * STEP, "step": PARTS * STEP}
        taken, done = timed(partial(client.run, "certify", radii=radii, select=select, **fields))
        seconds, rows = seconds + taken, [*rows, *done.rows]
        in_full = done.result.inputs * (N + N0)
        taken, sample = timed(partial(client.run, "certify", **fixed, **fields))
        fixed_seconds += in_full * taken / sample.result.draws
        plain_seconds += in_full / plain_rate(module, x, batch=batch, seconds=SAMPLE_SECONDS)

    inputs, draws = len(rows), np.array([row.total_draws for row in rows])
    fewer, sooner = inputs * (N + N0) / draws.sum(), fixed_seconds / seconds
    table.add(f"{inputs} inputs", seconds, "s")
    table.add("fixed n", inputs * (N + N0) / fixed_seconds, "draws/s")
    table.add(f"the plain loop at its best batch, {batch}", inputs * (N + N0) / plain_seconds, "draws/s")
    table.add("fewer draws than fixed n", fewer, "×")
    table.add("less time than fixed n", sooner, "×")
    table.add("time saved over draws saved", sooner / fewer, at_least=0.85)
    low, high = plain_seconds / seconds * ratio_interval(np.ones(inputs), draws)
    table.add(f"less time than the plain loop ({low:.1f} to {high:.1f})", plain_seconds / seconds, "×", at_least=target)
    for radius in [0, *radii]:
        table.add(f"certified at {radius:g}", 100 * np.mean([row.certified_at(radius) for row in rows]), "%")


def lenet(table, client, service):
    compare(table, client, LENET, MNIST, sigma=0.5, radii=[0.5, 1.0, 1.5], batches=[50, 100, 250])


def resnet20(table, client, service, precision="float32", target=28):
    settings = {"sigma": 0.25, "radii": [0.25, 0.5, 0.75], "batches": [32, 64, 128]}
    compare(table, client, RESNET, CIFAR, **settings, precision=precision, target=target)


def int8(table, client, service):
    """The same ResNet-20, against the plain loop in float32."""
    resnet20(table, client, service, "int8", target=50)


def agreement(table, client, service):
    """Our vote rates against two other implementations', by a χ² test over the inputs."""
    n, select = 1000, {"step": 20, "count": 10}
    rows = client.certify(real(RESNET), real(CIFAR), sigma=0.25, n=n, stopping="fixed", select=select).rows
    model, images = load_network(real(RESNET)).function((3, 32, 32)), np.load(real(CIFAR))["x"]
    smoothed = toolbox(model, (3, 32, 32), sigma=0.25, n0=N0)
    peers = {
        "plain loop": lambda x: plain_counts(model, torch.from_numpy(x), sigma=0.25, n=n, batch=50),
        "toolbox": lambda x: smoothed._prediction_counts(x, n=n, batch_size=50),
    }
    ours = np.array([row.votes for row in rows])
    for name, count in peers.items():
        theirs = np.array(
            [count(images[row.index].transpose(2, 0, 1) / np.float32(255))[row.candidate] for row in rows]
        )
        pooled = (ours + theirs) / (2 * n)
        varied = pooled < 1
        squares = (ours - theirs)[varied] ** 2 / (2 * n * pooled * (1 - pooled))[varied]
        table.add(f"largest gap in a vote rate to the {name}", np.abs(ours - theirs).max() / n)
        table.add(f"p-value of the gaps to the {name}", stats.chi2.sf(squares.sum(), varied.sum()), at_least=0.001)


def memory(table, client, service):
    """The largest sum of the resident memory of a worker and its compute process, on one ImageNet-size input."""
    model = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 10))
    (worker,) = (each for each in psutil.Process().children() if "worker" in each.cmdline())
    sizes, over = [], threading.Event()

    def watch():
        while not over.wait(0.1):
            sizes.append(sum(each.memory_info().rss for each in (worker, *worker.children(recursive=True))))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        done = client.certify(model.eval(), np.zeros((1, 224, 224, 3), np.uint8), sigma=0.5, stopping="fixed")
    finally:
        over.set()
        watcher.join()
    table.add(f"worker's peak memory over {done.result.draws:,} draws", max(sizes) / 1e9, "GB", at_most=1.5)


def main():
    keep_freed_memory()  # For the plain loop too.
    warnings.simplefilter("ignore")
    parts, table = {part.__name__: part for part in (lenet, resnet20, int8, agreement, memory)}, Table("Real models")
    with running_service(device="cpu") as service, smoothcert.Client(service.url) as client:
        for name in sys.argv[1:] or parts:
            print(f" {name}")
            parts[name](table, client, service)
    table.finish()


if __name__ == "__main__":
    main()
