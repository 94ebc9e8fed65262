"""The model in a pickle, or in a TorchScript file. All that is here runs the file's code."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from smoothcert.errors import InputError, Reading, UnstatedError, needing_extra
from smoothcert.models.refusals import CodeFormat
from smoothcert.models.trusted.estimators import is_estimator
from smoothcert.models.trusted.files import TrustedModel

_SETTING = re.compile(
    r"(^|[._])(means?|stds?|mu|scal(e|er|ing)|norm(ali[sz]\w+)?|thr(esh(old)?)?s?|cut_?off)($|[._])", re.I
)
"""In the key of numbers that the user's own code may apply around the model."""
_METRIC = re.compile(r"loss|acc|score|error|auc|time|reward|grad|optim|sched|amp($|[._])", re.I)


def unpickled(model: TrustedModel, format: CodeFormat, weights: str | None) -> Any:
    """A module or an estimator. `weights` is its key, where the file holds a dictionary."""
    if format == "pickle":
        with needing_extra("A plain pickle", "sklearn"):
            import joblib
    with model.loading(), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if format == "torchscript":
            saved = torch.jit.load(model.file, map_location="cpu")  # type: ignore[no-untyped-call]
        elif format == "module":
            with model.file.open("rb") as file:  # torch would go by the suffix of a path.
                saved = torch.load(file, map_location="cpu", weights_only=False)
        else:
            saved = joblib.load(model.file)
    return _chosen(dict(_entries(saved)), weights)


def _entries(saved: Any, key: str = "", depth: int = 3) -> list[tuple[str, Any]]:
    if not depth or not isinstance(saved, Mapping | list | tuple):
        return [(key, saved)]
    members = saved.items() if isinstance(saved, Mapping) else enumerate(saved)
    return [each for name, value in members for each in _entries(value, f"{key}.{name}".lstrip("."), depth - 1)]


def _is_model(value: Any) -> bool:
    return is_estimator(value) or (isinstance(value, nn.Module) and not isinstance(value, nn.modules.loss._Loss))


def _may_be_a_part(key: str, value: Any, weight_names: tuple[str, ...]) -> bool:
    """Whether something that is saved beside a model may be a step before or after it, or other weights for it."""
    if hasattr(value, "transform") or hasattr(value, "transforms"):
        return True
    if isinstance(value, torch.Tensor) and key.endswith(weight_names):
        return True
    numbers = isinstance(value, float | int) or hasattr(value, "__array__")
    return numbers and bool(_SETTING.search(key)) and not _METRIC.search(key)


def _chosen(entries: dict[str, Any], weights: str | None) -> Any:
    models = [key for key, value in entries.items() if _is_model(value)]
    names = tuple(name for key in models if isinstance(entries[key], nn.Module) for name in entries[key].state_dict())
    steps = [key for key, value in entries.items() if key not in models and _may_be_a_part(key, value, names)]
    listed = ", ".join(models)[:300]
    if not models:
        kinds = ", ".join(sorted({type(value).__name__ for value in entries.values()}))[:200]
        raise InputError(f"The file holds no torch module and no estimator, but: {kinds or 'nothing'}.", field="model")
    if weights is not None:
        if weights not in models:
            others = f"It holds: {listed}." if listed else "It holds just one, so leave out `weights`."
            raise InputError(f"The file holds no model called {weights!r}. {others}", field="weights")
        return entries[weights]
    if len(models) > 1 or steps:
        beside = f", beside {', '.join(steps)[:200]}, which may be part of it" if steps else ""
        raise UnstatedError(
            f"The file holds {listed}{beside}. If one of them is the whole model, name it with `weights`. Otherwise "
            "join the parts, as with nn.Sequential or scikit-learn's make_pipeline, and save that.",
            field="model",
            readings=[Reading(f"{key} alone", {"weights": key}) for key in models],
        )
    return entries[models[0]]
