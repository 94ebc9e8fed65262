"""From a state dict to the built-in module whose every key and shape it has."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from smoothcert.errors import InputError, LimitError
from smoothcert.limits import Limits
from smoothcert.models import normalization
from smoothcert.models.architectures import catalog
from smoothcert.models.checkpoints import layouts
from smoothcert.models.checkpoints.layouts import Proposal
from smoothcert.models.network import Network, Normalization
from smoothcert.models.refusals import needs_export
from smoothcert.models.weights import checked

Weights = Mapping[str, Tensor]

_WRAPPERS = ("module", "_orig_mod")
"""What DataParallel and torch.compile put into keys."""
_NORMALISER_KEYS = (("mean", "std"), ("means", "sds"), ("means", "stds"), ("mu", "sigma"))
_COUNTER = "num_batches_tracked"
_UNREAD = re.compile(rf"{_COUNTER}$|^(criterion|loss|loss_fn)\.(pos_)?weight$")
"""What a forward pass never reads: batch norm's counter, and the class weights of a Lightning module's loss."""


class MismatchError(Exception):
    """The weights are not those of this architecture."""


def recognise(weights: Weights, architecture: str | None, limits: Limits, arch: str | None = None) -> Network:
    """The network in a published layout, or in the `architecture` that the user named. `arch` is the file's word."""
    if architecture is not None:
        catalog.role_of(architecture)
    bare, stated = _without_normaliser({key: value for key, value in weights.items() if not _UNREAD.search(key)})
    misses = []
    for keys in _unprefixed(list(bare)):
        shapes = {short: tuple(bare[key].shape) for key, short in keys.items()}
        for proposal in layouts.published(shapes) if architecture is None else layouts.named(architecture, shapes):
            try:
                network = assemble(proposal, bare, keys, limits)
            except MismatchError as miss:
                misses.append(f"As {proposal.blueprint.name}, {miss}.")
                continue
            if architecture is None:
                _require_agreement(arch, network.architecture)
            return replace(network, normalization=stated or network.normalization)
    wanted = "any published layout that smoothcert knows" if architecture is None else architecture
    sample = ", ".join(f"{key[:80]} {tuple(value.shape)}" for key, value in list(bare.items())[:4])
    raise needs_export(
        " ".join([f"The checkpoint's keys ({sample}, ...) are not those of {wanted}.", *misses[:1]])
        + " Keys do not reveal activations, strides or padding."
    )


def _require_agreement(arch: str | None, found: str) -> None:
    """A variant with other activations or strides has the same keys; the name in the file may give it away."""
    variants = "gelu|silu|swish|mish|elu|leaky|softplus|tanh|preact|blur"
    if arch is not None and re.search(rf"(?<![a-z])({variants})", arch.lower()):
        raise needs_export(f"The checkpoint has the keys of {found}, but calls itself {arch[:100]!r}.")


def assemble(proposal: Proposal, weights: Weights, keys: Mapping[str, str], limits: Limits) -> Network:
    """The proposed network with these weights. `keys` gives each one's name without its prefix."""
    plan = proposal.blueprint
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
    optional = {key for key in wanted if key.endswith(_COUNTER)} | biases
    if missing := [key for key in wanted if key not in sources and key not in optional]:
        raise MismatchError(f"it lacks {missing[0]}")
    if extra := [source for key, source in sources.items() if key not in wanted]:
        raise MismatchError(f"it has an unknown key, {extra[0][:200]}")
    for key, source in sources.items():
        found, needed = weights[source], wanted[key]
        if found.shape != needed.shape:
            raise MismatchError(f"{source} has shape {tuple(found.shape)} where {tuple(needed.shape)} is due")
        if found.is_floating_point() != needed.is_floating_point():
            raise MismatchError(f"{source} has type {found.dtype}")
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


def _unprefixed(keys: list[str]) -> Iterator[dict[str, str]]:
    """The keys without their wrappers' names, then with one more shared part removed each time."""
    parts = {key: [part for part in key.split(".") if part not in _WRAPPERS] for key in keys}
    for depth in range(8):
        yield {key: ".".join(path[depth:]) for key, path in parts.items()}
        if len({tuple(path[: depth + 1]) for path in parts.values()}) != 1:
            return


def _without_normaliser(weights: Weights) -> tuple[Weights, Normalization | None]:
    """Some models keep their normaliser's constants as buffers."""
    for mean_name, std_name in _NORMALISER_KEYS:
        for key, mean in weights.items():
            std_key = key.removesuffix(mean_name) + std_name
            if key.rpartition(".")[2] == mean_name and std_key in weights and mean.numel() <= 4:
                values = (checked(name, weights[name]).flatten()[:5].tolist() for name in (key, std_key))
                rest = {name: value for name, value in weights.items() if name not in (key, std_key)}
                return rest, normalization.constants(next(values), next(values), "file")
    return weights, None
