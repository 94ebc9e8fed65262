"""Models by their names on the Hugging Face Hub. Only the command line and the client download; no server does."""

from pathlib import Path

from smoothcert.errors import InputError
from smoothcert.models.refusals import first_line, needing_extra

_SETTINGS = ["config.json", "preprocessor_config.json", "processor_config.json"]
_WEIGHTS = (["model.safetensors", "model-*-of-*.safetensors"], ["pytorch_model.bin"])


def download(name: str) -> Path:
    """The folder of `owner/name` or `owner/name@revision` in the hub's cache. Only settings and weights are fetched."""
    with needing_extra("A model from the Hugging Face Hub", "huggingface"):
        from huggingface_hub import snapshot_download

    repository, _, revision = name.partition("@")
    for patterns in _WEIGHTS:
        try:
            folder = Path(snapshot_download(repository, revision=revision or None, allow_patterns=_SETTINGS + patterns))
        except Exception as error:  # The hub's client raises those of its HTTP library too.
            raise InputError(
                f"{name!r} is not a file here, and the Hugging Face Hub did not give it: {first_line(error)}",
                field="model",
            ) from error
        if any(any(folder.glob(pattern)) for pattern in patterns):
            return folder
    raise InputError(f"The hub's {name!r} has neither model.safetensors nor pytorch_model.bin.", field="model")
