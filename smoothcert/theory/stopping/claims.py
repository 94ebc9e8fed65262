"""What a schedule lets a row claim, and the proof that it spends at most alpha.

A rule decides when to stop, which cannot make a certificate false. All that can is here, and it needs only the
schedule that a result records. So `verify` checks a row without the rule, and a rule can be tuned freely.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np

from smoothcert.theory.confidence import lower_bound
from smoothcert.theory.noise import Noise
from smoothcert.theory.smoothing import certify
from smoothcert.theory.stopping.boundaries import LONGEST_CHECK_SECONDS, ChancesAhead, chance_of_passing, exact_seconds
from smoothcert.theory.stopping.protocol import Band, GuidedCounts, Look, Schedule, Stopped, Verdict, Wager
from smoothcert.theory.stopping.recipe import EDGES, wager_for
from smoothcert.theory.stopping.wagers import evidence_lacking, is_fair, may_guide, miss_rate_to_beat
from smoothcert.vocabulary import Norm

ROUNDING = 1e-9
"""The relative difference that another machine's special functions can explain."""


def no_claim(stopped: Stopped) -> Verdict:
    return Verdict(False, 0.0, 0.0, stopped)


@dataclass(frozen=True)
class Claims:
    schedule: Schedule
    noise: Noise
    norm: Norm
    alpha: float
    _ahead: dict[int, ChancesAhead] = field(default_factory=dict, init=False, compare=False, repr=False)
    """By the number of a radius, once guided draws have tested it."""

    def at(self, look: Look, *, wrong: bool, guided: GuidedCounts | None = None) -> Verdict:
        """The verdict if sampling ends at this look, or with the `guided` draws that followed it.

        `wrong` says that the chosen class is not the input's label. Raises KeyError if the schedule never ends so.
        """
        if guided is not None:
            if wrong:
                raise KeyError(look.draws)
            passes = self.guided_evidence_lacking(look, guided) <= 0
            return self._up_to(self.radii_passed(look) + passes, look.draws + sum(guided.run))
        schedule, radius = self.schedule, partial(self.noise.radius, norm=self.norm)
        one_test = partial(certify, votes=look.votes, draws=look.draws, alpha=self.alpha, allowance=schedule.allowance)
        if wrong and schedule.wrong_class_draws is not None:
            # `wrong` follows from the selection draws alone, so this single test has all of alpha to itself.
            _place((schedule.wrong_class_draws,), look)
            confirmed = one_test(radius=lambda _: 0.0).radius is not None
            return Verdict(True, 0.5, 0.0, "wrong_class") if confirmed else no_claim("unconfirmed")
        if schedule.most_misses is not None:
            return self._up_to(self.radii_passed(look), look.draws)
        if schedule.bands is not None:
            final = look.draws == schedule.looks[-1]
            p_lower = band_bound(schedule.bands, look) - schedule.allowance if look.draws in schedule.looks else 0.0
            if p_lower <= 0.5:
                return no_claim("all_draws" if final else "futile")
            return Verdict(True, p_lower, radius(p_lower), "all_draws" if final else "tolerance")
        _place(schedule.looks, look)
        p_lower, reached = one_test(radius=radius)
        return Verdict(reached is not None, p_lower, reached or 0.0, "all_draws")

    def radii_passed(self, look: Look) -> int:
        """A radius counts only along with every smaller one."""
        boundaries, place = self.schedule.most_misses or (), _place(self.schedule.looks, look)
        failed = (number for number, most in enumerate(boundaries) if look.draws - look.votes > most[place])
        return next(failed, len(boundaries))

    def wager_at(self, look: Look) -> Wager:
        """That of the first radius which this look does not pass. Raises KeyError if it has none."""
        number, wagers = self.radii_passed(look), self.schedule.wagers or ()
        if number >= len(wagers) or (wager := wagers[number]) is None:
            raise KeyError(look.draws)
        return wager

    def guided_evidence_lacking(self, look: Look, counts: GuidedCounts) -> float:
        """For the first radius that this look does not pass, and that passes at 0 or less. Raises as `wager_at`.

        The bet's level is the chance that the blind test, which it replaces, would still have had to pass falsely.
        """
        schedule, number, wager = self.schedule, self.radii_passed(look), self.wager_at(look)
        rate, boundary = (schedule.vote_rates or ())[number], (schedule.most_misses or ())[number]
        if number not in self._ahead:
            self._ahead[number] = ChancesAhead(schedule.looks, boundary, p=rate + schedule.allowance, alpha=self.alpha)
        credit = float(self._ahead[number].at(_place(schedule.looks, look), look.draws - look.votes))
        return evidence_lacking(wager, counts, miss_rate=miss_rate_to_beat(rate, schedule.allowance), credit=credit)

    def _up_to(self, passed: int, draws: int) -> Verdict:
        radii, rates = self.schedule.radii or (), self.schedule.vote_rates or ()
        final = draws == self.schedule.looks[-1]
        stopped: Stopped = "all_radii" if passed == len(radii) else "all_draws" if final else "futile"
        return Verdict(True, rates[passed - 1], radii[passed - 1], stopped) if passed else no_claim(stopped)

    def faults(self) -> Iterator[str]:
        """Nothing, if a verdict of `at` is false with probability at most alpha, whatever decides when to stop."""
        schedule = self.schedule
        if not schedule.looks or any(earlier >= later for earlier, later in pairwise((0, *schedule.looks))):
            yield "its looks do not rise"
        elif not schedule.allowance >= 0:
            yield "its allowance is below 0"
        elif schedule.wagers is not None and (schedule.most_misses is None or not may_guide(self.noise)):
            yield "it guides draws that cannot be guided"
        elif schedule.most_misses is not None:
            yield from self._radii_faults()
        elif schedule.bands is not None:
            yield from self._band_faults(schedule.bands)
        elif len(schedule.looks) > 1:
            yield "it has several looks, and does not say how they share alpha"

    def _radii_faults(self) -> Iterator[str]:
        """Any false claim includes the smallest false radius, so each radius's test may use all of alpha."""
        schedule = self.schedule
        radii, rates, boundaries = schedule.radii or (), schedule.vote_rates or (), schedule.most_misses or ()
        if not 0 < len(radii) == len(rates) == len(boundaries) or {*map(len, boundaries)} != {len(schedule.looks)}:
            yield "it lacks a vote rate or a boundary for a radius"
            return
        if list(rates) != sorted(rates) or not 0.5 <= rates[0] <= rates[-1] + schedule.allowance < 1:
            yield "its vote rates do not rise from 1/2 to below 1"
            return
        for radius, rate, boundary in zip(radii, rates, boundaries, strict=True):
            if self.noise.radius(rate, self.norm) < radius * (1 - ROUNDING):
                yield f"a vote rate of {rate} does not certify radius {radius}"
            chance = chance_of_passing(schedule.looks, boundary, p=rate + schedule.allowance, alpha=self.alpha)
            if not chance <= self.alpha * (1 + ROUNDING):
                yield f"its test of radius {radius} may pass falsely with probability {chance:.3g}"
        if schedule.wagers is not None:
            yield from self._wager_faults(schedule.wagers)

    def _wager_faults(self, wagers: tuple[Wager | None, ...]) -> Iterator[str]:
        """A wager must be fair, and the recipe's, which leaves little room to fit it to the draws."""
        schedule, allowance = self.schedule, self.schedule.allowance
        if len(wagers) != len(schedule.radii or ()) or schedule.edges != EDGES:
            yield "its wagers are not one for each radius, on the known strata"
            return
        tests = zip(schedule.radii or (), schedule.vote_rates or (), schedule.most_misses or (), wagers, strict=True)
        for radius, rate, boundary, wager in tests:
            if wager is None:
                continue
            if wager != wager_for(rate, allowance, n=schedule.looks[-1], last=boundary[-1]):
                yield f"its wager on radius {radius} is not the one for its test"
            elif not is_fair(wager, miss_rate=miss_rate_to_beat(rate, allowance)):
                yield f"its wager on radius {radius} is not fair"
            elif exact_seconds(schedule.looks, p=np.array([rate])) > LONGEST_CHECK_SECONDS:
                yield f"its wager on radius {radius} has too many looks to be checked"

    def _band_faults(self, bands: tuple[Band, ...]) -> Iterator[str]:
        """A bound is false only if the true rate is rejected at some look, so each rate's levels must add up."""
        edges = [edge for band in bands for edge in (band.low, band.high)]
        if edges[:1] != [0.5] or edges[-1] != 1 or edges != sorted(edges) or edges[1:-1:2] != edges[2::2]:
            yield "its bands do not cover the rates from 1/2 to 1"
        for band in bands:
            levels = [band.alpha if draws == band.draws else band.alpha_elsewhere for draws in self.schedule.looks]
            if min(levels) < 0 or sum(levels) > self.alpha * (1 + ROUNDING):
                yield f"its tests of the rates from {band.low} have levels that add up to {sum(levels):.3g}"


def band_bound(bands: tuple[Band, ...], look: Look) -> float:
    """The least rate from a half up that this look does not reject."""
    bounds = {0.0: 0.0}
    for band in bands:
        level = band.alpha if band.draws == look.draws else band.alpha_elsewhere
        if level not in bounds:
            bounds[level] = float(lower_bound(votes=look.votes, draws=look.draws, alpha=level))
        if bounds[level] < band.high:
            break
    return max(bounds[level], band.low)


def _place(looks: tuple[int, ...], look: Look) -> int:
    if (place := bisect_left(looks, look.draws)) == len(looks) or looks[place] != look.draws:
        raise KeyError(look.draws)
    return place
