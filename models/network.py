"""A loaded model, and the function of the data that it stands for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from torch import nn

Role = Literal["classifier", "generator", "denoiser"]
Precision = Literal["float32", "bfloat16", "float16"]


@dataclass(frozen=True)
class Normalization:
    """(x - mean) / std for each channel, applied after the noise."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    name: str = "none"
    source: Literal["user", "file", "assumed"] = "assumed"


@dataclass(frozen=True)
class Resize:
    """How the model's authors bring an image to size: scale it, then crop the centre."""

    size: tuple[int, int]
    shortest_edge: int | None = None
    """None scales straight to `size`, with no crop."""
    interpolation: Literal["nearest", "bilinear", "bicubic"] = "bilinear"


@dataclass(frozen=True)
class Network:
    module: nn.Module
    """As loaded: float32, on the CPU, in evaluation mode, without the normaliser."""
    role: Role
    architecture: str
    input_shape: tuple[int, ...] | None
    """One input's shape, channels first for images and (latent,) for a generator; None if it takes many."""
    normalization: Normalization = Normalization()
    resize: Resize | None = None
    precision: Precision = "float32"
    class_names: tuple[str, ...] | None = None
    recipe: Mapping[str, Any] = field(default_factory=dict)
    """JSON: how smoothcert trained it, if it did."""

    def function(self, shape: tuple[int, ...]) -> nn.Module:
        """The model as a function of float32 batches (N, *shape) in the data's own space, at any N.

        A classifier normalises, adapts the layout and gives (N, classes) logits, with at least two
        classes. A generator gives images in [0, 1], channels first. A denoiser gives `shape` again.
        The result shares its weights with `module`: copy it before moving or changing it.
        """
        raise NotImplementedError
