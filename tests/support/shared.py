"""Real models, images and logs that are kept beside the checkout, not in it."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("SMOOTHCERT_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))


def shared(name):
    """The path of one real file, such as "images/mnist_test.npz". Skips the test where it is absent."""
    path = SHARED / name
    if not path.exists():
        pytest.skip(f"{name} is other people's data and is not in the repository; set SMOOTHCERT_TEST_DATA")
    return path
