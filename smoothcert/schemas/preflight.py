"""What was checked before a long run."""

from typing import Literal

from smoothcert.schemas.base import Precision, Record, Result


class Preflight(Record):
    """Estimates from a few inputs. Its draws never count towards a certificate."""

    shape: list[int]
    """One input as the model gets it; channels first for images."""
    value_range: list[float]
    """The least and greatest value in the dataset."""
    fingerprint: str
    """Of the dataset: the same for the same inputs, in any file format."""
    classes: int
    class_names: list[str] | None = None
    """By output, where the dataset or the model names them."""
    normalization: str
    threshold: float | None = None
    """Where a lone score was cut: class 1 is above it. Null for a model with a score for each class."""
    inputs_checked: int
    clean_accuracy: float | None = None
    noisy_accuracy: float | None = None
    largest_radius: float | None = None
    """What n can reach, when every vote agrees."""
    precision: Precision = "float32"
    float32_agreement: float | None = None
    """The share of noisy inputs on which a half-precision model gives float32's class."""


class Engine(Record):
    """How the forward pass ran. Rows are identical for one seed under one engine plan."""

    device: str
    batch: int
    lanes: int
    optimisations: list[str]
    precision: Precision
    tf32: bool
    draws_per_second: float
    grid_step: float | None = None
    """Each noisy value is rounded to a multiple of this before the model sees it. Null if there was no grid."""


class DryRunResult(Result):
    """The answer to `dry_run`: every check passed, and nothing was certified."""

    kind: Literal["dry_run"] = "dry_run"
    preflight: Preflight | None
    estimated_seconds: float | None
    """On one worker."""
