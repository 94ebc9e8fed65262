"""Open a request's files, and run it in this process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Generic

import torch

from smoothcert.api.warm import warm_modules
from smoothcert.errors import InputError
from smoothcert.inputs import CLASS_OPTIONS, Draft, named_device, with_class
from smoothcert.jobs.context import Context, best_device
from smoothcert.jobs.kinds import kind_named
from smoothcert.jobs.local import LocalResources, ProgressCallback, run_locally
from smoothcert.jobs.opening import Options, finished, loader_options, opened, stated_options
from smoothcert.limits import Limits
from smoothcert.models.network import Network
from smoothcert.models.user_class import UserModel
from smoothcert.results.saved import SavedJob
from smoothcert.results.verify import require_verified
from smoothcert.schemas.base import JobRequest, ResultT, RowT, Source
from smoothcert.schemas.faults import parse
from smoothcert.schemas.uploads import overlaid


@dataclass(frozen=True, repr=False)
class Outcome(Generic[ResultT, RowT]):
    request: JobRequest
    """As it ran, with its seed."""
    result: ResultT
    rows: list[RowT]
    models: Mapping[str, Network]
    """What a `train` job made, by the id in its result."""
    files: Mapping[str, bytes]
    """What the job stored, such as an attack's image pairs."""

    def __bool__(self) -> bool:
        """A gate's is true only for a pass, so that `assert outcome` cannot let a release through."""
        return self.request.kind != "gate" or getattr(self.result, "verdict", None) == "pass"

    def __repr__(self) -> str:
        return f"<Outcome of a {self.request.kind} job: {self.result.headline or f'{len(self.rows):,} rows'}>"

    def saved(self) -> SavedJob:
        """The form that `verify`, `gate`, `compare` and `report` read; its `write` makes the file."""
        return SavedJob(format=1, result=self.result, rows=self.rows)


def run_draft(
    job: Draft,
    progress: ProgressCallback | None = None,
    *,
    device: str | torch.device | None = None,
    limits: Limits | None = None,
) -> Outcome[Any, Any]:
    """`run`, for a job whose files and their options stand among its fields, as the command line has them."""
    files, options = drafted_files(job)
    return run(job.request, files, progress, options=options, device=device, limits=limits)


def drafted_files(job: Draft) -> tuple[dict[str, Any], dict[str, Options]]:
    """The `files` and the `options` that `run` takes."""
    files, options = {}, {}
    for cited in job.cited:
        files[cited.ref.id], stated = with_class(cited.source, cited.options)
        options[cited.ref.id] = loader_options(cited.ref.role, stated)
    return files, options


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
        files: What each id stands for. A model is whatever `certify` takes, a `UserModel`, a `TrustedModel`, or a
            `Network`, which stays warm on any device. A dataset is a path, `(x, y)` or a `Dataset`.
            An earlier job is its `Outcome` or its saved file.
        progress: Called every second or so, with the units done and their total.
        options: How to read each file, by its id: `LoadOptions` or `DataOptions`.
        device: By default CUDA where there is one.
        limits: On the sizes of files and jobs, in place of the usual ones.

    Raises:
        InputError: For a request or a set-up that cannot be used.

    >>> from torch import nn
    >>> request = {"kind": "sweep", "model": "m", "dataset": "d", "sigmas": [0.5, 1.0], "n": 1000}
    >>> [row.sigma for row in run(request, {"m": nn.Identity(), "d": ([[3.0, 0.0]], [0])}).rows]
    [0.5, 1.0]
    """
    parsed = (request if isinstance(request, JobRequest) else _parse(request)).seeded()
    parsed, files, options = following(parsed, files, options or {})
    parsed.check()
    limits = limits or Limits()
    with opened(parsed, _with_first_weights(parsed, files), options, limits) as resources:
        # The user's own work needs a GPU's memory back, and training reads more of a module than its hash covers.
        may_keep = _device(device).type == "cpu" and parsed.kind != "train"
        with warm_modules(resources, files if may_keep else {}) as warm:
            return outcome_of(parsed, warm, progress, device, limits)


def _with_first_weights(request: JobRequest, files: Mapping[str, Any]) -> Mapping[str, Any]:
    """A class that is to be trained from scratch is built under the job's seed."""
    id = getattr(request, "model", None) if request.kind == "train" else None
    if id is None or id not in files:
        return files
    model = UserModel(None, files[id]) if isinstance(files[id], type) else files[id]
    fresh = isinstance(model, UserModel) and model.checkpoint is None
    return {**files, id: replace(model, seed=request.fixed_seed)} if fresh else files


