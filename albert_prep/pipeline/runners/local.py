"""Runs a job on this machine (--runner=DirectRunner), on threads or in worker processes.

This module does not import Beam, so that the workers can start while the driver imports it.
"""

import functools
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from albert_prep.base.errors import unwrap_error, wrap_system_error
from albert_prep.base.observer import Observer
from albert_prep.base.processes import ProcessPool, Send
from albert_prep.pipeline.runners import compiling
from albert_prep.pipeline.runners.options import beam_options, load_runner
from albert_prep.stages import Job
from albert_prep.stages.base import AnyStage, Report
from albert_prep.stages.loop import RunTask, StageLoop, run_on_thread

# How long to wait for tasks in this process to stop. After Ctrl-C the wait is short, because their
# partial files may be left behind. After a failure, tasks must end before folders are cleaned up.
_SECONDS_AFTER_INTERRUPT, _SECONDS_AFTER_FAILURE = 2.0, 60.0


def run(job: Job, options: Any, mode: str, cores: int, observer: Observer) -> None:
    """Run the graph on another thread, so that this thread can react to failures and Ctrl-C.

    `options` is Beam's `PipelineOptions`, or None for the defaults.
    """
    timeout, graph_thread = _SECONDS_AFTER_FAILURE, None
    try:
        with _task_runner(job, mode, cores, observer) as run_task:
            drive, loop = load_runner("local_graph").drive, StageLoop(cores, observer, run_task)
            arguments = loop, job, options or beam_options([])
            graph_thread = threading.Thread(target=drive, args=arguments, daemon=True)
            try:
                graph_thread.start()
                loop.ended.wait()
            finally:
                loop.ended.set()
    except KeyboardInterrupt:
        timeout = _SECONDS_AFTER_INTERRUPT
        raise
    finally:
        if graph_thread and graph_thread.is_alive():
            graph_thread.join(timeout)
    if isinstance(loop.error, MemoryError | OSError):
        raise wrap_system_error(loop.error) from loop.error
    if loop.error:
        raise unwrap_error(loop.error) or loop.error


@contextmanager
def _task_runner(job: Job, mode: str, cores: int, observer: Observer) -> Iterator[RunTask]:
    """Yield the function that runs one task, on its thread or in a worker process."""
    if mode != "multi_processing":
        yield run_on_thread
        return
    with tempfile.TemporaryFile() as lock, ProcessPool([lock.fileno()]) as pool:
        if first := next((stage for stage in job.stages if stage.tasks), None):
            warm_up = functools.partial(_warm_up, first)
            workers = min(cores, max(stage.tasks for stage in job.stages))
            pool.start(workers, functools.partial(compiling.in_worker, warm_up, lock.fileno()))

        def run_in_process(stage: AnyStage, task: int, before: Any, report: Report) -> list[Any]:
            def on_event(event: float | compiling.Compiling) -> None:
                if isinstance(event, compiling.Compiling):
                    observer.on_compile(event.is_kept)
                else:
                    report(event)

            work = functools.partial(stage.run, task, before)
            return pool.call(functools.partial(compiling.in_worker, work, lock.fileno()), on_event)

        yield run_in_process


def _warm_up(stage: AnyStage, _: Send) -> None:
    stage.warm_up()
