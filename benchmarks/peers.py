"""albert_prep beside its peers from PyPI, on one core.

    python benchmarks/peers.py CORPUS [GROUP...] [--chart FILE.svg]

CORPUS is text with a sentence on each line and a blank line between documents; some tens of MB are
enough. The first run installs the peers into benchmarks/.venvs. They are given texts that are in
memory, and normalized if the model leaves that to its user. Ours is timed from the raw file to a
cache on disk. Nobody's start-up is counted.
"""

import argparse
import json
import os
import shutil
import sys
import time
from functools import partial
from html import escape
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
import sentencepiece
from harness import (
    HERE,
    RECIPE,
    Cost,
    albert_model,
    albert_prep,
    check,
    head_of,
    in_turns,
    job,
    measure,
    peer_python,
    scratch,
    self_timed,
    tokenizing,
)
from huggingface_hub import hf_hub_download

from albert_prep.tokenizer.normalization import for_sentencepiece
from albert_prep.tokenizer.spec import Normalization

GARDEN_BYTES = 5_000_000  # Model Garden's script holds everything in memory, and takes its time
PASSES = 20
OURS = "albert_prep"
# A virtual machine may give freed memory back to its host within seconds, and is then several times
# slower to write to it. Waiting that out puts the passes and the floor on the same footing.
SETTLING_SECONDS = 12


class Row(NamedTuple):
    name: str
    rate: float
    peak_mb: float
    note: str = ""


def contend(python: Path, name: str, model: str, texts: Path) -> Cost:
    """A peer's turn. Its ids stay beside `texts`, for `peer_rows`."""
    return self_timed([python, HERE / "contenders.py", name, model, texts, texts.with_name(name)])


def peer_rows(name: str, work: Path) -> list[bytes]:
    with np.load(work / f"{name}.npz") as arrays:
        return rows_of(arrays["ids"], arrays["lengths"])


def rows_of(ids: np.ndarray, lengths: np.ndarray) -> list[bytes]:
    return [row.tobytes() for row in np.split(ids.astype(np.uint32), np.cumsum(lengths)[:-1])]


def cached_rows(cache: Path) -> list[bytes]:
    table = pq.read_table(sorted(cache.glob("*.parquet")))
    return rows_of(*(column.combine_chunks().flatten().to_numpy() for column in table.columns))


def garden_python() -> Path:
    return peer_python("garden", "tf-models-official", "setuptools<80")


def rust_python() -> Path:
    return peer_python("rust", "numpy", "tokenizers>=1", "tokie", "gigatoken", "fastokens")


def documents_of(corpus: Path) -> list[str]:
    return corpus.read_text("utf-8").strip("\n").split("\n\n")


def lines_of(corpus: Path) -> list[str]:
    return list(filter(None, corpus.read_text("utf-8").split("\n")))


def compare(corpus: Path, work: Path, flags: dict, texts: list[str], peers: dict) -> list[Row]:
    """The first peer is the model's own library, whose ids ours must be."""
    (saved := work / "texts.json").write_text(json.dumps(texts))
    turns = {n: partial(contend, python, n, file, saved) for n, (python, file) in peers.items()}
    costs = in_turns(turns | {OURS: partial(tokenizing, corpus, work / "cache", **flags)})
    size, expected = corpus.stat().st_size / 1e6, peer_rows(library := next(iter(peers)), work)
    check(cached_rows(work / "cache") == list(filter(None, expected)), f"not {library}'s ids")

    def note(name: str) -> str:
        found = expected if name == OURS else peer_rows(name, work)
        differ = sum(a != b for a, b in zip(found, expected, strict=True))
        return f"{differ:,} texts differ, {differ / len(expected):.1%}"

    return [Row(n, size / cost.seconds, cost.peak_mb, note(n)) for n, cost in costs.items()]


def albert(corpus: Path, work: Path) -> list[Row]:
    """ALBERT's unigram model, text to ids"""
    model, config = albert_model(), hf_hub_download("albert/albert-base-v2", "tokenizer.json")
    peers = {"sentencepiece": (sys.executable, model), "tensorflow_text": (garden_python(), model)}
    peers |= dict.fromkeys(["tokenizers", "tokie"], (rust_python(), config))
    texts = list(filter(None, (for_sentencepiece(n, Normalization()) for n in lines_of(corpus))))
    flags = {"spm_model_file": model, "split_digit_comma": False}
    return compare(corpus, work, flags, texts, peers)


def gpt2(corpus: Path, work: Path) -> list[Row]:
    """GPT-2's byte-level BPE, text to ids"""
    config = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    peers = dict.fromkeys(["tokenizers", "gigatoken", "fastokens"], (rust_python(), config))
    peers["albert_prep_in_memory"] = sys.executable, config
    return compare(corpus, work, {"tokenizer_file": config}, documents_of(corpus), peers)


def llama(corpus: Path, work: Path) -> list[Row]:
    """A Llama-style SentencePiece BPE, text to ids"""
    sentencepiece.SentencePieceTrainer.train(
        input=corpus, model_prefix=work / "bpe", model_type="bpe", vocab_size=32000,
        byte_fallback=True, split_digits=True, normalization_rule_name="identity",
        remove_extra_whitespaces=False, allow_whitespace_only_pieces=True,
        input_sentence_size=200_000, shuffle_input_sentence=False, minloglevel=2,
    )  # fmt: skip
    model = str(work / "bpe.model")
    peers = {"sentencepiece": (sys.executable, model), "gigatoken": (rust_python(), model)}
    return compare(corpus, work, {"spm_model_file": model}, documents_of(corpus), peers)


