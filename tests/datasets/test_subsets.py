"""A Subset is a fair sample only if it is one of the Dataset that it was cut from."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset, random_split

import smoothcert
from smoothcert.datasets.fairness import selection_doubts, subset_sign
from smoothcert.datasets.given import open_given, write_given
from smoothcert.errors import InputError
from smoothcert.limits import Limits

Y = torch.arange(1000) // 500
X = 3 * torch.eye(2)[Y] + torch.rand(1000, 2, generator=torch.Generator().manual_seed(0))
SORTED = TensorDataset(X, Y)


class Unlisted(torch.utils.data.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return X[index], Y[index]


def at_random(source, count):
    return random_split(source, [count, len(source) - count], torch.Generator().manual_seed(0))[0]


@pytest.fixture
def doubts(load, tmp_path):
    """The same here and as an upload."""

    def doubts(source):
        write_given(source, None, tmp_path / "upload.npz")
        both = open_given(source, None, None, Limits()), load((tmp_path / "upload.npz").read_bytes())
        everything = range(len(both[0]))
        here, uploaded = (selection_doubts(each, everything, everything, independent=False) for each in both)
        assert here == uploaded
        return " ".join(here)

    return doubts


@pytest.mark.parametrize(
    ("source", "sign"),
    [
        (Subset(SORTED, range(100)), "of them, and 50% of the Dataset"),
        (DataLoader(Subset(SORTED, torch.arange(-100, 0)), shuffle=True), "of them"),
        (at_random(Subset(SORTED, range(300)), 100), "of them"),
        (at_random(ConcatDataset([Subset(SORTED, range(300))]), 100), "of them"),
        (Subset(TensorDataset(X, torch.arange(1000) // 4), range(600)), "sorted by class"),
        (Subset(TensorDataset(X, torch.arange(1000) % 2), range(0, 1000, 2)), "of them"),
        (Subset(Unlisted(), range(100)), "does not list its labels"),
        (at_random(Subset(Unlisted(), range(300)), 100), "does not list its labels"),
    ],
)
def test_an_unfair_subset_is_seen(doubts, source, sign):
    assert sign in doubts(source)


@pytest.mark.parametrize(
    "source",
    [
        at_random(SORTED, 100),
        at_random(Unlisted(), 100),
        Subset(SORTED, range(0, 1000, 10)),
        Subset(at_random(SORTED, 500), range(100)),
        Subset(TensorDataset(X, torch.arange(1000) % 2), range(100)),
        ConcatDataset([at_random(Subset(SORTED, range(at, at + 500)), 50) for at in (0, 500)]),
    ],
)
def test_a_fair_subset_is_not_doubted(doubts, source):
    assert not doubts(source)


def test_random_parts_of_any_size_raise_no_alarm():
    random = np.random.default_rng(0)
    for count in (3, 10, 40, 300) * 100:
        chosen = random.permutation(count)[: random.integers(1, count)]
        for labels in (None, [index // 3 for index in range(count)]):
            assert subset_sign(count, chosen, labels, believed=True) is None


def test_a_gate_stops_on_an_unfair_subset_and_each_way_out_works():
    def gate(source, **more):
        return smoothcert.gate(nn.Identity(), source, radius=0.1, min_accuracy=0.5, sigma=0.25, seed=0, **more)

    first = Subset(SORTED, range(100))
    with pytest.raises(InputError, match=r"no fair sample.*random_split.*list\(subset\)"):
        gate(first)
    for outcome in (
        gate(SORTED, select={"random": True, "count": 100}),
        gate(at_random(SORTED, 100)),
        gate(list(first)),
    ):
        assert outcome.result.verdict == "pass"


def test_an_uploaded_training_set_is_still_known_as_one(doubts):
    source = Unlisted()
    source.train = True
    assert "calls train" in doubts(source)
