"""Cleaning beside datatrove and rensa, and its memory and time on awkward corpora.

python benchmarks/cleaning.py command CORPUS   the whole `clean` command; JSON Lines, or as below
python benchmarks/cleaning.py peers CORPUS     text with a blank line between documents
python benchmarks/cleaning.py memory 2000000 20000000
python benchmarks/cleaning.py copies 100000 1000000
"""

import argparse
import json
import os
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import harness
import numpy as np
import pyarrow.parquet as pq

from albert_prep import TokenCache
from albert_prep.cleaning.cleaner import Cleaner
from albert_prep.cleaning.duplicates import signatures
from albert_prep.cleaning.texts import Texts, words_of
from albert_prep.config.cleaning import Cleaning
from albert_prep.config.filters import FILTERS
from albert_prep.config.sources import Source
from albert_prep.corpus.batch import Origins, TextBatch

PEERS = ("datatrove==0.10.1", "rensa==0.5.0", "spacy", "regex", "tokenizers", "xxhash<4")
PEERS += ("fasttext-numpy2-wheel", "fasteners", "orjson", "pyarrow", "requests")
SLOW_SAMPLE_BYTES, BATCH_DOCUMENTS = 600_000, 400
NEAR = ["--deduplicate=near", "--nosplit_sentences"]

# Each prints what it found, and the CPU seconds that took once it was warm.
_PEER = """
import json, re, sys, tempfile, time
what, texts = sys.argv[1], json.load(open(sys.argv[2]))
if what == "rensa":
    from rensa import RMinHash
    def work(text):
        words = re.findall(r"\\w+", text.lower())
        sketch = RMinHash(num_perm=256, seed=1)
        sketch.update([" ".join(words[i : i + 5]) for i in range(max(1, len(words) - 4))])
        return len(sketch.digest()) == 256
elif what == "signatures":
    from datatrove.pipeline.dedup.minhash import MinhashDedupSignature
    step = MinhashDedupSignature(tempfile.gettempdir())
    def work(text):
        shingles = step.get_shingles(text)
        return not shingles.size or len(step.get_signature(shingles)) == 14
else:
    from datatrove.data import Document
    from datatrove.pipeline import filters as f
    chain = [f.GopherRepetitionFilter(), f.GopherQualityFilter()]
    chain += [f.C4QualityFilter(filter_no_terminal_punct=False), f.FineWebQualityFilter()]
    def work(text):
        document = Document(text, "")
        return all(step.filter(document) is True for step in chain)
work("A first text loads what is needed. " * 3)
started = time.process_time()
found = list(map(work, texts))
print(json.dumps([found, time.process_time() - started]))
"""


# datatrove's own stages for the same job, in one task. Its MinHash settings are FineWeb's.
_PEER_JOB = """
import sys, time
from datatrove.data import Document
from datatrove.pipeline import dedup, filters as f, readers, writers
corpus, work, model = sys.argv[1:]
language = f.LanguageFilter(label_only=True)
if model:
    import fasttext
    language.model._model = fasttext.load_model(model)
chain = [language, f.GopherRepetitionFilter(), f.GopherQualityFilter()]
chain += [f.C4QualityFilter(filter_no_terminal_punct=False), f.FineWebQualityFilter()]
sign = dedup.MinhashDedupSignature(f"{work}/signatures")
first = "A first text loads what is needed. " * 3
[step.filter(Document(first, "")) for step in chain], sign.get_shingles(first)
def run(steps, rank=0, tasks=1):
    data = None
    for step in steps:
        data = step(data, rank, tasks)
    return sum(1 for _ in data or ())
started = time.process_time()
writer = writers.JsonlWriter(f"{work}/filtered", compression=None)
run([readers.JsonlReader(corpus), *chain, writer])
run([readers.JsonlReader(f"{work}/filtered"), sign])
for rank in range(bands := sign.config.num_buckets):
    run([dedup.MinhashDedupBuckets(f"{work}/signatures", f"{work}/pairs")], rank, bands)
run([dedup.MinhashDedupCluster(f"{work}/pairs", f"{work}/remove")])
last = [dedup.MinhashDedupFilter(f"{work}/remove"), writers.ParquetWriter(f"{work}/clean")]
print(run([readers.JsonlReader(f"{work}/filtered"), *last]), time.process_time() - started)
"""


