"""Fixtures that the storage tests and the runner tests share."""

from contextlib import ExitStack

import pytest

from tests.remote import servers


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    servers.go_offline()
    for name, value in servers.offline_variables().items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def stand_ins():
    """`stand_ins("gs")` is the relay to that stand-in, started on first use."""
    started = {}
    with ExitStack() as stack:

        def start(scheme):
            if scheme not in started:
                started[scheme] = stack.enter_context(servers.stand_in(scheme))
            return started[scheme]

        yield start


@pytest.fixture
def connect(offline, stand_ins, monkeypatch):
    """`connect("gs")` points this process and its children at the stand-in, and is its relay."""

    def point(scheme):
        relay = stand_ins(scheme)
        relay.meddle, relay.log = None, []
        for name, value in relay.variables.items():
            monkeypatch.setenv(name, value)
        return relay

    return point


@pytest.fixture(params=["gs", "s3"])
def relay(request, connect):
    return connect(request.param)
