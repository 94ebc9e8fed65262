"""How robust a classifier provably is, and how robust it could ever be."""

from importlib import import_module
from typing import TYPE_CHECKING

from smoothcert.errors import InputError, SmoothcertError

if TYPE_CHECKING:
    from smoothcert.api import SmoothedClassifier, certify, gate, predict, repeat, run
    from smoothcert.client import Client

__version__ = "0.1.0"
__all__ = [
    "Client",
    "InputError",
    "SmoothcertError",
    "SmoothedClassifier",
    "certify",
    "gate",
    "predict",
    "repeat",
    "run",
]

# Imported on first use, so that the client starts without torch and the engine without Pydantic.
_HOMES = {"Client": "client"} | dict.fromkeys(
    ["SmoothedClassifier", "certify", "gate", "predict", "repeat", "run"], "api"
)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'smoothcert' has no attribute {name!r}")
    return getattr(import_module(f"smoothcert.{_HOMES[name]}"), name)
