"""What a run shows while it works."""

import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import suppress
from types import SimpleNamespace

import numba
import pytest

from albert_prep.api.reporting import reporting
from albert_prep.cli import progress
from tests.commands import ROOT, command_line
from tests.pipeline.jobs import CHUNKS, SHARDS


def test_a_terminal_gets_a_bar(usual, out):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command = [sys.executable, "-m", "albert_prep.run", *command_line(**usual, output_dir=out)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, cwd=ROOT) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError), open(ours, "rb", 0) as terminal:  # Linux ends it with an error
            while more := terminal.read(4096):
                shown += more
    assert process.returncode == 0
    for stage in ("Tokenizing", "Writing records"):
        assert re.search(rf"\r{stage}: 100%\|.+\| +[\d.]+[kMG]?B/s, 00:00 left", shown.decode())


def test_plain_lines_leave_earlier_runs_out_of_the_rate(capsys, monkeypatch):
    clock = iter([100.0, 105.0, 106.0, 125.0])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    display = progress.Display()
    for done in (0.5, 0.6, 0.62, 1.0):
        display.progress("Tokenizing", done, 1e9)
    display.close(is_done=True)
    assert capsys.readouterr().err.splitlines() == [
        "Tokenizing: 60%, 20.0 MB/s, 20 s left",
        "Tokenizing: 100%, 20.0 MB/s, in 25 s",
    ]


@pytest.mark.parametrize(
    ("name", "stage", "note"),
    [
        (CHUNKS[2], "Tokenizing", "Resuming: 2 of 3 input ranges are tokenized."),
        (SHARDS[1], "Writing records", "Resuming: 2 shard(s) are done."),  # it is written last
    ],
)
def test_a_resumed_run_starts_where_the_last_stopped(run, fail_at, monkeypatch, name, stage, note):
    with fail_at(name):
        run(1, direct_num_workers=1)
    reports = []
    monkeypatch.setattr(progress.Display, "progress", lambda _, *each: reports.append(each))
    assert note in run(runner="beam", direct_num_workers=1)
    done = [fraction for each, fraction, _ in reports if each == stage]
    assert done == sorted(done) and [done[0], done[-1]] == pytest.approx([2 / 3, 1], abs=0.001)


def test_the_compile_notice_is_true(capsys):
    def kernel():
        return 1

    with progress.showing():
        numba.njit(kernel)()  # a caller's own
        assert not capsys.readouterr().err
        kernel.__module__ = "albert_prep.somewhere"
        numba.njit(kernel)()  # one that no folder could keep
    assert "as every job will until NUMBA_CACHE_DIR" in capsys.readouterr().err
    with progress.showing() as display:
        display.on_compile(True)
        display.on_compile(True)
    assert capsys.readouterr().err.count("that no earlier job has needed") == 1


def test_python_callers_get_the_compile_notice(capsys):
    with reporting(shows_progress=True) as reporter:
        reporter.on_compile(True)
    assert "Compiling the kernels" in capsys.readouterr().err
