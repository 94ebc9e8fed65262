"""What programs rely on, as text. Record it again after a change that is meant: `python -m tests.support.goldens`."""

import json
from pathlib import Path
from unittest import mock

import click
import numpy as np

from smoothcert.app.main import create_app
from smoothcert.cli.main import main
from tests.support import toys

FOLDER = Path(__file__).parents[1] / "reference" / "goldens"


def openapi():
    return json.dumps(create_app(mock.MagicMock()).openapi(), indent=1, ensure_ascii=False) + "\n"


def helps(command=main, name="smoothcert", parent=None):
    context = click.Context(command, parent, name, terminal_width=120, **command.context_settings)
    names = command.list_commands(context) if isinstance(command, click.Group) else []
    below = (helps(command.get_command(context, each), each, context) for each in names)
    return "".join([command.get_help(context), "\n\n", *below])


def rows():
    """Of every kind, on small models whose answers do not hang on the last digits."""
    random = np.random.default_rng(0)
    x = random.normal(size=(24, 3)).astype(np.float32)
    model, data = toys.linear([[1, 0, 0], [0, 1, 0], [-1, -1, 0.5]]), (x, x.argmax(1))
    smoothed = {"model": model, "dataset": data, "n": 600, "select": {"count": 5}}
    generator = toys.as_generator(toys.linear(np.diag([3.0, 1, 0.5])))
    jobs = {
        "certify": ("certify", {"sigma": 0.5, **smoothed}),
        "certify, radii": ("certify", {"sigma": 0.5, "radii": [0.25, 0.5], **smoothed}),
        "certify, fixed": ("certify", {"sigma": 0.5, "stopping": "fixed", "noise": "laplace", **smoothed}),
        "gate": ("gate", {"model": model, "dataset": data, "sigma": 0.5, "radius": 0.25, "min_accuracy": 0.3}),
        "predict": ("predict", {"sigma": 0.5, **smoothed}),
        "smoothing_bound": ("smoothing_bound", {"sigma": 0.5, **smoothed}),
        "sweep": ("sweep", {"sigmas": [0.25, 0.5], **smoothed}),
        "modulus": ("modulus", {"generator": generator, "latent_radii": [0.2, 0.5], "samples": 20}),
        "generator_bound": ("generator_bound", {"generator": generator, "classes": 10}),
        "attack": ("attack", {"model": model, "dataset": data, "select": {"count": 5}}),
        "train": ("train", {"dataset": data, "architecture": "linear", "sigma": 0.25, "epochs": 2}),
    }
    found = {name: toys.run(kind, **fields).rows[:10] for name, (kind, fields) in jobs.items()}
    return "".join(f'["{name}", {row.model_dump_json()}]\n' for name in jobs for row in found[name])


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, make in {"openapi.json": openapi, "help.txt": helps, "rows.jsonl": rows}.items():
        (FOLDER / name).write_text(make(), encoding="utf-8")
