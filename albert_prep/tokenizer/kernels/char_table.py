"""Normalization a character at a time, as a table that a kernel can apply.

The table is filled by the Python rules themselves, 256 characters at a time as they are met. A
character whose result depends on its neighbours is marked, and its line goes the plain way.
"""

import functools
import threading
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from albert_prep.base.jit import Bytes, Int32s, Scalar, helper, load64, store64

# What a helper returns in place of a length.
PLAIN_WAY = -1  # the kernel cannot be sure of this line
NO_ROOM = -2  # the output array is full
UNSEEN = -256  # UNSEEN - c: character c is not in the table yet

# The columns of an entry.
_OFFSET, _LENGTH, _FLAGS, _COMBINING_CLASS = range(4)
_FILLED, _CONTEXTUAL, _BASE, _JOINER = 1, 2, 4, 8

_CHARACTERS = 0x110000
# Ideographs and Hangul syllables: most of the pages ever met, and a rule treats all of one alike.
_UNIFORM_PAGES = (range(0x4E00, 0xA000), range(0xAC00, 0xD700))
LONGEST_RESULT = 48  # bytes; U+FDFA, the longest, becomes 33


class CharArrays(NamedTuple):
    """An entry for each code point, and the UTF-8 that the entries point into."""

    entries: Int32s
    results: Bytes

    @classmethod
    def empty(cls) -> "CharArrays":
        """For a model that has no use for a table."""
        return cls(np.zeros((0, 4), np.int32), np.zeros(0, np.uint8))


class CharTable:
    """The table for one set of rules. Both arrays are untouched memory until they are filled."""

    def __init__(self, rule: Callable[[str], str], *, composes: bool, lowers: bool) -> None:
        self._rule, self._composes, self._lowers = rule, composes, lowers
        entries = np.zeros((_CHARACTERS, 4), np.int32)
        self.arrays = CharArrays(entries, np.zeros(_CHARACTERS * 6, np.uint8))
        self._used = 0
        self._lock = threading.Lock()

    @classmethod
    def unchanged(cls) -> "CharTable":
        """The table that leaves every character as it is."""
        return cls(str, composes=False, lowers=False)

    def fill(self, code: int) -> None:
        """Adds the 256 characters around `code`."""
        entries, results = self.arrays
        page = slice(code & ~255, (code | 255) + 1)
        with self._lock:
            if entries[code, _FLAGS]:
                return
            chars = [chr(c) for c in range(page.start, page.stop)]
            is_uniform = self._rule is str or any(code in pages for pages in _UNIFORM_PAGES)
            same = is_uniform and self._rule(chars[0]) == chars[0]
            texts = chars if same else [self._rule(char) for char in chars]
            encoded = [text.encode() for text in texts]
            lengths = np.array([len(data) for data in encoded])
            start, self._used = self._used, self._used + int(lengths.sum())
            results[start : self._used] = np.frombuffer(b"".join(encoded), np.uint8)
            entries[page, _OFFSET] = start + np.cumsum(lengths) - lengths
            entries[page, _LENGTH] = lengths
            if self._composes and not is_uniform:
                entries[page, _COMBINING_CLASS] = [unicodedata.combining(c) for c in chars]
            judged = chars[:1] if is_uniform else chars
            flags = _FILLED if self._rule is str else list(map(self._flags, judged, texts))
            entries[page, _FLAGS] = flags  # last, since other threads are reading

    def _flags(self, char: str, result: str) -> int:
        flags = _FILLED
        if self._lowers and char != "σ" and "σ" in result:  # a capital sigma may end a word
            flags |= _CONTEXTUAL
        if len(result.encode()) > LONGEST_RESULT:
            flags |= _CONTEXTUAL
        if not self._composes:
            # Marks that are kept get sorted among their neighbours.
            return flags | _CONTEXTUAL * any(map(unicodedata.combining, result))
        bases, joiners = _compositions()
        parts = unicodedata.normalize("NFD", char)
        # A character that is dropped lets its neighbours meet, and perhaps compose.
        flags |= _CONTEXTUAL * (not result or not unicodedata.is_normalized("NFC", char))
        flags |= _BASE * (char in bases or parts != char)
        return flags | _JOINER * (parts[0] in joiners)


def is_stable_under_nfc(char: str) -> bool:
    """Whether no Unicode release's NFC changes a character, or joins it to the one before."""
    first = unicodedata.normalize("NFD", char)[0]
    return char.isascii() or (
        unicodedata.category(char) != "Cn"
        and unicodedata.is_normalized("NFC", char)
        and not unicodedata.combining(first)
        and first not in _compositions()[1]
    )


@functools.cache
def _compositions() -> tuple[frozenset[str], frozenset[str]]:
    """The characters that can be the first, and the second, of two that NFC makes into one."""
    bases = set(map(chr, range(0x1100, 0x1113)))  # Hangul composes by formula, not by table
    joiners = set(map(chr, [*range(0x1161, 0x1176), *range(0x11A8, 0x11C3)]))
    for text in filter(None, map(unicodedata.decomposition, map(chr, range(0x20000)))):
        parts = text.split()  # Python 3.14 also lists Hangul syllables, some in three parts
        if len(parts) == 2 and not text.startswith("<"):
            bases.add(chr(int(parts[0], 16)))
            joiners.add(chr(int(parts[1], 16)))
    return frozenset(bases), frozenset(joiners)


@helper
def decode(data: Bytes, at: Scalar) -> tuple[Scalar, Scalar]:
    """The code point at `at` in valid UTF-8, and where the next one starts."""
    code = np.int64(data[at])
    if code < 0x80:
        return code, at + 1
    size = 2 + (code >= 0xE0) + (code >= 0xF0)
    code &= 0x7F >> size
    for i in range(1, size):
        code = (code << 6) | (data[at + i] & 0x3F)
    return code, at + size


@helper
def apply_table(table: CharArrays, data: Bytes, start: Scalar, end: Scalar, out: Bytes) -> Scalar:
    """Normalizes `data[start:end]` into `out` and returns its length, or one of the codes above."""
    entries, length = table.entries, 0
    after_base, last_class = False, np.int64(0)
    while start < end:
        code, start = decode(data, start)
        flags, rank = entries[code, _FLAGS], np.int64(entries[code, _COMBINING_CLASS])
        if flags == 0:
            return UNSEEN - code
        may_compose = after_base and (flags & _JOINER) != 0
        if flags & _CONTEXTUAL or may_compose or 0 < rank < last_class:
            return PLAIN_WAY
        if length + 2 * LONGEST_RESULT > len(out):
            return PLAIN_WAY
        if rank == 0:
            after_base = (flags & _BASE) != 0
        last_class = rank
        offset, size = entries[code, _OFFSET], entries[code, _LENGTH]
        store64(out, length, load64(table.results, offset))
        for i in range(8, size):
            out[length + i] = table.results[offset + i]
        length += size
    return length
