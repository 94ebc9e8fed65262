"""Run any job in this process, on files or on the objects that are already in memory."""

import hashlib
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic, TypeVar

import torch
from torch import nn

from smoothcert.datasets.arrays import from_arrays
from smoothcert.datasets.convert import load_dataset
from smoothcert.datasets.dataset import Dataset
from smoothcert.datasets.options import DataOptions
from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.models.load import LoadOptions, from_module, load_network
from smoothcert.models.network import Network
from smoothcert.schemas.base import Citation, JobRequest, Result, Row, Source
from smoothcert.schemas.certify import CertifyResult, CertifyRow
from smoothcert.schemas.faults import parse
from smoothcert.schemas.kinds import KINDS
from smoothcert.schemas.predict import PredictResult, PredictRow
from smoothcert.schemas.saved import SavedJob
from smoothcert.worker.context import Context, FinishedJob, best_device
from smoothcert.worker.local import LocalResources, Progress, run_locally

ResultT = TypeVar("ResultT", bound=Result, covariant=True)
RowT = TypeVar("RowT", bound=Row)

Model = nn.Module | Network | str | PathLike[str]
Options = LoadOptions | DataOptions

_LOAD_OPTIONS = ("architecture", "normalize", "mean", "std", "precision", "threshold")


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
    `architecture`), and `device` and `progress`. A module is copied, and is left as it was.
    """
    return _run_smoothed("certify", model, x, y, {"sigma": sigma, **options})


def predict(model: Model, x: Any, y: Any = None, *, sigma: float, **options: Any) -> Outcome[PredictResult, PredictRow]:
    """The smoothed classifier's class for each input, or an abstention. The arguments are as for `certify`."""
    return _run_smoothed("predict", model, x, y, {"sigma": sigma, **options})


def _run_smoothed(kind: str, model: Model, x: Any, y: Any, fields: dict[str, Any]) -> Outcome[Any, Any]:
    if y is not None and isinstance(x, str | PathLike | Dataset):
        raise InputError("Give y only with an array x; a data file brings its own labels.", field="y")
    files = {"model": model, "dataset": x if isinstance(x, str | PathLike | Dataset) else (x, y)}
    files |= {name: fields.pop(name) for name in ("denoiser", "generator") if fields.get(name) is not None}
    loading = LoadOptions(**{name: fields.pop(name) for name in _LOAD_OPTIONS if name in fields})
    device, progress = fields.pop("device", None), fields.pop("progress", None)
    request = {"kind": kind, **fields, **{name: name for name in files}}
    return run(request, files, progress, options={"model": loading}, device=device)


def run(
    request: Mapping[str, Any] | JobRequest,
    files: Mapping[str, Any],
    progress: Progress | None = None,
    *,
    options: Mapping[str, Options] | None = None,
    device: str | torch.device | None = None,
    limits: Limits | None = None,
) -> Outcome[Any, Any]:
    """Run a job of any kind. `files` holds what each id in the request stands for, and `options` how to read it.

    A model is a path, an `nn.Module` or a `Network`; a dataset is a path, `(x, y)` or a `Dataset`; an earlier
    job is its `Outcome` or its saved file. A `Network` stays warm from one call to the next.
    """
    parsed = (request if isinstance(request, JobRequest) else _parse(request)).seeded()
    parsed.check()
    limits = limits or Limits()
    with TemporaryDirectory(prefix="smoothcert-") as folder:
        things: dict[str, Network | Dataset | FinishedJob] = {}
        sources = {}
        for number, cited in enumerate(parsed.citations()):
            if cited.id not in files:
                raise InputError(f"{cited.field} is {cited.id!r}, which is not among the files.", field=cited.field)
            given, chosen = files[cited.id], (options or {}).get(cited.id)
            if (parsed.kind, cited.field) == ("train", "dataset") and chosen is None:
                chosen = DataOptions(split="train")
            if cited.role == "job":
                things[cited.id] = _finished(given)
                continue
            if cited.id not in things:
                things[cited.id] = thing = _open(cited, given, chosen, Path(folder, str(number)), limits)
                sources[cited.id] = _source(cited.id, given, thing)
            _check_role(cited, things[cited.id])
        resources = LocalResources(things, sources)
        context = Context(resources, torch.device(device) if device else best_device(), limits)
        # Streams, graphs and whatever else names no device belong to the current one.
        with torch.cuda.device(context.device) if context.device.type == "cuda" else nullcontext():
            result, rows = run_locally(parsed, context, progress)
    kept = {name: data for name, data in resources.files.items() if not name.startswith("scratch/")}
    return Outcome(parsed, result, rows, resources.made, kept)


def _parse(request: Mapping[str, Any]) -> JobRequest:
    if request.get("kind") not in KINDS:
        raise InputError(f"kind must be one of {', '.join(KINDS)}.", field="kind")
    return parse(KINDS[request["kind"]].request, request)


def _open(cited: Citation, given: Any, options: Any, folder: Path, limits: Limits) -> Network | Dataset:
    if isinstance(given, Network) and options not in (None, LoadOptions()):
        raise InputError("A Network is already loaded; give its options to load_network.", field=cited.field)
    if isinstance(given, Network | Dataset):
        return given
    if cited.role == "dataset":
        if isinstance(given, str | PathLike):
            return load_dataset(Path(given), folder, options, limits)
        x, y = given if isinstance(given, tuple) else (given, None)
        return from_arrays(x, y, options)
    options = LoadOptions(**{**vars(options or LoadOptions()), "role": cited.role})
    return from_module(given, options) if isinstance(given, nn.Module) else load_network(given, options, limits)


def _check_role(cited: Citation, thing: object) -> None:
    role = thing.role if isinstance(thing, Network) else "dataset"
    if role != cited.role:
        raise InputError(f"{cited.field} must be a {cited.role}, and {cited.id!r} is a {role}.", field=cited.field)


def _finished(given: Any) -> FinishedJob:
    job = SavedJob.read(Path(given)) if isinstance(given, str | PathLike) else given
    return FinishedJob(job.request, job.result, job.rows)


def _source(id: str, given: Any, thing: Network | Dataset) -> Source:
    """A file's own hash; for what is no single file, a hash of its numbers."""
    path = Path(given) if isinstance(given, str | PathLike) else None
    name = path.name if path else id
    if path and path.is_file():
        with path.open("rb") as file:
            return Source(id=id, name=name, sha256=hashlib.file_digest(file, "sha256").hexdigest())
    if isinstance(thing, Dataset):
        digest = hashlib.sha256(thing.info.fingerprint.encode())
        digest.update(b"" if thing.labels is None else thing.labels.tobytes())
    else:
        digest = hashlib.sha256(repr(thing.module).encode())
        for tensor in (*thing.module.parameters(), *thing.module.buffers()):
            digest.update(tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return Source(id=id, name=name, sha256=digest.hexdigest())
