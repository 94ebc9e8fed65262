"""From a user's file or module to a `Network`. A file's content decides its format, and nothing in it is run."""

import copy
import zipfile
from dataclasses import replace
from pathlib import Path

from torch import Tensor, nn

from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.models import normalization, probing, save
from smoothcert.models.archives import open_zip
from smoothcert.models.checkpoints import torch_file
from smoothcert.models.checkpoints.recognise import recognise
from smoothcert.models.checkpoints.safetensors_file import read_safetensors
from smoothcert.models.network import Network, Normalization
from smoothcert.models.options import LoadOptions
from smoothcert.models.pt2.reader import read_pt2
from smoothcert.models.refusals import needs_export, reading
from smoothcert.models.shapes import Shape
from smoothcert.models.weights import require_finite

__all__ = ["LoadOptions", "from_module", "load_network"]


def load_network(path: Path | str, options: LoadOptions | None = None, limits: Limits | None = None) -> Network:
    """The model in a file, or in a Hugging Face folder. Raises `InputError` for all that it cannot use."""
    options = options or LoadOptions()
    chosen = options.normalization()
    return _settled(_read(Path(path), options, limits or Limits()), options, chosen)


def from_module(module: nn.Module, options: LoadOptions | None = None, input_shape: Shape | None = None) -> Network:
    """A copy of the caller's own module; theirs keeps its mode, device and precision.

    Without `input_shape`, a generator's latent dimension is that of its first layer.
    """
    options = options or LoadOptions()
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or "_orig_mod" in module._modules:
        module = next(module.children())
    # Weight and spectral norm leave tensors with a history on their layer, which deepcopy refuses.
    derived = (value for part in module.modules() for value in vars(part).values() if isinstance(value, Tensor))
    module = copy.deepcopy(module, {id(value): value.detach().clone() for value in derived})
    module = module.to("cpu").float().eval().requires_grad_(False)
    for name, weight in module.named_parameters():
        require_finite(name, weight)
    for name, buffer in module.named_buffers():
        require_finite(name, buffer, may_mask=True)
    if plan := getattr(module, "blueprint", None):
        network = Network(module, plan.role, plan.name, input_shape or plan.input_shape)
    else:
        role = options.role or "classifier"
        shape = input_shape or (_latent_shape(module) if role == "generator" else None)
        network = Network(module, role, type(module).__name__, shape)
    return _settled(network, options, options.normalization())


def _latent_shape(generator: nn.Module) -> Shape:
    for layer in generator.modules():
        if isinstance(layer, nn.Linear):
            return (layer.in_features,)
        if isinstance(layer, nn.ConvTranspose2d | nn.Conv2d):
            return (layer.in_channels,)
    raise InputError("The generator's latent dimension is unknown. Pass from_module(..., input_shape=(latent,)).")


def _read(path: Path, options: LoadOptions, limits: Limits) -> Network:
    if not path.exists():
        raise InputError(f"There is no model file at {path}.")
    with path.open("rb") as file:
        head = file.read(512)
    if head.startswith(b"PK"):
        with reading("model's zip archive"), open_zip(path, limits) as archive:
            return _read_zip(archive, options, limits)
    if head[8:9] == b"{" and not any(head[4:8]):
        weights, metadata = read_safetensors(path, limits)
        with reading("safetensors file"):
            if save.METADATA_KEY in metadata:
                return replace(save.from_record(metadata[save.METADATA_KEY], weights, limits), format="safetensors")
            return replace(recognise(weights, options.architecture, limits), format="safetensors")
    if head.startswith(b"\x80"):
        with reading("checkpoint"):
            return _from_checkpoint(torch_file.read_legacy(path, limits), options, limits)
    raise needs_export("The file is in no model format that smoothcert knows.")


def _read_zip(archive: zipfile.ZipFile, options: LoadOptions, limits: Limits) -> Network:
    root = archive.namelist()[0].partition("/")[0] + "/"
    if root + "archive_format" in archive.namelist():
        with reading(".pt2 file"):
            return read_pt2(archive, root, options.role or "classifier", limits)
    return _from_checkpoint(torch_file.read_zip(archive, root, limits), options, limits)


def _from_checkpoint(checkpoint: torch_file.Checkpoint, options: LoadOptions, limits: Limits) -> Network:
    return replace(recognise(checkpoint.weights, options.architecture, limits, checkpoint.arch), format="state_dict")


def _settled(network: Network, options: LoadOptions, chosen: Normalization | None) -> Network:
    """The network with the user's choices, once a trial has shown that it can play its role."""
    role = options.role or network.role
    if role != network.role and (network.architecture, role) != ("linear", "generator"):
        raise InputError(
            f"The model is a {network.role} ({network.architecture}), and was given as a {role}. "
            f"Give it the role {network.role}.",
            field="role",
        )
    network = replace(network, role=role, precision=options.precision, normalization=chosen or network.normalization)
    if network.input_shape is None:
        return network
    if role == "generator":
        return _settled_generator(network, network.input_shape)
    if len(network.input_shape) == 3:
        network.function(network.input_shape)
    else:  # A flat model may be given images, whose channels are not known yet.
        replace(network, normalization=Normalization()).function(network.input_shape)
    return network


def _settled_generator(network: Network, latent: Shape) -> Network:
    if network.format == "module":
        network = _with_latent_axes(network, latent)
    function = network.function(latent)
    if network.normalization != Normalization():
        return network
    return replace(network, normalization=normalization.for_range(*probing.value_range(function, latent)))


def _with_latent_axes(network: Network, latent: Shape) -> Network:
    """A convolutional generator may want (latent, 1, 1)."""
    if hasattr(network.module, "blueprint"):
        return network
    free = replace(network, input_shape=None, normalization=Normalization()).function(latent)
    return replace(network, module=free)
