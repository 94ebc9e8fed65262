"""Whole jobs with guided draws, on a linear classifier, whose true radii are known."""

import numpy as np
import pytest
import torch
from torch import nn

import smoothcert
from smoothcert.api.replaying import replay
from smoothcert.datasets.arrays import from_arrays
from smoothcert.engine.steering import Steering
from smoothcert.jobs import guiding
from smoothcert.models.load import LoadOptions, from_module
from smoothcert.results.verify import verify
from smoothcert.results.verify.findings import Checks
from smoothcert.theory.noise.gaussian import Gaussian
from smoothcert.theory.stopping import Look
from tests.support.turns import run_in_shortest_turns

SIZE, SIGMA = 256, 0.5
NORMAL = nn.functional.normalize(torch.randn(SIZE, generator=torch.Generator().manual_seed(0)), dim=0)
DISTANCES = np.array([0.3, 0.9, 1.1, 1.93, 2.2, 9])
X, Y = (SIGMA * DISTANCES[:, None] * NORMAL.numpy()).astype(np.float32), np.ones(len(DISTANCES), int)
RADII = [0, 0, SIGMA, SIGMA, 2 * SIGMA, 2 * SIGMA]
SETTINGS = {"sigma": SIGMA, "radii": [SIGMA, 2 * SIGMA], "n": 20_000, "seed": 4}


class Halfspace(nn.Module):
    """`slope` changes its gradient, and leaves its values as they are."""

    def __init__(self, slope=1.0):
        super().__init__()
        self.slope = slope
        self.register_buffer("normal", NORMAL)

    def forward(self, x):
        margin = (x * self.normal).sum(1)
        margin = margin.detach() + self.slope * (margin - margin.detach())
        return torch.stack([-margin, margin], 1)


class Undifferentiable(Halfspace):
    def forward(self, x):
        return super().forward(x.detach())


@pytest.fixture(scope="module", autouse=True)
def _even_cheap_models():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(guiding, "_FEWEST_OPERATIONS", 0)
        yield


def certify(model, **options):
    return smoothcert.certify(model.eval(), X, Y, device="cpu", **SETTINGS | options)


@pytest.fixture(scope="module")
def guided():
    return certify(Halfspace())


@pytest.fixture(scope="module")
def blind():
    return certify(Halfspace(), guided=False)


def test_the_true_radii_come_from_fewer_draws(guided, blind):
    assert [row.radius for row in guided.rows] == [row.radius for row in blind.rows] == RADII
    assert [bool(row.strata) for row in guided.rows] == [False, True, True, True, True, False]
    assert not any(row.strata or row.guide_draws for row in blind.rows)
    assert guided.result.draws < blind.result.draws
    assert guided.result.draws == sum(
        row.selection_draws + row.draws + (128 + sum(row.strata.run) if row.strata else 0) for row in guided.rows
    )


def test_a_softmax_hides_no_guide(guided):
    rows = certify(nn.Sequential(Halfspace(), nn.Softmax(1))).rows
    assert [row.strata for row in rows] == [row.strata for row in guided.rows]


@pytest.mark.parametrize("model", [Halfspace(-1.0), Halfspace(0.0), Undifferentiable()])
def test_gradients_that_mislead_or_fail_leave_the_draws_blind(model, blind):
    assert [row.model_copy(update={"guide_draws": 0}) for row in certify(model).rows] == list(blind.rows)


def test_a_guide_that_points_the_wrong_way_certifies_nothing_false(monkeypatch):
    monkeypatch.setattr(guiding, "_LEAST_CORRELATION", -1)
    rows = certify(Halfspace(-1.0)).rows
    assert sum(bool(row.strata) for row in rows) == 4
    assert all(row.radius <= true for row, true in zip(rows, RADII, strict=True))


def test_cheap_models_and_scaled_features_stay_blind(monkeypatch):
    assert certify(Halfspace(), feature_scale=[1.0] * SIZE).result.stopping.wagers is None
    monkeypatch.setattr(guiding, "_FEWEST_OPERATIONS", 2e6)
    assert not any(row.guide_draws for row in certify(Halfspace()).rows)


def test_rows_do_not_depend_on_turns_or_workers(guided):
    things = {"model": from_module(Halfspace().eval(), LoadOptions()), "dataset": from_arrays(X, Y)}
    _, rows, turns = run_in_shortest_turns(
        {"kind": "certify", "model": "model", "dataset": "dataset"} | SETTINGS, things
    )
    assert turns > 14
    assert rows == list(guided.rows)


def changed(outcome, place, **changes):
    """With other fields in one row, or in its `strata`."""
    job = outcome.saved()
    rows, strata = (
        list(job.rows),
        {name: changes.pop(name) for name in ("proposed", "run", "missed") if name in changes},
    )
    rows[place] = rows[place].model_copy(update={"strata": rows[place].strata.model_copy(update=strata)} | changes)
    return job.model_copy(update={"rows": rows})


