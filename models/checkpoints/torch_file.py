"""The weights in a file from `torch.save`, in the zip format or the legacy one."""

import io
import mmap
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.models.archives import read_member
from smoothcert.models.checkpoints.choice import SECOND_COPY, several_sets, under_prefix
from smoothcert.models.checkpoints.keys import unwrapped
from smoothcert.models.refusals import needs_export, needs_own_code, needs_trust
from smoothcert.models.weights import enforce_total, strided
from smoothcert.pickles import Call, read_pickle

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")

_STORAGES = {
    "Float": torch.float32,
    "Double": torch.float64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
    "ComplexFloat": torch.complex64,
    "ComplexDouble": torch.complex128,
}
_TENSORS = ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2")
_PARAMETERS = ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state")
_NOT_THE_MODEL = re.compile(r"discriminator|critic|criterion|loss|optim|^(net_?)?d(_|$)", re.IGNORECASE)
_BY_ITS_LOSS = re.compile("loss", re.IGNORECASE)
"""A loss's own weights have this name, but so has the copy of the model that is kept as `best_loss`."""
_DEEPEST, _MOST_COPIES = 4, 64

Place = tuple[str, ...]
"""The keys that lead to something in the file."""


@dataclass(frozen=True)
class Checkpoint:
    weights: dict[str, Tensor]
    metadata: dict[str, str]
    """The text saved beside them, such as the `arch` of Cohen's checkpoints."""
    ordered: bool
    """Whether the keys are still in the module's order. safetensors sorts them."""
    place: str = ""
    """The key by which the user chose this state dict, if they did."""


def read_zip(archive: zipfile.ZipFile, root: str, limits: Limits, *, any_names: bool, chosen: str | None) -> Checkpoint:
    """`root` is the folder in the archive that holds data.pkl, with its slash."""
    if f"{root}byteorder" in archive.namelist() and read_member(archive, f"{root}byteorder", limits) != b"little":
        raise InputError("The checkpoint was saved on a big-endian machine. Save it again as safetensors.")
    saved = read_pickle(io.BytesIO(read_member(archive, f"{root}data.pkl", limits, "json_bytes")))
    return _checkpoint(
        saved, lambda key: read_member(archive, f"{root}data/{key}", limits), limits, any_names=any_names, chosen=chosen
    )


