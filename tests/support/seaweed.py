"""A real S3 server on loopback: SeaweedFS."""

import json
import shutil
import socket
from contextlib import ExitStack, contextmanager

import pytest

from smoothcert.worker.child_process import ChildProcess
from tests.support.service import eventually

BUCKET = "smoothcert"
KEY, SECRET = "tests", "only-for-these-tests"
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def running_s3(folder):
    """The server's process, and the `storage_options` that reach its one bucket."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed: conda install -c conda-forge seaweedfs")
    s3fs = pytest.importorskip("s3fs")
    identity = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = dict(zip(_PORTS, _free_ports(len(_PORTS)), strict=True))
    command = [
        *("weed", "server", "-s3", f"-dir={folder}", f"-s3.config={folder / 's3.json'}", "-s3.port.iceberg=0"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=32"),
        *(f"-{part}.localSocket={folder / part}.sock" for part in ("filer", "s3")),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    options = {"key": KEY, "secret": SECRET, "endpoint_url": f"http://127.0.0.1:{ports['s3.port']}"}

    def listening():
        assert server.exit_code() is None, (folder / "weed.log").read_text()[-3000:]
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0

    with pytest.MonkeyPatch.context() as patch, (folder / "weed.log").open("wb") as log:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        server = ChildProcess(command, orphaned="KILL", output=log)
        try:
            eventually(listening, every=0.1)
            s3fs.S3FileSystem(**options).mkdir(BUCKET)
            yield server, options
        finally:
            server.end()
