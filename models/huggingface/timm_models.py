"""Any of timm's models, built by the timm on the user's own machine. A service gets its graph instead."""

import io
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path

import torch

from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.models.huggingface import reader, repository, resnets
from smoothcert.models.load import from_module
from smoothcert.models.network import Network
from smoothcert.models.options import LoadOptions
from smoothcert.models.refusals import first_line, reading


def needs_timm(folder: Path, limits: Limits) -> bool:
    """Whether the folder holds one of timm's models that has no built-in architecture."""
    with reading("Hugging Face model"):
        config = repository.settings(folder, repository.CONFIG, limits)
        plain = "architecture" not in config or "auto_map" in config or resnets.is_plain_timm_resnet(config)
        return not plain and not (folder / repository.GRAPH).is_file()


def timm_network(folder: Path, options: LoadOptions, limits: Limits) -> Network:
    """timm gets the settings alone. The weights come through our own reader, which runs nothing."""
    config = repository.settings(folder, repository.CONFIG, limits)
    name = str(config["architecture"])[:100]
    try:
        import timm
    except ModuleNotFoundError as error:
        raise InputError(f"Of timm's models only plain ResNets are built in. For {name}: pip install timm") from error
    with reading("Hugging Face model"):
        weights = repository.weights(folder, limits)
        if any(key.startswith("pretrained") for key in config.get("model_args") or {}):
            raise InputError(f"The config.json of {name} asks timm to load further weights, which is never done.")
    try:
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
            module = timm.create_model(f"local-dir:{folder}", pretrained=False)
            module.load_state_dict(weights)
    except Exception as error:  # Its constructors raise all kinds.
        cause = " ".join(str(error).split())[:300] or first_line(error)
        raise InputError(f"timm {timm.__version__} cannot build this {name}: {cause}") from error
    if not module.num_classes:
        raise InputError(f"This {name} has no head for classes, and gives only features.")
    with reading("Hugging Face model"):
        built = replace(from_module(module, options), architecture=name, named_by="file")
        network = reader.with_timm_settings(built, config)
    return replace(network, normalization=options.normalization() or network.normalization)


def with_settings(graph: bytes, folder: Path) -> bytes:
    """A zip of the model's graph and its config.json, so that a service sizes images and names classes as timm does."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(zipfile.ZipInfo(repository.CONFIG), (folder / repository.CONFIG).read_bytes())
        archive.writestr(zipfile.ZipInfo(repository.GRAPH), graph)
    return packed.getvalue()
