"""Questions put to finished certifications: the release gate, a comparison, and a check of a saved result."""

from typing import Annotated, Literal

from pydantic import Field

from smoothcert.schemas.base import Confidence, Record, Request
from smoothcert.schemas.figures import (
    About,
    AtLeast,
    AtMost,
    Exactly,
    PValue,
    ShareAtLeast,
    ShareAtMost,
    ShareExactly,
)
from smoothcert.schemas.function import Function
from smoothcert.vocabulary import Norm

Radius = Annotated[float, Field(ge=0)]


class GateQuery(Request):
    """Is certified accuracy at this radius at least this share, on unseen data?"""

    radius: Radius
    """In the job's norm and units."""
    min_accuracy: float = Field(ge=0, le=1)
    """A share from 0 to 1, such as 0.6."""
    confidence: Confidence = 0.95
    """A model that is truly under the threshold passes with probability at most 1 - confidence."""


class GateAnswer(Record):
    """The figures are null where the job does not answer the question."""

    function: Function | None = None
    """What the verdict is about. Null for an unfinished job, and for a result that does not record it."""
    verdict: Literal["pass", "fail", "inconclusive"]
    reason: str
    radius: Exactly
    min_accuracy: ShareExactly
    confidence: Exactly
    norm: Norm | None = None
    inputs: int | None = None
    certified: int | None = None
    accuracy: ShareAtLeast | None = None
    lower_bound: ShareAtLeast | None = None
    """On the smoothed classifier's robust accuracy on unseen data; allows for the noise and the choice of inputs."""
    upper_bound: ShareAtMost | None = None
    """On the share of unseen data that these settings would certify. It does not bound true robustness."""
    inputs_needed: int | None = None
    """Estimate: the fresh inputs that would settle an inconclusive gate, if as large a share is certified."""
    notes: list[str] = []
    """The job's own."""


class CompareQuery(Request):
    """Which of two jobs certifies more of the same inputs?"""

    radii: list[Radius] | None = Field(None, min_length=1, max_length=256)
    """By default, those that both jobs decided."""
    confidence: Confidence = 0.95


class Difference(Record):
    first: AtLeast
    second: AtLeast
    difference: About
    """The second less the first."""
    low: AtLeast | None
    high: AtMost | None
    """Estimate: the difference on unseen data lies from `low` to `high`, at the confidence. Null for one input."""


class _AtRadius(Record):
    radius: AtLeast


class AccuracyDifference(Difference, _AtRadius):
    only_first: int
    only_second: int
    """The inputs that one job certifies at this radius and the other does not."""
    p_value: PValue
    """Exact, that the two are equally accurate here; corrected for the number of radii."""
    better: Literal["first", "second"] | None
    """Null unless the difference is significant."""


class PairedComparison(Record):
    first_function: Function | None = None
    second_function: Function | None = None
    """What each job certified. Null for a result that does not record it."""
    inputs: int
    """Those that both jobs took."""
    norm: Norm
    confidence: Exactly
    certified_accuracy: list[AccuracyDifference] | None
    """Null without labels."""
    average_radius: Difference | None
    """Null where the jobs decided different radii."""
    notes: list[str]


class Verification(Record):
    """Whether a saved result follows from its own counts. It cannot show that the counts came from the model."""

    verified: bool
    checked: list[str]
    not_checked: list[str]
    problem_count: int
    problems: list[str]
    """The first of them."""
