"""`verify` with the dataset and the model at hand."""

import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import smoothcert
from smoothcert.api.running import context_on
from smoothcert.cli.main import main
from smoothcert.engine.noisy import Span
from smoothcert.engine.streams import Phase
from smoothcert.errors import InputError
from smoothcert.jobs.gate.figures import evidence_of, gate_figures
from smoothcert.jobs.opening import opened
from smoothcert.jobs.smoothed import smoothed_for
from smoothcert.limits import Limits
from smoothcert.results.accuracy import certification
from smoothcert.results.saved import SavedJob
from smoothcert.results.verify import verify
from smoothcert.schemas.preflight import SampleCheck
from smoothcert.theory.sequential.schedule import Stops
from tests.support import halves, toys


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return halves.write_files(tmp_path_factory.mktemp("files"), 200)


@pytest.fixture(scope="module")
def job(files):
    return smoothcert.certify(*files, sigma=0.25, n=500, stopping="fixed", seed=0).saved()


def forged(job, rows, **preflight):
    """With a summary that follows from these rows."""
    checked = job.result.preflight.model_copy(update=preflight)
    figures = dict(certification(job.request, checked, rows)) | {"preflight": checked}
    return SavedJob(format=1, result=job.result.model_copy(update=figures), rows=rows)


def problems(job, *files):
    return " ".join(verify(job, files).problems)


def replayed(job, folder, *words):
    job.write(folder / "job.json")
    outcome = CliRunner().invoke(main, ["verify", *map(str, [folder / "job.json", *words]), "--json"])
    return outcome.exit_code, json.loads(outcome.stdout) if outcome.stdout else outcome.output


def test_deleted_rows_are_missed(job, files):
    assert "There are 100 rows, but the request selects 200" in problems(forged(job, job.rows[:100]))
    for sample in (SampleCheck(dataset_inputs=size, doubts=[]) for size in (None, 100)):
        cut = forged(job, job.rows[:100], sample=sample)
        assert cut.result.certified_accuracy[1].accuracy == 1
        assert "The labels and the number of rows, which need the dataset." in verify(cut).not_checked
        assert "the request selects 200" in problems(cut, files[1])


def test_labels_are_held_against_the_dataset_in_any_format(job, files, tmp_path):
    x, y = halves.by_class(200)
    np.savez_compressed(other := tmp_path / "other.npz", y=y, x=x)
    rows = [row.model_copy(update={"label": row.candidate, "label_votes": row.votes}) for row in job.rows]
    relabelled = forged(job, rows)
    assert problems(relabelled) == problems(job, *files) == problems(job, other) == ""
    assert "label is 0, but the dataset has 1" in problems(relabelled, files[1])
    assert "label is 0, but the dataset has 1" in problems(relabelled, other)
    np.savez(other, x=x + 1, y=y)
    assert "none of the files" in problems(job, other)
    assert "other inputs than those recorded" in problems(forged(job, job.rows, fingerprint="0"), files[1])


def test_classes_must_be_the_models(job):
    sevens = [row.model_copy(update={"label": 7, "candidate": 7, "prediction": 7}) for row in job.rows[:100]]
    assert "the model's classes are 0 to 1" in problems(forged(job, [*sevens, *job.rows[100:]]))


def test_a_doubt_that_was_struck_out_comes_back(files):
    job = smoothcert.certify(*files, sigma=0.25, n=100, select={"count": 50}).saved()
    cleared = forged(job, job.rows, sample=SampleCheck(dataset_inputs=200, doubts=[]))
    assert "records no doubt about its sample, but there is one" in problems(cleared, files[1])


def test_a_random_selection_is_made_again(files):
    job = smoothcert.certify(*files, sigma=0.25, n=100, select={"count": 50, "random": True}, seed=0).saved()
    assert problems(job, *files) == ""
    assert "stands where" in problems(forged(job, [job.rows[0], *job.rows[:-1]]))
    assert "does not record" in problems(forged(job, job.rows, sample=None))


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": "certify", "sigma": 0.25},
        {"kind": "certify", "sigma": 0.25, "radii": [0.2], "noise": "laplace", "norm": "l1"},
        {"kind": "predict", "sigma": 0.25},
        {"kind": "sweep", "sigmas": [0.25, 0.5]},
        {"kind": "smoothing_bound", "sigma": 0.25, "r_x": False},
    ],
    ids=str,
)
def test_a_replay_gives_every_rows_counts_again(files, fields, tmp_path):
    job = toys.run(model=files[0], dataset=files[1], n=500, select={"step": 5}, **fields).saved()
    code, answer = replayed(job, tmp_path, *files, "--replay", 1000, "--device", "cpu")
    assert (code, answer["checked"][-1].startswith(f"The counts of {len(job.rows)} random rows")) == (0, True)
    assert not any("counts are equal" in line for line in answer["not_checked"])


