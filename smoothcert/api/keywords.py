"""The library's calls for the jobs on one smoothed classifier, with every keyword typed."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Never, Protocol, Unpack

import torch
from torch import nn

from smoothcert.api.running import Outcome, run_draft
from smoothcert.errors import InputError
from smoothcert.inputs import FileReading, draft, with_labels
from smoothcert.jobs.certify.schema import CertifyResult, CertifyRow
from smoothcert.jobs.gate.schema import GateResult, GateRow
from smoothcert.jobs.local import ProgressCallback
from smoothcert.jobs.predict.schema import PredictResult, PredictRow
from smoothcert.models.network import Network
from smoothcert.models.trusted.files import TrustedModel
from smoothcert.models.user_class import UserModel
from smoothcert.results.saved import SavedJob
from smoothcert.schemas.base import FeatureScale, NoiseName, Select
from smoothcert.schemas.uploads import Preset
from smoothcert.vocabulary import Condition, DenoiserOutput, Layout, Norm, Precision, ResizeAt


class FittedEstimator(Protocol):
    """A fitted scikit-learn classifier or pipeline."""

    def predict(self, x: Any, /) -> Any: ...


Model = nn.Module | Callable[[Any], Any] | FittedEstimator | Network | UserModel | TrustedModel | str | PathLike[str]


def certify(
    model: Model,
    x: Any,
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
    denoiser: Model | None = None,
    value_range: Sequence[float] | None = None,
    feature_scale: FeatureScale | None = None,
    norm: Norm = "l2",
    stopping: Literal["adaptive", "fixed"] = "adaptive",
    tolerance: float | None = None,
    guided: bool = True,
    confidence: float = 0.95,
    seed: int | None = None,
    dry_run: bool = False,
    name: str | None = None,
    metadata: Mapping[str, str] | None = None,
    # How to read the model, and then the data.
    architecture: str | None = None,
    normalize: Preset | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    precision: Precision = "float32",
    threshold: float | None = None,
    input_layout: Layout | None = None,
    resize_at: ResizeAt | None = None,
    weights: str | None = None,
    predicts: DenoiserOutput | None = None,
    condition: Condition | None = None,
    conditions: int | None = None,
    trust: bool | None = None,
    model_class: str | Callable[..., Any] | None = None,
    model_args: Mapping[str, Any] | Sequence[Any] | None = None,
    input_shape: Sequence[int] | None = None,
    inputs: str | None = None,
    labels: str | None = None,
    split: Literal["train", "validation", "test"] | None = None,
    layout: Layout | None = None,
    shape: Sequence[int] | None = None,
    classes: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    decimal: Literal["point", "comma"] | None = None,
    divide_by: float | None = None,
    first_label: int | None = None,
    device: str | torch.device | None = None,
    progress: ProgressCallback | None = None,
    **unknown: Never,
) -> Outcome[CertifyResult, CertifyRow]:
    """Certify each input: a radius within which the model, smoothed with noise, keeps its class.

    Each row is false with probability at most `alpha`. The radius is that of Cohen, Rosenfeld and Kolter (2019),
    Theorem 1, https://arxiv.org/abs/1902.02918; for other noise, of Yang et al. (2020), https://arxiv.org/abs/2002.08118.

    Args:
        model: An `nn.Module`, which is copied and left as it was; a function from a batch, of tensors or of NumPy
            arrays, to scores; a fitted scikit-learn classifier; a model's file or hub name; or a `Network`, which
            stays warm on any device.
        x: An array, a tensor, a DataFrame, a torch `Dataset` or `DataLoader`, a list of (input, label) pairs, or a
            data file. Images are in [0, 1], or 8-bit.
        y: The labels of an array. Without labels there are radii, but no accuracy.
        sigma: The noise's standard deviation for each coordinate, in the data's units.
        radii: Decide just these radii, with far fewer draws. Those that `n` cannot reach are left undecided.
        n: The most draws that estimate one input's vote rate.
        n0: The draws that choose one input's class.
        alpha: The most probability that one row is false.
        noise, exponent: The family of the noise, and the exponent of `spherical` noise.
        select: Which inputs to take, such as `{"step": 20}` or `{"random": True, "count": 500}`.
        denoiser: A model that runs between the noise and the classifier. It may be a diffusion model: its hub name,
            its folder, or a `DiffusionDenoiser`.
        value_range: The range of the images, if it is not [0, 1].
        feature_scale: What σ is multiplied by for each feature or channel, or "std". 0 freezes a feature.
        norm: The norm that radii are in.
        stopping, tolerance: `fixed` takes exactly `n` draws. Else, without `radii`, an input stops when more draws
            would add under the share `tolerance` to its radius.
        guided: With `radii`, spend a costly input's draws where its vote is in doubt, for the same guarantee.
        confidence: Of the lower bounds on certified accuracy.
        seed: The same seed draws the same noise. Drawn afresh and recorded when absent.
        dry_run: Only check the set-up, and estimate the time.
        name, metadata: Your own words for this run, such as a commit. The result keeps them.
        architecture, normalize, mean, std, precision, threshold, input_layout: What the model's file does not say.
        resize_at: `after_noise` brings images to the classifier's size after the noise, as a diffusion denoiser does.
        weights: Which to take, in a checkpoint that holds several sets of weights.
        predicts: Whether the denoiser gives the `image` or the `noise`.
        condition, conditions: For a generator G(z, y): its class or "random", and its number of classes.
        trust: Open the model's file even if that runs code in it: TorchScript, a pickle or a Keras model.
        model_class, model_args, input_shape: Your own class for a checkpoint, as "net.py:Net", and how to call it.
        inputs, labels, split, layout, shape, classes, ignore, decimal, divide_by, first_label: How to read the data.
        device: By default CUDA where there is one.
        progress: Called every second or so, with the inputs done and their total.

    Returns:
        The result, with certified accuracy, and a row for each input.

    Raises:
        InputError: For a keyword or a set-up that cannot be used. It is an `UnstatedError`, with the readings to
            choose from, where a file could mean two things.

    This model's class is the larger of two features, so the true distance of (3, 0) from its boundary is 2.12:

    >>> outcome = certify(nn.Identity(), [[3.0, 0.0]], [0], sigma=1.0, radii=[1.5, 2.5], n=10_000, seed=0)
    >>> outcome.rows[0].prediction, outcome.rows[0].radius
    (0, 1.5)
    """
    return _run_smoothed("certify", locals())


def predict(
    model: Model,
    x: Any,
    y: Any = None,
    *,
    sigma: float | None = None,
    job: Outcome[Any, Any] | SavedJob | str | PathLike[str] | None = None,
    n: int = 1000,
    alpha: float = 0.001,
    noise: NoiseName | None = None,
    exponent: float | None = None,
    select: Select | Mapping[str, int | None] | None = None,
    denoiser: Model | None = None,
    value_range: Sequence[float] | None = None,
    feature_scale: FeatureScale | None = None,
    generator: Model | None = None,
    export: bool = False,
    seed: int | None = None,
    dry_run: bool = False,
    name: str | None = None,
    metadata: Mapping[str, str] | None = None,
    # How to read the model, and then the data.
    architecture: str | None = None,
    normalize: Preset | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    precision: Precision = "float32",
    threshold: float | None = None,
    input_layout: Layout | None = None,
    resize_at: ResizeAt | None = None,
    weights: str | None = None,
    predicts: DenoiserOutput | None = None,
    condition: Condition | None = None,
    conditions: int | None = None,
    trust: bool | None = None,
    model_class: str | Callable[..., Any] | None = None,
    model_args: Mapping[str, Any] | Sequence[Any] | None = None,
    input_shape: Sequence[int] | None = None,
    inputs: str | None = None,
    data_inputs: str | None = None,
    labels: str | None = None,
    split: Literal["train", "validation", "test"] | None = None,
    layout: Layout | None = None,
    shape: Sequence[int] | None = None,
    classes: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    decimal: Literal["point", "comma"] | None = None,
    divide_by: float | None = None,
    first_label: int | None = None,
    device: str | torch.device | None = None,
    progress: ProgressCallback | None = None,
    **unknown: Never,
) -> Outcome[PredictResult, PredictRow]:
    """The smoothed classifier's class for each input, or an abstention.

    A class is another than the smoothed classifier's with probability at most `alpha`: Cohen, Rosenfeld and Kolter
    (2019), Proposition 1, https://arxiv.org/abs/1902.02918.

    Args:
        job: A certification or a gate, as its outcome or its saved file. σ, the noise and the model's options are
            taken from it, and a model or a denoiser that it did not certify is refused.
        n: The draws for each input.
        noise: Gaussian, unless `job` has another.
        generator: Project each noisy input onto this generator's range before classifying it.
        export: For a model in int8: also give the function as ONNX, in the outcome's `files["int8.onnx"]`.
        data_inputs: The same as `inputs`, under the name that the client and the command line have for it.

    The other arguments, and what is raised, are as for `certify`.

    >>> [row.prediction for row in predict(nn.Identity(), [[3.0, 0.0], [0.0, 0.0]], sigma=1.0, seed=0).rows]
    [0, None]
    """
    return _run_smoothed("predict", locals())


def gate(
    model: Model,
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
    denoiser: Model | None = None,
    value_range: Sequence[float] | None = None,
    feature_scale: FeatureScale | None = None,
    norm: Norm = "l2",
    seed: int | None = None,
    dry_run: bool = False,
    name: str | None = None,
    metadata: Mapping[str, str] | None = None,
    device: str | torch.device | None = None,
    progress: ProgressCallback | None = None,
    **options: Unpack[FileReading],
) -> Outcome[GateResult, GateRow]:
    """Pass or fail a release: is at least `min_accuracy` of unseen data correct and provably robust at `radius`?

    It takes inputs in random order, and stops as soon as it knows. A false pass has probability at most
    1 - `confidence`, and so has a false fail. The bounds are bets: Waudby-Smith and Ramdas (2024),
    https://arxiv.org/abs/2010.09686.

    Args:
        x, y: Labelled inputs that played no part in training, as for `certify`.
        radius: In the units of `sigma`.
        min_accuracy: A share from 0 to 1.
        max_draws: End as inconclusive rather than take more draws than this.
        model_sha256: Refuse any model but the one with this SHA-256, of its file or of its function.

    The other arguments, and what is raised, are as for `certify`. A sample that is seen not to be fair is refused.

    Returns:
        An outcome that is true only for a pass, so a test can `assert` it. Its `result` has the verdict and the bounds.

    A third of these inputs lie within 1 of the boundary:

    >>> x = [[distance * 2**0.5, 0.0] for distance in torch.linspace(0, 3, 1000).tolist()]
    >>> [gate(nn.Identity(), x, [0] * 1000, sigma=1, radius=1, min_accuracy=share, seed=0).result.verdict
    ...  for share in (0.5, 0.8)]
    ['pass', 'fail']
    """
    return _run_smoothed("gate", locals())


def _run_smoothed(kind: str, arguments: dict[str, Any]) -> Outcome[Any, Any]:
    fields = {name: value for name, value in arguments.items() if value is not None}
    x, y, device, progress = (fields.pop(name, None) for name in ("x", "y", "device", "progress"))
    fields |= fields.pop("unknown", {}) | fields.pop("options", {})
    for name in fields.keys() & {"kind", "dataset"}:
        raise InputError(f"{kind} has no keyword {name}.", field=name)
    dataset = (x, y) if isinstance(x, tuple) else with_labels(x, y)  # A bare tuple would pass for (inputs, labels).
    return run_draft(draft(kind, fields | {"dataset": dataset}), progress, device=device)
