"""The `gate` job."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from smoothcert.errors import InputError
from smoothcert.jobs.kind import DATASET_ID, MODEL_ID, Kind
from smoothcert.schemas.base import Confidence, FileRef, Id, Result, Row
from smoothcert.schemas.figures import Exactly, ShareAtLeast, ShareAtMost, ShareExactly
from smoothcert.schemas.gate import MinAccuracy, ModelHash, Radius
from smoothcert.schemas.preflight import Engine, Preflight
from smoothcert.schemas.scales import FeatureChange
from smoothcert.schemas.smoothing import SmoothingRequest
from smoothcert.theory.sequential.schedule import Ending, GateSchedule
from smoothcert.vocabulary import GateVerdict, Norm

if TYPE_CHECKING:
    from smoothcert.theory.noise import Noise


class GateRequest(SmoothingRequest):
    """Pass or fail a release: is this share of unseen data provably robust at this radius?"""

    kind: Literal["gate"] = "gate"
    dataset: Id
    """Labelled inputs that played no part in training. It takes as many as it needs, in random order."""
    radius: Radius
    """In the data's own units, as σ is."""
    min_accuracy: MinAccuracy
    """The share that must be correct and robust, from 0 to 1, such as 0.6."""
    confidence: Confidence = 0.95
    """A false pass has probability at most 1 - confidence, and so has a false fail."""
    norm: Norm = "l2"
    """The norm that the radius is in."""
    max_draws: int | None = Field(None, ge=1, le=10**15)
    """End as inconclusive rather than take more draws than this."""
    model_sha256: ModelHash | None = None
    """Refuse any model but the one with this SHA-256, of its file or of its function."""

    def file_refs(self) -> list[FileRef]:
        return [*super().file_refs(), FileRef("dataset", self.dataset, "dataset")]

    def check(self, dimension: int | None = None) -> None:
        super().check(dimension)
        if dimension is not None:
            self.vote_rate(self.noise_at(self.sigma, dimension))

    @property
    def norm_name(self) -> str:
        return f"scaled {self.norm}" if self.feature_scale else self.norm

    def vote_rate(self, noise: "Noise") -> float:
        """What the radius needs, with the allowance for floating point. Raises InputError if it is out of reach."""
        from smoothcert.results.wording import DOWN, number
        from smoothcert.theory.noise.grid import rounding_allowance
        from smoothcert.theory.sequential.design import HIGHEST_VOTE_RATE, fewest_draws

        allowance = rounding_allowance(noise)
        if (rate := noise.needed(self.radius, self.norm) + allowance) > HIGHEST_VOTE_RATE:
            reach = number(noise.radius(HIGHEST_VOTE_RATE - allowance, self.norm), DOWN)
            raise InputError(
                f"With sigma = {self.sigma:g}, a gate reaches {self.norm} radii up to {reach}. Raise sigma, or lower "
                "the radius. Both are in the data's own units.",
                field="radius",
            )
        if self.max_draws is not None and self.max_draws < fewest_draws(rate):
            raise InputError(f"At this radius, one input can take {fewest_draws(rate):,} draws.", field="max_draws")
        return rate

    def most_draws(self, inputs: int) -> int:
        """Without `max_draws`, the limit on a job's draws is its budget."""
        return self.max_draws or 0

    def ordered(self, dataset_inputs: int, most: int) -> Sequence[int]:
        """The indices of the selected inputs, in the random order in which they are taken."""
        from smoothcert.theory.order import random_order

        indices = self.select.indices(dataset_inputs)
        return [indices[place] for place in random_order(len(indices), self.fixed_seed, "gate")[:most].tolist()]


class GateRow(Row):
    """One input's counts. They certify nothing about that input."""

    label: int
    votes: int
    draws: int
    """All that this input has had; `votes` of them were for its label."""
    recount: bool
    """Whether the input has an earlier row. Once the data has run out, those in doubt get more draws."""


class GateResult(Result):
    """The robust share is that of the unseen inputs whose label's vote rate is high enough to certify the radius."""

    kind: Literal["gate"] = "gate"
    verdict: GateVerdict
    reason: str
    radius: Exactly
    min_accuracy: ShareExactly
    confidence: Exactly
    lower_bound: ShareAtLeast
    """On the robust share, and so on the smoothed classifier's robust accuracy, at the request's confidence."""
    upper_bound: ShareAtMost
    """On the robust share, which is the most that any n could certify. It does not bound true robustness."""
    inputs: int
    draws: int
    ended: Ending
    """`settled`, or what ran out: the `inputs` or the `draws`."""
    features: list[FeatureChange] | None = None
    """With `feature_scale`: the change of each feature alone that the radius stands for."""
    schedule: GateSchedule
    preflight: Preflight
    engine: Engine

    def __bool__(self) -> bool:
        """True only for a pass, so that `assert result` cannot let a release through."""
        return self.verdict == "pass"

    @property
    def headline(self) -> str:
        return f"{self.verdict}. {self.reason}"


_EXAMPLE = {"model": MODEL_ID, "dataset": DATASET_ID, "sigma": 0.25, "radius": 0.25, "min_accuracy": 0.5}
KIND = Kind(
    GateRequest,
    GateRow,
    GateResult,
    title="Release gate",
    purpose="Pass or fail, in as few draws as that takes",
    first_fields=("model", "dataset", "sigma", "radius", "min_accuracy", "confidence"),
    examples={"Is half of the data provably robust at radius 0.25?": _EXAMPLE},
)
