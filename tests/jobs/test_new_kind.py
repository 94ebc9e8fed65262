"""A job kind is one folder and one line. This adds both to a copy of the package, and uses the kind as a user would."""

import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import numpy as np
from playwright.sync_api import expect

import smoothcert
from tests.support.browser import chromium, watched_page
from tests.support.service import running_service


def test_a_new_kind_gets_its_route_command_form_and_report(tmp_path, monkeypatch):
    package = shutil.copytree(Path(smoothcert.__file__).parent, tmp_path / "source" / "smoothcert")
    shutil.copytree(Path(__file__).with_name("brightness"), package / "jobs" / "brightness")
    kinds = package / "jobs" / "kinds.py"
    kinds.write_text(kinds.read_text().replace('    "train",\n', '    "train",\n    "brightness",\n'))
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    monkeypatch.chdir(tmp_path)
    np.savez("x.npz", x=[[1.0, 2.0], [3.0, 5.0]])

    def command(words):
        return subprocess.check_output([sys.executable, "-m", "smoothcert.cli.main", *words.split()], text=True)

    assert "brightest  8\n" in command("brightness x.npz --gain 2 --save saved.json")
    command("report saved.json --output report.html")
    assert "a mean of 8." in Path("report.html").read_text()

    with running_service(threads=1) as service, httpx2.Client(base_url=service.url, timeout=90) as http:
        dataset = http.post("/v1/datasets", content=Path("x.npz").read_bytes()).json()["id"]
        request = {"kind": "brightness", "dataset": dataset}
        job = http.post("/v1/jobs", json=request, headers={"Prefer": "wait=60"}).json()
        assert job["result"]["brightest"] == 4
        assert [row["brightness"] for row in http.get(f"/v1/jobs/{job['id']}/rows").json()["items"]] == [1.5, 4]
        assert "Measure brightness" in http.get("/openapi.json").text

        with chromium() as browser, watched_page(browser, service.url) as page:
            page.goto(f"{service.url}/#/new/certify")
            page.get_by_role("link", name="The mean of each input").click()
            page.get_by_label("Gain").fill("10")
            page.get_by_role("button", name="Start").click()
            expect(page.get_by_text("a mean of 40.")).to_be_visible(timeout=90_000)
