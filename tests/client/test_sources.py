"""Loaders, pairs and models of two files, in this process and through the client."""

import warnings

import onnx
import pytest
import torch
from torch.utils.data import DataLoader, Subset, TensorDataset

import smoothcert
from tests.client.own_networks import X, Y, assert_true_radii
from tests.trusted.planes import SETTINGS, plane

PAIRS = TensorDataset(torch.tensor(X), torch.tensor(Y))


@pytest.mark.parametrize(
    "data",
    [PAIRS, Subset(PAIRS, range(4)), DataLoader(PAIRS, 3), list(zip(X, Y, strict=True))],
    ids=lambda data: type(data).__name__,
)
def test_torchs_datasets_give_their_inputs_and_labels(data, service):
    with smoothcert.Client(service.url) as client:
        for certify in (smoothcert.certify, client.certify):
            rows = certify(plane(), data, **SETTINGS).rows
            assert_true_radii(rows)
            assert [row.label for row in rows] == Y.tolist()


def test_an_onnx_model_travels_with_its_data_file_and_is_known_by_both(service, tmp_path):
    sources = []
    for level in (0.3, 0.25):
        (folder := tmp_path / str(level)).mkdir()
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(plane(level).eval(), (torch.rand(2, 12),), path := folder / "model.onnx", dynamo=False)
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="model.onnx.data", size_threshold=0)
        sources.append(smoothcert.certify(path, X, Y, **SETTINGS).result.provenance.files["model"])
    with smoothcert.Client(service.url) as client:
        done = client.certify(path, X, Y, **SETTINGS)
        assert_true_radii(done.rows)
    assert [source.same_as(done.result.provenance.files["model"]) for source in sources] == [False, True]
