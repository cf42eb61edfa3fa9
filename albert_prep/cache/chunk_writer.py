"""Writing chunks: Parquet files with a row for each document."""

import base64
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from isal.isal_zlib import crc32

from albert_prep import storage
from albert_prep.cache.ledger import Chunk
from albert_prep.tokenizer.documents import Documents

# A block of about 48,000 tokens is read as the row groups that it touches. Smaller groups waste
# less of that read, and each costs about 0.1 ms to write and 300 bytes of footer.
GROUP_TOKENS = 1 << 15
# A compressed file is one split however large it is, so a split may make many chunks. This keeps
# a footer under 400 row groups, and is more than the largest ordinary split holds.
CHUNK_TOKENS = 12_000_000

# In the footer: for each row group its documents, tokens, end in the file and CRC-32, as int64.
INDEX_KEY = b"albert_prep.row_groups"


def row_groups(batches: Iterable[Documents]) -> Iterator[Documents]:
    """The same documents, in runs that end with the one that reaches GROUP_TOKENS."""
    waiting: list[Documents] = []
    missing = GROUP_TOKENS
    for batch in batches:
        start = 0
        while start < len(batch):
            reached = int(np.searchsorted(batch.offsets, batch.offsets[start] + missing))
            stop = min(reached, len(batch))
            waiting.append(batch.slice(start, stop))
            start, missing = stop, missing - len(waiting[-1].ids)
            if missing <= 0:
                yield Documents.join(waiting)
                waiting, missing = [], GROUP_TOKENS
    if waiting:
        yield Documents.join(waiting)


class _Sink:
    """What Arrow writes to. It holds the bytes until they are taken, a row group at a time."""

    closed = False

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self.write = self._pieces.append

    def take(self) -> bytes:
        data = b"".join(self._pieces)
        self._pieces.clear()
        return data


def write_chunk(
    file: storage.Writer, name: str, first: Documents, more: Iterator[Documents], dtype: str
) -> Chunk:
    """Writes the row group `first`, then groups from `more` until they end or the chunk is full."""
    schema = pa.schema(
        [
            ("input_ids", pa.list_(pa.type_for_alias(dtype))),
            ("sentence_lengths", pa.list_(pa.int32())),
        ]
    )
    sink, index = _Sink(), []
    documents = tokens = size = 0
    group: Documents | None = first
    with _parquet_writer(sink, schema) as writer:
        while group is not None:
            writer.write_table(_table(group, schema, dtype))
            file.write(data := sink.take())
            documents, tokens = documents + len(group), tokens + len(group.ids)
            size += len(data)
            index.append((len(group), len(group.ids), size, crc32(data)))
            group = next(more, None) if tokens < CHUNK_TOKENS else None
        packed = base64.b64encode(np.array(index, "<i8").tobytes())
        writer.add_key_value_metadata({INDEX_KEY: packed})
    file.write(footer := sink.take())
    return Chunk(name, documents, tokens, size + len(footer), len(footer), crc32(footer))


def _parquet_writer(sink: _Sink, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        compression_level=1,
        use_dictionary=False,
        column_encoding="BYTE_STREAM_SPLIT",
        write_statistics=False,
        write_batch_size=GROUP_TOKENS,
    )


def _table(group: Documents, schema: pa.Schema, dtype: str) -> pa.Table:
    columns = [
        (group.offsets, group.ids.astype(dtype, copy=False)),
        (group.firsts, group.sentence_lengths),
    ]
    arrays = []
    for field, (offsets, values) in zip(schema, columns, strict=True):
        # From buffers, because pa.array imports pandas, where it is installed, to look for its types.
        flat = pa.Array.from_buffers(
            field.type.value_type, len(values), [None, pa.py_buffer(values)]
        )
        buffers = [None, pa.py_buffer(offsets.astype(np.int32))]
        arrays.append(pa.Array.from_buffers(field.type, len(group), buffers, children=[flat]))
    return pa.Table.from_arrays(arrays, schema=schema)
