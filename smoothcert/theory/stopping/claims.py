"""What a schedule lets a row claim, and the proof that it spends at most alpha.

A rule decides when to stop, which cannot make a certificate false. All that can is here, and it needs only the
schedule that a result records. So `verify` checks a row without the rule, and a rule can be tuned freely.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from smoothcert.theory.confidence import lower_bound
from smoothcert.theory.noise import Noise
from smoothcert.theory.smoothing import certify
from smoothcert.theory.stopping.boundaries import chance_of_passing
from smoothcert.theory.stopping.protocol import Band, Look, Schedule, Stopped, Verdict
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

    def at(self, look: Look, *, wrong: bool) -> Verdict:
        """The verdict if sampling ends at this look. `wrong` says that the chosen class is not the input's label.

        Raises KeyError if the schedule never ends at that many draws.
        """
        schedule, radius = self.schedule, partial(self.noise.radius, norm=self.norm)
        one_test = partial(certify, votes=look.votes, draws=look.draws, alpha=self.alpha, allowance=schedule.allowance)
        if wrong and schedule.wrong_class_draws is not None:
            # `wrong` follows from the selection draws alone, so this single test has all of alpha to itself.
            _place((schedule.wrong_class_draws,), look)
            confirmed = one_test(radius=lambda _: 0.0).radius is not None
            return Verdict(True, 0.5, 0.0, "wrong_class") if confirmed else no_claim("unconfirmed")
        if schedule.most_misses is not None:
            return self._largest_radius_passed(look)
        if schedule.bands is not None:
            final = look.draws == schedule.looks[-1]
            p_lower = band_bound(schedule.bands, look) - schedule.allowance if look.draws in schedule.looks else 0.0
            if p_lower <= 0.5:
                return no_claim("all_draws" if final else "futile")
            return Verdict(True, p_lower, radius(p_lower), "all_draws" if final else "tolerance")
        _place(schedule.looks, look)
        p_lower, reached = one_test(radius=radius)
        return Verdict(reached is not None, p_lower, reached or 0.0, "all_draws")

    def _largest_radius_passed(self, look: Look) -> Verdict:
        """A radius counts only along with every smaller one."""
        schedule, place = self.schedule, _place(self.schedule.looks, look)
        radii, rates, misses = schedule.radii or (), schedule.vote_rates or (), look.draws - look.votes
        failed = (number for number, most in enumerate(schedule.most_misses or ()) if misses > most[place])
        passed = next(failed, len(radii))
        final = look.draws == schedule.looks[-1]
        stopped: Stopped = "all_radii" if passed == len(radii) else "all_draws" if final else "futile"
        return Verdict(True, rates[passed - 1], radii[passed - 1], stopped) if passed else no_claim(stopped)

    def faults(self) -> Iterator[str]:
        """Nothing, if a verdict of `at` is false with probability at most alpha, whatever decides when to stop."""
        schedule = self.schedule
        if not schedule.looks or any(earlier >= later for earlier, later in pairwise((0, *schedule.looks))):
            yield "its looks do not rise"
        elif not schedule.allowance >= 0:
            yield "its allowance is below 0"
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
