"""Splits a batch into sentences. Only lines that may hold several are passed to sentencex."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from albert_prep.base.jit import Bytes, Int64s, kernel, places_between, places_of
from albert_prep.config.sources import AUTO
from albert_prep.corpus import sentence_library
from albert_prep.corpus.batch import TextBatch
from albert_prep.corpus.decode.scan import scan_spans, trimmed
from albert_prep.corpus.languages import languages_of
from albert_prep.corpus.sentence_library import SentenceEnds


class SentenceRule(NamedTuple):
    """A source's `split_sentences` and `language`."""

    split: bool | None
    language: str

    def splits(self, batch: TextBatch) -> bool:
        """Return whether to split the batch's lines. By default, the text format is not split."""
        return not batch.blank_ends_document if self.split is None else self.split


def split_sentences(
    batch: TextBatch, language: str, sentence_ends: SentenceEnds = sentence_library.sentence_ends
) -> TextBatch:
    """Return the batch with its lines split into sentences. Only white space is dropped."""
    if language == AUTO:
        starts, ends, lines = _pieces_by_language(batch, sentence_ends)
    else:
        starts, ends, lines = _pieces(batch, language, sentence_ends)
    starts, ends = trimmed(batch.data, starts, ends)
    is_kept, firsts = starts < ends, lines.searchsorted(batch.documents)
    # Keep one sentence of a document that is only white space, so that indexes do not shift.
    is_kept[firsts[:-1][~np.logical_or.reduceat(is_kept, firsts[:-1])]] = True
    kept = np.flatnonzero(is_kept)
    documents = kept.searchsorted(firsts)
    return replace(batch, starts=starts[kept], ends=ends[kept], documents=documents, unsplit=batch)


def without_splits(batch: TextBatch) -> tuple[TextBatch, Int64s]:
    """Undo `split_sentences`. Return the whole lines and the offsets of the splits inside them."""
    if batch.unsplit is None:
        return batch, np.zeros(0, np.int64)
    lines = replace(batch.unsplit, blank_ends_document=batch.blank_ends_document)
    line = lines.starts.searchsorted(batch.starts, "right") - 1
    return lines, batch.starts[1:][line[1:] == line[:-1]]


def sentence_starts(batch: TextBatch, rule: SentenceRule) -> Int64s:
    """Return each sentence's offset in `batch.data`, except the first of each whole document."""
    starts, ends, _, firsts = scan_spans(batch.data, batch.starts, batch.ends, with_blanks=False)
    origins = batch.origins and batch.origins.take(np.flatnonzero(np.diff(firsts)))
    parts = TextBatch(batch.data, starts, ends, np.unique(firsts), origins=origins)
    if len(starts) and rule.splits(batch):
        parts = split_sentences(parts, rule.language)
    return np.delete(trimmed(parts.data, parts.starts, parts.ends)[0], parts.documents[:-1])


def _pieces_by_language(batch: TextBatch, sentence_ends: SentenceEnds) -> tuple[Int64s, ...]:
    """Return what `_pieces` does, with each document split by the rules of its own language."""
    languages, found = languages_of(batch), [np.zeros((3, 0), np.int64)]
    for language in set(languages):
        is_own = languages == language
        starts, ends, lines = _pieces(batch.take(np.flatnonzero(is_own)), language, sentence_ends)
        own_lines = np.flatnonzero(np.repeat(is_own, np.diff(batch.documents)))
        found.append(np.stack([starts, ends, own_lines[lines]]))
    pieces = np.concatenate(found, axis=1)
    return tuple(pieces.take(np.argsort(pieces[2], kind="stable"), axis=1))


def _pieces(batch: TextBatch, language: str, sentence_ends: SentenceEnds) -> tuple[Int64s, ...]:
    """Split the lines into untrimmed sentences, and return their starts, ends and line indexes."""
    data, starts, ends = batch.data, batch.starts, batch.ends
    is_candidate = np.empty(len(starts), np.bool_)
    marks = np.frombuffer(sentence_library.dividing_bytes(language), np.uint8)
    _may_hold_several(data, starts, ends, marks, is_candidate)
    candidates, others = np.flatnonzero(is_candidate), np.flatnonzero(~is_candidate)
    text = data.data
    bounds = zip(starts[candidates].tolist(), ends[candidates].tolist(), strict=True)
    found = sentence_ends([bytes(text[a:b]) for a, b in bounds], language)
    piece_ends = np.frombuffer(found, np.int64)
    sizes = np.diff(piece_ends, prepend=0)
    piece_ends, sizes = piece_ends[sizes > 0], sizes[sizes > 0]
    # Each line ends where one of its pieces ends, so cumulative sizes map pieces to lines.
    line_ends = (ends - starts)[candidates].cumsum()
    which = line_ends.searchsorted(piece_ends)
    piece_ends += (ends[candidates] - line_ends)[which]
    order = np.argsort(lines := np.concatenate([others, candidates[which]]), kind="stable")
    return (
        np.concatenate([starts[others], piece_ends - sizes])[order],
        np.concatenate([ends[others], piece_ends])[order],
        lines[order],
    )


@kernel
def _may_hold_several(
    data: Bytes, starts: Int64s, ends: Int64s, marks: Bytes, out: NDArray[np.bool_]
) -> None:
    """Set `out` to whether each line may hold several sentences.

    A line cannot if, before its last byte, it has only printable ASCII and none of the `marks`.
    """
    for line in range(len(starts)):
        found, last = np.uint64(0), ends[line] - 1
        for at in range(starts[line], last, 64):
            places = ~places_between(data, at, 32, 126)
            for mark in marks:
                places |= places_of(data, at, mark)
            found |= places & ~np.uint64(0) >> np.uint64(max(0, at + 64 - last))
            if found:
                break
        out[line] = found != 0
