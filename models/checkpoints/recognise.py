"""From a state dict to the built-in module whose every key and shape it has."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import torch
from torch import nn

from smoothcert.errors import InputError, LimitError, Reading, UnstatedError
from smoothcert.limits import Limits
from smoothcert.models.architectures import catalog
from smoothcert.models.checkpoints import layouts
from smoothcert.models.checkpoints.choice import require_one_copy
from smoothcert.models.checkpoints.keys import (
    COUNTER,
    UNREAD,
    Weights,
    listed,
    mostly_unprefixed,
    unprefixed,
    unwrapped,
    without_normaliser,
    without_training_layers,
)
from smoothcert.models.checkpoints.layouts import Proposal
from smoothcert.models.checkpoints.torch_file import Checkpoint
from smoothcert.models.network import NamedBy, Network
from smoothcert.models.refusals import needs_own_code, own_code_advice
from smoothcert.models.shapes import Shape
from smoothcert.models.weights import checked
from smoothcert.vocabulary import Role

_ALIASES = {
    "imagenet32_resnet110": "cifar_resnet110",
    "cifar_dncnn": "dncnn",
    "imagenet_dncnn": "dncnn",
    "cifar_dncnn_wide": "dncnn-17-128",
}
"""What Salman et al. (2019, 2020) write as `arch`, and the built-in architecture that their code builds for it."""


class MismatchError(Exception):
    """The weights are not those of this architecture."""

    def __init__(self, fault: str, keys: float = math.inf) -> None:
        """`keys` counts those that differ, by which the nearest layout is found."""
        super().__init__(fault)
        self.keys = keys


def recognise(checkpoint: Checkpoint, architecture: str | None, limits: Limits, role: Role | None = None) -> Network:
    """The network in the `architecture` that the user named, or else in the published layout that its keys have."""
    if architecture is not None:
        catalog.role_of(architecture)
    require_one_copy(checkpoint.weights, checkpoint.place)
    read = without_training_layers({key: value for key, value in checkpoint.weights.items() if not UNREAD.search(key)})
    bare, stated = without_normaliser(read)

    def proposed(shapes: layouts.Shapes) -> Iterator[Proposal]:
        if architecture is None:
            return layouts.published(shapes)
        return layouts.named(architecture, shapes, ordered=checkpoint.ordered)

    for keys in unprefixed(bare):
        for proposal in proposed(_shapes(bare, keys)):
            try:
                network = assemble(proposal, bare, keys, limits)
            except MismatchError:
                continue
            named_by = "user" if architecture else _named_by(network.architecture, read, checkpoint.metadata)
            return replace(network, normalization=stated or network.normalization, named_by=named_by)
    nearest = min(_misses(bare, proposed, limits), key=lambda miss: miss[0], default=(0, ""))[1]
    raise _unknown(bare, architecture, nearest, role)


def _shapes(weights: Weights, keys: Mapping[str, str]) -> dict[str, Shape]:
    return {short: tuple(weights[key].shape) for key, short in keys.items()}


def _misses(
    weights: Weights, proposed: Callable[[layouts.Shapes], Iterator[Proposal]], limits: Limits
) -> Iterator[tuple[float, str]]:
    """For each layout that most of the keys point to: how far they are from it, and what differs."""
    for keys in mostly_unprefixed(weights):
        shapes = _shapes(weights, keys)
        # A backbone without its head is still recognisable.
        headless = shapes if shapes.keys() & {"fc.weight", "linear.weight"} else shapes | {"fc.weight": (2, 1)}
        for proposal in list(proposed(shapes)) or layouts.published(headless):
            try:
                assemble(proposal, weights, keys, limits)
            except MismatchError as miss:
                yield miss.keys, f"As {proposal.blueprint.name}, {miss}."


def _named_by(found: str, weights: Weights, metadata: Mapping[str, str]) -> NamedBy:
    """A variant with other activations or strides has the same keys, so only the very name counts."""
    arch = metadata.get("arch", "")
    # Keys with a prefix are those of a layer in a larger module, whose other steps may have no weights.
    if _ALIASES.get(arch, arch) == found or set(map(unwrapped, weights)) <= {"weight", "bias"}:
        return "file"
    variants = "gelu|silu|swish|mish|elu|leaky|softplus|tanh|preact|blur"
    if re.search(rf"(?<![a-z])({variants})", arch.lower()):
        raise needs_own_code(f"The checkpoint has the keys of {found}, but calls itself {arch[:100]!r}.")
    return "guess"


def _unknown(weights: Weights, architecture: str | None, nearest: str, role: Role | None) -> InputError:
    wanted = "any published layout that smoothcert knows" if architecture is None else architecture
    sample = ", ".join(f"{key[:80]} {tuple(value.shape)}" for key, value in list(weights.items())[:4])
    cause = f"The checkpoint's keys ({sample}, ...) are not those of {wanted}. {nearest}".rstrip()
    cause += " Keys do not reveal activations, strides or padding."
    matrices = [value for value in weights.values() if value.dim() == 2]
    if not matrices or not all(value.dim() == 2 or key.endswith("bias") for key, value in weights.items()):
        return needs_own_code(cause)
    example = matrices[0].shape[1:]
    if architecture is not None or role not in (None, "classifier") or len(matrices) < 2:
        return needs_own_code(cause, example=example)
    return UnstatedError(
        f"{cause} For a classifier of linear layers alone, with ReLU between each two, architecture=mlp is enough. "
        f"Any other needs its code. {own_code_advice(example)}",
        field="model",
        readings=[Reading("linear layers, with ReLU between each two", {"architecture": "mlp"})],
    )


def assemble(proposal: Proposal, weights: Weights, keys: Mapping[str, str], limits: Limits) -> Network:
    """The proposed network with these weights. `keys` gives each one's name without its prefix."""
    plan = proposal.blueprint
    if proposal.foreign and (foreign := [key for key, short in keys.items() if re.search(proposal.foreign, short)]):
        raise MismatchError(f"its keys mix two layouts: {foreign[0][:200]} belongs to another", 0)
    try:
        module = catalog.outline(plan, limits)
    except LimitError:
        raise
    except InputError as error:
        raise MismatchError(str(error).rstrip(".")) from error
    sources = {_renamed(short, proposal): key for key, short in keys.items() if not short.startswith(proposal.unused)}
    if len(sources) < sum(not short.startswith(proposal.unused) for short in keys.values()):
        raise MismatchError("two of its keys name the same weight")
    fill(module, weights, sources)
    shape = None if proposal.any_size else plan.input_shape
    return Network(module, plan.role, plan.name, shape, proposal.normalization, proposal.resize)


