"""One model as a checkpoint, as a .pt2 and as ONNX, each on the tuned engine. Both graphs have a fixed batch of 1.

python -m benchmarks.formats [MODEL...]
"""

import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch

from benchmarks.harness import Table
from benchmarks.zoo import calibrated
from smoothcert.engine.engine import VotingEngine
from smoothcert.engine.streams import Streams
from smoothcert.engine.tuning import draws_per_second
from smoothcert.models.load import load_network
from smoothcert.models.save import to_safetensors
from smoothcert.theory.noise import make_noise
from tests.support.model_zoo import save_onnx, save_pt2

MODELS = {"lenet": (1, 28, 28), "cifar_resnet20": (3, 32, 32), "resnet18": (3, 224, 224)}
ROUNDS = 5
CPU = torch.device("cpu")


def networks(name, shape, folder):
    built = calibrated(name, shape, 10)
    (folder / "built").write_bytes(to_safetensors(built))
    onnx = save_onnx(built.module, shape, folder / "onnx", batch=1)
    # As for a graph with an operator that is not translated.
    with mock.patch("smoothcert.models.onnx.reader.translate", side_effect=NotImplementedError):
        untranslated = load_network(onnx)
    return {
        "built-in": load_network(folder / "built"),
        ".pt2": load_network(save_pt2(built.module, shape, folder / "pt2", batch=1)),
        "ONNX": load_network(onnx),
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


def main():
    table = Table(f"Model formats on the engine, on {torch.get_num_threads()} cores")
    for name in sys.argv[1:] or MODELS:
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
