"""The part of a `smoothing_bound` job that needs draws of its own: Wu's R_x."""

from collections.abc import Mapping
from typing import cast

import torch

from smoothcert.errors import InputError
from smoothcert.jobs.certify.run import smoothed_to_certify
from smoothcert.jobs.certify.schema import CertifyRequest, CertifyRow
from smoothcert.jobs.context import Context
from smoothcert.jobs.smoothing_bound.schema import SmoothingBoundRequest, TailBound
from smoothcert.measure.tail import TailTally, search_tail
from smoothcert.theory.ceilings import wu_rx, wu_rx_simple
from smoothcert.theory.noise import ORDERS, Noise, SphericalNoise
from smoothcert.theory.tail_search import TailSearch


def why_no_search(request: SmoothingBoundRequest, noise: Noise) -> str | None:
    if not request.r_x:
        return "Not sought: r_x is off."
    if not isinstance(noise, SphericalNoise) or noise.dimension < 2:
        return "Not sought: it needs gaussian, ball or spherical noise, in 2 or more dimensions."
    if request.model is None:
        return "Not sought: it needs fresh draws. Name the reused job's model and dataset too."
    return None


class TailFinder:
    def __init__(self, request: SmoothingBoundRequest, settings: CertifyRequest, context: Context) -> None:
        self._smoothed = smoothed_to_certify(settings, context)
        noise = cast(SphericalNoise, self._smoothed.noise)
        self._search = TailSearch(noise, settings.alpha, request.r_x_draws, request.r_x_reach)
        self._voter = self._smoothed.voter(request.fixed_seed)
        self._order, self._pause = ORDERS[settings.norm], context.turn_over

    def find(
        self, rows: Mapping[int, CertifyRow], tally: TailTally | None
    ) -> tuple[dict[int, TailBound], TailTally | None]:
        """Go on from `tally` until the turn is over. Gives the finished rows' bounds, and the search under way."""
        found = {}
        for position, row in sorted(rows.items()):
            if row.prediction is None:
                found[position] = TailBound(reason="Not sought: no class was shown to have a majority.")
                continue
            tally = tally or TailTally(row.index, row.candidate)
            if not self._advance(tally):
                return found, tally
            found[position], tally = self._bound(row, tally), None
        return found, None

    def _advance(self, tally: TailTally) -> bool:
        x, draws = torch.from_numpy(self._smoothed.dataset.take([tally.input]))[0], self._smoothed.plan.round_draws
        try:
            return search_tail(tally, self._search, self._voter, x, round_draws=draws, pause=self._pause)
        except InputError as error:
            raise InputError(
                f"{error} That was in the search for R_x, whose noise is far longer than usual: "
                "lower r_x_reach, or turn r_x off.",
                field="r_x_reach",
            ) from error

    def _bound(self, row: CertifyRow, tally: TailTally) -> TailBound:
        search = self._search
        if (r_x := search.found(tally.passed)) is None:
            reason = (
                f"Not found: up to a length of {search.lengths[-1]:.4g}, the class was not shown to lose its "
                "majority. R_x need not exist."
            )
            return TailBound(draws=tally.total, reason=reason)
        inside = search.inside_upper(r_x, inside_votes=tally.votes, votes=row.votes, draws=row.draws)
        simple = wu_rx_simple(r_x=r_x, p_inside=inside, noise=search.noise, order=self._order)
        return TailBound(
            r_x=r_x,
            p_inside_upper=inside,
            wu_rx=wu_rx(r_x=r_x, p_inside=inside, noise=search.noise, order=self._order),
            wu_rx_simple=simple,
            draws=tally.total,
            reason=None
            if simple
            else "The simple form needs a vote rate inside R_x that is shown to be below 1 - 5e-7.",
        )
