"""Writing a record as a framed tf.train.Example, byte by byte.

    frame    length (8) | its checksum (4) | Example | its checksum (4)
    Example  0a n [ 0a n [ 0a n name | 12 n [ tag n [ 0a n values ] ] ] ... ]

Each n is a varint: the size of what follows. The tag is 1a for int64 values, 12 for floats.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from albert_prep.jit import Bytes, Int64s, Scalar, UInt64s, helper, load64, store64
from albert_prep.records.crc32c import CRC_TABLE, masked_crc32c
from albert_prep.records.features import Feature
from albert_prep.records.masks import Record

# The first three need real varints. The others are a byte for each value, or a float.
_ROLES = (
    "input_ids",
    "masked_lm_positions",
    "masked_lm_ids",
    "input_mask",
    "segment_ids",
    "token_boundary",
    "next_sentence_labels",
    "is_random_next",
    "masked_lm_weights",
)
_IDS, _POSITIONS, _TRUE_IDS, _MASK, _SEGMENTS, _BOUNDARIES, _LABEL, _IS_RANDOM, _WEIGHTS = range(9)
_NAME_BYTES = 24
_EIGHT_ONES = np.uint64(0x0101010101010101)
_TWO_FLOAT_ONES = np.uint64(0x3F8000003F800000)


class Schema(NamedTuple):
    """The features, in order, for the kernel."""

    roles: Int64s
    lengths: Int64s
    names: Bytes  # _NAME_BYTES for each
    name_lengths: Int64s
    pad: int
    varints: UInt64s  # of every id and position, with the size in the top byte
    crc_table: NDArray[np.uint32]

    @classmethod
    def of(cls, features: list[Feature], pad: int, vocab_size: int) -> "Schema":
        """The schema for these features."""
        values = np.arange(max(vocab_size, features[0].length), dtype=np.int64)
        names = bytearray().join(f.stored.encode().ljust(_NAME_BYTES) for f in features)
        return cls(
            np.array([_ROLES.index(f.name) for f in features], np.int64),
            np.array([f.length for f in features], np.int64),
            np.frombuffer(names, np.uint8),
            np.array([len(f.stored) for f in features], np.int64),
            pad,
            _varint_table(values),
            CRC_TABLE,
        )

    def most_bytes(self) -> int:
        """The size that no record exceeds, with room for stores that run past its end."""
        widths = np.where((self.roles <= _TRUE_IDS) | (self.roles == _WEIGHTS), 5, 1)
        return int((widths * self.lengths + 64).sum()) + 64


def _varint_table(values: Int64s) -> UInt64s:
    sizes = 1 + sum(values >= 1 << (7 * k) for k in range(1, 5))
    words = (sizes << 56) | (0x80808080 >> (40 - 8 * sizes))
    for k in range(5):
        words |= ((values >> (7 * k)) & 0x7F) << (8 * k)
    return np.asarray(words, np.uint64)


class Facts(NamedTuple):
    """What the arrays of a `Record` do not say."""

    length: Scalar
    b_start: Scalar
    predictions: Scalar
    label: Scalar
    is_random: Scalar


@helper
def _size(value: Scalar) -> Scalar:
    """The bytes of a varint."""
    return 1 + (value >= 1 << 7) + (value >= 1 << 14) + (value >= 1 << 21) + (value >= 1 << 28)


@helper
def _put_header(out: Bytes, at: Scalar, tag: Scalar, size: Scalar) -> Scalar:
    out[at] = tag
    while size >= 0x80:
        at += 1
        out[at] = (size & 0x7F) | 0x80
        size >>= 7
    out[at + 1] = size
    return at + 2


@helper
def _wrapped(size: Scalar) -> Scalar:
    """The size of a field that holds `size` bytes."""
    return 1 + _size(size) + size


@helper
def _payload_size(schema: Schema, record: Record, facts: Facts, feature: Scalar) -> Scalar:
    role, length = schema.roles[feature], schema.lengths[feature]
    if role > _TRUE_IDS:
        return length * 4 if role == _WEIGHTS else length
    values = (record.ids, record.positions, record.true_ids)[role]
    count = facts.length if role == _IDS else facts.predictions
    size = (length - count) * (_size(schema.pad) if role == _IDS else 1)
    for i in range(count):
        size += _size(values[i])
    return size


@helper
def _fill(out: Bytes, start: Scalar, stop: Scalar, eight: Scalar) -> None:
    """May run 7 bytes past `stop`, which whatever is written next covers."""
    for at in range(start, stop, 8):
        store64(out, at, eight)


@helper
def _put_payload(
    schema: Schema, record: Record, facts: Facts, role: Scalar, out: Bytes, at: Scalar, end: Scalar
) -> None:
    if role <= _TRUE_IDS:
        values = (record.ids, record.positions, record.true_ids)[role]
        for i in range(facts.length if role == _IDS else facts.predictions):
            word = schema.varints[np.uint32(values[i])]
            store64(out, at, word)
            at += np.int64(word >> np.uint64(56))
        while role == _IDS and schema.pad and at < end:
            store64(out, at, schema.varints[schema.pad])
            at += _size(schema.pad)
    elif role == _BOUNDARIES:
        for i in range(0, facts.length, 8):
            store64(out, at + i, load64(record.boundaries, i))
        at += facts.length
    elif role == _WEIGHTS:
        _fill(out, at, at + 4 * facts.predictions, _TWO_FLOAT_ONES)
        at += 4 * facts.predictions
    elif role in (_MASK, _SEGMENTS):
        ones = at + facts.b_start if role == _SEGMENTS else at
        _fill(out, at, ones, np.uint64(0))
        at += facts.length
        _fill(out, ones, at, _EIGHT_ONES)
    else:
        out[at] = facts.label if role == _LABEL else facts.is_random
        at += 1
    _fill(out, at, end, np.uint64(0))


@helper
def put_record(
    schema: Schema, record: Record, facts: Facts, sizes: Int64s, out: Bytes, start: Scalar
) -> Scalar:
    """Writes a framed record at `out[start]` and returns its end. `sizes` is working memory."""
    total = 0
    for feature in range(len(schema.roles)):
        sizes[feature] = _payload_size(schema, record, facts, feature)
        value = _wrapped(_wrapped(_wrapped(sizes[feature])))
        total += _wrapped(_wrapped(schema.name_lengths[feature]) + value)
    length = _wrapped(total)
    store64(out, start, np.uint64(length))
    store64(out, start + 8, masked_crc32c(out, start, 8, schema.crc_table))
    at = _put_header(out, start + 12, 0x0A, total)
    for feature in range(len(schema.roles)):
        role, name, size = schema.roles[feature], schema.name_lengths[feature], sizes[feature]
        at = _put_header(out, at, 0x0A, _wrapped(name) + _wrapped(_wrapped(_wrapped(size))))
        at = _put_header(out, at, 0x0A, name)
        for i in range(0, _NAME_BYTES, 8):
            store64(out, at + i, load64(schema.names, feature * _NAME_BYTES + i))
        at = _put_header(out, at + name, 0x12, _wrapped(_wrapped(size)))
        at = _put_header(out, at, 0x12 if role == _WEIGHTS else 0x1A, _wrapped(size))
        at = _put_header(out, at, 0x0A, size)
        _put_payload(schema, record, facts, role, out, at, at + size)
        at += size
    store64(out, at, masked_crc32c(out, start + 12, length, schema.crc_table))
    return at + 4
