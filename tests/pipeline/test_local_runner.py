"""The choice of workers, and Beam's flags."""

import os
import threading

import pytest

from albert_prep.cache.writing.tokenizing import RangeTask
from albert_prep.config.sources import Source
from albert_prep.corpus.ranges import plan_ranges
from albert_prep.pipeline import execution
from albert_prep.pipeline.runners import options as runners
from albert_prep.stages.tokenize import Tokenizing
from albert_prep.storage import FileInfo
from tests.commands import SAMPLE
from tests.pipeline import jobs


@pytest.fixture
def chosen(run):
    """The mode and the number of cores that a run with these flags would use."""

    def call(**flags):
        def stop(job, _options, mode, cores, _observer):
            seen.append((mode, cores))
            raise KeyboardInterrupt

        seen = []
        run(130, runner=stop, **flags)
        return seen[0]

    return call


def test_the_default_is_every_core_that_the_process_may_use(chosen, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5}, raising=False)
    assert chosen() == ("in_memory", 1)
    monkeypatch.setattr(runners, "usable_cores", lambda: 6)
    assert chosen() == chosen(direct_num_workers=0) == ("in_memory", 6)


def test_beams_flags_win(chosen):
    flags = {"direct_running_mode": "multi_processing", "direct_num_workers": 5}
    assert chosen(**flags) == ("multi_processing", 5)


@pytest.mark.parametrize(
    ("name", "size", "cores", "mode"),
    [
        ("a.txt", 10e6, 64, "in_memory"),
        ("a.txt", 100e6, 2, "in_memory"),
        ("a.txt", 40e9, 1, "in_memory"),
        ("a.txt", 2e9, 8, "multi_processing"),
        ("a.txt", 40e9, 64, "multi_processing"),
        ("a.jsonl", 10e6, 8, "in_memory"),
        ("a.jsonl", 4e9, 8, "multi_processing"),
        ("a.jsonl", 4e9, 1, "in_memory"),
    ],
)
def test_the_mode_follows_the_size(name, size, cores, mode):
    source = Source((name,))
    ranges = plan_ranges(source, [FileInfo(name, int(size), "")])
    tasks = [RangeTask(source, number, each) for number, each in enumerate(ranges)]
    assert execution.local_mode(tasks, int(size), cores, tokenizer_releases_gil=True) == mode


def test_beam_runs_the_tasks_side_by_side(run, out, clean, monkeypatch):
    together, tokenize = threading.Barrier(3, timeout=jobs.PATIENCE), Tokenizing.run
    monkeypatch.setattr(Tokenizing, "run", lambda *a: (together.wait(), tokenize(*a))[1])
    run(runner="beam", direct_num_workers=3)
    assert jobs.tree(out) == clean


def test_beams_flags_are_found_without_a_look_into_its_parser(run):
    actions = runners._beam_parser()[0]._actions
    flags = {f[2:]: a.nargs != 0 for a in actions for f in a.option_strings if f[1] == "-"}
    assert runners.beam_flags() | {"help": False} == flags
    assert flags["direct_num_workers"] and not flags["no_use_public_ips"]
    assert "multi_processing" in run(2, direct_running_mode="processes")


@pytest.mark.parametrize(("value", "status"), [(True, 2), (False, 0)])
def test_a_local_dry_run_is_refused_and_not_run(cli, tiny_model, tmp_path, value, status):
    job = {"input_file": SAMPLE, "spm_model_file": tiny_model, "output_dir": tmp_path}
    assert cli("run", dry_run=value, **job).status == status
    assert any(tmp_path.iterdir()) != value
