"""What the jobs that search by gradient share: their models, warm and checked, and a task's turns."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from smoothcert.engine.rewrites.differentiable import for_gradients
from smoothcert.engine.rewrites.graphs import private_copy
from smoothcert.engine.rewrites.preconditions import may_be_rewritten
from smoothcert.engine.rewrites.unfolding import in_plain_layers
from smoothcert.engine.thread_copies import OneAtATime, PerThread, copies_interfere
from smoothcert.engine.threads import thread_count
from smoothcert.errors import InputError, UnstatedError
from smoothcert.jobs.cache import kept_with
from smoothcert.jobs.context import Context
from smoothcert.jobs.generators import require_units
from smoothcert.jobs.stages import Step
from smoothcert.measure.checkpoint import Clock, Paused, SearchCheckpoint
from smoothcert.measure.generated import Generator
from smoothcert.measure.gradients import Batches, Forms, TensorFunction, gradient
from smoothcert.measure.projection import Projection
from smoothcert.models.checks import agrees, checked_logits
from smoothcert.models.feeding import check_generated
from smoothcert.models.network import Network
from smoothcert.models.recurrence import WithoutCudnn, is_recurrent
from smoothcert.schemas.base import RowT

_CPU = torch.device("cpu")


def own_copy(inputs: Tensor) -> Tensor:
    """For a model that may write into its input, or call `view` on what follows from it."""
    return inputs.clone(memory_format=torch.contiguous_format)


def forms_of(function: nn.Module, probe: Tensor, field: str) -> Forms:
    """A model on the probe's device, once it is seen to be a function of each input alone."""
    module = private_copy(function).requires_grad_(False).to(probe.device)
    module = WithoutCudnn(module).eval() if probe.is_cuda and is_recurrent(module) else module
    plain = PerThread(module)
    try:
        with torch.no_grad():
            reference = checked_logits(lambda rows: plain(own_copy(rows)), probe)
    except InputError as error:
        raise InputError(
            f"The {field.replace('_', ' ')} must give finite values, the same on every call and in every batch, and "
            "this one does not. Look for NaN weights, random steps, and batch norm without running statistics.",
            field=field,
        ) from error
    if probe.is_cpu and copies_interfere(module, own_copy(probe[[0, 1, -2, -1]])):
        return Forms(*[OneAtATime(module)] * 2)
    layers = in_plain_layers(module)
    tuned = PerThread(for_gradients(layers, probe.device))
    # A model that calls `view` on a feature map cannot take it channels last.
    with suppress(RuntimeError), torch.no_grad():
        if may_be_rewritten(layers, probe[[0, -1]]) and agrees(tuned(own_copy(probe)), reference):
            return Forms(plain, tuned)
    return Forms(plain, plain)


def _module_of(form: TensorFunction) -> nn.Module:
    """The module behind one of the forms that `forms_of` made."""
    assert isinstance(form, PerThread)
    return form.module


def require_gradients(networks: list[Network], function: TensorFunction, probe: Tensor, field: str) -> None:
    refusal = InputError(
        f"This job follows gradients, and none pass through the {field.replace('_', ' ')}. Upload it as a state "
        "dict, safetensors or a .pt2 file, without rounding, argmax or other steps that have no slope.",
        field=field,
    )
    if not all(network.differentiable for network in networks):
        raise refusal
    with torch.enable_grad():
        points = probe.clone().requires_grad_()
        values = function(own_copy(points)).flatten(1)
        # Unequal weights, since a softmax's outputs have a constant sum.
        weighted = values * torch.arange(1, values.shape[1] + 1, device=values.device)
        if not values.requires_grad or not gradient(weighted, points).any():
            raise refusal


def generator_for(network: Network, device: torch.device) -> Generator:
    def make() -> Generator:
        if network.input_shape is None:
            raise InputError(
                "The generator's latent size is unknown. Export it as a .pt2 file, or load the module with "
                "from_module(module, options, input_shape=(latent,)).",
                field="generator",
            )
        size, classes = math.prod(network.input_shape), network.drawn_classes
        function = nn.Sequential(nn.Unflatten(1, network.input_shape), network.function(network.input_shape))
        probe = torch.randn(8, size, generator=torch.Generator().manual_seed(0)).to(device)
        if classes:
            probe[:, -1] = torch.linspace(0, classes - 1, len(probe)).round()
        forms = forms_of(function.eval(), probe, "generator")
        with torch.no_grad():
            images = forms.plain(probe)
        value_range = float(images.min()), float(images.max())
        generator = Generator(forms, size - bool(classes), tuple(images.shape[1:]), value_range, device, classes)
        require_units(network, generator)
        return generator

    return kept_with([network], ("generator", device), make)


def searchable_generator(network: Network, device: torch.device) -> Generator:
    generator = generator_for(network, device)
    check = partial(require_gradients, [network], generator.forms.tuned, generator.latents(0, range(4)), "generator")
    kept_with([network], ("gradients", device), check)
    return generator


def projection_onto(network: Network, shape: tuple[int, ...]) -> Projection:
    """The first step of Theorem 2's classifier, on the CPU, for inputs of this shape. Copy it before moving it."""

    def make() -> Projection:
        generator = searchable_generator(network, _CPU)
        if not same_layout(generator.shape, shape):
            raise InputError(
                f"The generator gives shape {generator.shape}, and the inputs have shape {shape}.", field="generator"
            )
        if isinstance(generator.forms.tuned, OneAtATime):
            raise InputError("The generator keeps values in a global variable. Keep them on self.", field="generator")
        return Projection(private_copy(_module_of(generator.forms.tuned)), generator.latent, generator.classes)

    return kept_with([network], ("projection", shape), make)


def same_layout(made: tuple[int, ...], given: tuple[int, ...]) -> bool:
    """Whether two shapes hold the same values in the same order; a grey image may be flattened."""
    grey = all(len(shape) == 1 or shape[0] == 1 for shape in (made, given))
    return made == given or (grey and len(made) != len(given) and math.prod(made) == math.prod(given))


def function_on(network: Network, generator: Generator, field: str) -> nn.Module:
    """A classifier as a function of this generator's output."""
    try:
        check_generated(network, _module_of(generator.forms.plain), generator.shape)
        return network.function(generator.shape)
    except UnstatedError as error:
        raise UnstatedError(str(error), field=field, readings=error.readings) from error
    except InputError as error:
        raise InputError(f"The generator's output does not fit the classifier. {error}", field=field) from error


def rows_at_once(batches: Batches, device: torch.device) -> int:
    """The rows that keep every core busy."""
    threads = thread_count(device)
    return batches.size * (threads + threads % 2 if device.type == "cpu" else 1)


def seconds_a_step(function: TensorFunction, probe: Tensor, batches: Batches) -> float:
    """For one row, forward and backward."""

    def step(rows: Tensor) -> tuple[Tensor]:
        rows = rows.clone().requires_grad_()
        return (gradient(function(rows), rows),)

    rows = probe[torch.arange(rows_at_once(batches, probe.device)) % len(probe)]
    began = time.perf_counter()
    batches.map(step, rows)[0].sum().item()
    return (time.perf_counter() - began) / len(rows)


def search_turn(
    task: int,
    state: Any,
    context: Context,
    work: Callable[[SearchCheckpoint], dict[int, RowT]],
    *,
    units: int,
    steps: float,
) -> Step[RowT]:
    """Run `work` from where it last paused. It stands for `units` of progress, and takes about `steps` steps.

    Any saved checkpoint of a task leads to the same rows, so each turn may write over the last.
    """
    name = f"scratch/search-{task}"
    restored = partial(SearchCheckpoint.restored, device=context.device, pause=context.turn_over)
    checkpoint = SearchCheckpoint(Clock(context.turn_over)) if state is None else restored(context.resources.read(name))
    try:
        return Step(work(checkpoint), units)
    except Paused:
        context.resources.write(name, checkpoint.saved())
        return Step(done=units * min(checkpoint.clock.steps / steps, 0.99), state=checkpoint.clock.steps)
