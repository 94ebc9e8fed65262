"""`smoothcert datasets`."""

from smoothcert.cli.stored import upload_group
from smoothcert.schemas.uploads import DatasetOptions

command = upload_group(
    "datasets", "Upload, confirm, list and delete datasets.", DatasetOptions, ("count", "shape", "classes")
)
