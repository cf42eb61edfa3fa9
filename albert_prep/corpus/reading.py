"""Reads an input range as batches of documents."""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice
from typing import Any, NamedTuple, cast

from albert_prep import storage
from albert_prep.base.errors import AlbertPrepError
from albert_prep.base.formatting import printable
from albert_prep.base.parallel import one_ahead, ordered_map
from albert_prep.config.sources import AUTO, Source
from albert_prep.corpus import batching, sentence_library
from albert_prep.corpus.batch import OTHER_FIELD, TextBatch, other_fields
from albert_prep.corpus.decode import archives
from albert_prep.corpus.decode.files import HEAD_BYTES, InputFile, Member, check_unchanged
from albert_prep.corpus.decode.non_text import NotTextError
from albert_prep.corpus.fields import EVERY_FIELD, find_field, strings_in, wanted_fields
from albert_prep.corpus.formats import format_of
from albert_prep.corpus.formats.base import InputFormat
from albert_prep.corpus.job import ReadJob
from albert_prep.corpus.languages import with_languages
from albert_prep.corpus.python_input import read_job
from albert_prep.corpus.ranges import RANGE_LINES, FileRange, InputRange
from albert_prep.corpus.sentence_library import SentenceEnds
from albert_prep.corpus.sentences import SentenceRule, split_sentences
from albert_prep.storage import FileInfo
from albert_prep.storage.prefetch import DIRECT, Store

Select = Callable[[TextBatch], TextBatch]
Read = Callable[[ReadJob, InputFormat], Iterator[TextBatch]]

_MOST_NAMES, _LONGEST_NAME = 12, 60  # limits on the field names recorded in the counts


class Workers(NamedTuple):
    """The number of threads that read one input range, and their function for calling sentencex."""

    threads: int = 1
    sentence_ends: SentenceEnds = sentence_library.sentence_ends


ONE_THREAD = Workers()


def read_input_range(
    source: Source,
    input_range: InputRange,
    counts: Counter[str],
    *,
    whole: bool = False,
    progress: Callable[[int], None] | None = None,
    fields: Sequence[str] | None = None,
    select: Select | None = None,
    read_file: Read | None = None,
    workers: Workers = ONE_THREAD,
) -> Iterator[TextBatch]:
    """Yield the range's documents in order, in batches of a megabyte or two.

    With `whole`, each document is one sentence that keeps its white space and line breaks.
    `progress` is called with each number of stored bytes finished, `input_range.size` in total.

    If `fields` is given, even as an empty sequence, each batch has `origins`, and `counts` may gain
    RANGE_LINES. `select` receives whole documents, before sentence splitting, and returns the
    documents to keep, which it may rewrite. `read_file` replaces each format's `read`, and requires
    `fields`.

    `counts` gains text_bytes and documents_read. documents_read is the sum of the documents
    yielded, those that `select` removed and all skipped_<reason> counts. It includes documents_cut,
    the documents made by cutting a very long one. Losses smaller than a document have their own
    keys, such as lines_dropped_bad_bytes.
    """
    wanted = None if fields is None else tuple(fields)
    reader = Reader(source, whole, wanted, select, read_file, workers=workers)
    for batch in reader.read(input_range.parts, counts, progress):
        counts["documents_read"] += len(batch.documents) - 1
        counts["text_bytes"] += batch.text_bytes
        yield batch


def read_ahead(source: Source, batches: Iterator[TextBatch], threads: int) -> Iterator[TextBatch]:
    """Read the next batch on another thread while the caller works on this one.

    A caller's iterable stays on the caller's thread, which a database cursor may require.
    """
    return one_ahead(batches, threads if source.documents is None else 1)


class _SmallFile(NamedTuple):
    """A whole, valid file so small that it is cheaper to read in one batch with other files."""

    job: ReadJob
    format: InputFormat


