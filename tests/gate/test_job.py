"""The `gate` job, on a model whose robust share is known."""

import functools
import signal

import numpy as np
import pytest
from safetensors.torch import save
from scipy import stats

import smoothcert
from smoothcert.datasets.arrays import from_arrays
from smoothcert.errors import InputError
from smoothcert.jobs.gate import run as gate_run
from smoothcert.models.load import from_module
from smoothcert.report.compose import build
from smoothcert.report.exports import export
from smoothcert.results.gate import gate
from smoothcert.results.saved import SavedJob
from smoothcert.results.verify import verify
from smoothcert.schemas.gate import GateQuery
from smoothcert.schemas.uploads import DatasetOptions, ModelOptions
from tests.support import halfplane, halves, toys
from tests.support.cluster import OWNER, running_cluster
from tests.support.service import eventually
from tests.support.turns import run_in_shortest_turns


@functools.cache
def gated(min_accuracy, inputs=4000, **fields):
    data = halves.by_class(inputs)
    return smoothcert.gate(halves.model(), *data, min_accuracy=min_accuracy, **halves.SETTINGS | fields)


@pytest.mark.parametrize(
    ("threshold", "fields", "verdict", "ended"),
    [
        (0.6, {}, "pass", "settled"),
        (0.8, {}, "fail", "settled"),
        (0.7, {"inputs": 200}, "inconclusive", "inputs"),
        (0.68, {"max_draws": 5000}, "inconclusive", "draws"),
    ],
)
def test_each_ending_has_bounds_around_the_truth_and_verifies(threshold, fields, verdict, ended, tmp_path):
    outcome = gated(threshold, **fields)
    result = outcome.result
    assert (result.verdict, result.ended, bool(outcome)) == (verdict, ended, verdict == "pass")
    assert 0.4 < result.lower_bound < halves.TRUTH < result.upper_bound < 0.95
    assert result.draws == sum({row.index: row.draws for row in outcome.rows}.values()) <= fields.get("max_draws", 1e6)
    assert result.inputs == len({row.index for row in outcome.rows}) < 1500
    assert result.reason in repr(outcome)
    outcome.saved().write(tmp_path / "gate.json")
    job = SavedJob.read(tmp_path / "gate.json")
    assert verify(job).problems == []
    assert (
        gate(job, GateQuery()).model_dump(include={"verdict", "reason", "lower_bound", "draws"}).items()
        <= dict(result).items()
    )
    assert result.reason.encode() in export(build([job]))


def test_votes_are_those_of_each_inputs_true_rate():
    (x, y), rows = halves.by_class(4000), gated(0.64).rows
    rates = stats.norm.cdf(np.where(y, x[:, 0], -x[:, 0]) / 0.25)[[row.index for row in rows]]
    draws, votes = np.array([(row.draws, row.votes) for row in rows]).T
    assert abs((votes - draws * rates).sum()) < 4 * np.sqrt((draws * rates * (1 - rates)).sum())  # Wald's identities.
    assert 0.4 < np.mean([row.label for row in rows[:150]]) < 0.6


def test_a_small_file_is_recounted_until_it_is_settled():
    x, y = halves.by_class(200)
    robust = np.sum(np.where(y, x[:, 0], -x[:, 0]) > 0.25)
    outcome = gated(round(stats.beta.ppf(0.05, robust, 201 - robust) - 0.02, 3), inputs=200)
    assert outcome
    assert outcome.rows[-1].recount
    assert verify(outcome.saved()).verified


def test_a_larger_budget_goes_on_from_the_same_draws():
    short = gated(0.64, max_draws=1000)
    assert "Raise max_draws" in short.result.reason
    assert short.rows == gated(0.64).rows[: len(short.rows)]


def test_another_threshold_is_answered_from_the_same_bounds():
    job = gated(0.6).saved()
    asked = GateQuery(radius=[0.25, 0.25, 0.25, 0.1], min_accuracy=[0.5, 0.69, 0.99, 0.1])
    assert [one.verdict for one in gate(job, asked).requirements] == ["pass", "inconclusive", "fail", "inconclusive"]
    assert not gate(job, GateQuery(confidence=0.99))


@pytest.mark.parametrize(
    ("noise", "norm", "radius"), [("laplace", "l1", 0.25), ("cube", "l1", 0.25), ("gaussian", "linf", 0.25 / 2**0.5)]
)
def test_other_noise_and_norms(noise, norm, radius):
    """For this model each of these radii needs the vote rate of an input that is 0.25 from the boundary."""
    for threshold, verdict in ((0.6, "pass"), (0.8, "fail")):
        outcome = gated(threshold, noise=noise, norm=norm, radius=radius)
        assert outcome.result.verdict == verdict
        assert verify(outcome.saved()).verified


