"""Refusals of model files, each with the lines that make a file that is taken."""

import re
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal

from smoothcert.errors import InputError

CodeFormat = Literal["torchscript", "module", "keras", "pickle"]
"""The formats that can run code when they are opened."""

_CODE_FORMATS: dict[CodeFormat, str] = {
    "torchscript": "TorchScript",
    "module": "a pickled module",
    "keras": "a Keras model",
    "pickle": "a plain pickle, such as scikit-learn's",
}

# What parsers and torch raise when a file's content is not what its format promises.
_DAMAGE = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]


class NeedsTrustError(InputError):
    """The file is in a format that only the user's own machine opens, and only when told to."""

    format: CodeFormat


def needs_trust(format: CodeFormat, detail: str = "") -> NeedsTrustError:
    """`detail` says more about what the file holds, such as a module's class."""
    message = (
        f"The file is {_CODE_FORMATS[format]}{f' ({detail})' if detail else ''}, which can run code when it is opened, "
        "so no service loads it. If you trust it, add --trust to the command (in Python: trust=True), and it is "
        "loaded and converted on your own machine. For a file other than the job's main model, give "
        "--file-option denoiser.trust=true, or the like."
    )
    loading = 'model = torch.load("your_file.pt", weights_only=False)  # only if you trust the file'
    error = NeedsTrustError(
        f"{message} Or export it:\n    {loading}\n{_export_lines()}" if format == "module" else message
    )
    error.format = format
    return error


def _export_lines(example: Sequence[int] | None = None) -> str:
    sizes = ", ".join(map(str, example or (3, 32, 32)))
    return (
        f"    example = torch.rand(2, {sizes})  # two inputs, in your model's shape\n"
        "    program = torch.export.export(model.cpu().eval(), (example,))\n"
        '    torch.export.save(program, "model.pt2")'
    )


def needs_export(cause: str, first_lines: str = "") -> InputError:
    """`cause`, then the lines that write a .pt2; `first_lines` are those that give `model`."""
    lines = "".join(f"    {line}\n" for line in first_lines.splitlines())
    return InputError(f"{cause} Export the model where its code is, and use model.pt2:\n{lines}{_export_lines()}")


def own_code_advice(example: Sequence[int] | None = None) -> str:
    """The two ways to run a state dict as its author's code does. `example` is one input's shape, if that is known."""
    return (
        "Give the model's own class: --model-class net.py:Net (in Python: build the module, load the weights, and "
        f"pass the module). Or export the model where its code is, and use model.pt2:\n{_export_lines(example)}"
    )


def needs_own_code(cause: str, last_resort: str = "", example: Sequence[int] | None = None) -> InputError:
    """The refusal of a state dict."""
    return InputError(f"{cause} {own_code_advice(example)}\n{last_resort}".rstrip())


def mixes_batch(how: str) -> InputError:
    return InputError(
        f"The model {how}, so its answer for an input depends on the other inputs in its batch, and it cannot be "
        "certified. Call model.eval() before exporting it, and take statistics for each input alone."
    )


def random_model(operator: str) -> InputError:
    return InputError(
        f"The model draws random numbers ({operator}), so it is no function of its input. Call model.eval() before "
        "exporting it, and take out any layer that adds noise: smoothcert adds the noise itself."
    )


def require_one_float_input(types: Mapping[str, str]) -> None:
    """`types` gives the type of each of a graph's inputs, by name."""
    listed = ", ".join(f"{name[:50]!r} ({kind})" for name, kind in list(types.items())[:8]) or "none"
    if len(types) != 1 or not re.search("float|double", next(iter(types.values())).lower()):
        raise InputError(
            f"The model must take one tensor of floats, to which noise can be added. It takes: {listed}. "
            "Export a wrapper that takes only the samples, as floats."
        )


def damaged(what: str, cause: str) -> InputError:
    return InputError(f"The {what} is truncated or damaged ({cause}). Save or copy it again.")


@contextmanager
def reading(what: str, *also: type[Exception]) -> Iterator[None]:
    """Turn whatever a malformed file makes its reader raise into a refusal."""
    damage: tuple[type[Exception], ...] = (*_DAMAGE, *also)
    try:
        yield
    except InputError:
        raise
    except damage as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else first_line(error)
        raise damaged(what, cause[:300]) from error
