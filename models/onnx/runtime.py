"""An ONNX model as a torch module, run by onnxruntime."""

import os
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read when the library loads.

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as native

ERRORS = tuple(kind for kind in vars(native).values() if isinstance(kind, type) and issubclass(kind, Exception))
"""onnxruntime's exceptions, which share no base of their own."""

_SILENT = 4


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
            self._sessions[device.type] = onnxruntime.InferenceSession(
                self._model, options, providers, enable_fallback=False, read_config_from_model=False
            )
        return self._sessions[device.type]

    def forward(self, x: Tensor) -> Tensor:
        inputs = np.ascontiguousarray(x.detach().float().cpu().numpy(), dtype=self._dtype)
        (outputs,) = self._session(x.device).run([self._output], {self._input: inputs})
        result = torch.from_numpy(outputs)
        return result.to(x.device, torch.float32 if result.is_floating_point() else None)
