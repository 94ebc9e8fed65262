"""torch's Dataset, Subset and DataLoader, and lists of pairs: what they yield, and no more rows than a job takes."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils import data

import smoothcert
from smoothcert.datasets.arrays import from_arrays
from smoothcert.datasets.examples import SAMPLED_ROWS
from smoothcert.datasets.given import open_given, write_given
from smoothcert.errors import InputError, UnstatedError
from smoothcert.limits import Limits

X = torch.rand(10, 3, 4, 5, generator=torch.Generator().manual_seed(0))
Y = torch.tensor([2, 0, 1, 1, 0, 2, 2, 1, 0, 0])
PAIRS = data.TensorDataset(X, Y)
QUICK = {"sigma": 0.25, "n": 200, "seed": 0}


class Mapped(data.Dataset):
    def __init__(self, change):
        self.change = change

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return self.change(X[index], int(Y[index]))


class Sorted(data.Dataset):
    """Class 0 and then class 1, which the identity tells apart. It records the rows that are read."""

    def __init__(self, count=20_000, listed=True):
        self.count, self.read = count, set()
        if listed:
            self.targets = [int(index >= count / 2) for index in range(count)]

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.read.add(index)
        label = int(index >= self.count / 2)
        return (3 * np.eye(2)[label] + np.random.default_rng(index).random(2)).astype("f4"), label


def opened(source):
    return open_given(source, None, None, Limits())


@pytest.mark.parametrize(
    "source",
    [
        PAIRS,
        data.DataLoader(PAIRS, batch_size=3),
        data.DataLoader(PAIRS, batch_size=5, shuffle=True, drop_last=True),
        data.Subset(data.ConcatDataset([PAIRS, PAIRS]), range(10, 20)),
        list(zip(X, Y, strict=True)),
        list(zip(X.tolist(), Y.tolist(), strict=True)),
        Mapped(lambda x, y: {"pixel_values": x, "label": y}),
        Mapped(lambda x, y: (x.numpy(), np.eye(3)[y])),
    ],
)
def test_examples_are_those_that_torch_yields_here_and_as_an_upload(source, load, tmp_path):
    x, y = next(iter(data.DataLoader(PAIRS, batch_size=len(X))))
    write_given(source, None, tmp_path / "upload.npz")
    for dataset in (opened(source), load((tmp_path / "upload.npz").read_bytes())):
        np.testing.assert_array_equal(dataset.take(range(10)), x)
        assert dataset.labels.tolist() == y.tolist()
        assert dataset.info.fingerprint == from_arrays(x).info.fingerprint


def test_images_without_a_transform_come_in_the_unit_range_and_two_rows_are_no_pair():
    pixels = (X * 255).byte().permute(0, 2, 3, 1).numpy()
    dataset = opened([(Image.fromarray(one), 0) for one in pixels])
    np.testing.assert_array_equal(dataset.take(range(10)), from_arrays(pixels).take(range(10)))
    assert opened([[[1.0, 2, 3, 4], [5, 6, 7, 8]]] * 3).labels is None


@pytest.mark.parametrize("listed", [True, False])
def test_a_job_reads_its_own_rows_and_a_few_more(listed):
    source = Sorted(listed=listed)
    outcome = smoothcert.certify(nn.Identity(), data.DataLoader(source), select={"random": True, "count": 30}, **QUICK)
    assert len(source.read) <= 30 + SAMPLED_ROWS + 1
    assert {row.index for row in outcome.rows} <= source.read
    assert [row.label for row in outcome.rows] == [int(row.index >= 10_000) for row in outcome.rows]
    assert (outcome.result.preflight.clean_accuracy, outcome.result.preflight.sample.doubts) == (1, [])


@pytest.mark.parametrize(("listed", "doubt"), [(True, "class . is .*of them"), (False, "does not list its labels")])
def test_the_start_of_a_sorted_dataset_is_no_fair_sample(listed, doubt):
    source = Sorted(listed=listed)
    with pytest.raises(InputError, match=doubt):
        smoothcert.gate(nn.Identity(), source, select={"count": 60}, radius=0.1, min_accuracy=0.5, sigma=0.25)
    assert len(source.read) <= 60 + SAMPLED_ROWS + 1


def test_listed_labels_that_a_transform_changes_are_not_believed():
    source = Sorted()
    source.targets.reverse()
    dataset = open_given(source, None, None, Limits(), lambda count: [5, 15_000])
    assert (dataset.labels[[5, 15_000]].tolist(), dataset.all_labels_known) == ([0, 1], False)


def test_the_fingerprint_covers_every_row_that_a_job_takes():
    x, prints = torch.zeros(5000, 2), set()
    for value in (1, 2):
        x[1234] = value
        dataset = open_given(data.TensorDataset(x), None, None, Limits(), lambda count: [1234])
        assert dataset.value_range == (0, value)
        prints.add(dataset.info.fingerprint)
    assert len(prints) == 2


@pytest.mark.parametrize(
    "transform",
    [
        lambda x, own=np.random.default_rng(0): x.flip(-1) if own.random() < 0.5 else x,  # noqa: B008
        lambda x: x.flip(-1) if torch.rand(1) < 1e-6 else x,
        lambda x: x.flip(-1) if random.random() < 1e-6 else x,
        lambda x: x.flip(-1) if np.random.rand() < 1e-6 else x,  # noqa: NPY002
    ],
)
def test_random_transforms_are_refused(transform, tmp_path):
    source = Mapped(lambda x, y: (transform(x), y))
    for use in (opened, lambda source: write_given(source, None, tmp_path / "upload.npz")):
        with pytest.raises(InputError, match="random transform"):
            use(source)


def test_a_dataset_that_seeds_each_example_is_not_random():
    with torch.random.fork_rng():
        assert len(opened(Mapped(lambda x, y: (torch.rand(4, generator=torch.manual_seed(y)), y)))) == 10


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("sampler", {"sampler": data.SubsetRandomSampler([1, 2])}),
        ("sampler", {"sampler": data.RandomSampler(PAIRS, replacement=True)}),
        ("batch_sampler", {"batch_sampler": [[0, 1]]}),
        ("collate_fn", {"collate_fn": list}),
        ("drop_last", {"batch_size": 3, "drop_last": True}),
        ("batch_size", {"batch_size": None}),
    ],
)
def test_a_loader_that_changes_its_examples_is_refused_by_name(name, settings):
    loader = data.DataLoader(PAIRS, **settings)
    with pytest.raises(InputError, match=f" {name}.*Pass loader.dataset"):
        opened(loader)
    assert opened(data.Subset(loader.dataset, [1, 2])).labels.tolist() == [0, 1]


def test_other_sources_are_told_what_to_give():
    class Stream(data.IterableDataset):
        def __iter__(self):
            return zip(X, Y, strict=True)

    with pytest.raises(InputError, match=r"list\(dataset\)"):
        opened(Stream())
    assert opened(list(Stream())).labels.tolist() == Y.tolist()
    for change, message in [
        (lambda x, y: (x, y, "a.png"), "3 parts"),
        (lambda x, y: {"image": x, "digit": y}, "'digit'"),
        (lambda x, y: (x[:, : 2 + y], y), "one size"),
        (lambda x, y: (x / (y - 1), y), "Input 2 holds a NaN or an infinite"),
    ]:
        with pytest.raises(InputError, match=message):
            opened(Mapped(change))
    with pytest.raises(InputError, match="its own labels"):
        open_given(PAIRS, Y, None, Limits())


def test_a_normalising_loader_is_stopped_and_its_advice_gives_the_same_function():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 3, (4, 5)), nn.Flatten()).eval()
    predicted = lambda x: int(model((x[None] - 0.5) / 0.25).argmax())  # noqa: E731
    with pytest.raises(UnstatedError, match=r"take Normalize out of the transform.*mean and std"):
        smoothcert.certify(model, data.DataLoader(Mapped(lambda x, y: ((x - 0.5) / 0.25, y))), **QUICK)
    loader = data.DataLoader(Mapped(lambda x, y: (x, predicted(x))))
    outcome = smoothcert.certify(model, loader, mean=[0.5] * 3, std=[0.25] * 3, **{**QUICK, "sigma": 1e-3})
    assert [row.prediction for row in outcome.rows] == [predicted(x) for x in X]
