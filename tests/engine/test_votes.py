import json
from dataclasses import asdict

import numpy as np
import pytest
import torch
from scipy import stats

from smoothcert.engine import votes
from smoothcert.engine.noisy import Span
from smoothcert.engine.sampler import Certifying, Tally, sample
from smoothcert.engine.streams import Phase, Streams
from smoothcert.engine.votes import Voter
from smoothcert.errors import InputError
from smoothcert.theory.noise import make_noise
from smoothcert.theory.stopping import make_rule

SHAPE = (3, 4, 5)
NOISE = make_noise("gaussian", sigma=0.5, dimension=60)


def threshold(x):
    """Class 1 where one pixel is positive, so that its value is the distance to the boundary."""
    return torch.stack([-x[:, 1, 2, 3], x[:, 1, 2, 3]], 1)


def at(distance):
    x = torch.full(SHAPE, -5.0)
    x[1, 2, 3] = distance
    return x


def voter(device, classify=threshold, batch=64):
    return Voter(classify, SHAPE, 2, Streams(NOISE, 11, device), batch)


def spans(n=1000):
    return [Span(at(distance), Phase.ESTIMATE, i, 0, n) for i, distance in enumerate([0.1, -0.4, 1.0, 0.1])]


def test_vote_rates_are_the_true_ones_and_copies_differ(device):
    counts = voter(device, batch=1024).count(spans(20_000))
    assert counts.sum(1).tolist() == [20_000] * 4
    for count, distance in zip(counts[:, 1].tolist(), [0.1, -0.4, 1.0, 0.1], strict=True):
        assert stats.binomtest(count, 20_000, stats.norm.cdf(distance / 0.5)).pvalue > 1e-3
    assert counts[0, 1] != counts[3, 1]


def test_counts_do_not_depend_on_batches_mates_or_lanes(device, monkeypatch):
    expected = np.concatenate([voter(device).count([span]) for span in spans()])
    threads = torch.get_num_threads()
    try:
        for lanes, batch in [(1, 37), (2, 256), (3, 5000)]:
            torch.set_num_threads(lanes)
            assert np.array_equal(voter(device, batch=batch).count(spans()), expected)
            assert torch.get_num_threads() == lanes
    finally:
        torch.set_num_threads(threads)
    monkeypatch.setattr(votes, "MOST_HELD", 700)
    assert np.array_equal(voter(device).count(spans()), expected)


def test_running_out_of_memory_shrinks_the_batch_and_keeps_the_counts(device):
    def hungry(x):
        if len(x) > 100:
            if device.type == "cuda":
                torch.empty(2**42, device=device)
            raise torch.OutOfMemoryError
        return threshold(x)

    shrinking = voter(device, hungry, batch=512)
    assert np.array_equal(shrinking.count(spans()), voter(device).count(spans()))
    assert shrinking.batch == 64


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_one_broken_logit_in_thousands_is_no_vote_for_class_0(device, value):
    def rarely_broken(x):
        logits = threshold(x)
        logits[:, 1] = torch.where(logits[:, 1] > 2.5, value, logits[:, 1])
        return logits

    with pytest.raises(InputError, match="NaN or infinite logits on a noisy copy of input 2"):
        voter(device, rarely_broken).count(spans(3000))


def test_a_one_logit_head_is_refused(device):
    with pytest.raises(InputError, match="one logit"):
        Voter(threshold, SHAPE, 1, Streams(NOISE, 0, device), 8)


@pytest.mark.parametrize(("stopping", "radii"), [("fixed", None), ("adaptive", None), ("adaptive", (0.25, 0.5))])
def test_a_row_is_the_same_alone_among_others_and_across_pauses(device, stopping, radii):
    rule = make_rule(NOISE, norm="l2", n=2000, n0=100, alpha=0.001, stopping=stopping, radii=radii, tolerance=None)
    distances = [0.01, 0.3, -0.5, 0.55, 2.0]

    def run(tallies, **options):
        return sample(tallies, Certifying(rule), voter(device), inputs=lambda i: at(distances[i]), **options)

    alone = [Tally(i, 1, [0, 0]) for i in range(5)]
    for tally in alone:
        run([tally], round_draws=10**6, pause=lambda: False)

    finished, waiting = {}, [Tally(i, 1, [0, 0]) for i in range(5)]
    while waiting:
        finished |= {tally.input: tally for tally in waiting}
        paused = run(waiting, round_draws=300, pause=lambda: True)
        waiting = [Tally(**json.loads(json.dumps(asdict(tally)))) for tally in paused]
    assert json.dumps([asdict(tally) for tally in alone]) == json.dumps([asdict(finished[i]) for i in range(5)])


def test_the_draws_that_choose_the_class_never_count_for_it(device):
    seen = []

    def recording(x):
        seen.append(x.flatten(1).cpu())
        return threshold(x)

    rule = make_rule(NOISE, norm="l2", n=300, n0=100, alpha=0.001, stopping="fixed", radii=None, tolerance=None)
    tally = Tally(0, None, [0, 0])
    sample([tally], Certifying(rule), voter(device, recording), inputs=lambda _: at(9), round_draws=128, pause=bool)
    assert (tally.counts, tally.votes, tally.draws) == ([0, 100], 300, 300)
    assert len(torch.unique(torch.cat(seen), dim=0)) == 400
