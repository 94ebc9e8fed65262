"""The weights and metadata in a safetensors file."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from smoothcert.limits import Limits
from smoothcert.models.refusals import reading
from smoothcert.models.weights import enforce_total


def read_safetensors(path: Path, limits: Limits) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors may be views of the file: copy those that are kept."""
    with reading("safetensors file", SafetensorError), safe_open(path, framework="pt") as file:
        keys = file.keys()
        limits.enforce("graph_nodes", len(keys), "The number of tensors in the file")
        enforce_total([file.get_slice(key).get_shape() for key in keys], limits)
        return {key: file.get_tensor(key) for key in keys}, file.metadata() or {}
