from typing import Literal

from smoothcert.jobs.kind import DATASET_ID, Kind
from smoothcert.schemas.base import FileRef, Id, JobRequest, Result, Row
from smoothcert.schemas.figures import About


class BrightnessRequest(JobRequest):
    """Measure how bright each input is."""

    kind: Literal["brightness"] = "brightness"
    dataset: Id
    """The inputs."""
    gain: float = 1
    """What to multiply by."""

    def file_refs(self):
        return [FileRef("dataset", self.dataset, "dataset")]


class BrightnessRow(Row):
    brightness: About


class BrightnessResult(Result):
    kind: Literal["brightness"] = "brightness"
    brightest: About


KIND = Kind(
    BrightnessRequest,
    BrightnessRow,
    BrightnessResult,
    title="Brightness",
    purpose="The mean of each input",
    first_fields=("dataset", "gain"),
    examples={"Measure brightness": {"dataset": DATASET_ID}},
)
