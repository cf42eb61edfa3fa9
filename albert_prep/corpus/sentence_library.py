"""Splits lines into sentences with sentencex, and ensures that no text is lost.

sentencex holds the GIL, so the threads of a task can call it through a pool of worker processes.
Those processes import this module, so it imports nothing that is slow to load.
"""

import functools
import re
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise

import sentencex

from albert_prep.base.processes import ProcessPool, Send

# sentencex takes quadratic time on text without spaces, such as Chinese. So it is given one
# window of characters at a time, and a shorter window where spaces are rare.
_WINDOW, _UNSPACED_WINDOW = 4096, 256
_CONTEXT = 32  # sentence ends this close to a window's end are ignored: later text may move them
_LINE = re.compile(r"[^\r\n]+")

SentenceEnds = Callable[[list[bytes], str], "array[int]"]

# Starting a worker takes about as long as splitting this much text.
_BYTES_BEFORE_WORKERS = 8 << 20


def sentences_in(text: str, splits: bool, language: str) -> list[str]:
    """Return a document's non-blank lines or, with `splits`, the sentences of those lines."""
    lines = [line for line in _LINE.findall(text) if not line.isspace()]
    return [part for line in lines for part in sentences_of(line, language)] if splits else lines


def sentences_of(line: str, language: str) -> list[str]:
    """Return the sentences of one line, without surrounding white space."""
    bounds = pairwise([0, *_sentence_ends(line, _language_code(language))])
    return [sentence for start, end in bounds if (sentence := line[start:end].strip())]


def sentence_ends(lines: list[bytes], language: str) -> "array[int]":
    """Return the byte offset at which each sentence ends, in the concatenation of the lines."""
    code, ends, offset = _language_code(language), array("q"), 0
    for line in lines:
        text = line.decode()
        if len(text) == len(line):
            ends.fromlist(_sentence_ends(text, code, offset))
        else:
            bounds = pairwise([0, *_sentence_ends(text, code)])
            sizes = (len(text[start:end].encode()) for start, end in bounds)
            ends.extend(offset + size for size in accumulate(sizes))
        offset += len(line)
    return ends


@functools.cache
def dividing_bytes(language: str) -> bytes:
    """Return the printable ASCII characters that can end a sentence or mark a list item."""
    probes = "Aa bb{0} Cc dd{0} Ee", "Aa 1{0} Bb 2{0} Cc", "{0} Aa bb {0} Cc dd {0} Ee"
    return bytes(
        byte
        for byte in range(32, 127)
        if any(len(sentences_of(probe.format(chr(byte)), language)) > 1 for probe in probes)
    )


@functools.cache
def _language_code(language: str) -> str:
    return re.split("[-_]", language.lower())[0]


def _sentence_ends(line: str, language: str, offset: int = 0) -> list[int]:
    """Return where each sentence of a line ends, counting characters from `offset`."""
    ends, at = [offset], 0
    while True:
        window = line[at : at + _WINDOW]
        window = window if _fits(window) else window[:_UNSPACED_WINDOW]
        found = [*accumulate(map(len, _pieces(window, language)[:-1]), initial=offset + at)]
        if at + len(window) == len(line):
            return [*ends[1:], *found[1:], offset + len(line)]
        trusted = at + len(window) - _CONTEXT
        ends += found[1 : bisect_right(found, offset + trusted)]
        # Continue from the last sentence's start if that advances far enough, else from inside it.
        at = ends[-1] - offset if ends[-1] - offset > at + _CONTEXT else trusted - _CONTEXT


def _fits(text: str) -> bool:
    """Return whether the text is short enough, or has enough spaces, to be split quickly."""
    size = len(text)
    # Counting is slow, and the first quarter of ordinary text already has enough spaces.
    return size <= _UNSPACED_WINDOW or any(
        32 * text.count(" ", 0, n) > size for n in (size // 4, size)
    )


def _pieces(text: str, language: str) -> list[str]:
    """Split the text into sentences whose concatenation is exactly `text`."""
    try:
        pieces: list[str] = sentencex.segment(language, text)
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # a Rust panic; its class is not importable
            raise
        return [text]
    return pieces if "".join(pieces) == text else _realigned_pieces(text, pieces)


def _realigned_pieces(text: str, pieces: list[str]) -> list[str]:
    """Split the text after each piece found in it, for when sentencex dropped or changed text."""
    cuts = [0]
    for piece in filter(None, pieces[:-1]):
        if (at := text.find(piece, cuts[-1])) >= 0:
            cuts.append(at + len(piece))
    return [text[start:end] for start, end in pairwise([*cuts, len(text)])]


@contextmanager
def sentence_splitter_pool() -> Iterator[SentenceEnds]:
    """Yield a `sentence_ends` that threads can call at once. Calls must end within the block."""
    seen = 0

    def call(lines: list[bytes], language: str) -> "array[int]":
        nonlocal seen
        if (seen := seen + sum(map(len, lines))) <= _BYTES_BEFORE_WORKERS:
            return sentence_ends(lines, language)
        return pool.call(functools.partial(_split_in_worker, lines, language))

    with ProcessPool() as pool:
        yield call


def _split_in_worker(lines: list[bytes], language: str, _: Send) -> "array[int]":
    return sentence_ends(lines, language)
