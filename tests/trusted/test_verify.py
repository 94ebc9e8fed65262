"""A result that a service made of a conversion, against the user's own file."""

import joblib
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from tests.cli.running import cli
from tests.client.own_networks import X, Y
from tests.trusted.planes import command, plane

WAYS = {
    "--trust": lambda level: torch.save(plane(level), "model.bin"),
    "--trust ": lambda level: joblib.dump(LogisticRegression(C=level).fit(X, Y), "model.bin"),
    "--model-class tests.trusted.planes:plane": lambda level: torch.save(plane(level).state_dict(), "model.bin"),
}


@pytest.mark.parametrize("flags", WAYS, ids=["module", "estimator", "class"])
def test_the_users_file_verifies_when_converted_again_and_another_does_not(flags, service):
    WAYS[flags](0.25)
    cli(f"{command('model.bin')} {flags} --url {service.url} --save result.json")
    cli("verify result.json model.bin data.npz", code=3)
    cli(f"verify result.json model.bin data.npz {flags} --replay 1")
    WAYS[flags](0.2501)
    assert "model.bin (converted)" in cli(f"verify result.json model.bin data.npz {flags}", code=3).stdout
