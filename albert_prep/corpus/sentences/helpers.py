"""Processes that call sentencex for the threads of one task, since it holds the GIL.

`pipeline/runners/processes.py` says why these are no pool from `multiprocessing`.
"""

import os
import pickle
import queue
import subprocess
import sys
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from albert_prep.base.errors import AlbertPrepError
from albert_prep.corpus.sentences.library import piece_sizes

PieceSizes = Callable[[list[bytes], str], "array[int]"]

# Starting a helper takes about as long as splitting this much.
_BYTES_BEFORE_HELPERS = 8 << 20


@contextmanager
def helped() -> Iterator[PieceSizes]:
    """A `piece_sizes` that threads can call at once. All calls must end within the block."""
    idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()
    started: list[subprocess.Popen[bytes]] = []
    seen = 0

    def call(lines: list[bytes], language: str) -> "array[int]":
        nonlocal seen
        if (seen := seen + sum(map(len, lines))) <= _BYTES_BEFORE_HELPERS:
            return piece_sizes(lines, language)
        try:
            helper = idle.get_nowait()
        except queue.Empty:
            started.append(helper := _start())
        sizes = _ask(helper, lines, language)
        idle.put(helper)
        return sizes

    try:
        yield call
    finally:
        for helper in started:
            with suppress(BrokenPipeError), helper:  # which closes its pipes, and waits
                helper.kill()


def _start() -> subprocess.Popen[bytes]:
    """In a session of its own it hears no Ctrl-C. It ends with its input, if we are killed."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        start_new_session=True,
    )


def _ask(helper: subprocess.Popen[bytes], lines: list[bytes], language: str) -> "array[int]":
    assert helper.stdin and helper.stdout
    try:
        helper.stdin.write(pickle.dumps((lines, language)))
        helper.stdin.flush()
        return array("q", pickle.load(helper.stdout))
    except (EOFError, OSError, pickle.UnpicklingError):
        raise AlbertPrepError(
            f"The process {helper.pid}, which split sentences, has ended. If memory ran out, lower "
            "--direct_num_workers. Run the same command to resume."
        ) from None


if __name__ == "__main__":
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        while True:
            sys.stdout.buffer.write(pickle.dumps(piece_sizes(*pickle.load(sys.stdin.buffer))))
            sys.stdout.buffer.flush()
