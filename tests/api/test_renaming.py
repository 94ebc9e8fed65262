"""Renaming and new options change nothing that a job has found."""

import pytest

import smoothcert
from smoothcert.errors import ConflictError
from smoothcert.store.facade import Store
from tests.support.halfplane import model_bytes, post_files
from tests.support.service import eventually


def test_renaming_changes_no_result(service, http):
    posted = http.post("/v1/jobs", json=post_files(http) | {"name": "first"}, headers={"Prefer": "wait=180"}).json()
    with smoothcert.Client(service.url) as client, Store(service.settings) as store:
        id, model = posted["id"], client.models.get(posted["request"]["model"])
        saved = client.jobs.saved(id)
        assert client.jobs.rename(id, "<b>second").new_name == "<b>second"
        renamed = client.models.rename(model.id, "plane")
        assert client.datasets.rename(posted["request"]["dataset"], "points").name == "points"
        eventually(lambda: not store.records.fields(id, "status"))  # It has moved to the storage.

        assert (renamed.name, renamed.info) == ("plane", model.info)
        assert renamed.options == model.options.model_copy(update={"name": "plane"})
        assert client.jobs.saved(id) == saved
        listed = next(job for job in client.jobs.list() if job.id == id)
        assert (listed.new_name, listed.request["name"]) == ("<b>second", "first")
        assert listed.headline == saved.result.headline
        assert b"<b>second" in client.jobs.report(id, "methods.csv")
        with pytest.raises(smoothcert.InputError, match="name"):
            client.jobs.rename(id, "")
        with pytest.raises(ConflictError, match="Only an attack"):
            client.jobs.witnesses(id)
        client.jobs.delete(id)
        assert not [key for key in store.records.redis.keys("*:names:*") if store.records.redis.hexists(key, id)]


def test_only_the_owner_renames(as_user):
    mine, theirs = as_user("renamer"), as_user("meddler")
    job = mine.post("/v1/jobs", json=post_files(mine)).json()
    for path in (f"jobs/{job['id']}", *(f"{name}s/{job['request'][name]}" for name in ("model", "dataset"))):
        assert theirs.post(f"/v1/{path}/rename", json={"name": "taken"}).status_code == 404
        assert "taken" not in mine.get(f"/v1/{path}").text


def test_replacing_options_leaves_the_model_as_it_was(service, http):
    old = http.post("/v1/models?name=kept&precision=bfloat16", content=model_bytes()).json()["id"]
    with smoothcert.Client(service.url) as client:
        new = client.models.confirm(old, replace=True, normalize="none")
        assert (new.name, new.options.precision, new.options.normalize) == ("kept", "float32", "none")
        assert client.models.get(old).options.precision == "bfloat16"
