"""Bring a dataset to the form in which a model takes it."""

from smoothcert.datasets.dataset import Dataset
from smoothcert.models.network import Network


def fitted_to(dataset: Dataset, network: Network) -> Dataset:
    """Image files brought to the size and the channels that the model expects."""
    shape, resize = network.input_shape or (), network.resize
    channels = shape[0] if len(shape) == 3 else None
    if resize is not None:
        return dataset.fitted(resize.size, resize.shortest_edge, resize.interpolation, channels)
    return dataset.fitted((shape[1], shape[2]), min(shape[1:]), channels=channels) if len(shape) == 3 else dataset
