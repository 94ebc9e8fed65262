"""Run any job in this process, on files or on the objects that are already in memory."""

import dataclasses
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from os import PathLike
from typing import Any, Generic

import torch
from torch import nn

from smoothcert.datasets.dataset import Dataset
from smoothcert.datasets.options import DataOptions
from smoothcert.errors import InputError
from smoothcert.jobs.certify.schema import CertifyResult, CertifyRow
from smoothcert.jobs.context import Context, best_device
from smoothcert.jobs.kinds import kind_named
from smoothcert.jobs.local import LocalResources, ProgressCallback, run_locally
from smoothcert.jobs.opening import Options, opened
from smoothcert.jobs.predict.schema import PredictResult, PredictRow
from smoothcert.limits import Limits
from smoothcert.models.load import LoadOptions
from smoothcert.models.network import Network
from smoothcert.models.user_class import UserModel, user_model
from smoothcert.results.saved import SavedJob
from smoothcert.schemas.base import JobRequest, ResultT, RowT
from smoothcert.schemas.faults import parse

Model = nn.Module | Network | UserModel | str | PathLike[str]

_CLASS_OPTIONS = ("model_class", "model_args", "input_shape")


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


def certify(model: Model, x: Any, y: Any = None, *, sigma: float, **options: Any) -> Outcome[CertifyResult, CertifyRow]:
    """Certify `model`, smoothed with noise of this `sigma`, on the inputs `x` with the labels `y`.

    `x` is an array, a tensor or a data file; images are in [0, 1] or 8-bit. `options` are the job's other
    fields (`n`, `alpha`, `radii`, `denoiser`...), the model's (`normalize`, `mean`, `std`, `precision`,
    `architecture`, `threshold`, `model_class`, `model_args`...), the data's (`divide_by`, `layout`, `shape`...),
    and `device` and `progress`. A module is copied, and is left as it was.
    """
    return _run_smoothed("certify", model, x, y, {"sigma": sigma, **options})


def predict(model: Model, x: Any, y: Any = None, *, sigma: float, **options: Any) -> Outcome[PredictResult, PredictRow]:
    """The smoothed classifier's class for each input, or an abstention. The arguments are as for `certify`."""
    return _run_smoothed("predict", model, x, y, {"sigma": sigma, **options})


def _run_smoothed(kind: str, model: Model, x: Any, y: Any, fields: dict[str, Any]) -> Outcome[Any, Any]:
    if y is not None and isinstance(x, str | PathLike | Dataset):
        raise InputError("Give y only with an array x; a data file brings its own labels.", field="y")
    model = user_model(model, **{name: fields.pop(name, None) for name in _CLASS_OPTIONS})
    files = {"model": model, "dataset": x if isinstance(x, str | PathLike | Dataset) else (x, y)}
    files |= {name: fields.pop(name) for name in ("denoiser", "generator") if fields.get(name) is not None}
    options = {"model": _taken(LoadOptions, fields), "dataset": _taken(DataOptions, fields)}
    device, progress = fields.pop("device", None), fields.pop("progress", None)
    request = {"kind": kind, **fields, **{name: name for name in files}}
    return run(request, files, progress, options=options, device=device)


def _taken(kind: type[Options], given: dict[str, Any]) -> Options:
    """Options of this kind, made of the keywords that are theirs. Those are taken out of `given`."""
    names = [field.name for field in dataclasses.fields(kind) if field.name in given and field.name != "role"]
    values: dict[str, Any] = {name: given.pop(name) for name in names}
    values |= {name: tuple(value) for name, value in values.items() if isinstance(value, list)}
    return kind(**values)


def run(
    request: Mapping[str, Any] | JobRequest,
    files: Mapping[str, Any],
    progress: ProgressCallback | None = None,
    *,
    options: Mapping[str, Options] | None = None,
    device: str | torch.device | None = None,
    limits: Limits | None = None,
) -> Outcome[Any, Any]:
    """Run a job of any kind. `files` holds what each id in the request stands for, and `options` how to read it.

    A model is a path, an `nn.Module`, a `UserModel` or a `Network`; a dataset is a path, `(x, y)` or a `Dataset`;
    an earlier job is its `Outcome` or its saved file. A `Network` stays warm from one call to the next.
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
    """Run a saved job again, with its seed and each file's options. `files` is by the request's field.

    Raises InputError before the run if a file, or the function that it stands for, is not the recorded one.
    A saved job never names code to run: give a `UserModel` where it had a `model_class`.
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
        cited.id: _taken(DataOptions if cited.role == "dataset" else LoadOptions, dict(source.options or {}))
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
    context = Context(resources, torch.device(device) if device else best_device(), limits)
    # Streams, graphs and whatever else names no device belong to the current one.
    with torch.cuda.device(context.device) if context.device.type == "cuda" else nullcontext():
        result, rows = run_locally(request, context, progress)
    kept = {name: data for name, data in resources.files.items() if not name.startswith("scratch/")}
    return Outcome(request, result, rows, resources.made, kept)


def _parse(request: Mapping[str, Any]) -> JobRequest:
    return parse(kind_named(request.get("kind")).request, request)
