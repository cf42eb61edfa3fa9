"""The fast path: each space-delimited word is looked up in a table, and only misses are segmented.

If the kernel cannot segment a word, the tokenizer's plain encoder encodes the whole line. Rounding
makes a near-tie depend on all the words before it, so after a near-tie the plain encoder gets the
line up to that word.
"""

import queue
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from albert_prep.base.jit import Bytes, Int32s, Int64s, kernel, load64
from albert_prep.corpus.batch import TextBatch
from albert_prep.tokenizer.kernels.char_table import NO_ROOM, UNSEEN, USE_PLAIN_ENCODER, CharTable
from albert_prep.tokenizer.kernels.segmenters import segment
from albert_prep.tokenizer.kernels.trie import Model, Scratch, UInt32s
from albert_prep.tokenizer.kernels.unigram import ROUNDING, survives_rounding
from albert_prep.tokenizer.kernels.word_table import (
    ENTRY,
    KEY_BYTES,
    MOST_IDS,
    Table,
    Words,
    borrowed,
    find_words,
    grown,
    holds,
    make_keys,
    prefetch_second_entries,
    promote,
    recall,
    remember,
)

_COST_ALLOWANCE = 32.0  # for the scores of user-defined symbols, which the cost leaves out


class WordCache:
    """Encodes batches with a compiled model. Threads may share it: each borrows its own table."""

    def __init__(
        self, model: Model, chars: CharTable, plain: Callable[[str], Sequence[int]]
    ) -> None:
        self._model, self._chars, self._plain = model, chars, plain
        self._idle: queue.SimpleQueue[tuple[Table, Words, Scratch]] = queue.SimpleQueue()

    def encode(self, batch: TextBatch) -> tuple[UInt32s, Int32s]:
        """Return all ids of the batch, and the number of ids in each sentence."""
        with borrowed(self._idle) as memory:
            return self._encode(batch, memory)

    def _encode(
        self, batch: TextBatch, memory: tuple[Table, Words, Scratch]
    ) -> tuple[UInt32s, Int32s]:
        text = (batch.data, batch.starts, batch.ends)
        lengths = np.empty(len(batch.starts), np.int32)
        ids = np.empty(batch.text_bytes // 2 + 1024, np.uint32)
        line = used = 0
        while True:
            line, used, status, rest = _encode_lines(
                self._model, *memory, *text, ids, lengths, line, used
            )
            if line == len(lengths):
                return ids[:used], lengths
            if status <= UNSEEN:
                self._chars.fill(UNSEEN - status)
            elif status == NO_ROOM:
                ids = grown(ids, used, len(ids))
            else:
                head = str(batch.data.data[batch.starts[line] : rest.offset], "utf-8")
                head_ids = np.array(self._plain(head), np.uint32)
                line_ids = np.append(head_ids, ids[rest.ids_start : rest.ids_end])
                if used + len(line_ids) > len(ids):
                    ids = grown(ids, used, len(line_ids))
                ids[used : used + len(line_ids)], lengths[line] = line_ids, len(line_ids)
                line, used = line + 1, used + len(line_ids)


class _Rest(NamedTuple):
    """The part of a line that the kernel has encoded: where its text starts, and its ids."""

    offset: int
    ids_start: int
    ids_end: int


@kernel
def _encode_lines(
    model: Model,
    table: Table,
    words: Words,
    work: Scratch,
    data: Bytes,
    starts: Int64s,
    ends: Int64s,
    ids: UInt32s,
    lengths: Int32s,
    line: int,
    used: int,
) -> tuple[int, int, int, _Rest]:
    """Encode from `line` on, until the batch ends or the kernel needs Python.

    Return the line at which to resume, the number of ids in finished lines, a status code, and the
    part of that line that the plain encoder need not encode.
    """
    keys, wide, settled, line_cost, done = words.keys, table.wide, used, _COST_ALLOWANCE, 0
    tie_end = after_tie = 0  # where the line's last near-tie ends, in the text and in the ids
    while line < len(starts):
        count, done = find_words(words, data, starts, ends, line, done)
        make_keys(words, count, data, wide)
        prefetch_second_entries(wide, keys, count)
        for word in range(count):
            entry = np.int64(load64(keys, 4 * word + ENTRY))
            if used + 8 > len(ids):
                return line, settled, NO_ROOM, _Rest(0, 0, 0)
            after, margin, cost = used, 0.0, 0.0
            is_known = holds(wide, entry, keys, 4 * word) or promote(wide, entry, keys, 4 * word)
            if is_known:
                after, margin, cost = recall(table, entry, ids, used)
            if margin <= (line_cost + cost) * ROUNDING:  # a new word, or a possible near-tie
                start, stop = words.starts[word], words.stops[word]
                after = segment(model, work, data, start, stop, ids, used)
                if after < 0:
                    return line, settled, after, _Rest(ends[line], 0, 0)
                if not is_known and stop - start <= KEY_BYTES and after - used <= MOST_IDS:
                    remember(table, keys[4 * word :], work, ids[used:], after - used)
                margin, cost = work.verdict[0], work.verdict[1]
                if margin <= (line_cost + cost) * ROUNDING and not survives_rounding(
                    model, work, line_cost + cost, stop - starts[line]
                ):
                    tie_end, after_tie = stop, after
            used, line_cost = after, line_cost + cost
            if words.stops[np.uint64(word)] == ends[np.uint64(line)]:
                if tie_end:
                    return line, settled, USE_PLAIN_ENCODER, _Rest(tie_end, after_tie, used)
                lengths[np.uint64(line)] = used - settled
                line, settled, line_cost = line + 1, used, _COST_ALLOWANCE
    return line, used, 0, _Rest(0, 0, 0)