def test_the_denoiser_is_part_of_what_is_gated():
    shifting = toys.linear(np.eye(2), [2.0, 0.0])
    outcome = smoothcert.gate(
        halves.model(), *halves.by_class(), denoiser=shifting, min_accuracy=0.6, **halves.SETTINGS
    )
    assert outcome.result.verdict == "fail"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"radius": 2.0}, "radii up to 1.18"),
        ({"max_draws": 3}, "one input can take"),
        ({"model_sha256": "0" * 64}, "not the one named"),
        ({"n": 1000}, "no such field"),
        ({"min_accuracy": 60}, "less than or equal to 1"),
        ({"y": None}, "needs a dataset with labels"),
    ],
)
def test_what_cannot_be_gated_is_refused(fields, words):
    x, y = halves.by_class(100)
    with pytest.raises(InputError, match=words):
        smoothcert.gate(halves.model(), x, **{"y": y, "min_accuracy": 0.5} | halves.SETTINGS | fields)


def test_a_dry_run_is_no_pass():
    outcome = gated(0.1, dry_run=True)
    assert not outcome
    assert not gate(outcome.saved(), GateQuery())


def edited(change, **fields):
    document = gated(**fields).saved().model_dump(mode="json")
    change(document, document["result"], document["rows"])
    return SavedJob.model_validate(document)


def swap_first_and_last(document, result, rows):
    rows[0], rows[-1] = rows[-1], rows[0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda document, result, rows: result.update(verdict="pass"), "verdict is 'pass'"),
        (lambda document, result, rows: result.update(lower_bound=0.85), "lower_bound is"),
        (lambda document, result, rows: result.update(ended="draws"), "ended is"),
        (lambda document, result, rows: result["provenance"]["request"].update(radius=0.5), "the radius needs"),
        (lambda document, result, rows: result["provenance"]["request"].update(confidence=0.999), "risks add up"),
        (lambda document, result, rows: result["provenance"]["request"].update(seed=1), "random order"),
        (lambda document, result, rows: result["schedule"].update(inputs=10**9), "cannot select"),
        (lambda document, result, rows: result["schedule"].update(inputs=20), "a recount comes after"),
        (lambda document, result, rows: result["engine"].update(grid_step=None), "grid"),
        (lambda document, result, rows: result["preflight"].update(sample=None), "fair sample"),
        (lambda document, result, rows: document.update(rows=[row for row in rows if row["votes"]]), "random order"),
        (lambda document, result, rows: document.update(rows=[]), "no rows"),
        (lambda document, result, rows: rows[3].update(draws=1, votes=1), "does not stop"),
        (lambda document, result, rows: rows[3].update(label=7), "classes are 0 to 1"),
        (swap_first_and_last, "random order"),
    ],
)
def test_an_edited_result_is_neither_verified_nor_passed_nor_reported(change, words):
    job = edited(change, min_accuracy=0.8)
    assert words in " ".join(verify(job).problems)
    assert not gate(job, GateQuery(radius=job.request.radius, min_accuracy=0))
    with pytest.raises(InputError):
        build([job])


def test_rows_do_not_depend_on_tasks_or_turns(monkeypatch):
    whole = gated(0.7, inputs=200)
    monkeypatch.setattr(gate_run, "_TASK_SECONDS", 1e-9)
    monkeypatch.setattr(gate_run, "_MOST_TASKS", 3)
    things = {"m": from_module(halves.model()), "d": from_arrays(*halves.by_class(200))}
    fields = {"kind": "gate", "model": "m", "dataset": "d", "min_accuracy": 0.7, **halves.SETTINGS}
    result, rows, turns = run_in_shortest_turns(fields, things)
    assert (rows, result.lower_bound, result.draws) == (whole.rows, whole.result.lower_bound, whole.result.draws)
    assert turns > 50


def test_workers_share_it_and_it_survives_their_kills(tmp_path):
    data, fields = halves.by_class(700), {"min_accuracy": 0.62, "sigma": 0.25, "radius": 0.55, "seed": 0}
    alone = smoothcert.gate(halves.model(), *data, **fields)
    with running_cluster(tmp_path, lease_seconds=2) as cluster:
        store, command = cluster.store, ("smoothcert.cli.main", "worker", "--threads", "1")
        first, _ = cluster.workers(2, *command)
        model = store.models.add(OWNER, ModelOptions(), save(halves.model().state_dict())).id
        dataset = store.datasets.add(OWNER, DatasetOptions(), halfplane.data_bytes(*data)).id
        id = cluster.submit(type(alone.request)(model=model, dataset=dataset, **fields))
        eventually(lambda: cluster.job(id).progress.done > 30)
        first.signal(signal.SIGKILL)
        eventually(lambda: cluster.job(id).progress.done > 150)
        assert not cluster.job(id).ended
        cluster.kill_redis()
        result = cluster.ended(id).result
        assert cluster.rows(id) == alone.rows
        assert (result.verdict, result.upper_bound) == (alone.result.verdict, alone.result.upper_bound)
