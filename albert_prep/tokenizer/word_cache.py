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
    store64,
    trailing_zeros,
)
from albert_prep.tokenizer.char_table import NO_ROOM, PLAIN_WAY, UNSEEN, CharTable
from albert_prep.tokenizer.segmenters import Model, Scratch, UInt32s, make_scratch, segment

# An entry is one 64-byte cache line: a 24-byte key (the word, then its length in the last
# byte), the word's margin and cost as float32, up to 7 ids, and their number.
_KEY_BYTES, _MOST_IDS = 23, 7
_MARGIN, _COST, _IDS, _COUNT = 6, 7, 8, 15  # in 4-byte steps
_ENTRIES = 1 << 19  # 32 MB a thread; the commonest half million words are nearly all of a corpus

# A float32 sum of size s is rounded by at most s * 2**-24, and two rivals may err in opposite
# ways. One more factor of two is for safety.
_ROUNDING = 2.0**-22
_COST_ALLOWANCE = 32.0  # for the scores of user-defined symbols, which the cost leaves out

_ONES = np.uint64(0x0101010101010101)
_KEY_MASKS = np.array(
    [[(1 << 8 * min(8, max(0, n - 8 * k))) - 1 for k in range(3)] for n in range(_KEY_BYTES + 1)],
    np.uint64,
)


class _Table(NamedTuple):
    """Three views of the same entries."""

    wide: UInt64s
    narrow: UInt32s
    floats: NDArray[np.float32]


def _make_table(entries: int) -> _Table:
    memory = np.zeros((entries + 1) * 64, np.uint8)
    memory = memory[-memory.ctypes.data % 64 :][: entries * 64]
    return _Table(memory.view(np.uint64), memory.view(np.uint32), memory.view(np.float32))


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
            table, scratch = _make_table(_ENTRIES), make_scratch()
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
def _holds(table: _Table, entry: Scalar, a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    wide, at = table.wide, entry * 8
    return ((wide[at] ^ a) | (wide[at + 1] ^ b) | (wide[at + 2] ^ c)) == 0


@helper
def _find(table: _Table, a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """The entry that holds a key; if none does, the complement of the one to put it in.

    Entries come in pairs. A hit in the second moves up, and new words replace only the second,
    so a stream of rare words cannot push out a common one.
    """
    hashed = (a ^ (b * np.uint64(0xC2B2AE3D27D4EB4F)) ^ (c * np.uint64(0x165667B19E3779F9))) + (
        c >> np.uint64(32)
    )
    hashed = (hashed ^ (hashed >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    wide = table.wide
    first = np.int64(hashed >> np.uint64(40)) & ((len(wide) >> 3) - 2)
    if _holds(table, first, a, b, c):
        return first
    if _holds(table, first + 1, a, b, c):
        for i in range(first * 8, first * 8 + 8):
            wide[i], wide[i + 8] = wide[i + 8], wide[i]
        return first
    return ~(first + (wide[first * 8 + 2] != 0))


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
    cost = _COST_ALLOWANCE
    while at < end:
        a, b, c = load64(data, at), load64(data, at + 8), load64(data, at + 16)
        in_a, in_b = _before_space(a), _before_space(b)
        length = min(end - at, in_a + (in_a >> 3) * (in_b + (in_b >> 3) * _before_space(c)))
        if used + 8 > len(ids):
            return NO_ROOM
        if length > _KEY_BYTES:
            entry = -1
            while at + length < end and data[at + length] != 32:
                length += 1
        else:
            a, b = a & _KEY_MASKS[length, 0], b & _KEY_MASKS[length, 1]
            c = (c & _KEY_MASKS[length, 2]) | (np.uint64(length + 1) << np.uint64(56))
            entry = _find(table, a, b, c)
        if entry >= 0:
            for i in range(4):
                store64(ids, used + 2 * i, table.wide[entry * 8 + 4 + i])
            used += table.narrow[entry * 16 + _COUNT]
            margin = np.float64(table.floats[entry * 16 + _MARGIN])
            cost += table.floats[entry * 16 + _COST]
        else:
            after = segment(model, work, data, at, at + length, ids, used)
            if after < 0:
                return after
            if length <= _KEY_BYTES and after - used <= _MOST_IDS:
                table.wide[~entry * 8], table.wide[~entry * 8 + 1] = a, b
                table.wide[~entry * 8 + 2] = c
                _remember(table, ~entry * 16, work, ids, used, after - used)
            used, margin = after, work.verdict[0]
            cost += work.verdict[1]
        if margin <= cost * _ROUNDING:
            return PLAIN_WAY
        at += length + 1
    return used


@helper
def _remember(
    table: _Table, at: Scalar, work: Scratch, ids: UInt32s, start: Scalar, count: Scalar
) -> None:
    table.floats[at + _MARGIN], table.floats[at + _COST] = work.verdict[0], work.verdict[1]
    for i in range(count):
        table.narrow[at + _IDS + i] = ids[start + i]
    table.narrow[at + _COUNT] = count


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
