"""Start-up, the first compile, a second core, and gzip.

    python benchmarks/running.py CORPUS

CORPUS should take a minute on one core at 10 passes: about 1 GB. The job writes 22 times that under
TMPDIR, or in memory if that is not set.
"""

import argparse
import json
import time
import zlib
from pathlib import Path

from harness import RECIPE, albert_model, albert_prep, check, head_of, job, measure, scratch

from albert_prep.records.shard_file import deflate


def checksums(dataset: Path) -> list[int]:
    manifest = json.loads((dataset / "manifest.json").read_text())
    return [shard["crc32"] for shard in manifest["splits"]["train"]["shards"]]


def compare_deflates(shard: Path) -> None:
    data, timings = shard.read_bytes()[: 16 << 20], {}
    ways = {"ours": deflate, "zlib at 1": lambda d: zlib.compress(d, 1), "zlib at 6": zlib.compress}
    for name, compress in ways.items():
        started = time.perf_counter()
        size = len(compress(memoryview(data)))
        timings[name] = time.perf_counter() - started
        rate, ratio = len(data) / timings[name] / 1e6, timings[name] / timings["ours"]
        print(f"deflate, {name}: {rate:.0f} MB/s, {ratio:.1f}x our time, to {size / len(data):.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--dupe_factor", type=int, default=10)
    args = parser.parse_args()
    flags = [f"--spm_model_file={albert_model()}", *RECIPE]
    with scratch() as folder:
        work, out = Path(folder), Path(folder, "out")
        tiny = head_of(args.corpus, work / "tiny.txt", 20_000)
        print(
            f"--help: {min(measure(albert_prep('run', '--help')) for _ in range(5)).seconds:.2f} s"
        )
        warm = job("run", tiny, out, *flags, cores=None).seconds
        fresh = {"NUMBA_CACHE_DIR": str(work / "kernels")}
        cold = job("run", tiny, out, *flags, repeats=1, cores=None, env=fresh).seconds
        print(f"a tiny job: {warm:.1f} s; the first compile adds {cold - warm:.1f} s")
        flags.append(f"--dupe_factor={args.dupe_factor}")
        one = job("run", args.corpus, out, *flags, repeats=2, cores=1).seconds
        expected = checksums(out)
        two = job("run", args.corpus, out, *flags, repeats=2, cores=2).seconds
        check(checksums(out) == expected, "two cores wrote other bytes")
        print(f"one core: {one:.1f} s; two: {two:.1f} s; {one / two:.2f}x")
        compare_deflates(min(out.glob("train-*")))


if __name__ == "__main__":
    main()
