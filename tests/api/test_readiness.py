import pytest
from starlette.testclient import TestClient

from smoothcert.app.main import create_app
from smoothcert.store.facade import Store


@pytest.fixture
def api_with(guarded, request):
    def start(**settings):
        store = Store(guarded.settings.model_copy(update=settings))
        request.addfinalizer(store.close)
        return TestClient(create_app(store), base_url="http://127.0.0.1")

    return start


def test_without_redis_the_api_is_alive_and_not_ready(api_with, tmp_path):
    with api_with(redis_url=f"unix://{tmp_path}/absent") as http:
        assert http.get("/healthz").status_code == 200
        assert (http.get("/readyz").status_code, http.get("/readyz").json()["redis"]) == (503, False)
        answer = http.get("/v1/jobs")
    assert (answer.status_code, answer.headers["Retry-After"]) == (503, "1")
    assert str(tmp_path) not in answer.text


def test_with_the_wrong_storage_nothing_is_accepted(api_with, as_user, tmp_path):
    owner = as_user("moved")
    owner.post("/v1/models", content=b"abc").raise_for_status()
    with api_with(storage_url=f"file://{tmp_path}") as http:
        assert (http.get("/readyz").status_code, http.get("/readyz").json()["storage"]) == (503, False)
        answer = http.post("/v1/models", content=b"abc", headers={"Authorization": owner.headers["Authorization"]})
    assert answer.status_code == 503
    assert "SMOOTHCERT_STORAGE_URL" in answer.json()["detail"]
    assert not list(tmp_path.iterdir())


def test_a_bug_is_a_problem_that_tells_nothing_of_the_code(api_with, as_user, monkeypatch, caplog):
    key = as_user("unlucky").headers["Authorization"]
    monkeypatch.setattr(Store, "workers", lambda self: {}["secret"])
    with api_with() as http:
        answer = http.get("/v1/workers", headers={"Authorization": key})
    assert (answer.status_code, answer.json()["type"]) == (500, "urn:smoothcert:internal")
    assert "secret" not in answer.text
    assert answer.headers["X-Request-Id"] in answer.json()["detail"]
    assert "KeyError" in caplog.text
