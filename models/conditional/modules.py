"""A module G(z, y) with its inputs joined, and a joined generator held at one class."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from typing import Any

import torch
from torch import Tensor, nn

from smoothcert.errors import InputError
from smoothcert.models.conditional.stated import Conditioning, class_position, lacking, unconditional
from smoothcert.models.network import Network
from smoothcert.models.probing import MisfitError, single_output, trial_inputs
from smoothcert.models.shapes import Shape

_FIRST_LAYERS = 6
"""The latent meets one of these, so their sizes hold its own."""
_TRIAL_ROWS = (3, 5)
"""At one batch size alone, classes in a wrong shape could be broadcast over the batch unnoticed."""
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class JoinedInputs(nn.Module):
    """Calls G(z, y) on rows of a latent and then a class. Every last value stands for a class, and has no gradient."""

    def __init__(self, generator: nn.Module, latent: Shape, label: Shape, classes: int, *, class_first: bool) -> None:
        """`label` is the shape of one class: it holds one value for its number, and more if it is one-hot."""
        super().__init__()
        self.generator = generator
        self.latent, self.label, self.classes, self.class_first = latent, label, classes, class_first
        self.one_hot = label[:1] > (1,)

    def forward(self, rows: Tensor) -> Any:
        z = rows[:, :-1].contiguous().reshape(-1, *self.latent)
        y = rows[:, -1].detach().round().clamp(0, self.classes - 1).long()
        y = nn.functional.one_hot(y, self.classes).type_as(z) if self.one_hot else y
        y = y.reshape(-1, *self.label)
        return self.generator(y, z) if self.class_first else self.generator(z, y)


class OneClass(nn.Module):
    """A joined generator as one of latents alone."""

    def __init__(self, joined: nn.Module, condition: int) -> None:
        super().__init__()
        self.joined = joined
        self.condition = condition

    def forward(self, z: Tensor) -> Any:
        return self.joined(torch.cat([z, torch.full_like(z[:, :1], self.condition)], 1))


class _TwoInputs(nn.Module):
    def __init__(self, joined: nn.Module) -> None:
        super().__init__()
        self.joined = joined

    def forward(self, z: Tensor, y: Tensor) -> Any:
        return self.joined(torch.cat([z, y[:, None].to(z.dtype)], 1))


def joined_module(network: Network, stated: Conditioning) -> Network:
    """A generator's module with its inputs joined, if it takes two. Trials find their shapes."""
    module = network.module
    names, required = _parameters(module)
    if stated == Conditioning() and required < 2:
        return network
    if len(names) < 2:
        raise unconditional()
    tables = [layer.num_embeddings for layer in module.modules() if isinstance(layer, nn.Embedding)]
    classes = stated.classes(likely=list(dict.fromkeys(tables)))
    if tables and classes > max(tables):
        raise InputError(
            f"The generator has embeddings for the classes 0 to {max(tables) - 1}, and none for {classes - 1}. "
            "Check `condition` and `conditions`.",
            field="condition",
        )
    labels: list[Shape] = [(), (1,)] if tables else [()]
    labels += [(classes,), (classes, 1, 1)] if stated.conditions and classes > 1 else []
    sizes = [torch.Size(network.input_shape).numel()] if network.input_shape else _latent_sizes(module, stated)
    latents: list[Shape] = [shape for size in sizes for shape in ((size,), (size, 1, 1))]
    latents = list(dict.fromkeys([network.input_shape, *latents])) if network.input_shape else latents
    class_first = class_position(names[:2]) == 0
    forms = [JoinedInputs(module, *form, classes, class_first=class_first).eval() for form in product(latents, labels)]
    form = _only_function(forms, network.architecture, stated)
    return replace(network, module=form, input_shape=(torch.Size(form.latent).numel() + 1,), conditions=classes)


def with_condition(joined: Network, stated: Conditioning) -> Network:
    """A joined generator as it runs: held at its class, or with the class still its last input."""
    assert joined.input_shape is not None
    assert joined.conditions is not None
    last = joined.conditions - 1 if stated.condition is None or stated.condition == "random" else int(stated.condition)
    module, latent = OneClass(joined.module, last).eval(), joined.input_shape[0] - 1
    try:
        single_output(module, (latent,))
    except MisfitError as error:
        raise lacking(last) from error
    if stated.condition == "random":
        return replace(joined, condition="random")
    return replace(joined, module=module, input_shape=(latent,), graph_shape=None, condition=last)


