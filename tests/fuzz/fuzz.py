"""Fuzzes one of `targets.TARGETS` for so many seconds of CPU. CI runs only a few inputs of each.

    pip install atheris
    python -m tests.fuzz.fuzz NAME SECONDS WORK_FOLDER [--plain] [libFuzzer's flags]

Kernels check their indices here, 8-byte loads and stores included, but the fuzzer cannot see their
branches. So with --plain the kernels of `examples` run as Python, where it can, and what it learns
stays in the work folder for the next run. Put what a run finds into test_fuzzed.py.
"""

import gc
import inspect
import itertools
import os
import sys
import time
from pathlib import Path

import atheris


def check_wide_accesses() -> None:
    """NUMBA_BOUNDSCHECK does not reach `load64` and `store64`, which work on addresses."""
    from numba.core import cgutils

    from albert_prep.base import jit

    unchecked = jit._address

    def address(context, builder, signature, arguments, bits):
        if bits == 64:
            array = context.make_array(signature.args[0])(context, builder, arguments[0])
            last = builder.add(
                arguments[1], arguments[1].type(64 // signature.args[0].dtype.bitwidth - 1)
            )
            for index in (arguments[1], last):
                cgutils.do_boundscheck(context, builder, index, array.nitems)
        return unchecked(context, builder, signature, arguments, bits)

    jit._address = address


def run_kernels_as_python() -> None:
    from albert_prep.shards.tfrecord import example_wire

    def load64(data, at):
        assert 0 <= at <= len(data) - 8
        return data[at : at + 8].view("<u8")[0]

    example_wire.load64 = load64
    for name, value in list(vars(example_wire).items()):
        function = getattr(value, "py_func", value)  # a helper is a plain function already
        if inspect.isfunction(function) and function.__module__ == example_wire.__name__:
            setattr(example_wire, name, _on_wide_integers(function, name))


def _on_wide_integers(function, name):
    """Python's integers do not wrap, and NumPy's bytes do not widen, as both do in a kernel."""
    import numpy as np

    def varint(*arguments):
        value, at = function(*arguments)
        return (value + 2**63) % 2**64 - 2**63, at

    def floats(data, *arguments):
        return function(data.astype(np.int32), *arguments)

    return {"_varint": varint, "_floats": floats}.get(name, function)


def main() -> None:
    program, name, seconds, folder, *flags = sys.argv
    work, is_plain = Path(folder), "--plain" in flags
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(work / "kernels"))
    check_wide_accesses()
    from tests.fuzz.targets import TARGETS

    (check, seeds), corpus, path = TARGETS[name], work / name, work / f"{name}.input"
    corpus.mkdir(parents=True, exist_ok=True)
    longest = 0
    for number, seed in enumerate(seeds()):
        longest = max(longest, len(seed))
        (corpus / f"seed-{number}").write_bytes(seed)
        check(seed, path)  # compiles, before code is instrumented
    if is_plain:
        run_kernels_as_python()
    _instrument(is_plain)
    gc.freeze()
    start, executions = time.process_time(), itertools.count(1)

    def run(data):
        check(data, path)
        count, used = next(executions), time.process_time() - start
        if count % 16 == 0:
            gc.collect()  # a tokenizer is a cycle of few objects and many megabytes
        if used >= float(seconds):
            print(f"{name}: {count:,} executions in {used:.0f} s of CPU, and no fault", flush=True)
            os._exit(0)

    # Seeds differ in the kernels' branches, so none may be dropped for adding no coverage.
    usual = ["-keep_seed=1", "-reduce_inputs=0", "-timeout=600", "-rss_limit_mb=4096"]
    usual += [f"-max_len={longest + 64}", f"-artifact_prefix={work}/{name}-"]
    atheris.Setup([program, str(corpus), *usual, *(f for f in flags if f != "--plain")], run)
    atheris.Fuzz()


def _instrument(is_plain: bool) -> None:
    """Only our own functions, and not those that Numba may yet have to compile."""
    import types

    from albert_prep.base.jit import HELPERS

    everything = gc.get_objects()
    compiled = {id(o.py_func) for o in everything if type(o).__name__ == "CPUDispatcher"}
    compiled |= set(map(id, HELPERS))
    for function in everything:
        if type(function) is not types.FunctionType:
            continue
        file = function.__code__.co_filename
        is_wanted = "albert_prep/" in file and "/tests/" not in file
        if is_wanted and (id(function) not in compiled or (is_plain and "example_wire" in file)):
            atheris.instrument_func(function)


if __name__ == "__main__":
    main()
