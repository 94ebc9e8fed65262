from pathlib import Path

import pytest

from smoothcert.app.routes.jobs import JOB_EXAMPLES
from smoothcert.errors import InputError
from smoothcert.inputs import draft, local_path
from smoothcert.jobs.kinds import KINDS


def options(kind, **fields):
    return {cited.ref.field: cited.options for cited in draft(kind, fields).cited}


@pytest.mark.parametrize("example", JOB_EXAMPLES.values(), ids=JOB_EXAMPLES)
def test_a_draft_with_its_ids_put_back_is_the_request(example):
    fields = example["value"]
    job = draft(fields["kind"], fields)
    ids = {cited.ref.id: cited.source for cited in job.cited}
    assert job.resolved(ids) == KINDS[fields["kind"]].request.model_validate(fields)


def test_each_of_several_models_gets_the_normaliser_and_the_denoiser_does_not():
    found = options("sweep", models=["a", "b"], dataset="c", denoiser="d", sigmas=[1, 2], normalize="mnist", labels="t")
    normalised = {"normalize": "mnist"}
    assert found == {"models.0": normalised, "models.1": normalised, "denoiser": {}, "dataset": {"labels": "t"}}


def test_one_files_normaliser_replaces_the_shared_one():
    own = {"second_model": {"mean": [0.5]}}
    found = options("attack", model="a", second_model="b", dataset="c", normalize="mnist", file_options=own)
    assert (found["model"], found["second_model"]) == ({"normalize": "mnist"}, {"mean": [0.5]})


def test_a_class_goes_only_to_the_files_that_it_was_named_for():
    own = {"model_class": "net.py:Net", "model_args": [8]}
    found = options("attack", model="a", second_model="b", dataset="c", **own)
    assert (found["model"], found["second_model"]) == (own, {})
    other = {"models.1": {"model_class": "net.py:Other"}}
    found = options("sweep", models=["a", "b"], dataset="c", sigmas=[1, 2], file_options=other, **own)
    assert (found["models.0"], found["models.1"]) == (own, other["models.1"])


def test_an_option_that_no_file_would_take_is_refused():
    with pytest.raises(InputError, match="split"):
        draft("attack", {"model": "a", "generator": "b", "split": "test"})
    with pytest.raises(InputError, match="denoiser"):
        draft("certify", {"model": "a", "dataset": "b", "sigma": 1, "file_options": {"denoiser": {"mean": [0]}}})


@pytest.mark.parametrize("given", [3, {"model": 3}, ["model"]])
def test_file_options_of_another_shape_are_refused(given):
    with pytest.raises(InputError, match="file_options"):
        draft("certify", {"model": "a", "dataset": "b", "sigma": 1, "file_options": given})


def test_training_reads_the_training_part_and_validates_on_another():
    fields = {"architecture": "lenet", "dataset": "both", "validation": "both"}
    assert options("train", **fields) == {"dataset": {"split": "train"}, "validation": {}}
    assert options("train", **fields, split="validation") == {"dataset": {"split": "validation"}, "validation": {}}
    assert options("train", architecture="lenet", dataset="dataset_0123456789") == {"dataset": {}}


def test_a_mistyped_path_is_not_looked_up_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("smoothcert.models.hub.download", lambda name: Path("hub", name))
    Path("runs").mkdir()
    for name in ("timm/resnet18.a1_in1k", "hf:timm/resnet18.a1_in1k", "timm/resnet18@v1"):
        assert local_path(name, "model", model=True) == Path("hub", name.removeprefix("hf:"))
    for name in ("runs/best", "run/best.pth", "best", "./timm/resnet18", "x" * 5000):
        with pytest.raises(InputError, match="no file"):
            local_path(name, "model", model=True)
