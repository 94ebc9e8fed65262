"""Guided draws are the job's noise, thinned by chances that are known."""

import json
from dataclasses import asdict, dataclass

import numpy as np
import pytest
import torch
from pydantic import TypeAdapter
from scipy import stats

from smoothcert.engine import votes
from smoothcert.engine.noisy import Span
from smoothcert.engine.sampler import Certifying, Tally, sample
from smoothcert.engine.steering import steer, unit_direction
from smoothcert.engine.streams import Phase, Streams
from smoothcert.engine.votes import Voter
from smoothcert.errors import InputError
from smoothcert.theory.noise import make_noise
from smoothcert.theory.stopping import make_rule

SIZE, SIGMA = 256, 0.5
NOISE = make_noise("gaussian", sigma=SIGMA, dimension=SIZE)
EDGES, CHANCES = (-0.5, 1.0), (0.125, 0.25, 1.0)
NORMAL = unit_direction(torch.randn(SIZE, generator=torch.Generator().manual_seed(0)))
ACROSS = unit_direction(torch.ones(SIZE) - NORMAL.sum() * NORMAL)


def halfspace(x):
    """Class 1 on the side that NORMAL points to."""
    margin = x @ NORMAL.to(x)
    return torch.stack([-margin, margin], 1)


def at(distance):
    return (distance * SIGMA * NORMAL).float()


def steered(streams, direction, draws, after=0):
    return steer(streams, 3, direction, draws, edges=EDGES, run_chances=CHANCES, after=after)


def test_a_direction_has_length_1_to_the_last_bits_or_is_none():
    for scale in (1e-38, 1.0, 1e37):
        assert abs(float(unit_direction(scale * torch.rand(150_000)).square().sum()) - 1) < 1e-14
    for slope in (0.0, torch.inf, torch.nan):
        assert unit_direction(torch.full((4,), slope)) is None


def test_proposals_are_gaussian_and_run_at_their_chances(device):
    steering = steered(Streams(NOISE, 1, device), NORMAL, range(30_000))
    lengths, strata = steering.lengths.cpu().numpy() / SIGMA, steering.strata.cpu().numpy()
    limits = [-np.inf, *EDGES, np.inf]
    assert stats.chisquare(steering.proposed, np.diff(stats.norm.cdf(limits)) * steering.proposed.sum()).pvalue > 1e-3
    for stratum, chance in enumerate(CHANCES):
        own = lengths[strata == stratum]
        assert stats.binomtest(len(own), steering.proposed[stratum], chance).pvalue > 1e-3
        assert stats.kstest(own, stats.truncnorm(*limits[stratum : stratum + 2]).cdf).pvalue > 1e-3


def test_the_noise_is_set_along_the_guide_and_untouched_across_it(device):
    streams, x = Streams(NOISE, 1, device), torch.zeros(SIZE, device=device)
    along = steered(streams, NORMAL, range(500)).along(0, 500)
    blind, guided = torch.empty(2, 500, SIZE, device=device)
    streams.add(x, (Phase.ESTIMATE, 3), 0, out=blind)
    streams.add(x, (Phase.ESTIMATE, 3), 0, out=guided, along=along)
    moved = (guided - blind).double()
    assert (guided.double() @ along.direction - along.lengths).abs().max() < 2 * streams.step
    assert (moved - torch.outer(moved @ along.direction, along.direction)).abs().max() < 2 * streams.step
    assert not (guided / streams.step % 1).any()


@pytest.mark.parametrize("direction", [-NORMAL, NORMAL, ACROSS, torch.eye(SIZE).double()[0]])
def test_weighted_misses_give_the_true_rate_for_any_guide(device, direction):
    voter = Voter(halfspace, (SIZE,), 2, Streams(NOISE, 2, device), 1024)
    steering = steered(voter.streams, direction, range(20_000))
    counts = steering.counted(voter.count([Span(at(1), Phase.ESTIMATE, 3, 0, 20_000, steering=steering)]), 1)
    weights = 1 / np.array(CHANCES) / sum(counts.proposed)
    assert abs(weights @ counts.missed - stats.norm.sf(1)) < 3.5 * np.sqrt(weights**2 @ counts.missed)


