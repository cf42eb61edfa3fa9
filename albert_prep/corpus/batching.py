"""Making batches: from chosen lines, and from smaller batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from albert_prep.base.offsets import offsets_of
from albert_prep.corpus.batch import PADDING, Origins, TextBatch
from albert_prep.corpus.decode.scan import padded, scan_spans

BATCH_BYTES = 1 << 20
_MOST_JOINED = 2048  # a small batch takes a kilobyte of Python objects


def join(batches: Sequence[TextBatch]) -> TextBatch:
    """One batch with the documents of all."""
    if len(batches) == 1:
        return batches[0]
    spans = [(int(batch.starts[0]), int(batch.ends[-1])) for batch in batches]
    # The byte after each span comes along, so that line ends between batches are kept.
    pieces = [batch.data.data[a : b + 1] for batch, (a, b) in zip(batches, spans, strict=True)]
    sentences = [len(batch.starts) for batch in batches]
    moved = offsets_of([len(piece) for piece in pieces])[:-1] - [start for start, _ in spans]
    shift = np.repeat(moved, sentences)
    before = offsets_of(sentences)
    firsts = np.concatenate([batch.documents[:-1] for batch in batches])
    firsts += np.repeat(before[:-1], [len(batch.documents) - 1 for batch in batches])
    return TextBatch(
        padded(pieces),
        np.concatenate([batch.starts for batch in batches]) + shift,
        np.concatenate([batch.ends for batch in batches]) + shift,
        np.append(firsts, before[-1]),
        batches[0].blank_ends_document,
        batches[0].origins and Origins.join([batch.origins for batch in batches if batch.origins]),
    )


def coalesce(batches: Iterable[TextBatch]) -> Iterator[TextBatch]:
    """The same documents with small batches joined, and none empty."""
    waiting: list[TextBatch] = []
    held = 0
    for batch in batches:
        if not len(batch.starts):
            continue
        if waiting and batch.blank_ends_document != waiting[0].blank_ends_document:
            yield join(waiting)
            waiting, held = [], 0
        waiting.append(batch)
        held += len(batch.data) - PADDING
        if held >= BATCH_BYTES * 3 // 4 or len(waiting) >= _MOST_JOINED:
            yield join(waiting)
            waiting, held = [], 0
    if waiting:
        yield join(waiting)


def lines_joined(batch: TextBatch) -> TextBatch:
    """Each document as one sentence, with LF between its lines."""
    data, starts, ends, firsts = batch.data, batch.starts, batch.ends, batch.documents
    in_place = (starts[1:] == ends[:-1] + 1) & (data[ends[:-1]] == 10)
    in_place[firsts[1:-1] - 1] = True
    if in_place.all():
        numbers = np.arange(len(firsts), dtype=np.int64)
        return TextBatch(
            data, starts[firsts[:-1]], ends[firsts[1:] - 1], numbers, True, batch.origins
        )
    lines = batch.sentences()
    joined = TextBatch.of(["\n".join(lines[a:b])] for a, b in pairwise(firsts.tolist()))
    return replace(joined, blank_ends_document=True, origins=batch.origins)


def lines_of(batch: TextBatch, whole: bool) -> TextBatch:
    """Whole documents as their lines that are not blank, or still `whole`. A blank one goes."""
    starts, ends, _, firsts = scan_spans(batch.data, batch.starts, batch.ends, with_blanks=False)
    lines = batch if whole else replace(batch, starts=starts, ends=ends, documents=firsts)
    filled = np.flatnonzero(np.diff(firsts))
    return lines if len(filled) == len(batch.starts) else lines.take(filled)
