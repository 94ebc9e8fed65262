"""Count a classifier's votes on noisy copies of inputs."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from numpy.typing import NDArray

from smoothcert.engine.audit import AUDIT_EVERY, Auditor, HeldDraws
from smoothcert.engine.noisy import Classifier, NoisyModel, Span, Subspace
from smoothcert.engine.streams import Streams
from smoothcert.engine.threads import run_on_threads
from smoothcert.errors import InputError
from smoothcert.models.checks import not_finite

# The most draws whose classes are held at once, which is why memory does not depend on n.
MOST_HELD = 2**20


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
        """The votes for each class: a row for each span, or for each stratum of a span that is steered.

        Raises InputError if a logit is not finite, or the audit fails.
        """
        with self.audited() as count:
            return count(spans)

    @contextmanager
    def audited(self) -> Iterator[Callable[[Sequence[Span]], NDArray[np.int64]]]:
        """Gives `count` for many calls, whose draws are audited in few batches. The votes stand once the block ends."""
        held = HeldDraws(self.audit, self.batch)

        def count(spans: Sequence[Span]) -> NDArray[np.int64]:
            edges = row_edges(spans)
            counts = np.zeros((edges[-1], self.classes), np.int64)
            for owners, pieces in _portions(spans):
                rows = [row for owner in owners for row in range(edges[owner], edges[owner + 1])]
                counts[rows] += self._count_within_memory(pieces, held)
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
        device, width, sizes = self.streams.device, self.classes + 1, [span.stop - span.start for span in spans]
        voted = torch.empty(sum(sizes), dtype=torch.int64, device=device)

        def vote(draws: slice, scores: torch.Tensor) -> None:
            voted[draws] = top_class(scores)

        model = NoisyModel(self.classify, self.shape, self.streams, self.batch, self.subspace)
        sample = model.run(spans, vote, sample_every=AUDIT_EVERY if self.audit else None)
        edges = row_edges(spans)
        rows = torch.tensor(edges[:-1], device=device)
        rows = rows.repeat_interleave(torch.tensor(sizes, device=device), output_size=len(voted))
        for span, end, size in zip(spans, accumulate(sizes), sizes, strict=True):
            if span.steering:
                rows[end - size : end] += span.steering.strata_of(span.start, span.stop)
        flat = torch.bincount(voted.add_(rows, alpha=width), minlength=edges[-1] * width)
        counts = flat.view(-1, width).cpu().numpy()
        if (broken := np.flatnonzero(counts[:, -1])).size:
            raise not_finite(f"a noisy copy of input {spans[bisect_right(edges, broken[0]) - 1].input}")
        if sample is not None:
            held.add(*sample)
        return counts[:, :-1]


def row_edges(spans: Sequence[Span]) -> list[int]:
    """Where each span's rows of counts begin, and where the last end."""
    return [0, *accumulate(len(span.steering.proposed) if span.steering else 1 for span in spans)]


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
