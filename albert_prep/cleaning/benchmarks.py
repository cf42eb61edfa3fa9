"""--decontaminate: the items in some benchmark files, and the phrases that stand for them."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from albert_prep.base.errors import AlbertPrepError, did_you_mean
from albert_prep.cleaning.checks import benchmark_error, benchmark_files, benchmark_source
from albert_prep.cleaning.cleaner import beginnings
from albert_prep.cleaning.contamination import SHORTEST, Phrases, count_phrases
from albert_prep.cleaning.texts import Texts, valid_unicode
from albert_prep.cleaning.words import WordHashes, words_of
from albert_prep.config.cleaning.settings import Cleaning
from albert_prep.corpus.batch import TextBatch
from albert_prep.corpus.messages import listed
from albert_prep.corpus.ranges import FileRange
from albert_prep.corpus.reading import Reader
from albert_prep.corpus.rows.fields import EVERY_FIELD, MISSING, names_in, strings_in, value_of
from albert_prep.storage import FileInfo

# Every worker holds 20 bytes for each, and making them takes the driver 70.
MOST_PHRASES = 20_000_000
_ITEMS_AT_ONCE = 1024

ITEM_SCHEMA = pa.schema(
    {"item_file": "string", "item_line": "int64", "item_field": "string", "item": "string"}
)
_Item = tuple[str, int, str | None, str]


class Benchmarks(NamedTuple):
    """`items` has a row for each item that is long enough to be looked for."""

    phrases: Phrases
    items: pa.Table
    too_short: int

    def to_bytes(self) -> bytes:
        """For workers, which may have no way to the files."""
        with pa.ipc.new_stream(rows := pa.BufferOutputStream(), ITEM_SCHEMA) as writer:
            writer.write_table(self.items)
        items = np.frombuffer(rows.getvalue(), np.uint8)
        np.savez(file := io.BytesIO(), *self.phrases, items, self.too_short)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Benchmarks":
        """The inverse of `to_bytes`."""
        *phrases, items, too_short = np.load(io.BytesIO(data)).values()
        table = pa.ipc.open_stream(pa.py_buffer(items)).read_all().combine_chunks()
        return cls(Phrases(*phrases), table, int(too_short))


def read_benchmarks(cleaning: Cleaning) -> Benchmarks:
    """Reads all the files. Each string in a row is an item."""
    items, tables, counts = _items(cleaning), [], Counter[str]()

    def words() -> Iterator[WordHashes]:
        while some := list(islice(items, _ITEMS_AT_ONCE)):
            *origins, strings = zip(*some, strict=True)
            found = words_of(texts := Texts.of(strings))
            long = np.flatnonzero(found.sizes >= SHORTEST)
            tables.append(pa.table([*origins, beginnings(texts)], schema=ITEM_SCHEMA).take(long))
            counts.update(short=len(some) - len(long), phrases=int(count_phrases(found).sum()))
            if counts["phrases"] > MOST_PHRASES:
                raise AlbertPrepError(
                    f"--decontaminate names more than the limit of {MOST_PHRASES:,} words. Name "
                    "only the test splits, or fewer fields in --decontaminate_fields."
                )
            yield found.take(long)

    phrases = Phrases.of(words())
    if not counts["phrases"]:
        raise AlbertPrepError(
            f"--decontaminate={','.join(cleaning.decontaminate)} has no item of {SHORTEST} words "
            f"or more, and {counts['short']:,} shorter. Check that it names the right files."
        )
    return Benchmarks(phrases, pa.concat_tables(tables).combine_chunks(), counts["short"])


def _items(cleaning: Cleaning) -> Iterator[_Item]:
    reader = Reader(benchmark_source(cleaning), whole=True, fields=(EVERY_FIELD,))
    wanted, present = cleaning.decontaminate_fields, dict[str, None]()
    lacking = set(wanted)
    for file in benchmark_files(cleaning):
        for name, line, row in _rows(reader, file):
            if isinstance(row, str):
                yield valid_unicode(name), line, None, row
                continue
            if lacking and len(present) < _ITEMS_AT_ONCE:
                present |= dict.fromkeys(names_in(row))
            for field in wanted or row:
                if (value := value_of(row, field)) is not MISSING:
                    lacking.discard(field)
                    place = valid_unicode(name), line, valid_unicode(field)
                    yield from ((*place, valid_unicode(text)) for text in strings_in(value))
    for field in sorted(lacking):
        raise AlbertPrepError(
            f"--decontaminate_fields names {field}, and the benchmarks have "
            f"{'only ' + listed(present) if present else 'no fields'}."
            f"{did_you_mean(field, present)}"
        )


def _rows(reader: Reader, file: FileInfo) -> Iterator[tuple[str, int, Any]]:
    """Each row's fields, or else its text. A text file with no blank line has an item a line."""
    try:
        batches = reader.read([FileRange(file, 0, file.size)], Counter())
        rows = chain.from_iterable(map(_rows_of, batches))
        first: Sequence[tuple[str, int, Any, bool]] = list(islice(rows, 2))
        if len(first) == 1 and first[0][3]:
            name, line, text, _ = first[0]
            yield from ((name, n, each) for n, each in enumerate(text.split("\n"), line))
        else:
            yield from (row[:3] for row in chain(first, rows))
    except AlbertPrepError as error:
        raise benchmark_error(error) from None


def _rows_of(batch: TextBatch) -> Iterator[tuple[str, int, Any, bool]]:
    assert batch.origins
    origins = batch.origins
    columns = origins.files, origins.lines.tolist(), origins.values[EVERY_FIELD], batch.sentences()
    for name, line, row, text in zip(*columns, strict=True):
        yield name, line, row if isinstance(row, dict) and row else text, batch.blank_ends_document
