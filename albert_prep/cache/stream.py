"""All documents as one stream of tokens, each followed by an end token."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from albert_prep.base.jit import Int64s
from albert_prep.cache.documents.gathering import Rows, framed
from albert_prep.cache.reader import CacheReader, Run, Scale, Span, overlapping
from albert_prep.tokenizer.documents import Documents


def count_windows(tokens: int, length: int, stride: int) -> int:
    """How many whole windows start at 0, stride, 2 * stride and so on."""
    return max(0, (tokens - length) // stride + 1)


def count_uncovered(tokens: int, length: int, stride: int) -> int:
    """How many tokens are in none of those windows."""
    windows = count_windows(tokens, length, stride)
    return tokens - (windows and (windows - 1) * min(stride, length) + length)


def frame(ids: NDArray[Any], offsets: Int64s, eos: int, bos: int | None) -> NDArray[np.int32]:
    """Documents end to end, each followed by `eos` and, if there is one, preceded by `bos`."""
    return framed(Rows(ids, offsets), [] if bos is None else [bos], [eos], np.int32)[0]


class Stretch(NamedTuple):
    """The stream from place `origin` on. `starts` are its documents' places, and then their end."""

    tokens: NDArray[np.int32]
    origin: int
    starts: Int64s

    def covers(self, start: int, stop: int) -> bool:
        """Whether it holds these places."""
        return self.origin <= start and stop <= self.origin + len(self.tokens)

    def cut(self, start: int, stop: int) -> NDArray[np.int32]:
        """A view of the tokens at these places."""
        return self.tokens[start - self.origin : stop - self.origin]

    def trimmed(self, start: int, stop: int) -> "Stretch":
        """Only these places, so that a huge document around them can be freed."""
        return Stretch(self.cut(start, stop).copy(), start, self.starts)


class Stream:
    """The stream of a cache. Nothing is stored: it is framed as it is read."""

    def __init__(self, reader: CacheReader, eos: int, bos: int | None) -> None:
        self._reader, self._eos, self._bos = reader, eos, bos
        self._scale = Scale(per_document=1 if bos is None else 2, per_token=1)
        self.size = reader.size(self._scale)

    def read(self, start: int, stop: int) -> Stretch:
        """A stretch that covers these places: as many whole row groups as they touch."""
        runs = list(self._reader.runs(self._scale, start, stop))
        documents = Documents.join([run.documents for run in runs])
        whole = Run(documents, runs[0].first_document, runs[0].first_token)
        tokens = frame(documents.ids, documents.offsets, self._eos, self._bos)
        starts = whole.places(self._scale)
        return Stretch(tokens, int(starts[0]), starts)

    def read_spans(self, spans: Sequence[Span], threads: int) -> NDArray[np.int32]:
        """The tokens at some ascending spans of places, end to end."""
        parts = self._reader.map_spans(self._scale, spans, self._frame_spans, threads)
        return np.concatenate([np.zeros(0, np.int32), *itertools.chain(*parts)])

    def _frame_spans(self, run: Run, spans: list[Span]) -> Iterator[NDArray[np.int32]]:
        """Of the documents at a span's ends, which may be huge, only what it needs is framed."""
        places, marks = run.places(self._scale), self._scale.per_document
        for start, stop in spans:
            touched = overlapping(places, start, stop)
            offsets = run.documents.offsets[touched.start : touched.stop + 1].copy()
            skipped = max(0, start - places[touched.start] - marks)
            offsets[0] += skipped
            offsets[-1] -= max(0, places[touched.stop] - stop - marks)
            ids, origin = (
                run.documents.ids[offsets[0] : offsets[-1]],
                places[touched.start] + skipped,
            )
            tokens = frame(ids, offsets - offsets[0], self._eos, self._bos)
            yield tokens[max(0, start - origin) : stop - origin]
