"""The fastest form of a model that passes the check against the plain one."""

import logging
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import fx, nn

from smoothcert.errors import InputError
from smoothcert.models.engine.checks import Forward, agrees, checked_logits, takes_one_input
from smoothcert.models.engine.folding import fold, fold_graph
from smoothcert.models.engine.fusing import fuse_graph
from smoothcert.models.engine.graphs import is_opaque, private_copy, rewrite
from smoothcert.models.engine.kernels import FusedConv
from smoothcert.models.engine.narrowing import narrow
from smoothcert.models.engine.replay import Replay, padded_size
from smoothcert.models.network import Precision

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Form:
    """One way to compute the logits of a float32 batch on the device. Call it under `torch.inference_mode`."""

    forward: Forward
    optimisations: tuple[str, ...]


def in_company(forward: Forward, x: torch.Tensor) -> torch.Tensor:
    """Never pass a batch of one input."""
    return forward(x) if len(x) > 1 else forward(x[[0, 0]])[:1]


class TunedModel:
    """A classifier on one device at one precision. `probe` holds a few noisy inputs, for the checks."""

    def __init__(self, function: nn.Module, probe: torch.Tensor, precision: Precision) -> None:
        self.device, self.precision = probe.device, precision
        self._dtype: torch.dtype = getattr(torch, precision)
        self._probe = probe
        self._function = function if self.device.type == "cpu" else private_copy(function).to(self.device)
        self._torch_only = not any(map(is_opaque, function.modules()))
        if precision != "float32" and not self._torch_only:
            raise InputError(f"This model runs in float32 only, and cannot take {precision}.", field="precision")
        with torch.inference_mode():
            # On the CPU, where no TensorFloat rounding can hide a small effect.
            self._reference = checked_logits(function, probe.cpu().contiguous()).to(self.device)
            self._takes_one = takes_one_input(self.plain, probe, self._reference)
        self.classes = self._reference.shape[1]
        # A compiler rounds half precision at other points, and only long jobs compile: `predict` would then serve
        # another function than `certify` certified.
        self.worth_compiling = self._torch_only and precision == "float32"
        self._eager = next(self._checked(self._fused, self._folded), None) or self._unchanged()
        self.narrowed = self._narrow()
        self._compiled: dict[int, Form | None] = {}

    def plain(self, x: torch.Tensor) -> torch.Tensor:
        """The float32 model as it was given."""
        logits: torch.Tensor = self._function(x.contiguous())
        return logits

    def form(self, *, compiled_batch: int | None = None) -> Form:
        """A checked form, with full batches compiled if asked and possible. On CUDA it holds its graphs' memory."""
        form = self._eager
        if compiled_batch is not None:
            if compiled_batch not in self._compiled:
                self._compiled[compiled_batch] = next(self._checked(lambda: self._compile(compiled_batch)), None)
            form = self._compiled[compiled_batch] or form
        if not self._takes_one:
            form = replace(form, forward=partial(in_company, form.forward))
        if self.device.type == "cuda" and self._torch_only:
            return next(self._checked(lambda: Form(Replay(form.forward), (*form.optimisations, "cuda_graphs"))), form)
        return form

    def _checked(self, *builders: Callable[[], Form]) -> Iterator[Form]:
        for build in builders:
            try:
                form = build()
                with torch.inference_mode():
                    sound = agrees(form.forward(self._probe.clone()), self._reference, self._dtype)
            except Exception as error:  # No compiler, a kernel that this device lacks, a module that cannot be copied.
                logger.info("An optimisation was left out, since it failed: %r", error)
                continue
            if sound:
                yield form
            else:
                logger.info("%s changed the logits, and was left out.", ", ".join(form.optimisations))

    def _narrow(self) -> tuple[torch.Tensor, nn.Module] | None:
        """The few directions that the model can see, and the model of those coordinates, if it is of that kind."""
        if self._dtype != torch.float32 or (found := narrow(self._function, self._probe)) is None:
            return None
        basis, module = found
        rows = self._probe.movedim(1, -1).flatten(1).double()
        with torch.inference_mode():
            return found if agrees(module((rows @ basis).float()), self._reference) else None

    def _cast(self, module: nn.Module) -> Forward:
        """Noise is drawn and added in float32; the cast is the model's first step."""
        dtype = self._dtype
        return lambda x: module(x.to(dtype))

    def _fused(self) -> Form:
        def change(traced: fx.GraphModule, whole: bool) -> None:
            fold_graph(traced)
            fuse_graph(traced, whole, dtype=self._dtype, on_cpu=self.device.type == "cpu")

        module = rewrite(private_copy(self._function), change).to(self._dtype)
        parts = list(module.modules())
        if not any(isinstance(part, FusedConv) for part in parts):
            return Form(self._cast(module), ())
        if self.device.type == "cpu":
            # Where fused convolutions do the work, a compiler calls the same kernels and gains nothing.
            self.worth_compiling &= any(isinstance(part, nn.LayerNorm | nn.GELU | nn.SiLU) for part in parts)
        return Form(self._cast(module), ("folded_batch_norm", "channels_last", "fused_convolutions"))

    def _folded(self) -> Form:
        return Form(self._cast(fold(self._function).to(self._dtype)), ("folded_batch_norm", "channels_last"))

    def _unchanged(self) -> Form:
        if self._dtype == torch.float32:
            return Form(self.plain, ())

        def forward(x: torch.Tensor) -> torch.Tensor:
            with torch.autocast(self.device.type, self._dtype, cache_enabled=False):
                return self.plain(x.to(self._dtype).float())

        return Form(forward, ("autocast",))

    def _compile(self, batch: int) -> Form:
        folded = fold(self._function).to(self._dtype)
        for parameter in folded.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        compiled, eager = torch.compile(self._cast(folded), dynamic=False), self._eager.forward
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
