"""Training a generator against a DCGAN discriminator (Radford, Metz and Chintala, 2016)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from smoothcert.measure.training.draws import Purpose, TrainingDraws
from smoothcert.measure.training.examples import Examples
from smoothcert.measure.training.schedule import TrainingSchedule
from smoothcert.measure.training.trainer import SETTLING_BATCHES, Trainer


class Discriminator(nn.Module):
    """The logit that an image in [0, 1] is real. Strided convolutions halve it until a side is under 8."""

    def __init__(self, shape: tuple[int, ...], width: int) -> None:
        super().__init__()
        channels, rows, columns = shape
        layers: list[nn.Module] = []
        while min(rows, columns) >= 8:
            first = not layers
            wider = width if first else min(2 * channels, 8 * width)
            convolution = nn.Conv2d(channels, wider, 4, stride=2, padding=1, bias=False)
            nn.init.normal_(convolution.weight, std=0.02)
            layers += [convolution, nn.Identity() if first else nn.BatchNorm2d(wider), nn.LeakyReLU(0.2, inplace=True)]
            channels, rows, columns = wider, rows // 2, columns // 2
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * rows * columns, 1, bias=False))

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.layers(2 * images - 1)
        return logits


def matching_width(generator: nn.Module) -> int:
    """The width of a discriminator that is this generator's equal: that of its last hidden layer."""
    layers = [layer for layer in generator.modules() if isinstance(layer, nn.ConvTranspose2d)]
    return layers[-1].in_channels if layers else 64


class GanTrainer(Trainer):
    """`generator` takes (N, latent) standard normal vectors to images in [0, 1]. The loss is the non-saturating one."""

    def __init__(
        self,
        generator: nn.Module,
        discriminator: nn.Module,
        latent: tuple[int, ...],
        examples: Examples,
        schedule: TrainingSchedule,
        seed: int,
    ) -> None:
        optimizers = [schedule.optimizer_for(generator), schedule.optimizer_for(discriminator)]
        super().__init__(nn.ModuleList([generator, discriminator]), optimizers, examples, schedule, seed)
        self.generator, self.discriminator, self.latent = generator, discriminator, latent

    def update(self, x: Tensor, positions: Tensor, draws: TrainingDraws, progress: float) -> None:
        for_generator, for_discriminator = self.optimizers
        fake = self.generator(self._latents(draws, len(x)))
        errors = functional.softplus(-self.discriminator(x)) + functional.softplus(self.discriminator(fake.detach()))
        self.descend(for_discriminator, errors.mean(), "discriminator_loss")
        self.descend(for_generator, functional.softplus(-self.discriminator(fake)).mean())

    @torch.no_grad()
    def settle(self, draws: TrainingDraws) -> Tensor:
        update_bn([self._latents(draws, self.schedule.batch_size) for _ in range(SETTLING_BATCHES)], self.generator)
        return self.samples(2)

    @torch.no_grad()
    def samples(self, count: int) -> Tensor:
        self.generator.eval()
        images: Tensor = self.generator(self._latents(TrainingDraws(self.seed, Purpose.CHECK, 0, self.device), count))
        return images

    def _latents(self, draws: TrainingDraws, count: int) -> Tensor:
        return draws.normal(count, math.prod(self.latent)).view(count, *self.latent)
