"""TFRecord's checksum: CRC-32C, rotated and offset. By instruction on x86, else by table."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from albert_prep.base.jit import Bytes, Scalar, helper, load64

_POLYNOMIAL = 0x82F63B78
_LANE = 128  # in bytes
_BYTE = np.uint64(0xFF)
_WORD = np.uint64(0xFFFFFFFF)


def _make_table() -> NDArray[np.uint32]:
    """Row k < 8 holds the CRC of each byte followed by k zero bytes. Four more are for `_skip`."""
    rows, crc = [], np.arange(256, dtype=np.uint32)
    for _ in range(8):
        crc = (crc >> 1) ^ ((crc & 1) * np.uint32(_POLYNOMIAL))
    for _ in range(_LANE):
        rows.append(crc)
        crc = (crc >> 8) ^ rows[0][crc & 0xFF]
    return np.array(rows[:8] + rows[:-5:-1])


CRC_TABLE = _make_table()


def _targets_sse42(context: Any) -> bool:
    # Numba's disk cache is keyed on these same features, so the answer cannot go stale.
    return "+sse4.2" in context.codegen().magic_tuple()[2].split(",")


def _has_instruction(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.boolean, _targets_sse42(context))

    return types.boolean(), generate


def _instruction(_: Any, crc: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not _targets_sse42(context):
            return arguments[0]  # never reached: has_instruction() is false
        shape = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 2)
        name = "llvm.x86.sse42.crc32.64.64"
        return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), arguments)

    return types.uint64(types.uint64, types.uint64), generate


has_instruction: Callable[[], bool] = intrinsic(_has_instruction)
step_by_instruction: Callable[[Scalar, Scalar], Scalar] = intrinsic(_instruction)


@helper
def step_by_table(crc: Scalar, word: Scalar, table: NDArray[np.uint32]) -> Scalar:
    """The portable twin of the instruction: takes in 8 more bytes."""
    word ^= crc
    crc = np.uint64(0)
    for k in range(8):
        crc ^= table[7 - k, (word >> np.uint64(8 * k)) & _BYTE]
    return crc


@helper
def _step(crc: Scalar, word: Scalar, table: NDArray[np.uint32]) -> Scalar:
    return step_by_instruction(crc, word) if has_instruction() else step_by_table(crc, word, table)


@helper
def _skip(crc: Scalar, table: NDArray[np.uint32]) -> Scalar:
    """Takes in a lane of zeros."""
    skipped = np.uint64(0)
    for k in range(4):
        skipped ^= table[8 + k, (crc >> np.uint64(8 * k)) & _BYTE]
    return skipped


@helper
def masked_crc32c(data: Bytes, start: Scalar, length: Scalar, table: NDArray[np.uint32]) -> Scalar:
    """The checksum that TFRecord stores for `data[start:start + length]`."""
    crc, whole, rest = _WORD, start + (length & ~7), start
    while rest + 3 * _LANE <= whole:  # a step waits for the one before, so three lanes go at once
        second = third = np.uint64(0)
        for at in range(0, _LANE, 8):
            crc = _step(crc, load64(data, rest + at), table)
            second = _step(second, load64(data, rest + at + _LANE), table)
            third = _step(third, load64(data, rest + at + 2 * _LANE), table)
        crc, rest = _skip(_skip(crc, table) ^ second, table) ^ third, rest + 3 * _LANE
    for at in range(rest, whole, 8):
        crc = _step(crc, load64(data, at), table)
    for at in range(whole, start + length):
        crc = (crc >> np.uint64(8)) ^ table[0, (crc ^ data[at]) & _BYTE]
    crc ^= _WORD
    return (((crc >> np.uint64(15)) | (crc << np.uint64(17))) + np.uint64(0xA282EAD8)) & _WORD
