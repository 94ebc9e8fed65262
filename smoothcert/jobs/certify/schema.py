"""The `certify` job."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, field_validator

from smoothcert.errors import InputError
from smoothcert.jobs.kind import DATASET_ID, MODEL_ID, Kind
from smoothcert.results.wording import DOWN, given, number, percent
from smoothcert.schemas.base import Confidence, Record, Result, Row
from smoothcert.schemas.diagnosis import Diagnosis
from smoothcert.schemas.figures import (
    AtLeast,
    AtMost,
    Exactly,
    ShareAtLeast,
)
from smoothcert.schemas.preflight import Engine, Preflight
from smoothcert.schemas.scales import FeatureChange
from smoothcert.schemas.smoothing import Draws, InputsRequest, SamplingRequest, SmoothingRequest
from smoothcert.vocabulary import Norm

if TYPE_CHECKING:
    from smoothcert.theory.noise import Noise
    from smoothcert.theory.stopping import GuidedCounts, Rule
    from smoothcert.theory.stopping.claims import Claims


class RateBand(Record):
    """Vote rates from `low` up to `high` are tested at `alpha` after `draws`, and at `alpha_elsewhere` otherwise."""

    low: AtLeast
    high: AtMost
    draws: int
    alpha: Exactly
    alpha_elsewhere: Exactly


class RadiusWager(Record):
    """How guided draws test one radius."""

    guesses: list[Exactly]
    """For each stratum: its rate of misses. A wrong guess cannot make a certificate false."""
    run_chances: list[Exactly]
    """For each stratum: the chance that the model runs on a draw that is proposed there."""
    stakes: list[Exactly]
    shares: list[Exactly]
    """Of the first wealth, for each of the `stakes`."""


class StoppingSchedule(Record):
    """All that a reader needs to check a row's radius from its counts. It is fixed before the first draw."""

    looks: list[int]
    """The totals of draws at which a radius can be certified."""
    wrong_class_draws: int | None
    """The one look of an input whose chosen class is not its label."""
    radii: list[Exactly] | None
    """The radii that an adaptive job decided. It says nothing of those between or above them."""
    vote_rates: list[AtMost] | None
    """What each of `radii` needs. The tests are of these plus the allowance."""
    most_misses: list[list[int]] | None
    """For each of `radii` and each look: the most votes for other classes with which it passes, or -1."""
    tolerance: Exactly | None
    """Without radii: the share of its radius that an input may give up, on average."""
    bands: list[RateBand] | None
    allowance: AtMost = 0
    """For floating point: what is taken off a bound from the counts to give `p_lower`. 0 if there was no grid."""
    edges: list[Exactly] | None = None
    """Between the strata of guided draws, in standard deviations of the noise along the guide."""
    wagers: list[RadiusWager | None] | None = None
    """For each of `radii`, if guided draws may test it."""

    @classmethod
    def of(cls, rule: "Rule") -> Self:
        return cls.model_validate(asdict(rule.schedule))

    def decided(self, asked: Sequence[float] | None, largest: float) -> list[float] | None:
        """0, and those of a job's radii that its n could reach. None for a job without radii."""
        if not asked:
            return None
        reached = (radius for radius in asked if (radius in self.radii if self.radii else radius <= largest))
        return sorted({0.0, *reached})

    def claims(self, options: "CertifyOptions", noise: "Noise") -> "Claims":
        """What rows may claim under this schedule, whichever rule made it."""
        from smoothcert.theory.stopping.claims import Claims
        from smoothcert.theory.stopping.protocol import Band, Schedule, Wager

        plain_types: dict[type, type] = {StoppingSchedule: Schedule, RateBand: Band, RadiusWager: Wager}

        def frozen(value: Any) -> Any:
            if isinstance(value, list):
                return tuple(map(frozen, value))
            plain = plain_types.get(type(value))
            return plain(**{name: frozen(part) for name, part in value}) if plain else value

        return Claims(frozen(self), noise, options.norm, options.alpha)


