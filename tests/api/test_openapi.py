"""The OpenAPI document tells the truth. SMOOTHCERT_FUZZ_EXAMPLES=300 makes the Schemathesis test a long one."""

import io
import os
import re
import subprocess
import sys
from importlib import import_module

import httpx2
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from smoothcert.app.routes.jobs import JOB_EXAMPLES
from smoothcert.jobs.certify.schema import CertifyRow
from smoothcert.jobs.kinds import KINDS
from tests.support.halfplane import assert_certified, data_bytes, model_bytes

EXAMPLES = int(os.environ.get("SMOOTHCERT_FUZZ_EXAMPLES", 4))
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


def test_schemathesis_finds_no_500_and_no_answer_outside_the_schema(service, http, certified):
    schema = schemathesis.openapi.from_dict(http.get("/openapi.json").json())
    known = {"models": certified["request"]["model"], "datasets": certified["request"]["dataset"]}
    known["jobs"] = certified["id"]
    succeeded = set()

    def fuzz(operation):
        modes = [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]

        @settings(
            max_examples=EXAMPLES * (5 if operation.label == "POST /v1/jobs" else 1),
            deadline=None,
            derandomize=True,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(st.one_of(modes), st.booleans())
        def call(case, invented):
            # A made-up id ends at a 404 or a 422, so half of the calls get real ones.
            if not invented and "{id}" in operation.path and operation.method.upper() != "DELETE":
                case.path_parameters["id"] = known[operation.path.split("/")[2]]
            if not invented and isinstance(case.body, dict):
                case.body |= {name: known[f"{name}s"] for name in ("model", "dataset") if case.body.get(name)}
            answer = case.call(base_url=service.url, timeout=120)
            if answer.status_code == 202:
                http.post(f"/v1/jobs/{answer.json()['id']}/cancel").raise_for_status()
            case.validate_response(answer, checks=CHECKS)
            if answer.status_code < 300:
                succeeded.add(operation.label)

        call()

    for operation in schema.get_all_operations():
        fuzz(operation.ok())
    assert {"GET /v1/jobs/{id}", "GET /v1/jobs/{id}/rows", "GET /v1/jobs/{id}/events"} <= succeeded


def test_a_generated_client_uploads_certifies_and_reads_rows(service, http, tmp_path, monkeypatch):
    (tmp_path / "openapi.json").write_bytes(http.get("/openapi.json").content)
    (tmp_path / "config.json").write_text('{"post_hooks": []}')
    options = "generate --path openapi.json --config config.json --meta none --output-path generated --fail-on-warning"
    made = subprocess.run(
        [sys.executable, "-m", "openapi_python_client", *options.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert made.returncode == 0, made.stdout + made.stderr
    monkeypatch.syspath_prepend(tmp_path)
    models, file = import_module("generated.models"), import_module("generated.types").File

    with import_module("generated").Client(service.url, httpx_args={"trust_env": False}) as client:

        def call(name, /, *path, **arguments):
            return import_module(f"generated.api.{name}").sync(*path, client=client, **arguments)

        model = call("models.upload_model", body=file(io.BytesIO(model_bytes())), name="generated")
        dataset = call("datasets.upload_dataset", body=file(io.BytesIO(data_bytes())))
        request = models.CertifyRequest(kind="certify", model=model.id, dataset=dataset.id, sigma=0.25, n=2000, seed=1)
        request.stopping = models.CertifyRequestStopping.FIXED
        job = call("jobs.get_job", call("jobs.submit_job", body=request).id, prefer="wait=180")
        rows = call("jobs.list_rows", job.id).items
        missing = call("jobs.get_job", "job_0")

    assert (type(job.result).__name__, job.result.abstained) == ("CertifyResult", 1)
    assert {type(row).__name__ for row in rows} == {CertifyRow.__name__}
    assert_certified(rows)
    assert (type(missing).__name__, missing.status) == ("Problem", 404)


def test_every_kind_has_an_example_that_passes_its_checks():
    requests = [example["value"] for example in JOB_EXAMPLES.values()]
    assert {request["kind"] for request in requests} == set(KINDS)
    for request in requests:
        KINDS[request["kind"]].request.model_validate(request).check()


def test_the_document_explains_fields_and_parameters(http):
    document = http.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    assert "standard deviation" in schemas["CertifyRequest"]["properties"]["sigma"]["description"]
    assert "lower confidence bound" in schemas["SweepRow"]["properties"]["p_lower"]["description"]
    parameters = {one["name"]: one for one in document["paths"]["/v1/models"]["post"]["parameters"]}
    assert "normaliser" in parameters["normalize"]["description"]


def test_the_docs_page_loads_everything_from_the_service(as_user):
    as_user("reader")
    http = as_user(None)
    page = http.get("/docs").text
    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page)
    assert len(links) >= 4
    assert all(link.startswith("/") and http.get(link).status_code == 200 for link in links)
    assert '"validatorUrl": null' in page


def test_nested_fields_keep_their_descriptions(service):
    schemas = httpx2.get(f"{service.url}/openapi.json").json()["components"]["schemas"]
    assert schemas["Select"]["properties"]["start"]["description"] == "The first input."
