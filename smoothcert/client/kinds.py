"""The client's method for each job kind, with every keyword typed. A test holds them equal to the requests' fields."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Unpack

from smoothcert.client.finished import Finished
from smoothcert.errors import InputError, Reading, UnstatedError
from smoothcert.inputs import DataKeywords, ModelKeywords, with_labels
from smoothcert.jobs.attack.schema import AttackResult, AttackRow, Distance
from smoothcert.jobs.certify.schema import CertifyResult, CertifyRow
from smoothcert.jobs.gate.schema import GateResult, GateRow
from smoothcert.jobs.generator_bound.schema import GeneratorBoundResult, GeneratorBoundRow
from smoothcert.jobs.modulus.schema import ModulusResult, ModulusRow
from smoothcert.jobs.predict.schema import PredictResult, PredictRow
from smoothcert.jobs.smoothing_bound.schema import SmoothingBoundResult, SmoothingBoundRow
from smoothcert.jobs.status import Job
from smoothcert.jobs.sweep.schema import SweepResult, SweepRow
from smoothcert.jobs.train.schema import Method, TrainNormalizer, TrainPreset, TrainResult, TrainRow
from smoothcert.schemas.base import FeatureScale, NoiseName, Select
from smoothcert.schemas.uploads import Preset
from smoothcert.vocabulary import Norm


class JobKeywords(ModelKeywords, total=False):
    """What every job takes beside its own fields: how to read its model, and the hooks of `Client.run`."""

    metadata: Mapping[str, str] | None
    file_options: Mapping[str, Mapping[str, Any]]
    on_queued: Callable[[Job], None]
    on_unstated: Callable[[UnstatedError], Reading] | None


class FileKeywords(JobKeywords, DataKeywords, total=False):
    """Those, and how to read a dataset."""


def given_keywords(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Of a method's `locals()`: the fields that have a value, with `x` and `y` as the dataset."""
    fields = {name: value for name, value in arguments.items() if value is not None and name != "self"}
    if "x" in fields:
        fields["dataset"] = with_labels(fields.pop("x"), fields.pop("y", None))
    further: dict[str, Any] = fields.pop("options", {}) | fields.pop("unknown", {})
    if "dataset" in fields.keys() & further.keys():
        raise InputError("Give the data as x or as dataset; not both.", field="dataset")
    return fields | further


