"""TorchScript and whole pickled modules."""

import runpy
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import smoothcert
from smoothcert import Client, InputError
from smoothcert.limits import Limits
from smoothcert.models.options import LoadOptions
from smoothcert.models.sources import open_model
from smoothcert.models.trusted.files import TrustedModel
from tests.cli.running import cli
from tests.client.own_networks import MARGINS, X, Y, assert_true_radii
from tests.trusted.planes import SETTINGS, certified, plane, refusal

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")
OLD = Path(__file__).parent / "torch_2019"
"""A small network that torch 1.1 traced, the same file as torch 1.10 saves it again, and torch 1.1's own scores."""
SCRIPTS = {
    "scripted": torch.jit.script,
    "traced": lambda model: torch.jit.trace(model.eval(), torch.rand(1, 12)),
    "frozen": lambda model: torch.jit.freeze(torch.jit.script(model.eval())),
}


@pytest.mark.parametrize("make", SCRIPTS.values(), ids=SCRIPTS)
def test_torchscript_gives_true_radii_here_and_on_a_service(make, service):
    make(plane()).save("model.pt")
    assert "--trust" in refusal("model.pt")
    assert_true_radii(certified("model.pt --trust").rows)
    assert_true_radii(certified(f"model.pt --trust --url {service.url}").rows)
    assert_true_radii(smoothcert.certify(torch.jit.load("model.pt"), X, Y, **SETTINGS).rows)


def test_torchscript_of_2019_works_once_saved_again_as_its_refusal_says(service):
    assert "torch 1.10 or older" in refusal(f"{OLD / 'traced.pt'} --trust")
    x, scores = map(torch.tensor, np.load(OLD / "scores.npz").values())
    network = open_model(TrustedModel(OLD / "saved_again.pt"), LoadOptions(), Limits()).network
    torch.testing.assert_close(network.function((1, 6, 6))(x), scores)
    upload = f"models upload {OLD / 'saved_again.pt'} --trust --wait --url {service.url}"
    assert "--input-shape" in cli(upload, code=2).stderr
    cli(f"models download {cli(f'{upload} --input-shape 1,6,6').stdout} sent.pt2 --url {service.url}")
    torch.testing.assert_close(open_model("sent.pt2", LoadOptions(), Limits()).network.function((1, 6, 6))(x), scores)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.plane = plane()

    def forward(self, x):
        if bool(x.abs().max() > 1e6):
            return -self.plane(x)
        return self.plane(x)


def test_a_script_that_branches_on_its_input_runs_here_and_is_never_sent(service):
    torch.jit.script(Branching()).save("model.pt")
    assert "without --url" in refusal(f"model.pt --trust --url {service.url}")
    assert_true_radii(certified("model.pt --trust").rows)


class Drifting(nn.Module):
    """Its export is another function, but only on inputs far larger than any trial's."""

    def __init__(self):
        super().__init__()
        self.plane = plane()

    def forward(self, x):
        return self.plane((x.clamp(max=1000) if torch.compiler.is_exporting() else x) / 1000)


@pytest.mark.parametrize(("data", "sigma"), [(X + 2000, 0.25), (X, 900)], ids=["inputs", "noisy copies"])
def test_an_export_that_differs_only_on_the_users_data_is_refused(data, sigma, service, monkeypatch):
    monkeypatch.setattr(Drifting, "__module__", "drifting")
    monkeypatch.setitem(sys.modules, "drifting", types.SimpleNamespace(Drifting=Drifting))
    torch.save(Drifting(), "model.pt")
    with Client(service.url) as client, pytest.raises(InputError, match=r"your inputs.*without --url"):
        client.certify("model.pt", data, sigma=sigma, trust=True)
    rows = smoothcert.predict("model.pt", data, sigma=0.01, n=50, trust=True).rows
    assert [row.prediction for row in rows] == Drifting().eval()(torch.tensor(data)).argmax(1).tolist()


def test_a_class_that_a_script_pickled_as_its_own_is_found_with_model_class(monkeypatch):
    Path("train.py").write_text(
        "import torch\nclass Inner(torch.nn.Sequential): pass\nclass Net(torch.nn.Sequential): pass\n"
        "if __name__ == '__main__':\n    torch.save(Net(Inner(plane)), 'model.pt')\n"
    )
    runpy.run_path("train.py", {"plane": plane()}, "__main__")
    assert "--model-class net.py:Net" in refusal("model.pt --trust")
    main = sys.modules["__main__"]
    assert_true_radii(certified("model.pt --trust --model-class train.py:Net").rows)
    assert sys.modules["__main__"] is main


def test_of_several_modules_the_user_chooses():
    torch.save({"model": plane(), "ema": plane(0.2), "loss": nn.CrossEntropyLoss(), "epoch": 3}, "model.pt")
    assert "--weights ema" in refusal("model.pt --trust")
    first, second = (certified(f"model.pt --trust --weights {key}") for key in ("model", "ema"))
    assert_true_radii(first.rows)
    assert_true_radii(second.rows, MARGINS + 0.05)
    assert not first.result.provenance.files["model"].same_as(second.result.provenance.files["model"])


@pytest.mark.parametrize(
    "beside",
    [
        {"mean": torch.ones(12), "std": [2.0] * 12},
        {"config": {"best_threshold": 0.9}},
        {"transform": types.SimpleNamespace(transforms=[])},
        {"extra": {"best": plane(0.2).state_dict()}},
    ],
    ids=["normaliser", "threshold", "transform", "other weights"],
)
def test_what_may_be_part_of_the_function_is_not_dropped(beside):
    torch.save({"model": plane(), **beside}, "model.pt")
    assert f"beside {next(iter(beside))}" in refusal("model.pt --trust")
    assert_true_radii(certified("model.pt --trust --weights model").rows)


def test_a_record_of_training_beside_the_module_raises_no_question():
    optimizer = torch.optim.Adam((model := plane()).parameters())
    record = {"epoch": 3, "mean_loss": 0.1, "optimizer": optimizer.state_dict(), "scheduler": {"threshold": 1e-4}}
    torch.save({"model": model, **record}, "model.pt")
    assert_true_radii(certified("model.pt --trust").rows)


def test_a_module_beside_a_state_dict_is_taken_by_its_key():
    torch.save({"model": plane(), "state_dict": plane(0.2).state_dict()}, "model.pt")
    assert_true_radii(certified("model.pt --trust --weights model").rows)


@pytest.mark.parametrize("option", ["weights", "architecture", "model_args"])
def test_a_whole_model_works_without_the_options_that_it_refuses(option):
    torch.save(plane(), "model.pt")
    stated = {option: {"weights": "ema", "architecture": "mlp", "model_args": [1]}[option]}
    with pytest.raises(InputError, match=f"leave out `{option}`"):
        smoothcert.certify("model.pt", X, **SETTINGS, trust=True, **stated)
    assert_true_radii(certified("model.pt --trust").rows)


def test_a_trusted_file_obeys_the_size_limit():
    torch.jit.script(plane()).save("model.pt")
    with pytest.raises(InputError, match="tensor_bytes"):
        open_model(TrustedModel("model.pt"), LoadOptions(), Limits(tensor_bytes=100))
