import httpx2
import pytest

from smoothcert.limits import Limits
from smoothcert.store.facade import Store
from tests.support.halfplane import post_files
from tests.support.service import running_service


@pytest.fixture(scope="session")
def http(service):
    with httpx2.Client(base_url=service.url, timeout=200, trust_env=False) as client:
        yield client


@pytest.fixture(scope="session")
def certified(http):
    """A certify job that has succeeded, as JSON."""
    job = http.post("/v1/jobs", json=post_files(http), headers={"Prefer": "wait=180"}).json()
    assert job["status"] == "succeeded", job
    return job


@pytest.fixture(scope="session")
def guarded():
    """A service with small limits and no worker, so that its jobs stay queued."""
    with running_service(workers=0, limits=Limits(upload_bytes=100_000, json_bytes=10_000, queued_jobs=5)) as running:
        yield running


@pytest.fixture
def as_user(guarded, request):
    """Makes a key on the guarded service, and gives an HTTP client that sends it. None gives one with no key."""

    def connect(name):
        headers = {}
        if name:
            with Store(guarded.settings) as store:
                headers["Authorization"] = f"Bearer {store.keys.add(name)}"
        client = httpx2.Client(base_url=guarded.url, headers=headers, timeout=60, trust_env=False)
        request.addfinalizer(client.close)
        return client

    return connect