def peer(python: Path, what: str, texts: list[str], work: Path) -> tuple[list[bool], float]:
    """What it says of each text, and its rate in MB a CPU-second."""
    (work / "texts.json").write_text(json.dumps(texts))
    said = harness.measure([python, "-c", _PEER, what, work / "texts.json"]).output
    found, seconds = json.loads(said.splitlines()[-1])
    return found, megabytes(texts) / seconds


def megabytes(texts: list[str]) -> float:
    return sum(len(text.encode()) for text in texts) / 1e6


def ours(work: Callable[[Texts], np.ndarray], texts: list[str]) -> tuple[np.ndarray, float]:
    starts = range(0, len(texts), BATCH_DOCUMENTS)
    batches = [Texts.of(texts[start : start + BATCH_DOCUMENTS]) for start in starts]
    work(batches[0])
    started = time.process_time()
    found = np.concatenate(list(map(work, batches)))
    return found, megabytes(texts) / (time.process_time() - started)


def passes_filters(texts: Texts) -> np.ndarray:
    # datatrove's filters apply the English rules to every document.
    source = Source(("",), language="en", cleaning=Cleaning(filters=(*FILTERS,)))
    cleaner, each = Cleaner(source), len(texts.starts)
    origins = Origins(np.full(each, None), np.arange(each), {})
    verdicts = cleaner.clean(TextBatch(*texts, np.arange(each + 1), origins=origins))
    return np.isin(np.arange(each), verdicts.kept)


def sign(texts: Texts) -> np.ndarray:
    return signatures.sign(texts, words_of(texts), signatures.band_rows(0.8))


def beside_peers(corpus: Path, python: Path | None, work: Path) -> None:
    python = python or harness.peer_python("cleaning", *PEERS)
    texts = corpus.read_text("utf-8").strip("\n").split("\n\n")
    step = max(1, round(megabytes(texts) * 1e6 / SLOW_SAMPLE_BYTES))
    theirs, their_filters = peer(python, "filters", texts[::step], work)
    kept, our_filters = ours(passes_filters, texts)
    agreement = (kept[::step] == theirs).mean()
    harness.check(agreement > 0.97, f"the filters agree on only {agreement:.1%}")
    signed, our_signatures = ours(sign, texts)
    harness.check(len(np.unique(signed[:, 0])) == len(set(texts)), "digests are not as the texts")
    rates = {"filters: datatrove": their_filters, "filters: albert_prep": our_filters}
    for name, what, some in ("datatrove", "signatures", texts[::step]), ("rensa", "rensa", texts):
        found, rates[f"signatures: {name}"] = peer(python, what, some, work)
        harness.check(all(found), f"{name} made no signature")
    rates["signatures: albert_prep"] = our_signatures
    print(f"The filters agree on {agreement:.1%} of {len(theirs):,} documents.")
    for name, rate in rates.items():
        slowest = rates[f"{name.partition(':')[0]}: datatrove"]
        print(f"{name:26} {rate:8.2f} MB a CPU-second {rate / slowest:6.0f}x")


def clean_command(texts: list[str], work: Path) -> tuple[int, float]:
    """Return how many texts `clean` keeps, and its CPU seconds on one core, with its start-up."""
    write_rows(texts, corpus := work / "rows" / "corpus.jsonl")
    flags = [f"--filters={','.join(FILTERS)}", "--deduplicate=near", "--language=auto"]
    before = os.times()
    harness.job("clean", corpus, work / "clean", *flags, "--direct_num_workers=1")
    seconds = sum(os.times()[2:4]) - sum(before[2:4])
    return len(pq.read_table(work / "clean", columns=["language"])), seconds


