"""Sample many inputs together, each for as long as its procedure asks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from smoothcert.engine.noisy import Span
from smoothcert.engine.steering import Steering, steer
from smoothcert.engine.streams import Phase, Streams
from smoothcert.engine.votes import Voter, row_edges
from smoothcert.theory.sequential.schedule import Stops
from smoothcert.theory.smoothing import choose_class
from smoothcert.theory.stopping import GuidedCounts, Look, Rule, Verdict


@dataclass
class Tally:
    """One input's votes so far. It is plain JSON, so another worker can go on from it."""

    input: int
    label: int | None
    counts: list[int]
    """Each class's votes in the draws that choose the class."""
    candidate: int | None = None
    draws: int = 0
    votes: int = 0
    """For the candidate, in `draws` fresh draws."""
    looks: list[tuple[int, int]] = field(default_factory=list)
    wanted: int = 0
    """The total of draws in the present phase at which the procedure next looks."""
    first_look: tuple[int, int] | None = None
    """The draws at selection's first look, and the label's votes among them."""
    label_votes: int = 0
    """For the label, in `draws` fresh draws."""
    guide_draws: int = 0
    """Those that went into the search for a guide. There is one search at most."""
    guided: GuidedCounts | None = None
    """Once guided draws have taken over. `draws` and `votes` then stay as they are."""

    @property
    def taken(self) -> int:
        if self.candidate is None:
            return sum(self.counts)
        return self.draws + (sum(self.guided.run) if self.guided else 0)

    def add(self, counts: NDArray[np.int64]) -> None:
        if self.candidate is None:
            self.counts = (counts + self.counts).tolist()
        else:
            self.draws += int(counts.sum())
            self.votes += int(counts[self.candidate])
            self.label_votes += 0 if self.label is None else int(counts[self.label])


class Guides(Protocol):
    """Finds the directions that guided draws are chosen along. A poor one cannot make a certificate false."""

    def search(self, input: int, candidate: int) -> tuple[int, bool]:
        """The draws that the search for a guide took, and whether the guide is worth following."""

    def direction(self, input: int, candidate: int) -> torch.Tensor:
        """Flat, in float64, and of length 1. It does not depend on any draw that counts."""


class Procedure(Protocol):
    def span(self, tally: Tally, x: torch.Tensor, draws: range, streams: Streams) -> Span:
        """These draws of the tally's present phase."""

    def look(self, tally: Tally) -> None:
        """Raise `tally.wanted`, or leave it to end the sampling. Called only when all wanted draws are in."""


