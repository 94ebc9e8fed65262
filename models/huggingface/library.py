"""Any other image classifier, built by the installed Transformers from settings that have been vetted."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING

from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.models.refusals import first_line, needs_export
from smoothcert.models.weights import checked, enforce_total

LOADING_LINE = 'model = transformers.AutoModelForImageClassification.from_pretrained("OWNER/NAME")'

_UNWANTED = (
    *("_", "architectures", "attn_implementation", "auto_map", "backbone", "dtype", "experts_implementation"),
    *("label2id", "model_type", "num_labels", "output_attentions", "output_hidden_states", "return_dict"),
    *("transformers_", "use_pretrained", "use_timm"),
)


class Logits(nn.Module):
    def __init__(self, model: nn.Module, *, blue_first: bool) -> None:
        super().__init__()
        self.model = model
        self.blue_first = blue_first

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.model(pixel_values=x.flip(1) if self.blue_first else x).logits
        return logits


def build(settings: Mapping[str, Any], weights: Mapping[str, Tensor], limits: Limits) -> nn.Module:
    """Transformers gets no path and no name, so it can neither fetch nor import anything for the repository."""
    kind = str(settings["model_type"])
    known = {config.model_type: config for config in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING.keys()}  # noqa: SIM118
    if kind not in known or kind == "timm_wrapper" or "quantization_config" in settings:
        raise needs_export(f"Transformers has no plain image classifier of the type {kind[:100]!r}.", LOADING_LINE)
    state = {key: checked(key, tensor, may_mask="mask" in key) for key, tensor in weights.items()}
    with _quietly(kind):
        config = known[kind](**_vetted(settings, known[kind]().to_dict(), len(weights)))
        _require_no_second_word(settings, config)
        model_class = _model_class(config, settings.get("architectures") or [])
        with torch.device("meta"):
            outline = model_class(config)
        enforce_total([tuple(tensor.shape) for tensor in (*outline.parameters(), *outline.buffers())], limits)
        if sum(weight.numel() for weight in outline.parameters()) > 2 * sum(map(Tensor.numel, state.values())):
            raise ValueError("config.json describes a larger model than the weights hold")
        model, report = model_class.from_pretrained(
            None, config=config, state_dict=state, dtype=torch.float32, output_loading_info=True
        )
    for fault, keys in (("lack", report["missing_keys"]), ("have an unknown key,", report["unexpected_keys"])):
        if keys:
            raise InputError(f"The weights are not those of a {model_class.__name__}: they {fault} {min(keys)[:200]}.")
    built: nn.Module = model.eval().requires_grad_(False)
    return built


def _model_class(config: Any, names: list[str]) -> Any:
    """Some types have two heads, with and without a teacher. A subclass has the same keys and another forward pass."""
    choices = MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING[type(config)]
    choices = choices if isinstance(choices, tuple | list) else [choices]
    named = [choice for choice in choices if choice.__name__ in names]
    if names and not named:
        raise needs_export(
            f"The model was saved from the class {str(names[0])[:100]}, which is not Transformers' own "
            f"{choices[0].__name__}, so its forward pass is unknown."
        )
    return (named or choices)[0]


def _require_no_second_word(settings: Mapping[str, Any], config: Any) -> None:
    """Transformers reads some settings under a second name too. Those are not passed on, so they must agree."""
    again = [(config, name, settings[name]) for name in config.attribute_map if name in settings]
    again += [(config.vision_config, *setting) for setting in (settings.get("vision_config_dict") or {}).items()]
    for owner, name, value in again:
        if not name.startswith(_UNWANTED) and getattr(owner, name, value) not in (value, _as_tuple(value)):
            raise ValueError(f"config.json gives {name[:100]} two values")


def _as_tuple(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _vetted(settings: Mapping[str, Any], defaults: Mapping[str, Any], tensors: int) -> dict[str, Any]:
    """Only the settings that describe this type's layers. Others name code, kernels or models to download."""
    vetted = {}
    for name, value in settings.items():
        if name not in defaults or name.startswith(_UNWANTED):
            continue
        counts = value if isinstance(value, list) else [value]
        is_depth = name.startswith("depth") or (
            name.startswith("num_") and name.endswith(("layers", "blocks", "repeats"))
        )
        if is_depth and sum(count for count in counts if isinstance(count, int | float)) > tensors:
            raise ValueError(f"{name} in config.json is more than the weights could fill")
        nested = isinstance(value, dict) and name.endswith("_config")
        vetted[name] = _vetted(value, defaults[name] or {}, tensors) if nested else value
    return vetted


@contextmanager
def _quietly(kind: str) -> Iterator[None]:
    """No progress bars or advice from Transformers, and a refusal for whatever its constructors raise."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
            yield
    except InputError:
        raise
    except Exception as error:
        raise needs_export(
            f"Transformers cannot build this {kind} model: {first_line(error)}.", LOADING_LINE
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
