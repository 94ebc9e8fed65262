"""smoothcert's own model files: safetensors whose metadata says all that the weights do not."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import safetensors.torch
from torch import Tensor

from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.models import normalization
from smoothcert.models.architectures.catalog import Blueprint
from smoothcert.models.archives import json_object
from smoothcert.models.checkpoints.layouts import Proposal
from smoothcert.models.checkpoints.recognise import MismatchError, assemble
from smoothcert.models.network import Network, Resize
from smoothcert.models.refusals import damaged
from smoothcert.models.weights import checked

METADATA_KEY = "smoothcert"
FORMAT_VERSION = 1


def to_safetensors(network: Network) -> bytes:
    """A network of a built-in architecture as a file that `load_network` reads back whole.

    The same network always gives the same bytes.
    """
    plan = getattr(network.module, "blueprint", None)
    if not isinstance(plan, Blueprint):
        raise InputError(f"Only built-in architectures are saved as safetensors, and this is {network.architecture}.")
    record = {
        "version": FORMAT_VERSION,
        "architecture": plan.name,
        "shape": plan.shape,
        "classes": plan.classes,
        "any_size": network.input_shape is None,
        "normalization": asdict(network.normalization),
        "resize": network.resize and asdict(network.resize),
        "class_names": network.class_names,
        "recipe": dict(network.recipe),
    }
    if plan.role == "generator" and network.normalization.source == "assumed":
        record["normalization"] = asdict(normalization.SIGNED)
    weights = {key: checked(key, value) for key, value in network.module.state_dict().items()}
    return safetensors.torch.save(weights, {METADATA_KEY: json.dumps(record, sort_keys=True, allow_nan=False)})


def from_record(text: str, weights: Mapping[str, Tensor], limits: Limits) -> Network:
    """The network that `to_safetensors` wrote, from its metadata and its weights."""
    record = json_object(text, "the model's metadata", limits)
    if record["version"] != FORMAT_VERSION:
        raise InputError(
            f"The model file has format version {str(record['version'])[:20]}, and this smoothcert reads version "
            f"{FORMAT_VERSION}. Upgrade smoothcert."
        )
    json.dumps(record, allow_nan=False)
    plan = Blueprint(record["architecture"], tuple(map(int, record["shape"])), int(record["classes"]))
    units = record["normalization"]
    stated = normalization.constants(units["mean"], units["std"], "file")
    proposal = Proposal(plan, stated, any_size=bool(record["any_size"]), resize=_resize(record["resize"]))
    try:
        network = assemble(proposal, weights, {key: key for key in weights}, limits)
    except MismatchError as miss:
        raise damaged("model file", f"as {plan.name[:100]}, {miss}") from miss
    names = record["class_names"]
    return replace(network, class_names=names and tuple(map(str, names)), recipe=dict(record["recipe"]))


def _resize(record: Mapping[str, Any] | None) -> Resize | None:
    if record is None:
        return None
    height, width = record["size"]
    return Resize((height, width), record["shortest_edge"], record["interpolation"])
