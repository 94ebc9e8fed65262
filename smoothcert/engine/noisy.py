"""A model's scores on noisy copies of inputs. What is made of them, such as votes, is the caller's affair."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np
import torch

from smoothcert.engine.steering import Steering
from smoothcert.engine.streams import Streams
from smoothcert.engine.threads import run_on_threads
from smoothcert.theory.noise.gaussian import Gaussian

Classifier = Callable[[torch.Tensor], torch.Tensor]


class Span(NamedTuple):
    """Draws number `start` up to `stop` around `x`, from the stream `(phase, index, *detail)`."""

    x: torch.Tensor
    phase: int
    input: int
    start: int
    stop: int
    detail: tuple[int, ...] = ()
    steering: Steering | None = None
    """For guided draws, which a model with a subspace cannot take."""


class Subspace(NamedTuple):
    """A model that sees only `to_rows(x) @ basis`, for a float64 `basis` with orthonormal columns.

    Gaussian noise in those coordinates is again Gaussian with the same σ, so only they need be drawn.
    """

    basis: torch.Tensor
    classify: Classifier

    def coordinates(self, rows: torch.Tensor) -> torch.Tensor:
        """`rows @ basis` in float64, with little more error than one rounding.

        The error of a plain product grows with the size of the input, and the allowance for rounding must not. So
        the leading bits of both sides, whose product is exact, are multiplied apart from the small remainders.
        """
        rows = rows.double()
        unit = torch.ldexp(torch.ones_like(rows[:, :1]), torch.frexp(rows.abs().amax(1, keepdim=True))[1] - 19)
        coarse_rows, coarse_basis = (rows / unit).round() * unit, (self.basis * 2**23).round() / 2**23
        small = coarse_rows @ (self.basis - coarse_basis) + (rows - coarse_rows) @ self.basis
        return coarse_rows @ coarse_basis + small

    def lifted(self, noisy: torch.Tensor, row: torch.Tensor, centre: torch.Tensor) -> torch.Tensor:
        """Whole inputs with the `noisy` coordinates: the input `row`, whose own are `centre`, plus the noise."""
        return torch.addmm(row, (noisy - centre).float(), self.basis.T.float())


def to_rows(x: torch.Tensor) -> torch.Tensor:
    """A batch as flat rows. Images are laid out channels last, which is the order that noise is drawn in."""
    return (x.permute(0, 2, 3, 1) if x.ndim == 4 else x).reshape(len(x), -1)


def from_rows(rows: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """The inverse of `to_rows`, as a view."""
    if len(shape) == 3:
        return rows.view(-1, *shape[1:], shape[0]).permute(0, 3, 1, 2)
    return rows.view(-1, *shape)


class Sample(NamedTuple):
    """Some of the draws of a run, for a second look."""

    inputs: list[int]
    """The index of the input that each is a noisy copy of."""
    x: torch.Tensor
    scores: torch.Tensor


@dataclass(frozen=True)
class NoisyModel:
    classify: Classifier
    shape: tuple[int, ...]
    streams: Streams
    batch: int
    subspace: Subspace | None = None

    def run(
        self, spans: Sequence[Span], take: Callable[[slice, torch.Tensor], None], *, sample_every: int | None = None
    ) -> Sample | None:
        """Give `take` each batch's scores, and its place among all the spans' draws. Several threads call it at once.

        Batches mix the spans. With `sample_every`, the draws whose numbers are multiples of it are given back.
        """
        device = self.streams.device
        centres = inputs = to_rows(torch.stack([span.x for span in spans]).to(device, torch.float32))
        classify, shape, streams = self.classify, self.shape, self.streams
        subspace = self.subspace if isinstance(streams.noise, Gaussian) and streams.scales is None else None
        if subspace is not None:
            centres, classify, shape = subspace.coordinates(inputs), subspace.classify, (subspace.basis.shape[1],)
            streams = replace(streams, noise=Gaussian(streams.noise.sigma, shape[0]))
        edges = [0, *accumulate(span.stop - span.start for span in spans)]
        kept: dict[int, tuple[list[int], torch.Tensor, torch.Tensor]] = {}

        def run_batch(bounds: tuple[int, int]) -> None:
            first, last = bounds
            rows = torch.empty(last - first, math.prod(shape), device=device)
            sampled: dict[int, int] = {}  # The span of each row that is to be given back.
            for number in range(int(np.searchsorted(edges, first, "right")) - 1, int(np.searchsorted(edges, last))):
                span, low, high = spans[number], max(first, edges[number]), min(last, edges[number + 1])
                key, start = (span.phase, span.input, *span.detail), span.start + low - edges[number]
                along = span.steering.along(start, start + high - low) if span.steering else None
                streams.add(centres[number], key, start, out=rows[low - first : high - first], along=along)
                if sample_every:
                    places = range(low - first + -start % sample_every, high - first, sample_every)
                    sampled |= dict.fromkeys(places, number)
            chosen = torch.tensor(list(sampled), dtype=torch.int64).to(device, non_blocking=True)
            given = rows[chosen]  # A copy, since the model may write to its input.
            scores = classify(from_rows(rows, shape))
            take(slice(first, last), scores)
            if sampled:
                kept[first] = list(sampled.values()), given, scores[chosen]

        run_on_threads(run_batch, self._batches(edges[-1]), device)
        if not kept:
            return None
        numbers, noisy, scores = zip(*(kept[first] for first in sorted(kept)), strict=True)
        owners, whole = list(chain(*numbers)), torch.cat(noisy)
        if subspace is not None:
            whole = subspace.lifted(whole, inputs[owners], centres[owners])
        return Sample([spans[number].input for number in owners], from_rows(whole, self.shape), torch.cat(scores))

    def _batches(self, draws: int) -> list[tuple[int, int]]:
        """Full batches, with the CPU's last two evened out so that a thread is not left alone with the end."""
        if self.streams.device.type == "cuda":
            return list(pairwise([*range(0, draws, self.batch), draws]))
        even = draws - draws % (2 * self.batch)
        return list(pairwise(sorted({*range(0, even + 1, self.batch), (even + draws + 1) // 2, draws})))