class CertifyOptions(SamplingRequest):
    """How to certify, for any model and σ."""

    norm: Norm = "l2"
    """The norm that radii are in."""
    n: Draws = 100_000
    """The most draws that estimate one input's vote rate."""
    n0: Draws = 100
    """The draws that choose one input's class."""
    stopping: Literal["adaptive", "fixed"] = "adaptive"
    """`fixed` takes exactly n draws for every input."""
    radii: list[Annotated[float, Field(ge=0, le=1e12)]] | None = Field(None, min_length=1, max_length=256)
    """Decide just these radii, with far fewer draws. One list serves any σ: those that n cannot reach stay null."""
    tolerance: float | None = Field(None, gt=0, lt=1)
    """Without radii: the share of its radius that an input may give up, on average, to stop early. 0.01 if absent."""
    guided: bool = True
    """With radii: spend a costly input's draws where its vote is in doubt, for the same guarantee."""
    confidence: Confidence = 0.95
    """Of the lower bounds on certified accuracy."""

    @classmethod
    def recorded(cls, fields: Mapping[str, Any]) -> Self:
        """A record that does not say is older than guided draws."""
        return super().recorded({"guided": False, **fields})

    @field_validator("radii")
    @classmethod
    def _rising(cls, radii: list[float] | None) -> list[float] | None:
        return radii and sorted({abs(radius) for radius in radii})

    def check_at(self, sigma: float, dimension: int | None) -> None:
        """Raise InputError if n can reach nothing that is asked at this σ."""
        if self.tolerance is not None and (self.radii or self.stopping == "fixed"):
            raise InputError("tolerance applies only to adaptive stopping without radii.", field="tolerance")
        if refusal := self.shortfall(0, sigma, dimension):
            raise refusal
        if self.radii and not self.radii_in_reach(sigma, dimension):
            way_out = "To run it anyway, as one σ of several, add the radius 0."
            raise InputError(f"{self.shortfall(self.radii[-1], sigma, dimension)} {way_out}", field="radii")

    def shortfall(self, radius: float, sigma: float, dimension: int | None) -> InputError | None:
        """Why n cannot reach this radius, with the n that would. None if it can, or if that needs the dimension."""
        from smoothcert.theory.stopping import check_request

        try:
            check_request(
                noise=self.noise,
                sigma=sigma,
                exponent=self.exponent,
                dimension=dimension,
                norm=self.norm,
                n=self.n,
                alpha=self.alpha,
                radii=[radius],
                nested_only=self.older_radii,
            )
        except InputError as refusal:
            return refusal
        return None

    def radii_in_reach(self, sigma: float, dimension: int | None) -> list[float]:
        radii = self.radii or []
        return radii[: bisect_left(radii, True, key=lambda radius: bool(self.shortfall(radius, sigma, dimension)))]

    @property
    def stops_at_radii(self) -> bool:
        """Whether each row's radius and `p_lower` are only those of a requested radius."""
        return bool(self.radii) and self.stopping == "adaptive"

    def rule_at(self, sigma: float, dimension: int, allowance: float | None = None) -> "Rule":
        """The stopping rule, for the radii in reach and with a recorded `allowance` if given. Raises as `check_at`."""
        from smoothcert.theory.stopping import make_rule

        if self.radii:
            self.check_at(sigma, dimension)
        return make_rule(
            self.noise_at(sigma, dimension),
            norm=self.norm,
            n=self.n,
            n0=self.n0,
            alpha=self.alpha,
            stopping=self.stopping,
            radii=tuple(self.radii_in_reach(sigma, dimension)) or None,
            tolerance=self.tolerance,
            allowance=allowance,
            guided=self.guided and self.feature_scale is None,
        )


class CertifyRequest(SmoothingRequest, CertifyOptions, InputsRequest):
    """Certify each input: a radius within which the smoothed classifier keeps its class."""

    kind: Literal["certify"] = "certify"

    def check(self, dimension: int | None = None) -> None:
        super().check(dimension)
        self.check_at(self.sigma, dimension)

    def most_draws(self, inputs: int) -> int:
        return self.selected(inputs) * (self.n + self.n0)


def counts_as_certified(label: int | None, prediction: int | None) -> bool:
    """Whether a row's radius counts: it claims a class, and no label says otherwise."""
    return prediction is not None and label in (None, prediction)


class StrataCounts(Record):
    """Guided draws, for each stratum: those proposed, those of them that the model ran on, and its misses there."""

    proposed: list[int]
    run: list[int]
    missed: list[int]

    @property
    def counts(self) -> "GuidedCounts":
        from smoothcert.theory.stopping import GuidedCounts

        return GuidedCounts(tuple(self.proposed), tuple(self.run), tuple(self.missed))


