"""The Beam graph of a local job, which runs on Beam's in-memory FnApiRunner.

Beam's own DirectRunner would first try to download Prism. Beam's worker processes listen on every
network interface, and the run hangs if one of them is killed. So Beam gets a single worker, and
each step of the graph runs a stage's tasks through a `StageLoop`.
"""

import os
import uuid
from dataclasses import dataclass, replace

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, SetupOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from albert_prep.pipeline import graph
from albert_prep.stages import Job
from albert_prep.stages.base import Stage
from albert_prep.stages.loop import StageLoop

# Beam pickles its graph even in memory, so a step looks up its loop and job here by key.
_RUNS: dict[str, tuple[StageLoop, Job]] = {}


def drive(loop: StageLoop, job: Job, options: PipelineOptions) -> None:
    """Run the job's graph. Errors stay in the loop and never reach Beam, which would log them."""
    _RUNS[key := uuid.uuid4().hex] = loop, job
    steps = tuple(_LoopStep(0, 0, s.name, key, index) for index, s in enumerate(job.stages))
    with loop.keeping_first_error():
        _run_graph(replace(job, stages=steps), options)
    del _RUNS[key]
    loop.ended.set()


@dataclass(frozen=True)
class _LoopStep(Stage[None, None, None]):
    """A stand-in in the Beam graph that runs `job.stages[index]` through the `StageLoop`."""

    label: str
    key: str
    index: int

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.label

    def finish(self, results: list[None], before: None) -> None:
        loop, job = _RUNS[self.key]
        loop.run_stage(job.stages[self.index])


def _run_graph(job: Job, options: PipelineOptions) -> None:
    direct = options.view_as(DirectOptions)
    direct.direct_running_mode, direct.direct_num_workers = "in_memory", 1
    options.view_as(SetupOptions).save_main_session = False
    pipeline = beam.Pipeline(FnApiRunner(), options)
    os.rmdir(pipeline.local_tempdir)  # unused, and would be left behind if the process were killed
    graph.build(pipeline, job)
    pipeline.runner.run_pipeline(pipeline, options).wait_until_finish()