def write_rows(texts: list[str], path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    rows = (json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)
    path.write_text("".join(rows), "utf-8")


def command_beside_datatrove(corpus: Path, python: Path | None, model: str, work: Path) -> None:
    """Time both on one job. datatrove gets only a sample, and its start-up is not counted."""
    python = python or harness.peer_python("cleaning", *PEERS)
    if corpus.suffix == ".jsonl":
        texts = [json.loads(line)["text"] for line in corpus.read_bytes().splitlines()]
    else:
        texts = corpus.read_text("utf-8").strip("\n").split("\n\n")
    sample = texts[:: max(1, round(megabytes(texts) * 1e6 / SLOW_SAMPLE_BYTES))]
    kept, _ = clean_command(sample, work)  # this also compiles the kernels, if need be
    command = [python, "-c", _PEER_JOB, work / "rows", work / "datatrove", model]
    their_kept, their_seconds = map(float, harness.measure(command).output.split()[-2:])
    print(f"Of {len(sample):,} documents, datatrove keeps {their_kept:,.0f} and clean {kept:,}.")
    harness.check(abs(kept - their_kept) < 0.15 * len(sample), "they keep different shares")
    start_up, seconds = clean_command(sample[:30], work)[1], clean_command(texts, work)[1]
    rates = {
        "datatrove, without start-up": megabytes(sample) / their_seconds,
        "clean, with start-up": megabytes(texts) / seconds,
        "clean, without start-up": (megabytes(texts) - megabytes(sample[:30]))
        / (seconds - start_up),
    }
    for name, rate in rates.items():
        print(f"{name:28} {rate:8.3f} MB a CPU-second {rate / min(rates.values()):6.0f}x")


def short_documents(count: int) -> Iterator[str]:
    """Of 20 words. Each tenth is, in capitals or as it was, one of a hundred thousand before it."""
    draw = random.Random(0)
    words = ["".join(draw.choices("aeinorstl", k=4)) + chr(97 + n % 26) for n in range(4096)]

    def text(number: int) -> str:
        bits = pow(number + 2, 65537, 2**255 - 19)
        return " ".join(words[bits >> 12 * n & 4095] for n in range(20))

    for number in range(count):
        earlier = max(0, number // 10 * 10 - 10 * draw.randrange(10_000))
        copy = text(earlier).upper() if number % 20 == 19 else text(earlier)
        yield copy if number % 10 == 9 else text(number)


def one_page(count: int) -> Iterator[str]:
    """Half are exact copies, and the others end in a number of their own."""
    page = " ".join(f"word{n}" for n in range(40))
    return (page if number % 2 else f"{page} {number}" for number in range(count))


def run_shape(texts: Iterator[str], kept: int, work: Path) -> None:
    with open(corpus := work / "corpus.txt", "w") as file:
        count = sum(bool(file.write(f"{text}\n")) for text in texts)
    flags = [*NEAR, "--input_format=lines", f"--spm_model_file={harness.albert_model()}"]
    before = os.times()
    cost = harness.job("tokenize", corpus, work / "out", *flags, "--direct_num_workers=1")
    seconds = sum(os.times()[2:4]) - sum(before[2:4])
    listed = sum(pq.read_metadata(path).num_rows for path in (work / "out/_removed").iterdir())
    found = len(TokenCache.open(work / "out"))
    harness.check((found, listed) == (kept, count - kept), f"{found:,} kept, {listed:,} listed")
    print(f"{count:12,} documents {seconds:8.1f} CPU-seconds {cost.peak_mb:6.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["command", "peers", "memory", "copies"])
    parser.add_argument("inputs", nargs="+")
    parser.add_argument("--python", type=Path, help="an interpreter that has the peers already")
    parser.add_argument("--model", default="", help="a fastText model, so that none is downloaded")
    given = parser.parse_args()
    with harness.scratch() as work:
        for each in given.inputs:
            if given.what == "command":
                command_beside_datatrove(Path(each), given.python, given.model, Path(work))
            elif given.what == "peers":
                beside_peers(Path(each), given.python, Path(work))
            elif given.what == "memory":
                run_shape(short_documents(int(each)), int(each) - int(each) // 10, Path(work))
            else:
                run_shape(one_page(int(each)), 1, Path(work))


if __name__ == "__main__":
    main()
