"""Reading windows from a token cache on one core, against tokenizing on the fly.

    python benchmarks/windows.py CORPUS

CORPUS is text with a sentence on each line and a blank line between documents.
"""

import argparse
import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import sentencepiece
from harness import Cost, albert_model, check, in_turns, scratch

from albert_prep import TokenCache
from albert_prep.tokenizer.normalization import for_sentencepiece
from albert_prep.tokenizer.spec import Normalization

LENGTH, SEP = 1024, 3


def windows(corpus: Path, documents: list[str], work: Path) -> None:
    flags = {"spm_model_file": albert_model(), "split_digit_comma": False, "progress": False}
    cache = TokenCache.build_or_load(work / "windows", input_file=corpus, **flags)
    processor = sentencepiece.SentencePieceProcessor(model_file=albert_model())
    lines = [
        [for_sentencepiece(line, Normalization()) for line in d.split("\n")] for d in documents
    ]

    def on_the_fly():
        stream = []
        for document in lines:
            for ids in processor.encode(document, num_threads=1):
                stream += ids
            stream.append(SEP)
            while len(stream) >= LENGTH:
                yield np.array(stream[:LENGTH])
                del stream[:LENGTH]

    def timed(read) -> Cost:
        started = time.perf_counter()
        for _ in read():
            pass
        return Cost(time.perf_counter() - started, 0, "")

    ours = cache.windows(LENGTH, eos_token=SEP)
    check(
        all((a == b).all() for a, b in zip(ours, on_the_fly(), strict=True)), "the windows differ"
    )
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    readers = {"slow": on_the_fly, "ordered": lambda: ours, "shuffled": lambda: ours.shuffled(0)}
    costs = in_turns({name: partial(timed, read) for name, read in readers.items()})
    slow = costs.pop("slow").seconds
    for name, (fast, *_) in costs.items():
        rate = len(ours) * LENGTH / fast / 1e6
        print(f"Windows, {name}: {rate:.0f} M tokens/s, {slow / fast:.0f}x tokenizing on the fly")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    corpus = parser.parse_args().corpus
    documents = corpus.read_text("utf-8").strip("\n").split("\n\n")
    with scratch() as folder:
        windows(corpus, documents, Path(folder))


if __name__ == "__main__":
    main()
