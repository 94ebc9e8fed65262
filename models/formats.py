"""A model file's format, from its content. A format that is not read is refused with its name and a way out."""

from pathlib import Path, PurePosixPath
from typing import Literal

from smoothcert.errors import InputError
from smoothcert.limits import Limits
from smoothcert.models.archives import open_zip
from smoothcert.models.refusals import needs_export, reading

Format = Literal["safetensors", "torch_zip", "torch_legacy", "pt2", "onnx", "huggingface"]

_KERAS = """a Keras model. Convert it to ONNX:
    keras.saving.load_model("model.keras").export("model.onnx", format="onnx")"""
_TENSORFLOW = """a TensorFlow model. Convert it to ONNX:
    python -m tf2onnx.convert --saved-model FOLDER --output model.onnx  # or --tflite FILE"""
_ARRAYS = "a NumPy file, not a model. Were the model and the dataset swapped?"
_PACKED = "a compressed or tar archive. Unpack it, and give the model's own file, or a zip of a Hugging Face folder."
_SIGNATURES = (
    (0, b"version https://git-lfs", "a Git LFS pointer, not the model. Fetch the model with `git lfs pull`."),
    (0, b"/annex/", "a git-annex pointer, not the model. Fetch the model with `git annex get`."),
    (0, b"<", "a web page, not a model. Download the model's raw file again."),
    (0, b"{", "JSON, not a model. For a Hugging Face model, give its whole folder or a zip of it."),
    (0, b"\x89HDF", _KERAS),
    (0, b"\x08\x01\x12", _TENSORFLOW),
    (4, b"TFL3", _TENSORFLOW),
    (0, b"\x93NUMPY", _ARRAYS),
    (0, b"\x1f\x8b", _PACKED),
    (0, b"BZh", _PACKED),
    (0, b"\xfd7zXZ", _PACKED),
    (257, b"ustar", _PACKED),
)


def identify(path: Path, limits: Limits) -> tuple[Format, str]:
    """The format and, for a zip, the folder in it that holds the model, with its slash."""
    try:
        with path.open("rb") as file:
            head = file.read(512)
    except OSError as error:
        raise InputError(f"The model file {path} cannot be read: {error.strerror}.") from error
    if not head:
        raise InputError("The model file is empty. Save or copy it again.")
    if head[8:9] == b"{" and not any(head[4:8]):
        return "safetensors", ""
    if head.startswith(b"PK"):
        with reading("model's zip archive"), open_zip(path, limits) as archive:
            return _identify_zip([PurePosixPath(name) for name in archive.namelist()])
    if head.startswith(b"\x80"):
        return "torch_legacy", ""
    for offset, signature, what in _SIGNATURES:
        if head[offset:].lstrip().startswith(signature):
            raise InputError(f"The file is {what}")
    if head.startswith(b"\x08"):
        return "onnx", ""
    raise needs_export(
        f"The file is in no format that smoothcert reads (it starts with {head[:8]!r}). Those are: a state dict from "
        "torch.save, safetensors, .pt2, ONNX, and a Hugging Face folder or its zip."
    )


def _identify_zip(members: list[PurePosixPath]) -> tuple[Format, str]:
    names = {member.name for member in members}
    if "constants.pkl" in names or (any(member.parts[1:2] == ("code",) for member in members) and "data.pkl" in names):
        raise InputError(
            "The file is TorchScript, which holds code, so it is refused. Convert it, if you trust it:\n"
            "    example = torch.rand(2, 3, 32, 32)  # two inputs, in your model's shape\n"
            '    torch.onnx.export(torch.jit.load("model.pt").eval(), (example,), "model.onnx", dynamo=False)'
        )
    if "serialized_exported_program.json" in names or ("archive_format" in names and "model.pt" in _weights(members)):
        raise needs_export("The .pt2 file is from an older torch, which pickled its weights. Use torch 2.10 or newer.")
    if names & {"model.weights.h5", "saved_model.pb"}:
        raise InputError(f"The file is {_TENSORFLOW if 'saved_model.pb' in names else _KERAS}")
    markers: dict[str, Format] = {"archive_format": "pt2", "data.pkl": "torch_zip", "config.json": "huggingface"}
    # The shallowest counts: a trainer's folder has further checkpoints below it.
    found = sorted((member for member in members if member.name in markers), key=lambda member: len(member.parts))
    if len(found) > 1 and len(found[0].parts) == len(found[1].parts):
        raise InputError(
            f"The zip holds several models ({str(found[0])[:100]}, {str(found[1])[:100]}). Zip one of them."
        )
    if found:
        return markers[found[0].name], "".join(f"{part}/" for part in found[0].parent.parts)
    if members and all(member.suffix == ".npy" for member in members):
        raise InputError(f"The file is {_ARRAYS}")
    raise InputError(
        f"The zip holds {', '.join(sorted(names)[:4])[:200] or 'nothing'}, and no config.json, so it is no "
        "Hugging Face model. If it holds a model's file, give that file itself."
    )


def _weights(members: list[PurePosixPath]) -> set[str]:
    return {member.name for member in members if member.parent.name == "weights"}
