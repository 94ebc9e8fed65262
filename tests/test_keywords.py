"""No keyword of `certify`, `predict` or the client is dropped, or taken for another."""

import numpy as np
import pytest
from torch import nn

import smoothcert
from smoothcert.errors import InputError

X = [[3.0, 0.0], [0.0, 3.0]]


@pytest.mark.parametrize(("name", "value"), [("dataset", X), ("kind", "attack"), ("denoiser", 3)])
def test_a_keyword_that_cannot_be_used_is_named(name, value):
    with pytest.raises(InputError) as raised:
        smoothcert.certify(nn.Identity(), X, sigma=0.5, n=100, **{name: value})
    assert raised.value.field == name


def test_the_client_takes_one_dataset():
    with smoothcert.Client("http://service.invalid") as client, pytest.raises(InputError, match="not both"):
        client.certify("model_00000000", X, sigma=0.5, dataset="dataset_00000000")


def test_a_tuple_of_inputs_holds_no_labels():
    rows = smoothcert.certify(nn.Identity(), tuple(X), sigma=0.5, n=100).rows
    assert [(row.label, row.prediction) for row in rows] == [(None, 0), (None, 1)]


@pytest.mark.parametrize("keyword", ["inputs", "data_inputs"])
def test_predict_reads_the_named_array(tmp_path, keyword):
    np.savez(tmp_path / "data.npz", first=X, second=X[::-1])
    options = {keyword: "second", "labels": "none"}
    rows = smoothcert.predict(nn.Identity(), tmp_path / "data.npz", sigma=0.5, **options).rows
    assert [row.prediction for row in rows] == [1, 0]
