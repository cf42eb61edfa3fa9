"""The token cache on one core: WordPiece, GPT-2, and reading windows back.

    python benchmarks/caching.py CORPUS

CORPUS is text with a sentence on each line and a blank line between documents. Both sides of each
ratio are checked to give the same ids.
"""

import argparse
import json
import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import sentencepiece
from harness import Cost, albert_model, check, in_turns, peer_python, scratch, tokenizing
from huggingface_hub import hf_hub_download
from peers import cached_rows, contend, peer_rows

from albert_prep import TokenCache
from albert_prep.tokenizer.normalization import for_sentencepiece
from albert_prep.tokenizer.spec import Normalization

LENGTH, SEP = 1024, 3


def compare(title: str, corpus: Path, work: Path, flags: dict, texts: list, peers: dict) -> None:
    (saved := work / "texts.json").write_text(json.dumps(texts))
    turns = {n: partial(contend, python, n, file, saved) for n, (python, file) in peers.items()}
    costs = in_turns({"ours": partial(tokenizing, corpus, work / "cache", **flags)} | turns)
    ours, size = costs.pop("ours").seconds, corpus.stat().st_size / 1e6
    print(f"{title}: {size / ours:.0f} MB/s, from the file to a cache")
    for name, cost in costs.items():
        rows = list(filter(None, peer_rows(name, work)))
        check(rows == cached_rows(work / "cache"), f"{name} has other ids")
        print(f"  {cost.seconds / ours:.2f}x {name} ({size / cost.seconds:.1f} MB/s)")


def bert_as_json(work: Path) -> str:
    """The published tokenizer.json, less the added tokens that BERT's own code does not have."""
    config = json.loads(
        Path(hf_hub_download("google-bert/bert-base-uncased", "tokenizer.json")).read_text()
    )
    config["added_tokens"], config["model"]["max_input_chars_per_word"] = [], 200
    (work / "bert.json").write_text(json.dumps(config))
    return str(work / "bert.json")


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
    library = peer_python("tokenizers", "numpy", "tokenizers>=1", "tokie")
    datatrove = peer_python("datatrove", "datatrove", "tokenizers<1", "regex", "orjson", "requests")
    gpt2 = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    with scratch() as folder:
        work, lines = Path(folder), [line for text in documents for line in text.split("\n")]
        flags = {"vocab_file": hf_hub_download("google-bert/bert-base-uncased", "vocab.txt")}
        peers = {"tokenizers": (library, bert_as_json(work))}
        compare("WordPiece", corpus, work, flags, lines, peers)
        peers = {"tokenizers": (library, gpt2), "datatrove": (datatrove, gpt2)}
        compare("GPT-2", corpus, work, {"tokenizer_file": gpt2}, documents, peers)
        windows(corpus, documents, work)


if __name__ == "__main__":
    main()
