"""Each input format's rate on one core, against plain text, and its peak memory at two sizes.

    python benchmarks/formats.py CORPUS [KIND...]

CORPUS is text with a sentence on each line and a blank line between documents.
"""

import argparse
import bz2
import csv
import gzip
import html
import io
import json
import lzma
import tarfile
import time
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import zstandard
from harness import Cost, albert_model, check, digest_of, in_turns, scratch, tokenizing

LARGER = 4  # times the corpus, for the second memory figure
MEMBER_DOCUMENTS = 100  # in each member of an archive; each.tar has one
RUNNING = "running.jsonl"  # each document on one line, to be split into sentences
Writer = Callable[[Path, list[str]], object]
COMPRESSORS = {
    "gz": lambda data: gzip.compress(data, 6),
    "zst": zstandard.compress,
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=1),
}


def text_of(documents: list[str]) -> bytes:
    return ("\n\n".join(documents) + "\n\n").encode()


def write_jsonl(path: Path, documents: list[str]) -> None:
    path.write_text("".join(json.dumps({"text": d}) + "\n" for d in documents))


def write_arrow(path: Path, documents: list[str]) -> None:
    table = pa.table({"text": documents})
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 1000)  # as datasets does


def write_csv(path: Path, documents: list[str]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["text"], *([d] for d in documents)])


def write_tar(path: Path, documents: list[str], each: int = MEMBER_DOCUMENTS) -> None:
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as tar:
        for first in range(0, len(documents), each):
            entry, text = tarfile.TarInfo(f"{first}.txt"), text_of(documents[first : first + each])
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text))


def write_zip(path: Path, documents: list[str], each: int = MEMBER_DOCUMENTS) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zipped:
        for first in range(0, len(documents), each):
            zipped.writestr(f"{first}.txt", text_of(documents[first : first + each]))


def wet_record(text: str) -> bytes:
    header = (
        "WARC/1.0\r\nWARC-Type: conversion\r\nWARC-Target-URI: https://example.org/page\r\n"
        "WARC-Date: 2024-01-01T00:00:00Z\r\nWARC-Record-ID: <urn:uuid:0>\r\n"
        "WARC-Refers-To: <urn:uuid:1>\r\nWARC-Block-Digest: sha1:0\r\n"
        "WARC-Identified-Content-Language: eng\r\nContent-Type: text/plain\r\n"
    )
    return f"{header}Content-Length: {len(text.encode())}\r\n\r\n{text}\r\n\r\n".encode()


def write_wiki(path: Path, documents: list[str]) -> None:
    escaped = [html.escape(d, quote=False) for d in documents]  # as WikiExtractor does
    as_text('<doc id="1" url="" title="">\n{}\n</doc>\n')(path, escaped)


def as_text(template: str) -> Writer:
    return lambda path, docs: path.write_text("".join(map(template.format, docs)), "utf-8")


def packed(compress: Callable[[bytes], bytes]) -> Writer:
    return lambda path, docs: path.write_bytes(compress(text_of(docs)))


WRITERS: dict[str, Writer] = {
    "txt": packed(bytes),
    "separated": as_text("{}\n<|endoftext|>\n"),
    "jsonl": write_jsonl,
    RUNNING: lambda path, docs: write_jsonl(path, [d.replace("\n", " ") for d in docs]),
    "json": lambda path, docs: path.write_text(json.dumps([{"text": d} for d in docs])),
    "parquet": lambda path, docs: pq.write_table(pa.table({"text": docs}), path, 2000),
    "arrow": write_arrow,
    "csv": write_csv,
    "wiki": write_wiki,
    "wet": lambda path, docs: path.write_bytes(b"".join(map(wet_record, docs))),
    "tar": write_tar,
    "each.tar": partial(write_tar, each=1),
    "zip": write_zip,
    **{kind: packed(compress) for kind, compress in COMPRESSORS.items()},
}
FLAGS = {"separated": {"document_separator": "<\\|endoftext\\|>"}}


def write(kind: str, documents: list[str], folder: Path, copies: int = 1) -> Path:
    folder.mkdir(exist_ok=True)
    path = folder / f"corpus.{kind}"
    if kind in COMPRESSORS:  # which are slow, and may be joined
        WRITERS[kind](path, documents)
        path.write_bytes(path.read_bytes() * copies)
    else:
        WRITERS[kind](path, documents * copies)
    return path


def read_tar(path: Path) -> None:
    with tarfile.open(path) as tar:
        for entry in tar:
            tar.extractfile(entry).read()


# For the slowest formats, their library's share: unpacking, and nothing else.
UNPACKERS = {
    "xz": lambda path: lzma.decompress(path.read_bytes()),
    "bz2": lambda path: bz2.decompress(path.read_bytes()),
    "each.tar": read_tar,
}


def unpack(kind: str, path: Path) -> Cost:
    started = time.perf_counter()
    UNPACKERS[kind](path)
    return Cost(time.perf_counter() - started, 0, "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("kinds", nargs="*", default=WRITERS, help=", ".join(WRITERS))
    arguments = parser.parse_args()
    corpus = arguments.corpus
    documents = corpus.read_text("utf-8").strip("\n").split("\n\n")
    size, model = corpus.stat().st_size / 1e6, albert_model()
    kinds = list(dict.fromkeys(["txt", *arguments.kinds]))
    cases = {kind: (kind, kind == RUNNING) for kind in kinds}
    cases |= {"jsonl, into sentences": ("jsonl", True)} if "jsonl" in kinds else {}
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
            flags = {"spm_model_file": model, "split_sentences": splits, **FLAGS.get(kind, {})}
            return tokenizing(files[kind], work / name, tiny[kind], **flags)

        turns = {name: partial(turn, usual, name) for name in cases}
        alone = {f"unpacking {k}": partial(unpack, k, usual[k]) for k in kinds if k in UNPACKERS}
        costs = in_turns(turns | alone)
        digests = {digest_of(work / kind) for kind in kinds if kind != RUNNING}
        check(len(digests) == 1, "the formats' ids differ")
        for name, cost in costs.items():
            ratio = costs["txt"].seconds / cost.seconds
            line = f"{name:22}{size / cost.seconds:6.0f} MB/s{ratio:6.2f}x"
            if name in cases:
                line += (
                    f"{cost.peak_mb:6.0f} MB peak, {turn(larger, name).peak_mb:.0f} at {LARGER}x"
                )
            print(line)


if __name__ == "__main__":
    main()
