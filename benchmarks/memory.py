"""Peak memory of one worker, as the corpus and dupe_factor grow.

    python benchmarks/memory.py SMALL_CORPUS LARGE_CORPUS

It writes about 85 times the small corpus under TMPDIR, or in memory if that is not set.
"""

import argparse
import sys
from pathlib import Path

from harness import RECIPE, albert_model, albert_prep, job, measure, scratch

BUILD = """
import sys, albert_prep
def documents():
    with open(sys.argv[1], encoding="utf-8") as file:
        yield from file
albert_prep.TokenCache.build_or_load(
    sys.argv[2], documents=documents(), key=sys.argv[1], spm_model_file=sys.argv[3], overwrite=True
)
"""
READ = """
import sys, albert_prep
cache = albert_prep.TokenCache.open(sys.argv[1])
windows = cache.windows(1024, eos_token=3)
assert sum(map(len, cache)) == cache.num_tokens
assert sum(1 for _ in windows) == sum(1 for _ in windows.shuffled(0)) == len(windows)
"""


def without_blank_lines(corpus: Path, target: Path) -> Path:
    with corpus.open("rb") as lines, target.open("wb") as out:
        out.writelines(line for line in lines if line.strip())
    return target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, nargs=2)
    small, large = corpora = parser.parse_args().corpora
    model = albert_model()
    with scratch() as folder:
        out, cache, solid = (Path(folder, name) for name in ("out", "cache", "solid.txt"))

        def run(corpus: Path, passes: int = 1) -> float:
            flags = [f"--spm_model_file={model}", *RECIPE, f"--dupe_factor={passes}"]
            peak = job("run", corpus, out, *flags).peak_mb
            measure(albert_prep("verify", out), cores=None)
            return peak

        def program(text: str, *arguments: object) -> float:
            return measure([sys.executable, "-c", text, *arguments]).peak_mb

        run(small)  # compiles, which takes memory of its own
        first = run(small)
        rows = {
            "run": (first, run(large)),
            "run, dupe_factor 1 and 40": (first, run(small, 40)),
            "run, no blank line": [run(without_blank_lines(corpus, solid)) for corpus in corpora],
        }
        both = [(program(BUILD, corpus, cache, model), program(READ, cache)) for corpus in corpora]
        rows["TokenCache, building"], rows["TokenCache, reading"] = zip(*both, strict=True)
    sizes = " and ".join(f"{corpus.stat().st_size / 1e6:,.0f}" for corpus in corpora)
    print(f"Peak MB for {sizes} MB of text")
    for name, (low, high) in rows.items():
        print(f"  {name:28}{low:6.0f}{high:6.0f}{high / low - 1:+6.0%}")


if __name__ == "__main__":
    main()