def _renamed(key: str, proposal: Proposal) -> str:
    matching = (re.sub(old, new, key, count=1) for old, new in proposal.renames.items() if re.search(old, key))
    return next(matching, key)


def fill(module: nn.Module, weights: Weights, sources: Mapping[str, str]) -> None:
    """Give a module on the meta device its weights, strictly. `sources` maps its keys to those of `weights`."""
    wanted = module.state_dict()
    biases = {key for key in wanted if key == "fc1.bias" and len(wanted) == 2}  # nn.Linear(bias=False)
    optional = {key for key in wanted if key.endswith(COUNTER)} | biases
    missing = [key for key in wanted if key not in sources and key not in optional]
    extra = [source for key, source in sources.items() if key not in wanted]
    if missing or extra:
        faults = [f"lacks {listed(missing)}"] if missing else []
        faults += [f"has {'unknown keys' if extra[1:] else 'an unknown key'}, {listed(extra)}"] if extra else []
        raise MismatchError(f"it {', and '.join(faults)}", len(missing) + len(extra))
    for key, source in sources.items():
        found, needed = weights[source], wanted[key]
        if found.shape != needed.shape:
            raise MismatchError(f"{source} has shape {tuple(found.shape)} where {tuple(needed.shape)} is due", 1)
        if found.is_floating_point() != needed.is_floating_point():
            raise MismatchError(f"{source} has type {found.dtype}", 1)
    for key, blank in wanted.items():
        value = (
            checked(sources[key], weights[sources[key]])
            if key in sources
            else torch.zeros(blank.shape, dtype=blank.dtype)
        )
        if key.endswith("running_var") and value.min() < 0:
            raise InputError(f"The model's tensor {sources[key]!r} is a variance, and holds negative values.")
        path, _, name = key.rpartition(".")
        owner = module.get_submodule(path)
        setattr(owner, name, nn.Parameter(value, False) if isinstance(getattr(owner, name), nn.Parameter) else value)
    module.eval()
