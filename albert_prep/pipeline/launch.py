"""A job from its settings to its outcome: prepare, lock, check, claim, run and clean up."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

from albert_prep import storage
from albert_prep.audit.plan import QUICK, make_plan
from albert_prep.cache import folder as cache_folders
from albert_prep.cache.building import CacheJob, SplitTask, kind_of, split_tasks
from albert_prep.cache.ledger import Ledger, TokenKind, read_ledger
from albert_prep.config import Settings
from albert_prep.errors import AlbertPrepError
from albert_prep.pipeline import runners, sizing
from albert_prep.pipeline.job import MOST_SLOTS, Job, deal, write_plan
from albert_prep.pipeline.observer import Observer
from albert_prep.pipeline.preparation import Prepared, cache_folder, prepare
from albert_prep.pipeline.progress import Progress
from albert_prep.records import dataset_folder
from albert_prep.records.dataset_job import DatasetJob, work_folder
from albert_prep.records.manifest import Manifest, SpecialIds, read_manifest
from albert_prep.tokenizer.training_cache import note_trained
from albert_prep.workspace import Workspace, folder_lock


@dataclass(frozen=True)
class Outcome:
    """What there is now. A remote job with --output_file leaves neither index to report from."""

    manifest: Manifest | None = None
    ledger: Ledger | None = None
    was_finished: bool = False
    was_dry_run: bool = False


def launch(
    settings: Settings,
    runner: str | None = None,
    beam_arguments: Sequence[str] = (),
    observer: Observer | None = None,
    *,
    force: bool = False,
) -> Outcome:
    """Runs a job to its end. `force` goes on past hopeless findings."""
    return _Launch(settings, runner, beam_arguments, observer or Observer(), force).run()


class _Launch:
    def __init__(
        self,
        settings: Settings,
        runner: str | None,
        beam_arguments: Sequence[str],
        observer: Observer,
        force: bool,
    ) -> None:
        self._settings, self._observer, self._force = settings, observer, force
        self._module, self._arguments = runners.runner_module(runner), beam_arguments
        self._is_local = self._module == runners.LOCAL
        self._cores, self._mode = runners.local_choices(beam_arguments)
        self._options: Any = None

    def run(self) -> Outcome:
        if not self._is_local:
            runner = runners.load_runner(self._module)
            self._options = runners.beam_options(self._arguments)
            runner.check(self._settings, self._options)
            if hasattr(runner, "is_dry_run") and runner.is_dry_run(self._options):
                runner.dry_run(self._options, self._build_placeholder)
                return Outcome(was_dry_run=True)
        elif self._arguments:
            runners.load_runner(self._module)
            self._options = runners.beam_options(self._arguments)
        prepared = prepare(self._settings, self._observer.note)
        with ExitStack() as locks:
            if prepared.dataset:
                return self._make_dataset(prepared, prepared.dataset, locks)
            return self._make_cache(prepared, locks)

    def _make_cache(self, prepared: Prepared, locks: ExitStack) -> Outcome:
        found = self._open_cache(prepared, locks)
        if not found.is_finished:
            self._execute(prepared, found, None)
        return Outcome(ledger=read_ledger(prepared.cache.folder), was_finished=found.is_finished)

    def _make_dataset(self, prepared: Prepared, dataset: DatasetJob, locks: ExitStack) -> Outcome:
        folder = dataset.output.output_dir
        locks.callback(_remove_if_empty, folder or work_folder(dataset.output))
        locks.enter_context(folder_lock(folder or work_folder(dataset.output), self._note)).take()
        if folder and (manifest := dataset_folder.finished_manifest(dataset)):
            dataset = replace(dataset, only=dataset_folder.lost_shards(folder, manifest))
            if not dataset.only:
                prepared.tokenizer.spec.keep_in(folder, dataset.workspace.scratch)
                dataset_folder.clean_up(dataset)
                return Outcome(manifest, was_finished=True)
            self._note(f"Making {len(dataset.only):,} lost shard(s) again.")
        dataset_folder.check_unclaimed(dataset)
        cache_folders.look(prepared.cache, self._may_replace_cache)
        if dataset.only is None and not dataset.workspace.is_claimed() and prepared.inputs:
            self._check_hope(prepared, dataset.special_ids)
        found = self._open_cache(prepared, locks)
        dataset_folder.claim_output(dataset)
        if folder:
            self._keep_tokenizer(prepared, folder, dataset.workspace)
        self._execute(prepared, found, dataset)
        if not folder and not self._is_local:
            return Outcome()
        manifest = read_manifest(dataset_folder.manifest_folder(dataset))
        dataset_folder.clean_up(dataset)
        return Outcome(manifest)

    def _note(self, text: str) -> None:
        self._observer.note(text)

    @property
    def _may_replace_cache(self) -> bool:
        output = self._settings.output
        return output.overwrite or not (output.cache_dir or output.output_dir)

    def _check_hope(self, prepared: Prepared, ids: SpecialIds) -> None:
        """The trial also compiles the kernels, here and once, before any worker needs them."""
        plan = make_plan(self._settings, prepared.inputs, prepared.tokenizer, ids, QUICK, 1)
        hopeless = [str(finding) for finding in plan.findings if finding.hopeless]
        if hopeless and not self._force:
            raise AlbertPrepError("\n".join([*hopeless, "Add --force to go on all the same."]))
        self._observer.foresee(plan)

    def _open_cache(self, prepared: Prepared, locks: ExitStack) -> cache_folders.Found:
        wanted = prepared.cache
        is_locked = wanted.folder == self._settings.output.output_dir
        lock = locks.enter_context(folder_lock(None if is_locked else wanted.folder, self._note))
        found = cache_folders.open_folder(wanted, lock, self._may_replace_cache)
        if not found.is_finished:
            self._keep_tokenizer(prepared, wanted.folder, wanted.workspace)
        elif self._settings.has_dataset:
            self._note(f"Using the tokens in {wanted.folder}.")
        if found.broken and not prepared.inputs:
            raise AlbertPrepError(
                f"The cache in {wanted.folder} has lost a chunk. Run the command that made it again."
            )
        return found

    def _keep_tokenizer(self, prepared: Prepared, folder: str, workspace: Workspace) -> None:
        spec = prepared.tokenizer.spec
        spec.keep_in(folder, workspace.scratch)
        if prepared.training_key:
            note_trained(folder, prepared.training_key, spec, workspace.scratch)

    def _execute(
        self, prepared: Prepared, found: cache_folders.Found, dataset: DatasetJob | None
    ) -> None:
        tasks = split_tasks(prepared.cache.folder, prepared.inputs, found)
        sizes = [file.size for files in prepared.inputs.values() for file in files]
        input_bytes = sum(sizes) or sum(s.counts.get("text_bytes", 0) for s in found.whole)
        job = self._job(prepared, found, dataset, tasks, input_bytes)
        waiting = sum(task.split.size for task in tasks)
        progress = Progress(job, self._observer, input_bytes, waiting, len(tasks))
        runner = runners.load_runner(self._module)
        try:
            if self._is_local:
                mode = self._mode or self._best_mode(prepared, tasks, input_bytes)
                runner.run(job, self._options or runners.beam_options([]), mode, progress)
            else:
                with progress.from_receipts():
                    runner.run(job, self._options, self._observer)
        except AlbertPrepError:
            if self._is_local:  # a remote job may be running still
                _give_up(job)
            raise

    def _best_mode(self, prepared: Prepared, tasks: Sequence[SplitTask], input_bytes: int) -> str:
        passes = self._settings.recipe.dupe_factor if prepared.dataset else 0
        # Asking also compiles the tokenizer's kernels, once for all workers.
        is_free = not tasks or prepared.tokenizer.releases_gil
        return sizing.local_mode(
            tasks, input_bytes * passes, self._cores, tokenizer_releases_gil=is_free
        )

    def _job(
        self,
        prepared: Prepared,
        found: cache_folders.Found,
        dataset: DatasetJob | None,
        tasks: Sequence[SplitTask],
        input_bytes: int,
    ) -> Job:
        whole = prepared.tokenizer.spec.takes_documents(self._settings.needs_sentences)
        cache = CacheJob.of(prepared.cache, found, kind_of(prepared.tokenizer), whole)
        plan, pages = write_plan(cache, deal(tasks, self._cores if self._is_local else MOST_SLOTS))
        slots = 0
        if dataset and self._is_local:
            slots = self._cores
        elif dataset:
            shards = len(dataset.output.output_file) or dataset.output.num_shards
            slots = sizing.remote_writing_slots(input_bytes, dataset.recipe, shards)
        cores = self._cores if self._is_local else None
        sources = tuple(prepared.inputs)
        return Job(cache, sources, plan, pages, found.is_finished, dataset, slots, cores)

    def _build_placeholder(self, pipeline: Any) -> None:
        """The graph of a job like this one, for which nothing has been read."""
        from albert_prep.pipeline import graph

        settings, folder = self._settings, cache_folder(self._settings)
        cache = CacheJob(folder, Workspace(folder, "dry-run"), TokenKind(None, None, None), {})
        ids = SpecialIds(0, 0, None, None, None, None, None, None, [])
        dataset = DatasetJob(folder, settings.output, settings.recipe, ids, {}, {})
        job = Job(cache, settings.sources, "", (), False, dataset, 1, None)
        graph.build(pipeline, job if settings.has_dataset else replace(job, dataset=None))


def _give_up(job: Job) -> None:
    """After a failure: keeps what a resumed run could use, and lets changed settings start afresh."""
    dataset, spaces = job.dataset, [job.cache.workspace]
    with suppress(AlbertPrepError):  # the disk may be full, and the first error matters more
        if dataset:
            spaces.append(dataset.workspace)
        for workspace in spaces:
            storage.remove_tree(workspace.scratch)
        is_tokenizing = job.cache.workspace.is_claimed()
        if is_tokenizing and not any(workspace.count_receipts() for workspace in spaces):
            job.cache.workspace.clear()
            if dataset:
                dataset_folder.clean_up(dataset)
        for workspace in spaces:
            workspace.mark_failed()


def _remove_if_empty(folder: str) -> None:
    if not storage.is_remote(folder):
        with suppress(OSError):
            os.rmdir(folder)
