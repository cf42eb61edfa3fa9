import pytest

from albert_prep.storage import service, streams
from tests.remote.fixtures import connect, offline, relay, stand_ins  # noqa: F401


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(service, "PAUSES", (0.0,) * len(service.PAUSES))
    monkeypatch.setattr(streams, "PART", 5 << 20)  # the least that S3 takes


@pytest.fixture
def path(relay):  # noqa: F811
    return relay.new_bucket() + "/d/f"
