"""A stretch of an input range, cleaned and tokenized, as it waits in the work folder.

    parts/NAME.rows         an Arrow table with a row for each document that was read
    parts/NAME.signatures   those of the documents that are kept so far
    parts/NAME              their tokens, as a chunk

If no duplicates are looked for, there are no signatures, and the chunk is already in its place.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from albert_prep import storage
from albert_prep.base.errors import DamagedError
from albert_prep.base.jit import UInt64s
from albert_prep.cache import fingerprint
from albert_prep.cache.chunks.chunk_writer import pack, row_groups, write_chunk
from albert_prep.cache.ledger import Chunk
from albert_prep.storage.workspace import Fingerprint, Workspace
from albert_prep.tokenizer.documents import Documents


class Part(NamedTuple):
    """`name` is that of its chunk. `files` has the size and checksum of the others, by suffix."""

    name: str
    rows: int
    chunk: Chunk | None
    files: dict[str, list[int]]
    # An input range that starts within a file numbers the lines from its own start.
    continues_file: bool = False  # of a range's first part
    range_lines: int = 0  # of its last
    lines_before: int = 0  # known once all ranges are read

    @classmethod
    def from_json(cls, row: Sequence[Any]) -> "Part":
        """From a done marker."""
        part = cls(*row)
        return part._replace(chunk=part.chunk and Chunk(*part.chunk))

    @property
    def documents(self) -> int:
        """Those that are kept so far."""
        return self.chunk.documents if self.chunk else 0


@dataclass(frozen=True)
class PartStore:
    """Where a job's parts go, and what its sources' fingerprints say about them all."""

    folder: str
    workspace: Workspace
    dtype: str
    fingerprints: Mapping[str, Fingerprint]

    @property
    def deduplicates(self) -> bool:
        """Whether parts have signatures, and chunks that are yet to lose their duplicates."""
        return fingerprint.deduplicates(self.fingerprints)

    @property
    def kept_fields(self) -> list[str]:
        """Those of any source, so that all tables have the same columns."""
        each = (part.get("keep_fields", ()) for part in self.fingerprints.values())
        return list(dict.fromkeys(name for names in each for name in names))

    @property
    def chunk_folder(self) -> str:
        """Where the parts' chunks are."""
        return self.workspace.path("parts") if self.deduplicates else self.folder

    def _path(self, name: str, suffix: str) -> str:
        return self.workspace.path("parts", f"{name}.{suffix}")

    def write(self, name: str, suffix: str, data: memoryview) -> dict[str, list[int]]:
        """Writes one of a part's files, and returns its entry in `Part.files`."""
        with storage.create(self._path(name, suffix), self.workspace.scratch) as file:
            file.write(data)
        return {suffix: [len(data), crc32(data)]}

    def read(self, part: Part, suffix: str) -> bytes:
        """One of a part's files."""
        path = self._path(part.name, suffix)
        with suppress(storage.MissingFileError):
            if crc32(data := storage.read_bytes(path)) == part.files[suffix][1]:
                return data
        raise DamagedError(
            f"{path} changed or vanished during the run. Delete it if it is there, and run the "
            "same command again."
        )

    def signatures(self, part: Part) -> UInt64s:
        """A row for each of the part's documents, of which it must have some."""
        return np.frombuffer(self.read(part, "signatures"), np.uint64).reshape(part.documents, -1)

    def write_chunk(self, folder: str, name: str, batches: Sequence[Documents]) -> Chunk | None:
        """All of these documents as one chunk, if there are any."""
        is_temporary = folder != self.folder  # then it is only ever read whole
        runs = filter(len, batches) if is_temporary else row_groups(batches)
        groups = (pack(run, is_temporary) for run in runs)
        if (first := next(groups, None)) is None:
            return None
        with storage.create(storage.join(folder, name), self.workspace.scratch) as file:
            chunk = write_chunk(file, name, first, groups, self.dtype, most_tokens=math.inf)
            self.workspace.check_claim()
        return chunk

    def is_present(self, part: Part) -> bool:
        """Whether all of a part's files are there."""
        sizes = {self._path(part.name, suffix): size for suffix, (size, _) in part.files.items()}
        if part.chunk:
            sizes[storage.join(self.chunk_folder, part.name)] = part.chunk.bytes
        return are_present(sizes)


def are_present(sizes: Mapping[str, int]) -> bool:
    """Whether there is a file of the given size at each path."""
    return all((file := storage.stat(path)) and file.size == n for path, n in sizes.items())
