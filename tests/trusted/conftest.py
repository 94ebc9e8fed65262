import sys

import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SMOOTHCERT_URL", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
