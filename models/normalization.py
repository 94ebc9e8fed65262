"""The usual normalisation constants, and the choice among them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from smoothcert.errors import InputError
from smoothcert.models.network import Normalization

_CIFAR_MEAN = (0.4914, 0.4822, 0.4465)
_IMAGENET_MEAN = (0.485, 0.456, 0.406)

PRESETS: dict[str, Normalization] = {
    preset.name: preset
    for preset in (
        Normalization(),
        Normalization(_CIFAR_MEAN, (0.2023, 0.1994, 0.2010), "cifar10"),
        Normalization(_CIFAR_MEAN, (1.0,), "cifar10-mean"),
        Normalization(_IMAGENET_MEAN, (0.229, 0.224, 0.225), "imagenet"),
        Normalization(_IMAGENET_MEAN, (1.0,), "imagenet-mean"),
        Normalization((0.1307,), (0.3081,), "mnist"),
    )
}

SIGNED = Normalization((0.5,), (0.5,), "[-1, 1]")
BYTES = Normalization((0.0,), (1 / 255,), "[0, 255]")


def preset(name: str) -> Normalization:
    """The preset that a user named."""
    if name not in PRESETS:
        raise InputError(f"No normalisation is called {name!r}. They are: {', '.join(PRESETS)}.", field="normalize")
    return replace(PRESETS[name], source="user")


def constants(mean: Sequence[float], std: Sequence[float], source: Literal["user", "file", "assumed"]) -> Normalization:
    """These constants, under the name of the preset that has them, if one does."""
    mean, std = tuple(map(float, mean)), tuple(map(float, std))
    if not mean or not all(abs(value) < 1e30 for value in mean):
        raise InputError(f"The normalisation's mean must be finite numbers, not {list(mean[:8])}.", field="mean")
    if not std or not all(1e-30 < value < 1e30 for value in std):
        raise InputError(f"The normalisation's std must be finite and above 0, not {list(std[:8])}.", field="std")
    if len(mean) != len(std) and 1 not in (len(mean), len(std)):
        raise InputError(f"The normalisation has {len(mean)} means and {len(std)} standard deviations.", field="std")
    names = (known.name for known in (*PRESETS.values(), SIGNED) if _same(known.mean, mean) and _same(known.std, std))
    return Normalization(mean, std, next(names, "custom"), source)


def _same(known: tuple[float, ...], given: tuple[float, ...]) -> bool:
    known = known * len(given) if len(known) == 1 else known
    return len(known) == len(given) and all(math.isclose(a, b, rel_tol=1e-6) for a, b in zip(known, given, strict=True))


def for_range(low: float, high: float) -> Normalization:
    """The units of a generator whose values, even for extreme latents, stay between these two."""
    if -1.5 <= low < -0.25 and high <= 1.5:
        return SIGNED
    if low >= 0 and 127 < high <= 255:
        return BYTES
    return Normalization()
