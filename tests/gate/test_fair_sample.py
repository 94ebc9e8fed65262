"""No claim about unseen data rests on a sample that is seen to be unfair, and a fair one is not stopped."""

import numpy as np
import pytest
from PIL import Image
from torch import nn

import smoothcert
from smoothcert.datasets.arrays import from_arrays
from smoothcert.datasets.convert import load_dataset
from smoothcert.datasets.fairness import selection_doubts
from smoothcert.errors import InputError
from smoothcert.report.compose import build
from smoothcert.report.exports import export
from smoothcert.results.compare import compare
from smoothcert.results.gate import gate
from smoothcert.results.saved import SavedJob
from smoothcert.results.verify import verify
from smoothcert.schemas.base import Select
from smoothcert.schemas.gate import CompareQuery, GateQuery
from smoothcert.theory.confidence import accuracy_lower_bound
from tests.support import halves, toys
from tests.support.shared import shared

FIVE = halves.data(np.array([0, 0, 0, 0, 0]))
SAMPLES = {
    "the first of a sorted file": (halves.by_class(), {"count": 100}, "class 0 is 100% of them"),
    "all but the last of it": (halves.by_class(), {"count": 900}, "fair sample of their file"),
    "five of it": (halves.by_class(), {"count": 5}, "sorted by class"),
    "a random part of its end": (halves.by_class(), {"start": 450, "random": True, "count": 90}, "class 0 is 9%"),
    "a step on alternating classes": (halves.data(np.tile([0, 1], 500)), {"step": 20}, "100% of them"),
    "a long step on them": (halves.data(np.tile([0, 1], 500)), {"step": 100}, "a step of 100"),
    "copies": ((np.tile(FIVE[0], (40, 1)), np.tile(FIVE[1], 40)), {}, "200 of them are 5 different"),
    "each twice": (tuple(np.repeat(part, 2, axis=0) for part in halves.shuffled(100)), {}, "are 100 different"),
    "a step on easy and hard inputs in turn": (
        (np.stack([np.tile([5, 0.1], 500) + np.linspace(0, 0.1, 1000), np.zeros(1000)], 1), np.ones(1000, int)),
        {"step": 2},
        "in some order",
    ),
    "a file sorted by a feature": (
        (np.stack([np.linspace(3, 0, 1000), np.zeros(1000)], 1), np.ones(1000, int)),
        {"count": 100},
        "in some order",
    ),
}


def certified(data, model=None, **fields):
    return smoothcert.certify(
        model or halves.model(), *data, **{"sigma": 0.25, "n": 300, "radii": [0.25], "seed": 0} | fields
    )


def assert_claims_nothing(outcome, words):
    job = outcome.saved()
    answer = gate(job, GateQuery(radius=0.25, min_accuracy=0))
    assert (answer.verdict, answer.lower_bound, answer.upper_bound) == ("inconclusive", None, None)
    assert words in answer.reason
    assert words in outcome.result.notes[0]
    assert [point.lower_bound for point in outcome.result.certified_accuracy] == [None, None]
    assert all(point.accuracy is not None for point in outcome.result.certified_accuracy)
    assert verify(job).verified
    report = build([job])
    assert "these inputs alone" in report.answer
    assert report.figures["accuracy"].series[0].band is None
    assert b"nseen data, at least" not in export(report)
    assert "lower-bounds" not in build([job, job]).tables
    assert {(point.low, point.better) for point in compare(job, job, CompareQuery()).certified_accuracy} == {
        (None, None)
    }


@pytest.mark.parametrize("name", SAMPLES)
def test_an_unfair_sample_bounds_nothing_and_no_gate_runs_on_it(name):
    data, select, words = SAMPLES[name]
    assert_claims_nothing(certified(data, select=select), words)
    with pytest.raises(InputError, match=words):
        smoothcert.gate(halves.model(), *data, select=select, min_accuracy=0.1, **halves.SETTINGS)


def test_nor_does_the_data_that_trained_the_model():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(64, 200)).astype(np.float32), rng.integers(2, size=64)
    (model,) = toys.run("train", dataset=data, architecture="linear", sigma=0.25, epochs=30).models.values()
    assert_claims_nothing(certified(data, model), "trained the model")
    with pytest.raises(InputError, match="use a test set"):
        smoothcert.gate(model, *data, min_accuracy=0.6, **halves.SETTINGS)


@pytest.mark.parametrize("options", [{"split": "train"}, {"inputs": "x_train"}])
def test_nor_the_training_part_of_a_file(tmp_path, options):
    (x, y), path = halves.shuffled(120), tmp_path / "data.npz"
    np.savez(path, x_train=x[:60], y_train=y[:60], x_test=x[60:], y_test=y[60:])
    assert "split=test" in certified([path], **options).result.notes[0]
    assert certified([path], split="test").result.preflight.fair
    np.savez(path, x_train=x, y_train=y)
    assert not certified([path]).result.preflight.fair


def test_nor_the_first_of_some_class_folders(tmp_path):
    rng = np.random.default_rng(0)
    for name, level in (("cat", 40), ("dog", 200)):
        (tmp_path / name).mkdir()
        for number in range(40):
            Image.fromarray(rng.integers(level, level + 30, (4, 4), np.uint8)).save(tmp_path / name / f"{number}.png")
    model = nn.Sequential(nn.Flatten(), toys.linear([[0] * 16, [1] * 16], [0, -8]))
    assert_claims_nothing(certified([tmp_path], model, select={"count": 30}), "class 'cat' is 100% of them")
    fair = certified([tmp_path], model, select={"count": 30, "random": True}).saved()
    assert gate(fair, GateQuery(radius=0.25, min_accuracy=0.8))
    assert verify(fair, [tmp_path]).checked[-1].startswith("The inputs, the labels and the number of rows")


