"""Stating what a stored file means, without sending it again."""

import io

import numpy as np
from safetensors.numpy import save

from smoothcert.jobs.certify.schema import CertifyRow
from tests.support.halfplane import WEIGHT, X, Y, assert_certified, post_files
from tests.support.samples import job_rows, upload

WAIT = {"Prefer": "wait=180"}


def unnamed(prefix):
    """Each test has a file of its own, since uploads of one file are found again."""
    return save({f"{prefix}.weight": WEIGHT, f"{prefix}.bias": np.zeros(2, np.float32)})


def confirm(http, id, **options):
    answer = http.post(f"/v1/{id.partition('_')[0]}s/{id}/confirm", params=options, headers=WAIT)
    assert answer.status_code == 201, answer.text
    assert answer.headers["Location"].endswith(answer.json()["id"])
    return answer.json()


def test_a_stopped_job_runs_once_its_reading_is_confirmed_and_the_original_is_gone(http):
    request = post_files(http, model=unnamed("head"))
    original = f"/v1/models/{request['model']}"
    stopped = http.post("/v1/jobs", json=request, headers=WAIT).json()
    assert (stopped["error"]["type"], stopped["error"]["field"]) == ("urn:smoothcert:unstated", "model")
    assert (http.get(original).json()["status"], http.get(original).json()["info"]["named_by"]) == ("ready", "guess")

    [reading] = stopped["error"]["readings"]
    confirmed = confirm(http, request["model"], **reading["options"])
    assert confirmed["info"]["named_by"] == "user"
    assert http.get(original).json()["options"]["architecture"] is None
    assert http.delete(original).status_code == 204
    again = http.get(f"/v1/jobs/{stopped['id']}/request").json() | {"model": confirmed["id"]}
    job = http.post("/v1/jobs", json=again, headers=WAIT).json()
    assert_certified([CertifyRow(**row) for row in job_rows(http, job["id"])])


def test_options_are_laid_over_the_old_and_a_normaliser_is_replaced_whole(http):
    def stated(model):
        return {name: value for name, value in model["options"].items() if value is not None}

    first = upload(http, "models", unnamed("overlaid"), name="mine", precision="bfloat16", mean="1", std="2")
    kept = {"name": "mine", "precision": "bfloat16", "architecture": "linear"}
    named = confirm(http, first, architecture="linear")
    assert stated(named) == kept | {"mean": [1], "std": [2]}
    preset = confirm(http, named["id"], normalize="mnist")
    assert stated(preset) == kept | {"normalize": "mnist"}
    assert stated(confirm(http, preset["id"], mean="1,2,3")) == kept | {"mean": [1, 2, 3]}
    assert stated(confirm(http, preset["id"], replace=True)) == {"name": "mine", "precision": "float32"}
    for wrong in ({"normalise": "none"}, {"normalize": "none", "mean": "1"}):
        assert http.post(f"/v1/models/{first}/confirm", params=wrong).status_code == 422


def test_repeats_make_no_more_copies_and_an_invalid_upload_can_be_mended(http):
    first = upload(http, "models", unnamed("repeated"))
    wrong, again = (confirm(http, first, architecture="lenet") for _ in range(2))
    assert (wrong["status"], wrong["id"]) == ("invalid", again["id"])
    mended, again = (confirm(http, id, architecture="linear") for id in (wrong["id"], first))
    assert (mended["status"], mended["id"]) == ("ready", again["id"])
    assert len(http.get("/v1/models", params={"sha256": mended["sha256"]}).json()["items"]) == 3


def test_a_dataset_is_read_again_with_the_new_options(http):
    np.savez(file := io.BytesIO(), x=X + 7, y=Y)
    first = upload(http, "datasets", file.getvalue())
    assert confirm(http, first, labels="none")["info"]["classes"] is None
    assert http.get(f"/v1/datasets/{first}", headers=WAIT).json()["info"]["classes"] == 2
    assert http.post(f"/v1/models/{first}/confirm").status_code == 404
