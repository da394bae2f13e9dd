"""What every system test gets without asking."""

import fcntl
from pathlib import Path

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "alone: measures rates, so no other test runs beside it")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Tests share a lock on this file, and one that is marked `alone` has it to itself."""
    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH)
        return (yield)


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    """Keeps the tokens of services that tests kill out of the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield
