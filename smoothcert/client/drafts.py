"""A job as a person states it, with files in place of ids, split into a request and what must be uploaded."""

import inspect
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin

from smoothcert.errors import InputError
from smoothcert.schemas.base import Citation, Id, JobRequest
from smoothcert.schemas.faults import parse
from smoothcert.schemas.kinds import KINDS
from smoothcert.schemas.uploads import DatasetOptions, ModelOptions, UploadOptions

_STORED_ID = re.compile(r"(model|dataset|job)_[0-9a-z]{8,}")
_HUB_NAME = re.compile(r"[A-Za-z0-9][\w.-]*/[\w.-]+(@[\w./-]+)?")
_FILE_SUFFIXES = (".pt", ".pth", ".pt2", ".th", ".tar", ".ckpt", ".bin", ".safetensors", ".onnx", ".zip", ".pkl")


class UploadOption(NamedTuple):
    schema: type[UploadOptions]
    field: str


def _mentions_id(annotation: Any) -> bool:
    return bool(annotation == Id) or any(map(_mentions_id, get_args(annotation)))


def _is_list(annotation: Any) -> bool:
    return get_origin(annotation) is list or any(map(_is_list, get_args(annotation)))


@cache
def citing_fields(schema: type[JobRequest]) -> dict[str, bool]:
    """The fields that name an upload or a job, and for each whether it is a list of them."""
    declared = {name: hint for base in reversed(schema.__mro__) for name, hint in inspect.get_annotations(base).items()}
    return {name: _is_list(declared[name]) for name in schema.model_fields if _mentions_id(declared[name])}


@cache
def upload_options(schema: type[JobRequest]) -> dict[str, UploadOption]:
    """The upload options that may stand beside this request's fields. One whose name is taken gets a prefix."""
    citing = citing_fields(schema)
    offered: dict[str, type[UploadOptions]] = {"model": ModelOptions} if citing.keys() & {"model", "generator"} else {}
    offered |= {"data": DatasetOptions} if "dataset" in citing else {}
    return {
        f"{prefix}_{field}" if field in schema.model_fields else field: UploadOption(options, field)
        for prefix, options in offered.items()
        for field in options.model_fields
        if field not in ("name", "role")
    }


@dataclass(frozen=True)
class Cited:
    """One thing that a draft names."""

    citation: Citation
    source: Any
    """A path, an id, a hub name, arrays, a module, or a record of the service's."""
    options: dict[str, Any]
    """For its upload."""


@dataclass(frozen=True)
class Draft:
    request: JobRequest
    """Each of its ids is a placeholder, the `citation.id` of one of `cited`."""
    cited: list[Cited]

    def resolved(self, ids: Mapping[str, str]) -> JobRequest:
        """The request with each placeholder's real id."""
        fields = {
            name: [ids[one] for one in value] if is_list else ids[value]
            for name, is_list in citing_fields(type(self.request)).items()
            if (value := getattr(self.request, name)) is not None
        }
        return self.request.model_copy(update=fields)


def draft(kind: str, fields: Mapping[str, Any]) -> Draft:
    """Check `fields` before anything is loaded or sent.

    Upload options among them go to the classifiers (else the generator) and the datasets. `file_options` holds
    options for one file, by its field.
    """
    if kind not in KINDS:
        raise InputError(f"kind must be one of {', '.join(KINDS)}.", field="kind")
    schema, fields = KINDS[kind].request, dict(fields)
    sources: dict[str, Any] = {}
    own = dict(fields.pop("file_options", None) or {})
    shared = {option: fields.pop(name) for name, option in upload_options(schema).items() if name in fields}
    for name, is_list in citing_fields(schema).items():
        if (value := fields.get(name)) is None:
            continue
        several = is_list and isinstance(value, list | tuple)
        named = {f"{name}.{number}": one for number, one in enumerate(value)} if several else {name: value}
        fields[name] = list(named) if several else name
        sources |= named
    request = parse(schema, {name: _plain(value) for name, value in fields.items()} | {"kind": kind})

    citations = request.citations()
    main_role = "classifier" if any(cited.role == "classifier" for cited in citations) else "generator"
    takers = {"dataset": DatasetOptions, main_role: ModelOptions}
    for option, value in shared.items():
        if value is not None and not any(takers.get(cited.role) is option.schema for cited in citations):
            raise InputError(f"{option.field} is about a file, and this job has no such file.", field=option.field)
    for name in own.keys() - {cited.field for cited in citations if cited.role != "job"}:
        raise InputError(f"There are options for {name}, which is not one of this job's files.", field=name)

    def options_of(cited: Citation) -> dict[str, Any]:
        options = {option.field: value for option, value in shared.items() if takers.get(cited.role) is option.schema}
        chosen = own.get(cited.field, {})
        if chosen.keys() & (normaliser := {"normalize", "mean", "std"}):
            options = {name: value for name, value in options.items() if name not in normaliser}
        if cited.field == "validation":  # Another part than the one that is trained on.
            options = {name: value for name, value in options.items() if name not in ("split", "inputs")}
        options = {name: _plain(value) for name, value in (options | chosen).items() if value is not None}
        if (kind, cited.field) == ("train", "dataset") and "inputs" not in options and not stored_id(sources[cited.id]):
            options.setdefault("split", "train")
        schema = DatasetOptions if cited.role == "dataset" else ModelOptions
        return parse(schema, options).model_dump(exclude_unset=True) if options else {}

    return Draft(request, [Cited(cited, sources[cited.id], options_of(cited)) for cited in citations])


def _plain(value: Any) -> Any:
    """Arrays and tensors as lists."""
    return value.tolist() if hasattr(value, "tolist") else value


def stored_id(source: Any) -> str | None:
    """The id, if `source` is something that a service already has."""
    if isinstance(source, str):
        return source if _STORED_ID.fullmatch(source) and not Path(source).exists() else None
    id = getattr(source, "id", None)
    return id if isinstance(id, str) and _STORED_ID.fullmatch(id) else None


def local_path(source: str | os.PathLike[str], field: str, *, model: bool) -> Path:
    """The file or folder. A model's name on the Hugging Face Hub is downloaded, and a mistyped path is not."""
    path, text = Path(source).expanduser(), os.fspath(source)
    if os.path.exists(path):  # noqa: PTH110 - Path.exists raises for a name that is too long.
        return path
    bare = _HUB_NAME.fullmatch(text) and not path.parent.exists() and path.suffix not in _FILE_SUFFIXES
    if model and isinstance(source, str) and (bare or text.startswith("hf:")):
        from smoothcert.models.hub import download

        return download(text.removeprefix("hf:").removeprefix("//"))
    raise InputError(f"There is no file or folder {text!r}.", field=field)
