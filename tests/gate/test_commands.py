"""`gate`, `compare` and `verify` as a pipeline calls them, on files and on a service."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from smoothcert import Client
from smoothcert.cli.main import main
from smoothcert.errors import InputError
from tests.support.certified import inputs, linear, saved


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def result(tmp_path):
    saved().write(path := tmp_path / "result.json")
    return path


@pytest.mark.parametrize(
    ("threshold", "code", "words"),
    [(0.4, 0, "pass"), (0.75, 3, "fail"), (0.55, 4, "fresh inputs"), (60, 2, "min_accuracy")],
)
def test_each_verdict_has_its_exit_code(result, threshold, code, words):
    outcome = run("gate", result, "--radius", "1/2", "--min-accuracy", threshold)
    assert outcome.exit_code == code
    assert words in " ".join(outcome.output.split())


def test_verify_rejects_a_file_with_one_radius_raised(result):
    assert run("verify", result).exit_code == 0
    document = json.loads(result.read_text())
    document["rows"][50]["radius"] += 0.001
    result.write_text(json.dumps(document, indent=2))
    outcome = run("verify", result)
    assert outcome.exit_code == 3
    assert "Row 50: radius is" in outcome.output


def test_none_of_them_imports_torch(result):
    script = """
import sys
from smoothcert.cli.main import main
file = sys.argv[1]
for words in [["verify", file], ["compare", file, file], ["gate", file, "--radius", "0", "--min-accuracy", "0.1"]]:
    assert not main(words, standalone_mode=False)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, result], check=True, capture_output=True)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    torch.save(linear(0.25).state_dict(), folder / "model.pt")
    np.savez(folder / "data.npz", **dict(zip("xy", inputs(), strict=True)))
    return folder / "model.pt", folder / "data.npz"


@pytest.fixture
def client(service):
    with Client(service.url) as client:
        yield client


def test_a_job_on_a_service(service, client, files, result):
    job = client.jobs.wait(client.submit("certify", model=files[0], dataset=files[1], sigma=0.5, n=2000).id)
    assert run("gate", job.id, "--url", service.url, "--radius", 0.5, "--min-accuracy", 0.5).exit_code == 0
    assert run("gate", job.id, "--url", service.url, "--radius", 0.5, "--min-accuracy", 0.9).exit_code == 3
    assert run("verify", job.id, *files, "--url", service.url).exit_code == 0
    # One job read a file and the other arrays, of the same inputs.
    comparison = json.loads(run("compare", result, job.id, "--url", service.url, "--radii", 0, 0.5, "--json").stdout)
    assert [point["better"] for point in comparison["certified_accuracy"]] == ["second", "second"]
    with pytest.raises(InputError, match="confidence"):
        client.jobs.gate(job.id, radius=0.5, min_accuracy=0.5, confidence=95)


def test_a_job_that_has_not_succeeded_never_passes(service, client, files):
    job = client.submit("certify", model=files[0], dataset=files[1], sigma=0.5, n=10**8, stopping="fixed")
    try:
        assert run("gate", job.id, "--url", service.url, "--radius", 0, "--min-accuracy", 0).exit_code == 4
    finally:
        client.jobs.cancel(job.id)
    assert client.jobs.wait(job.id).status == "canceled"
    answer = client.jobs.gate(job.id, radius=0, min_accuracy=0)
    assert answer.verdict == "inconclusive"
    assert "canceled" in answer.reason