def test_nor_in_a_sweep_a_bound_or_an_attack():
    fields = {"model": halves.model(), "dataset": halves.by_class(), "select": {"count": 30}}
    sweep = toys.run("sweep", sigmas=[0.25, 0.5], n=200, **fields)
    assert {best.lower_bound for best in sweep.result.best} == {None}
    assert "unseen data." not in build([sweep.saved()]).answer
    bound = toys.run("smoothing_bound", sigma=0.25, n=200, r_x=False, **fields)
    assert not gate(bound.saved(), GateQuery(radius=0, min_accuracy=0))
    assert export(build([bound.saved()]))
    quantiles = toys.run("attack", **fields).result.witnesses["unconstrained"].quantiles
    assert [(at.witness is None, at.upper_bound) for at in quantiles] == [(False, None)] * 3


@pytest.mark.parametrize("select", [{"random": True, "count": 200}, {"step": 5}, {}])
def test_the_ways_out_bound_the_truth(select):
    answer = gate(certified(halves.by_class(), select=select).saved(), GateQuery(radius=0.25, min_accuracy=0.5))
    assert answer.verdict == "pass"
    assert answer.lower_bound < halves.TRUTH


def test_repeats_that_are_stated_to_be_real_are_counted():
    data = SAMPLES["copies"][0]
    assert gate(certified(data, select={"independent_repeats": True}).saved(), GateQuery(radius=0.25, min_accuracy=0.9))


def test_a_random_selection_is_seeded_uniform_and_recorded():
    def taken(**fields):
        return [row.index for row in certified(halves.by_class(), **fields).rows]

    select = {"random": True, "count": 20}
    assert taken(select=select) == sorted(set(taken(select=select))) != taken(select=select, seed=1)
    assert taken(select=select | {"seed": 0}, seed=1) == taken(select=select)
    assert certified(halves.by_class(), select=select, seed=None).saved().request.select.seed is not None
    picks = [Select(start=1, step=2, count=3, random=True, seed=seed).indices(21) for seed in range(2000)]
    assert np.bincount(np.ravel(picks)).tolist() == pytest.approx([0, 600] * 10, abs=80)
    with pytest.raises(InputError, match="needs random"):
        taken(select={"seed": 1})


def test_fair_samples_of_many_kinds_are_not_stopped():
    rng = np.random.default_rng(0)
    for _ in range(300):
        size, classes = int(10 ** rng.uniform(0.5, 3.5)), int(10 ** rng.uniform(0, 2.5))
        x = rng.standard_cauchy((size, 6)) * (rng.random((size, 6)) < [1, 1, 0.5, 0.1, 0.01, 0.002])
        y = rng.choice(classes, size, p=rng.dirichlet(np.full(classes, rng.choice([0.1, 10]))))
        select = Select(start=rng.integers(size // 3 + 1), step=rng.choice([1, 1, 2, 20]), count=rng.integers(1, size))
        pool = select.pool(size)
        assert selection_doubts(from_arrays(x, y), pool, pool, independent=False) == []


def test_copies_are_found_in_more_inputs_than_are_read(monkeypatch):
    monkeypatch.setattr("smoothcert.datasets.fairness._HASHED_VALUES", 100)
    x, y = halves.shuffled(20_000)
    everything = range(20_000)
    assert not selection_doubts(from_arrays(x, y), everything, everything, independent=False)
    x[10_000:] = x[:10_000]
    assert selection_doubts(from_arrays(x, y), everything, everything, independent=False)


@pytest.mark.parametrize("name", ["cifar10_test.npz", "mnist_test.npz"])
def test_the_usual_samples_of_real_test_sets_are_fair(tmp_path, name):
    dataset = load_dataset(shared(f"images/{name}"), tmp_path)
    for select in ({"step": 20}, {"step": 10}, {"step": 100}, {"step": 2}, {"count": 100}, {}):
        pool = Select(**select).pool(len(dataset))
        assert selection_doubts(dataset, pool, pool, independent=False) == []


@pytest.mark.parametrize(("select", "verdict"), [({"count": 100}, "inconclusive"), ({"step": 10}, "pass")])
def test_a_result_without_the_record_is_judged_by_its_rows(select, verdict):
    document = certified(halves.by_class(), select=select, stopping="fixed").saved().model_dump()
    document["result"]["preflight"]["sample"] = None
    assert "does not record its sample" in " ".join(verify(SavedJob.model_validate(document)).problems)
    document["result"]["provenance"]["date"] = None
    for point in document["result"]["certified_accuracy"]:
        count = round(100 * point["accuracy"])
        point["lower_bound"] = float(accuracy_lower_bound(certified=count, inputs=100, alpha=0.001, confidence=0.95))
    job = SavedJob.model_validate(document)
    assert verify(job).verified
    assert gate(job, GateQuery(radius=0.25, min_accuracy=0.5)).verdict == verdict
    reusing = smoothcert.run({"kind": "smoothing_bound", "job": "j"}, {"j": job}).saved()
    assert gate(reusing, GateQuery(radius=0.25, min_accuracy=0.5)).verdict == verdict
