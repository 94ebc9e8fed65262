"""The store's rules, on a real Redis. The tests play the workers."""

import asyncio
import random
import threading
from datetime import UTC, datetime
from itertools import groupby

import pytest
from redis import RedisError

from smoothcert.errors import ConflictError, InputError, LimitError, NotFoundError, SmoothcertError
from smoothcert.jobs.predict.schema import PredictRequest
from smoothcert.limits import Limits
from smoothcert.schemas.operations import WorkerInfo
from smoothcert.schemas.uploads import DatasetOptions, ModelOptions
from smoothcert.store import upkeep
from smoothcert.store.blobs import STAMP
from smoothcert.store.changes import Changes
from smoothcert.store.facade import Store
from smoothcert.store.failures import BusyError, CrashError, StorageError, StorageFullError, problem_for
from smoothcert.store.records import key
from smoothcert.store.settings import Settings
from smoothcert.store.turns import PLAN, SUMMARY, Lease, TurnResult
from tests.support.cluster import OWNER, running_cluster
from tests.support.service import eventually
from tests.support.sleeper import RESULT, Sleep, plan, row

PROBLEM = problem_for(CrashError("It broke."))


@pytest.fixture
def cluster(tmp_path):
    with running_cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def store(cluster):
    return cluster.store


def lease(store, name="w", seconds=3600, host="here"):
    about = {"host": host, "pid": 1, "device": "cpu", "threads": 1, "state": "idle", "version": "0"}
    return Lease(store.records, WorkerInfo(name=name, started_at=datetime.now(UTC), **about), seconds)


def planned(cluster, tasks, estimate=None):
    id, worker = cluster.submit(Sleep()), lease(cluster.store)
    worker.commit(worker.claim(id), plan(tasks, estimate), 0)
    return id


def finished(cluster, rows=0):
    id, worker = planned(cluster, 1), lease(cluster.store)
    worker.commit(worker.claim(id), TurnResult(rows={position: row(position) for position in range(rows)}), 0)
    worker.commit(worker.claim(id), TurnResult(result=RESULT), 0)
    return id


def changed(store, **settings):
    return Store(store.settings.model_copy(update=settings))


def files(cluster):
    return [path for path in (cluster.folder / "storage").rglob("*") if path.is_file() and path.name != STAMP]


def receive(store, *chunks):
    async def body():
        for chunk in chunks:
            yield chunk

    return asyncio.run(store.models.receive(OWNER, ModelOptions(), body()))


@pytest.mark.parametrize("seed", range(6))
def test_any_order_of_claims_repeats_and_losses_counts_each_turn_once(cluster, store, seed):
    """Task t takes three turns and gives row t. A reader pages through the rows all the while."""
    rng, id = random.Random(seed), cluster.submit(Sleep())
    workers, turns, read, cursor = [lease(store, f"w{number}") for number in range(4)], [], [], None
    holding, counted = {}, []

    def gain(turn):
        if turn.task in (PLAN, SUMMARY):
            return plan(12) if turn.task == PLAN else TurnResult(result=RESULT)
        step = 1 if turn.state == "null" else int(turn.state) + 1
        rows = {int(turn.task): row(int(turn.task))} if step == 3 else {}
        return TurnResult(rows=rows, done=step / 3, state=None if rows else str(step))

    while not cluster.job(id).ended:
        worker, action = rng.choice(workers), rng.random()
        if action < 0.35:
            holding[worker] = worker.claim(id)  # Forgetting the turn that it held.
        elif action < 0.4:
            worker.leave()
            holding[worker] = None
        elif stale := [(owner, turn) for owner, turn in turns[-6:] if owner is worker]:
            turn = rng.choice(stale)[1]
            valid, following = worker.commit(turn, gain(turn), 0, follow=rng.random() < 0.5)
            assert valid == (holding[worker] == turn)
            counted += [(turn.task, turn.state)] if valid else []
            holding[worker] = following
        if holding.get(worker) and (worker, holding[worker]) not in turns:
            turns.append((worker, holding[worker]))
        page = store.jobs.rows(OWNER, id, 5, cursor)
        read, cursor = [*read, *page.items], page.resume or str(len(read) + len(page.items))
        if (job := cluster.job(id)).progress.total and not job.ended:
            assert job.progress.done == pytest.approx((len(counted) - 1) / 3, abs=1e-5)
    assert len(counted) == len(set(counted)) == 12 * 3 + 2
    assert [found.index for found in read + store.jobs.rows(OWNER, id, 100, cursor).items] == list(range(12))


