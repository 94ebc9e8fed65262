"""What the refusals of Parquet and WAV advise, followed once."""

import numpy as np
import pytest

from smoothcert.errors import InputError
from tests.support import data_files

ROWS = [[0.5, 1.5], [2.5, 3.5]]


@pytest.mark.parametrize("other", [[["a"], ["b"]], [{"a": 1}, {"a": 2}]])
def test_a_second_nested_column_is_left_out_with_ignore(load, other):
    content = data_files.parquet(x=ROWS, other=other, label=[0, 1])
    with pytest.raises(InputError, match="option ignore"):
        load(content)
    assert load(content, ignore=("other",)).take([0, 1]).tolist() == ROWS


@pytest.mark.parametrize("other", [[["a"], ["b"]], [{"a": 1}, {"a": 2}]])
def test_a_tables_nested_column_is_left_out_with_ignore(load, other):
    content = data_files.parquet(a=[0.5, 2.5], b=[1.5, 3.5], other=other, label=[0, 1])
    with pytest.raises(InputError, match="option ignore"):
        load(content)
    assert load(content, ignore=("other",)).take([0, 1]).tolist() == ROWS


def test_sounds_of_two_lengths_are_read_once_they_are_cut(load):
    def sounds(length):
        return {"a/1.wav": data_files.wav(np.zeros(40)), "b/1.wav": data_files.wav(np.zeros(length))}

    with pytest.raises(InputError, match="pad or cut"):
        load(sounds(50))
    assert load(sounds(40)).shape == (40,)