@pytest.mark.parametrize("device", ["cpu", "a card that draws other noise"])
def test_a_replay_finds_counts_that_were_made_up(job, files, device, tmp_path):
    job = job.model_copy(deep=True)
    job.result.engine.__dict__["device"] = device
    best = job.rows[0]
    perfect = forged(
        job,
        [
            best.model_copy(
                update={"index": row.index} | dict.fromkeys(("label", "candidate", "prediction"), row.label)
            )
            for row in job.rows
        ],
    )
    assert problems(perfect, *files) == ""
    code, answer = replayed(perfect, tmp_path, *files, "--replay", 60)
    assert (code, "but the model gives" in answer["problems"][0]) == (3, True)
    code, answer = replayed(job, tmp_path, *files, "--replay", 60, "--device", "cpu")
    assert (code, any("counts are equal" in line for line in answer["not_checked"])) == (0, device != "cpu")


@pytest.mark.parametrize("stopping", ["adaptive", "fixed"])
def test_a_replay_finds_a_vote_rate_that_was_made_up(files, stopping, tmp_path):
    job = smoothcert.certify(*files, sigma=1.0, n=200, stopping=stopping, select={"step": 20}, seed=0).saved()
    assert replayed(job, tmp_path, *files, "--replay", 10)[0] == 0
    row = min((row for row in job.rows if not row.wrong), key=lambda row: row.label_votes)
    row.__dict__["label_votes"] += 5
    assert problems(job, *files) == ""
    code, answer = replayed(job, tmp_path, *files, "--replay", 10)
    assert (code, f"Row {row.index}: label_votes is" in answer["problems"][0]) == (3, True)


def test_a_reused_job_is_verified_first(job):
    edited = job.model_copy(update={"rows": [row.model_copy(update={"label": row.candidate}) for row in job.rows]})
    with pytest.raises(InputError, match="changed or damaged"):
        smoothcert.run({"kind": "smoothing_bound", "job": "j"}, {"j": edited})


def test_options_cannot_be_struck_out_to_skip_the_labels(job, files):
    job = forged(job, job.rows, fingerprint="0").model_copy(deep=True)
    job.result.provenance.files["dataset"].__dict__["options"] = None
    assert "does not record how the dataset was read" in problems(job, *files)


def regated(job, rows=None, schedule=None):
    """With figures that follow from these rows and this schedule."""
    rows, schedule = rows or job.rows, schedule or job.result.schedule
    figures = gate_figures(job.request, evidence_of(schedule, rows), job.result.preflight)
    ended = "inputs" if figures["verdict"] == "inconclusive" else "settled"
    return SavedJob(
        format=1, result=job.result.model_copy(update=figures | {"schedule": schedule, "ended": ended}), rows=rows
    )


@pytest.fixture(scope="module")
def failed(files):
    return smoothcert.gate(*files, min_accuracy=0.85, **halves.SETTINGS).saved()


def with_test(job, **changes):
    test = job.result.schedule.tests[0]
    return regated(job, schedule=replace(job.result.schedule, tests=(replace(test, **changes),)))


def test_a_gates_rows_must_be_endings_that_its_test_can_reach(failed):
    looks = failed.result.schedule.tests[0].stops.looks
    ends = sorted({(row.draws, row.draws - row.votes) for row in failed.rows})
    dead_ends = Stops((1, *looks), ((2000, 2000),) * len(looks))
    job = with_test(
        failed, stops=dead_ends, scores=((1, 0, 0.0, 0.0), (1, 1, 0.0, 0.0), *((*end, 1.0, 0.0) for end in ends))
    )
    assert job.result.verdict == "pass"
    assert "does not stop at" in problems(job)


def test_a_schedule_that_is_not_todays_is_pointed_out(failed):
    other = regated(failed, schedule=replace(failed.result.schedule, stakes=(0.5,)))
    assert ["chosen before the draws" in " ".join(verify(one).not_checked) for one in (failed, other)] == [False, True]


@pytest.fixture(scope="module")
def nearly_robust(tmp_path_factory, files):
    """Files in which every input is just short of the radius, and the first rows of their gate."""
    data = tmp_path_factory.mktemp("near") / "data.npz"
    x = np.stack([np.full(300, 0.97 * 0.5), np.random.default_rng(0).normal(size=300)], 1).astype(np.float32)
    y = np.arange(300) % 2
    np.savez(data, x=x * (2 * y[:, None] - 1).astype(np.float32), y=y)
    job = smoothcert.gate(files[0], data, sigma=0.25, radius=0.5, min_accuracy=0.1, max_draws=10**5, seed=0).saved()
    schedule = job.result.schedule
    first_test = regated(job, job.rows[: schedule.tests[1].first], replace(schedule, tests=schedule.tests[:1]))
    return first_test, (files[0], data)


