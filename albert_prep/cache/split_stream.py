"""The stream of only the training documents of a cache, or of only the held-out ones."""

import numpy as np

from albert_prep.base.jit import Int64s
from albert_prep.base.offsets import offsets_of
from albert_prep.cache.reader import BY_DOCUMENT, CacheReader, overlapping
from albert_prep.cache.stream import Stretch, frame
from albert_prep.cache.validation import is_held_out
from albert_prep.tokenizer.documents import Documents

# The index has an entry, of 24 bytes, for this many tokens of the cache: about a row group.
_TOKENS_PER_ENTRY = 1 << 15


class SplitStream:
    """Like `Stream`. Only a document's ids say which split has it, so the cache is read once.

    That leaves an index of the ranges of documents that hold some of the split.
    """

    def __init__(
        self, reader: CacheReader, eos: int, bos: int | None, fraction: float, is_validation: bool
    ) -> None:
        self._reader, self._eos, self._bos = reader, eos, bos
        self._fraction, self._is_validation = fraction, is_validation
        self._marks = 1 if bos is None else 2
        entries = [np.zeros((3, 0), np.int64)]
        for run in reader.runs(BY_DOCUMENT, 0, reader.size(BY_DOCUMENT)):
            entries.append(self._entries(run.documents, run.first_document))
        self._firsts, self._stops, sizes = np.concatenate(entries, axis=1)
        self._places = offsets_of(sizes)
        self.size = int(self._places[-1])

    def _lengths(self, documents: Documents) -> Int64s:
        """Each document's tokens; 0 for those of the other split."""
        is_mine = is_held_out(documents, self._fraction) == self._is_validation
        return np.where(is_mine, np.diff(documents.offsets), 0)

    def _entries(self, documents: Documents, first: int) -> Int64s:
        """Rows of each entry's first document, the one after its last, and its size."""
        lengths = self._lengths(documents)
        starts = np.flatnonzero(np.diff(documents.offsets[:-1] // _TOKENS_PER_ENTRY, prepend=-1))
        sizes = np.add.reduceat(lengths + self._marks * (lengths > 0), starts)
        stops = np.append(starts[1:], len(documents))
        return np.stack([first + starts, first + stops, sizes])[:, sizes > 0]

    def read(self, start: int, stop: int) -> Stretch:
        """A stretch that covers these places: as many whole entries as they touch."""
        entries = overlapping(self._places, start, stop)
        firsts, stops = self._firsts[entries], self._stops[entries]
        gaps = np.flatnonzero(firsts[1:] != stops[:-1])
        ids, lengths = [], []
        for first, end in zip(
            firsts[np.append(0, gaps + 1)], stops[np.append(gaps, -1)], strict=True
        ):
            for run in self._reader.runs(BY_DOCUMENT, first, end):
                low, high = first - run.first_document, end - run.first_document
                documents = run.documents.slice(max(0, low), min(high, len(run.documents)))
                found = self._lengths(documents)
                ids.append(documents.ids[np.repeat(found > 0, np.diff(documents.offsets))])
                lengths.append(found[found > 0])
        offsets, origin = offsets_of(np.concatenate(lengths)), int(self._places[entries.start])
        tokens = frame(np.concatenate(ids), offsets, self._eos, self._bos)
        return Stretch(tokens, origin, origin + offsets + self._marks * np.arange(len(offsets)))
