"""The stages that tokenize input ranges into chunks and write the cache's ledger.

The graph does not list each task's input ranges, because it would then grow with the corpus.
Instead, each task reads its share of one file in the cache's work folder.
"""

import heapq
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from albert_prep import storage
from albert_prep.base.errors import DamagedError, UsageError
from albert_prep.cache.ledger import read_ledger
from albert_prep.cache.writing import finishing, text_folder, tokenizing
from albert_prep.cache.writing.group_sources import GROUP_VALUE, check_group_limit
from albert_prep.cache.writing.rows import Encoder, IdDecoder
from albert_prep.cache.writing.tokenizing import CacheJob, RangeResult, RangeTask
from albert_prep.config.sources import Source
from albert_prep.corpus.ranges import FILE_COST, InputRange
from albert_prep.corpus.reading import Workers
from albert_prep.corpus.sentence_library import sentence_splitter_pool
from albert_prep.shards import dataset_folder
from albert_prep.shards.dataset_job import DatasetJob
from albert_prep.stages.base import (
    MOST_TASKS,
    CacheVersion,
    Report,
    Setup,
    Stage,
    threads_per_task,
    tokenizer_of,
)
from albert_prep.storage.checked_json import digest

# Ranges of one size can take different times. With several tasks for each core, a core that is
# done early takes another task.
_TASKS_PER_CORE = 8
_NOT_COUNTERS = ("sampled", GROUP_VALUE, text_folder.FIELD_TYPES)


class Share(NamedTuple):
    """The location of one task's input ranges in the file that lists the ranges of all tasks."""

    start: int
    length: int
    crc32: int


@dataclass(frozen=True)
class Tokenizing(Stage[None, RangeResult, list[RangeResult]]):
    """The stage that turns input ranges into chunks. It outputs one `RangeResult` per source."""

    name = "Tokenizing"
    writes_text: ClassVar[bool] = False

    cache: CacheJob
    sources: tuple[Source, ...]
    ranges: int
    shares_file: str
    shares: tuple[Share, ...]
    cores: int | None
    may_start_processes: bool

    @classmethod
    def plan(cls, setup: Setup) -> Self | None:
        if setup.is_cache_finished or cls.writes_text != bool(setup.cache.staging.text_format):
            return None
        ranges, cores = setup.ranges, setup.cores
        tokenizing.prepare_cleaning(setup.cache, ranges)
        tasks = MOST_TASKS if not cores else 1 if cores == 1 else cores * _TASKS_PER_CORE
        file, shares = _write_shares(setup.cache, _share_out(ranges, tasks))
        size, sources = (
            sum(range_task.input_range.size for range_task in ranges),
            setup.settings.sources,
        )
        fields = setup.cache, sources, len(ranges), file, shares, cores, setup.may_start_processes
        return cls(len(shares), size, *fields)

    def warm_up(self) -> None:
        if self.cache.kind.tokenizer:
            tokenizer_of(self.cache).word_cache()

    def run(self, task: int, before: None, report: Report) -> list[RangeResult]:
        if finishing.finished_ledger(self.cache) is not None:
            return []  # This task was retried, and the cache is already complete.
        threads = threads_per_task(self.cores, self.tasks)

        def progress(size: int) -> None:
            report(size / max(1, self.text_bytes))

        results, pending = [], []
        # Report the ranges that are already done first, so that the rate reflects only new work.
        for range_task in self.read_share(task):
            if (earlier := tokenizing.earlier_result(self.cache, range_task)) is None:
                pending.append(range_task)
            else:
                results.append(earlier)
                progress(range_task.input_range.size)
        with sentence_splitter_pool() as sentence_ends:
            use_pool = threads > 1 and self.may_start_processes
            workers = Workers(threads, sentence_ends) if use_pool else Workers(threads)
            for range_task in pending:
                encoder = self._encoder_for(range_task.source)
                result = tokenizing.tokenize_range(
                    self.cache, range_task, encoder, workers, progress
                )
                results.append(result)
                if range_task.source.cleaning.group_by:  # so that too many groups stop the job soon
                    results = self.finish(results, before)
        return tokenizing.merge_results(results)

    def finish(self, results: list[RangeResult], before: None) -> list[RangeResult]:
        merged = tokenizing.merge_results(results)
        for result in merged:
            check_group_limit(result.counts, self.cache.fingerprints[result.source])
        return merged

    def done_fraction(self) -> float:
        return self._count_done() / max(1, self.ranges)

    def resume_note(self) -> str | None:
        done = self._count_done()
        state = "cleaned" if self.writes_text else "tokenized"
        return f"{done:,} of {self.ranges:,} input ranges are {state}" if done else None

    def counters(self, result: RangeResult) -> Mapping[str, int]:
        return {name: n for name, n in result.counts.items() if not name.startswith(_NOT_COUNTERS)}

    def read_share(self, task: int) -> list[RangeTask]:
        """Read a task's input ranges from the shares file."""
        share = self.shares[task]
        data = storage.read_range(self.shares_file, share.start, share.length)
        if zlib.crc32(data) != share.crc32:
            raise DamagedError(
                f"{self.shares_file} changed during the run. Run the same command again."
            )
        sources = {source.name: source for source in self.sources}
        return [
            RangeTask(sources[name], number, InputRange.from_json(fields))
            for name, number, fields in json.loads(data)
        ]

    def _encoder_for(self, source: Source) -> Encoder | None:
        """Return the cache's tokenizer, or a decoder if the source holds ids from Python."""
        documents, kind = source.documents, self.cache.kind
        if documents is not None and documents.are_ids:
            if source.cleaning.reads_text:
                raise UsageError(
                    "Cleaning is for texts, and `documents` holds ids. Drop those flags."
                )
            documents.id_limit = kind.vocab_size or documents.id_limit
            return IdDecoder()
        if kind.tokenizer is None:
            raise UsageError(
                f"{'Words' if source.labels_field else 'Texts'} need a tokenizer: spm_model_file, "
                "vocab_file or tokenizer_file."
            )
        return tokenizer_of(self.cache)

    def _count_done(self) -> int:
        """Count the tokenized input ranges.

        Their done markers are named SOURCE.NUMBER. The markers of other stages have more dots.
        """
        return sum(name.count(".") == 1 for name in self.cache.output_folder.finished_tasks())


