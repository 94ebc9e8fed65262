import torch

import smoothcert
from smoothcert.models.load import from_module
from smoothcert.models.options import LoadOptions
from tests.support import data_files

X, Y = data_files.images(4)


def test_the_same_images_in_each_format_give_the_same_certified_rows(load):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3072, 10))
    request = {"kind": "certify", "model": "m", "dataset": "d", "sigma": 0.25, "n": 200, "seed": 1}
    network = from_module(model, LoadOptions(normalize="none", input_layout="channels_first"))
    rows = {
        name: smoothcert.run(
            request, {"m": network, "d": load(write(X, Y), shape=(3, 32, 32) if name.startswith("csv") else None)}
        ).rows
        for name, write in data_files.FORMATS.items()
    }
    assert [row.label for row in rows["npz"]] == Y.tolist()
    assert len({row.votes for row in rows["npz"]}) > 1
    assert rows == dict.fromkeys(rows, rows["npz"])
