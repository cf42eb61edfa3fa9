"""Decorators that declare kernels, CPU operations that Numba lacks, and flat-array helpers.

A kernel is a Numba function over flat arrays. Kernels have no bounds checks and rarely allocate, so
the caller must pass large enough arrays. To test with bounds checks, set NUMBA_BOUNDSCHECK=1 and
point NUMBA_CACHE_DIR at an empty folder.
"""

import functools
import io
import os
import pickletools
import stat
import sys
import tempfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from inspect import isfunction
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, is_jitted, register_jitable
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
UInt64s = NDArray[np.uint64]
Floats = NDArray[np.float64]
# A scalar inside a kernel. NumPy's type hints do not describe Numba's integer arithmetic.
Scalar = Any

F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing, so they need no reference counts, which would cost two atomic
# operations each time that an array is passed or sliced.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
HELPERS: set[Callable[..., Any]] = set()  # every function that is declared with `helper`

# Once glibc has freed a block this large, it keeps smaller blocks for reuse. Without this line,
# each batch's arrays get new pages, and the page faults cost as much as reading the text.
np.empty(16 << 20, np.uint8)


def kernel(function: F) -> F:
    """Declare a kernel that compiles on first use, is cached on disk, and runs without the GIL."""
    return _cached(function, {"nogil": True, **_OPTIONS})


def allocating_kernel(function: F) -> F:
    """Declare a kernel that may allocate arrays, at the cost of reference counting."""
    return _cached(function, {"nogil": True, **_OPTIONS, "_nrt": True})


def _cached(function: F, options: dict[str, Any]) -> F:
    # Numba invalidates its cache only when a kernel's own file changes. A checksum in the name
    # also covers the helpers that are compiled into the kernel.
    function.__qualname__ += f"_{_imported_code(function.__module__):08x}"
    for folder in (lambda: numba.config.CACHE_DIR, _private_folder):
        original_folder = numba.config.CACHE_DIR
        try:
            numba.config.CACHE_DIR = folder()
            compiled = numba.njit(cache=True, **options)(function)
            if is_jitted(compiled):  # false under NUMBA_DISABLE_JIT=1
                _remove_damaged_files(compiled.stats.cache_path, function.__qualname__)
            return cast(F, compiled)
        except (RuntimeError, OSError):  # neither the install nor the home folder is writable
            continue
        finally:
            numba.config.CACHE_DIR = original_folder
    return cast(F, numba.njit(**options)(function))


def _remove_damaged_files(folder: str, kernel_name: str) -> None:
    """Remove a kernel's cache files that a crash or a full disk has left incomplete.

    Numba fails on such a file in every later run, but compiles the kernel again if it is missing.
    """
    for path in Path(folder).glob(f"*.{kernel_name}-*.nb[ic]"):
        with suppress(FileNotFoundError):  # another worker has removed it
            content = io.BytesIO(path.read_bytes())
            try:
                for _ in range(2 if path.suffix == ".nbi" else 1):  # an index is two pickles
                    list(pickletools.genops(content))  # parses a pickle without running it
            except (ValueError, OverflowError):
                path.unlink()


def helper(function: F) -> F:
    """Declare an inlined function that only kernels can call.

    It has no Python entry point, because that would account for most of its compile time. Unlike
    `njit`, `register_jitable` does not compile it again for each constant that it is called with.
    """
    HELPERS.add(function)
    return cast(
        F, register_jitable(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)
    )


@functools.cache
def _imported_code(module: str) -> int:
    """Return a checksum of the files whose compiled code `module` imports, even indirectly."""
    dependencies = {
        value.__module__
        for value in vars(sys.modules[module]).values()
        if is_jitted(value) or (isfunction(value) and value in HELPERS)
    }
    checksum = 0
    for dependency in sorted((dependencies | {__name__}) - {module}):
        source = Path(str(sys.modules[dependency].__file__)).read_bytes()
        checksum = zlib.crc32(source, checksum ^ _imported_code(dependency))
    return checksum


def _private_folder() -> str:
    """Return a temporary cache folder. It holds code, so other users must not have write access."""
    folder = os.path.join(tempfile.gettempdir(), f"albert_prep-kernels-{os.getuid()}")
    os.makedirs(folder, mode=0o700, exist_ok=True)
    status = os.lstat(folder)
    if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(folder)
    return folder


def _address(context: Any, builder: Any, signature: Any, arguments: Any, bits: int) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), ir.IntType(bits).as_pointer())


def _load64(_: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, 64), align=1)

    return types.uint64(data, types.int64), generate


def _store64(_: Any, data: Any, at: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments, 64), align=1)
        return context.get_dummy_value()

    return types.void(data, types.int64, types.uint64), generate


def _prefetch(_: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, number = _address(context, builder, signature, arguments, 8), ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        # The last three arguments mean: for reading, keep in all cache levels, data cache.
        builder.call(function, [address, number(0), number(3), number(1)])
        return context.get_dummy_value()

    return types.void(data, types.int64), generate


def _places_between(_: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), 64)

        def repeated(byte: Any) -> Any:
            first = builder.insert_element(vector(None), byte, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), 64)(None))

        address = _address(context, builder, signature, arguments, 8)
        loaded = builder.load(builder.bitcast(address, vector.as_pointer()), align=1)
        above = builder.sub(loaded, repeated(arguments[2]))
        width = repeated(builder.sub(arguments[3], arguments[2]))
        return builder.bitcast(builder.icmp_unsigned("<=", above, width), ir.IntType(64))

    return types.uint64(data, types.int64, types.uint8, types.uint8), generate


def _places_of(_: Any, data: Any, at: Any, byte: Any) -> Any:
    signature, between = _places_between(_, data, at, byte, byte)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return between(context, builder, signature, [*arguments, arguments[2]])

    return types.uint64(data, types.int64, types.uint8), generate


def _trailing_zeros(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.uint64), generate


def _leading_zeros(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.uint64), generate


def _count_ones(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), generate


# These are LLVM's own operations, so they work on every little-endian processor.
# load64(array, i) and store64(array, i, value) access the 8 bytes that start at element i.
load64: Callable[[NDArray[Any], Scalar], Scalar] = intrinsic(_load64)
store64: Callable[[NDArray[Any], Scalar, Scalar], None] = intrinsic(_store64)
prefetch: Callable[[NDArray[Any], Scalar], None] = intrinsic(_prefetch)
# places_of(array, i, byte) has bit k set if array[i + k] is that byte, for k under 64.
places_of: Callable[[Bytes, Scalar, Scalar], Scalar] = intrinsic(_places_of)
# places_between(array, i, low, high) likewise marks the bytes from low to high, inclusive.
places_between: Callable[[Bytes, Scalar, Scalar, Scalar], Scalar] = intrinsic(_places_between)
trailing_zeros: Callable[[Scalar], Scalar] = intrinsic(_trailing_zeros)
leading_zeros: Callable[[Scalar], Scalar] = intrinsic(_leading_zeros)
count_ones: Callable[[Scalar], Scalar] = intrinsic(_count_ones)


def offsets_of(lengths: NDArray[Any] | Sequence[int]) -> NDArray[np.int64]:
    """Return the start offset of each consecutive run, followed by the end of the last run."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets
