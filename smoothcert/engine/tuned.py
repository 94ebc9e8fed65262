"""The fastest form of a model that passes the check against the plain one."""

import logging
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import nn

from smoothcert.engine.audit import Audit
from smoothcert.engine.replay import Replay, padded_size
from smoothcert.engine.rewrites.folding import fold
from smoothcert.engine.rewrites.fusing import pack_remaining_linears
from smoothcert.engine.rewrites.graphs import light_copy, private_copy
from smoothcert.engine.rewrites.kernels import FusedConv, FusedLinear
from smoothcert.engine.rewrites.narrowing import narrow
from smoothcert.engine.rewrites.passes import fused
from smoothcert.engine.rewrites.patches import patch_under
from smoothcert.engine.rewrites.preconditions import may_be_rewritten
from smoothcert.engine.rewrites.tracing import is_opaque
from smoothcert.engine.rewrites.unfolding import in_plain_layers
from smoothcert.engine.rewrites.winograd import ConvShape
from smoothcert.engine.thread_copies import OneAtATime, PerThread, copies_interfere
from smoothcert.engine.threads import on_one_thread
from smoothcert.engine.tiling import SMALL_TILE, Tiles, convolutions_of, with_tiles
from smoothcert.errors import InputError
from smoothcert.models.checks import Forward, agrees, checked_logits, takes_one_input, typical_spread, varied
from smoothcert.models.originals import restore_originals
from smoothcert.vocabulary import Precision

logger = logging.getLogger(__name__)

_SHARE_AT_CHOICE = 1 / 2
"""Of the tolerance. Tiles are chosen on one job's inputs, and must pass on others, where they may round more."""


@dataclass(frozen=True)
class Form:
    """One way to compute the logits of a float32 batch on the device. Call it under `torch.inference_mode`."""

    forward: Forward
    optimisations: tuple[str, ...]
    fused: nn.Module | None = None
    """The module behind `forward`, if its convolutions could run by Winograd's algorithm."""


def never_alone(forward: Forward, x: torch.Tensor) -> torch.Tensor:
    """Never pass a batch of one input."""
    return forward(x) if len(x) > 1 else forward(x[[0, 0]])[:1]


def in_order(forward: Forward, x: torch.Tensor) -> torch.Tensor:
    """Pass the batch with the strides of a new tensor, which a model's `view` counts on.

    `contiguous` would leave a grey image channels last, and the convolutions after it would follow suit.
    """
    return forward(x.reshape(-1).view(x.shape))


class TunedModel:
    """A classifier on one device at one precision. `probe` holds a few noisy inputs, for the checks.

    Any thread may call `plain` and the forms. `function` is copied, and never run.
    """

    def __init__(self, function: nn.Module, probe: torch.Tensor, precision: Precision, *, costly: bool = False) -> None:
        self.device, self.precision = probe.device, precision
        self._dtype: torch.dtype = getattr(torch, precision)
        self._torch_only = not any(map(is_opaque, function.modules()))
        if precision != "float32" and not self._torch_only:
            raise InputError(f"This model runs in float32 only, and cannot take {precision}.", field="precision")
        self._function = private_copy(function).cpu()
        self._layers = in_plain_layers(self._function)
        """What the rewrites start from."""
        self._examine(probe.cpu(), varied(probe.cpu(), few=costly))
        self._function.to(self.device)
        self._layers.to(self.device)
        self._plain = self._for_threads(self._function)
        with torch.inference_mode():
            self._takes_one = takes_one_input(self.plain, self._probe, self._reference)
        self.classes = self._reference.shape[1]
        # A compiler rounds half precision at other points, and only long jobs compile: `predict` would then serve
        # another function than `certify` certified.
        self.worth_compiling = self._torch_only and precision == "float32" and not self._shares_state
        self.worth_compiling &= self._rewritable  # What is compiled is the folded trace.
        rewrites = (self._fused, self._folded) if self._rewritable else (self._packed,)
        self._eager = next(self._checked(*rewrites), None) or self._unchanged()
        self.narrowed = self._narrow() if self._rewritable else None
        self._compiled: dict[int, Form | None] = {}
        self._tiled: tuple[Tiles, Form] | None = None
        as_given = partial(in_order, self._for_threads(restore_originals(light_copy(self._function))))
        # Only the plain model is known to take a batch of one, and an uploaded graph as given may not.
        alone = self._takes_one and not any("original" in vars(part) for part in self._function.modules())
        self._audits = [
            Audit(each if alone else partial(never_alone, each), self._dtype, self._typical)
            for each in (as_given, self.plain)
        ]

    def audit(self, x: torch.Tensor, scores: torch.Tensor) -> int | None:
        """The first row of the batch `x` whose `scores` are not those of the model as it was given, if there is one."""
        as_given, plain = self._audits
        if self.device.type == "cpu":
            return as_given(x, scores)
        # An uploaded graph runs as given only on the CPU, which a GPU would wait for. So that gets two rows.
        wrong = as_given(x[:2], scores[:2])
        return plain(x, scores) if wrong is None else wrong

    def _examine(self, probe: torch.Tensor, others: torch.Tensor) -> None:
        """Refuse a model that is no function of its input, and find what rewrites must give and may assume.

        This runs on the CPU, where no TensorFloat rounding can hide a small effect.
        """
        plain = partial(in_order, light_copy(self._function))
        with torch.inference_mode():
            logits, other_logits = checked_logits(plain, probe), _logits_or_nan(plain, others)
        kept = other_logits.isfinite().all(1)
        rows = torch.cat([probe, others[kept]])
        # With the very strides that a job's draws have: images are channels last in memory.
        order = (0, 2, 3, 1) if rows.ndim == 4 else tuple(range(rows.ndim))
        self._probe = torch.empty_permuted(rows.shape, order, device=self.device).copy_(rows)
        self._reference = torch.cat([logits, other_logits[kept].reshape(-1, logits.shape[1])]).to(self.device)
        self._typical = typical_spread(logits)

        self._rewritable = may_be_rewritten(self._layers, rows[[0, -1]])
        on_cpu = self.device.type == "cpu"
        self._shares_state = on_cpu and copies_interfere(self._function, rows[[0, 1, -2, -1]])

    def plain(self, x: torch.Tensor) -> torch.Tensor:
        """The float32 model, with no rewrite."""
        return in_order(self._plain, x)

    def _for_threads(self, module: nn.Module) -> Forward:
        if self.device.type != "cpu":  # One thread feeds a GPU.
            return module
        return OneAtATime(module) if self._shares_state else PerThread(module)

    @property
    def convolutions(self) -> Counter[ConvShape]:
        """Those that could run by Winograd's algorithm."""
        return convolutions_of(self._eager.fused) if self._eager.fused else Counter()

    def bears(self, tiles: Tiles) -> bool:
        """Whether a plan may take these tiles."""
        return self._with_tiles(tiles, _SHARE_AT_CHOICE) is not None

    def _with_tiles(self, tiles: Tiles, slack: float) -> Form | None:
        """The last that passed is kept, and no more: its weights are several times the model's."""
        if (fused := self._eager.fused) is None:
            return None
        if self._tiled is None or self._tiled[0] != tiles:
            made, values = (*self._eager.optimisations, "winograd"), self._probe[0].numel()
            self._tiled = None

            def build() -> Form:
                return Form(self._cast(with_tiles(fused, tiles, values)), made)

            for form in self._checked(build, slack=slack):
                self._tiled = tiles, form
        return self._tiled[1] if self._tiled else None

    def form(self, *, compiled_batch: int | None = None, tiles: Tiles | None = None) -> Form:
        """A checked form: with these tiles, or with full batches compiled, as far as that passes the check.

        On CUDA it holds its graphs' memory.
        """
        form = self._eager
        if tiles:
            small = {shape: min(tile, SMALL_TILE) for shape, tile in tiles.items()}
            form = self._with_tiles(tiles, slack=1) or self._with_tiles(small, slack=1) or form
        if compiled_batch is not None and self._rewritable:
            if compiled_batch not in self._compiled:
                build = partial(on_one_thread, partial(self._compile, compiled_batch), self.device)
                self._compiled[compiled_batch] = next(self._checked(build), None)
            form = self._compiled[compiled_batch] or form
        if not self._takes_one:
            form = replace(form, forward=partial(never_alone, form.forward))
        if self.device.type == "cuda" and self._torch_only:
            return next(self._checked(lambda: Form(Replay(form.forward), (*form.optimisations, "cuda_graphs"))), form)
        return form

    def _checked(self, *builders: Callable[[], Form], first: Forward = torch.clone, slack: float = 1) -> Iterator[Form]:
        """The forms that can be built and give the model's logits, on what `first` makes of its input."""
        for build in builders:
            try:
                form = build()
                sound = self._gives_the_reference(form.forward, first, slack)
            except Exception as error:  # No compiler, a kernel that this device lacks, a module that cannot be copied.
                logger.info("An optimisation was left out, since it failed: %r", error)
                continue
            if sound:
                yield form
            else:
                logger.info("%s changed the logits, and was left out.", ", ".join(form.optimisations))

    def _gives_the_reference(self, forward: Forward, first: Forward, slack: float) -> bool:
        """In two calls on different inputs, so that a form which repeats its first answer fails."""
        halves = self._probe.tensor_split(2)
        logits = on_one_thread(lambda: [forward(first(half)).clone() for half in halves], self.device)
        return agrees(torch.cat(logits), self._reference, self._dtype, slack)

    def _narrow(self) -> tuple[torch.Tensor, Forward] | None:
        """The few directions that the model can see, and the model of those coordinates, if it is of that kind."""
        if self._dtype != torch.float32 or (found := narrow(self._layers, self._probe)) is None:
            return None
        basis, module = found

        def project(x: torch.Tensor) -> torch.Tensor:
            return (x.movedim(1, -1).flatten(1).double() @ basis).float()

        def built(copy: Callable[[nn.Module], nn.Module]) -> Form:
            return Form(self._for_threads(copy(module)), ("subspace_noise",))

        copies = partial(fused, example=basis[:2].float(), dtype=self._dtype), private_copy
        form = next(self._checked(*(partial(built, copy) for copy in copies), first=project), None)
        return (basis, form.forward) if form else None

    def _cast(self, module: nn.Module) -> Forward:
        """The noisy input arrives in float32; the cast is the model's first step."""
        forward, dtype = self._for_threads(module), self._dtype
        return lambda x: forward(x.to(dtype))

    def _fused(self) -> Form:
        module, on_cpu = fused(self._layers, self._probe[:2], self._dtype), self.device.type == "cpu"
        kinds, made = {*map(type, module.modules())}, []
        if FusedConv in kinds:
            made += ["folded_batch_norm", "channels_last", "fused_convolutions"]
        if FusedLinear in kinds:
            made.append("fused_linears")
        self.worth_compiling &= not (on_cpu and made)  # On a CPU the compiler's code is slower than the fused layers.
        return Form(self._cast(module), tuple(made), module if on_cpu and self._dtype == torch.float32 else None)

    def _folded(self) -> Form:
        return Form(self._cast(fold(self._layers).to(self._dtype)), ("folded_batch_norm", "channels_last"))

    def _packed(self) -> Form:
        """The module's own code, on tensors in the order that it expects. Only its linear layers are swapped."""
        module = light_copy(self._function)
        if self.device.type == "cpu" and not patch_under(module):
            pack_remaining_linears(module, self._dtype)
        if FusedLinear not in map(type, module.modules()):
            return self._unchanged()
        return Form(partial(in_order, self._for_threads(module)), ("fused_linears",))

    def _unchanged(self) -> Form:
        if self._dtype == torch.float32:
            return Form(self.plain, ())

        def forward(x: torch.Tensor) -> torch.Tensor:
            with torch.autocast(self.device.type, self._dtype, cache_enabled=False):
                return self.plain(x.to(self._dtype).float())

        return Form(forward, ("autocast",))

    def _compile(self, batch: int) -> Form:
        folded = fold(self._layers).to(self._dtype)
        for parameter in folded.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        copies, run, eager = PerThread(folded), torch.compile(_run, dynamic=False), self._eager.forward

        def compiled(x: torch.Tensor) -> torch.Tensor:
            return run(copies.own(), x)

        size = padded_size(batch) if self.device.type == "cuda" else batch
        with torch.inference_mode(), warnings.catch_warnings(action="ignore"):
            rows = torch.arange(size, device=self.device) % len(self._probe)
            layout = torch.channels_last if self._probe.ndim == 4 else torch.contiguous_format
            full = torch.empty(size, *self._probe.shape[1:], device=self.device, memory_format=layout)
            if not agrees(compiled(full.copy_(self._probe[rows])), self._reference[rows], self._dtype):
                raise ValueError("Compiling changed the logits.")
        return replace(
            self._eager,
            forward=lambda x: compiled(x) if len(x) == size else eager(x),
            optimisations=(*self._eager.optimisations, "compiled"),
        )


def _run(module: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """What is compiled. The module is an argument, so that every thread's copy runs the same compiled code."""
    logits: torch.Tensor = module(x)
    return logits


def _logits_or_nan(plain: Forward, x: torch.Tensor) -> torch.Tensor:
    """These inputs are not the job's, so the model has every right to fail on them."""
    try:
        return plain(x.clone()).float()
    except Exception:  # It runs the user's own `forward`, which may raise anything.
        return torch.full((len(x), 1), torch.nan)
