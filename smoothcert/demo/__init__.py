"""The bundled example: Fashion-MNIST test images and the models trained for them.

`python -m examples.make_demo` makes the three files again.
"""

from pathlib import Path
from typing import Any

IMAGES = Path(__file__).with_name("fashion_mnist_test.npz")
CLASSIFIER = Path(__file__).with_name("classifier.safetensors")
GENERATOR = Path(__file__).with_name("generator.safetensors")

CREDIT = "Fashion-MNIST test images, by Zalando Research (Xiao, Rasul and Vollgraf, 2017; MIT licence)"
SIGMA = 0.5
"""The noise that the classifier was trained with."""


def certify_request(model: str, dataset: str) -> dict[str, Any]:
    """The demo's job, for the ids that CLASSIFIER and IMAGES were given."""
    return {
        "kind": "certify",
        "model": model,
        "dataset": dataset,
        "sigma": SIGMA,
        "n": 10_000,
        "radii": [0.25, 0.5, 0.75, 1.0, 1.25],
        "seed": 0,
    }
