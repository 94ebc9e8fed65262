"""The store on a real S3 server."""

import asyncio
import random

import pytest

from smoothcert.errors import SmoothcertError
from smoothcert.jobs.certify.schema import CertifyRequest
from smoothcert.schemas.uploads import DatasetOptions, ModelOptions
from smoothcert.store.facade import Store
from tests.support.cluster import OWNER, running_cluster
from tests.support.samples import flat_dataset, linear_model
from tests.support.seaweed import BUCKET, running_s3
from tests.support.service import eventually


def test_the_whole_life_of_a_job_on_s3(tmp_path):
    with (
        running_s3(tmp_path) as (server, options),
        running_cluster(tmp_path / "data", storage_url=f"s3://{BUCKET}/a/b", storage_options=options) as cluster,
    ):
        store = cluster.store
        cluster.start("smoothcert.cli.main", "worker", "--threads=1")
        big = random.Random(0).randbytes(2**20) * 20  # More than one part.

        async def body(broken):
            yield big
            if broken:
                raise ConnectionResetError

        with pytest.raises(ConnectionResetError):
            asyncio.run(store.models.receive(OWNER, ModelOptions(), body(broken=True)))
        assert store.blobs.names("models") == []
        noise = asyncio.run(store.models.receive(OWNER, ModelOptions(), body(broken=False))).id
        assert b"".join(store.models.download(OWNER, noise)) == big

        model = store.models.add(OWNER, ModelOptions(), linear_model()).id
        dataset = store.datasets.add(OWNER, DatasetOptions(), flat_dataset(20)).id
        first, model = model, store.models.confirm(OWNER, model, {"normalize": "none"}).id
        store.models.delete(OWNER, first)
        assert b"".join(store.models.download(OWNER, model)) == linear_model()
        id = cluster.submit(CertifyRequest(model=model, dataset=dataset, sigma=0.1, n=200, select={"step": 2}))
        job = cluster.ended(id)
        assert job.error is None
        eventually(lambda: not store.records.fields(id, "status"))
        assert cluster.job(id) == job
        assert [row.index for row in cluster.rows(id)] == list(range(0, 20, 2))
        assert all(row.prediction in (row.label, None) for row in cluster.rows(id))

        for collection, each in [("jobs", id), ("datasets", dataset), ("models", model), ("models", noise)]:
            assert store.blobs.names(f"{collection}/{each}")
            getattr(store, collection).delete(OWNER, each)
            assert store.blobs.names(f"{collection}/{each}") == []

        with running_cluster(tmp_path / "other") as other:
            other.store.records.redis.flushall()
            changes = {"storage_url": "s3://absent", "storage_options": options | {"secret": "wrong"}}
            with Store(other.store.settings.model_copy(update=changes)) as wrong, pytest.raises(SmoothcertError):
                wrong.prepare()

        assert store.readiness().ready
        server.end()
        assert store.readiness().model_dump(exclude={"workers"}) == {"ready": False, "redis": True, "storage": False}
