"""A vocabulary as a trie of code points, kept in one hash table.

A node is the number of its slot. A slot holds its parent, its character, the piece that ends
there, and a bit for each child's character modulo 32, which ends most walks without a probe.
"""

from collections.abc import Sequence

import numpy as np

from albert_prep.jit import Int32s, Int64s, Scalar, helper, kernel

_PARENT, _CHAR, PIECE, _CHILDREN = range(4)
ROOT, SECOND_ROOT = 0, 1
NOTHING = -1


def build_trie(pieces: Sequence[str], ids: Sequence[int], roots: Sequence[int]) -> Int32s:
    """The trie in which each piece, under its root, leads to its id. Of twins, the last wins."""
    codes = np.frombuffer("".join(pieces).encode("utf-32-le"), np.int32).copy()
    ends = np.cumsum(np.fromiter(map(len, pieces), np.int64, len(pieces)))
    # Shared prefixes make the nodes about 40% of the characters, so the table stays sparse.
    slots = 1 << (len(codes) * 9 // 8 + 16).bit_length()
    trie = np.full((slots, 4), NOTHING, np.int32)
    trie[:2] = (-2, NOTHING, NOTHING, 0)  # the roots: taken, and nobody's children
    _insert_all(trie, codes, ends, np.array(ids, np.int64), np.array(roots, np.int64))
    return trie


@helper
def _slot(trie: Int32s, node: Scalar, code: Scalar) -> Scalar:
    """The slot that holds this child, or the free one where it would go."""
    mask = len(trie) - 1
    hashed = np.uint64((node << 21) | code) * np.uint64(0x9E3779B97F4A7C15)
    slot = np.int64(hashed >> np.uint64(36)) & mask
    while trie[slot, _PARENT] != NOTHING and (
        trie[slot, _PARENT] != node or trie[slot, _CHAR] != code
    ):
        slot = (slot + 1) & mask
    return slot


@helper
def child(trie: Int32s, node: Scalar, code: Scalar) -> Scalar:
    """The node that `code` leads to from `node`, or NOTHING."""
    if not (trie[node, _CHILDREN] >> (code & 31)) & 1:
        return NOTHING
    slot = _slot(trie, node, code)
    return NOTHING if trie[slot, _PARENT] == NOTHING else slot


@kernel
def _insert_all(trie: Int32s, codes: Int32s, ends: Int64s, ids: Int64s, roots: Int64s) -> None:
    start = 0
    for piece in range(len(ends)):
        node = roots[piece]
        for at in range(start, ends[piece]):
            code = np.int64(codes[at])
            trie[node, _CHILDREN] |= 1 << (code & 31)
            slot = _slot(trie, node, code)
            if trie[slot, _PARENT] == NOTHING:
                trie[slot, _PARENT], trie[slot, _CHAR], trie[slot, _CHILDREN] = node, code, 0
            node = slot
        trie[node, PIECE] = ids[piece]
        start = ends[piece]
