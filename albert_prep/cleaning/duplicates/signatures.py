"""What stands for a document while duplicates are looked for: a row of uint64.

    digest (2) | band keys (16) | sketch (16)

The digest is of the text. The rest comes from 256 MinHash values over its 5-word shingles, and is
there only for near-duplicates. Documents with a key in common are proposed, and the sketch, which
has four bits of every value, then estimates their similarity with a standard error of about 0.026.
"""

import math

import numpy as np

from albert_prep.base.jit import (
    Bytes,
    Floats,
    Int64s,
    Scalar,
    UInt64s,
    count_ones,
    helper,
    kernel,
    load64,
    store64,
)
from albert_prep.base.rng import make_key, mix
from albert_prep.cleaning.texts import Texts, UInt32s
from albert_prep.cleaning.words import WordHashes, phrase_at

SHINGLE_WORDS = 5
HASHES, BANDS = 256, 16
DIGEST, KEYS, SKETCH = slice(0, 2), slice(1, 2 + BANDS), slice(2 + BANDS, 2 + BANDS + HASHES // 16)
NO_KEY = 0  # of a document with no words, which is like no other unless it is equal

_MULTIPLIERS = np.array([make_key(0, "minhash", n) | 1 for n in range(HASHES)]).astype(np.uint32)
_AT_ONCE, _HASHED_AHEAD = 8, 256  # shingles
_LOW_BITS = np.uint64(0x1111111111111111)


def band_rows(similarity: float | None) -> int:
    """The most values in a band at which 16 bands still propose 94% of pairs at the threshold."""
    if similarity is None:
        return 0
    most = HASHES // BANDS
    return most if similarity >= 1 else min(most, int(math.log(0.16) / math.log(similarity)))


def width(rows: int) -> int:
    """The length of a signature with bands of `rows` values. With none, it is only the digest."""
    return int(SKETCH.stop if rows else DIGEST.stop)


def sign(texts: Texts, words: WordHashes | None, rows: int) -> UInt64s:
    """Each text's signature. Without `rows`, its `words` are not needed."""
    signatures = np.zeros((len(texts.starts), width(rows)), np.uint64)
    _digest(*texts, signatures)
    if rows:
        assert words is not None
        halves, least = (np.empty(n, np.uint32) for n in (2 * (_HASHED_AHEAD + _AT_ONCE), HASHES))
        _min_hash(words, _MULTIPLIERS, rows, halves, least, signatures)
    return signatures


@kernel
def _digest(data: Bytes, starts: Int64s, ends: Int64s, signatures: UInt64s) -> None:
    for text in range(len(starts)):
        end = ends[text]
        first = second = mix(np.uint64(end - starts[text] + 1))
        for at in range(starts[text], end, 8):
            eight = load64(data, at) << np.uint64(8 * max(0, at + 8 - end))
            first, second = mix(first ^ eight), mix(second + first + eight)
        signatures[text, 0], signatures[text, 1] = first, second


@kernel
def _min_hash(
    words: WordHashes,
    multipliers: UInt32s,
    rows: int,
    halves: UInt32s,
    least: UInt32s,
    signatures: UInt64s,
) -> None:
    """A shingle's value i is `low * multipliers[i] + high`, from the halves of its hash.

    By 32 bits alone, millions of short documents would meet by chance. The halves go through
    memory, or the compiler would multiply in 64 bits, at a third of the speed.
    """
    for text in range(len(signatures)):
        start, count = words.starts[text], words.ends[text] - words.starts[text]
        if not count:
            continue
        for i in range(HASHES):
            least[i] = 0xFFFFFFFF
        length = min(count, SHINGLE_WORDS)
        last = start + count - length
        for first in range(start, last + 1, _HASHED_AHEAD):
            some = min(_HASHED_AHEAD, last + 1 - first)
            _hash_shingles(words.hashes[first:], some, length, halves)
            for n in range(0, some, _AT_ONCE):
                _lower(least, multipliers, halves[2 * n :])
        _summarize(least, rows, signatures[text])


@helper
def _hash_shingles(words: UInt64s, count: Scalar, length: Scalar, halves: UInt32s) -> None:
    """The last is repeated, to fill a step."""
    if length < SHINGLE_WORDS:
        store64(halves, 0, mix(phrase_at(words, 0, length)))
    else:
        for n in range(count):  # with a fixed length, this compiles to vector code
            store64(halves, 2 * n, mix(phrase_at(words, n, SHINGLE_WORDS)))
    for n in range(count, count + _AT_ONCE):
        store64(halves, 2 * n, load64(halves, 2 * count - 2))


@helper
def _lower(least: UInt32s, multipliers: UInt32s, halves: UInt32s) -> None:
    for i in range(HASHES):
        lowest = least[i]
        for n in range(_AT_ONCE):
            lowest = min(lowest, np.uint32(halves[2 * n] * multipliers[i] + halves[2 * n + 1]))
        least[i] = lowest


@helper
def _summarize(least: UInt32s, rows: Scalar, signature: UInt64s) -> None:
    for band in range(BANDS):
        key = np.uint64(band)
        for i in range(band * rows, (band + 1) * rows):
            key = (key << np.uint64(32) | key >> np.uint64(32)) + np.uint64(least[i])
            key *= np.uint64(0x9E3779B97F4A7C15)
        signature[2 + band] = mix(key + np.uint64(band))
    for part in range(HASHES // 16):
        packed = np.uint64(0)
        for i in range(16):
            four = np.uint32(least[16 * part + i] * np.uint32(0x9E3779B1)) >> np.uint32(28)
            packed |= np.uint64(four) << np.uint64(4 * i)
        signature[2 + BANDS + part] = packed


def similarities(ones: UInt64s, others: UInt64s) -> Floats:
    """The estimated Jaccard similarity of each pair of sketches."""
    differing = np.empty(len(ones), np.int64)
    _count_differing(ones.copy(), others.copy(), differing)
    return 1 - differing / (HASHES * 15 / 16)  # one in 16 of the unequal values looks equal


@kernel
def _count_differing(ones: UInt64s, others: UInt64s, differing: Int64s) -> None:
    for pair in range(len(ones)):
        differing[pair] = 0
        for part in range(ones.shape[1]):
            bits = ones[pair, part] ^ others[pair, part]
            bits |= bits >> np.uint64(2)
            differing[pair] += count_ones((bits | bits >> np.uint64(1)) & _LOW_BITS)