class Certifying(NamedTuple):
    """Choose a class, then count its votes on fresh draws until the rule gives a verdict."""

    rule: Rule
    guides: Guides | None = None
    """Without them all draws are blind, whatever the rule allows."""

    def span(self, tally: Tally, x: torch.Tensor, draws: range, streams: Streams) -> Span:
        phase = Phase.SELECT if tally.candidate is None else Phase.ESTIMATE
        steering = self._steering(tally, draws, streams) if tally.guided else None
        return Span(x, phase, tally.input, draws.start, draws.stop, steering=steering)

    def look(self, tally: Tally) -> None:
        if tally.candidate is None:
            if tally.taken and tally.label is not None and tally.first_look is None:
                tally.first_look = tally.taken, tally.counts[tally.label]
            tally.wanted = self.rule.selection_draws(tally.counts, tally.label)
            if tally.wanted > tally.taken:
                return
            tally.candidate, tally.wanted = choose_class(tally.counts), 0
        elif tally.guided is None:
            tally.looks.append((tally.draws, tally.votes))
            self._offer_a_guide(tally, tally.candidate)
        if not isinstance(decision := self._decide(tally), Verdict):
            tally.wanted = decision

    def verdict(self, tally: Tally) -> Verdict:
        if not isinstance(decision := self._decide(tally), Verdict):
            raise ValueError("This input's sampling has not ended.")
        return decision

    def label_count(self, tally: Tally) -> Look | None:
        """The label's votes in those draws whose number no vote decided, so that their share is an unbiased estimate.

        A count that stopped early is not: it tends to stop when it is at its highest, or at its lowest.
        """
        if tally.first_look is None:
            return None
        draws, votes = tally.first_look
        stops_early = self.rule.schedule.wrong_class_draws is not None
        return Look(draws, votes) if stops_early else Look(draws + tally.draws, votes + tally.label_votes)

    def _decide(self, tally: Tally) -> int | Verdict:
        looks = [Look(*look) for look in tally.looks]
        if tally.guided and self.rule.guided:
            return self.rule.guided.decide(looks[-1], tally.guided)
        return self.rule.decide(looks, wrong=tally.label not in (None, tally.candidate))

    def _offer_a_guide(self, tally: Tally, candidate: int) -> None:
        rule = self.rule.guided
        if not (rule and self.guides) or tally.guide_draws or isinstance(self._decide(tally), Verdict):
            return
        if rule.takes_over(Look(tally.draws, tally.votes)):
            tally.guide_draws, worthwhile = self.guides.search(tally.input, candidate)
            tally.guided = rule.no_counts if worthwhile else None

    def _steering(self, tally: Tally, draws: range, streams: Streams) -> Steering:
        rule, edges = self.rule.guided, self.rule.schedule.edges
        if not (rule and edges and self.guides and tally.guided) or tally.candidate is None:
            raise RuntimeError("An input has had guided draws, and its procedure has none.")
        direction, after = self.guides.direction(tally.input, tally.candidate), sum(tally.guided.proposed)
        chances = rule.run_chances(Look(tally.draws, tally.votes))
        return steer(streams, tally.input, direction, draws, edges=edges, run_chances=chances, after=after)


class Predicting(NamedTuple):
    """Count every class's votes in n draws."""

    n: int

    def span(self, tally: Tally, x: torch.Tensor, draws: range, streams: Streams) -> Span:
        return Span(x, Phase.PREDICT, tally.input, draws.start, draws.stop)

    def look(self, tally: Tally) -> None:
        tally.wanted = self.n


class Gating(NamedTuple):
    """Count the votes for an input's label, which is its tally's candidate, until a stop."""

    stops: Stops

    def span(self, tally: Tally, x: torch.Tensor, draws: range, streams: Streams) -> Span:
        return Span(x, Phase.GATE, tally.input, draws.start, draws.stop)

    def look(self, tally: Tally) -> None:
        tally.wanted = self.stops.next_look(tally.draws, tally.draws - tally.votes)


def sample(
    tallies: Sequence[Tally],
    procedure: Procedure,
    voter: Voter,
    *,
    inputs: Callable[[int], torch.Tensor],
    round_draws: int,
    pause: Callable[[], bool],
) -> list[Tally]:
    """Go on in rounds until every tally has ended or `pause()` is true, and give those that have not.

    A round takes its draws from the earliest inputs that want any, and never past an input's next look.
    What is in a round follows from the tallies alone, so a pause changes nothing.
    """
    for tally in tallies:
        if not tally.wanted:
            procedure.look(tally)
    waiting = list(tallies)
    with voter.audited() as count:
        while waiting:
            spans, room = [], round_draws
            for tally in waiting:
                draws = range(tally.taken, tally.wanted)[:room]
                spans.append(procedure.span(tally, inputs(tally.input), draws, voter.streams))
                room -= len(draws)
                if not room:
                    break
            counts = count(spans)
            for tally, span, (first, last) in zip(waiting, spans, pairwise(row_edges(spans)), strict=False):
                if span.steering and tally.guided and tally.candidate is not None:
                    tally.guided = span.steering.counted(counts[first:last], tally.candidate, tally.guided)
                else:
                    tally.add(counts[first])
                if tally.taken == tally.wanted:
                    procedure.look(tally)
            waiting[: len(spans)] = [tally for tally in waiting[: len(spans)] if tally.taken < tally.wanted]
            if pause():
                break
    return waiting