class CleaningText(Tokenizing):
    """The first stage of `clean`. It reads the input ranges in the same way, and keeps the text."""

    name, writes_text = "Cleaning", True

    def _encoder_for(self, source: Source) -> None:
        return None


def _share_out(ranges: Sequence[RangeTask], tasks: int) -> list[list[RangeTask]]:
    """Divide the input ranges into shares of about equal work, one for each task."""
    shares: list[list[RangeTask]] = [[] for _ in range(min(tasks, len(ranges), MOST_TASKS))]
    loads = [(0, task) for task in range(len(shares))]
    for range_task in sorted(ranges, key=_cost, reverse=True):
        load, task = loads[0]
        shares[task].append(range_task)
        heapq.heapreplace(loads, (load + _cost(range_task), task))
    # Sort each share in corpus order, so that the word cache sees one kind of text at a time.
    return [
        sorted(share, key=lambda range_task: (range_task.source.name, range_task.number))
        for share in shares
    ]


def _cost(range_task: RangeTask) -> int:
    return range_task.input_range.size + FILE_COST * len(range_task.input_range.parts)


def _write_shares(cache: CacheJob, shares: list[list[RangeTask]]) -> tuple[str, tuple[Share, ...]]:
    path = cache.output_folder.path(f"plan-{digest([len(share) for share in shares])}")
    locations, start = [], 0
    if shares:
        with storage.create(path, cache.output_folder.scratch) as file:
            for share in shares:
                rows = [
                    (range_task.source.name, range_task.number, range_task.input_range.to_json())
                    for range_task in share
                ]
                file.write(data := json.dumps(rows).encode())
                locations.append(Share(start, len(data), zlib.crc32(data)))
                start += len(data)
    return path, tuple(locations)


@dataclass(frozen=True)
class WritingLedger(Stage[list[RangeResult] | None, None, CacheVersion]):
    """The stage that finishes the cache. It has no tasks.

    It takes each source's `RangeResult`, and outputs the cache's version: a hash of the ledger.
    """

    name = "Writing the ledger"

    cache: CacheJob
    is_cache_finished: bool
    dataset: DatasetJob | None
    listed: tuple[RangeResult, ...]  # the counts from listing each source's files, with no chunks
    force: bool

    @classmethod
    def plan(cls, setup: Setup) -> Self:
        listed = tuple(RangeResult(name, [], n) for name, n in setup.listing_counts.items() if n)
        force = setup.settings.output.force
        return cls(0, 0, setup.cache, setup.is_cache_finished, setup.dataset, listed, force)

    def finish(self, results: list[None], before: list[RangeResult] | None) -> CacheVersion:
        if self.is_cache_finished:
            ledger = read_ledger(self.cache.folder).only(self.cache.fingerprints)
        else:
            range_results = [*(before or []), *self.listed]
            ledger = finishing.write_ledger(self.cache, range_results, force=self.force)
        if self.dataset:
            dataset_folder.begin_shards(self.dataset, ledger)
        return digest([vars(ledger.kind), [vars(source) for source in ledger.sources]])
