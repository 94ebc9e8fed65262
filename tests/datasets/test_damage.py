import random

import numpy as np
import pytest

from smoothcert.errors import InputError
from tests.support import data_files
from tests.support.data_files import FORMATS

X, Y = data_files.images(2)
WITHOUT_LENGTH = {"csv", "cifar binary", "cifar-100 binary", "svhn", "svhn compressed", "cifar matlab"}
CHECKSUMMED = {name for name in FORMATS if name.startswith("npz") or name.endswith(("zip", "gz", "bz2"))} - {"idx.gz"}


def read(load, content):
    """The inputs and labels, or None for a clear refusal. Any other exception fails the test."""
    try:
        dataset = load(content)
    except InputError as error:
        assert str(error).endswith((".", "?"))  # noqa: PT017
        return None
    inputs = dataset.fitted((32, 32)).take(range(len(dataset)))
    assert np.isfinite(inputs).all()
    return inputs.tobytes(), None if dataset.labels is None else dataset.labels.tolist()


@pytest.mark.parametrize("name", FORMATS)
def test_a_truncated_file_is_refused_or_whole(load, name):
    content, rng = FORMATS[name](X, Y), random.Random(name)
    whole = read(load, content)
    results = [
        read(load, content[:size]) for size in {1, 4, 9, 130, len(content) - 1, *rng.choices(range(len(content)), k=10)}
    ]
    assert whole is not None
    assert None in results
    assert name in WITHOUT_LENGTH or all(result in (None, whole) for result in results)


@pytest.mark.parametrize("name", FORMATS)
def test_a_mutated_file_is_read_or_clearly_refused(load, name):
    content, rng = FORMATS[name](X, Y), random.Random(name)
    whole = read(load, content)
    for _ in range(25):
        mutated = bytearray(content)
        at = rng.choice([rng.randrange(300), -1 - rng.randrange(300), rng.randrange(len(content))]) % len(content)
        mutated[at] = rng.choice([0, 255, mutated[at] ^ 1 << rng.randrange(8)])
        result = read(load, bytes(mutated))
        assert name not in CHECKSUMMED or result in (None, whole), at
