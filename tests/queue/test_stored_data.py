"""Data that this format's first writer stored still opens, and its queued job still runs."""

import hashlib

from tests.support.cluster import running_cluster
from tests.support.service import eventually
from tests.support.stored_data import NAME, SECRET, restore


def test_the_stored_fixture_opens_and_its_queued_job_runs(tmp_path):
    with running_cluster(tmp_path) as cluster:
        restore(cluster)
        store = cluster.store
        store.prepare()
        assert store.keys.owner_of(SECRET) == NAME
        for uploads, name in [(store.models, "linear"), (store.datasets, "flat")]:
            [upload] = uploads.page(NAME).items
            assert (upload.name, upload.status) == (name, "ready")
            assert hashlib.sha256(b"".join(uploads.download(NAME, upload.id))).hexdigest() == upload.sha256
        queued, finished = store.jobs.page(NAME).items
        assert (queued.status, finished.status) == ("queued", "succeeded")
        assert store.jobs.request(NAME, queued.id) == store.jobs.request(NAME, finished.id)
        cluster.start("smoothcert.cli.main", "worker", "--device=cpu", "--threads=1")
        eventually(lambda: store.jobs.summary(NAME, queued.id).ended)
        new, old = ([(row.index, row.label) for row in store.jobs.all_rows(NAME, job.id)] for job in (queued, finished))
        assert new == old
        assert [store.jobs.get(NAME, job.id).result.inputs for job in (queued, finished)] == [len(old)] * 2 == [6, 6]
