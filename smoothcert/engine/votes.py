"""Count a classifier's votes on noisy copies of inputs."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from smoothcert.engine.audit import AUDIT_EVERY, Auditor, HeldDraws
from smoothcert.engine.streams import Streams
from smoothcert.engine.threads import run_on_threads
from smoothcert.errors import InputError
from smoothcert.theory.noise.gaussian import Gaussian

Classifier = Callable[[torch.Tensor], torch.Tensor]

# The most draws whose classes are held at once, which is why memory does not depend on n.
MOST_HELD = 2**20


class Span(NamedTuple):
    """Draws number `start` up to `stop` around `x`, from the stream `(phase, index, *detail)`."""

    x: torch.Tensor
    phase: int
    input: int
    start: int
    stop: int
    detail: tuple[int, ...] = ()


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


def top_class(logits: torch.Tensor) -> torch.Tensor:
    """Each row's class, or the number of classes where a logit is not finite: `argmax` would call that class 0."""
    finite = (logits * 0).sum(1) == 0
    return torch.where(finite, logits.argmax(1), logits.shape[1])


def classes_of(classify: Classifier, x: torch.Tensor, batch: int) -> NDArray[np.int64]:
    """The `top_class` of each input, without noise."""
    found = torch.empty(len(x), dtype=torch.int64, device=x.device)

    def run(first: int) -> None:
        found[first : first + batch] = top_class(classify(x[first : first + batch].clone()))

    run_on_threads(run, range(0, len(x), batch), x.device)
    return found.cpu().numpy()


@dataclass
class Voter:
    """The noisy votes of one classifier. Batches mix the spans that are asked for together."""

    classify: Classifier
    shape: tuple[int, ...]
    classes: int
    streams: Streams
    batch: int
    """Halved whenever the GPU runs out of memory, which leaves the noise as it was."""
    subspace: Subspace | None = None
    shrunk: Callable[[int], None] = lambda batch: None
    """Told each smaller batch, so that it can free memory."""
    audit: Auditor | None = None

    def __post_init__(self) -> None:
        if self.classes < 2:
            raise InputError("A model with one logit would always vote for class 0; it needs two or more.")

    def count(self, spans: Sequence[Span]) -> NDArray[np.int64]:
        """The votes for each class in each span. Raises InputError if a logit is not finite, or the audit fails."""
        with self.audited() as count:
            return count(spans)

    @contextmanager
    def audited(self) -> Iterator[Callable[[Sequence[Span]], NDArray[np.int64]]]:
        """Gives `count` for many calls, whose draws are audited in few batches. The votes stand once the block ends."""
        held = HeldDraws(self.audit, self.batch)

        def count(spans: Sequence[Span]) -> NDArray[np.int64]:
            counts = np.zeros((len(spans), self.classes), np.int64)
            for owners, pieces in _portions(spans):
                counts[owners] += self._count_within_memory(pieces, held)
            return counts

        yield count
        held.check()

    def _count_within_memory(self, spans: Sequence[Span], held: HeldDraws) -> NDArray[np.int64]:
        while True:
            try:
                return self._count(spans, held)
            except torch.OutOfMemoryError:
                if self.batch == 1:
                    raise
            self.batch //= 2
            self.shrunk(self.batch)

    def _count(self, spans: Sequence[Span], held: HeldDraws) -> NDArray[np.int64]:
        device, width = self.streams.device, self.classes + 1
        centres = inputs = to_rows(torch.stack([span.x for span in spans]).to(device, torch.float32))
        classify, shape, streams = self.classify, self.shape, self.streams
        subspace = self.subspace if isinstance(streams.noise, Gaussian) else None
        if subspace is not None:
            centres, classify, shape = subspace.coordinates(inputs), subspace.classify, (subspace.basis.shape[1],)
            streams = replace(streams, noise=Gaussian(streams.noise.sigma, shape[0]))
        sizes = [span.stop - span.start for span in spans]
        edges = [0, *accumulate(sizes)]
        voted = torch.empty(edges[-1], dtype=torch.int64, device=device)
        kept: dict[int, tuple[list[int], torch.Tensor, torch.Tensor]] = {}

        def run(bounds: tuple[int, int]) -> None:
            first, last = bounds
            rows = torch.empty(last - first, math.prod(shape), device=device)
            audited: dict[int, int] = {}  # The span of each row that is to be audited.
            for number in range(int(np.searchsorted(edges, first, "right")) - 1, int(np.searchsorted(edges, last))):
                span, low, high = spans[number], max(first, edges[number]), min(last, edges[number + 1])
                key, start = (span.phase, span.input, *span.detail), span.start + low - edges[number]
                streams.add(centres[number], key, start, out=rows[low - first : high - first])
                if self.audit is not None:
                    audited |= dict.fromkeys(
                        range(low - first + -start % AUDIT_EVERY, high - first, AUDIT_EVERY), number
                    )
            chosen = torch.tensor(list(audited), dtype=torch.int64).to(device, non_blocking=True)
            given = rows[chosen]  # A copy, since the model may write to its input.
            scores = classify(from_rows(rows, shape))
            voted[first:last] = top_class(scores)
            if audited:
                kept[first] = list(audited.values()), given, scores[chosen]

        run_on_threads(run, self._batches(edges[-1]), device)
        offsets = torch.arange(0, len(spans) * width, width, device=device)
        voted += offsets.repeat_interleave(torch.tensor(sizes, device=device), output_size=edges[-1])
        counts = torch.bincount(voted, minlength=len(spans) * width).view(-1, width).cpu().numpy()
        if (broken := np.flatnonzero(counts[:, -1])).size:
            raise InputError(
                f"The model gave NaN or infinite logits on a noisy copy of input {spans[broken[0]].input}, "
                "so its class there is undefined.",
                field="model",
            )
        if kept:
            numbers, noisy, scores = zip(*(kept[first] for first in sorted(kept)), strict=True)
            owners, whole = list(chain(*numbers)), torch.cat(noisy)
            if subspace is not None:
                whole = subspace.lifted(whole, inputs[owners], centres[owners])
            held.add([spans[number].input for number in owners], from_rows(whole, self.shape), torch.cat(scores))
        return counts[:, :-1]

    def _batches(self, draws: int) -> list[tuple[int, int]]:
        """Full batches, with the CPU's last two evened out so that a thread is not left alone with the end."""
        if self.streams.device.type == "cuda":
            return list(pairwise([*range(0, draws, self.batch), draws]))
        even = draws - draws % (2 * self.batch)
        return list(pairwise(sorted({*range(0, even + 1, self.batch), (even + draws + 1) // 2, draws})))


def _portions(spans: Sequence[Span]) -> Iterator[tuple[list[int], list[Span]]]:
    """The spans in portions of at most MOST_HELD draws, each piece with the number of its span."""
    owners: list[int] = []
    pieces: list[Span] = []
    room = MOST_HELD
    for number, span in enumerate(spans):
        start = span.start
        while start < span.stop:
            stop = min(span.stop, start + room)
            owners.append(number)
            pieces.append(span._replace(start=start, stop=stop))
            room, start = room - (stop - start), stop
            if not room:
                yield owners, pieces
                owners, pieces, room = [], [], MOST_HELD
    if pieces:
        yield owners, pieces
