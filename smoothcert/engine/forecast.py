"""Estimate how many draws a stopping rule will take, from a few votes on a few inputs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special

from smoothcert.engine.sampler import Certifying, Tally
from smoothcert.engine.streams import Phase, seed_sequence
from smoothcert.theory.stopping import Rule

# A few dozen votes cannot tell a rate of 0.97 from 0.99999, and the cost depends on which it is. Real models
# spread their inputs about evenly over Φ⁻¹(rate), up to about here.
_RATES = special.ndtr(np.linspace(-0.5, 5, 100))
_TRIALS = 64


def expected_draws(rule: Rule, votes: NDArray[np.int64], labels: Sequence[int | None]) -> float:
    """Estimate: the mean draws for an input like these, by running the rule on simulated votes."""
    rng, procedure, total = np.random.default_rng(seed_sequence(0, Phase.PREFLIGHT)), Certifying(rule), 0
    for trial in range(_TRIALS):
        counts, label = votes[trial % len(votes)], labels[trial % len(votes)]
        weights = _RATES ** counts.max() * (1 - _RATES) ** (counts.sum() - counts.max())
        rate = rng.choice(_RATES, p=weights / weights.sum())
        tally = Tally(0, None if label is None else int(label != counts.argmax()), [0, 0, 0])
        procedure.look(tally)
        while tally.taken < tally.wanted:
            tally.add(rng.multinomial(tally.wanted - tally.taken, [rate, 0.7 * (1 - rate), 0.3 * (1 - rate)]))
            procedure.look(tally)
        total += sum(tally.counts) + tally.draws
    return total / _TRIALS
