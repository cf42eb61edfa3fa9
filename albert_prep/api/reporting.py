"""Reporting to a Python caller: warnings, log lines, a progress bar and the job's summary."""

import logging
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tqdm import tqdm

from albert_prep import storage
from albert_prep.audit import statistics
from albert_prep.audit.phases import PhaseSummary, summary_of
from albert_prep.audit.statistics import Statistics, findings_of_cache, findings_of_dataset
from albert_prep.base.errors import warn
from albert_prep.base.findings import Finding, one_of_each_kind
from albert_prep.base.formatting import printable
from albert_prep.base.observer import VisibleObserver
from albert_prep.cache.writing.group_sources import as_read
from albert_prep.config.settings import Output
from albert_prep.corpus.python_input import PythonDocuments
from albert_prep.pipeline.launch import Outcome
from albert_prep.shards.manifest import folder_of_phase

_log = logging.getLogger("albert_prep")


@dataclass(frozen=True)
class Summary:
    """The summary of a finished job, which `prepare` and `clean` return.

    A dry run has no figures, and neither does a remote job with `output_file`. For `clean`,
    `shards` lists the files of text, and there are no tokens or records.

    Attributes:
        output_dir: the dataset's folder; None with `output_file`.
        was_finished: whether an earlier run had already finished the job.
        documents, tokens: the size of the corpus, counted for a single pass.
        records, validation_records: the number of records in each split.
        shards, bytes: the paths of all shards, and their total size.
        counts: what was read, kept and left out, such as `documents_read` and `skipped_empty`.
        phases: each phase's tokens, records, steps and sources. The records and shards then cover
            all phases, and `statistics` the first.
        statistics: the shares of unknown, masked and padding tokens, and the like.
        findings: the warnings that the command prints. Each has a stable `code`, and a `message`.
    """

    output_dir: str | None
    was_finished: bool
    documents: int | None = None
    tokens: int | None = None
    records: int | None = None
    validation_records: int | None = None
    shards: list[str] = field(default_factory=list, repr=False)
    bytes: int | None = None
    counts: dict[str, int] = field(default_factory=dict, repr=False)
    statistics: Statistics | None = field(default=None, repr=False)
    findings: list[Finding] = field(default_factory=list)
    phases: list[PhaseSummary] = field(default_factory=list, repr=False)


def summarize(output: Output, outcome: Outcome, batch_size: int | None = None) -> Summary:
    """Return the summary of a job that wrote to `output`."""
    if (manifest := outcome.manifest) is None:
        return Summary(output.output_dir, outcome.was_finished)
    if outcome.phases:
        phases = [summary_of(each, batch_size) for each in outcome.phases]
        folders = [folder_of_phase(str(output.output_dir), phase.name) for phase in phases]
        parts = [
            summarize(Output(folder), Outcome(each))
            for folder, each in zip(folders, outcome.phases, strict=True)
        ]
        return replace(
            parts[0],
            output_dir=output.output_dir,
            was_finished=outcome.was_finished,
            records=sum(phase.records for phase in phases),
            validation_records=sum(part.validation_records or 0 for part in parts),
            shards=[shard for part in parts for shard in part.shards],
            bytes=sum(part.bytes or 0 for part in parts),
            findings=list(dict.fromkeys(finding for part in parts for finding in part.findings)),
            phases=phases,
        )
    whole, held_out = statistics.of_dataset(manifest), manifest.splits.get("validation")
    shards = [shard for split in manifest.splits.values() for shard in split.shards]
    in_folder = [storage.join(output.output_dir or "", shard.path) for shard in shards]
    return Summary(
        output_dir=output.output_dir,
        was_finished=outcome.was_finished,
        documents=whole.documents,
        tokens=whole.tokens,
        records=manifest.split("train").records,
        validation_records=held_out.records if held_out else 0,
        shards=list(output.output_file) or in_folder,
        bytes=sum(shard.bytes for shard in shards),
        counts=dict(statistics.total(source.counts for source in manifest.sources)),
        statistics=whole,
        findings=findings_of_dataset(manifest),
    )


def summarize_text(output: Output, outcome: Outcome) -> Summary:
    """Return the summary of a `clean` job that wrote to `output`."""
    if (ledger := outcome.ledger) is None:
        return Summary(output.output_dir, outcome.was_finished)
    counts = statistics.total(source.counts for source in ledger.sources)
    return Summary(
        output_dir=output.output_dir,
        was_finished=outcome.was_finished,
        documents=counts["documents"],
        shards=[storage.join(str(output.output_dir), file.path) for file in ledger.chunks],
        bytes=sum(file.bytes for file in ledger.chunks),
        counts=dict(counts),
        statistics=Statistics.of(counts, {}, None),
        findings=findings_of_cache(as_read(ledger)),
    )


class Reporter(VisibleObserver):
    """The observer for Python callers. It warns about each kind of finding once, without delay."""

    def __init__(self, shows_progress: bool) -> None:
        self._shows_progress, self._lock = shows_progress, threading.RLock()
        self._warned: set[str] = set()
        self._bar: tqdm | None = None

    def warn(self, findings: Iterable[Finding], *, from_sample: bool = False) -> None:
        """Issue an `AlbertPrepWarning` for each kind of finding that is not yet reported."""
        new = [
            finding for finding in one_of_each_kind(findings) if finding.code not in self._warned
        ]
        self._warned.update(finding.code for finding in new)
        for finding in new:
            warn(printable(str(finding)))

    def note(self, text: str) -> None:
        _log.info("%s", printable(text))
        if self._shows_progress:
            tqdm.write(printable(text), file=sys.stderr)

    def progress(self, stage: str, done: float, text_bytes: float) -> None:
        if not text_bytes:  # documents from Python, whose progress `count_items` shows
            return
        with self._lock:
            if self._shows_progress and (self._bar is None or self._bar.desc != stage):
                self.close()
                options = {"unit": "B", "unit_scale": True, "mininterval": _bar_interval()}
                self._bar = tqdm(desc=stage, total=int(text_bytes), **options)
            if self._bar is not None:
                self._bar.update(int(min(done, 1) * text_bytes) - self._bar.n)

    def count_items(self, documents: PythonDocuments) -> None:
        """Show a progress bar that counts the documents read, once the first one is read."""

        def count() -> None:
            if self._bar is None:
                options = {"unit": " documents", "unit_scale": True, "mininterval": _bar_interval()}
                self._bar = tqdm(desc="Tokenizing", total=documents.size, **options)
            self._bar.update()

        if self._shows_progress:
            documents.on_item = count

    def close(self) -> None:
        """Close the progress bar, if there is one."""
        if self._bar is not None:
            self._bar.close()


def _bar_interval() -> float:
    """Return the seconds between progress bar updates, which is longer if stderr is a log."""
    return 0.2 if sys.stderr and sys.stderr.isatty() else 5.0


@contextmanager
def reporting(shows_progress: bool) -> Iterator[Reporter]:
    """Yield a reporter, and close it when the block ends."""
    reporter = Reporter(shows_progress)
    try:
        yield reporter
    finally:
        reporter.close()
