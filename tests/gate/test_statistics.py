"""The gate's and the comparison's error rates."""

import functools

import numpy as np
import pytest
from scipy import stats

from smoothcert.theory.gate import decide, inputs_to_settle
from smoothcert.theory.paired import adjusted_p_values, mean_difference, share_difference


@functools.cache
def verdicts(inputs, **terms):
    return np.array([decide(certified=count, inputs=inputs, **terms).verdict for count in range(inputs + 1)])


@pytest.mark.parametrize("alpha", [0.001, 0.1])
@pytest.mark.parametrize("confidence", [0.8, 0.95, 0.999])
@pytest.mark.parametrize(("inputs", "threshold"), [(20, 0.5), (500, 0.05), (500, 0.6), (2000, 0.85)])
def test_a_model_just_under_the_threshold_passes_no_more_than_allowed(inputs, threshold, confidence, alpha):
    # The worst case: every robust input is certified, and each other one gets a false certificate at the rate alpha.
    rng, trials = np.random.default_rng(0), 200_000
    robust = rng.binomial(inputs, threshold - 1e-9, trials)
    certified = robust + rng.binomial(inputs - robust, alpha)
    verdict = verdicts(inputs, min_accuracy=threshold, alpha=alpha, confidence=confidence)
    assert np.mean(verdict[certified] == "pass") <= 1 - confidence
    assert stats.binom.pmf(np.flatnonzero(verdict == "fail"), inputs, threshold).sum() <= 1 - confidence


def test_the_gate_is_not_needlessly_strict():
    verdict = verdicts(500, min_accuracy=0.6, alpha=0.001, confidence=0.95)
    assert stats.binom.pmf(np.flatnonzero(verdict == "pass"), 500, 0.6).sum() > 0.035
    assert stats.binom.pmf(np.flatnonzero(verdict == "pass"), 500, 0.68).sum() > 0.95


@pytest.mark.parametrize(("threshold", "verdict"), [(0.56, "pass"), (0.57, "inconclusive"), (0.64, "fail")])
def test_the_documented_example(threshold, verdict):
    assert decide(certified=300, inputs=500, min_accuracy=threshold, alpha=0.001, confidence=0.95).verdict == verdict


@pytest.mark.parametrize(
    ("share", "threshold", "verdict"), [(0.6, 0.58, "pass"), (0.6, 0.62, "fail"), (0, 0.01, "fail"), (1, 0.99, "pass")]
)
def test_the_inputs_needed_settle_it_and_far_fewer_do_not(share, threshold, verdict):
    terms = {"min_accuracy": threshold, "alpha": 0.001, "confidence": 0.95}
    needed = inputs_to_settle(share=share, **terms)
    for inputs, expected in [(needed, verdict), (int(0.85 * needed), "inconclusive")]:
        assert decide(certified=round(share * inputs), inputs=inputs, **terms).verdict == expected


@pytest.mark.parametrize(("share", "threshold"), [(0.6, 0.6), (0.6005, 0.6), (1, 1)])
def test_no_number_of_inputs_settles_a_share_within_alpha_of_the_threshold(share, threshold):
    assert inputs_to_settle(share=share, min_accuracy=threshold, alpha=0.001, confidence=0.95) is None


@pytest.mark.parametrize(("inputs", "first", "second"), [(20, 0.1, 0.3), (500, 0.002, 0.02), (500, 0.1, 0.1)])
def test_the_interval_for_a_difference_covers_it(inputs, first, second):
    counts = np.random.default_rng(0).multinomial(inputs, [first, second, 1 - first - second], 4000)
    intervals = [share_difference(only_first=a, only_second=b, inputs=inputs, confidence=0.95) for a, b, _ in counts]
    assert 0.93 < np.mean([low <= second - first <= high for low, high in intervals]) < 0.99


def test_p_values_are_exact_and_corrected():
    pairs = [(8, 20), (5, 5), (0, 0), (12, 1)]
    small, smaller = stats.binomtest(8, 28).pvalue, stats.binomtest(1, 13).pvalue
    assert adjusted_p_values(pairs) == pytest.approx([3 * small, 1, 1, 4 * smaller])


def test_the_interval_for_a_mean_is_students():
    values = np.random.default_rng(0).normal(size=12)
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.9)
    assert mean_difference(values, confidence=0.9) == pytest.approx(tuple(expected))
    assert mean_difference([1.0], confidence=0.9) is None
