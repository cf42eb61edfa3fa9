"""Each input format's rate on one core, against plain text, and its peak memory at two sizes.

    python benchmarks/formats.py CORPUS

CORPUS is text with a sentence on each line and a blank line between documents.
"""

import argparse
import bz2
import csv
import gzip
import json
import lzma
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import zstandard
from harness import Cost, albert_model, check, digest_of, in_turns, scratch, tokenizing

LARGER = 4  # times the corpus, for the second memory figure
COMPRESSORS = {
    "gz": lambda data: gzip.compress(data, 6),
    "zst": zstandard.compress,
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=1),
}


def write(kind: str, documents: list[str], folder: Path, copies: int = 1) -> Path:
    folder.mkdir(exist_ok=True)
    path, text = folder / f"corpus.{kind}", ("\n\n".join(documents) + "\n\n").encode()
    if kind == "parquet":
        pq.write_table(pa.table({"text": documents * copies}), path, row_group_size=2000)
    elif kind == "csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["text"], *([d] for d in documents * copies)])
    elif kind == "jsonl":
        path.write_text("".join(json.dumps({"text": d}) + "\n" for d in documents) * copies)
    elif kind == "wiki":
        articles = (
            f'<doc id="{n}" url="" title="">\n{d}\n</doc>\n' for n, d in enumerate(documents)
        )
        path.write_text("".join(articles) * copies, "utf-8")
    else:
        path.write_bytes(COMPRESSORS.get(kind, bytes)(text) * copies)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    corpus = parser.parse_args().corpus
    documents = corpus.read_text("utf-8").strip("\n").split("\n\n")
    size, model = corpus.stat().st_size / 1e6, albert_model()
    kinds = ("txt", "jsonl", "parquet", *COMPRESSORS, "csv", "wiki")
    cases = {kind: (kind, False) for kind in kinds} | {"jsonl, into sentences": ("jsonl", True)}
    with scratch() as folder:
        work = Path(folder)
        tiny, usual, larger = (
            {kind: write(kind, texts, work / name, copies) for kind in kinds}
            for name, texts, copies in (
                ("tiny", documents[:2], 1),
                ("usual", documents, 1),
                ("larger", documents, LARGER),
            )
        )

        def turn(files: dict[str, Path], name: str) -> Cost:
            kind, splits = cases[name]
            flags = {"spm_model_file": model, "split_sentences": splits}
            return tokenizing(files[kind], work / name, tiny[kind], **flags)

        costs = in_turns({name: partial(turn, usual, name) for name in cases})
        check(len({digest_of(work / kind) for kind in kinds}) == 1, "the formats' ids differ")
        for name, cost in costs.items():
            print(
                f"{name:22}{size / cost.seconds:6.0f} MB/s"
                f"{costs['txt'].seconds / cost.seconds:6.2f}x{cost.peak_mb:6.0f} MB peak, "
                f"{turn(larger, name).peak_mb:.0f} MB at {LARGER}x the text"
            )


if __name__ == "__main__":
    main()
