"""No request takes a confidence below one half."""

import pytest

from smoothcert import InputError
from smoothcert.jobs.kinds import KINDS
from smoothcert.schemas.faults import parse
from smoothcert.schemas.gate import CompareQuery, GateQuery

FIELDS = {"model": "m", "dataset": "d", "generator": "g", "sigma": 1, "sigmas": [1], "radius": 1, "min_accuracy": 0.5}
JOBS = [kind.request for kind in KINDS.values() if "confidence" in kind.request.model_fields]


def fields_of(schema, confidence):
    return {name: value for name, value in FIELDS.items() if name in schema.model_fields} | {"confidence": confidence}


@pytest.mark.parametrize("schema", [*JOBS, GateQuery, CompareQuery])
def test_a_new_request_is_refused(schema):
    assert parse(schema, fields_of(schema, 0.5)).confidence == 0.5
    for confidence in (0.05, 0.499, 1.0):
        with pytest.raises(InputError, match="confidence"):
            parse(schema, fields_of(schema, confidence))


@pytest.mark.parametrize("schema", JOBS)
def test_a_recorded_request_keeps_its_confidence(schema):
    assert schema.recorded(fields_of(schema, 0.05)).confidence == 0.05