def test_a_replay_finds_a_pass_made_of_one_vote_and_a_chosen_stop_in_each_row(nearly_robust, tmp_path):
    job, files = nearly_robust
    test, rows = job.result.schedule.tests[0], []
    misses = misses_by_look(job, files, test.stops.looks)
    for row in job.rows:
        near = [score for score in test.scores if abs(score[1] - misses[row.index][score[0]]) == 1]
        draws, missed, *_ = max(near, key=lambda score: score[2], default=(row.draws, row.draws - row.votes))
        rows.append(row.model_copy(update={"draws": draws, "votes": draws - missed}))
    edited = regated(job, rows)
    assert (job.result.verdict, edited.result.verdict, problems(edited, *files)) == ("inconclusive", "pass", "")
    assert replayed(job, tmp_path, *files, "--replay", 1000)[0] == 0
    for count in (len(rows) // 2, 1000):
        code, answer = replayed(edited, tmp_path, *files, "--replay", count)
        assert (code, "the verdict is 'inconclusive'" in answer["problems"][0]) == (3, True)


def misses_by_look(job, files, looks):
    """Of each row's input, from the job's own noise."""
    sources = job.result.provenance.files
    given = {sources["model"].id: files[0], sources["dataset"].id: files[1]}
    with opened(job.request, given, {}, Limits()) as resources, context_on(resources, "cpu", Limits()) as context:
        dataset, found = resources.dataset(job.request.dataset), {}
        voter = smoothed_for(job.request, job.request.model, job.request.sigma, dataset, context).voter()
        for row in job.rows:
            x = torch.from_numpy(dataset.take([row.index]))[0]
            spans = [Span(x, Phase.GATE, row.index, *ends) for ends in pairwise([0, *looks])]
            found[row.index] = dict(zip(looks, voter.count(spans)[:, 1 - row.label].cumsum().tolist(), strict=True))
    return found


def test_a_replay_lets_a_gates_vote_turn_where_the_verdict_stays(failed, files, tmp_path):
    scored = {score[:2] for score in failed.result.schedule.tests[0].scores}
    place, row = next(
        (place, row)
        for place, row in enumerate(failed.rows)
        if row.votes < row.draws and (row.draws, row.draws - row.votes + 1) in scored
    )
    rows = [*failed.rows[:place], row.model_copy(update={"votes": row.votes - 1}), *failed.rows[place + 1 :]]
    assert replayed(regated(failed, rows), tmp_path, *files, "--replay", 1000)[0] == 0


def test_a_replay_on_other_noise_pools_a_gates_short_rows(failed, files, tmp_path):
    job = failed.model_copy(deep=True)
    job.result.provenance.versions["numpy"] = "0.1"
    assert replayed(job, tmp_path, *files, "--replay", 1000)[0] == 0
    clear = next(row for row in job.rows if row.votes == row.draws)
    perfect = regated(job, [row.model_copy(update={"draws": clear.draws, "votes": clear.draws}) for row in job.rows])
    code, answer = replayed(perfect, tmp_path, *files, "--replay", 1000)
    assert (perfect.result.verdict, code, "beyond all chance" in answer["problems"][-1]) == ("pass", 3, True)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda result: result.provenance.versions.pop("numpy"), "version of numpy"),
        (lambda result: vars(result.engine).update(device="a card"), "another device"),
        (lambda result: vars(result.engine).update(optimisations=["subspace_noise"]), "subspace noise"),
        (lambda result: vars(result.engine).update(grid_step=np.nextafter(result.engine.grid_step, 1)), "grid step"),
    ],
)
def test_a_replay_that_is_not_exact_names_the_cause_and_leaves_the_verdict_open(failed, files, edit, cause, tmp_path):
    job = failed.model_copy(deep=True)
    edit(job.result)
    counts, verdict = replayed(job, tmp_path, *files, "--replay", 5)[1]["not_checked"][-2:]
    assert (cause in counts, "give this verdict" in verdict) == (True, True)


def test_an_edited_reason_is_answered_with_the_true_one(failed):
    edited = failed.model_copy(update={"result": failed.result.model_copy(update={"reason": "All is well."})})
    assert [failed.result.reason in " ".join(verify(one).not_checked) for one in (failed, edited)] == [False, True]


def test_a_replay_needs_every_file(job, files, tmp_path):
    code, output = replayed(job, tmp_path, files[1], "--replay", 3)
    assert (code, "model (model.safetensors)" in output) == (2, True)
