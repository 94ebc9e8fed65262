"""Run any job in this process, on files or on the objects that are already in memory."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from os import PathLike
from typing import Any, Generic, Literal, Never

import torch
from torch import nn

from smoothcert.errors import InputError
from smoothcert.inputs import CLASS_OPTIONS, Draft, draft, named_device, with_class, with_labels
from smoothcert.jobs.certify.schema import CertifyResult, CertifyRow
from smoothcert.jobs.context import Context, best_device
from smoothcert.jobs.kinds import kind_named
from smoothcert.jobs.local import LocalResources, ProgressCallback, run_locally
from smoothcert.jobs.opening import Options, loader_options, opened
from smoothcert.jobs.predict.schema import PredictResult, PredictRow
from smoothcert.limits import Limits
from smoothcert.models.network import Network
from smoothcert.models.user_class import UserModel
from smoothcert.results.saved import SavedJob
from smoothcert.schemas.base import JobRequest, NoiseName, ResultT, RowT, Select
from smoothcert.schemas.faults import parse
from smoothcert.schemas.uploads import Preset
from smoothcert.vocabulary import Layout, Norm, Precision

Model = nn.Module | Network | UserModel | str | PathLike[str]


@dataclass(frozen=True)
class Outcome(Generic[ResultT, RowT]):
    request: JobRequest
    """As it ran, with its seed."""
    result: ResultT
    rows: list[RowT]
    models: Mapping[str, Network]
    """What a `train` job made, by the id in its result."""
    files: Mapping[str, bytes]
    """What the job stored, such as an attack's image pairs."""

    def saved(self) -> SavedJob:
        """The form that `verify`, `gate`, `compare` and `report` read; its `write` makes the file."""
        return SavedJob(format=1, result=self.result, rows=self.rows)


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
    norm: Norm = "l2",
    stopping: Literal["adaptive", "fixed"] = "adaptive",
    tolerance: float | None = None,
    confidence: float = 0.95,
    seed: int | None = None,
    dry_run: bool = False,
    # How to read the model, and then the data.
    architecture: str | None = None,
    normalize: Preset | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    precision: Precision = "float32",
    threshold: float | None = None,
    input_layout: Layout | None = None,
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
    device: str | torch.device | None = None,
    progress: ProgressCallback | None = None,
    **unknown: Never,
) -> Outcome[CertifyResult, CertifyRow]:
    """Certify each input: a radius within which the model, smoothed with noise, keeps its class.

    Each row is false with probability at most `alpha`. The radius is that of Cohen, Rosenfeld and Kolter (2019),
    Theorem 1, https://arxiv.org/abs/1902.02918; for other noise, of Yang et al. (2020), https://arxiv.org/abs/2002.08118.

    Args:
        model: An `nn.Module`, which is copied and left as it was; a model's file; or a `Network`, which stays warm.
        x: An array, a tensor or a data file. Images are in [0, 1], or 8-bit.
        y: The labels of an array. Without labels there are radii, but no accuracy.
        sigma: The noise's standard deviation for each coordinate, in the data's units.
        radii: Decide just these radii, with far fewer draws.
        n: The most draws that estimate one input's vote rate.
        n0: The draws that choose one input's class.
        alpha: The most probability that one row is false.
        noise, exponent: The family of the noise, and the exponent of `spherical` noise.
        select: Which inputs to take, such as `{"step": 20}`.
        denoiser: A model that runs between the noise and the classifier.
        value_range: The range of the images, if it is not [0, 1].
        norm: The norm that radii are in.
        stopping, tolerance: `fixed` takes exactly `n` draws. Else, without `radii`, an input stops when more draws
            would add under the share `tolerance` to its radius.
        confidence: Of the lower bounds on certified accuracy.
        seed: The same seed draws the same noise. Drawn afresh and recorded when absent.
        dry_run: Only check the set-up, and estimate the time.
        architecture, normalize, mean, std, precision, threshold, input_layout: What the model's file does not say.
        model_class, model_args, input_shape: Your own class for a checkpoint, as "net.py:Net", and how to call it.
        inputs, labels, split, layout, shape, classes, ignore, decimal, divide_by: What the data's file does not say.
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
    sigma: float,
    n: int = 1000,
    alpha: float = 0.001,
    noise: NoiseName = "gaussian",
    exponent: float | None = None,
    select: Select | Mapping[str, int | None] | None = None,
    denoiser: Model | None = None,
    value_range: Sequence[float] | None = None,
    generator: Model | None = None,
    seed: int | None = None,
    dry_run: bool = False,
    # How to read the model, and then the data.
    architecture: str | None = None,
    normalize: Preset | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    precision: Precision = "float32",
    threshold: float | None = None,
    input_layout: Layout | None = None,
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
    device: str | torch.device | None = None,
    progress: ProgressCallback | None = None,
    **unknown: Never,
) -> Outcome[PredictResult, PredictRow]:
    """The smoothed classifier's class for each input, or an abstention.

    A class is another than the smoothed classifier's with probability at most `alpha`: Cohen, Rosenfeld and Kolter
    (2019), Proposition 1, https://arxiv.org/abs/1902.02918.

    Args:
        n: The draws for each input.
        generator: Project each noisy input onto this generator's range before classifying it.
        data_inputs: The same as `inputs`, under the name that the client and the command line have for it.

    The other arguments, and what is raised, are as for `certify`.

    >>> [row.prediction for row in predict(nn.Identity(), [[3.0, 0.0], [0.0, 0.0]], sigma=1.0, seed=0).rows]
    [0, None]
    """
    return _run_smoothed("predict", locals())


def _run_smoothed(kind: str, arguments: dict[str, Any]) -> Outcome[Any, Any]:
    fields = {name: value for name, value in arguments.items() if value is not None}
    x, y, device, progress = (fields.pop(name, None) for name in ("x", "y", "device", "progress"))
    fields |= fields.pop("unknown")
    for name in fields.keys() & {"kind", "dataset"}:
        raise InputError(f"{kind} has no keyword {name}.", field=name)
    if kind == "predict" and "inputs" in fields:  # The request's own `inputs` has no use beside `x`.
        fields.setdefault("data_inputs", fields.pop("inputs"))
    dataset = (x, y) if isinstance(x, tuple) else with_labels(x, y)  # A bare tuple would pass for (inputs, labels).
    return run_draft(draft(kind, fields | {"dataset": dataset}), progress, device=device)


def run_draft(
    job: Draft,
    progress: ProgressCallback | None = None,
    *,
    device: str | torch.device | None = None,
    limits: Limits | None = None,
) -> Outcome[Any, Any]:
    """`run`, for a job whose files and their options stand among its fields, as the command line has them."""
    files, options = {}, {}
    for cited in job.cited:
        files[cited.ref.id], stated = with_class(cited.source, cited.options)
        options[cited.ref.id] = loader_options(cited.ref.role, stated)
    return run(job.request, files, progress, options=options, device=device, limits=limits)


def run(
    request: Mapping[str, Any] | JobRequest,
    files: Mapping[str, Any],
    progress: ProgressCallback | None = None,
    *,
    options: Mapping[str, Options] | None = None,
    device: str | torch.device | None = None,
    limits: Limits | None = None,
) -> Outcome[Any, Any]:
    """Run a job of any kind in this process.

    Args:
        request: The job's fields, as HTTP takes them, with ids of your own choice for its files.
        files: What each id stands for. A model is a path, an `nn.Module`, a `UserModel` or a `Network`, which stays
            warm from one call to the next. A dataset is a path, `(x, y)` or a `Dataset`. An earlier job is its
            `Outcome` or its saved file.
        progress: Called every second or so, with the units done and their total.
        options: How to read each file, by its id: `LoadOptions` or `DataOptions`.
        device: By default CUDA where there is one.
        limits: On the sizes of files and jobs, in place of the usual ones.

    Raises:
        InputError: For a request or a set-up that cannot be used.

    >>> request = {"kind": "sweep", "model": "m", "dataset": "d", "sigmas": [0.5, 1.0], "n": 1000}
    >>> [row.sigma for row in run(request, {"m": nn.Identity(), "d": ([[3.0, 0.0]], [0])}).rows]
    [0.5, 1.0]
    """
    parsed = (request if isinstance(request, JobRequest) else _parse(request)).seeded()
    parsed.check()
    limits = limits or Limits()
    with opened(parsed, files, options or {}, limits) as resources:
        return _outcome(parsed, resources, progress, device, limits)


def repeat(
    job: SavedJob | str | PathLike[str],
    files: Mapping[str, Any],
    progress: ProgressCallback | None = None,
    *,
    device: str | torch.device | None = None,
    limits: Limits | None = None,
) -> Outcome[Any, Any]:
    """Run a saved job again, with its seed and each file's options.

    Args:
        job: A saved result, or its file.
        files: By the request's field, as `run` takes them. A saved job never names code to run: give a `UserModel`
            where it had a `model_class`.
        progress, device, limits: As for `run`.

    Raises:
        InputError: Before the run, if a file or the function that it stands for is not the recorded one.
    """
    saved = job if isinstance(job, SavedJob) else SavedJob.read(job)
    fields = saved.request.model_dump() | ({"inputs": files["inputs"]} if "inputs" in files else {})
    request, limits = _parse(fields), limits or Limits()
    request.check()
    recorded = saved.result.provenance.files if saved.result.provenance else {}
    if any(source.options is None for source in recorded.values()):
        raise InputError("This result does not record how its files were read. Give their options to `run`.")
    given = {cited.id: files[cited.field] for cited in request.file_refs() if cited.field in files}
    options = {
        cited.id: loader_options(
            cited.role, {name: value for name, value in (source.options or {}).items() if name not in CLASS_OPTIONS}
        )
        for cited in request.file_refs()
        if (source := recorded.get(cited.field))
    }
    with opened(request, given, options, limits) as resources:
        for field, source in recorded.items():
            if not source.same_as(resources.source(source.id)):
                raise InputError(f"The saved job ran with {source.name}, and this {field} is not that.", field=field)
        return _outcome(request, resources, progress, device, limits)


def _outcome(
    request: JobRequest,
    resources: LocalResources,
    progress: ProgressCallback | None,
    device: str | torch.device | None,
    limits: Limits,
) -> Outcome[Any, Any]:
    if progress is not None and not callable(progress):
        raise InputError("progress must be a function of the units done and their total.", field="progress")
    context = Context(resources, _device(device), limits)
    # Streams, graphs and whatever else names no device belong to the current one.
    with torch.cuda.device(context.device) if context.device.type == "cuda" else nullcontext():
        result, rows = run_locally(request, context, progress)
    kept = {name: data for name, data in resources.files.items() if not name.startswith("scratch/")}
    return Outcome(request, result, rows, resources.made, kept)


def _device(given: str | torch.device | None) -> torch.device:
    if given is None:
        return best_device()
    device = torch.device(named_device(given))
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"torch finds {torch.cuda.device_count()} CUDA devices here.", field="device")
    return device


def _parse(request: Mapping[str, Any]) -> JobRequest:
    return parse(kind_named(request.get("kind")).request, request)
