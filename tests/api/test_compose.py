"""No image is built here. The file is checked by Compose itself, and the entrypoint runs against a real Redis."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from smoothcert.store.facade import Store

ROOT = Path(__file__).parents[2]


def test_compose_publishes_only_the_api_on_loopback():
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not on the PATH")
    command = ["docker-compose", "--profile", "gpu", "config", "--format", "json"]
    services = json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)["services"]
    published = [(name, port["host_ip"]) for name in services for port in services[name].get("ports", [])]
    assert published == [("api", "127.0.0.1")]
    assert {name for name in services if "healthcheck" not in services[name]} == {"secrets"}
    assert {name for name in services if any(v["source"] == "api-key" for v in services[name]["volumes"])} == {"api"}


def test_the_entrypoint_makes_its_password_and_its_key_once(guarded, tmp_path):
    for folder in ("redis", "api"):
        (tmp_path / folder).mkdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | guarded.settings.environment() | {"SECRETS_DIR": str(tmp_path), "PATH": path}

    def entrypoint(*words):
        return subprocess.run(["sh", ROOT / "docker/entrypoint.sh", *words], env=environment, check=False).returncode

    assert entrypoint("secrets") == entrypoint("api", "--help") == 0
    password, key = (tmp_path / "redis/password").read_text(), tmp_path / "api/key"
    assert len(password) > 40
    assert key.stat().st_mode & 0o077 == 0
    with Store(guarded.settings) as store:
        assert store.keys.owner_of(key.read_text().strip()) == "default"
        store.keys.revoke("default")
        assert entrypoint("secrets") == entrypoint("api", "--help") == 0
        assert store.keys.owner_of(key.read_text().strip()) is None
    assert (tmp_path / "redis/redis.conf").read_text() == f"requirepass {password}"
    assert entrypoint("worker-health") == 1
