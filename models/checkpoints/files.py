"""The weights in a file of any of the three containers: safetensors, and both formats of `torch.save`."""

from dataclasses import replace
from pathlib import Path

from safetensors import SafetensorError, safe_open

from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.models.archives import open_zip
from smoothcert.models.checkpoints.choice import under_prefix
from smoothcert.models.checkpoints.torch_file import Checkpoint, read_legacy, read_zip
from smoothcert.models.formats import identify
from smoothcert.models.refusals import reading
from smoothcert.models.weights import enforce_total


def read_weights(path: Path, limits: Limits, *, any_names: bool = False, chosen: str | None = None) -> Checkpoint:
    """The tensors are as saved, and may be views of the file: check and copy those that are kept.

    A state dict is told from a dataset by "weight" in a key. With `any_names`, a file that has no such keys is read.
    `chosen` is the key of the state dict to take, or the prefix of its weights within one.
    """
    format, root = identify(path, limits)
    if format == "safetensors":
        whole = _read_safetensors(path, limits)
        return whole if chosen is None else replace(whole, weights=under_prefix(whole.weights, chosen))
    with reading("checkpoint"):
        if format == "torch_legacy":
            return read_legacy(path, limits, any_names=any_names, chosen=chosen)
        if format == "torch_zip":
            with open_zip(path, limits) as archive:
                return read_zip(archive, root, limits, any_names=any_names, chosen=chosen)
    raise InputError(f"{path.name} holds no weights; its format is {format}.")


def _read_safetensors(path: Path, limits: Limits) -> Checkpoint:
    with reading("safetensors file", SafetensorError), safe_open(path, framework="pt") as file:
        keys = file.keys()
        limits.enforce("graph_nodes", len(keys), "The number of tensors in the file")
        enforce_total([file.get_slice(key).get_shape() for key in keys], limits)
        return Checkpoint({key: file.get_tensor(key) for key in keys}, file.metadata() or {}, ordered=False)
