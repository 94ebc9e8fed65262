"""The page's questions about a file, in a real browser against a real service."""

import pytest
from playwright.sync_api import expect

import smoothcert
from tests.client.unnamed import SETTINGS, X, Y, assert_certified, write_unnamed
from tests.support.browser import PHONE, chromium, overflow, watched_page

expect.set_options(timeout=90_000)
NAME = '<img src=x onerror="alert(1)">.pth'


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def client(service):
    with smoothcert.Client(service.url) as connected:
        yield connected


def answer(page):
    """Click the first reading, and give the id of the job that it starts."""
    before = page.url
    page.locator(".readings button").first.click()
    page.wait_for_url(lambda url: url != before)
    return page.url.rpartition("/")[2]


@pytest.mark.parametrize("dry_run", [False, True])
def test_one_click_confirms_and_runs_the_same_job(browser, service, client, tmp_path, dry_run):
    model = client.upload_model(write_unnamed(tmp_path / "lenet.pth"), name=NAME)
    stopped = client.submit("certify", model=model, dataset=(X, Y), dry_run=dry_run, **SETTINGS)
    with watched_page(browser, service.url, viewport=PHONE) as page:
        posted = []
        page.on("request", lambda request: request.method == "POST" and posted.append(request))
        page.goto(f"{service.url}/#/jobs/{stopped.id}")
        expect(page.locator(".question h2")).to_contain_text(NAME)
        expect(page.locator(".readings button")).to_have_count(len(client.jobs.get(stopped.id).error.readings))
        assert page.locator("main img").count() == 0
        assert overflow(page) <= 0
        job = client.jobs.wait(answer(page))
        expect(page.locator(".answer")).to_be_visible()
        expect(page.locator(".function")).to_contain_text("lenet")
        assert [request.post_data for request in posted if "/v1/models" in request.url] == [None]

        page.goto(f"{service.url}/#/files")
        expect(page.locator("li", has_text=model.id).locator(".status")).to_have_text("unconfirmed")
        expect(page.locator("li", has_text=job.request["model"]).locator(".status")).to_have_text("ready")
    assert job.request | {"model": model.id} == stopped.request
    if not dry_run:
        assert_certified(list(client.jobs.rows(job.id)))


def test_questions_follow_each_other_and_inline_inputs_are_kept(browser, service, client, tmp_path):
    model = write_unnamed(tmp_path / "score.pth", lone_score=True)
    stopped = client.submit("predict", model=model, inputs=X[:2], sigma=0.01, n=100)
    with watched_page(browser, service.url) as page:
        page.goto(f"{service.url}/#/jobs/{stopped.id}")
        answer(page)
        expect(page.locator(".question")).to_contain_text("threshold is unknown")
        job = client.jobs.wait(answer(page))
    assert (job.result.predictions, job.request["seed"]) == ([1, 0], stopped.request["seed"])


def test_one_of_a_sweeps_models_is_confirmed_alone_and_then_its_dataset(browser, service, client, tmp_path):
    named = client.upload_model(write_unnamed(tmp_path / "a.pth"), architecture="lenet", normalize="none")
    models = [named, write_unnamed(tmp_path / "b.pth")]
    pixels = (255 * X.reshape(4, -1)).astype(int)
    stopped = client.submit("sweep", models=models, dataset=(pixels, Y), sigmas=[0.01, 0.02], n=100)
    with watched_page(browser, service.url) as page:
        page.goto(f"{service.url}/#/jobs/{stopped.id}")
        expect(page.locator(".question h2")).to_contain_text("b.pth")
        answer(page)
        expect(page.locator(".readings button").first).to_contain_text("divide_by=255")
        job = client.jobs.wait(answer(page))
    assert (job.status, job.request["models"][0]) == ("succeeded", named.id)
