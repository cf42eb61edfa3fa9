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
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import zstandard
from harness import albert_model, check, digest_of, job, scratch

LARGER = 4  # times the corpus, for the second memory figure
COMPRESSORS = {
    "gz": lambda data: gzip.compress(data, 6),
    "zst": zstandard.compress,
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=1),
}


def write(kind: str, documents: list[str], folder: Path, copies: int = 1) -> Path:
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
    size, model = corpus.stat().st_size / 1e6, f"--spm_model_file={albert_model()}"
    cases = [(kind, False) for kind in ("txt", "jsonl", "parquet", *COMPRESSORS, "csv", "wiki")]
    plain = None
    with scratch() as folder:
        work, out = Path(folder), Path(folder, "cache")
        for kind, splits in [*cases, ("jsonl", True)]:
            flags = [model, f"--split_sentences={splits}"]
            start_up = job("tokenize", write(kind, documents[:2], work), out, *flags, repeats=2)
            cost = job("tokenize", write(kind, documents, work), out, *flags, repeats=2)
            rate, digest = size / (cost.seconds - start_up.seconds), digest_of(out)
            plain = plain or (rate, digest)
            check(splits or digest == plain[1], f"{kind} has other ids than plain text")
            path = write(kind, documents, work, LARGER)
            larger = job("tokenize", path, out, *flags, repeats=1)
            path.unlink()
            print(
                f"{kind + ', into sentences' * splits:22}{rate:6.0f} MB/s{rate / plain[0]:6.2f}x"
                f"{cost.peak_mb:6.0f} MB peak, {larger.peak_mb:.0f} MB at {LARGER}x the text",
                flush=True,
            )


if __name__ == "__main__":
    main()
