"""Reading one chunk: its footer in one request, then any run of row groups in one more."""

import base64
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from albert_prep import storage
from albert_prep.cache.chunk_writer import INDEX_KEY
from albert_prep.cache.ledger import Chunk
from albert_prep.errors import DamagedError
from albert_prep.tokenizer.documents import Documents, offsets_of


class _Window:
    """A part of a file, which Arrow reads as if it were the whole."""

    closed = False

    def __init__(self, data: bytes, start: int, size: int) -> None:
        self._data, self._start, self._size, self._at = memoryview(data), start, size, 0

    def seek(self, offset: int, whence: int = 0) -> None:
        self._at = offset + (0, self._at, self._size)[whence]

    def tell(self) -> int:
        return self._at

    def read(self, length: int) -> bytes:
        first = self._at - self._start
        self._at += length
        return bytes(self._data[first : first + length])


class ChunkReader:
    """Every byte is checked before it is decoded. Threads may share a reader."""

    def __init__(self, folder: str, chunk: Chunk) -> None:
        self.path, self._size = storage.join(folder, chunk.path), chunk.bytes
        footer = self._read(chunk.bytes - chunk.footer_bytes, chunk.footer_bytes)
        if crc32(footer) != chunk.footer_crc32:
            raise self._damaged("its footer does not match the ledger")
        self._metadata = pq.read_metadata(pa.BufferReader(footer))
        index = np.frombuffer(base64.b64decode(self._metadata.metadata[INDEX_KEY]), "<i8")
        documents, tokens, ends, self._checksums = index.reshape(-1, 4).T
        self._bounds = np.concatenate([[0], ends])
        # Where each row group starts within the chunk, and then where the last ends.
        self.document_offsets, self.token_offsets = offsets_of(documents), offsets_of(tokens)

    def __len__(self) -> int:
        return len(self._checksums)

    def read_checked(self, first: int, stop: int) -> bytes:
        """The stored bytes of row groups `first` up to `stop`."""
        bounds = (self._bounds[first : stop + 1] - self._bounds[first]).tolist()
        data = self._read(int(self._bounds[first]), bounds[-1])
        for i, checksum in enumerate(self._checksums[first:stop].tolist()):
            if crc32(memoryview(data)[bounds[i] : bounds[i + 1]]) != checksum:
                raise self._damaged(f"row group {first + i} does not match its checksum")
        return data

    def read(self, first: int, stop: int) -> Documents:
        """The documents of row groups `first` up to `stop`."""
        window = _Window(self.read_checked(first, stop), int(self._bounds[first]), self._size)
        file = pq.ParquetFile(window, metadata=self._metadata, pre_buffer=False)
        ids, lengths = file.read_row_groups(range(first, stop), use_threads=False).columns
        ids, lengths = (
            c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in (ids, lengths)
        )
        firsts = _to_numpy(lengths.offsets).astype(np.int64)
        return Documents(_to_numpy(ids.values), _to_numpy(lengths.values), firsts)

    def _read(self, start: int, length: int) -> bytes:
        try:
            return storage.read_range(self.path, start, length)
        except storage.MissingFileError:
            raise self._damaged("it is missing") from None

    def _damaged(self, reason: str) -> DamagedError:
        return DamagedError(
            f"The cache chunk {self.path} is damaged: {reason}. Delete it if it is there, and run "
            "the command that made the cache again: that rebuilds only what is missing."
        )


def _to_numpy(array: pa.Array) -> NDArray[Any]:
    """A view of the values. Arrow's own `to_numpy` imports pandas, which takes half a second."""
    dtype = np.dtype(str(array.type))
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