def test_counts_do_not_depend_on_cuts_or_batch_mates(device, monkeypatch):
    voter = Voter(halfspace, (SIZE,), 2, Streams(NOISE, 2, device), 64)

    def counted(cuts):
        counts = None
        for draws in map(range, cuts, cuts[1:]):
            steering = steered(voter.streams, -NORMAL, draws, sum(counts.proposed) if counts else 0)
            blind = Span(at(9), Phase.ESTIMATE, 0, 0, 5)
            found = voter.count([blind, Span(at(0.5), Phase.ESTIMATE, 3, draws.start, draws.stop, (), steering), blind])
            assert found[[0, -1]].tolist() == [[0, 5]] * 2
            counts = steering.counted(found[1:-1], 1, counts)
        return counts

    whole = counted([70, 4000])
    monkeypatch.setattr(votes, "MOST_HELD", 700)
    assert counted([70, 71, 100, 1777, 4000]) == whole


def test_a_score_that_is_not_finite_names_its_input(device):
    voter = Voter(lambda x: halfspace(x).div(9).acos(), (SIZE,), 2, Streams(NOISE, 2, device), 64)
    first = Span(at(0), Phase.ESTIMATE, 3, 0, 50, steering=steered(voter.streams, NORMAL, range(50)))
    with pytest.raises(InputError, match="input 7"):
        voter.count([first, Span(at(99), Phase.ESTIMATE, 7, 0, 5), Span(at(0), Phase.ESTIMATE, 8, 0, 5)])


@dataclass
class Given:
    """One guide for every input."""

    along: torch.Tensor
    worthwhile: bool = True

    def search(self, input, candidate):
        return 128, self.worthwhile

    def direction(self, input, candidate):
        return self.along


DISTANCES = [0.3, 0.88, 1.12, 9]


def sampled(device, guides, tallies=None, **options):
    settings = {"norm": "l2", "n": 20_000, "n0": 100, "alpha": 0.001, "stopping": "adaptive", "tolerance": None}
    procedure = Certifying(make_rule(NOISE, **settings, radii=(SIGMA,), guided=True), guides)
    tallies = tallies or [Tally(input, 1, [0, 0]) for input in range(len(DISTANCES))]
    voter, options = Voter(halfspace, (SIZE,), 2, Streams(NOISE, 5, device), 256), {"pause": bool} | options
    waiting = sample(tallies, procedure, voter, inputs=lambda i: at(DISTANCES[i]), **{"round_draws": 10**6} | options)
    return procedure, tallies, waiting


def test_a_guided_row_is_the_same_across_pauses_and_easy_inputs_pay_nothing(device):
    procedure, whole, _ = sampled(device, Given(-NORMAL))
    assert [procedure.verdict(tally).radius for tally in whole] == [0, 0, SIGMA, SIGMA]
    assert [(tally.guide_draws, bool(tally.guided)) for tally in whole] == [(0, False), *[(128, True)] * 2, (0, False)]
    ended, waiting = {}, None
    while waiting != []:
        _, tallies, paused = sampled(device, Given(-NORMAL), waiting, round_draws=100, pause=lambda: True)
        ended |= {tally.input: tally for tally in tallies}
        waiting = TypeAdapter(list[Tally]).validate_json(json.dumps([asdict(tally) for tally in paused]))
    assert [ended[input] for input in range(len(DISTANCES))] == whole


def test_an_input_without_a_worthwhile_guide_goes_on_as_if_none_had_been_sought(device):
    sought, blind = sampled(device, Given(ACROSS, worthwhile=False))[1], sampled(device, None)[1]
    assert [tally.looks for tally in sought] == [tally.looks for tally in blind]
    assert [tally.guide_draws for tally in sought] == [0, 128, 128, 0]
