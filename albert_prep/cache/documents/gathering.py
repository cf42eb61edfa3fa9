"""Copying documents about in bulk: into another order, or in between special tokens."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from albert_prep.base.jit import Int64s, kernel
from albert_prep.base.offsets import offsets_of
from albert_prep.tokenizer.documents import Documents


class Rows(NamedTuple):
    """Documents whose sentences do not matter. Number d is `ids[offsets[d]:offsets[d + 1]]`."""

    ids: NDArray[Any]
    offsets: Int64s


def take(documents: Documents, numbers: Int64s) -> Documents:
    """A copy of these documents, in this order."""
    ids, _ = gather(documents.ids, documents.offsets, numbers)
    lengths, firsts = gather(documents.sentence_lengths, documents.firsts, numbers)
    if documents.labels is None:
        return Documents(ids, lengths, firsts)
    return Documents(ids, lengths, firsts, gather(documents.labels, documents.firsts, numbers)[0])


def gather(values: NDArray[Any], offsets: Int64s, rows: Int64s) -> tuple[NDArray[Any], Int64s]:
    """Some of the rows that `offsets` bound, end to end, and their new offsets."""
    starts = offsets[rows]
    lengths = offsets[rows + 1] - starts
    places = offsets_of(lengths)
    out = np.empty(places[-1], values.dtype)
    _copy_rows(values, starts, lengths, out, places)
    return out, places


def framed(
    documents: Documents | Rows, before: Sequence[int], after: Sequence[int], dtype: DTypeLike
) -> tuple[NDArray[Any], Int64s]:
    """All documents end to end, each between the same few ids, and their new offsets."""
    offsets = documents.offsets
    places = offsets + (len(before) + len(after)) * np.arange(len(offsets))
    out = np.empty(places[-1], dtype)
    _copy_rows(documents.ids, offsets, np.diff(offsets), out, places + len(before))
    for place, token in enumerate(before):
        out[places[:-1] + place] = token
    for place, token in enumerate(after, -len(after)):
        out[places[1:] + place] = token
    return out, places


@kernel
def _copy_rows(
    values: NDArray[Any], starts: Int64s, lengths: Int64s, out: NDArray[Any], places: Int64s
) -> None:
    for row in range(len(lengths)):
        source, target = values[starts[row] :], out[places[row] :]
        for i in range(lengths[row]):
            target[i] = source[i]
