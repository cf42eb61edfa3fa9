"""Running a job's stages on this machine, and following the progress of a remote job."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from albert_prep.base.errors import AlbertPrepError
from albert_prep.base.observer import Observer
from albert_prep.base.parallel import ordered_map
from albert_prep.stages.base import AnyStage, Report

RunTask = Callable[[AnyStage, int, Any, Report], list[Any]]

# A listing costs a request for every thousand done markers, so a long job is polled less often.
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
_SECONDS_FOR_A_LAST_LISTING = 5.0


def run_on_thread(stage: AnyStage, task: int, before: Any, report: Report) -> list[Any]:
    """Run a task on the calling thread."""
    return stage.run(task, before, report)


class _StoppedError(Exception):
    """Raised in a task when it reports progress after the run has failed or was interrupted."""


class StageLoop:
    """A loop that runs stages in order, each with its tasks on a pool of threads.

    The first error stops the other tasks. A stage with one task runs on the calling thread.

    Attributes:
        ended: an event that is set when the run fails. The caller can set it to stop the run.
        error: the first error.
    """

    def __init__(self, cores: int, observer: Observer, run_task: RunTask = run_on_thread) -> None:
        self.ended = threading.Event()
        self.error: BaseException | None = None
        self._cores, self._observer, self._run_task = cores, observer, run_task
        self._before: Any = None

    def run(self, stages: Sequence[AnyStage]) -> None:
        """Run all the stages, and raise the first error."""
        for stage in stages:
            self.run_stage(stage)
        if self.error:
            raise self.error

    def run_stage(self, stage: AnyStage) -> None:
        """Run the next stage, unless the run has ended. An error is stored, not raised."""
        with self.keeping_first_error():
            self._check()
            results = self._run_tasks(stage) if stage.tasks else []
            self._check()
            self._before = stage.finish(results, self._before)

    @contextmanager
    def keeping_first_error(self) -> Iterator[None]:
        """End the run if the block raises an error, and store that error if it is the first."""
        try:
            yield
        except _StoppedError:
            pass
        except BaseException as error:
            if not self.ended.is_set():
                self.error = self.error or error
                self.ended.set()

    def _run_tasks(self, stage: AnyStage) -> list[Any]:
        progress, abandoned = _StageProgress(stage, self._observer), threading.Event()

        def report(fraction: float) -> None:
            self._check()
            if abandoned.is_set():  # the calling thread was interrupted while it waited
                raise _StoppedError
            progress.add(fraction)

        waiting, results = deque(range(stage.tasks)), dict[int, list[Any]]()

        def run_tasks(_: int) -> None:
            """Take the next task until none is left, so that a slow task delays no other."""
            with self.keeping_first_error():
                while (task := _take(waiting)) is not None:
                    self._check()
                    results[task] = self._run_task(stage, task, self._before, report)

        threads = min(self._cores, stage.tasks)
        for _ in ordered_map(run_tasks, range(threads), threads, on_exit=abandoned.set):
            pass
        return [result for task in sorted(results) for result in results[task]]

    def _check(self) -> None:
        if self.ended.is_set():
            raise _StoppedError


def _take(waiting: deque[int]) -> int | None:
    """Remove and return the next task, or None if there is none. This is thread-safe."""
    with suppress(IndexError):
        return waiting.popleft()
    return None


class _StageProgress:
    """The total progress that a stage's tasks have reported.

    The observer first receives the fraction that earlier runs finished, so that it can exclude that
    work from its rates.
    """

    def __init__(self, stage: AnyStage, observer: Observer) -> None:
        self._stage, self._observer, self._lock = stage, observer, threading.Lock()
        self._done_earlier, self._reported = stage.done_fraction(), 0.0
        self.add(0)

    def add(self, fraction: float) -> None:
        with self._lock:
            self._reported += fraction
            done = max(self._reported, self._done_earlier)
            self._observer.progress(self._stage.name, done, self._stage.text_bytes)


def report_resuming(stages: Sequence[AnyStage], observer: Observer) -> None:
    """Send the observer a note on how far earlier runs got, if they finished any work."""
    if note := next(filter(None, (stage.resume_note() for stage in reversed(stages))), None):
        observer.note(f"Resuming: {note}.")


@contextmanager
def following_done_markers(stages: Sequence[AnyStage], observer: Observer) -> Iterator[None]:
    """Report the progress of a job that runs elsewhere, for as long as the block runs."""
    ended = threading.Event()

    def follow() -> None:
        pause, remaining = _FIRST_PAUSE, list(stages)
        while not ended.wait(pause):
            with suppress(AlbertPrepError):  # a failure to read progress must not stop the job
                for index, stage in reversed(list(enumerate(remaining))):
                    if done := stage.done_fraction():
                        observer.progress(stage.name, done, stage.text_bytes)
                        del remaining[:index]
                        break
            pause = min(pause * 1.2, _LONGEST_PAUSE)

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield
    finally:
        ended.set()
        follower.join(_SECONDS_FOR_A_LAST_LISTING)
