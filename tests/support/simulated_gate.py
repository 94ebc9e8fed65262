"""The gate's own rounds and bounds, on inputs whose vote rates are given, with binomial draws in place of a model."""

import numpy as np

from smoothcert.theory.sequential.design import Round, make_schedule, next_round
from smoothcert.theory.sequential.evidence import Evidence, Visit


def simulate(rates, *, vote_rate, min_accuracy, rng, confidence=0.95, budget=10**11):
    """The evidence with which the gate ends, and why it ends. `rates` are already in random order."""
    visits = []
    while True:
        schedule = make_schedule(
            vote_rate=vote_rate, inputs=len(rates), confidence=confidence, min_accuracy=min_accuracy, visits=visits
        )
        evidence = Evidence(schedule, visits)
        if not isinstance(coming := next_round(evidence, min_accuracy=min_accuracy, budget=budget), Round):
            return evidence, coming
        visits += sampled(coming, rates, rng)


def sampled(coming, rates, rng):
    places, draws, votes = np.array(coming.visits).T
    going = np.ones(len(places), bool)
    for look, (fewest, most) in zip(coming.stops.looks, [*coming.stops.going_on, (0, -1)], strict=True):
        votes[going] += rng.binomial(look - draws[going], rates[places[going]])
        draws[going] = look
        going &= (fewest <= draws - votes) & (draws - votes <= most)
    return list(map(Visit, places.tolist(), draws.tolist(), votes.tolist()))
