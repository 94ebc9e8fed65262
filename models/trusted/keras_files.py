"""A Keras model, opened in a process of its own.

Keras takes its backend once, when it is imported. The conversion needs torch, and the user's own program may have
chosen another, or be about to. This file is both ends: the class, and the program that it starts.
"""

import os
import pickle
import subprocess
import sys
import threading
import weakref
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from smoothcert.errors import InputError, SmoothcertError, needing_extra
from smoothcert.models.export import as_pt2
from smoothcert.models.probing import single_output, trial_inputs
from smoothcert.models.refusals import first_line, reading, require_one_float_input
from smoothcert.models.trusted.files import TrustedModel
from smoothcert.vocabulary import Role

_WAY_OUT = "Load it yourself, and pass it as a function: smoothcert.certify(lambda x: model(x), x, y, sigma=...)."


class KerasProcess:
    """Holds the model for as long as this object lives. `converted` is its .pt2 file."""

    def __init__(self, model: TrustedModel, role: Role) -> None:
        with needing_extra("A Keras model", "keras"):
            if find_spec("keras") is None:
                raise ModuleNotFoundError(name="keras")
        if not isinstance(model.model_class, str | None):
            raise InputError("For a Keras file, give model_class by name, as layers.py:Layer.", field="model_class")
        settings = {"KERAS_BACKEND": "torch", "KERAS_TORCH_DEVICE": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-W", "ignore", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | settings,
            start_new_session=True,  # Ctrl-C is for the parent alone.
        )
        self._lock = threading.Lock()
        self._end = weakref.finalize(self, _end, self._process)
        try:
            self.converted: bytes = self._ask((model, role))
        except BaseException:
            self._end()
            raise

    def __call__(self, x: Tensor) -> Tensor:
        """Keras's own outputs."""
        return torch.from_numpy(self._ask(x.numpy()))

    def _ask(self, question: Any) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        try:
            with self._lock:
                pickle.dump(question, self._process.stdin)
                self._process.stdin.flush()
                answer = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError) as error:
            raise SmoothcertError(f"The process that runs Keras ended with code {self._process.wait()}.") from error
        if isinstance(answer, InputError):
            raise answer
        return answer


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.communicate()


class _Inference(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Any:
        return self.model(x, training=False)


def _load(given: TrustedModel) -> Any:
    import h5py
    import keras

    if h5py.is_hdf5(given.file):
        with reading("HDF5 file", OSError), h5py.File(given.file) as saved:
            if "model_config" not in saved.attrs:
                raise InputError(
                    "The HDF5 file holds no whole Keras model. If it holds only weights, build the model, call "
                    'model.load_weights on the file, and give the file from model.save("model.keras").',
                    field="model",
                )
    with TemporaryDirectory(prefix="smoothcert-") as folder, given.file.open("rb") as file, given.loading() as own:
        # Keras goes by the suffix.
        (link := Path(folder, "model.keras" if file.read(2) == b"PK" else "model.h5")).symlink_to(given.file.resolve())
        names = {} if own is None else vars(sys.modules[own.__module__])
        classes = {name: value for name, value in names.items() if getattr(value, "__module__", 0) == own.__module__}
        return keras.saving.load_model(link, custom_objects=classes, compile=False, safe_mode=False)


def _input_shape(model: Any, stated: tuple[int, ...] | None) -> tuple[int, ...]:
    if inputs := getattr(model, "inputs", None):
        require_one_float_input({each.name: str(each.dtype) for each in inputs})
    shape: tuple[Any, ...] = stated or (tuple(inputs[0].shape[1:]) if inputs else (None,))
    if None in shape:
        raise InputError(
            "The Keras model does not fix the shape of its input. Give one input's as it takes it, such as "
            "--input-shape 32,32,3.",
            field="input_shape",
        )
    return shape


class _Child:
    module: nn.Module

    def convert(self, given: TrustedModel, role: Role) -> bytes:
        model = _load(given)
        shape = _input_shape(model, given.input_shape)
        layers, _ = single_output(_Inference(model), shape, scores=role == "classifier")
        self.module = nn.Sequential(*layers).eval().requires_grad_(False)
        return as_pt2(self.module, (trial_inputs(shape, 2),), "the Keras model", _WAY_OUT)

    def run(self, x: NDArray[np.float32]) -> NDArray[np.float32]:
        with torch.no_grad():
            outputs: NDArray[np.float32] = self.module(torch.tensor(x)).float().numpy()
        return outputs


def _serve() -> None:
    answers, child = os.fdopen(os.dup(1), "wb"), _Child()
    os.dup2(2, 1)  # What the model prints is no answer.
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        question = pickle.load(sys.stdin.buffer)
        answer: Any
        try:
            answer = child.convert(*question) if isinstance(question, tuple) else child.run(question)
        except InputError as error:
            answer = error
        except Exception as error:  # The model's own code may raise anything.
            answer = InputError(f"Keras cannot run the model on torch: {first_line(error)} {_WAY_OUT}", field="model")
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
