"""Open what a request cites in this process: files, or objects that are already in memory."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn

from smoothcert.datasets.arrays import from_arrays
from smoothcert.datasets.convert import load_dataset
from smoothcert.datasets.dataset import Dataset
from smoothcert.datasets.options import DataOptions
from smoothcert.errors import InputError, UnstatedError
from smoothcert.jobs.context import FinishedJob
from smoothcert.jobs.local import LocalResources
from smoothcert.limits import Limits
from smoothcert.models.identity import function_hash, module_hash
from smoothcert.models.load import LoadOptions, from_module, load_network
from smoothcert.models.network import Network
from smoothcert.models.user_class import UserModel
from smoothcert.results.hashes import path_hash
from smoothcert.results.saved import SavedJob
from smoothcert.schemas.base import FileRef, JobRequest, Source

Options = LoadOptions | DataOptions

_first_hashes: WeakKeyDictionary[nn.Module, str] = WeakKeyDictionary()


def loader_options(role: str, stated: Mapping[str, Any]) -> Any:
    """An upload's options, as the `DataOptions` or the `LoadOptions` that the reader of a file in this role takes."""
    return DataOptions.of(stated) if role == "dataset" else LoadOptions(**stated)


@contextmanager
def opened(
    request: JobRequest,
    files: Mapping[str, Any],
    options: Mapping[str, Options],
    limits: Limits,
    already: LocalResources | None = None,
) -> Iterator[LocalResources]:
    """`files` and `options` are by the ids that the request cites. What is `already` open stays as it is."""
    with TemporaryDirectory(prefix="smoothcert-") as folder:
        things: dict[str, Network | Dataset | FinishedJob] = dict(already.things) if already else {}
        sources = dict(already.sources) if already else {}
        for number, cited in enumerate(request.file_refs()):
            if already and cited.id in already.things:
                continue
            if cited.id not in files:
                raise InputError(f"{cited.field} is {cited.id!r}, which is not among the files.", field=cited.field)
            given, chosen = files[cited.id], options.get(cited.id)
            if (request.kind, cited.field) == ("train", "dataset") and not (chosen or isinstance(given, Dataset)):
                chosen = DataOptions(split="train")
            if cited.role == "job":
                things[cited.id] = finished(given)
                continue
            if cited.id not in things:
                try:
                    thing = _open(cited, given, chosen, Path(folder, str(number)), limits)
                except UnstatedError as question:
                    question.field = cited.field
                    raise
                sources[cited.id] = source = _source(cited.id, given, thing, chosen)
                things[cited.id] = _cold_if_changed(given, source) if isinstance(given, Network) else thing
            _check_role(cited, things[cited.id])
        yield LocalResources(things, sources)


def _open(cited: FileRef, given: Any, options: Any, folder: Path, limits: Limits) -> Network | Dataset:
    if isinstance(given, Network | Dataset):
        if stated_options(options):
            kind, reader = ("Network", "load_network") if isinstance(given, Network) else ("Dataset", "load_dataset")
            raise InputError(f"A {kind} is already loaded; give its options to {reader}.", field=cited.field)
        return given
    if cited.role == "dataset":
        if isinstance(given, str | PathLike):
            return load_dataset(Path(given), folder, options, limits)
        x, y = given if isinstance(given, tuple) else (given, None)
        return from_arrays(x, y, options)
    options = LoadOptions(**{**vars(options or LoadOptions()), "role": cited.role})
    if isinstance(given, UserModel):
        return given.network(options, limits)
    if not isinstance(given, nn.Module | str | PathLike):
        raise InputError(
            f"{cited.field} must be an nn.Module or a file, not {type(given).__name__}.", field=cited.field
        )
    return from_module(given, options) if isinstance(given, nn.Module) else load_network(Path(given), options, limits)


def _cold_if_changed(network: Network, source: Source) -> Network:
    """Warm engines are kept by the Network object, and hold copies of its module as it was when they were made."""
    unchanged = _first_hashes.setdefault(network.module, source.sha256) == source.sha256
    return network if unchanged else replace(network)


def _check_role(cited: FileRef, thing: object) -> None:
    role = thing.role if isinstance(thing, Network) else "dataset"
    if role != cited.role:
        raise InputError(f"{cited.field} must be a {cited.role}, and {cited.id!r} is a {role}.", field=cited.field)


def finished(given: Any) -> FinishedJob:
    job = SavedJob.read(Path(given)) if isinstance(given, str | PathLike) else given
    if not all(hasattr(job, name) for name in ("request", "result", "rows")):
        raise InputError(f"job must be an outcome, a saved result or its file, not {type(job).__name__}.", field="job")
    return FinishedJob(job.request, job.result, job.rows)


def _source(id: str, given: Any, thing: Network | Dataset, chosen: Options | None) -> Source:
    path = Path(given) if isinstance(given, str | PathLike) else None
    name, options = path.name if path else id, stated_options(chosen)
    if isinstance(thing, Dataset):
        digest = path_hash(path) if path and path.is_file() else _dataset_hash(thing)
        return Source(id=id, name=name, sha256=digest, options=options)
    digest = content = path_hash(path) if path else module_hash(thing.module)
    if isinstance(given, UserModel):
        name, digest = given.name, path_hash(given.checkpoint)
        own = {"model_class": given.call.partition("(")[0], "model_args": given.model_args}
        options |= _as_json(own | {"input_shape": given.input_shape})
    return Source(id=id, name=name, sha256=digest, options=options, function_sha256=function_hash(content, thing))


def _dataset_hash(dataset: Dataset) -> str:
    labels = b"" if dataset.labels is None else dataset.labels.tobytes()
    return hashlib.sha256(dataset.info.fingerprint.encode() + labels).hexdigest()


def stated_options(options: Options | None) -> dict[str, Any]:
    """Those that were given. A model's role is not among them, as the request's field decides it."""
    values = {each.name: (getattr(options, each.name), each.default) for each in fields(options)} if options else {}
    given = _as_json({name: value for name, (value, _) in values.items() if name != "role"})
    return {name: value for name, value in given.items() if value != values[name][1]}


def _as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that are None. Arrays become lists, and what else JSON lacks becomes its text."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else repr(value)

    text = json.dumps({name: value for name, value in values.items() if value is not None}, default=plain)
    found: dict[str, Any] = json.loads(text, parse_constant=str)
    return found
