"""Nothing opens a file that can run code, unless the user says so for that very run."""

import pickle
from pathlib import Path

import joblib
import pytest
import torch

import smoothcert
from smoothcert import Client, InputError
from smoothcert.models.load import load_network
from smoothcert.models.trusted.files import TrustedModel
from tests.cli.running import cli
from tests.client.own_networks import X, Y, assert_true_radii
from tests.trusted.planes import SETTINGS, certified, command, plane, refusal


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("marker").absolute(),)


def marked(save=torch.save):
    model = plane()
    model.note = Touches()
    save(model, "model.bin")
    return Path("marker")


SAVERS = {
    "torch": torch.save,
    "legacy": lambda model, name: torch.save(model, name, _use_new_zipfile_serialization=False),
    "pickle": lambda model, name: Path(name).write_bytes(pickle.dumps(model)),
    "protocol 0": lambda model, name: Path(name).write_bytes(pickle.dumps(model, 0)),
    "protocol 1": lambda model, name: Path(name).write_bytes(pickle.dumps({"model": model}, 1)),
    **{
        kind: lambda m, name, kind=kind: joblib.dump(m, name, compress=kind)
        for kind in ("zlib", "gzip", "bz2", "xz", "lzma")
    },
}


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_only_trust_opens_the_file_and_each_refusal_says_so(save, service):
    marker = marked(save)
    assert "--trust" in refusal("model.bin")
    assert "--trust" in refusal(f"model.bin --url {service.url}")
    with pytest.raises(InputError, match="trust=True"):
        smoothcert.certify("model.bin", X, Y, **SETTINGS, trust=False)
    with pytest.raises(InputError, match="trust=True"):
        load_network("model.bin")
    assert not marker.exists()
    assert_true_radii(certified("model.bin --trust").rows)
    assert marker.exists()


def test_a_service_gets_a_graph_and_has_no_way_to_be_told_to_trust(service):
    marker = marked()
    with Client(service.url) as client:
        done = client.certify("model.bin", X, Y, **SETTINGS, trust=True)
        assert_true_radii(done.rows)
        marker.unlink()
        upload = client.models.get(done.result.provenance.request["model"])
        assert (upload.name, upload.info.architecture) == ("model.bin", "pt2")
        sent = client._transport.http.post("/v1/models?trust=true", content=Path("model.bin").read_bytes())
        assert sent.status_code == 422
        with pytest.raises(InputError, match="is an id"):
            client.certify(client.upload_model("model.bin"), X, Y, **SETTINGS, trust=True)
    assert not marker.exists()


def test_a_saved_result_never_turns_trust_on():
    marker = marked()
    cli(f"{command('model.bin --trust')} --save result.json")
    marker.unlink()
    with pytest.raises(InputError, match="--trust"):
        smoothcert.repeat("result.json", {"model": "model.bin", "dataset": "data.npz"})
    with pytest.raises(InputError, match="--trust"):
        smoothcert.predict("model.bin", X, job="result.json")
    cli("verify result.json model.bin data.npz")
    assert "--trust" in cli("verify result.json model.bin data.npz --replay 2", code=2).stderr
    assert not marker.exists()
    cli("verify result.json model.bin data.npz --replay 2 --trust")
    assert_true_radii(
        smoothcert.repeat("result.json", {"model": TrustedModel("model.bin"), "dataset": "data.npz"}).rows
    )


def test_trust_is_for_the_main_model_alone_and_harms_no_plain_file():
    torch.save(plane()[1].state_dict(), "plain.pt")
    denoiser = torch.nn.Identity()
    denoiser.note = Touches()
    torch.save(denoiser, "denoiser.pt")
    words = "plain.pt --trust --denoiser denoiser.pt --predicts image"
    assert "--file-option denoiser.trust=true" in refusal(words)
    assert not Path("marker").exists()
    assert_true_radii(certified(f"{words} --file-option denoiser.trust=true").rows)


def test_a_module_exported_as_its_refusal_says_needs_no_trust():
    torch.save(plane(), "your_file.pt")
    lines = [line.strip() for line in refusal("your_file.pt").splitlines() if line.startswith("    ")]
    exec("\n".join(lines).replace("3, 32, 32", "12"), {"torch": torch})
    assert_true_radii(certified("model.pt2").rows)
