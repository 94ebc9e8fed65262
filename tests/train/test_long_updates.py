"""An update that takes long gives the worker back between its attack's steps, and that changes no weight."""

import pytest
import torch
from torch import nn

from smoothcert.datasets.arrays import from_arrays
from smoothcert.jobs.context import Context
from smoothcert.jobs.local import LocalResources
from smoothcert.jobs.train import run as train_run
from smoothcert.jobs.train.checkpoints import WarmRuns
from smoothcert.jobs.train.schema import TrainRequest
from smoothcert.measure.training import trainer as trainer_module
from smoothcert.models.load import load_network
from smoothcert.schemas.base import Source
from tests.train.networks import X, Y, exported, seeded
from tests.train.test_trainer import same, trainer


class Jitter(nn.Module):
    """It draws in evaluation mode too, and counts its calls."""

    calls = 0

    def forward(self, x):
        self.calls += 1
        return x + torch.randn_like(x) / 10


@pytest.fixture(autouse=True)
def every_batch_is_long(monkeypatch):
    monkeypatch.setattr(trainer_module, "LONG_BATCH_SECONDS", 0)


@pytest.mark.parametrize("method", ["pgd", "smoothadv", "smoothmix", "macer"])
def test_a_restart_after_every_step_changes_nothing_and_repeats_no_pass(method):
    def fresh():
        made = trainer(method)
        made.model.insert(2, Jitter())
        return made

    whole, piece, epochs, stored, passes = fresh(), fresh(), [], None, []
    expected = whole.advance()
    while not piece.finished:
        piece = fresh()
        if stored:
            piece.restore(stored)
        epochs += piece.advance(lambda: True, whole=False)
        stored = piece.state()
        passes.append(piece.model[2].calls)
    assert epochs == expected
    assert same(stored, whole.state())
    assert sum(passes) == whole.model[2].calls
    assert len(passes) >= whole.position * (1 if method == "macer" else 2)


def test_workers_that_alternate_repeat_and_start_cold_within_updates_end_with_the_same_weights(tmp_path, monkeypatch):
    things = {"d": from_arrays(X, Y), "m": load_network(exported(seeded(), tmp_path / "net.pt2"))}
    fields = {"method": "pgd", "epsilon": 0.3, "attack_steps": 3, "epochs": 1, "batch_size": 32, "seed": 0}
    monkeypatch.setattr(train_run, "WORK_PER_CHECKPOINT", 0)  # Or a slow disk would make the turns longer.
    request, stages = TrainRequest(model="m", dataset="d", **fields), train_run.STAGES

    def train(deadline):
        resources = LocalResources(things, {id: Source(id=id, name=id, sha256=id) for id in things})
        context, workers = Context(resources, torch.device("cpu"), deadline=deadline), [WarmRuns(), WarmRuns()]
        plan, state, rows, turns = stages.plan(request, context), None, [], 0
        while state is not None or not turns:
            turns += 1
            monkeypatch.setattr(train_run, "WARM", WarmRuns() if turns % 5 == 0 else workers[turns % 2])
            if turns % 4 == 0:
                stages.run(request, plan, 0, state, context)  # Its result is lost.
            step = stages.run(request, plan, 0, state, context)
            state, rows = step.state, [*rows, *step.rows.values()]
        result = stages.summarise(request, plan, rows, context)
        return turns / plan.batches, rows, resources.read(result.weights)

    (_, *whole), (turns_a_batch, *pieces) = train(float("inf")), train(0)
    assert turns_a_batch >= 3
    assert pieces == whole
