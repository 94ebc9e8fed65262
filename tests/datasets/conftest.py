import itertools

import pytest

from smoothcert.datasets.convert import load_dataset
from smoothcert.datasets.options import DataOptions


@pytest.fixture
def load(tmp_path):
    """Converts an upload without a name: a file from bytes or text, or a folder from {path: bytes}."""
    numbers = itertools.count()

    def load(content, limits=None, **options):
        source = tmp_path / f"upload{next(numbers)}"
        if isinstance(content, dict):
            source.mkdir()
        for name, data in content.items() if isinstance(content, dict) else [("", content)]:
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return load_dataset(source, source.with_suffix(".stored"), DataOptions(**options), limits)

    return load
