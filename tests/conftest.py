import pytest


@pytest.fixture(scope="session")
def service():
    """A running service with one worker and no keys, which tests share. Use `.url`."""
    from tests.support.service import running_service

    with running_service(threads=1) as running:
        yield running
