"""A loaded model, and the function of the data that it stands for."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import nn

from smoothcert.errors import InputError
from smoothcert.models.layers import Denormalize, Normalize, Reshape
from smoothcert.models.probing import MisfitError, as_logits, single_output
from smoothcert.models.shapes import Shape, canonical, readings, relayout

Role = Literal["classifier", "generator", "denoiser"]
Precision = Literal["float32", "bfloat16", "float16"]
NamedBy = Literal["user", "file", "guess"]


@dataclass(frozen=True)
class Normalization:
    """(x - mean) / std for each channel, applied after the noise."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    name: str = "none"
    source: Literal["user", "file", "assumed"] = "assumed"

    def fits(self, shape: Shape) -> bool:
        """Whether the constants suit inputs of this shape: one in all, or one for each channel or feature."""
        return {len(self.mean), len(self.std)} <= {1, shape[0]}

    def layers(self, kind: type[Normalize], shape: Shape) -> list[nn.Module]:
        if set(self.mean) == {0} and set(self.std) == {1}:
            return []
        if not self.fits(shape):
            raise InputError(
                f"The normalisation {self.name} has constants for {max(len(self.mean), len(self.std))} channels, "
                f"and the data has shape {shape}. Choose another with `normalize`, or give `mean` and `std`.",
                field="normalize",
            )
        axes = (-1, *[1] * (len(shape) - 1))
        return [kind(*(torch.tensor(values, dtype=torch.float32).reshape(axes) for values in (self.mean, self.std)))]


@dataclass(frozen=True)
class Resize:
    """How the model's authors bring an image to size: scale it, then crop the centre."""

    size: tuple[int, int]
    shortest_edge: int | None = None
    """None scales straight to `size`, with no crop."""
    interpolation: Literal["nearest", "bilinear", "bicubic"] = "bilinear"

    def __post_init__(self) -> None:
        edge = min(self.size) if self.shortest_edge is None else self.shortest_edge
        if not all(type(side) is int and 0 < side < 2**15 for side in (*self.size, edge)):
            raise InputError("The model's image size is not a whole number of pixels from 1 to 32,767.")
        if self.interpolation not in ("nearest", "bilinear", "bicubic"):
            raise InputError("The model asks for a way to resize other than nearest, bilinear or bicubic.")


@dataclass(frozen=True)
class Network:
    module: nn.Module
    """As loaded: float32, on the CPU, in evaluation mode, without the normaliser."""
    role: Role
    architecture: str
    input_shape: tuple[int, ...] | None
    """One input's shape, channels first for images and (latent,) for a generator; None if it takes many."""
    normalization: Normalization = Normalization()
    """The units of a classifier's input, a denoiser's input and output, or a generator's output."""
    resize: Resize | None = None
    precision: Precision = "float32"
    class_names: tuple[str, ...] | None = None
    recipe: Mapping[str, Any] = field(default_factory=dict)
    """JSON: how smoothcert trained it, if it did."""
    format: str = "module"
    """What it was read from: state_dict, safetensors, pt2, onnx, huggingface or module."""
    admits: Callable[[Shape], bool] | None = None
    """For a graph that takes many shapes: whether it was recorded for this one."""
    named_by: NamedBy = "file"
    """Who says what the forward pass is. A graph is its own file's word, and a module is the user's.

    `guess` is a state dict that only looks like `architecture`. No job runs it.
    """
    threshold: float | None = None
    """Where the user says that a lone score changes from class 0 to class 1."""

    @property
    def differentiable(self) -> bool:
        """Whether gradients reach the input. They do not pass through onnxruntime."""
        return all(getattr(part, "differentiable", True) for part in self.module.modules())

    def function(self, shape: tuple[int, ...]) -> nn.Module:
        """The model as a function of float32 batches (N, *shape) in the data's own space, at any N.

        A classifier normalises, adapts the layout and gives (N, classes) logits, with at least two
        classes. A generator gives images in [0, 1], channels first. A denoiser gives `shape` again.
        The result shares its weights with `module`: copy it before moving or changing it.
        """
        shape = tuple(shape)
        failures = []
        for wanted in readings(shape) if self.input_shape is None else [self.input_shape]:
            try:
                return nn.Sequential(*self._layers(shape, wanted)).eval()
            except MisfitError as failure:
                failures.append(failure)
        if shape == self.input_shape:
            raise InputError(f"The {self.role} ({self.architecture}) cannot be used: {failures[0]}.")
        takes = "" if self.input_shape is None else f", which takes {self.input_shape}"
        raise InputError(
            f"Inputs of shape {shape} do not fit the {self.role} ({self.architecture}){takes}: {failures[0]}."
        )

    def _layers(self, shape: Shape, wanted: Shape) -> list[nn.Module]:
        # Channels are normalised in whichever of the two shapes is an image.
        image = max(canonical(shape), canonical(wanted), key=len)
        to_image, to_model = relayout(shape, image), relayout(image, wanted)
        if to_image is None or to_model is None:
            raise MisfitError(_mismatch(shape, wanted))
        if self.admits is not None and not self.admits(wanted):
            raise MisfitError("it was exported for other sizes")
        model, output = single_output(self.module, wanted)
        if self.role == "generator":
            made = canonical(output)
            return [*_way(shape, wanted), *model, *_way(output, made), *self.normalization.layers(Denormalize, made)]
        before = [*to_image, *self.normalization.layers(Normalize, image), *to_model]
        if self.role == "classifier":
            return [*before, *model, *as_logits(model, wanted, output)]
        if relayout(output, image) is None and output != wanted:
            raise MisfitError(f"it gives shape {output}, where a denoiser gives the shape that it takes")
        after = [*_way(output, image), *self.normalization.layers(Denormalize, image)]
        return [*before, *model, *after, *_way(image, shape)]


def network_taking(
    shape: Shape, module: nn.Module, role: Role, format: str, admits: Callable[[Shape], bool] | None = None
) -> Network:
    """The network of a graph that takes inputs of `shape`, or of every shape that it `admits`."""
    if admits is not None:
        return Network(module, role, format, None, format=format, admits=admits)
    before = _way(canonical(shape), shape)
    return Network(
        nn.Sequential(*before, module).eval() if before else module, role, format, canonical(shape), format=format
    )


def _way(given: Shape, wanted: Shape) -> list[nn.Module]:
    """Between two shapes that are known to hold the same input."""
    layers = relayout(given, wanted)
    return [Reshape(wanted)] if layers is None else layers


def _mismatch(given: Shape, wanted: Shape) -> str:
    if math.prod(given) == math.prod(wanted) and len(canonical(given)) == 1:
        return "flat rows do not say in which order they hold the colours; save them as (N, height, width, 3)"
    return "check that the model and the data belong together"
