"""The `predict` job."""

from typing import Any, Literal

from pydantic import Field

from smoothcert.errors import InputError
from smoothcert.jobs.kind import MODEL_ID, Kind
from smoothcert.schemas.base import FileRef, Id, Result, Row
from smoothcert.schemas.figures import (
    PValue,
    ShareAtLeast,
)
from smoothcert.schemas.preflight import Engine, Preflight
from smoothcert.schemas.smoothing import Draws, SmoothingRequest


class PredictRequest(SmoothingRequest):
    """Give the smoothed classifier's class for each input, or abstain."""

    kind: Literal["predict"] = "predict"
    dataset: Id | None = None
    """The inputs, with or without labels."""
    inputs: list[list[Any]] | None = Field(None, min_length=1, max_length=1000)
    """Inputs as nested lists of numbers, in place of a dataset. Images are in [0, 1]."""
    n: Draws = 1000
    """The draws for each input."""
    generator: Id | None = None
    """Project each noisy input onto this generator's range before classifying it."""

    def file_refs(self) -> list[FileRef]:
        cited = [
            FileRef("dataset", self.dataset or "", "dataset"),
            FileRef("generator", self.generator or "", "generator"),
        ]
        return [*super().file_refs(), *(ref for ref in cited if ref.id)]

    def check(self, dimension: int | None = None) -> None:
        from smoothcert.theory.confidence import draws_needed

        super().check(dimension)
        if (self.dataset is None) == (self.inputs is None):
            raise InputError("Give either dataset or inputs, and not both.", field="dataset")
        needed = draws_needed(p=0.5, alpha=self.alpha / 2)
        if self.n < needed:
            raise InputError(
                f"n = {self.n} always abstains at alpha = {self.alpha:g}: n must be at least {needed}.", field="n"
            )

    def most_draws(self, inputs: int) -> int:
        return len(self.select.indices(len(self.inputs) if self.inputs else inputs)) * self.n


class PredictRow(Row):
    """The smoothed class is `prediction`, except with probability alpha. This is no radius."""

    label: int | None
    prediction: int | None
    """Null for an abstention."""
    votes: int
    runner_up_votes: int
    draws: int
    p_value: PValue


class PredictResult(Result):
    kind: Literal["predict"] = "predict"
    inputs: int
    accuracy: ShareAtLeast | None
    """Abstentions count as wrong. Null without labels."""
    abstained: int
    draws: int
    predictions: list[int | None] | None
    """The class of each input, when they were given inline."""
    preflight: Preflight
    engine: Engine


KIND = Kind(
    PredictRequest,
    PredictRow,
    PredictResult,
    title="Predict",
    purpose="The smoothed class of each input",
    first_fields=("model", "dataset", "sigma", "n", "select.count"),
    examples={"Predict an input given inline": {"model": MODEL_ID, "inputs": [[0.2, -1.3]], "sigma": 0.25}},
)
