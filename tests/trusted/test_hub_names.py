"""Hub names in the library, and timm's models. A folder stands in for the hub."""

import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import smoothcert
from smoothcert import Client, InputError
from smoothcert.models import hub
from smoothcert.models.export import export_module
from smoothcert.models.huggingface.timm_models import with_settings
from smoothcert.models.load import load_network
from smoothcert.resize import Resize

CONFIG = """{"architecture": "test_convnext", "num_classes": 2, "label_names": ["b", "a"], "pretrained_cfg":
{"input_size": [3, 32, 32], "crop_pct": 0.8, "interpolation": "bicubic", "mean": [0.1, 0.2, 0.3], "std": [1, 2, 3]}}"""


@pytest.fixture
def repository(monkeypatch):
    (folder := Path("cache")).mkdir()
    (folder / "config.json").write_text(CONFIG)
    monkeypatch.setattr(hub, "download", {"owner/name": folder}.__getitem__)
    return folder


def test_a_timm_graph_keeps_its_preprocessing_and_the_library_takes_its_name(repository):
    model, x = nn.Sequential(nn.Conv2d(3, 2, 32), nn.Flatten()), torch.rand(3, 3, 32, 32)
    Path("sent.zip").write_bytes(with_settings(export_module(model, x), repository))
    network = load_network("sent.zip")
    assert (network.resize, network.class_names) == (Resize((32, 32), 40, "bicubic", library="timm"), ("b", "a"))
    due = model((x - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / torch.tensor([1, 2, 3]).view(3, 1, 1))
    torch.testing.assert_close(network.function((3, 32, 32))(x), due)
    with zipfile.ZipFile("sent.zip") as archive:
        archive.extractall(repository)
    outcome = smoothcert.predict("owner/name", x, sigma=1e-4, n=50)
    assert [row.prediction for row in outcome.rows] == due.argmax(1).tolist()
    assert outcome.result.provenance.files["model"].name == "owner/name"


def test_without_timm_it_is_named(repository, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match="test_convnext: pip install timm"):
        smoothcert.predict("owner/name", torch.rand(1, 3, 32, 32), sigma=0.1)


def test_any_timm_model_gives_timms_own_scores_here_and_on_a_service(repository, service):
    timm = pytest.importorskip("timm", reason="timm is not installed")
    from safetensors.torch import save_file

    torch.manual_seed(0)
    model = timm.create_model(f"local-dir:{repository}").eval()
    save_file(model.state_dict(), repository / "model.safetensors")
    Path("images").mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (6, 50, 70, 3), np.uint8) // np.arange(1, 7)[:, None, None, None]
    for number, image in enumerate(images := [Image.fromarray(each.astype(np.uint8)) for each in pixels]):
        image.save(f"images/{number}.png")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    due = model(torch.stack([transform(image) for image in images]))
    with Client(service.url) as client:
        for predict in (smoothcert.predict, client.predict):
            done = predict("owner/name", "images", sigma=1e-4, n=50)
            assert [row.prediction for row in done.rows] == due.argmax(1).tolist()
            assert "as timm does" in done.result.preflight.intake.resize
        network = load_network(client.models.download(done.result.provenance.request["model"], "sent.zip"))
    plain = timm.data.create_transform(**timm.data.resolve_model_data_config(model), normalize=False)
    torch.testing.assert_close(network.function((3, 32, 32))(torch.stack([plain(each) for each in images]) / 255), due)
