"""What the refusals of Parquet, HDF5 and WAV advise, followed once."""

import h5py
import numpy as np
import pandas as pd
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


def test_shards_are_read_once_they_are_of_one_table(load):
    def shards(second):
        return {
            "test-00000-of-00002.parquet": data_files.parquet(x=ROWS[:1], label=[0]),
            "test-00001-of-00002.parquet": data_files.parquet(**{second: ROWS[1:]}, label=[1]),
        }

    with pytest.raises(InputError, match="Give shards of one table"):
        load(shards("z"))
    assert load(shards("x")).take([0, 1]).tolist() == ROWS


def test_a_dataframe_in_hdf5_is_read_once_it_is_saved_as_parquet(load):
    def write(buffer):
        with h5py.File(buffer, "w") as file:
            group = file.create_group("frame")
            group.attrs["pandas_type"], group["block0_values"] = "frame", ROWS

    with pytest.raises(InputError, match="to_parquet"):
        load(data_files.written(write))
    frame = pd.DataFrame(ROWS, columns=["a", "b"]).assign(label=[0, 1])
    assert load(frame.to_parquet()).take([0, 1]).tolist() == ROWS


def test_lists_of_two_lengths_are_read_once_they_have_one_shape(load):
    with pytest.raises(InputError, match="same shape"):
        load(data_files.parquet(x=[ROWS[0], [2.5]], label=[0, 1]))
    assert load(data_files.parquet(x=ROWS, label=[0, 1])).take([0, 1]).tolist() == ROWS