def following(
    request: JobRequest, files: Mapping[str, Any], options: Mapping[str, Options]
) -> tuple[JobRequest, Mapping[str, Any], Mapping[str, Options]]:
    """For a prediction that cites a certification: with that job's settings, and its options under those given."""
    id = request.followed
    if id is None or id not in files:
        return request, files, options
    given = SavedJob.read(files[id]) if isinstance(files[id], str | PathLike) else files[id]
    if isinstance(given, SavedJob) and given.result.kind in ("certify", "gate"):
        require_verified(given)
    earlier = finished(given)
    request, merged = request.following(earlier.request), dict(options)
    recorded = earlier.result.provenance.files if earlier.result.provenance else {}
    for cited in request.file_refs():
        if cited.field in ("model", "denoiser") and (source := recorded.get(cited.field)):
            if cited.id not in files:
                raise InputError(f"That job ran with {source.name}. Give it as {cited.field}.", field=cited.field)
            if not isinstance(files[cited.id], Network):  # That is loaded already, and only checked.
                stated = overlaid(_reading(source), stated_options(options.get(cited.id)))
                merged[cited.id] = loader_options(cited.role, stated)
    return request, {**files, id: earlier}, merged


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
        files: By the request's field, as `run` takes them. A saved job never names code to run, nor trusts a file:
            give a `UserModel` where it had a `model_class`, and a `TrustedModel` where it had `trust`.
        progress, device, limits: As for `run`.

    Raises:
        InputError: Before the run, if a file or the function that it stands for is not the recorded one.
    """
    saved = job if isinstance(job, SavedJob) else SavedJob.read(job)
    fields = saved.request.model_dump() | ({"inputs": files["inputs"]} if "inputs" in files else {})
    request, limits = _parse(fields), limits or Limits()
    request.check()
    recorded = saved.result.provenance.files if saved.result.provenance else {}
    given = {cited.id: files[cited.field] for cited in request.file_refs() if cited.field in files}
    with opened(request, _with_first_weights(request, given), recorded_options(recorded, request), limits) as resources:
        require_recorded(recorded, resources)
        return outcome_of(request, _with_ranges(saved, resources), progress, device, limits)


def _with_ranges(saved: SavedJob, resources: LocalResources) -> LocalResources:
    """A model in int8 gets the recorded ranges, which another kind of CPU could find a step apart."""
    quantization = getattr(getattr(saved.result, "preflight", None), "quantization", None)
    id = getattr(saved.request, "model", None) or ""
    if quantization is None or id not in resources.things:
        return resources
    pinned = replace(resources.model(id), quantization=quantization.model_dump_json())
    return replace(resources, things={**resources.things, id: pinned})


def recorded_options(recorded: Mapping[str, Source], request: JobRequest) -> dict[str, Options]:
    """How a result's files were read, by their ids."""
    if any(source.options is None for source in recorded.values()):
        raise InputError("This result does not record how its files were read. Run it again, with their options.")
    sources = {source.id: source for source in recorded.values()}
    return {
        one.id: loader_options(one.role, _reading(sources[one.id])) for one in request.file_refs() if one.id in sources
    }


def _reading(source: Source) -> dict[str, Any]:
    """Without its class: a saved job never names code to run."""
    return {name: value for name, value in (source.options or {}).items() if name not in CLASS_OPTIONS}


def require_recorded(recorded: Mapping[str, Source], resources: LocalResources) -> None:
    for field, source in recorded.items():
        if not source.same_as(resources.source(source.id)):
            raise InputError(f"The saved job ran with {source.name}, and this {field} is not that.", field=field)


def outcome_of(
    request: JobRequest,
    resources: LocalResources,
    progress: ProgressCallback | None,
    device: str | torch.device | None,
    limits: Limits,
) -> Outcome[Any, Any]:
    if progress is not None and not callable(progress):
        raise InputError("progress must be a function of the units done and their total.", field="progress")
    with context_on(resources, device, limits) as context:
        result, rows = run_locally(request, context, progress)
    kept = {name: data for name, data in resources.files.items() if not name.startswith("scratch/")}
    return Outcome(request, result, rows, resources.made, kept)


@contextmanager
def context_on(resources: LocalResources, device: str | torch.device | None, limits: Limits) -> Iterator[Context]:
    context = Context(resources, _device(device), limits)
    # Streams, graphs and whatever else names no device belong to the current one.
    with torch.cuda.device(context.device) if context.device.type == "cuda" else nullcontext():
        yield context


def _device(given: str | torch.device | None) -> torch.device:
    if given is None:
        return best_device()
    device = torch.device(named_device(given))
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"torch finds {torch.cuda.device_count()} CUDA devices here.", field="device")
    return device


def _parse(request: Mapping[str, Any]) -> JobRequest:
    return parse(kind_named(request.get("kind")).request, request)
