from tests.remote.fixtures import connect, offline, relay, stand_ins  # noqa: F401
