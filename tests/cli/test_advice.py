"""The advice for a state dict of linear layers works when it is followed."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from smoothcert.models.load import load_network
from smoothcert.models.options import LoadOptions
from tests.cli.running import cli

LAYERS = "nn.Linear(12, 5), nn.ReLU(), nn.Linear(5, 4)"


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SMOOTHCERT_URL", raising=False)
    torch.manual_seed(0)
    model = nn.Sequential(*eval(LAYERS))
    torch.save(model.state_dict(), "mlp.pth")
    return model


def test_a_classifier_is_told_the_flag_that_reads_it(model):
    x = torch.randn(6, 12)
    np.savez("data.npz", x=x)
    command = "predict mlp.pth data.npz --sigma 0.001 --n 50 --tsv rows.tsv"
    flags = re.search(r"--architecture mlp.*", cli(command, code=2).stderr)[0]
    cli(f"{command} {flags}")
    assert np.loadtxt("rows.tsv", skiprows=1, usecols=2).tolist() == model(x).argmax(1).tolist()


def test_a_generator_is_told_to_give_its_class_or_its_graph(model):
    command = "modulus mlp.pth --latent-radii 0.2 --samples 2 --normalize none"
    advice = cli(command, code=2).stderr
    assert "architecture" not in advice
    assert "--model-class net.py:Net" in advice
    Path("net.py").write_text(f"from torch import nn\ndef Net():\n    return nn.Sequential({LAYERS})")
    cli(f"{command} --model-class net.py:Net")
    exec(
        "\n".join(line.strip() for line in advice.splitlines() if line.startswith("    ")),
        {"torch": torch, "model": model},
    )
    z = torch.randn(3, 12)
    torch.testing.assert_close(
        load_network("model.pt2", LoadOptions("generator", normalize="none")).module(z), model(z)
    )
