"""A model that is read onto a slower path says so, in the log and in its record."""

import warnings

import pytest
import torch
from torch import nn

from smoothcert.client import Client
from smoothcert.models.load import load_network
from tests.support.toys import Apply


def exported(tmp_path, module, **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (torch.rand(2, 4),), tmp_path / "model.onnx", dynamo=False, **options)
    return tmp_path / "model.onnx"


def test_a_translated_graph_says_nothing(tmp_path, caplog):
    assert load_network(exported(tmp_path, nn.Linear(4, 3))).slow_path is None
    assert not caplog.text


def test_an_untranslated_operator_is_named(tmp_path, caplog, service):
    path = exported(tmp_path, nn.Sequential(nn.Linear(4, 3), Apply(lambda x: x.cumsum(1))))
    said = load_network(path).slow_path
    assert "onnxruntime" in said
    assert "CumSum" in said
    assert said in caplog.text
    with Client(service.url) as client:
        assert client.models.wait(client.upload_model(path).id).info.slow_path == said


@pytest.mark.parametrize(("broken", "words"), [(["free_batch"], "torch.vmap"), (["free_batch", "vmap"], "in a loop")])
def test_a_graph_that_keeps_its_batch_size_says_how_it_runs(tmp_path, caplog, monkeypatch, broken, words):
    monkeypatch.setattr("smoothcert.models.pt2.reader.free_batch", lambda *_, **__: None)
    if "vmap" in broken:
        monkeypatch.setattr(torch, "vmap", None)
    torch.export.save(torch.export.export(nn.Linear(4, 3), (torch.rand(2, 4),)), tmp_path / "model.pt2")
    assert words in load_network(tmp_path / "model.pt2").slow_path
    assert words in caplog.text
