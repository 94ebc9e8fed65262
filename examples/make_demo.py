"""Make the files in smoothcert/demo with the `train` job.

    python -m examples.make_demo FOLDER

FOLDER holds Fashion-MNIST's four IDX files, as Debian's package dataset-fashion-mnist installs them.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np

import smoothcert
from smoothcert import demo
from smoothcert.datasets.convert import load_dataset
from smoothcert.datasets.options import DataOptions
from smoothcert.models.save import to_safetensors

IMAGES = 300
CLASSES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
MODELS: dict[str, tuple[Path, dict[str, Any]]] = {
    "classifier": (
        demo.CLASSIFIER,
        {"architecture": "small_cnn", "method": "consistency", "sigma": demo.SIGMA, "epochs": 6},
    ),
    "generator": (demo.GENERATOR, {"architecture": "dcgan-32", "epochs": 4}),
}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", type=click.Choice(list(MODELS)), help="Train just this model.")
def main(folder: Path, only: str | None) -> None:
    with TemporaryDirectory() as scratch:
        test = load_dataset(folder, Path(scratch, "test"), DataOptions(split="test"))
        assert test.labels is not None
        pixels = np.rint(255 * test.take(range(IMAGES))[:, 0]).astype(np.uint8)
        np.savez_compressed(demo.IMAGES, x=pixels, y=test.labels[:IMAGES], classes=CLASSES)

        files = {
            "Fashion-MNIST": load_dataset(folder, Path(scratch, "train"), DataOptions(split="train", classes=CLASSES))
        }
        for name in [only] if only else MODELS:
            path, fields = MODELS[name]
            outcome = smoothcert.run({"kind": "train", "dataset": "Fashion-MNIST", "seed": 0, **fields}, files)
            path.write_bytes(to_safetensors(outcome.models[outcome.result.model]))
            click.echo(f"{path}: {outcome.result.last_epoch.model_dump(exclude_none=True)}")


if __name__ == "__main__":
    main()
