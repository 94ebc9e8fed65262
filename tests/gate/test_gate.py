"""The gate and the comparison, on real jobs."""

import numpy as np
import pytest
from scipy import stats

import smoothcert
from smoothcert.errors import InputError
from smoothcert.results.compare import compare
from smoothcert.results.gate import gate
from smoothcert.schemas.gate import CompareQuery, GateQuery
from tests.support.certified import DISTANCES, inputs, linear, saved


def ask(job, radius=0.5, min_accuracy=0.0):
    return gate(job, GateQuery(radius=radius, min_accuracy=min_accuracy))


@pytest.mark.parametrize("options", [{}, {"radii": (0.5,)}, {"stopping": "fixed"}])
def test_the_three_verdicts(options):
    job = saved(**options)
    answers = [ask(job, min_accuracy=threshold) for threshold in (0.4, 0.55, 0.75)]
    assert [answer.verdict for answer in answers] == ["pass", "inconclusive", "fail"]
    assert [answer.inputs_needed is not None for answer in answers] == [False, True, False]
    count = answers[0].certified
    assert np.sum(DISTANCES > 0.65) <= count <= np.sum(DISTANCES > 0.5)
    assert answers[0].lower_bound == pytest.approx(stats.beta.ppf(0.05, count, 101 - count) - 0.001)


@pytest.mark.parametrize(
    ("options", "radius", "words"),
    [
        ({"radii": (0.5,)}, 0.25, "only the radii 0.0, 0.5"),
        ({"radii": (0.5,), "stopping": "fixed"}, 0.25, "only the radii"),
        ({}, 1.5, "larger n"),
        ({"labels": False}, 0.5, "no labels"),
        ({"dry_run": True}, 0.5, "dry run"),
    ],
)
def test_a_job_that_does_not_answer_the_question_passes_no_threshold(options, radius, words):
    answer = ask(saved(**options), radius)
    assert (answer.verdict, answer.lower_bound) == ("inconclusive", None)
    assert words in answer.reason


def test_radius_zero_is_always_decided_and_wrong_classes_do_not_count():
    assert 75 <= ask(saved(radii=(0.5,)), 0).certified <= np.sum(DISTANCES > 0)


def test_other_kinds_and_missing_rows_do_not_pass():
    with pytest.raises(InputError, match="predict job holds no certificates"):
        ask(saved("predict"))
    answer = ask(saved().model_copy(update={"rows": saved().rows[50:]}))
    assert (answer.verdict, "changed or damaged" in answer.reason) == ("inconclusive", True)


def test_pairing_finds_a_gain_that_separate_intervals_would_miss():
    comparison = compare(saved(), saved(offset=0.25), CompareQuery(radii=[0.5]))
    (point,) = comparison.certified_accuracy
    assert (point.better, point.only_first) == ("second", 0)
    assert 0 < point.low < 0.1 < point.high
    assert ask(saved(offset=0.25)).lower_bound < ask(saved()).upper_bound
    assert comparison.average_radius.difference == pytest.approx(
        saved(offset=0.25).result.average_radius - saved().result.average_radius
    )
    assert compare(saved(offset=0.25), saved(), CompareQuery(radii=[0.5])).certified_accuracy[0].better == "first"


def test_another_seed_is_no_better():
    points = compare(saved(), saved(seed=1), CompareQuery()).certified_accuracy
    assert [point.better for point in points] == [None] * len(saved().result.certified_accuracy)


def test_only_what_both_jobs_decided_is_compared():
    comparison = compare(saved(count=60), saved(radii=(0.5,)), CompareQuery())
    assert (comparison.inputs, comparison.average_radius) == (60, None)
    assert [point.radius for point in comparison.certified_accuracy] == [0, 0.5]
    with pytest.raises(InputError, match=r"0\.25 was not decided"):
        compare(saved(), saved(radii=(0.5,)), CompareQuery(radii=[0.25]))


def test_without_labels_only_the_average_radius_is_compared():
    comparison = compare(saved(labels=False), saved(labels=False, offset=0.25), CompareQuery())
    assert comparison.certified_accuracy is None
    assert comparison.average_radius.first == pytest.approx(saved(labels=False).result.average_radius)


def test_jobs_that_cannot_be_paired_are_refused():
    x, y = inputs()
    other = smoothcert.certify(linear(), x + 0.1, y, sigma=0.5, n=100).saved()
    with pytest.raises(InputError, match="different datasets"):
        compare(saved(), other, CompareQuery())
    with pytest.raises(InputError, match="in l2, and the second's in linf"):
        compare(saved(), saved(norm="linf"), CompareQuery())
