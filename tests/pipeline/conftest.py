import errno
import itertools
import os
import re
from contextlib import contextmanager
from unittest import mock

import pytest

from albert_prep.corpus import ranges
from albert_prep.pipeline.runners import local
from tests.commands import run_in_turn, succeed
from tests.pipeline import jobs


@pytest.fixture(autouse=True)
def small_ranges(monkeypatch):
    monkeypatch.setattr(ranges, "_SMALLEST", jobs.RANGE_BYTES)


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    """A corpus that no test may change."""
    return jobs.write_text(tmp_path_factory.mktemp("text") / "text.txt")


@pytest.fixture(scope="session")
def usual(text, tiny_model):
    """The flags of the small job, but for its output."""
    sizes = {"max_seq_length": 64, "max_predictions_per_seq": 10, "dupe_factor": 2}
    return {"input_file": text, "spm_model_file": tiny_model, "num_shards": 3, **sizes}


@pytest.fixture(scope="session")
def clean(usual, tmp_path_factory):
    """What the small job leaves in its --output_dir when nothing goes wrong."""
    folder = tmp_path_factory.mktemp("clean")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranges, "_SMALLEST", jobs.RANGE_BYTES)
        succeed("run", **usual, output_dir=folder, direct_num_workers=1)
    made = jobs.tree(folder)
    assert made.keys() >= {*jobs.SHARDS, *(f"cache/{name}" for name in jobs.CHUNKS)}
    return made


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def finished(out, clean):
    """`out`, holding a copy of the finished small job."""
    for name, data in clean.items():
        if data is not None:
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (out / name).write_bytes(data)
    return out


@pytest.fixture
def run(cli, usual, out):
    """`run(status, **changes)` runs the small job into `out`, and returns all that it said.

    `runner` is "beam", or a function that stands in for it.
    """

    def call(status=0, command="run", runner=run_in_turn, **changes):
        flags = jobs.flags_for(command, usual) | {
            "output_dir": None if "output_file" in changes else out
        }
        flags |= changes
        with mock.patch.object(local, "run", local.run if runner == "beam" else runner):
            result = cli(command, with_beam=True, **flags)
        assert result.status == status and "Traceback" not in result.err, result.err
        return result.out + result.err

    return call


@pytest.fixture
def three_files(out):
    """An --output_file that gets the same bytes as the small job's shards."""
    return ",".join(str(out / name) for name in jobs.SHARDS)


@pytest.fixture
def watch(usual, out, tmp_path):
    """`watch(**changes)` starts the small job as a `jobs.Watched` process."""
    started, numbers = [], itertools.count()

    def start(command="run", **changes):
        flags = jobs.flags_for(command, usual) | {
            "output_dir": None if "output_file" in changes else out
        }
        flags |= changes
        started.append(jobs.Watched(tmp_path / f"watch-{next(numbers)}", command, **flags))
        return started[-1]

    yield start
    for each in started:
        each.go()
        each.process.kill()
        each.process.wait()


@pytest.fixture
def on_publish(tmp_path):
    """`with on_publish(pattern, action)` acts just before a matching path gets its file."""

    @contextmanager
    def during(pattern, action):
        replace = os.replace

        def watched(source, target):
            if re.search(pattern, str(target).removeprefix(str(tmp_path))):
                action()
            replace(source, target)

        with mock.patch.object(os, "replace", watched):
            yield

    return during


@pytest.fixture
def fail_at(on_publish):
    """`with fail_at(pattern)` has the disk full for matching paths."""

    def no_room():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    return lambda pattern: on_publish(pattern, no_room)
