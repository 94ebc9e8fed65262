"""`--model-class`: a checkpoint of the user's own network, in this process and on a service."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from smoothcert import Client
from smoothcert.results.saved import SavedJob
from tests.cli.running import cli
from tests.client import own_networks as own
from tests.client.own_networks import DIRECTION, MARGINS, SHIFT, X, Y, assert_true_radii

SETTINGS = "--sigma 0.25 --n 2000 --stopping fixed --seed 1"
NET = """--model-class net.py:Net --model-args '{"width": 1, "shift": 0.25}'"""
CERTIFY = f"certify best.pth data.npz {SETTINGS}"


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SMOOTHCERT_URL", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    own.write_repository(tmp_path)


def saved(words):
    return SavedJob.model_validate_json(cli(f"{words} --json --rows").stdout)


def write_class(path, forward, layers="self.fc = nn.Linear(12, 2)", head=""):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(
        f"import torch\nfrom torch import nn\n{head}\nclass Net(nn.Module):\n"
        f"    def __init__(self):\n        super().__init__()\n        {layers}\n"
        f"    def forward(self, x):\n        {forward}\n"
    )


def write_plane(path="plane.pth", level=SHIFT, **others):
    """For `write_class`: class 1 where DIRECTION · x > level."""
    weight = torch.tensor(np.stack([-DIRECTION, DIRECTION]))
    torch.save({"fc.weight": weight, "fc.bias": torch.tensor([level, -level]), **others}, path)


def test_one_command_certifies_the_plain_modules_function_here_and_on_a_service(service):
    here, there = saved(f"{CERTIFY} {NET}"), saved(f"{CERTIFY} {NET} --url {service.url}")
    for job in (here, there):
        assert_true_radii(job.rows)
        assert job.result.provenance.files["model"].name == "best.pth as net.py:Net(width=1, shift=0.25)"
    with Client(service.url) as client:
        upload = client.models.get(there.result.provenance.request["model"])
        assert upload.info.architecture == "pt2"
        assert b"squash" not in client.models.download(upload.id, "sent.pt2").read_bytes()


@pytest.mark.parametrize("options", ["--model-class net:narrow", "--model-class ./net.py:Net --model-args [1,0.25]"])
def test_a_module_name_a_factory_and_a_list_of_arguments(options):
    assert_true_radii(saved(f"{CERTIFY} {options}").rows)


def test_other_arguments_are_another_function_with_another_hash():
    shifted, plain = saved(f"{CERTIFY} {NET}"), saved(f"{CERTIFY} --model-class net.py:Net --model-args [1]")
    assert [row.prediction for row in plain.rows] == [1, 0, 1, 0]
    assert plain.rows[2].radius > 0.35 > 0.2 > shifted.rows[2].radius
    assert len({job.result.provenance.files["model"].function_sha256 for job in (shifted, plain)}) == 2


@pytest.mark.parametrize("package", [True, False])
def test_a_file_in_a_folder_imports_by_every_usual_path(package):
    imports = "from .near import a\nfrom near import a\nfrom models.layers import squash\nimport net"
    write_class("zoo/deep.py", "from near import a; return a * squash(self.fc(x))", head=imports)
    Path("zoo/near.py").write_text("a = 2")
    if package:
        Path("zoo/__init__.py").touch()
    write_plane()
    assert_true_radii(saved(f"certify plane.pth data.npz {SETTINGS} --model-class zoo/deep.py:Net").rows)


def test_two_repositories_with_the_same_file_names_keep_their_own_code():
    write_plane()
    for folder, sign in (("one", 1), ("other", -1)):
        write_class(f"{folder}/model.py", "return SIGN * self.fc(x)", head="from parts import SIGN")
        Path(folder, "parts.py").write_text(f"SIGN = {sign}")
    classes = "--model-class one/model.py:Net --file-option models.1.model_class=other/model.py:Net"
    rows = saved(f"sweep plane.pth plane.pth data.npz --sigmas 0.1 0.11 --n 200 --seed 0 {classes}").rows
    predictions = {sigma: [row.prediction for row in rows if row.sigma == sigma] for sigma in (0.1, 0.11)}
    assert predictions == {0.1: [1, 0, 1, 0], 0.11: [0, 1, 0, 1]}


def test_a_normaliser_in_the_checkpoint_is_applied_once_unless_the_user_gives_one(anywhere):
    write_class("flat.py", "return self.fc(x.flatten(1))")
    write_plane(level=0.0)
    inner = {f"1.{key}": value for key, value in torch.load("plane.pth").items()}
    torch.save({"0.mean": torch.tensor([0.5]), "0.std": torch.tensor([2.0]), **inner}, "normalised.pth")
    np.savez("centred.npz", x=(0.5 + MARGINS[:, None] * DIRECTION).reshape(4, 1, 3, 4), y=Y)
    certify = f"certify normalised.pth centred.npz {SETTINGS} --model-class flat.py:Net"
    assert_true_radii(saved(certify).rows)
    offset = 0.5 * DIRECTION.sum()
    rows = saved(f"{certify} --normalize none").rows
    assert [row.prediction for row in rows] == (MARGINS + offset > 0).tolist() != Y.tolist()


def test_a_layer_that_the_checkpoint_was_trained_behind_is_asked_for(anywhere):
    torch.save({f"1.module.{key}": value for key, value in own.weights().items()}, "best.pth")
    assert "      --normalize cifar10-mean\n" in cli(f"{CERTIFY} {NET}", code=2).stderr
    assert_true_radii(saved(f"{CERTIFY} {NET} --normalize none").rows)


def test_a_class_that_has_the_first_layer_itself_is_not_asked_about_it():
    torch.save({f"1.{key}": value for key, value in own.weights().items()}, "best.pth")
    Path("whole.py").write_text(
        "import net, torch\nNet = lambda: torch.nn.Sequential(torch.nn.Flatten(), net.narrow())"
    )
    assert_true_radii(saved(f"{CERTIFY} --model-class whole.py:Net").rows)


def test_a_channels_last_array_reaches_the_class_as_given(anywhere):
    np.savez("last.npz", x=(0.5 + MARGINS[:, None] * DIRECTION).reshape(4, 2, 2, 3), y=Y)
    write_class("flat.py", "return self.fc(x.flatten(1))")
    write_plane(level=float(0.5 * DIRECTION.sum()))
    assert_true_radii(saved(f"certify plane.pth last.npz {SETTINGS} --model-class flat.py:Net").rows)


def test_a_convolutional_class_may_view_its_features(anywhere):
    layers = "self.conv, self.fc = nn.Conv2d(1, 2, 1, bias=False), nn.Linear(24, 2)"
    write_class("conv.py", "return self.fc(self.conv(x).view(-1, 24))", layers)
    weight, level = torch.zeros(2, 24), 0.5 * DIRECTION.sum()
    weight[1, 12:] = torch.tensor(DIRECTION)
    torch.save(
        {"conv.weight": torch.ones(2, 1, 1, 1), "fc.weight": weight, "fc.bias": torch.tensor([level, 0])}, "c.pth"
    )
    np.savez("grey.npz", x=(0.5 + MARGINS[:, None] * DIRECTION).reshape(4, 1, 3, 4), y=Y)
    assert_true_radii(saved(f"certify c.pth grey.npz {SETTINGS} --model-class conv.py:Net").rows)


def test_images_of_mixed_sizes_take_an_input_shape(anywhere):
    for name, side, grey in (("0/a.png", 8, 51), ("1/b.png", 5, 204)):
        Path("images", name).parent.mkdir(parents=True)
        Image.new("L", (side, side), grey).save(Path("images", name))
    write_class("mean.py", "return self.fc(x.flatten(1))", "self.fc = nn.Linear(4, 2)")
    torch.save({"fc.weight": torch.tensor([[0.0] * 4, [0.5] * 4]), "fc.bias": torch.tensor([0.0, -1])}, "mean.pth")
    certify = f"certify mean.pth images {SETTINGS} --model-class mean.py:Net"
    assert "size" in cli(certify, code=2).stderr
    rows = saved(f"{certify} --input-shape 1,2,2").rows
    assert [row.prediction for row in rows] == [0, 1]
    assert all(0.45 < row.radius <= 0.6 for row in rows)


def test_a_denoiser_has_a_class_of_its_own(anywhere):
    write_class("clean.py", "return x + self.shift", "self.shift = nn.Parameter(torch.zeros(12))")
    torch.save({"shift": torch.tensor(-0.05 * DIRECTION)}, "clean.pth")
    rows = saved(f"{CERTIFY} {NET} --denoiser clean.pth --file-option denoiser.model_class=clean.py:Net").rows
    assert_true_radii(rows, MARGINS - 0.05)


def test_a_generator_needs_no_dataset_and_gives_its_classifier_a_shape(anywhere):
    write_class("gan.py", "return self.fc(x)", "self.fc = nn.Linear(1, 12, bias=False)")
    torch.save({"fc.weight": torch.tensor(0.5 * DIRECTION[:, None])}, "gan.pth")
    modulus = saved("modulus gan.pth --model-class gan.py:Net --latent-radii 0.2 --samples 4 --normalize none --seed 0")
    assert modulus.result.curve[0].mean == pytest.approx(0.1, rel=0.01)
    generator = (
        "--generator gan.pth --file-option generator.model_class=gan.py:Net --file-option generator.normalize=none"
    )
    rows = saved(f"attack best.pth {NET} {generator} --count 2 --steps 10 --seed 0").rows
    distances = [row.witnesses["unconstrained"].distance for row in rows]
    assert distances == pytest.approx([row.witnesses["in_distribution"].distance for row in rows], rel=0.05)


def test_an_upload_needs_a_shape_and_is_sent_once(service):
    upload = f"models upload best.pth {NET} --url {service.url}"
    assert "--input-shape" in cli(upload, code=2).stderr
    id = cli(f"{upload} --input-shape 12 --wait").stdout.strip()
    assert cli(f"{upload} --input-shape 12").stdout.strip() == id
    assert_true_radii(saved(f"certify {id} data.npz {SETTINGS} --url {service.url}").rows)
    assert "checkpoint's file" in cli(f"certify {id} data.npz {SETTINGS} {NET} --url {service.url}", code=2).stderr


def test_an_export_that_is_another_function_is_not_sent(service):
    write_class("odd.py", "return (self.fc(x) * (101 if torch.compiler.is_exporting() else 100)).softmax(1)")
    write_plane()
    with Client(service.url) as client:
        before = len(list(client.models.list()))
        refusal = cli(f"certify plane.pth data.npz {SETTINGS} --model-class odd.py:Net --url {service.url}", code=2)
        assert "other outputs than the module" in refusal.stderr
        assert len(list(client.models.list())) == before


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("", "--model-class net.py", "net.py:Net or package.module:Net"),
        ("", "--model-class absent.py:Net", "no file 'absent.py'"),
        ("", "--model-class absent.module:Net", "No module named 'absent'"),
        ("", "--model-class net.py:Nett", "It defines: Sizes, Net, narrow"),
        ("", "--model-class net.py:Net", "positional argument: 'width'. Give any arguments with"),
        ("", "--model-class net.py:Net --model-args [2]", "size mismatch for first.weight"),
        ("", "--model-class net.py:Net --model-args {width:1}", "not JSON"),
        ("", "--model-class net.py:Net --model-args 1", "model_args"),
        ("", "--model-class net.py:Sizes", "gives a Sizes, and not an nn.Module"),
        ("", "--model-args [1]", "goes with model_class"),
        ("", "--model-class net.py:narrow --architecture lenet", "not both"),
        ("\nundefined", "--model-class bad.py:Net", "at bad.py, line 2: NameError: name 'undefined'"),
        ("def Net(:", "--model-class bad.py:Net", "bad.py, line 1"),
        ("import sys\nsys.exit(0)", "--model-class bad.py:Net", "ended the program at bad.py, line 2"),
        ("import torch\ndef Net():\n  torch.nn.Linear(-1, 1)", "--model-class bad.py:Net", "at bad.py, line 3"),
        ("import torch\nNet = lambda: torch.nn.Linear(12, 2)", "--model-class bad.py:Net", "lacks"),
        (
            "import net, torch\ndef Net():\n  made = net.narrow()\n  made.shift = torch.rand(1)\n  return made",
            "--model-class bad.py:Net",
            "its shift other values each time",
        ),
    ],
)
def test_a_slip_in_the_users_code_is_one_clear_error(source, options, cause):
    Path("bad.py").write_text(source)
    refusal = cli(f"{CERTIFY} {options}", code=2).stderr
    assert cause in refusal
    assert "Traceback" not in refusal


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        ("self.more = [nn.Linear(12, 2)]", "its more.0.weight other values"),
        ("self.more = {'masks': (torch.rand(12),)}", "its more.masks.0 other values"),
        ("self.order = numpy.random.default_rng().permutation(99)", "its order other values"),
        ("self.order = torch.randperm(99).tolist()", "its order other values"),
        ("self.loss = nn.Linear(2, 2, bias=False)", "lacks loss.weight"),
    ],
)
def test_what_starts_at_random_and_is_not_in_the_checkpoint_is_refused(layer, cause):
    write_plane()
    write_class("own.py", "return self.fc(x)", f"self.fc = nn.Linear(12, 2); {layer}", "import numpy")
    assert cause in cli(f"certify plane.pth data.npz {SETTINGS} --model-class own.py:Net", code=2).stderr


def test_other_names_for_saved_weights_and_fixed_constants_are_not_taken_for_random():
    write_plane()
    others = "self.same = [self.fc, self.fc.bias]; self.view = self.fc.weight.detach().T; self.sizes = [12, 2]"
    write_class("own.py", "return x @ self.view + self.same[1]", f"self.fc = nn.Linear(12, 2); {others}")
    assert_true_radii(saved(f"certify plane.pth data.npz {SETTINGS} --model-class own.py:Net").rows)


def test_the_function_names_the_class_once():
    assert "  best.pth as net.py:Net(width=1, shift=0.25), as the user" in cli(f"{CERTIFY} {NET}").stdout


def test_the_client_takes_the_class_by_name_or_itself(service):
    def plane(outputs):
        return torch.nn.Linear(12, outputs)

    torch.save({"weight": torch.tensor(DIRECTION[None]), "bias": torch.tensor([0.0])}, "score.pth")
    settings = {"sigma": 0.25, "n": 2000, "stopping": "fixed", "seed": 1}
    with Client(service.url) as client:
        assert_true_radii(client.certify("best.pth", X, Y, model_class="net.py:narrow", **settings).rows)
        done = client.certify("score.pth", X, Y, model_class=plane, model_args=[1], threshold=SHIFT, **settings)
        assert_true_radii(done.rows)
        assert json.loads(done.result.model_dump_json())["preflight"]["threshold"] == SHIFT