def read_legacy(path: Path, limits: Limits, *, any_names: bool, chosen: str | None) -> Checkpoint:
    """Five pickles (a magic number, a version, the machine, the object, its storages' keys), then the storages."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        head = io.BytesIO(data[: limits.json_bytes])
        if LEGACY_MAGIC not in data[:32]:
            raise needs_trust("pickle")
        references: list[Call] = []
        _, _, _, saved, keys = (read_pickle(head, references) for _ in range(5))
        storages = (_storage(reference) for reference in references if reference.arguments[0] == "storage")
        sizes = {key: dtype.itemsize for key, dtype in storages}
        places, position = {}, head.tell()
        for key in filter(lambda key: isinstance(key, str), keys):
            start = position + 8
            position = start + int.from_bytes(data[position:start], "little") * sizes[key]
            if position > len(data):
                raise EOFError("it ends inside a tensor")
            places[key] = slice(start, position)
        return _checkpoint(saved, lambda key: data[places[key]], limits, any_names=any_names, chosen=chosen)


def _storage(reference: Call) -> tuple[str, torch.dtype]:
    _, kind, key, *_ = reference.arguments
    name = kind.path.rpartition(".")[2].removesuffix("Storage")
    if name not in _STORAGES:
        raise needs_export(f"The checkpoint has tensors of type {name[:50]}. Quantised weights are not read.")
    if not isinstance(key, str):
        raise ValueError("a storage's key is not text")
    return key, _STORAGES[name]


def _tensor_arguments(value: Any) -> Any:
    """(storage, offset, size, stride, ...) if the value is a dense tensor or a parameter."""
    if isinstance(value, Call) and value.path in _PARAMETERS:
        value = value.arguments[0]
    return value.arguments if isinstance(value, Call) and value.path in _TENSORS else None


def _entries(value: Any) -> dict[str, Any]:
    if isinstance(value, Call):
        listed = value.path == "collections.OrderedDict" and value.arguments  # As Python 2 wrote them.
        return {key: item for key, item in value.arguments[0] if isinstance(key, str)} if listed else value.items
    return value if isinstance(value, dict) else {}


def _is_state_dict(value: Any, word: str) -> bool:
    entries = _entries(value)
    tensors = [key for key, item in entries.items() if _tensor_arguments(item) is not None]
    return 2 * len(tensors) > len(entries) and any(word in key for key in tensors)


def _is_module(value: Any) -> bool:
    return isinstance(value, Call) and isinstance(value.state, dict) and "_modules" in value.state


def _places(saved: Any) -> Iterator[tuple[Place, Any]]:
    """The containers in the file, the shallowest first. One that is reached twice is entered once."""
    level: list[tuple[Place, Any]] = [((), saved)]
    entered: set[int] = set()
    for _ in range(_DEEPEST):
        yield from level
        fresh = {id(value): (place, value) for place, value in level if id(value) not in entered}
        entered |= fresh.keys()
        level = [
            ((*place, str(key)), item)
            for place, value in fresh.values()
            for key, item in (enumerate(value) if isinstance(value, list) else _entries(value).items())
            if isinstance(item, list | dict | Call) and _tensor_arguments(item) is None
        ]


def _state_dicts(saved: Any, word: str) -> dict[Place, Any]:
    """The dictionaries of tensors that have `word` in a key, and the pickled modules."""
    is_one: dict[int, bool] = {}
    found = {}
    for place, value in _places(saved):
        if id(value) not in is_one:
            is_one[id(value)] = _is_state_dict(value, word) or _is_module(value)
        if is_one[id(value)]:
            found[place] = value
    return found


def _likely(found: dict[Place, Any]) -> list[Place]:
    """The shallowest that may be the model, and any other copy of it, however deep."""
    places = [place for place in found if not any(map(_NOT_THE_MODEL.search, place))]
    places = places or [place for place in found if not any(map(_NOT_THE_MODEL.search, place[-1:]))]
    top = [place for place in places if len(place) == len(places[0])]
    plain = [place for place in top if not _is_module(found[place])]
    if not plain:
        return top[:1]
    keys = set(map(unwrapped, _entries(found[plain[0]])))
    best = (place for place in found if place not in plain[:1] and _BY_ITS_LOSS.search(_name(place)))
    copies = islice(chain(places[len(top) :], best), _MOST_COPIES)
    plain += [place for place in copies if set(map(unwrapped, _entries(found[place]))) == keys]
    if any(SECOND_COPY.search(_name(place)) for place in top):  # Then a pickled module beside them is a rival too.
        plain = [*top, *plain]
    return list({id(found[place]): place for place in plain}.values())


def _choose(found: dict[Place, Any], chosen: str | None) -> tuple[Place | None, str | None]:
    """The state dict's place, and what is left of `chosen` as a prefix of its keys."""
    wanted = tuple(chosen.split(".")) if chosen else ()
    size, places = len(wanted), _likely(found)
    if chosen is not None:
        spelt = [place for place in found if sum(map(len, place)) <= len(chosen)]
        if exact := [place for place in spelt if place and f"{chosen}.".startswith(".".join([*place, ""]))]:
            return exact[-1], chosen[len(".".join(exact[-1])) + 1 :] or None
        if named := [place for place in found if wanted in (place[:size], place[-size:])]:
            places, chosen = named, None
    if len(places) > 1:
        raise several_sets([_name(place) for place in places[:_MOST_COPIES]])
    return next(iter(places), None), chosen


def _name(place: Place) -> str:
    return ".".join(place)


def _checkpoint(
    saved: Any, read: Callable[[str], bytes], limits: Limits, *, any_names: bool, chosen: str | None
) -> Checkpoint:
    found = _state_dicts(saved, "weight")
    if any_names and not _likely(found):
        found = _state_dicts(saved, "")
    place, prefix = _choose(found, chosen)
    if place is None:
        raise needs_own_code('The file is from torch.save, but holds no state dict with a "weight". Is it a dataset?')
    if _is_module(found[place]):
        raise needs_trust("module", found[place].path[:100])
    entries = _entries(found[place])
    limits.enforce("graph_nodes", len(entries), "The number of tensors in the checkpoint")
    tensors = {name: _tensor_arguments(value) for name, value in entries.items()}
    for name, value in entries.items():
        if tensors[name] is None and isinstance(value, Call) and value.path.startswith("torch."):
            raise needs_export(f"The checkpoint's entry {name[:200]!r} is not a plain dense tensor.")
    tensors = {name: arguments for name, arguments in tensors.items() if arguments is not None}
    enforce_total([arguments[2] for arguments in tensors.values()], limits)
    total = 0

    @cache
    def storage(key: str) -> bytearray:
        nonlocal total
        data = bytearray(read(key))
        total += len(data)
        limits.enforce("tensor_bytes", total, "The size of the checkpoint's tensors")
        return data

    weights = {}
    for name, (reference, offset, size, stride, *_) in tensors.items():
        key, dtype = _storage(reference)
        view = reference.arguments[5:6]  # Before torch 0.4, a storage could be a part of another.
        weights[name] = strided(storage(key), dtype, size, stride, offset + (view[0][1] if any(view) else 0))
    metadata = {key: value for key, value in _entries(saved).items() if isinstance(value, str)}
    # A module lists each weight before its bias, so these keys were sorted on their way here.
    resorted = list(weights) == sorted(weights) and any(key.endswith("bias") for key in weights)
    if prefix is not None:
        weights = under_prefix(weights, prefix, [_name(each) for each in islice(found, _MOST_COPIES)])
    return Checkpoint(weights, metadata, ordered=not resorted, place=_name(place) if chosen else "")
