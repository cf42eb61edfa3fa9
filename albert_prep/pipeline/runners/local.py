"""--runner=DirectRunner: Beam's in-memory FnApiRunner, whose tasks hand their work to a pool.

Beam's own DirectRunner would first try to download Prism. Its own worker processes listen on every
interface, and one that is killed hangs the run. So Beam gets the usual graph and one worker, and
each stage in that graph is a `_Pooled` one.
"""

import os
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, SetupOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from albert_prep.pipeline import transforms
from albert_prep.pipeline.failures import explain, of_machine
from albert_prep.pipeline.job import Job
from albert_prep.pipeline.observer import Observer
from albert_prep.pipeline.progress import StageProgress
from albert_prep.pipeline.runners.processes import WorkerProcesses
from albert_prep.pipeline.stages.base import Report, Stage

# How long tasks in this process get to notice a stop. After Ctrl-C their partial files may stay;
# after a failure they must be quiet before the folders are tidied.
_SECONDS_AFTER_INTERRUPT, _SECONDS_AFTER_FAILURE = 2.0, 60.0

RunTask = Callable[[Stage, int, Any, Report], list[Any]]

# Beam pickles its graph even in memory, so a `_Pooled` stage finds its run by a key.
_RUNS: dict[str, "_Run"] = {}


def run(job: Job, options: PipelineOptions, mode: str, cores: int, observer: Observer) -> None:
    """Runs the graph on another thread, while this one stays free to hear failures and Ctrl-C."""
    processes, patience = WorkerProcesses(observer), _SECONDS_AFTER_FAILURE
    run_task = processes.run_task if mode == "multi_processing" else _run_here
    state = _Run(job, run_task, cores, observer)
    driver = threading.Thread(target=state.drive, args=(options,), daemon=True)
    try:
        driver.start()
        state.ended.wait()
    except KeyboardInterrupt:
        patience = _SECONDS_AFTER_INTERRUPT
        raise
    finally:
        state.ended.set()
        processes.end()
        if driver.is_alive():
            driver.join(patience)
    if isinstance(state.error, MemoryError | OSError):
        raise of_machine(state.error) from state.error
    if state.error:
        raise explain(state.error) or state.error


def _run_here(stage: Stage, task: int, before: Any, report: Report) -> list[Any]:
    return stage.run(task, before, report)


class _Stopped(Exception):
    """Raised in a task, as it reports progress, once the run has failed or was interrupted."""


class _Run:
    """One run's pool. The first error ends the run, and never reaches Beam, which would log it."""

    def __init__(self, job: Job, run_task: RunTask, cores: int, observer: Observer) -> None:
        self.ended = threading.Event()
        self.error: BaseException | None = None
        self._job, self._run_task, self._observer = job, run_task, observer
        self._pool = ThreadPoolExecutor(cores, thread_name_prefix="albert_prep")
        self._progress: dict[int, StageProgress] = {}
        self._started: dict[int, Future[list[Any]]] = {}
        self._before: Any = None

    def drive(self, options: PipelineOptions) -> None:
        """Runs the graph to its end, which comes soon once the run has ended."""
        _RUNS[key := uuid.uuid4().hex] = self
        stages = enumerate(self._job.stages)
        pooled = tuple(_Pooled(s.tasks, s.text_bytes, s.name, key, place) for place, s in stages)
        with self._keeping_error():
            _run_graph(replace(self._job, stages=pooled), options)
        self.ended.set()
        self._pool.shutdown()
        del _RUNS[key]

    def start(self, place: int, task: int) -> None:
        """Hands a task to the pool."""
        with self._keeping_error():
            self._check()
            if place not in self._progress:
                self._progress[place] = StageProgress(self._job.stages[place], self._observer)
            self._started[task] = self._pool.submit(self._work, place, task)

    def finish(self, place: int, tasks: list[int]) -> None:
        """Waits for a stage's tasks, and finishes it."""
        with self._keeping_error():
            self._check()
            results = [each for task in tasks for each in self._started.pop(task).result()]
            self._check()
            self._before = self._job.stages[place].finish(results, self._before)

    def _work(self, place: int, task: int) -> list[Any]:
        def report(fraction: float) -> None:
            self._check()
            self._progress[place].add(fraction)

        with self._keeping_error():
            self._check()
            return self._run_task(self._job.stages[place], task, self._before, report)
        return []

    def _check(self) -> None:
        if self.ended.is_set():
            raise _Stopped

    @contextmanager
    def _keeping_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if not self.ended.is_set():
                self.error = self.error or error
                self.ended.set()


@dataclass(frozen=True)
class _Pooled(Stage):
    """Stands in the graph for the stage at `place` in a run."""

    spreads_itself = True

    label: str
    key: str
    place: int

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.label

    def run(self, task: int, before: None, report: Report) -> list[int]:
        _RUNS[self.key].start(self.place, task)
        return [task]

    def finish(self, results: list[int], before: None) -> None:
        _RUNS[self.key].finish(self.place, results)


def _run_graph(job: Job, options: PipelineOptions) -> None:
    direct = options.view_as(DirectOptions)
    direct.direct_running_mode, direct.direct_num_workers = "in_memory", 1
    options.view_as(SetupOptions).save_main_session = False
    pipeline = beam.Pipeline(FnApiRunner(), options)
    os.rmdir(pipeline.local_tempdir)  # our graph never uses it, and a kill would leave it
    transforms.build(pipeline, job)
    pipeline.runner.run_pipeline(pipeline, options).wait_until_finish()
