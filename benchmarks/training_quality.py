"""What the train job achieves on real data, over HTTP.

    python -m benchmarks.training_quality --cifar10 cifar10_train.npz --fashion-mnist FOLDER

With CIFAR-10's training set it fine-tunes a model that never saw noise. With the folder of Fashion-MNIST's IDX files
it trains against PGD, and trains a generator.
"""

import argparse
import tempfile
from pathlib import Path

import torch

from benchmarks.harness import Table, real, stated
from smoothcert.client import Client
from smoothcert.models.load import load_network
from tests.support.service import running_service


def fine_tuning(client, table, training, epochs):
    path = real("models/cifar10_resnet20_plain.th")
    plain = client.upload_model(path, **stated(path)).id
    tuned = client.train(training, split="train", model=plain, sigma=0.25, epochs=epochs, seed=0).result
    table.add("Fine-tuning: epochs", tuned.recipe.epochs)
    table.add("Fine-tuning: held-out accuracy under noise", 100 * tuned.last_epoch.noisy_accuracy, "%")
    for name, model, target in [("before", plain, {"at_most": 20}), ("after", tuned.model, {"at_least": 45})]:
        fields = {"sigma": 0.25, "n": 1000, "n0": 32, "radii": [0.25], "select": {"step": 20}, "seed": 0}
        point = client.certify(model, real("images/cifar10_test.npz"), **fields).result.certified_accuracy[-1]
        table.add(f"Certified accuracy at radius {point.radius}, {name}", 100 * point.accuracy, "%", **target)


def adversarial_training(client, table, training, test):
    """Gives the plain classifier."""
    models, medians = [], []
    for name, fields in [("plain", {}), ("PGD", {"epsilon": 1.0})]:
        trained = client.train(training, architecture="small_cnn", epochs=1, seed=0, **fields).result
        attack = client.attack(trained.model, test, select={"count": 200}, pictures=0, seed=0).result
        models.append(trained.model)
        medians += [point.witness for point in attack.witnesses["unconstrained"].quantiles if point.quantile == 0.5]
        table.add(f"Held-out accuracy, {name}", 100 * trained.last_epoch.clean_accuracy, "%")
        table.add(f"Median l2 witness distance, {name}", medians[-1])
    table.add("Median witness distance, PGD over plain", medians[1] / medians[0], "x", at_least=1.5)
    return models[0]


def generator(client, table, training, classifier, epochs, samples):
    trained = client.train(training, architecture="dcgan-32", epochs=epochs, seed=0)
    if samples:
        samples.write_bytes(trained.files[trained.result.samples])
    with tempfile.TemporaryDirectory() as folder:
        made, judge = (
            load_network(client.models.download(id, Path(folder, id))) for id in (trained.result.model, classifier)
        )
    with torch.no_grad():
        images = made.function((100,))(torch.randn(2000, 100, generator=torch.Generator().manual_seed(0)))
        shares = judge.function(images.shape[1:])(images).argmax(1).bincount(minlength=10) / len(images)
    table.add("Generator: its images' spread over the data's", trained.result.spread, at_least=0.8)
    table.add(
        "Generator: the rarest of ten classes, by the plain classifier", 100 * shares.min().item(), "%", at_least=3
    )
    table.add("Generator: the commonest", 100 * shares.max().item(), "%", at_most=25)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cifar10", type=Path)
    parser.add_argument("--fashion-mnist", type=Path)
    parser.add_argument("--epochs", type=int, help="Of fine-tuning and of the generator, in place of the defaults.")
    parser.add_argument("--samples", type=Path, help="Write the generator's images to this PNG file.")
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    if not (given.cifar10 or given.fashion_mnist):
        parser.error("give --cifar10, --fashion-mnist or both")
    table = Table("What training achieves")
    with running_service(threads=given.threads) as service, Client(service.url, progress=False) as client:
        if given.cifar10:
            fine_tuning(client, table, given.cifar10, given.epochs)
        if given.fashion_mnist:
            training, test = (client.upload_dataset(given.fashion_mnist, split=part).id for part in ("train", "test"))
            classifier = adversarial_training(client, table, training, test)
            generator(client, table, training, classifier, given.epochs, given.samples)
    table.finish()


if __name__ == "__main__":
    main()