def bert(corpus: Path, work: Path) -> list[Row]:
    """BERT's WordPiece, text to ids"""
    download = partial(hf_hub_download, "google-bert/bert-base-uncased")
    config = json.loads(Path(download("tokenizer.json")).read_text())
    # BERT's own code has no added tokens, and takes longer words.
    config["added_tokens"], config["model"]["max_input_chars_per_word"] = [], 200
    (work / "bert.json").write_text(json.dumps(config))
    peers = {"tokenizers": (rust_python(), work / "bert.json")}
    return compare(corpus, work, {"vocab_file": download("vocab.txt")}, lines_of(corpus), peers)


def model_garden(corpus: Path, work: Path, python: Path) -> Row:
    command = [
        python,
        "-m",
        "official.nlp.data.create_pretraining_data",
        *RECIPE,
        "--dupe_factor=1",
    ]
    command += ["--tokenization=SentencePiece", f"--sp_model_file={albert_model()}"]
    command += ["--vocab_file=unused", f"--output_file={work / 'garden.tfrecord'}"]
    parts = [head_of(corpus, work / f"{size}.txt", size) for size in (20_000, GARDEN_BYTES)]
    offline = {"NO_GCE_CHECK": "true"}
    small, large = (measure([*command, f"--input_file={part}"], env=offline) for part in parts)
    size = parts[1].stat().st_size / 1e6
    return Row(
        "Model Garden", size / (large.seconds - small.seconds), large.peak_mb, f"on {size:.0f} MB"
    )


def empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    time.sleep(SETTLING_SECONDS)


def write_floor(dataset: Path) -> Cost:
    """Writes as many bytes again as the dataset has, in their place, and does nothing else."""
    shards = sorted(dataset.glob("train-*"))
    block, sizes = shards[0].read_bytes()[: 2 << 20], [shard.stat().st_size for shard in shards]
    empty(dataset)
    started = time.perf_counter()
    for shard, size in zip(shards, sizes, strict=True):
        with shard.open("wb") as file:
            file.writelines(block[: size - at] for at in range(0, size, len(block)))
            os.fsync(file.fileno())
    return Cost(time.perf_counter() - started, 0, "")


def records(corpus: Path, work: Path) -> list[Row]:
    """ALBERT's model, text to records"""
    flags, out = [f"--spm_model_file={albert_model()}", *RECIPE], work / "dataset"

    def run(text: Path, passes: int) -> Cost:
        if passes > 1:
            empty(out)
        cost = job("run", text, out, *flags, f"--dupe_factor={passes}")
        measure(albert_prep("verify", out), cores=None)
        return cost

    turns = {
        "tiny": partial(run, head_of(corpus, work / "tiny.txt", 20_000), 1),
        "one": partial(run, corpus, 1),
        "many": partial(run, corpus, 1 + PASSES),
        "floor": partial(write_floor, out),
    }
    tiny, one, many, writes = in_turns(turns).values()
    size, each = corpus.stat().st_size / 1e6, (many.seconds - one.seconds) / PASSES
    floor = writes.seconds / (1 + PASSES)
    return [
        model_garden(corpus, work, garden_python()),
        Row("albert_prep, first pass", size / (one.seconds - tiny.seconds), one.peak_mb),
        Row(
            "albert_prep, each further",
            size / each,
            many.peak_mb,
            f"{each / floor:.1f}x the floor's time",
        ),
        Row("floor: only the writes", size / floor, 0),
    ]


GROUPS = {group.__name__: group for group in (albert, gpt2, llama, bert, records)}


def chart(groups: dict[str, list[Row]]) -> str:
    parts, y = [], 0
    for title, rows in groups.items():
        y += 36
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{escape(title)}, MB/s</text>')
        for row in rows:
            y, width = y + 26, max(1, 440 * row.rate / max(other.rate for other in rows))
            colour = "#1f6feb" if row.name.startswith("albert_prep") else "#9aa4af"
            parts.append(
                f'<text x="200" y="{y}" text-anchor="end">{escape(row.name)}</text>'
                f'<rect x="210" y="{y - 14}" width="{width:.0f}" height="18" fill="{colour}"/>'
                f'<text x="{216 + width:.0f}" y="{y}">{row.rate:,.{int(row.rate < 20)}f}</text>'
            )
    frame = f'width="720" height="{y + 20}" font-family="sans-serif" font-size="14" fill="#1f2328"'
    backdrop = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', backdrop, *parts, "</svg>\n"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("groups", nargs="*", default=GROUPS, help=", ".join(GROUPS))
    parser.add_argument("--chart", type=Path)
    args = parser.parse_args()
    groups = {}
    for group in map(GROUPS.get, args.groups):
        with scratch() as work:
            groups[title := group.__doc__] = rows = group(args.corpus, Path(work))
        print(title)
        for row in rows:
            ratio = row.rate / rows[0].rate
            print(
                f"  {row.name:28}{row.rate:9.2f}{ratio:9.1f}x{row.peak_mb:7.0f} MB peak  {row.note}"
            )
    if args.chart:
        args.chart.write_text(chart(groups))


if __name__ == "__main__":
    main()
