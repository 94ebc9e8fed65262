"""Try a classifier behind several normalisers on labelled inputs. The sample depends on the data alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from smoothcert.datasets.dataset import Dataset
from smoothcert.engine.rewrites.graphs import private_copy
from smoothcert.engine.tuned import never_alone
from smoothcert.engine.votes import top_class
from smoothcert.models.network import Network, Normalization
from smoothcert.theory.confidence import lead_p_value

_SAMPLE_VALUES = 256 * 3 * 32 * 32
"""The sample holds about this many values: 256 inputs of CIFAR-10, or 1,003 of MNIST."""
_FEWEST_INPUTS, _MOST_INPUTS = 64, 1024
_FIRST_LOOK, _ENOUGH_TO_RANK = 16, 128
_LEAD_OF_A_TWIN = 0.25
"""Two nearly equal normalisers run level, and would otherwise take the whole sample every time."""
_BATCH = 32
_P_TO_OVERRULE, _P_TO_SETTLE = 0.005, 0.02
_WINS_TO_OVERRULE = 9
"""The fewest that reach that p-value, with no loss."""

Hits = NDArray[np.bool_]
"""For each input, whether it is classified right: without noise and, if the job has noise, with it."""


@dataclass(frozen=True)
class Duel:
    """On how many of the inputs a rival does better than another normaliser, and on how many worse."""

    wins: int
    losses: int
    inputs: int

    @classmethod
    def between(cls, rival: Hits, other: Hits) -> "Duel":
        inputs = min(len(rival), len(other))
        lead = rival[:inputs].sum(1) - other[:inputs].sum(1)
        return cls(int((lead > 0).sum()), int((lead < 0).sum()), inputs)

    @property
    def lead(self) -> int:
        return self.wins - self.losses

    @property
    def lost(self) -> bool:
        return self.lead < 0 and lead_p_value(top=self.losses, runner_up=self.wins) < _P_TO_SETTLE

    def won_by(self, share: float) -> bool:
        return self.lead >= share * self.inputs and lead_p_value(top=self.wins, runner_up=self.losses) < _P_TO_OVERRULE

    def may_win_by(self, share: float) -> bool:
        """Whether more inputs could show such a lead: it lies within two standard errors of this one."""
        return self.lead + 2 * math.sqrt(self.wins + self.losses + 1) >= share * self.inputs


@dataclass(frozen=True)
class NormalizerVerdict:
    better: tuple[Normalization, ...] = ()
    """The rivals that do clearly better than the model's own, and as well as each other."""
    unsettled: tuple[Normalization, ...] = ()
    """The doubted ones that the labels do not rule out."""
    evidence: str = ""
    """The accuracies, as a sentence."""


def try_normalizers(
    network: Network,
    dataset: Dataset,
    sigma: float | None,
    device: torch.device,
    *,
    rivals: Sequence[Normalization],
    doubted: Sequence[Normalization],
    least_lead: float,
) -> NormalizerVerdict:
    """Look at twice as many inputs each time, and drop each rival as soon as it is out.

    Clean and noisy copies count alike: a model trained with much noise is poor on clean images, and one that is
    right on nearly all clean images may show a wrong normaliser only under noise. `rivals` come likeliest first.
    """
    sample, own = _Sample(network, dataset, sigma, device), network.normalization
    least_lead = max(least_lead, _WINS_TO_OVERRULE / sample.size)
    needed = {each: max(least_lead, _LEAD_OF_A_TWIN) if _twins(each, own) else least_lead for each in rivals}
    running, unsettled, count = list(rivals), list(doubted), _FIRST_LOOK
    while True:
        hits = sample.hits([own, *running, *unsettled], count)
        duels = {each: Duel.between(found, hits[own]) for each, found in hits.items()}
        running = [each for each in running if duels[each].may_win_by(needed[each])]
        unsettled = [each for each in unsettled if not duels[each].lost]
        better = [each for each in running if duels[each].won_by(needed[each])]
        if count >= sample.size or not (running or unsettled) or (better and count >= _ENOUGH_TO_RANK):
            break
        count *= 2
    best = max(better, key=lambda each: hits[each].sum(), default=own)
    better = [each for each in better if not Duel.between(hits[each], hits[best]).lost]
    better.sort(key=lambda each: not _twins(each, best))
    shown = [own, *(better or unsettled)[:1]]
    figures = ", and ".join(f"{label(each)} gets {_accuracy(hits[each])}" for each in shown)
    return NormalizerVerdict(tuple(better), tuple(unsettled), f"Of {len(hits[own]):,} labelled inputs, {figures}.")


def _twins(one: Normalization, other: Normalization) -> bool:
    """Whether their constants are so alike, as CIFAR-10's and ImageNet's are, that a model hardly notices."""
    return all(np.allclose(a, b, rtol=0.15) for a, b in ((one.mean, other.mean), (one.std, other.std)))


def label(normalization: Normalization) -> str:
    return "mean = std = 0.5" if normalization.name == "[-1, 1]" else normalization.name


def _accuracy(hits: Hits) -> str:
    clean, *noisy = hits.mean(0)
    return f"{clean:.0%} right" + "".join(f" ({each:.0%} under noise)" for each in noisy)


class _Sample:
    """Seeded inputs, and which of them each normaliser has got right so far. It calls the model from one thread."""

    def __init__(self, network: Network, dataset: Dataset, sigma: float | None, device: torch.device) -> None:
        if dataset.labels is None:
            raise ValueError("Normalisers are tried on labelled inputs only.")
        self._labels = dataset.labels
        self._network, self._dataset, self._sigma, self._device = network, dataset, sigma, device
        wanted = min(max(_SAMPLE_VALUES // math.prod(dataset.shape), _FEWEST_INPUTS), _MOST_INPUTS)
        self.size = min(len(dataset.checkable), wanted)
        self._random = np.random.default_rng(0)
        self._indices = self._random.choice(dataset.checkable, self.size, replace=False)
        self._seen = 0
        self._hits: dict[Normalization, list[Hits]] = {}

    def hits(self, normalizations: Sequence[Normalization], count: int) -> dict[Normalization, Hits]:
        """On the first `count` inputs. One that was left out of a call must stay out."""
        indices, self._seen = self._indices[self._seen : count], count
        x = self._dataset.take(indices.tolist())
        if self._sigma:
            x = np.concatenate([x, x + self._sigma * self._random.standard_normal(x.shape, np.float32)])
        batches = torch.split(torch.from_numpy(x).to(self._device), _BATCH)
        for each in dict.fromkeys(normalizations):
            function = replace(self._network, normalization=each).function(self._dataset.shape)
            function = function if self._device.type == "cpu" else private_copy(function).to(self._device)
            with torch.inference_mode():
                copies = (batch.clone(memory_format=torch.contiguous_format) for batch in batches)
                classes = torch.cat([top_class(never_alone(function, batch)) for batch in copies]).cpu().numpy()
            self._hits.setdefault(each, []).append((classes.reshape(-1, len(indices)) == self._labels[indices]).T)
        return {each: np.concatenate(self._hits[each]) for each in normalizations}
