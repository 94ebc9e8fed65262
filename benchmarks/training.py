"""A train job over HTTP, checkpoints and all, beside a plain PyTorch loop with a DataLoader."""

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.harness import Table, real, timed
from smoothcert.client import Client
from smoothcert.datasets.arrays import from_arrays
from smoothcert.models.architectures.catalog import build
from tests.support.service import running_service

SIGMA, BATCH = 0.25, 128
CASES = [
    ("small_cnn", "images/mnist_test.npz", 10_000, 6),
    ("lenet", "images/mnist_test.npz", 10_000, 3),
    ("cifar_resnet20", "images/cifar10_test.npz", 6400, 1),
]


def plain_loop(architecture, x, y, epochs, device):
    """The inputs are float tensors in memory already, with no transforms: the DataLoader's best case."""
    model = build(architecture, x.shape[1:], 10).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    loader = DataLoader(TensorDataset(x, y), BATCH, shuffle=True, drop_last=True)
    for _ in range(epochs):
        for inputs, labels in loader:
            inputs, labels = inputs.to(device), labels.to(device)
            loss = nn.functional.cross_entropy(model((inputs + SIGMA * torch.randn_like(inputs) - 0.5) / 0.3), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return loss.item()


def compare(client, table, architecture, file, count, epochs):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    epochs *= 20 if device == "cuda" else 1
    with np.load(real(file)) as arrays:
        data = from_arrays(arrays["x"], arrays["y"])
    x, y = torch.from_numpy(data.take(range(count))), torch.tensor(data.labels[:count])
    dataset = client.upload_dataset(real(file)).id

    def job(count, epochs):
        fields = {"sigma": SIGMA, "batch_size": BATCH, "epochs": epochs, "holdout": 0, "select": {"count": count}}
        return client.train(dataset, architecture=architecture, **fields)

    plain_loop(architecture, x[:BATCH], y[:BATCH], 1, device)
    job(BATCH, 1)
    theirs, _ = timed(lambda: plain_loop(architecture, x, y, epochs, device))
    ours, _ = timed(lambda: job(count, epochs))
    seen = epochs * (count // BATCH) * BATCH
    table.add(f"{architecture}: plain loop", seen / theirs, "inputs/s")
    table.add(f"{architecture}: train job", seen / ours, "inputs/s")
    table.add(f"{architecture}: the job's speed over the loop's", theirs / ours, "x", at_least=1)


def main():
    table = Table("Training with Gaussian noise")
    with running_service() as service, Client(service.url, progress=False) as client:
        for case in CASES:
            compare(client, table, *case)
    table.finish()


if __name__ == "__main__":
    main()
