"""Passing a job to the selected runner, and choosing threads or processes for a local job."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from albert_prep.base.errors import UsageError
from albert_prep.base.observer import Observer
from albert_prep.cache.ledger import TokenKind
from albert_prep.cache.writing.folder import ExistingCache
from albert_prep.cache.writing.tokenizing import CacheJob, RangeTask, range_tasks
from albert_prep.config.settings import Settings
from albert_prep.corpus.formats import format_by_name
from albert_prep.corpus.listing import counts_of
from albert_prep.pipeline.preparation import Prepared, cache_folder
from albert_prep.pipeline.runners import options as runners
from albert_prep.records.special_ids import SpecialIds
from albert_prep.shards.dataset_job import DatasetJob
from albert_prep.stages import Job, loop
from albert_prep.stages.base import Setup
from albert_prep.storage.output_folder import OutputFolder

# Rough rates on one core, in bytes of input a second. Only their order of magnitude matters.
_KERNEL_RATE, _PASS_RATE, _CLEANING_RATE = 100e6, 200e6, 25e6
_PYTHON_RATE, _PARSING_RATE = 6e6, 40e6
# The part of the compiled path's time that is spent in Python, holding the GIL.
_GIL_SHARE = 0.12
# Workers start while the driver imports Beam, so this is only what the job still waits for.
_PROCESS_START_SECONDS = 1.0


def local_mode(
    tasks: Sequence[RangeTask], pass_bytes: int, cores: int, *, tokenizer_releases_gil: bool
) -> str:
    """Return the running mode, threads or processes, that is estimated to be faster.

    Threads start immediately, but the time in which they hold the GIL does not divide among cores.
    """
    compiled, python = pass_bytes / _PASS_RATE, 0.0
    for task in tasks:
        size, cleaning = task.input_range.size, task.source.cleaning
        compiled += size / (_CLEANING_RATE if cleaning.reads_text else _KERNEL_RATE)
        python += _needs_parsing(task) * size / _PARSING_RATE
        python += (
            (not tokenizer_releases_gil or bool(cleaning.filter_function)) * size / _PYTHON_RATE
        )
    if len(tasks) < 2:  # a single range runs in one process in either mode
        compiled, python = pass_bytes / _PASS_RATE, 0.0
    saved_by_processes = (compiled * _GIL_SHARE + python) * (1 - 1 / cores)
    return "multi_processing" if saved_by_processes > _PROCESS_START_SECONDS else "in_memory"


def _needs_parsing(task: RangeTask) -> bool:
    """Guess from the file name and settings whether a range needs parsing. No file is opened."""
    source, parts = task.source, task.input_range.parts
    input_format = format_by_name(source, parts[0].file.path)
    is_parsed = input_format is None or input_format.is_parsed or source.document_separator
    return bool(is_parsed or source.split_sentences) or len(parts) > 256


class Executor:
    """Runs a job on the selected runner.

    The constructor validates the runner's options. Beam is imported only when it is needed.
    """

    may_start_processes = True

    def __init__(
        self, settings: Settings, runner: str | None, arguments: Sequence[str], observer: Observer
    ) -> None:
        self._settings, self._observer = settings, observer
        self._module = runners.runner_module(runner)
        self.is_local = self._module == runners.LOCAL
        self._cores, self._mode = runners.local_cores_and_mode(arguments)
        self._options: Any = None
        if arguments or not self.is_local:
            runners.load_runner(self._module)  # importing the runner declares its options
            self._options = runners.beam_options(arguments)
        self._is_dry_run = bool(arguments) and runners.is_dry_run(self._options)
        if self._is_dry_run and self._module != "dataflow":
            raise UsageError("--dry_run is for Dataflow. To see what a job would make, use plan.")
        if not self.is_local:
            runners.load_runner(self._module).check(settings, self._options)

    def try_dry_run(self) -> bool:
        """Build the graph if a dry run was requested, and return whether it was."""
        if self._is_dry_run:
            runners.load_runner(self._module).dry_run(self._options, self._build_placeholder)
        return self._is_dry_run

    def run(self, prepared: Prepared, existing: ExistingCache, dataset: DatasetJob | None) -> None:
        """Run the job's remaining work and wait for it. The folders must already be claimed."""
        tasks = range_tasks(prepared.cache.folder, prepared.inputs, existing)
        size = sum(file.size for files in prepared.inputs.values() for file in files)
        size = size or sum(source.counts.get("text_bytes", 0) for source in existing.whole)
        cache = CacheJob.of(prepared.cache, existing, prepared.kind)
        cores = self._cores if self.is_local else None
        listed = {source.name: counts_of(files) for source, files in prepared.inputs.items()}
        setup = Setup(
            replace(self._settings, sources=tuple(prepared.inputs)),
            cache,
            dataset,
            tasks,
            existing.is_finished,
            size,
            cores,
            listed,
            self.may_start_processes,
        )
        job = Job.of(setup)
        # With a note, the done markers are for reused ranges, and not from an interrupted run.
        if not existing.note:
            loop.report_resuming(job.stages, self._observer)
        self._start(job, lambda: self._best_mode(prepared, tasks, size if dataset else 0))

    def _start(self, job: Job, best_mode: Callable[[], str]) -> None:
        runner = runners.load_runner(self._module)
        if self.is_local:
            mode = self._mode or best_mode()
            runner.run(job, self._options, mode, self._cores, self._observer)
        else:
            with loop.following_done_markers(job.stages, self._observer):
                runner.run(job, self._options, self._observer)

    def _best_mode(self, prepared: Prepared, tasks: Sequence[RangeTask], pass_size: int) -> str:
        gil_is_free = not (tasks and prepared.cache.spec) or prepared.tokenizer.releases_gil
        written = pass_size * self._settings.recipe.dupe_factor
        return local_mode(tasks, written, self._cores, tokenizer_releases_gil=gil_is_free)

    def _build_placeholder(self, pipeline: Any) -> None:
        """Add the graph of a similar job to `pipeline`, without reading any input."""
        from albert_prep.pipeline import graph

        settings, folder = self._settings, cache_folder(self._settings)
        cache = CacheJob(folder, OutputFolder(folder, "dry-run"), TokenKind(None, None, None), {})
        ids = SpecialIds(0, 0, None, None, None, None, None, None, [])
        dataset = DatasetJob(folder, settings.output, settings.recipe, ids, {}, {})
        setup = Setup(
            settings, cache, dataset if settings.has_dataset else None, [], False, 0, None
        )
        graph.build(pipeline, Job.of(setup))


class ThreadExecutor(Executor):
    """An executor that runs the stages on this process's threads, with no Beam or child process.

    That makes it safe in a notebook, under fork or spawn, and on every rank of a trainer at once.
    """

    may_start_processes = False

    def __init__(self, settings: Settings, threads: int | None, observer: Observer) -> None:
        super().__init__(settings, None, (), observer)
        self._cores = threads or self._cores

    def _start(self, job: Job, best_mode: Callable[[], str]) -> None:
        loop.StageLoop(self._cores, self._observer).run(job.stages)


class Planned(Exception):
    """Raised by `Planner` to exit a launch just before the job would start. It carries the job."""

    def __init__(self, job: Job) -> None:
        self.job = job


class Planner(Executor):
    """An executor that only plans the job, for a caller whose own pipeline runs the stages."""

    def __init__(self, settings: Settings, observer: Observer) -> None:
        super().__init__(settings, None, (), observer)
        self.is_local = False

    def _start(self, job: Job, best_mode: Callable[[], str]) -> None:
        raise Planned(job)
