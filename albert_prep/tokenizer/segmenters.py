"""Compiled segmenters for one word: SentencePiece's unigram model and BERT's WordPiece."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from albert_prep.jit import Bytes, Floats, Int32s, Scalar, helper
from albert_prep.tokenizer.char_table import NO_ROOM, PLAIN_WAY, CharArrays, apply_table, decode
from albert_prep.tokenizer.trie import NOTHING, PIECE, ROOT, SECOND_ROOT, child

UInt32s = NDArray[np.uint32]

SPACE_MARK = 0x2581
LONGEST_WORDPIECE_WORD = 200
# A longer run of text with no space, once normalized, goes the plain way.
_WORD_BYTES = 1 << 16
# The most ids that one character yields: 4 fallback bytes, and 2 more from a digit and a comma.
_IDS_PER_CHAR = 6
_NO_PATH = -1e30

# The columns of the lattice, which has a row for each place between characters.
_BEST, _RUNNER_UP, _MARGIN = range(3)
_FROM, _VIA = range(2)


class Model(NamedTuple):
    """A tokenizer as flat arrays. WordPiece uses only the first four fields."""

    is_wordpiece: bool
    chars: CharArrays
    trie: Int32s
    unk: int
    scores: NDArray[np.float32]  # NaN for a user-defined symbol
    unk_score: float
    rules: UInt32s  # the model's own normalization: a double-array trie over bytes
    replacements: Bytes  # what the rules lead to, each ended by a zero byte
    byte_ids: Int32s  # empty without byte fallback
    rewrite_at: Int32s  # piece p is written as rewrites[rewrite_at[p]:rewrite_at[p + 1]]
    rewrites: Int32s


class Scratch(NamedTuple):
    """One thread's working memory. `verdict` is the last word's margin and cost."""

    text: Bytes
    codes: Int32s
    lattice: Floats
    links: Int32s
    verdict: Floats


def make_scratch() -> Scratch:
    """Working memory for one thread."""
    return Scratch(
        np.zeros(_WORD_BYTES, np.uint8),
        np.zeros(_WORD_BYTES, np.int32),
        np.zeros((_WORD_BYTES + 1, 3)),
        np.zeros((_WORD_BYTES + 1, 2), np.int32),
        np.zeros(2),
    )


@helper
def segment(
    model: Model, work: Scratch, data: Bytes, start: Scalar, end: Scalar, out: UInt32s, at: Scalar
) -> Scalar:
    """Writes the ids of `data[start:end]` from `out[at]` on; returns their end, or a code."""
    length = apply_table(model.chars, data, start, end, work.text)
    if length < 0:
        return length
    if model.is_wordpiece:
        count = _decode_all(work.text, length, work.codes)
    else:
        count = _apply_model_rules(model, work.text, length, work.codes)
    if count < 0:
        return count
    if at + _IDS_PER_CHAR * count + 8 > len(out):
        return NO_ROOM
    if model.is_wordpiece:
        work.verdict[0], work.verdict[1] = -_NO_PATH, 0.0
        return _wordpiece(model, work.codes, count, out, at)
    _find_best_path(model, work, count)
    return _write_path(model, work, count, out, at)


@helper
def _decode_all(text: Bytes, length: Scalar, codes: Int32s) -> Scalar:
    at = count = 0
    while at < length:
        codes[count], at = decode(text, at)
        count += 1
    return count


@helper
def _longest_piece(
    trie: Int32s, node: Scalar, codes: Int32s, start: Scalar, end: Scalar
) -> tuple[Scalar, Scalar]:
    piece, stop = NOTHING, start
    for i in range(start, end):
        node = child(trie, node, np.int64(codes[i]))
        if node == NOTHING:
            break
        if trie[node, PIECE] != NOTHING:
            piece, stop = trie[node, PIECE], i + 1
    return piece, stop


@helper
def _wordpiece(model: Model, codes: Int32s, count: Scalar, out: UInt32s, at: Scalar) -> Scalar:
    """Longest match first, in each stretch between spaces."""
    start = 0
    while start < count:
        end = start
        while end < count and codes[end] != 32:
            end += 1
        first, root = at, np.int64(ROOT)
        too_long = end - start > LONGEST_WORDPIECE_WORD
        while start < end:
            piece, start = _longest_piece(model.trie, root, codes, start, end)
            if piece == NOTHING or too_long:
                piece, start, at = model.unk, end, first
            out[at] = piece
            at, root = at + 1, np.int64(SECOND_ROOT)
        start = end + 1
    return at


@helper
def _base(unit: Scalar) -> Scalar:
    """Where the children of a unit of the double array lie, relative to it."""
    return (unit >> 10) << ((unit & 512) >> 6)


@helper
def _longest_rule(
    rules: UInt32s, text: Bytes, start: Scalar, length: Scalar
) -> tuple[Scalar, Scalar]:
    """The replacement of the longest rule that matches at `start`, and where the match ends.

    With no match the end is `start`. It is NOTHING if a rule might reach into another word.
    """
    replacement, end = np.int64(NOTHING), start
    node = _base(np.int64(rules[0]))
    for i in range(start, length + 1):
        byte = np.int64(text[i]) if i < length else 32
        node ^= byte
        unit = np.int64(rules[node])
        if byte == 0 or (unit & 0x800000FF) != byte:
            break
        if i == length or byte == 32:
            return NOTHING, NOTHING
        node ^= _base(unit)
        if unit & 256:
            replacement, end = np.int64(rules[node]) & 0x7FFFFFFF, i + 1
    return replacement, end


@helper
def _end_of_symbol(trie: Int32s, text: Bytes, at: Scalar, length: Scalar) -> Scalar:
    """Where the longest user-defined symbol at `at` ends; rules leave those alone."""
    node, end = np.int64(SECOND_ROOT), at
    while at < length:
        code, at = decode(text, at)
        node = child(trie, node, code)
        if node == NOTHING:
            break
        if trie[node, PIECE] != NOTHING:
            end = at
    return end


@helper
def _apply_model_rules(model: Model, text: Bytes, length: Scalar, codes: Int32s) -> Scalar:
    """SentencePiece's own normalization, into code points with one mark for each run of spaces."""
    codes[0] = SPACE_MARK
    at, count = 0, 1
    while at < length:
        replacement, end = NOTHING, _end_of_symbol(model.trie, text, at, length)
        if end == at:
            replacement, end = _longest_rule(model.rules, text, at, length)
        if end == NOTHING:
            return PLAIN_WAY
        source, start = text, at
        if replacement == NOTHING:
            stop = end = max(end, decode(text, at)[1])
        else:
            source, start, stop = model.replacements, replacement, replacement
            while source[stop] != 0:
                stop += 1
        if count + stop - start > len(codes):
            return PLAIN_WAY
        while start < stop:
            code, start = decode(source, start)
            if code == SPACE_MARK:  # a literal one is trimmed or not by its place in the line
                return PLAIN_WAY
            if code != 32 or codes[count - 1] != SPACE_MARK:
                codes[count] = SPACE_MARK if code == 32 else code
                count += 1
        at = end
    return count - (codes[count - 1] == SPACE_MARK)