class JobMethods(ABC):
    """Each uploads its files, posts its job and waits. Its keywords are the job's fields, and its files' options."""

    @abstractmethod
    def run(self, kind: str, **fields: Any) -> Finished[Any, Any]: ...

    def certify(
        self,
        model: Any,
        x: Any = None,
        y: Any = None,
        *,
        sigma: float,
        radii: Sequence[float] | None = None,
        n: int = 100000,
        n0: int = 100,
        alpha: float = 0.001,
        noise: NoiseName = "gaussian",
        exponent: float | None = None,
        select: Select | Mapping[str, int | None] | None = None,
        denoiser: Any = None,
        value_range: Sequence[float] | None = None,
        norm: Norm = "l2",
        stopping: Literal["adaptive", "fixed"] = "adaptive",
        tolerance: float | None = None,
        guided: bool = True,
        confidence: float = 0.95,
        feature_scale: FeatureScale | None = None,
        seed: int | None = None,
        dry_run: bool = False,
        name: str | None = None,
        architecture: str | None = None,
        normalize: Preset | None = None,
        inputs: Sequence[Sequence[Any]] | str | None = None,
        data_inputs: str | None = None,
        classes: Sequence[str] | None = None,
        **options: Unpack[FileKeywords],
    ) -> Finished[CertifyResult, CertifyRow]:
        """A radius for each input, within which the smoothed classifier keeps its class.

        The arguments are those of `smoothcert.certify`. For a few, `inputs=` in place of `x` spares the upload.
        """
        return self.run("certify", **given_keywords(locals()))

    def gate(
        self,
        model: Any,
        x: Any,
        y: Any = None,
        *,
        sigma: float,
        radius: float,
        min_accuracy: float,
        confidence: float = 0.95,
        max_draws: int | None = None,
        model_sha256: str | None = None,
        noise: NoiseName = "gaussian",
        exponent: float | None = None,
        select: Select | Mapping[str, int | None] | None = None,
        denoiser: Any = None,
        value_range: Sequence[float] | None = None,
        norm: Norm = "l2",
        feature_scale: FeatureScale | None = None,
        seed: int | None = None,
        dry_run: bool = False,
        name: str | None = None,
        architecture: str | None = None,
        normalize: Preset | None = None,
        inputs: str | None = None,
        classes: Sequence[str] | None = None,
        **options: Unpack[FileKeywords],
    ) -> Finished[GateResult, GateRow]:
        """Pass or fail a release. What it gives is true only for a pass.

        The arguments are those of `smoothcert.gate`.
        """
        return self.run("gate", **given_keywords(locals()))

    def predict(
        self,
        model: Any = None,
        x: Any = None,
        y: Any = None,
        *,
        sigma: float | None = None,
        job: Any = None,
        n: int = 1000,
        alpha: float = 0.001,
        noise: NoiseName | None = None,
        exponent: float | None = None,
        select: Select | Mapping[str, int | None] | None = None,
        denoiser: Any = None,
        value_range: Sequence[float] | None = None,
        inputs: Sequence[Sequence[Any]] | None = None,
        generator: Any = None,
        export: bool = False,
        feature_scale: FeatureScale | None = None,
        seed: int | None = None,
        dry_run: bool = False,
        name: str | None = None,
        architecture: str | None = None,
        normalize: Preset | None = None,
        data_inputs: str | None = None,
        classes: Sequence[str] | None = None,
        **options: Unpack[FileKeywords],
    ) -> Finished[PredictResult, PredictRow]:
        """The smoothed class of each input. For a few, `inputs=` in place of `x` spares the upload.

        With a certification as `job`, the model, σ, the noise and the denoiser are that job's.
        """
        return self.run("predict", **given_keywords(locals()))

    def smoothing_bound(
        self,
        model: Any = None,
        x: Any = None,
        y: Any = None,
        *,
        sigma: float | None = None,
        n: int | None = None,
        n0: int | None = None,
        alpha: float | None = None,
        job: Any = None,
        noise: NoiseName | None = None,
        exponent: float | None = None,
        norm: Norm | None = None,
        confidence: float | None = None,
        select: Select | Mapping[str, int | None] | None = None,
        denoiser: Any = None,
        value_range: Sequence[float] | None = None,
        r_x: bool = True,
        r_x_draws: int = 400,
        r_x_reach: float = 64,
        feature_scale: FeatureScale | None = None,
        seed: int | None = None,
        dry_run: bool = False,
        name: str | None = None,
        architecture: str | None = None,
        normalize: Preset | None = None,
        inputs: str | None = None,
        classes: Sequence[str] | None = None,
        **options: Unpack[FileKeywords],
    ) -> Finished[SmoothingBoundResult, SmoothingBoundRow]:
        """Each certificate beside its ceilings (Wu et al., 2021). Give `sigma`, or a finished fixed-n `job`."""
        return self.run("smoothing_bound", **given_keywords(locals()))

    def sweep(
        self,
        model: Any,
        x: Any,
        y: Any = None,
        *,
        sigmas: Sequence[float],
        radii: Sequence[float] | None = None,
        n: int = 100000,
        n0: int = 100,
        alpha: float = 0.001,
        noise: NoiseName = "gaussian",
        exponent: float | None = None,
        select: Select | Mapping[str, int | None] | None = None,
        denoiser: Any = None,
        value_range: Sequence[float] | None = None,
        norm: Norm = "l2",
        stopping: Literal["adaptive", "fixed"] = "adaptive",
        tolerance: float | None = None,
        guided: bool = True,
        confidence: float = 0.95,
        feature_scale: FeatureScale | None = None,
        seed: int | None = None,
        dry_run: bool = False,
        name: str | None = None,
        architecture: str | None = None,
        normalize: Preset | None = None,
        inputs: str | None = None,
        classes: Sequence[str] | None = None,
        **options: Unpack[FileKeywords],
    ) -> Finished[SweepResult, SweepRow]:
        """Certify at several σ, with one model or with a list of one for each."""
        fields = given_keywords(locals())
        if isinstance(model, list | tuple):
            fields["models"] = fields.pop("model")
        return self.run("sweep", **fields)

    def modulus(
        self,
        generator: Any,
        *,
        samples: int = 100,
        norm: Norm = "l2",
        steps: int = 100,
        latent_radii: Sequence[float] = (0.1, 0.2, 0.5, 1.0, 1.5),
        quantiles: Sequence[float] | None = None,
        confidence: float | None = None,
        seed: int | None = None,
        dry_run: bool = False,
        name: str | None = None,
        architecture: str | None = None,
        normalize: Preset | None = None,
        **options: Unpack[JobKeywords],
    ) -> Finished[ModulusResult, ModulusRow]:
        """How far a generator's image can move when its latent moves (Fawzi et al., 2018)."""
        return self.run("modulus", **given_keywords(locals()))

    def generator_bound(
        self,
        generator: Any,
        *,
        class_probabilities: Sequence[float] | None = None,
        classes: int | None = None,
        lipschitz: float | None = None,
        modulus: Sequence[Mapping[str, float]] | None = None,
        samples: int = 100,
        norm: Norm = "l2",
        steps: int = 100,
        latent_radii: Sequence[float] | None = None,
        model: Any = None,
        class_samples: int = 10000,
        dataset: Any = None,
        quantile: float = 0.25,
        confidence: float = 0.95,
        seed: int | None = None,
        dry_run: bool = False,
        name: str | None = None,
        architecture: str | None = None,
        normalize: Preset | None = None,
        inputs: str | None = None,
        data_classes: Sequence[str] | None = None,
        **options: Unpack[FileKeywords],
    ) -> Finished[GeneratorBoundResult, GeneratorBoundRow]:
        """How robust any classifier could be on a generator's data (Fawzi et al., 2018, Algorithm 1)."""
        return self.run("generator_bound", **given_keywords(locals()))

    def attack(
        self,
        model: Any,
        x: Any = None,
        y: Any = None,
        *,
        sigma: float | None = None,
        n: int = 2000,
        alpha: float = 0.001,
        noise: NoiseName = "gaussian",
        exponent: float | None = None,
        select: Select | Mapping[str, int | None] | None = None,
        denoiser: Any = None,
        value_range: Sequence[float] | None = None,
        generator: Any = None,
        samples: int = 100,
        distances: Sequence[Distance] | None = None,
        norm: Norm = "l2",
        clip: bool = True,
        steps: int = 20,
        second_model: Any = None,
        project: bool = False,
        confidence: float = 0.95,
        pictures: int = 16,
        feature_scale: FeatureScale | None = None,
        seed: int | None = None,
        dry_run: bool = False,
        name: str | None = None,
        architecture: str | None = None,
        normalize: Preset | None = None,
        inputs: str | None = None,
        classes: Sequence[str] | None = None,
        **options: Unpack[FileKeywords],
    ) -> Finished[AttackResult, AttackRow]:
        """The smallest perturbations found that change the class, on a dataset or on a `generator`'s images."""
        return self.run("attack", **given_keywords(locals()))

    def train(
        self,
        x: Any,
        y: Any = None,
        *,
        sigma: float | None = None,
        architecture: str | None = None,
        model: Any = None,
        name: str | None = None,
        method: Method | None = None,
        untrained: bool | None = None,
        noise: NoiseName = "gaussian",
        exponent: float | None = None,
        draws: int | None = None,
        consistency_weight: float | None = None,
        epsilon: float | None = None,
        norm: Literal["l2", "linf"] = "l2",
        attack_steps: int | None = None,
        macer_weight: float | None = None,
        macer_margin: float | None = None,
        macer_beta: float | None = None,
        mix_weight: float | None = None,
        mix_step_size: float | None = None,
        preset: TrainPreset = "short",
        epochs: int | None = None,
        batch_size: int | None = None,
        optimizer: Literal["adamw", "sgd"] | None = None,
        learning_rate: float | None = None,
        decay: Literal["cosine", "steps", "constant"] | None = None,
        weight_decay: float | None = None,
        augment: Literal["none", "shift", "shift-flip"] | None = None,
        normalize: TrainNormalizer | None = None,
        size: Sequence[int] | None = None,
        value_range: Sequence[float] | None = None,
        select: Select | Mapping[str, int | None] | None = None,
        holdout: int | None = None,
        validation: Any = None,
        feature_scale: FeatureScale | None = None,
        seed: int | None = None,
        dry_run: bool = False,
        model_architecture: str | None = None,
        model_normalize: Preset | None = None,
        inputs: str | None = None,
        classes: Sequence[str] | None = None,
        **options: Unpack[FileKeywords],
    ) -> Finished[TrainResult, TrainRow]:
        """Train an `architecture`, or a `model`: a file, a module or a class. `result.model` is the new one's id."""
        return self.run("train", **given_keywords(locals()))
