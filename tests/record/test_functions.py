"""Every result says which function it is about, and holds enough to run it again."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

import smoothcert
from smoothcert import InputError
from smoothcert.api import Outcome
from smoothcert.cli import compare, gate, report
from smoothcert.cli.results import Outputs, deliver
from smoothcert.datasets.options import DataOptions
from smoothcert.models.load import LoadOptions, from_module
from smoothcert.models.save import to_safetensors
from smoothcert.report.compose import build
from smoothcert.report.exports import export
from smoothcert.results.function import function_facts
from smoothcert.results.saved import SavedJob
from tests.support import halfplane, reports, toys

SETTINGS = {"sigma": 0.25, "n": 200, "device": "cpu"}


@pytest.fixture
def files(tmp_path):
    return halfplane.write_files(tmp_path)


def printed(job, capsys):
    capsys.readouterr()
    deliver(Outcome(job.request, job.result, job.rows, {}, {}), Outputs())
    return capsys.readouterr().out


def test_constants_are_recorded_and_give_the_function_a_hash_of_its_own(files):
    results = [smoothcert.certify(*files, **SETTINGS, seed=0, mean=[mean], std=[1]).result for mean in (0.137, -1.713)]
    first, second = (result.provenance.files["model"] for result in results)
    assert first.sha256 == second.sha256 == hashlib.sha256(files[0].read_bytes()).hexdigest()
    assert first.function_sha256 != second.function_sha256
    assert results[0].function.sha256 != results[1].function.sha256
    assert second.options == {"mean": [-1.713], "std": [1]}
    assert function_facts(results[1].functions)["normaliser"] == "custom, stated by the user: mean -1.713; std 1"
    # Every input is then above the cut, and half of the labels are 1.
    assert (results[1].function.clean_accuracy, results[1].function.inputs_checked) == (0.5, 6)


@pytest.fixture
def saved_run(tmp_path):
    """A run that depends on options of the model, the denoiser and the data, with a seed that was drawn afresh."""
    paths = {"model": tmp_path / "score.pth", "denoiser": tmp_path / "denoiser.pt2", "dataset": tmp_path / "data.npz"}
    torch.save(toys.linear([[1, 0, 0]]).state_dict(), paths["model"])
    torch.export.save(torch.export.export(nn.Tanh(), (torch.zeros(2, 3),)), paths["denoiser"])
    np.savez(paths["dataset"], first=10 * halfplane.X, second=-10 * halfplane.X, y=halfplane.Y)
    options = {
        "model": LoadOptions(mean=(0.137,), std=(2.0,), threshold=0.05),
        "denoiser": LoadOptions(mean=(0.1,), std=(0.5,)),
        "dataset": DataOptions(inputs="first", labels="y", divide_by=10),
    }
    request = {"kind": "certify", "sigma": 0.25, "n": 500, **{name: name for name in paths}}
    smoothcert.run(request, paths, options=options, device="cpu").saved().write(tmp_path / "saved.json")
    return tmp_path / "saved.json", paths


def test_a_run_is_repeated_from_the_saved_result_and_the_files_alone(saved_run):
    path, files = saved_run
    before, again = SavedJob.read(path), smoothcert.repeat(path, files, device="cpu")
    assert len({row.votes for row in before.rows}) > 3
    assert again.rows == before.rows
    assert again.result.functions == before.result.functions
    facts = function_facts(before.result.functions)
    assert facts["denoiser"].startswith("denoiser.pt2: pt2, as its file states")
    assert facts["denoiser's normaliser"].endswith("mean 0.1; std 0.5")
    assert facts["threshold"] == "class 1 is above 0.05, stated by the user"
    assert facts["inputs"].endswith("divided by 10, as the user stated")
    assert before.result.function.grid_step == before.result.engine.grid_step

    torch.save(toys.linear([[-1, 0, 0]]).state_dict(), files["model"])
    with pytest.raises(InputError, match="this model is not that"):
        smoothcert.repeat(path, files)


def test_a_service_records_the_same_function_and_its_job_repeats_in_process(service, files):
    with smoothcert.Client(service.url) as client:
        model = client.upload_model(files[0], mean=[0.137], std=[2])
        done = client.certify(model, files[1], sigma=0.25, n=200)
        answer = client.jobs.gate(done.id, radius=0.1, min_accuracy=0.1)
        saved = done.saved()
    again = smoothcert.repeat(saved, {"model": files[0], "dataset": files[1]}, device="cpu")
    assert again.rows == saved.rows
    assert again.result.function.sha256 == saved.result.function.sha256 == answer.function.sha256


class Gained(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.layer, self.gain = nn.Linear(3, 2), gain

    def forward(self, x):
        return self.gain * self.layer(x)


def test_two_classes_that_share_a_checkpoint_share_only_its_hash(tmp_path, files):
    torch.save(Gained(1).state_dict(), path := tmp_path / "gained.pth")
    first, second = (
        smoothcert.certify(path, files[1], **SETTINGS, model_class=Gained, model_args={"gain": gain}).result
        for gain in (1, -1)
    )
    sources = [result.provenance.files["model"] for result in (first, second)]
    assert {source.sha256 for source in sources} == {hashlib.sha256(path.read_bytes()).hexdigest()}
    assert not sources[0].same_as(sources[1])
    assert sources[1].options == {"model_class": "Gained", "model_args": {"gain": -1}}


def test_a_network_whose_weights_were_changed_is_not_run_as_it_was():
    network = from_module(toys.linear(halfplane.WEIGHT.copy()))
    before = smoothcert.certify(network, halfplane.X[:2], **SETTINGS, seed=0)
    network.module.weight.neg_()
    after = smoothcert.certify(network, halfplane.X[:2], **SETTINGS, seed=0)
    assert [[row.prediction for row in each.rows] for each in (before, after)] == [[1, 0], [0, 1]]
    assert before.result.function.sha256 != after.result.function.sha256


def test_counts_are_not_reused_for_another_function_of_the_same_file(files):
    earlier = smoothcert.certify(*files, **SETTINGS, stopping="fixed", mean=[0.137])
    request = {"kind": "smoothing_bound", "job": "j", "model": "m", "dataset": "d"}
    with pytest.raises(InputError, match="as another function"):
        smoothcert.run(request, {"j": earlier, "m": files[0], "d": files[1]}, options={"m": LoadOptions(mean=[0.2])})
    reused = smoothcert.run({"kind": "smoothing_bound", "job": "j"}, {"j": earlier})
    assert reused.result.functions == earlier.result.functions


ROLES = {
    "certify": [["classifier"]],
    "dry_run": [["classifier"]],
    "predict": [["classifier"]],
    "smoothing_bound": [["classifier"]],
    "sweep": [["classifier"]] * 2,
    "modulus": [["generator"]],
    "generator_bound": [["generator", "classifier"]],
    "transfer": [["generator", "classifier"]] * 2,
    "smoothed attack": [["classifier"]],
    "train": [["classifier"]],
}


@pytest.mark.parametrize("name", ROLES)
def test_every_kind_opens_with_its_function(name, capsys):
    job = reports.source(name).job
    assert [[stage.role for stage in function.stages] for function in job.result.functions] == ROLES[name]
    lines, facts = printed(job, capsys).split("\n\n")[1].splitlines(), function_facts(job.result.functions)
    assert lines[0] == "Function"
    assert all(text in " ".join(" ".join(lines).split()) for text in facts.values())
    assert [block.facts for block in build([job]).functions] == [facts]


def test_a_sweep_names_the_model_at_each_sigma():
    files = {"a": toys.linear(halfplane.WEIGHT), "b": toys.linear(-halfplane.WEIGHT), "d": (halfplane.X, halfplane.Y)}
    request = {"kind": "sweep", "models": ["a", "b"], "dataset": "d", "sigmas": [0.25, 0.5], "dry_run": True}
    facts = function_facts(smoothcert.run(request, files).result.functions)
    assert [facts[f"classifier, at σ = {sigma}"][:9] for sigma in (0.25, 0.5)] == ["a: Linear", "b: Linear"]
    assert facts["clean accuracy, at σ = 0.25"] != facts["clean accuracy, at σ = 0.5"]
    assert "normaliser" in facts


def test_a_projection_and_an_inferred_cut_are_recorded():
    generator, score = toys.curved_generator(), nn.Sequential(nn.Flatten(), toys.linear([[1] * 16], [-8]), nn.Sigmoid())
    images = np.full((2, 1, 4, 4), 0.5, np.float32)
    projected = toys.run("predict", model=score, generator=generator, dataset=images, sigma=0.1, n=20, dry_run=True)
    assert function_facts(projected.result.functions)["projected onto"].startswith("generator: Sequential")
    generated = toys.run("attack", model=score, generator=generator, dry_run=True)
    facts = function_facts(generated.result.functions)
    assert facts["threshold"] == "class 1 is above 0.5, from the range of its output"
    assert facts["inputs"] == "the generator's images"


def test_a_trained_model_keeps_its_hash_in_its_file(tmp_path, files):
    request = {"kind": "train", "architecture": "linear", "dataset": "d", "epochs": 1, "seed": 0}
    trained = smoothcert.run(request, {"d": (halfplane.X, halfplane.Y)})
    (path := tmp_path / "trained.safetensors").write_bytes(to_safetensors(*trained.models.values()))
    certified = smoothcert.certify(path, files[1], **SETTINGS, dry_run=True)
    made, read = (outcome.result.function.stages[0] for outcome in (trained, certified))
    assert (made.function_sha256, made.normalization.mean) == (read.function_sha256, read.normalization.mean)


def outputs_of(path, tmp_path):
    commands = {
        gate.command: [path, "--radius", "0.1", "--min-accuracy", "0.01"],
        compare.command: [path, path],
        report.command: [path, "-o", tmp_path / "report.html"],
    }
    ran = [CliRunner().invoke(command, list(map(str, arguments))) for command, arguments in commands.items()]
    assert [each.exit_code for each in ran] == [0, 0, 0]
    return [each.stdout for each in ran]


def test_the_gate_a_comparison_and_a_report_open_with_the_function(tmp_path, files):
    named = files[0].rename(tmp_path / "<b>\x1b.safetensors")
    job = smoothcert.certify(named, files[1], **SETTINGS, seed=0, mean=[0.0137]).saved()
    job.write(tmp_path / "saved.json")
    for text in outputs_of(tmp_path / "saved.json", tmp_path):
        assert "mean 0.0137" in text.split("\n\n")[0]
        assert "\x1b" not in text
    html = export(build([job])).decode()
    assert html.index("mean 0.0137") < html.index('class="answer"')
    assert "<b>\\x1b" not in html


def test_a_result_of_the_first_release_still_opens(tmp_path, files, capsys):
    """The first release itself saved this `smoothing_bound` result, at a confidence of 0.05."""
    path = Path(__file__).with_name("first_release_result.json")
    for text in (printed(SavedJob.read(path), capsys), *outputs_of(path, tmp_path)):
        assert "not recorded" in text
    with pytest.raises(InputError, match="confidence"):
        smoothcert.repeat(path, {"model": files[0], "dataset": files[1]})
