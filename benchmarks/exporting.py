"""Exports on one core: tokens a CPU-second, beside a plain copy of the same file, and peak memory.

    python benchmarks/exporting.py CORPUS

The cache is CORPUS's ids, repeated to two sizes. Each export is read back and counted first.
"""

import argparse
import shutil
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from harness import Cost, albert_model, check, in_turns, scratch, self_timed

from albert_prep import TokenCache

SEP, SIZES = 3, (35_000_000, 140_000_000)
JOBS = {
    "flat": ["--format=flat"],
    "megatron": ["--format=megatron"],
    "megatron, shuffled, with validation": [
        "--format=megatron",
        "--shuffle",
        "--validation_fraction=0.01",
    ],
}

# The first export, of one copy of the corpus, pays for imports and for loading the kernels.
_EXPORT = """
import sys, time
from albert_prep.cli.main import execute
small, cache, out, *flags = sys.argv[1:]
for source, target in ((small, out + "/warm"), (cache, out)):
    started = time.process_time()
    assert execute(["export", source, f"--output_dir={target}", *flags]) == 0
print(time.process_time() - started)
"""


def export(work: Path, cache: Path, flags: list[str]) -> Cost:
    shutil.rmtree(work / "out", ignore_errors=True)
    paths = [work / "once", cache, work / "out"]
    return self_timed([sys.executable, "-c", _EXPORT, *paths, f"--eos_token={SEP}", *flags])


def copy(work: Path) -> Cost:
    started = time.process_time()
    shutil.copyfile(work / "out/train.bin", work / "out/copy")
    return Cost(time.process_time() - started, 0, "")


def counts_in(folder: Path, size: int) -> np.ndarray:
    counts = np.zeros(size, np.int64)
    for path in folder.glob("*.bin"):
        for part in np.array_split(np.memmap(path, np.uint16, "r"), 50):
            counts += np.bincount(part, minlength=size)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    corpus = parser.parse_args().corpus
    with scratch() as folder:
        work, model = Path(folder), albert_model()
        text = TokenCache.build_or_load(work / "text", input_file=corpus, spm_model_file=model)
        documents, size = list(text), text.vocab_size
        build = partial(TokenCache.build_or_load, key="ids", vocab_size=size, progress=False)
        build(work / "once", documents=documents)
        for wanted in SIZES:
            path = work / str(wanted)
            cache = build(path, documents=documents * -(-wanted // text.num_tokens))
            counts = cache.token_counts(special_tokens=(None, SEP))
            print(f"{counts.sum() / 1e6:.0f} million tokens")
            for name, flags in JOBS.items():
                turns = {"ours": partial(export, work, path, flags), "copy": partial(copy, work)}
                ours, plain = in_turns(turns).values()
                check((counts_in(work / "out", size) == counts).all(), f"{name} has other ids")
                print(
                    f"  {name}: {counts.sum() / ours.seconds / 1e6:.0f} M tokens/s, "
                    f"{ours.seconds / plain.seconds:.1f}x a copy's time, {ours.peak_mb:.0f} MB"
                )
            shutil.rmtree(path)


if __name__ == "__main__":
    main()