@dataclass(frozen=True)
class Reader:
    """Reads a source with fixed options, which `read_input_range` describes."""

    source: Source
    whole: bool = False
    fields: tuple[str, ...] | None = None
    select: Select | None = None
    read_file: Read | None = None
    is_sample: bool = False
    store: Store = DIRECT
    workers: Workers = ONE_THREAD

    def read(
        self,
        parts: Sequence[FileRange],
        counts: Counter[str],
        progress: Callable[[int], None] | None = None,
    ) -> Iterator[TextBatch]:
        """Return the batches of these file ranges. The documents that are kept are not counted."""
        if (documents := self.source.documents) is not None:
            job = read_job(self.source, counts, self.whole or self.select is not None, self.fields)
            batches = documents.read(job)
            return (
                batches
                if documents.are_ids or self.source.labels_field
                else self.finish(batches, counts)
            )
        threads = threads_for(part.file for part in parts) if len(parts) > 1 else 1
        files = ordered_map(
            lambda part: open_input(self.source, part.file, self.store), parts, threads
        )
        items = chain.from_iterable(
            self._read_part(part, file, counts, progress or (lambda _: None))
            for part, file in zip(parts, files, strict=True)
        )
        return self.finish(_pooled(items), counts)

    def job(self, file: InputFile, counts: Counter[str]) -> ReadJob:
        """Return a job that reads the whole file."""
        whole = self.whole or self.select is not None
        return ReadJob(
            self.source, file, 0, file.info.size, counts, whole, self.fields, self.is_sample
        )

    def finish(self, batches: Iterable[TextBatch], counts: Counter[str]) -> Iterator[TextBatch]:
        """Join small batches, identify languages, apply `select`, and split sentences."""
        if self.source.has_sentence_lines:
            batches = (replace(batch, blank_ends_document=True) for batch in batches)
        batches = batching.coalesce(batches)
        if self.fields is not None and self.source.language == AUTO:
            batches = map(with_languages, batches)
        if self.select:
            batches = batching.coalesce(self._selected(batch, counts) for batch in batches)
        threads = 1 if self.whole or self.source.split_sentences is False else self.workers.threads
        return ordered_map(self._with_sentences, batches, threads)

    def _selected(self, batch: TextBatch, counts: Counter[str]) -> TextBatch:
        assert self.select
        kept = replace(self.select(batch), blank_ends_document=batch.blank_ends_document)
        lines = batching.lines_of(kept, self.whole)
        if blank := len(kept.documents) - len(lines.documents):
            counts["skipped_empty"] += blank
        counts["documents_read"] += len(batch.documents) - len(lines.documents)
        return lines

    def _with_sentences(self, batch: TextBatch) -> TextBatch:
        rule = SentenceRule(self.source.split_sentences, self.source.language)
        if self.whole or not rule.splits(batch):
            return batch
        return split_sentences(batch, rule.language, self.workers.sentence_ends)

    def _read_part(
        self,
        part: FileRange,
        file: InputFile,
        counts: Counter[str],
        progress: Callable[[int], None],
    ) -> Iterator[TextBatch | _SmallFile]:
        size, reported = part.end - part.start, 0
        with check_unchanged_on_error(file.info):
            for item in self._read_file(part, file, counts):
                yield item
                if (done := min(file.position - part.start, size)) > reported:
                    progress(done - reported)
                    reported = done
        if file.is_read_again:
            check_unchanged(file.info, self.store)
        if size > reported:
            progress(size - reported)

    def _read_file(
        self, part: FileRange, file: InputFile, counts: Counter[str]
    ) -> Iterator[TextBatch | _SmallFile]:
        # Ranges were planned from the file's name. If the file turns out not to be splittable, its
        # first range reads all of it.
        if part.start and archives.is_archive(file):
            return
        for content, kind in contents(self.source, file, counts):
            job = self.job(content, counts)
            if kind.can_split(content):
                job.start, job.end = part.start, part.end
            elif part.start:
                return
            if kind.read_small and job.fields is None and _is_small(job):
                yield _SmallFile(job, kind)
                continue
            with_text, before = 0, _rows_without_text(counts)
            for batch in self.read_file(job, kind) if self.read_file else kind.read(job):
                with_text += len(batch.documents) - 1
                yield batch
            is_mostly_empty = _rows_without_text(counts) - before > with_text
            if is_mostly_empty and "text_field" in kind.settings and not other_fields(counts):
                counts.update(OTHER_FIELD + name for name in _other_text_fields(job, kind))
            if job.fields is not None and job.end < content.info.size:
                counts[RANGE_LINES] += job.rows_read