def test_a_ticket_lost_between_dequeue_and_claim_is_offered_again(cluster, store):
    id, queue = cluster.submit(Sleep()), store.records.queue
    job, _ = queue.dequeue_any([queue], 1, store.records.redis, serializer=queue.serializer)
    assert (job.id, queue.job_ids) == (id, [])
    lease(store).renew()
    assert queue.job_ids == [id]


def test_blame_is_for_one_task_and_progress_clears_it(cluster, store):
    id, worker = planned(cluster, 1), lease(store)
    for _ in range(3):
        for _ in range(3):
            worker.release(worker.claim(id), 1 / 4, PROBLEM)
        worker.commit(worker.claim(id), TurnResult(state="1"), 0)
    for _ in range(4):
        assert cluster.job(id).status == "running"
        worker.release(worker.claim(id), 1 / 4, PROBLEM)
    assert (cluster.job(id).status, cluster.job(id).error) == ("failed", PROBLEM)


def test_cancel_keeps_rows_past_a_gap_and_no_late_turn_changes_the_outcome(cluster, store):
    id, slow, quick = planned(cluster, 2), lease(store, "slow"), lease(store, "quick")
    late, positions = slow.claim(id), [1, 999, 1000, 5000]
    quick.commit(quick.claim(id), TurnResult(rows={position: row(position) for position in positions}), 0)
    assert store.jobs.rows(OWNER, id).model_dump() == {"items": [], "next": None, "resume": "0"}
    canceled = store.jobs.cancel(OWNER, id)
    assert slow.commit(late, TurnResult(result=RESULT), 0) == (False, None)
    for _ in ("in Redis", "in the storage"):
        assert store.jobs.cancel(OWNER, id) == canceled
        first = store.jobs.rows(OWNER, id, 2)
        second = store.jobs.rows(OWNER, id, 2, first.next)
        assert ([found.index for found in first.items + second.items], second.next) == (positions, None)
        upkeep.archive_jobs(store)
    assert not store.records.redis.keys("*job_*")


def test_the_time_left_is_the_plans_and_then_the_measured_one(cluster, store):
    id, worker = planned(cluster, 10, estimate=5000), lease(store)
    assert cluster.job(id).progress.eta_seconds == 5000
    lease(store, "second").renew()
    assert cluster.job(id).progress.eta_seconds == 2500
    store.records.redis.hset(key("item", id), "mark", store.records.now() - 1000)
    worker.commit(worker.claim(id), TurnResult(done=1), 0)
    assert cluster.job(id).progress.eta_seconds == pytest.approx(9000, rel=0.05)


def test_only_workers_of_one_host_share_its_cores(cluster, store):
    id = planned(cluster, 10)
    second = lease(store, "second")
    assert [second.claim(id).sharing, lease(store, "far", host="there").claim(id).sharing] == [2, 1]
    second.leave()
    assert lease(store).claim(id).sharing == 1


def test_a_job_waits_for_what_it_cites_which_cannot_be_deleted_meanwhile(cluster, store):
    model, worker = store.models.add(OWNER, ModelOptions(), b"weights").id, lease(store)
    id = cluster.submit(PredictRequest(model=model, sigma=1, inputs=[[1.0]]))
    assert "No worker" in cluster.job(id).waiting_for
    assert worker.claim(id) is None
    assert "inspected" in cluster.job(id).waiting_for
    for delete, what in [(store.models.delete, model), (store.jobs.delete, id)]:
        with pytest.raises(ConflictError, match=id):
            delete(OWNER, what)
    worker.commit(worker.claim(model), TurnResult(error=PROBLEM.model_dump_json()), 0)
    assert store.records.queue.job_ids == [id]
    store.jobs.cancel(OWNER, id)
    upkeep.archive_jobs(store)
    assert store.jobs.request(OWNER, id).inputs == [[1.0]]
    store.models.delete(OWNER, model)
    store.jobs.delete(OWNER, id)
    assert files(cluster) == []
    assert not store.records.redis.keys("*job_*") + store.records.redis.keys("*model_*")


