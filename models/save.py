"""smoothcert's own model files: safetensors whose metadata says all that the weights do not."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, get_args

import safetensors.torch
from torch import Tensor

from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.models import normalization
from smoothcert.models.architectures.catalog import Blueprint
from smoothcert.models.archives import json_object
from smoothcert.models.checkpoints.layouts import Proposal
from smoothcert.models.checkpoints.recognise import MismatchError, assemble
from smoothcert.models.network import ClampedNormalization, Network
from smoothcert.models.refusals import damaged
from smoothcert.models.weights import checked
from smoothcert.resize import Resize
from smoothcert.vocabulary import Layout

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
    use = {
        "threshold": network.threshold,
        "input_layout": network.input_layout,
        "feature_names": network.feature_names,
        "clamps": isinstance(network.normalization, ClampedNormalization) or None,
    }
    record |= {name: value for name, value in use.items() if value is not None}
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
    stated = ClampedNormalization.of(stated) if record.get("clamps") else stated
    resize = None if record["resize"] is None else Resize.from_record(record["resize"])
    proposal = Proposal(plan, stated, any_size=bool(record["any_size"]), resize=resize)
    try:
        network = assemble(proposal, weights, {key: key for key in weights}, limits)
    except MismatchError as miss:
        raise damaged("model file", f"as {plan.name[:100]}, {miss}") from miss
    names = record["class_names"]
    network = replace(network, **_stated_use(record, plan))
    return replace(network, class_names=names and tuple(map(str, names)), recipe=dict(record["recipe"]))


def _stated_use(record: Mapping[str, Any], plan: Blueprint) -> dict[str, Any]:
    """The cut, the layout and the columns that a model was trained with, if it had them."""
    threshold, layout, columns = map(record.get, ("threshold", "input_layout", "feature_names"))
    if columns is not None and len(columns := tuple(map(str, columns))) != math.prod(plan.shape):
        raise damaged("model file", "it names more or fewer columns than it takes")
    if layout not in (None, *get_args(Layout)):
        raise damaged("model file", "its input_layout is unknown")
    return {
        "threshold": None if threshold is None else float(threshold),
        "input_layout": layout,
        "feature_names": columns,
    }
