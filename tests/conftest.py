"""Fixtures that every part of the suite shares."""

import os
from pathlib import Path

import pytest

from runtime.cli.demo import write_demo
from runtime.utils.log import configure_logging

configure_logging()  # As a command does, so that tests find the messages on stderr.


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    """Give each test an empty engine cache, away from the user's own."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session", autouse=True)
def _private_cache_for_wider_fixtures(tmp_path_factory):
    """Fixtures of a module or of the session are created before ``private_cache``."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The directory of real footage, with ``train/``, ``val/`` and ``published/``."""
    directory = os.environ.get("TRACKER_TEST_DATA")
    if not directory:
        pytest.skip("TRACKER_TEST_DATA names no directory of real footage")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def pair_directory(tmp_path_factory):
    """A pair directory of 24 synthetic 320x240 frames. It is shared: copy it before changing it."""
    directory = tmp_path_factory.mktemp("pairs") / "pair"
    write_demo(directory, frames=24, size=(320, 240))
    return directory