def test_a_job_waits_for_the_job_that_it_cites(cluster, store):
    first = cluster.submit(Sleep())
    second = cluster.submit(Sleep(after=first))
    assert store.records.queue.job_ids == [first]
    store.jobs.cancel(OWNER, first)
    assert store.records.queue.job_ids == [second]
    with pytest.raises(InputError, match="it is canceled"):
        cluster.submit(Sleep(after=first))


def test_another_owner_finds_nothing(cluster, store):
    model, id = store.models.add(OWNER, ModelOptions(), b"weights"), cluster.submit(Sleep())
    jobs, models = store.jobs, store.models
    calls = [(call, id) for call in (jobs.get, jobs.rows, jobs.request, jobs.files, jobs.cancel, jobs.delete)]
    for call, what in calls + [(call, model.id) for call in (models.get, models.download, models.delete)]:
        with pytest.raises(NotFoundError):
            call("other", what)
    with pytest.raises(InputError, match="no model with the id"):
        jobs.submit("other", PredictRequest(model=model.id, sigma=1, inputs=[[1.0]]))
    assert jobs.page("other").items == models.page("other", sha256=model.sha256).items == []
    assert cluster.job(id).status == "queued"


def test_an_idempotency_key_gives_one_job_even_to_a_crowd(store):
    ids = []
    crowd = [threading.Thread(target=lambda: ids.append(store.jobs.submit(OWNER, Sleep(), "k").id)) for _ in range(8)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in crowd:
            step(thread)
    assert ids == store.records.queue.job_ids * 8
    assert store.jobs.submit("other", Sleep(), "k").id != ids[0]
    with pytest.raises(InputError, match="another request"):
        store.jobs.submit(OWNER, Sleep(tasks=2), "k")


def test_an_owners_unfinished_jobs_are_limited(store):
    with changed(store, limits=Limits(queued_jobs=1)) as strict:
        id = strict.jobs.submit(OWNER, Sleep()).id
        with pytest.raises(BusyError, match="queued_jobs = 1"):
            strict.jobs.submit(OWNER, Sleep())
        strict.jobs.submit("other", Sleep())
        strict.jobs.cancel(OWNER, id)
        assert strict.jobs.submit(OWNER, Sleep()).status == "queued"


def test_lists_are_newest_first_and_steady_under_change(cluster, store):
    ids = [finished(cluster) for _ in range(3)]
    upkeep.archive_jobs(store)
    ids += [cluster.submit(Sleep()) for _ in range(2)]
    first = store.jobs.page(OWNER, 3)
    cluster.submit(Sleep())
    store.jobs.delete(OWNER, ids[2])
    second = store.jobs.page(OWNER, 2, first.next)
    assert ([job.id for job in first.items + second.items], second.next) == (ids[::-1], None)
    with pytest.raises(InputError, match="cursor"):
        store.jobs.page(OWNER, 2, "-1")


def test_an_upload_is_found_by_its_content_and_options(store):
    upload = receive(store, b"a" * 2**20, b"b")
    assert b"".join(store.models.download(OWNER, upload.id)) == b"a" * 2**20 + b"b"
    assert store.models.find(OWNER, upload.sha256, ModelOptions(name="renamed")) == upload
    assert store.models.find(OWNER, upload.sha256, ModelOptions(normalize="mnist")) is None
    assert store.datasets.find(OWNER, upload.sha256, DatasetOptions()) is None


@pytest.mark.parametrize(
    ("settings", "chunks", "error"),
    [
        ({}, [], InputError),
        ({"limits": Limits(upload_bytes=2**20)}, [b"a" * 2**20, b"b"], LimitError),
        ({"reserve_bytes": 2**60}, [b"a"], StorageFullError),
    ],
)
def test_a_refused_upload_leaves_nothing(cluster, store, settings, chunks, error):
    with changed(store, **settings) as strict, pytest.raises(error):
        receive(strict, *chunks)
    assert (files(cluster), store.models.page(OWNER).items) == ([], [])


def test_results_stay_in_redis_while_the_storage_is_full(cluster, store):
    id = finished(cluster, rows=3)
    with changed(store, reserve_bytes=2**60, lease_seconds=0) as full:
        assert upkeep.archive_jobs(full) == 0
    assert (len(cluster.rows(id)), store.gauges()["jobs_unarchived"]) == (3, 1)
    assert upkeep.archive_jobs(store) == 1
    assert (len(cluster.rows(id)), store.gauges()["jobs_unarchived"]) == (3, 0)


def test_nothing_expires_unless_asked_and_never_what_is_in_use(cluster, store):
    finished(cluster)
    used, _ = (store.models.add(OWNER, ModelOptions(), b"weights").id for _ in range(2))
    live = cluster.submit(PredictRequest(model=used, sigma=1, inputs=[[1.0]]))
    with changed(store, keep_jobs_days=1, keep_uploads_days=1) as lenient:
        upkeep.expire(store)
        upkeep.expire(lenient)
    assert [len(part.page(OWNER).items) for part in (store.jobs, store.models)] == [2, 2]
    with changed(store, keep_jobs_days=1e-12, keep_uploads_days=1e-12) as strict:
        upkeep.expire(strict)
    assert [item.id for part in (store.jobs, store.models) for item in part.page(OWNER).items] == [live, used]


def test_keys_are_stored_as_hashes(cluster, store):
    secret = store.keys.add("ci")
    assert (store.keys.owner_of(secret), store.keys.owner_of(secret[:-1]), store.keys.required()) == ("ci", None, True)
    assert not any(secret.encode() in path.read_bytes() for path in cluster.folder.rglob("*") if path.is_file())
    assert store.keys.add("ci", secret) == secret
    for name, same in [("ci", None), ("other", secret)]:
        with pytest.raises(ConflictError):
            store.keys.add(name, same)
    store.keys.revoke("ci")
    assert (store.keys.owner_of(secret), store.keys.list()) == (None, [])


def test_waiters_are_woken_by_the_end_also_after_redis_restarts(cluster, store, monkeypatch):
    monkeypatch.setattr("smoothcert.store.changes.RECHECK_SECONDS", 3600)
    id = cluster.submit(Sleep())

    async def follow(changes):
        """A status may come twice: a job's place is read after it, and so can be gone first."""
        return [status for status, _ in groupby([job.status async for job in changes.follow(OWNER, id)])]

    async def attacked():
        async with Changes(store) as changes:
            assert (await changes.job(OWNER, id, 0.05)).status == "queued"
            waiters = asyncio.gather(follow(changes), *(changes.job(OWNER, id, 3600) for _ in range(100)))
            await asyncio.sleep(0.3)
            await asyncio.to_thread(cluster.kill_redis)
            await asyncio.to_thread(eventually, lambda: store.records.redis.pubsub_numsub(key("changes"))[0][1] == 1)
            await asyncio.to_thread(store.jobs.cancel, OWNER, id)
            return await asyncio.wait_for(waiters, 60)

    statuses, *jobs = asyncio.run(attacked())
    assert (statuses, {job.status for job in jobs}) == (["queued", "canceled"], {"canceled"})


def test_a_store_refuses_another_storage_or_format(cluster, store, tmp_path):
    cluster.submit(Sleep())
    with changed(store, storage_url=f"file://{tmp_path}/typo") as wrong:
        with pytest.raises(SmoothcertError, match="not the one that this Redis was used with"):
            wrong.prepare()
        with pytest.raises(StorageError, match="not there"):
            receive(wrong, b"weights")
        assert wrong.readiness().model_dump() == {"ready": False, "redis": True, "storage": False, "workers": 0}
    store.blobs.write(STAMP, b'{"format": 2}')
    with pytest.raises(SmoothcertError, match="has format 2"):
        store.prepare()


def test_without_redis_the_store_is_not_ready_and_says_so(cluster, store):
    cluster.redis_keeper.stop()
    with changed(store) as hasty:
        assert hasty.readiness().model_dump() == {"ready": False, "redis": False, "storage": True, "workers": 0}
        with pytest.raises(RedisError) as caught:
            hasty.jobs.page(OWNER)
    assert problem_for(caught.value).status == 503


def test_settings_reach_a_child_whole_and_a_bad_one_is_named(store, monkeypatch):
    settings = store.settings.model_copy(update={"limits": Limits(json_depth=3), "storage_options": {"key": "k"}})
    for name, value in settings.environment().items():
        monkeypatch.setenv(name, value)
    assert Settings.load() == settings
    for name, value in [("LIMITS__TASK_SECONDS", "1h"), ("LIMITS__TASK_SECOND", "1"), ("STORAGE_URL", "/data")]:
        with monkeypatch.context() as patch:
            patch.setenv(f"SMOOTHCERT_{name}", value)
            with pytest.raises(SmoothcertError, match=f"SMOOTHCERT_{name}"):
                Settings.load()
