"""The guides of a job's inputs. They follow from the seed, so a worker that takes an input over finds the same."""

import hashlib
import logging
import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from smoothcert.engine.noisy import from_rows, to_rows
from smoothcert.engine.streams import Phase, Streams
from smoothcert.jobs.cache import Cache, kept_with
from smoothcert.jobs.searching import forms_of, own_copy
from smoothcert.jobs.smoothed import Smoothed
from smoothcert.measure.gradients import Batches, TensorFunction, batch_for, operations
from smoothcert.measure.guide import GUIDE_DRAWS, Guide, find_guide

logger = logging.getLogger(__name__)

_CPU = torch.device("cpu")
_FEWEST_OPERATIONS = 2e6
"""In one pass. A cheaper model runs as fast as its draws are chosen."""
_LEAST_CORRELATION = 0.55
"""A weaker guide saves less than a bet costs."""
_KEPT_VALUES = 2**22


@dataclass(frozen=True)
class _Searcher:
    """A pipeline in float32 with gradients, and the guides that it last gave."""

    function: TensorFunction
    batches: Batches
    found: Cache


@dataclass(frozen=True)
class ModelGuides:
    """Guides are always found on the CPU in float32, so that they are alike whatever counts the votes."""

    smoothed: Smoothed
    _found: dict[tuple[int, int], Guide | None] = field(default_factory=dict)
    """By input and candidate. It spares each round the hash that the lasting cache needs."""

    def search(self, input: int, candidate: int) -> tuple[int, bool]:
        """None is made where guiding would not pay. That is counted, not timed, so that rows repeat."""
        smoothed = self.smoothed
        if smoothed.engine.model.device != _CPU or smoothed.narrowed or not self._searcher(input):
            return 0, False
        guide = self._guide(input, candidate)
        return GUIDE_DRAWS, guide is not None and guide.correlation >= _LEAST_CORRELATION

    def direction(self, input: int, candidate: int) -> Tensor:
        """Any will do for a worker that fails to find the guide which another began with."""
        guide = self._guide(input, candidate)
        return guide.direction if guide else torch.eye(1, self.smoothed.noise.dimension, dtype=torch.float64)[0]

    def _guide(self, input: int, candidate: int) -> Guide | None:
        if (input, candidate) not in self._found:
            self._found[input, candidate] = self._kept_or_new_guide(input, candidate)
        return self._found[input, candidate]

    def _kept_or_new_guide(self, input: int, candidate: int) -> Guide | None:
        if (searcher := self._searcher(input)) is None:
            return None
        x, streams = self._input(input), Streams(self.smoothed.noise, self.smoothed.seed, _CPU)

        def find() -> Guide | None:
            try:
                return find_guide(searcher.function, searcher.batches, streams, x, input, candidate)
            except Exception as error:  # It runs the user's own `forward` and `backward`, which may raise anything.
                logger.info("Input %d gets no guide: %r", input, error)
                return None

        values = hashlib.sha256(x.numpy().tobytes()).digest()
        return searcher.found.get([], (values, input, candidate, streams.seed, streams.noise), find)

    def _searcher(self, input: int) -> _Searcher | None:
        return kept_with([self.smoothed.engine], "guides", lambda: self._new_searcher(input))

    def _new_searcher(self, input: int) -> _Searcher | None:
        pipeline, shape = self.smoothed.pipeline, self.smoothed.dataset.shape
        if not all(network.differentiable for network in pipeline.networks):
            return None
        rows = torch.empty(4, math.prod(shape))
        centre = to_rows(self._input(input)[None])[0]
        Streams(self.smoothed.noise, 0, _CPU).add(centre, (Phase.PREFLIGHT, 0), 0, out=rows)
        probe = own_copy(from_rows(rows, shape))
        try:
            function = forms_of(pipeline.function(shape), probe, "model").tuned
            if operations(function, own_copy(probe[:1])) < _FEWEST_OPERATIONS:
                return None
        except Exception as error:  # As above.
            logger.info("The model gets no guides: %r", error)
            return None
        batch = batch_for(function, own_copy(probe[:1]), len(centre))
        return _Searcher(function, Batches(batch), Cache(max(_KEPT_VALUES // len(centre), 8)))

    def _input(self, input: int) -> Tensor:
        return torch.from_numpy(self.smoothed.dataset.take([input]))[0]
