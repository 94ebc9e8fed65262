"""An ONNX model as a torch module, run by onnxruntime."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from smoothcert.errors import InputError
from smoothcert.models.onnx.labels import Classes
from smoothcert.models.probing import MisfitError
from smoothcert.models.refusals import first_line

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read when the library loads.

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as native

_ERRORS: tuple[type[Exception], ...] = (
    RuntimeError,
    *(kind for kind in vars(native).values() if isinstance(kind, type) and issubclass(kind, Exception)),
)
"""onnxruntime's exceptions, which share no base of their own, and the one that a C++ exception becomes."""

_OUT_OF_MEMORY = re.compile("bad_alloc|bad allocation|Failed to allocate memory|out of memory")
_DEVICE_FAULT = re.compile("(CUDA|CUDNN|CUBLAS) failure")
_SOURCE_LINE = re.compile(r"/\S+\.(cc|h):\d+ .*?\)( const)?( \[with .*?\])? ")
"""Where in its own code onnxruntime found the fault, which it puts before the cause."""
_UNKNOWN_CATEGORY = ' The model must take any numbers. Fit it with OneHotEncoder(handle_unknown="ignore").'
_SILENT = 4


class GraphError(InputError, MisfitError):
    """onnxruntime refused the graph, or these inputs. Where shapes are being tried, another may still fit."""


@contextmanager
def _blaming_the_graph() -> Iterator[None]:
    """Around a call into onnxruntime, and nothing else. Lack of memory and a device's faults are not the graph's."""
    try:
        yield
    except _ERRORS as error:
        if _OUT_OF_MEMORY.search(str(error)):
            raise MemoryError(first_line(error)) from error
        if _DEVICE_FAULT.search(str(error)):
            raise
        cause = " ".join(_SOURCE_LINE.sub("", str(error)[:3000]).split())[:500]
        advice = _UNKNOWN_CATEGORY if "Unknown Category" in cause else ""
        raise GraphError(f"onnxruntime cannot run the model: {cause}{advice}", field="model") from error


class OnnxModule(nn.Module):
    """Forward only. Several threads may call it at once, and on the CPU each call keeps to its own thread."""

    opaque = True
    differentiable = False

    def __init__(self, model: onnx.ModelProto, source: onnx.ValueInfoProto, output: str, why: str = "") -> None:
        """`why` says what kept the graph from being translated."""
        super().__init__()
        self.slow_path = f"The graph runs on onnxruntime, without the tuned engine or gradients. {why}".strip()
        self._model = model.SerializeToString()
        self._input, self._output = source.name, output
        self._dtype = onnx.helper.tensor_dtype_to_np_dtype(source.type.tensor_type.elem_type)
        self._sessions: dict[str, Any] = {}
        self._session(torch.device("cpu"))

    def __deepcopy__(self, memo: dict[int, Any]) -> "OnnxModule":
        return self

    def _session(self, device: torch.device) -> Any:
        if device.type not in self._sessions:
            options = onnxruntime.SessionOptions()
            options.log_severity_level = _SILENT
            options.intra_op_num_threads = 1 if device.type == "cpu" else 0
            providers: list[Any] = ["CPUExecutionProvider"]
            if device.type == "cuda" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
                providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index or 0}))
            with _blaming_the_graph():
                self._sessions[device.type] = onnxruntime.InferenceSession(
                    self._model, options, providers, enable_fallback=False, read_config_from_model=False
                )
        return self._sessions[device.type]

    def _run(self, x: Tensor) -> Any:
        inputs = np.ascontiguousarray(x.detach().float().cpu().numpy(), dtype=self._dtype)
        session = self._session(x.device)
        with _blaming_the_graph():
            return session.run([self._output], {self._input: inputs})[0]

    def forward(self, x: Tensor) -> Tensor:
        result = torch.from_numpy(self._run(x))
        return result.to(x.device, torch.float32 if result.is_floating_point() else None)


class LabelModule(OnnxModule):
    """Scores 1 for the class that the graph's label `output` names, and 0 for the others."""

    def __init__(
        self, model: onnx.ModelProto, source: onnx.ValueInfoProto, output: str, why: str = "", *, classes: Classes
    ) -> None:
        super().__init__(model, source, output, why)
        self._positions = {label: position for position, label in enumerate(classes)}

    def forward(self, x: Tensor) -> Tensor:
        labels = self._run(x).ravel().tolist()
        if len(labels) != len(x):
            raise GraphError(f"The ONNX model gives {len(labels)} labels for {len(x)} inputs.", field="model")
        if strays := set(labels) - self._positions.keys():
            raise InputError(
                f"onnxruntime gives the label {min(strays)!r} for this model, whose classes are "
                f"{str(list(self._positions))[:200]}. Fit the model on the labels 0, 1, ..., and export it again.",
                field="model",
            )
        scores = np.zeros((len(x), len(self._positions)), np.float32)
        scores[np.arange(len(x)), np.fromiter(map(self._positions.get, labels), np.int64, len(x))] = 1
        return torch.from_numpy(scores).to(x.device)
