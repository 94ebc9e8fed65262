"""One model as a checkpoint, as a .pt2 and as ONNX, each on the tuned engine. Both graphs have a fixed batch of 1.

python -m benchmarks.formats [MODEL...]

With `reading` in place of a model: how long each reader takes, beside its library's own.
"""

import logging
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import torch
import xgboost
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier

from benchmarks.harness import Table, timed
from benchmarks.zoo import calibrated
from smoothcert.engine.engine import VotingEngine
from smoothcert.engine.streams import Streams
from smoothcert.engine.tuning import draws_per_second
from smoothcert.limits import Limits
from smoothcert.models.load import load_network
from smoothcert.models.onnx.files import read_model
from smoothcert.models.save import to_safetensors
from smoothcert.theory.noise import make_noise
from tests.support.model_zoo import save_onnx, save_pt2

MODELS = {"lenet": (1, 28, 28), "cifar_resnet20": (3, 32, 32), "resnet18": (3, 224, 224)}
ROUNDS = 5
CPU = torch.device("cpu")


def networks(name, shape, folder):
    built = calibrated(name, shape, 10)
    (folder / "built").write_bytes(to_safetensors(built))
    graph = save_onnx(built.module, shape, folder / "onnx", batch=1)
    # As for a graph with an operator that is not translated.
    with mock.patch("smoothcert.models.onnx.reader.translate", side_effect=NotImplementedError):
        untranslated = load_network(graph)
    return {
        "built-in": load_network(folder / "built"),
        ".pt2": load_network(save_pt2(built.module, shape, folder / "pt2", batch=1)),
        "ONNX": load_network(graph),
        "ONNX on onnxruntime": untranslated,
    }


def rates(loaded, shape):
    """The best of several interleaved rounds. All that run in torch get the built-in model's batch size."""
    x = torch.rand(shape)
    noise = make_noise("gaussian", sigma=0.25, dimension=x.numel())
    voters, plan = {}, None
    for label, network in loaded.items():
        engine = VotingEngine(network.function(shape), x, noise, CPU)
        plan = plan if plan and network.differentiable else engine.measure()
        voters[label] = engine.voter(plan, Streams(noise, 0, CPU))
    rounds = [{label: draws_per_second(voter, x) for label, voter in voters.items()} for _ in range(ROUNDS)]
    return {label: max(found[label] for found in rounds) for label in voters}


def readers(folder):
    """By name: a file, our reader, and its library's."""
    x = np.random.default_rng(0).normal(size=(3000, 30)).astype(np.float32)
    y = (x[:, :3] + x[:, 3:6] * x[:, 6:9]).argmax(1)
    onnx.save(to_onnx(RandomForestClassifier(random_state=0).fit(x, y), x[:1]), folder / "forest.onnx")
    booster = xgboost.XGBClassifier(n_estimators=200).fit(x, y)
    for name in ("booster.json", "booster.ubj"):
        booster.save_model(folder / name)
    wide = torch.nn.Sequential(torch.nn.Linear(2048, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 10))
    whole = onnx.load(save_onnx(wide, (2048,), folder / "whole.onnx", dynamic=True))
    onnx.save(whole, folder / "pair.onnx", save_as_external_data=True, location="pair.onnx.data")

    def session(path):
        onnxruntime.InferenceSession(path).run(None, {"X": x[:2]})

    def trees(path):
        xgboost.Booster({"nthread": 1}, model_file=path).inplace_predict(x[:2])

    return {
        "scikit-learn forest as ONNX, over onnxruntime": ("forest.onnx", load_network, session),
        "XGBoost JSON, over XGBoost": ("booster.json", load_network, trees),
        "XGBoost UBJSON, over XGBoost": ("booster.ubj", load_network, trees),
        "ONNX and its data file, before translation, over onnx.load": (
            "pair.onnx",
            lambda path: read_model(path, Limits(), uploaded=False),
            onnx.load,
        ),
    }


def time_reading(table):
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        for label, (name, *both) in readers(Path(folder)).items():
            rounds = [[timed(partial(read, Path(folder, name)))[0] for read in both] for _ in range(ROUNDS)]
            ours, theirs = np.min(rounds, axis=0)
            table.add(f"{label} ({1000 * theirs:.0f} ms)", ours / theirs, "times", at_most=1.5)


def main():
    table = Table(f"Model formats, on {torch.get_num_threads()} cores")
    for name in sys.argv[1:] or [*MODELS, "reading"]:
        if name == "reading":
            time_reading(table)
            continue
        with tempfile.TemporaryDirectory() as folder:
            found = rates(networks(name, MODELS[name], Path(folder)), MODELS[name])
        built_in = found.pop("built-in")
        table.add(f"{name}: built-in", built_in, "draws/s")
        for label, rate in found.items():
            target = None if label == "ONNX on onnxruntime" else 0.85
            table.add(f"{name}: {label}, as a share of that", rate / built_in, at_least=target)
    table.finish()


if __name__ == "__main__":
    main()