class CertifyRow(Row):
    """Certificate: the smoothed class is `prediction` within `radius`, except with probability alpha."""

    label: int | None
    prediction: int | None
    """Null where nothing is claimed."""
    radius: AtLeast
    p_lower: AtLeast
    """The lower confidence bound on the vote rate that `radius` follows from."""
    votes: int
    draws: int
    """Estimation draws taken, other than guided ones; `votes` of them were for `candidate`."""
    candidate: int
    """The class that selection chose."""
    selection_draws: int
    stopped: str
    """Why sampling ended."""
    label_votes: int | None = None
    label_draws: int | None = None
    """The label's votes, whether or not it was chosen, in draws whose number was fixed beforehand: the first n0, or
    with fixed stopping all n0 + n. Null without a label, and in a result of the first release.
    """
    rival: int | None = None
    rival_votes: int | None = None
    """The other class with the most votes in selection, and those votes. With 0 votes there is no rival. Both are
    null in a result of an earlier release.
    """
    guide_draws: int = 0
    """Those that went into the search for a guide. They count towards no bound."""
    strata: StrataCounts | None = None
    """The guided draws that followed `draws`, if there were any."""

    @property
    def total_draws(self) -> int:
        return self.selection_draws + self.draws + self.guide_draws + (sum(self.strata.run) if self.strata else 0)

    @property
    def label_rate(self) -> float | None:
        """Estimate, unbiased: how often the model gives the label under noise."""
        return self.label_votes / self.label_draws if self.label_votes is not None and self.label_draws else None

    @property
    def abstained(self) -> bool:
        """A wrong class that was not worth confirming is a mistake, not an abstention."""
        return self.prediction is None and self.stopped != "unconfirmed"

    @property
    def wrong(self) -> bool:
        """Whether the input has a label, and the chosen class is another."""
        return self.label not in (None, self.candidate)

    def certified_at(self, radius: float) -> bool:
        """Whether the row counts towards certified accuracy at this radius."""
        return self.label is not None and counts_as_certified(self.label, self.prediction) and self.radius >= radius


class AccuracyPoint(Record):
    radius: AtLeast
    accuracy: ShareAtLeast | None
    """The share of all selected inputs that are correct and certified at this radius. Null where n cannot reach it."""
    lower_bound: ShareAtLeast | None
    """On unseen data, at the request's confidence. Also null if the inputs are no fair sample: the notes say why."""


class Certification(Record):
    """The figures of one smoothed classifier on one set of inputs."""

    inputs: int
    dimension: int
    """How many of an input's values get noise."""
    certified_accuracy: list[AccuracyPoint] | None
    """Null without labels."""
    average_radius: AtLeast
    """Wrong and abstained inputs count as 0."""
    abstained: int
    misclassified: int
    draws: int
    draws_saved: int
    """Against n0 + n for every input."""
    largest_radius: AtLeast
    """What n can reach."""
    stopping: StoppingSchedule
    features: list[FeatureChange] | None = None
    """With `feature_scale`, of up to 1,024 numbers: the change that each feature can bear alone."""

    @property
    def headline(self) -> str | None:
        points = self.certified_accuracy or []
        # At 0, and at one radius more. A quarter of the way to n's reach is about σ.
        shown = [*points[:1], *points[max(1, len(points) // 4) :][:1]]
        shares = [f"{percent(at.accuracy, DOWN)} at {given(at.radius)}" for at in shown if at.accuracy is not None]
        average = f"average radius {number(self.average_radius, DOWN)}"
        return f"certified accuracy {' and '.join(shares)}, {average}" if shares else average


class CertifyResult(Certification, Result):
    kind: Literal["certify"] = "certify"
    diagnosis: Diagnosis | None = None
    """Null in a result of the first release."""
    preflight: Preflight
    engine: Engine


KIND = Kind(
    CertifyRequest,
    CertifyRow,
    CertifyResult,
    title="Certify",
    purpose="A proven radius for each input",
    first_fields=("model", "dataset", "sigma", "radii", "n", "select.count", "select.random"),
    examples={
        "Certify every 20th input": {"model": MODEL_ID, "dataset": DATASET_ID, "sigma": 0.25, "select": {"step": 20}},
        "Decide three radii, with far fewer draws": {
            "model": MODEL_ID,
            "dataset": DATASET_ID,
            "sigma": 0.25,
            "radii": [0.25, 0.5, 0.75],
        },
        "Check the set-up and estimate the time": {
            "model": MODEL_ID,
            "dataset": DATASET_ID,
            "sigma": 0.25,
            "dry_run": True,
        },
    },
)
