"""Training a classifier: plain, with noise, with consistency regularisation, or against an adversary."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from smoothcert.measure.training.draws import TrainingDraws
from smoothcert.measure.training.examples import Examples
from smoothcert.measure.training.losses import Adversary, consistency_penalty
from smoothcert.measure.training.schedule import TrainingSchedule
from smoothcert.measure.training.trainer import SETTLING_BATCHES, Trainer
from smoothcert.theory.noise import Noise

FEWEST_SETTLING_INPUTS = 256
RAMP = 0.25
"""The share of the run over which epsilon and λ grow from 0. At full strength, a constant output is a local optimum."""


@dataclass(frozen=True)
class Defence:
    """What the model must withstand. With noise and an adversary, the attack sees the noise (Salman et al., 2019)."""

    noise: Noise | None = None
    adversary: Adversary | None = None
    consistency_weight: float | None = None
    scales: Tensor | None = None
    """With the shape of one input: what the noise and the adversary's steps are multiplied by."""


class ClassifierTrainer(Trainer):
    """`model` takes inputs in the data's own space, so noise and attacks come before its normaliser."""

    def __init__(
        self,
        model: nn.Module,
        examples: Examples,
        held_out: Examples,
        defence: Defence,
        schedule: TrainingSchedule,
        seed: int,
    ) -> None:
        checks = math.ceil(len(held_out) / schedule.batch_size)
        super().__init__(model, [schedule.optimizer_for(model)], examples, schedule, seed, checks)
        self.model, self.held_out, self.defence = model, held_out, defence

    def update(self, x: Tensor, positions: Tensor, draws: TrainingDraws, progress: float) -> None:
        y, strength = self.examples.labels(positions), min(progress / RAMP, 1.0)
        if self.defence.consistency_weight:
            x, y = torch.cat([x, x]), torch.cat([y, y])
        logits = self.model(self._disturbed(x, y, draws, strength))
        loss = functional.cross_entropy(logits, y)
        if weight := self.defence.consistency_weight:
            loss = loss + strength * consistency_penalty(logits.reshape(2, len(y) // 2, -1), weight)
        self.descend(self.optimizers[0], loss)

    @torch.no_grad()
    def settle(self, draws: TrainingDraws) -> Tensor:
        order = torch.from_numpy(draws.choices.permutation(len(self.examples))).to(self.device)
        if any(hasattr(part, "running_mean") for part in self.model.modules()):
            size, steps = self.schedule.batch_size, self.schedule.epochs * self.updates
            # A short run takes fewer, so that they stay a small part of its time.
            wanted = max(steps // SETTLING_BATCHES, math.ceil(FEWEST_SETTLING_INPUTS / size))
            batches = torch.split(order, size)[: min(wanted, self.updates, SETTLING_BATCHES)]
            inputs = [self._disturbed(self.examples.inputs(at), self.examples.labels(at), draws) for at in batches]
            update_bn(inputs, self.model)
        logits: Tensor = self.model.eval()(self.examples.inputs(order[:2]))
        return logits

    @torch.no_grad()
    def check(self, batch: int, draws: TrainingDraws) -> None:
        size = self.schedule.batch_size
        positions = torch.arange(batch * size, min((batch + 1) * size, len(self.held_out)), device=self.device)
        x, y = self.held_out.inputs(positions), self.held_out.labels(positions)
        self.model.eval()
        trials, noise = {"clean_accuracy": x}, None
        if self.defence.noise:
            noise = draws.noise(self.defence.noise, x, self.defence.scales)
            trials["noisy_accuracy"] = x + noise
        if self.defence.adversary:
            attacked = self._attacked(self.defence.adversary, x, y, noise, draws)
            trials["adversarial_accuracy"] = attacked if noise is None else attacked + noise
        for name, inputs in trials.items():
            self.tally(name, (self.model(inputs).argmax(1) == y).sum(), len(y))
        self.model.train()

    def _disturbed(self, x: Tensor, y: Tensor, draws: TrainingDraws, strength: float = 1.0) -> Tensor:
        noise = draws.noise(self.defence.noise, x, self.defence.scales) if self.defence.noise else None
        if adversary := self.defence.adversary:
            self.model.eval()
            x = self._attacked(replace(adversary, epsilon=strength * adversary.epsilon), x, y, noise, draws)
            self.model.train()
        return x if noise is None else noise.add_(x)

    def _attacked(
        self, adversary: Adversary, x: Tensor, y: Tensor, noise: Tensor | None, draws: TrainingDraws
    ) -> Tensor:
        model = self.model if noise is None else lambda point: self.model(point + noise)
        return adversary.perturb(model, x, y, draws.uniform(x), self.defence.scales)
