"""The fast path: each space-delimited word is looked up in a table, and only misses are segmented.

A line of which the kernel cannot be sure goes, whole, through the tokenizer's plain encoder.
"""

import queue
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from albert_prep.corpus.batch import TextBatch
from albert_prep.jit import (
    Bytes,
    Int32s,
    Int64s,
    Scalar,
    UInt64s,
    helper,
    kernel,
    load64,
    prefetch,
    store64,
    trailing_zeros,
)
from albert_prep.tokenizer.char_table import NO_ROOM, PLAIN_WAY, UNSEEN, CharTable
from albert_prep.tokenizer.model_arrays import Model, Scratch, UInt32s
from albert_prep.tokenizer.segmenters import segment

# An entry is one 64-byte cache line: a 24-byte key (the word, then its length in the last
# byte), the word's margin and cost as float32, up to 7 ids, and their number.
_KEY_BYTES, _MOST_IDS = 23, 7
_MARGIN, _COST, _IDS, _COUNT = 6, 7, 8, 15  # in 4-byte steps
_ENTRIES = 1 << 19  # 32 MB a thread; the commonest half million words are nearly all of a corpus

# A float32 sum of size s is rounded by at most s * 2**-24, and two rivals may err in opposite
# ways. One more factor of two is for safety.
_ROUNDING = 2.0**-22
_COST_ALLOWANCE = 32.0  # for the scores of user-defined symbols, which the cost leaves out

_WORDS_AHEAD = 32
_ENTRY, _NEXT = 3, 4  # after a word's key in `_Table.words`: its entry, and where the next starts

_ONES = np.uint64(0x0101010101010101)
# By a word's length. 24 stands for any longer word, whose key is never in the table.
_KEY_MASKS = np.array(
    [[(1 << 8 * min(8, max(0, min(n, 23) - 8 * k))) - 1 for k in range(3)] for n in range(25)],
    np.uint64,
)


class _Table(NamedTuple):
    """Three views of the same entries, and the words that are about to be looked up."""

    wide: UInt64s
    narrow: UInt32s
    floats: NDArray[np.float32]
    words: UInt64s


def _make_table(entries: int) -> _Table:
    memory = np.zeros((entries + 1) * 64, np.uint8)
    memory = memory[-memory.ctypes.data % 64 :][: entries * 64]
    views = memory.view(np.uint64), memory.view(np.uint32), memory.view(np.float32)
    return _Table(*views, np.zeros(_WORDS_AHEAD * 8, np.uint64))


