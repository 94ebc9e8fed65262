"""What ceilings and diagnoses say is true, on a linear classifier whose vote rates are known."""

import numpy as np
import pytest
from scipy import stats

import smoothcert
from smoothcert.jobs.certify.schema import CertifyRequest, CertifyRow
from smoothcert.report.compose import build
from smoothcert.report.diagnosis import diagnose
from smoothcert.theory.confidence import top_rate_upper_bound
from tests.support import toys

SIGMA = 0.25


def run(kind, distances, **fields):
    x = np.array([[distance, 0] for distance in distances], np.float32)
    files = {"m": toys.linear([[0, 0], [1, 0]]), "d": (x, np.ones(len(x), int))}
    return smoothcert.run({"kind": kind, "model": "m", "dataset": "d", "seed": 0} | fields, files)


def test_p_upper_covers_the_top_class_when_selection_picks_the_other():
    distance = SIGMA * stats.norm.ppf(0.55)
    rows = run("smoothing_bound", [distance] * 200, sigma=SIGMA, n=4000, r_x=False).rows
    assert sum(row.candidate == 0 for row in rows) > 15
    # At alpha = 0.001, three or more misses in 200 have a probability of about 0.001.
    assert sum(row.p_upper < 0.55 for row in rows) <= 2
    assert sum(row.at_p_upper.ceilings.halfspace < distance for row in rows) <= 2
    assert max(row.p_upper for row in rows) < 0.62


@pytest.mark.parametrize(
    ("chosen", "top"), [(0.55, 0.55), (0.45, 0.55), (0.5, 0.5), (0.1, 0.9), (0.2, 0.7), (0.4, 0.4)]
)
def test_the_top_rate_is_missed_with_probability_at_most_alpha(chosen, top):
    votes = np.arange(301)
    missed = top_rate_upper_bound(votes=votes, draws=300, alpha=0.05) < top
    assert stats.binom.pmf(votes[missed], 300, chosen).sum() <= 0.05


def test_no_ceiling_is_shown_at_the_rate_of_a_requested_radius():
    sweep = run("sweep", [2], sigmas=[SIGMA], n=2000, radii=[0.1])
    (row,), (level,) = sweep.rows, sweep.result.levels
    assert row.radius == level.mean.certificate == 0.1
    assert {value for _, value in (*row.at_p_lower.ceilings, *level.mean.gap)} == {None}
    assert "requested radii" in row.at_p_lower.reasons["halfspace"]
    for job in (sweep, run("certify", [2], sigma=SIGMA, n=2000, radii=[0.1])):
        assert "ceiling" not in build([job.saved()]).claims

    (row,) = run("sweep", [2], sigmas=[SIGMA], n=2000, radii=[0.1], stopping="fixed").rows
    assert row.at_p_lower.ceilings.halfspace == pytest.approx(SIGMA * stats.norm.ppf(0.001 ** (1 / 2000)), rel=1e-3)


@pytest.mark.parametrize("votes", [300, 485, 490, 493, 494, 499, 500])
def test_the_cause_is_whichever_would_gain_more_of_unlimited_draws_and_a_perfect_model(votes):
    request = CertifyRequest(model="m", dataset="d", sigma=1, n=500, stopping="fixed")
    radius = stats.norm.ppf(stats.beta.ppf(0.001, votes, 501 - votes))
    row = CertifyRow.model_construct(label=1, prediction=1, candidate=1, votes=votes, draws=500, radius=radius)
    unlimited, perfect = stats.norm.ppf([votes / 500, 0.001 ** (1 / 500)])
    diagnosis = diagnose(request, 2, [row])
    assert diagnosis.limited_by == ("draws" if unlimited > perfect else "model")
    if votes == 485:
        assert "about 1.542, and unlimited draws 1.88." in diagnosis.explanation[0]
