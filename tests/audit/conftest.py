import json
import shutil

import pytest

from tests.audit.forging import pair, write_records


@pytest.fixture(scope="session")
def made(make_dataset):
    """`made(**flags)` is a dataset that is made once, and that no test may change."""
    folders = {}

    def get(**flags):
        key = repr(sorted(flags.items()))
        if key not in folders:
            folders[key] = make_dataset(**flags)
        return folders[key]

    return get


@pytest.fixture(scope="session")
def sound(made):
    """Three training shards and a validation split."""
    return made(num_shards=3, validation_fraction=0.15)


@pytest.fixture
def copy(sound, tmp_path):
    """A copy of that, to damage."""
    return shutil.copytree(sound, tmp_path / "data")


@pytest.fixture
def ask(cli):
    """`ask(command, ...)` is the command's JSON, with its exit status as "status"."""

    def call(*words, **flags):
        result = cli(*words, "--json", **flags)
        assert result.out, result.err
        return json.loads(result.out) | {"status": result.status}

    return call


@pytest.fixture(scope="session")
def like_alberts(tmp_path_factory):
    """`like_alberts(cls, sep, mask)` is a file of full records at ALBERT's default sizes."""

    def write(cls=2, sep=3, mask=4):
        masks = [(at, mask if at % 100 else 77) for at in range(10, 210, 10)]
        shape = {"length": 512, "slots": 20, "cls": cls, "sep": sep}
        records = [
            pair(range(10 + n, 310 + n), range(20, 229), masks, label=n % 2, **shape)
            for n in range(24)
        ]
        return write_records(tmp_path_factory.mktemp("script") / "part.tfrecord", records)

    return write