class WordCache:
    """Encodes batches with a compiled model. Threads may share it: each borrows its own table."""

    def __init__(
        self, model: Model, chars: CharTable, plain: Callable[[str], Sequence[int]]
    ) -> None:
        self._model, self._chars, self._plain = model, chars, plain
        self._idle: queue.SimpleQueue[tuple[_Table, Scratch]] = queue.SimpleQueue()

    def encode(self, batch: TextBatch) -> tuple[UInt32s, Int32s]:
        """All ids of the batch, and how many each sentence has."""
        try:
            table, scratch = self._idle.get_nowait()
        except queue.Empty:
            table, scratch = _make_table(_ENTRIES), Scratch.make()
        result = self._encode(batch, table, scratch)
        self._idle.put((table, scratch))
        return result

    def _encode(self, batch: TextBatch, table: _Table, work: Scratch) -> tuple[UInt32s, Int32s]:
        text = (batch.data, batch.starts, batch.ends)
        lengths = np.empty(len(batch.starts), np.int32)
        ids = np.empty(batch.text_bytes // 2 + 1024, np.uint32)
        line = used = 0
        while True:
            line, used, code = _encode_lines(
                self._model, table, work, *text, ids, lengths, line, used
            )
            if line == len(lengths):
                return ids[:used], lengths
            if code <= UNSEEN:
                self._chars.fill(UNSEEN - code)
            elif code == NO_ROOM:
                ids = _grown(ids, used, len(ids))
            else:
                found = self._plain(batch.sentences(slice(line, line + 1))[0])
                if used + len(found) > len(ids):
                    ids = _grown(ids, used, len(found))
                ids[used : used + len(found)], lengths[line] = found, len(found)
                line, used = line + 1, used + len(found)


def _grown(ids: UInt32s, used: int, extra: int) -> UInt32s:
    bigger = np.empty(len(ids) + max(extra, len(ids)), np.uint32)
    bigger[:used] = ids[:used]
    return bigger


@helper
def _before_space(eight: Scalar) -> Scalar:
    """How many of 8 bytes come before the first space."""
    eight ^= _ONES << np.uint64(5)
    return trailing_zeros((eight - _ONES) & ~eight & (_ONES << np.uint64(7))) >> 3


@helper
def _read_words(table: _Table, data: Bytes, at: Scalar, end: Scalar) -> Scalar:
    """Notes the keys of the next words, starts fetching their entries, and returns how many.

    Most of a lookup is the wait for memory. This way the waits for many words overlap.
    """
    words, count = table.words, 0
    while at < end and count < _WORDS_AHEAD:
        a, b, c = load64(data, at), load64(data, at + 8), load64(data, at + 16)
        in_a, in_b = _before_space(a), _before_space(b)
        length = min(end - at, in_a + (in_a >> 3) * (in_b + (in_b >> 3) * _before_space(c)))
        size = np.uint64(length)
        a, b = a & _KEY_MASKS[size, 0], b & _KEY_MASKS[size, 1]
        c = (c & _KEY_MASKS[size, 2]) | ((size + np.uint64(1)) << np.uint64(56))
        hashed = a ^ (b * np.uint64(0xC2B2AE3D27D4EB4F)) ^ (c * np.uint64(0x165667B19E3779F9))
        hashed = (hashed ^ (hashed >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
        entry = (hashed >> np.uint64(32)) & np.uint64(len(table.wide) - 16)
        prefetch(table.wide, np.int64(entry))
        while length > _KEY_BYTES and at + length < end and data[at + length] != 32:
            length += 1
        at += length + 1
        row = words[count * 8 :]
        row[0], row[1], row[2], row[_ENTRY], row[_NEXT] = a, b, c, entry, at
        count += 1
    return count


@helper
def _holds(wide: UInt64s, entry: Scalar, key: UInt64s) -> Scalar:
    a, b, c = load64(wide, entry), load64(wide, entry + 1), load64(wide, entry + 2)
    return ((a ^ key[0]) | (b ^ key[1]) | (c ^ key[2])) == 0


@helper
def _promote(wide: UInt64s, entry: Scalar, key: UInt64s) -> Scalar:
    """Whether the second entry of a pair holds the key. If so, the two change places.

    New words replace only the second, so a stream of rare words cannot push out a common one.
    """
    if not _holds(wide, entry + 8, key):
        return False
    for i in range(entry, entry + 8):
        wide[i], wide[i + 8] = wide[i + 8], wide[i]
    return True


@helper
def _remember(table: _Table, key: UInt64s, work: Scratch, ids: UInt32s, count: Scalar) -> None:
    entry = np.int64(key[_ENTRY])
    entry += 8 * (table.wide[entry + 2] != 0)
    table.wide[entry], table.wide[entry + 1], table.wide[entry + 2] = key[0], key[1], key[2]
    table.floats[2 * entry + _MARGIN] = work.verdict[0]
    table.floats[2 * entry + _COST] = work.verdict[1]
    for i in range(count):
        table.narrow[2 * entry + _IDS + i] = ids[i]
    table.narrow[2 * entry + _COUNT] = count


@helper
def _encode_line(
    model: Model,
    table: _Table,
    work: Scratch,
    data: Bytes,
    at: Scalar,
    end: Scalar,
    ids: UInt32s,
    used: Scalar,
) -> Scalar:
    """Appends one line's ids, and returns where they end, or a code from `char_table`."""
    wide, cost = table.wide, _COST_ALLOWANCE
    while at < end:
        for word in range(_read_words(table, data, at, end)):
            key = table.words[word * 8 :]
            entry, stop = np.int64(key[_ENTRY] & np.uint64(0x7FFFFFFF)), np.int64(key[_NEXT]) - 1
            if used + 8 > len(ids):
                return NO_ROOM
            if _holds(wide, entry, key) or _promote(wide, entry, key):
                for i in range(4):
                    store64(ids, used + 2 * i, load64(wide, entry + 4 + i))
                used += table.narrow[2 * entry + _COUNT]
                margin = np.float64(table.floats[2 * entry + _MARGIN])
                cost += table.floats[2 * entry + _COST]
            else:
                after = segment(model, work, data, at, stop, ids, used)
                if after < 0:
                    return after
                if stop - at <= _KEY_BYTES and after - used <= _MOST_IDS:
                    _remember(table, key, work, ids[used:], after - used)
                used, margin = after, work.verdict[0]
                cost += work.verdict[1]
            if margin <= cost * _ROUNDING:
                return PLAIN_WAY
            at = stop + 1
    return used


@kernel
def _encode_lines(
    model: Model,
    table: _Table,
    work: Scratch,
    data: Bytes,
    starts: Int64s,
    ends: Int64s,
    ids: UInt32s,
    lengths: Int32s,
    line: int,
    used: int,
) -> tuple[int, int, int]:
    """Encodes from `line` on, until done or Python must help. Returns where it is, and why."""
    while line < len(starts):
        after = _encode_line(model, table, work, data, starts[line], ends[line], ids, used)
        if after < 0:
            return line, used, after
        lengths[line] = after - used
        line, used = line + 1, after
    return line, used, 0