def with_two_inputs(network: Network) -> tuple[nn.Module, tuple[Tensor, Tensor]]:
    """For an export: the generator of flat latents and class numbers, and an example of each."""
    assert network.own_shape is not None
    (latent,), module = network.own_shape, network.module
    layers, _ = single_output(module.joined if isinstance(module, OneClass) else module, (latent + 1,))
    return _TwoInputs(nn.Sequential(*layers)).eval(), (trial_inputs((latent,), 2), torch.zeros(2, dtype=torch.int64))


def _parameters(module: nn.Module) -> tuple[list[str], int]:
    """The names of the inputs that `forward` may take, and how many it must."""
    try:
        parameters = list(inspect.signature(module.forward).parameters.values())
    except ValueError:  # Compiled code does not say.
        return ["", ""], 0
    positional = [each for each in parameters if each.kind in _POSITIONAL]
    more = ["", ""] if any(each.kind is each.VAR_POSITIONAL for each in parameters) else []
    return [*(each.name for each in positional), *more], sum(each.default is each.empty for each in positional)


def _widths(module: nn.Module) -> Iterator[tuple[int, int]]:
    """What each layer takes and gives."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            yield layer.in_features, layer.out_features
        elif isinstance(layer, nn.ConvTranspose2d | nn.Conv2d):
            yield layer.in_channels, layer.out_channels
        elif isinstance(layer, nn.Embedding):
            yield 0, layer.embedding_dim


def _latent_sizes(module: nn.Module, stated: Conditioning) -> list[int]:
    """A layer takes the latent alone, or beside the class: one-hot, or as another layer has encoded it."""
    widths = list(islice(_widths(module), _FIRST_LAYERS))
    tables = [layer.embedding_dim for layer in module.modules() if isinstance(layer, nn.Embedding)]
    encoded = [gives for takes, gives in widths if takes == stated.conditions or takes in tables]
    sizes = (takes - beside for takes, _ in widths for beside in (0, stated.conditions or 0, *tables, *encoded))
    return list(dict.fromkeys(size for size in (*sizes, *tables) if size > 0))


def _only_function(forms: list[JoinedInputs], name: str, stated: Conditioning) -> JoinedInputs:
    """The first form that runs, if all that run are one function."""
    found: list[tuple[JoinedInputs, Tensor]] = []
    for form in forms:
        shape = (torch.Size(form.latent).numel() + 1,)
        try:
            (layers, image), (_, again) = (single_output(form, shape, rows=rows) for rows in _TRIAL_ROWS)
        except MisfitError:
            continue
        if image != again:
            continue
        x = trial_inputs(shape, _TRIAL_ROWS[0], normal=True)
        x[:, -1] = torch.linspace(0, form.classes - 1, len(x))
        try:
            with torch.no_grad():
                found.append((form, nn.Sequential(*layers)(x)))
        except (IndexError, RuntimeError) as error:
            raise lacking(form.classes - 1) from error
    shape_advice = "give input_shape, the shape of one latent (in Python: from_module(..., input_shape=(latent,)))"
    if not found:
        one_hot = "Check `conditions`" if stated.conditions else "If it takes the class one-hot, give `conditions`"
        raise InputError(
            f"{name} ran on none of the latents and classes that were tried. {one_hot}, the number of classes. "
            f"Otherwise {shape_advice}.",
            field="conditions",
        )
    (first, made), *others = found
    for other, rival in others:
        if other.latent[0] != first.latent[0]:
            raise InputError(
                f"{name} runs on latents of {first.latent[0]} and of {other.latent[0]} values: {shape_advice}.",
                field="input_shape",
            )
        if rival.shape != made.shape or not torch.allclose(rival, made, rtol=1e-4, atol=1e-6):
            raise InputError(
                f"{name} runs with its class in shape {first.label} and in shape {other.label}, and gives other "
                "images. Wrap it in a module that takes class numbers, and passes them on in the right form.",
                field="condition",
            )
    return first