def replayed(job):
    replay(job, {"model": Halfspace().eval(), "dataset": (X, Y)}, len(X), checks := Checks(), device="cpu")
    return checks.problems


def test_a_guided_result_verifies_and_replays(guided):
    assert verify(guided.saved()).problems == replayed(guided.saved()) == []


def test_verify_finds_changed_counts_and_claims(guided):
    failed, passed = guided.rows[1].strata, guided.rows[2].strata
    for place, changes, problem in [
        (1, {"radius": SIGMA}, "radius"),
        (2, {"strata": None}, "radius"),
        (2, {"missed": [min(few + 20, some) for few, some in zip(passed.missed, passed.run, strict=True)]}, "radius"),
        (1, {"missed": [-1, *failed.missed[1:]]}, "impossible"),
        (1, {"missed": failed.missed[1:]}, "impossible"),
        (1, {"proposed": [0] * len(failed.run)}, "impossible"),
        (1, {"run": [20_000] * len(failed.run), "proposed": [10**6] * len(failed.run)}, "impossible"),
        (1, {"proposed": [10**400, *failed.proposed[1:]]}, "impossible"),
        (1, {"draws": guided.rows[1].draws + 1}, "does not stop"),
    ]:
        assert problem in verify(changed(guided, place, **changes)).problems[0]


def test_a_replay_finds_counts_that_were_made_up(guided):
    counts = guided.rows[2].strata
    more_passed_over = changed(guided, 2, proposed=[counts.proposed[0] + 1, *counts.proposed[1:]])
    assert verify(more_passed_over).problems == []
    assert "not those that the seed gives" in replayed(more_passed_over)[0]
    fewer_misses = changed(guided, 2, missed=[few * 9 // 10 for few in counts.missed])
    assert verify(fewer_misses).problems == []
    assert "strata.missed" in replayed(fewer_misses)[0]


def elsewhere(job):
    engine = job.result.engine.model_copy(update={"device": "A GPU"})
    return job.model_copy(update={"result": job.result.model_copy(update={"engine": engine})})


def claims_of(outcome):
    return outcome.result.stopping.claims(outcome.saved().request, Gaussian(SIGMA, SIZE))


@pytest.mark.parametrize("place", [lambda job: job, elsewhere])
def test_a_replay_finds_misses_that_were_moved_between_strata(guided, place):
    row = guided.rows[2]
    chances = claims_of(guided).wager_at(Look(row.draws, row.votes)).run_chances
    missed = list(row.strata.missed)
    source = int(np.argmax(missed))
    missed[source], missed[0] = 0, missed[0] + round(missed[source] * chances[0] / chances[source])
    assert "strata.missed" in replayed(place(changed(guided, 2, missed=missed)))[0]


def test_a_replay_lets_a_vote_turn_but_not_enough_of_them_to_win_a_lost_bet(guided, monkeypatch):
    row, counted = guided.rows[4], Steering.counted

    def with_more_misses(extra):
        def turned(*given):
            found = counted(*given)
            return found._replace(missed=tuple(np.minimum(np.add(found.missed, extra), found.run).tolist()))

        monkeypatch.setattr(Steering, "counted", turned)
        return [problem for problem in replayed(guided.saved()) if problem.startswith(f"Row {row.index}:")]

    assert with_more_misses(np.eye(len(row.strata.run), dtype=int)[np.argmax(row.strata.missed)]) == []
    assert "strata.missed" in with_more_misses(1)[0]


def test_a_replay_lets_no_few_misses_vanish_from_a_nearly_unanimous_row():
    x = (SIGMA * 3.6 * NORMAL.numpy())[None]
    job = smoothcert.certify(Halfspace().eval(), x, sigma=SIGMA, n=40_000, stopping="fixed", seed=4).saved()
    row = job.rows[0]
    assert 2 <= row.draws - row.votes <= 12
    for more, faults in [(1, 0), (2, 1)]:
        edited = job.model_copy(update={"rows": [row.model_copy(update={"votes": row.votes + more})]})
        replay(edited, {"model": Halfspace().eval(), "dataset": x}, 1, checks := Checks())
        assert len(checks.problems) == faults


def test_on_another_device_a_replay_tests_the_rate_of_misses(guided):
    missed = guided.rows[2].strata.missed
    assert replayed(elsewhere(changed(guided, 2, missed=[few * 9 // 10 for few in missed]))) == []
    assert "strata.missed" in replayed(elsewhere(changed(guided, 2, missed=[few // 4 for few in missed])))[0]


def test_a_result_that_is_older_than_guided_draws_repeats_blindly(blind):
    fields = blind.saved().model_dump(mode="json")
    del fields["result"]["provenance"]["request"]["guided"]
    again = smoothcert.repeat(
        type(blind.saved()).model_validate(fields), {"model": Halfspace().eval(), "dataset": (X, Y)}
    )
    assert again.rows == blind.rows
