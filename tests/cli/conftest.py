import pytest


@pytest.fixture(params=["here", "service"])
def anywhere(request, monkeypatch):
    """Commands run in this process, and then on a service."""
    if request.param == "service":
        monkeypatch.setenv("SMOOTHCERT_URL", request.getfixturevalue("service").url)