@helper
def _offer(work: Scratch, start: Scalar, end: Scalar, piece: Scalar, score: Scalar) -> None:
    lattice = work.lattice
    total, best = lattice[start, _BEST] + score, lattice[end, _BEST]
    lattice[end, _RUNNER_UP] = max(lattice[end, _RUNNER_UP], min(total, best))
    if total > best:
        lattice[end, _BEST] = total
        work.links[end, _FROM], work.links[end, _VIA] = start, piece


@helper
def _find_best_path(model: Model, work: Scratch, count: Scalar) -> None:
    """Viterbi's algorithm, which also notes how safely each choice was won.

    SentencePiece sums float32 scores along the whole line, so rounding can settle a close choice
    either way. Rivals agree up to the last place that no piece spans, and round at most once a
    character after it: hence a margin per character. `doubt` covers user-defined symbols, whose
    score is within 0.1 a byte of zero but differs between SentencePiece's releases.
    """
    lattice, trie = work.lattice, model.trie
    for i in range(count + 1):
        lattice[i, _BEST] = lattice[i, _RUNNER_UP] = _NO_PATH
    lattice[0, _BEST] = 0.0
    agreed, reach, doubt = 0, 0, 0.0
    for start in range(count):
        if reach <= start:
            agreed, doubt = start, 0.0
        node, has_single = np.int64(ROOT), False
        for i in range(start, count):
            node = child(trie, node, np.int64(work.codes[i]))
            if node == NOTHING:
                break
            piece = np.int64(trie[node, PIECE])
            if piece != NOTHING:
                score = np.float64(model.scores[piece])
                if score != score:
                    score, doubt = np.float64(0), doubt + 0.4 * (i + 1 - start)
                _offer(work, start, i + 1, piece, score)
                reach, has_single = max(reach, i + 1), has_single or i == start
        if not has_single:
            _offer(work, start, start + 1, model.unk, model.unk_score)
        lead = lattice[start + 1, _BEST] - lattice[start + 1, _RUNNER_UP]
        lattice[start + 1, _MARGIN] = (lead - doubt) / (start + 1 - agreed)


@helper
def _write_path(model: Model, work: Scratch, count: Scalar, out: UInt32s, at: Scalar) -> Scalar:
    """Follows the links back from the end, writing ids in reverse, then turns them round."""
    first, end, margin, later = at, count, -_NO_PATH, np.int64(NOTHING)
    while end > 0:
        piece = np.int64(work.links[end, _VIA])
        margin = min(margin, work.lattice[end, _MARGIN])
        if piece == model.unk and len(model.byte_ids):
            at = _write_bytes_reversed(model.byte_ids, np.int64(work.codes[end - 1]), out, at)
        elif piece != model.unk or later != model.unk:  # a run of unknowns is one id
            for i in range(model.rewrite_at[piece + 1] - 1, model.rewrite_at[piece] - 1, -1):
                out[at] = model.rewrites[i]
                at += 1
        end, later = work.links[end, _FROM], piece
    for i in range((at - first) >> 1):
        out[first + i], out[at - 1 - i] = out[at - 1 - i], out[first + i]
    work.verdict[0], work.verdict[1] = margin, abs(work.lattice[count, _BEST])
    return at


@helper
def _write_bytes_reversed(byte_ids: Int32s, code: Scalar, out: UInt32s, at: Scalar) -> Scalar:
    size = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    for i in range(size - 1):
        out[at + i] = byte_ids[0x80 | (code & 0x3F)]
        code >>= 6
    out[at + size - 1] = byte_ids[code if size == 1 else ((0xF00 >> size) & 0xFF) | code]
    return at + size
