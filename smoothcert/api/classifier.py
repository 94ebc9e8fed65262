"""The smoothed classifier as a module, for a program that serves it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Literal, Unpack

import torch
from torch import nn

from smoothcert.api.keywords import Model
from smoothcert.api.running import Outcome, drafted_files, following, outcome_of
from smoothcert.datasets.options import DataOptions
from smoothcert.errors import InputError
from smoothcert.inputs import ModelReading, draft, with_labels
from smoothcert.jobs.certify.schema import CertifyResult, CertifyRow
from smoothcert.jobs.context import Context
from smoothcert.jobs.fitting import as_certified
from smoothcert.jobs.kinds import KINDS
from smoothcert.jobs.opening import opened
from smoothcert.jobs.predict.certified import certified_preflight, require_same_intake
from smoothcert.jobs.predict.schema import PredictRequest, PredictResult, PredictRow
from smoothcert.limits import Limits
from smoothcert.results.saved import SavedJob
from smoothcert.schemas.base import FeatureScale, NoiseName
from smoothcert.schemas.faults import parse
from smoothcert.schemas.preflight import Preflight
from smoothcert.vocabulary import Norm

ABSTAIN = -1
_SHARED = {"model", "denoiser", "sigma", "noise", "exponent", "value_range", "feature_scale"}


def _as_numbers(stated: Any, certified: Preflight, *, by_name: bool) -> Any:
    """A `feature_scale` that gives a certification's scales again, on any other inputs."""
    if (scales := certified.scales) is None or (stated != "std" and len(certified.shape) > 1):
        return stated
    return dict(zip(scales.names, scales.values, strict=True)) if by_name and scales.names else scales.values


class SmoothedClassifier(nn.Module):
    """The class that a model gives most often under noise. Its model is loaded, checked and tuned once.

    It holds a copy of the model as it was, with no gradients, so `to`, `train` and `parameters` do not reach it.

    Args:
        model: An `nn.Module`, a model's file or a `Network`.
        job: A certification or a gate, as its outcome or its saved file. σ, the noise and the model's options are
            taken from it, and a model or a denoiser that it did not certify is refused.
        sigma, noise, exponent, denoiser, value_range, feature_scale, device: As for `certify`.
        divide_by: What each call's inputs are divided by. It is needed where `job` had one.
        options: What the model's file does not say, as for `certify`.

    >>> smoothed = SmoothedClassifier(nn.Identity(), sigma=1.0)
    >>> smoothed(torch.tensor([[0.0, 9.0], [9.0, 0.0]])).tolist()
    [1, 0]
    >>> smoothed.certify([[3.0, 0.0]], radii=[1.5, 2.5], n=10_000, seed=0).rows[0].radius
    1.5
    """

    def __init__(
        self,
        model: Model,
        *,
        sigma: float | None = None,
        job: Outcome[Any, Any] | SavedJob | str | PathLike[str] | None = None,
        noise: NoiseName | None = None,
        exponent: float | None = None,
        denoiser: Model | None = None,
        value_range: Sequence[float] | None = None,
        feature_scale: FeatureScale | None = None,
        divide_by: float | None = None,
        device: str | torch.device | None = None,
        **options: Unpack[ModelReading],
    ) -> None:
        stated = {name: value for name, value in locals().items() if name in (*_SHARED, "job") and value is not None}
        super().__init__()
        drafted = draft("predict", {**stated, **options, "inputs": [[0]]})  # Each call brings its own inputs.
        request, files, read_as = following(drafted.request, *drafted_files(drafted))
        request.check()
        assert isinstance(request, PredictRequest)
        scales, certified = request.feature_scale, None
        with opened(request, files, read_as, Limits(), data_follows=True) as resources:
            if request.job:
                certified = certified_preflight(request, Context(resources))
                settled = as_certified(resources.model("model"), certified)
                resources = replace(resources, things={**resources.things, "model": settled})
                scales = _as_numbers(request.feature_scale, certified, by_name=bool(settled.feature_names))
        self._resources, self._device, self._job, self._certified = resources, device, request.job, certified
        self._reading = {"dataset": DataOptions(divide_by=divide_by)}
        self._fields = request.model_dump(include=_SHARED) | {"feature_scale": scales}

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Each input's class by `predict`, or -1 where it abstains."""
        return torch.tensor([ABSTAIN if row.prediction is None else row.prediction for row in self.predict(x).rows])

    def predict(
        self, x: Any, y: Any = None, *, n: int = 1000, alpha: float = 0.001, seed: int | None = None
    ) -> Outcome[PredictResult, PredictRow]:
        """As `smoothcert.predict`. Give no `seed` where an attacker may choose the inputs, and so know the noise."""
        return self._run("predict", x, y, {"n": n, "alpha": alpha, "seed": seed, "job": self._job})

    def certify(
        self,
        x: Any,
        y: Any = None,
        *,
        radii: Sequence[float] | None = None,
        n: int = 100000,
        n0: int = 100,
        alpha: float = 0.001,
        norm: Norm = "l2",
        stopping: Literal["adaptive", "fixed"] = "adaptive",
        guided: bool = True,
        seed: int | None = None,
    ) -> Outcome[CertifyResult, CertifyRow]:
        """As `smoothcert.certify`."""
        fields = {"radii": radii, "n": n, "n0": n0, "alpha": alpha, "norm": norm, "stopping": stopping, "seed": seed}
        outcome = self._run("certify", x, y, fields | {"guided": guided})
        if self._certified:
            require_same_intake(self._certified, outcome.result.preflight, inline=False)
        return outcome

    def _run(self, kind: str, x: Any, y: Any, fields: Mapping[str, Any]) -> Outcome[Any, Any]:
        if x is None:
            raise InputError("Give the inputs.", field="x")
        request = parse(KINDS[kind].request, {**self._fields, **fields, "dataset": "dataset"}).seeded()
        request.check()
        data = {"dataset": (x, y) if isinstance(x, tuple) else with_labels(x, y)}
        with opened(request, data, self._reading, Limits(), already=self._resources) as resources:
            return outcome_of(request, resources, None, self._device, Limits())