def contents(
    source: Source, file: InputFile, counts: Counter[str]
) -> Iterator[tuple[InputFile, InputFormat]]:
    """Yield the file and its format or, for an archive, each member and its format."""
    if not archives.is_archive(file):
        yield file, format_of(source, file)
        return
    for member in archives.members(file, counts):
        try:
            kind = format_of(source, member)
        except NotTextError as error:
            if source.on_error != "skip":  # --input_file cannot leave a member out
                advice = "To leave out and count such members, give --on_error=skip."
                raise AlbertPrepError(f"{error} {advice}") from None
            counts["files_left_out_not_text"] += 1
            continue
        yield member, kind


def _rows_without_text(counts: Counter[str]) -> int:
    return counts["skipped_null"] + counts["skipped_empty"]


def _other_text_fields(job: ReadJob, kind: InputFormat) -> list[str]:
    """Read the file's first rows again, and return a few of the other fields that hold text."""
    file, source = job.file, replace(job.source, text_field=EVERY_FIELD, on_error="skip")
    if isinstance(file, Member):  # it can be read only once, so use the start that was kept
        head = file.unpacked_head
        file = Member(file, file.info._replace(size=len(head)), io.BytesIO(head).read)
    sample_job = ReadJob(source, file, 0, file.info.size, Counter(), True, (EVERY_FIELD,), True)
    rows: list[Any] = []
    with suppress(AlbertPrepError):  # the names only improve a message
        for batch in islice(kind.read(sample_job), 1):
            rows = batch.origins.values[EVERY_FIELD].tolist() if batch.origins else []
    fields = (field for row in rows if isinstance(row, dict) for field in row.items())
    names = list({name: None for name, value in fields if any(strings_in(value))})
    text_fields = {find_field(names, name) for name in wanted_fields(names, job.source.text_field)}
    return [printable(name)[:_LONGEST_NAME] for name in names if name not in text_fields][
        :_MOST_NAMES
    ]


def _is_small(job: ReadJob) -> bool:
    file = job.file
    if file.compression or file.encoding or job.source.document_separator:
        return False
    if job.end - job.start < file.info.size or file.info.size > HEAD_BYTES:
        return False
    try:
        return "\ufeff" not in file.head.decode()
    except UnicodeDecodeError:
        return False


def _pooled(items: Iterable[TextBatch | _SmallFile]) -> Iterator[TextBatch]:
    """Yield the batches in order, reading consecutive small files together."""
    for read, series in groupby(
        items, lambda item: item.format.read_small if isinstance(item, _SmallFile) else None
    ):
        if read:
            yield from read(small.job for small in cast(Iterator[_SmallFile], series))
        else:
            yield from cast(Iterator[TextBatch], series)


def threads_for(files: Iterable[FileInfo]) -> int:
    """Return how many of these files to open at once."""
    return max((storage.threads_for(file.path) for file in files), default=1)


def open_input(source: Source, info: FileInfo, store: Store = DIRECT) -> InputFile:
    """Read the start of a file, and check that the file has not changed since it was listed."""
    with check_unchanged_on_error(info):
        file = InputFile(source, info, store)
    check_unchanged(info, store)
    return file


@contextmanager
def check_unchanged_on_error(info: FileInfo) -> Iterator[None]:
    """If the block fails and the file has changed, report the change as the error.

    A file that changes while it is being read would otherwise be reported as damaged.
    """
    try:
        yield
    except AlbertPrepError:
        check_unchanged(info)
        raise
