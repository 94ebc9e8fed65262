"""A file in a format that can run code, together with the user's word that it may."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.models.formats import identify
from smoothcert.models.load import load_network
from smoothcert.models.options import LoadOptions
from smoothcert.models.refusals import CodeFormat, NeedsTrustError
from smoothcert.models.shapes import Shape
from smoothcert.models.user_class import ClassArguments
from smoothcert.models.user_code import imported, running, searching


@dataclass(frozen=True)
class TrustedModel:
    """TorchScript, a pickled module, a Keras model or a pickled scikit-learn estimator. Opening it runs its code.

    A file in any other format is read as it would be without this.
    """

    path: str | os.PathLike[str]
    model_class: str | Callable[..., Any] | None = None
    """A class that the file needs and does not hold, as `net.py:Net`. Others in that file are found too."""
    model_args: ClassArguments | None = None
    input_shape: Shape | None = None
    """One input, as the model takes it."""

    @property
    def file(self) -> Path:
        return Path(self.path).expanduser()

    def format(self, options: LoadOptions, limits: Limits) -> CodeFormat | None:
        """None if the file needs no trust. Nothing in it is run."""
        try:
            if identify(self.file, limits)[0] in ("torch_zip", "torch_legacy"):
                load_network(self.file, LoadOptions(weights=options.weights), limits)
        except NeedsTrustError as refusal:
            return refusal.format
        except InputError:  # The file's own reader will say so again, with all of the user's options.
            pass
        return None

    @contextmanager
    def loading(self) -> Iterator[Any]:
        """Around the call that opens the file, which can then import the user's code. Gives `model_class`, if any."""
        given, main = self.model_class, sys.modules["__main__"]
        with (
            searching([Path.cwd(), self.file.resolve().parent]),
            imported(given) if isinstance(given, str) else nullcontext(given) as own,
        ):
            # A script that pickles its own classes calls them __main__'s.
            sys.modules["__main__"] = main if own is None else sys.modules[own.__module__]
            try:
                with running(f"Loading {self.file.name}"):
                    yield own
            except InputError as error:
                missing = isinstance(error.__cause__, AttributeError | ImportError | TypeError | ValueError)
                advice = " If it needs a class of your own, name that too: --model-class net.py:Net."
                raise InputError(f"{error}{advice * (missing and own is None)}", field="model") from error
            finally:
                sys.modules["__main__"] = main
