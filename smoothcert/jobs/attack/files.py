"""An attack's rows, and the files that let a reader see and check each witness."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from smoothcert.jobs.attack.schema import AttackRequest, AttackRow, Distance, Witness
from smoothcert.jobs.context import Resources
from smoothcert.measure.gradients import lengths
from smoothcert.measure.witness import UNDECIDED, Witnesses


@dataclass(frozen=True)
class FoundWitnesses:
    """One task's inputs, each field with a row for each."""

    inputs: Tensor
    classes: Tensor
    """(rows, classifiers)."""
    witnesses: Mapping[Distance, Witnesses]
    latents: Tensor | None = None
    certified_radii: Sequence[float] | None = None


def record(
    request: AttackRequest,
    findings: FoundWitnesses,
    indices: Mapping[int, int],
    labels: Sequence[int | None],
    resources: Resources,
    scales: Tensor | None,
) -> dict[int, AttackRow]:
    """Store the files, and give the rows. `indices` has each input's index by its position in the job."""
    file, arrays, rows = f"witnesses-{min(indices.values())}.npz", {}, {}
    inputs = findings.inputs.double()
    norms = lengths(inputs if scales is None else torch.where(scales > 0, inputs / scales, 0.0), request.norm).tolist()
    for place, (position, index) in enumerate(indices.items()):
        x, before = findings.inputs[place], findings.classes[place].tolist()
        arrays[f"{index}_input"] = x
        if findings.latents is not None:
            arrays[f"{index}_input_z"] = findings.latents[place]
        witnesses: dict[Distance, Witness | None] = dict.fromkeys(request.measured)
        for name in request.measured:
            distance, classes, perturbed, latent = (values[place] for values in findings.witnesses[name])
            if not math.isfinite(distance):
                continue
            arrays[f"{index}_{name}"] = perturbed
            if latent.numel():
                arrays[f"{index}_{name}_z"] = latent
            picture = f"pair-{index}-{name}.png" if position < request.pictures and x.ndim == 3 else None
            if picture:
                resources.write(picture, _pair(x, perturbed, request.value_range or (0, 1)))
            witnesses[name] = Witness(
                distance=float(distance),
                prediction=int(classes[0]),
                second_prediction=int(classes[1]) if request.second_model else None,
                picture=picture,
            )
        rows[position] = AttackRow(
            index=index,
            label=labels[place],
            prediction=None if before[0] == UNDECIDED else before[0],
            second_prediction=before[1] if request.second_model else None,
            witnesses=witnesses,
            certified_radius=findings.certified_radii[place] if findings.certified_radii else None,
            input_norm=norms[place],
            file=file,
        )
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **{name: values.cpu().numpy() for name, values in arrays.items()})
    resources.write(file, archive.getvalue())
    return rows


def _pair(left: Tensor, right: Tensor, value_range: Sequence[float]) -> bytes:
    """Two images side by side as a PNG file. Those that are not in colour show their first channel."""
    low, high = value_range
    pixels = ((torch.cat([left, right], 2) - low) / (high - low)).clamp(0, 1).mul(255).round().byte().cpu()
    file = io.BytesIO()
    Image.fromarray((pixels.permute(1, 2, 0) if len(pixels) == 3 else pixels[0]).numpy()).save(file, "PNG")
    return file.getvalue()
