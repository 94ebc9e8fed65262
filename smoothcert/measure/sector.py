"""Wu et al.'s worst case, as a model."""

import torch
from torch import nn

from smoothcert.theory.ceilings import Sector


class SectorClassifier(nn.Module):
    """Class 1 on a ball around `centre`, less a sector that opens towards `direction`; class 0 elsewhere.

    With `theory.ceilings.worst_sector` its vote rate at the centre is the given p, and at most 1/2 at
    `centre + shift`. A cosine of 1 leaves the whole ball.
    """

    centre: torch.Tensor
    direction: torch.Tensor

    def __init__(self, sector: Sector, centre: torch.Tensor, direction: torch.Tensor | None = None) -> None:
        """The direction is the diagonal unless given: the shortest shift in ℓ∞."""
        super().__init__()
        self.sector = sector
        direction = torch.ones_like(centre) if direction is None else direction
        self.register_buffer("centre", centre.clone())
        self.register_buffer("direction", direction / direction.norm())

    @property
    def shift(self) -> torch.Tensor:
        """The perturbation that ends the class's majority."""
        return self.sector.shift * self.direction

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        z = (x - self.centre).flatten(1)
        length = (z * z).sum(1, keepdim=True).sqrt()
        along = (z * self.direction.flatten()).sum(1, keepdim=True)
        margin = torch.minimum(self.sector.radius - length, self.sector.cosine * length - along)
        return torch.cat([-margin, margin], 1)
