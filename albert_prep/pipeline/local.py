"""--runner=DirectRunner: Beam's FnApiRunner on this machine, in threads or in processes.

Beam's own DirectRunner would first try to download Prism, which also ignores the worker count.
"""

import logging
import queue
import threading
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, SetupOptions
from apache_beam.portability.api import beam_provision_api_pb2
from apache_beam.runners.portability.fn_api_runner import fn_runner
from apache_beam.runners.portability.portable_runner import JobServiceHandle

from albert_prep.pipeline import channel, graph
from albert_prep.pipeline.failures import explain
from albert_prep.pipeline.job import Job
from albert_prep.pipeline.local_workers import our_workers
from albert_prep.pipeline.progress import Progress

_ENDED = "ended"
# How long tasks in this process get to notice a stop and remove their partial files.
_GRACE_SECONDS = 2.0


class _Stopped(Exception):
    """Raised in a task, as it reports progress, once the run has failed or was interrupted."""


def run(job: Job, options: PipelineOptions, mode: str, progress: Progress) -> None:
    """Runs the graph on another thread, while this one stays free to hear failures and Ctrl-C."""
    direct = options.view_as(DirectOptions)
    direct.direct_running_mode = mode
    direct.direct_num_workers = max(len(job.pages), job.writing_slots, 1)
    options.view_as(SetupOptions).save_main_session = False
    logging.getLogger("apache_beam").setLevel(logging.CRITICAL)
    events: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
    stop = threading.Event()

    def hear_task(event: str, value: float | str) -> None:
        events.put((event, value))
        if stop.is_set() and event != channel.FAILED:
            raise _Stopped

    def drive() -> None:
        try:
            _run_graph(job, options)
            events.put((_ENDED, None))
        except BaseException as error:
            events.put((_ENDED, error))

    driver = threading.Thread(target=drive, name="beam", daemon=True)
    channel.connect(hear_task)
    try:
        with our_workers(lambda event, value: events.put((event, value))):
            driver.start()
            _follow(events, progress)
    finally:
        stop.set()
        if mode != "multi_processing":  # there, Beam waits for ever for the workers that we ended
            driver.join(_GRACE_SECONDS)
        if not driver.is_alive():
            channel.connect(None)


def _run_graph(job: Job, options: PipelineOptions) -> None:
    # Without this, worker processes get no options.
    encoded = JobServiceHandle.encode_pipeline_options(options.get_all_options(drop_default=True))
    provision = beam_provision_api_pb2.ProvisionInfo(pipeline_options=encoded)
    runner = fn_runner.FnApiRunner(provision_info=fn_runner.ExtendedProvisionInfo(provision))
    pipeline = beam.Pipeline(runner, options)
    graph.build(pipeline, job)
    pipeline.run().wait_until_finish()


def _follow(events: queue.SimpleQueue[tuple[str, Any]], progress: Progress) -> None:
    while True:
        event, value = events.get()
        if event == channel.TOKENIZED:
            progress.add_tokenized(value)
        elif event == channel.WRITTEN:
            progress.add_written(value)
        elif value is None:
            return
        else:
            raise explain(value) or value
