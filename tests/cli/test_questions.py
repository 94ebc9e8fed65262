"""A file in doubt: the flags that the command prints, and the questions that it asks on a terminal."""

import json
import os
import pty
import select
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch

from smoothcert import Client
from smoothcert.cli.questions import JobQuestions
from smoothcert.results.saved import SavedJob
from tests.cli.running import cli
from tests.client.unnamed import X, Y, assert_certified, write_unnamed

SETTINGS = "--sigma 0.025 --n 500 --stopping fixed --seed 1 --save result.json"
CERTIFY = f"certify lenet.pth images.npz {SETTINGS}"
PROMPT = "or q to stop: "


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SMOOTHCERT_URL", raising=False)
    np.savez("images.npz", x=X, y=Y)
    write_unnamed(Path("lenet.pth"))


def offered(refusal):
    """The lines to paste, which follow the invitation."""
    lines = refusal.stderr.partition("one of these")[2].splitlines()
    return [line.strip() for line in lines if line.startswith(" " * 6)]


def saved_rows():
    return SavedJob.read(Path("result.json")).rows


def test_the_printed_flags_make_the_same_command_run(anywhere):
    flags = offered(cli(CERTIFY, code=2))[0]
    assert flags.startswith("--architecture lenet")
    assert not Path("result.json").exists()
    cli(f"{CERTIFY} {flags}")
    assert_certified(saved_rows())


def test_the_flags_for_one_of_several_models_reach_it_alone(anywhere):
    torch.save({"weight": torch.eye(2, 784), "bias": torch.zeros(2)}, "linear.pth")
    sweep = "sweep linear.pth lenet.pth images.npz --sigmas 0.01 0.02 --n 100"
    flags = offered(cli(sweep, code=2))[0]
    assert flags.startswith("--file-option models.1.architecture=lenet")
    cli(f"{sweep} {flags}")


def test_flags_take_the_form_that_the_command_reads():
    def flags(kind, field, options, **fields):
        return shlex.join(
            JobQuestions(kind, {"model": "a", "dataset": "b", "sigma": 1, **fields}).flags(field, options)
        )

    assert flags("certify", "model", {"mean": [-0.5, 1], "std": [2]}) == "--mean -0.5,1 --std 2"
    assert flags("certify", "dataset", {"labels": "it's $HOME"}) == """--labels 'it'"'"'s $HOME'"""
    assert flags("certify", "denoiser", {"normalize": "none"}, denoiser="c") == "--file-option denoiser.normalize=none"
    assert flags("certify", "model", {"normalize": "none"}, mean=[1]) == "--file-option model.normalize=none"
    assert flags("train", "model", {"architecture": "lenet"}) == "--model-architecture lenet"


def test_a_detached_job_offers_the_command_that_confirms_its_upload(service, monkeypatch):
    monkeypatch.setenv("SMOOTHCERT_URL", service.url)
    job = cli("certify lenet.pth images.npz --sigma 0.25 --detach").stdout.strip()
    command = offered(cli(f"jobs get {job} --wait", code=2))[0]
    assert command.startswith("smoothcert models confirm model_")
    assert "guess" in cli("models list --limit 1").stdout
    model = cli(f"{command.removeprefix('smoothcert')} --wait").stdout.strip()
    cli(CERTIFY.replace("lenet.pth", model))
    assert_certified(saved_rows())


def test_a_stored_dataset_is_confirmed(service, monkeypatch):
    monkeypatch.setenv("SMOOTHCERT_URL", service.url)
    cli("datasets upload images.npz")
    stored = cli("datasets upload images.npz --name mine").stdout.strip()  # The same bytes have another name there.
    assert "options" in cli(f"datasets confirm {stored}", code=2).stderr
    confirmed = json.loads(cli(f"datasets confirm {stored} --labels none --wait --json").stdout)
    assert (confirmed["name"], confirmed["info"]["classes"]) == ("mine", None)


class Terminal:
    def __init__(self, descriptor, process):
        self.descriptor, self.process = descriptor, process

    def question(self):
        """What is shown up to the next prompt."""
        shown = b""
        while not shown.endswith(PROMPT.encode()):
            if select.select([self.descriptor], [], [], 0.1)[0]:
                shown += os.read(self.descriptor, 4096)
            else:
                assert self.process.poll() is None, shown.decode()
        return shown.decode()

    def type(self, text):
        os.write(self.descriptor, text.encode())

    def exit_code(self):
        while self.process.poll() is None:
            if select.select([self.descriptor], [], [], 0.1)[0]:
                os.read(self.descriptor, 4096)
        return self.process.returncode


@contextmanager
def terminal(words):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "smoothcert.cli.main", *shlex.split(words)]
    with subprocess.Popen(command, stdin=theirs, stderr=theirs, stdout=subprocess.DEVNULL) as process:
        try:
            yield Terminal(ours, process)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_a_terminal_asks_each_question_in_turn_and_has_no_default(anywhere):
    write_unnamed(Path("score.pth"), lone_score=True)
    np.savez("unlabelled.npz", x=X)
    with terminal(f"certify score.pth unlabelled.npz {SETTINGS}") as user:
        assert "1) lenet" in user.question()
        for no_answer in ("\n", "99\n"):
            user.type(no_answer)
            assert "1) " not in user.question()
        user.type("1\n")
        second = user.question()
        assert "add: --architecture lenet" in second
        assert "1) a logit" in second
        user.type("1\n")
        assert user.exit_code() == 0
    assert_certified(saved_rows())


def test_an_answer_sends_no_file_again(service):
    with terminal(f"{CERTIFY} --url {service.url}") as user, Client(service.url) as client:
        user.question()
        stopped = next(client.jobs.list())
        Path("lenet.pth").unlink()
        Path("images.npz").unlink()
        user.type("1\n")
        assert user.exit_code() == 0
        assert next(client.jobs.list()).request["dataset"] == stopped.request["dataset"]
    assert_certified(saved_rows())


@pytest.mark.parametrize(("option", "answer"), [("", "q\n"), ("", "\x04"), ("--json", None)])
def test_without_an_answer_nothing_runs(service, option, answer):
    with terminal(f"{CERTIFY} --url {service.url} {option}") as user:
        if answer:
            user.question()
            user.type(answer)
        assert user.exit_code() == 2
    assert not Path("result.json").exists()
