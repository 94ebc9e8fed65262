"""Tensors from torch.save."""

import io
import pickle

from smoothcert.datasets.entry import Entry, parsing
from smoothcert.datasets.formats.objects import arrays_in
from smoothcert.datasets.raw import NamedArrays, held
from smoothcert.errors import InputError
from smoothcert.limits import Limits


def read_pt(entry: Entry, limits: Limits) -> NamedArrays:
    import torch

    data = io.BytesIO(entry.read(limits))
    with parsing(entry.title):
        try:
            loaded = torch.load(data, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise InputError(
                f"Cannot read {entry.title}: it is damaged, or it holds objects other than tensors, such as a Dataset, "
                "a module or NumPy arrays, and loading those could run code. Save tensors: "
                "torch.save({'x': torch.as_tensor(x), 'y': torch.as_tensor(y)}, 'data.pt')."
            ) from error
        return held(arrays_in(loaded, limits))
