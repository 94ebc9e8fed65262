"""A tuned model with its measured plan, ready to count votes. It needs only torch, NumPy and SciPy."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import nn

from smoothcert.engine.noisy import Subspace, from_rows, to_rows
from smoothcert.engine.replay import release_memory
from smoothcert.engine.streams import Phase, Streams
from smoothcert.engine.threads import thread_count
from smoothcert.engine.tiling import LARGEST_TILE, SMALL_TILE, Tiles, batch_for_tiles, choose_tiles, time_tiles
from smoothcert.engine.tuned import Form, TunedModel
from smoothcert.engine.tuning import best_batch, draws_per_second
from smoothcert.engine.votes import Voter
from smoothcert.models.checks import is_large
from smoothcert.theory.noise import Noise
from smoothcert.theory.noise.gaussian import Gaussian
from smoothcert.vocabulary import Precision

_ROUND_SECONDS = 0.3
_COMPILER_MUST_GAIN = 1.05


@dataclass(frozen=True)
class EnginePlan:
    """The choices that can flip a near-tied vote. Under one plan, one seed gives the same rows."""

    batch: int
    draws_per_second: float
    lanes: int
    """The number of inference threads. Stored plans have it under this name."""
    compiled: bool = False
    tiles: Tiles = field(default_factory=dict)

    @property
    def round_draws(self) -> int:
        """The draws between two chances to look at the counts or to pause: an equal share for every thread."""
        share = self.batch * (self.lanes + self.lanes % 2)
        return share * max(1, round(_ROUND_SECONDS * self.draws_per_second / share))


def probe_rows(values: int, *, costly: bool = False) -> int:
    """How many noisy inputs of this size an engine is checked on, besides the variations that it makes of them."""
    return 3 if costly or is_large(values) else 8


class VotingEngine:
    def __init__(
        self,
        function: nn.Module,
        x: torch.Tensor,
        noise: Noise,
        device: torch.device,
        precision: Precision = "float32",
        others: Sequence[torch.Tensor] = (),
        scales: torch.Tensor | None = None,
        *,
        costly: bool = False,
    ) -> None:
        """Noisy copies of the input `x` serve to time the model, and with those of some `others` to check it.

        A `costly` model is checked on fewer.
        """
        self.shape, self._x, self._others, self._streams = (
            tuple(x.shape),
            x,
            others,
            Streams(noise, 0, device, scales=scales),
        )
        centres = to_rows(torch.stack([x, *others]).to(device))
        probe = torch.empty(probe_rows(x.numel(), costly=costly), x.numel(), device=device)
        for number, row in enumerate(probe):
            self._streams.add(centres[number % len(centres)], (Phase.PREFLIGHT, 0), number, out=row[None])
        self.model = TunedModel(function, from_rows(probe, self.shape), precision, costly=costly)
        self._function, self._costly = function, costly
        self._fits = sys.maxsize
        self._subspace = Subspace(*self.model.narrowed) if self.model.narrowed else None
        self._forms: dict[tuple[int | None, frozenset[tuple[str, int]]], Form] = {}

    def at(self, precision: Precision) -> "VotingEngine":
        noise, scales = self._streams.noise, self._streams.scales
        return VotingEngine(
            self._function, self._x, noise, self.model.device, precision, self._others, scales, costly=self._costly
        )

    def narrows(self, noise: Noise, scales: torch.Tensor | None = None) -> bool:
        """Whether this noise is drawn only in the directions that the model can see."""
        return self._subspace is not None and isinstance(noise, Gaussian) and scales is None

    def measure(self, noise: Noise | None = None, scales: torch.Tensor | None = None) -> EnginePlan:
        streams = Streams(noise, 0, self.model.device, scales=scales) if noise else self._streams
        plan = EnginePlan(1, 0, thread_count(self.model.device), tiles=self._measured_tiles())
        usual = batch_for_tiles(self.model.convolutions, plan.tiles, self._x.numel()) if plan.tiles else None
        batch, rate = best_batch(self._voter(self.form(plan), streams, 1), self._x, usual)
        return replace(plan, batch=batch, draws_per_second=rate)

    def _measured_tiles(self) -> Tiles:
        """The fastest that pass the check. Large tiles round more coarsely than some models can bear."""
        layers = self.model.convolutions
        timings = time_tiles(layers, self._x.numel())
        choices = (choose_tiles(timings, layers, largest) for largest in (LARGEST_TILE, SMALL_TILE))
        return next((tiles for tiles in choices if not tiles or self.model.bears(tiles)), {})

    def measure_compiled(self, plan: EnginePlan) -> EnginePlan:
        """The plan with compilation if that works here and is faster, else as it was."""
        trial = replace(plan, compiled=True)
        if "compiled" not in self.form(trial).optimisations:
            return plan
        voters = [self._voter(self.form(each), self._streams, each.batch) for each in (plan, trial)]
        rates = [[draws_per_second(voter, self._x) for voter in voters] for _ in range(3)]
        gain = max(rate for _, rate in rates) / max(rate for rate, _ in rates)
        return replace(trial, draws_per_second=plan.draws_per_second * gain) if gain > _COMPILER_MUST_GAIN else plan

    def form(self, plan: EnginePlan) -> Form:
        key = plan.batch if plan.compiled else None, frozenset(plan.tiles.items())
        if key not in self._forms:
            self._forms[key] = self.model.form(compiled_batch=key[0], tiles=plan.tiles)
        return self._forms[key]

    def voter(self, plan: EnginePlan, streams: Streams) -> Voter:
        """Counts votes, and sends a share of the draws through the plain model too."""
        return replace(self._voter(self.form(plan), streams, plan.batch), audit=self.model.audit)

    def _voter(self, form: Form, streams: Streams, batch: int) -> Voter:
        subspace = self._subspace if self.narrows(streams.noise, streams.scales) else None
        return Voter(
            form.forward, self.shape, self.model.classes, streams, min(batch, self._fits), subspace, self._shrunk
        )

    def _shrunk(self, batch: int) -> None:
        self._fits = batch
        release_memory()
