"""The token cache on one core: WordPiece, GPT-2, and reading windows back.

    python benchmarks/caching.py CORPUS

CORPUS is text with a sentence on each line and a blank line between documents. Both sides of each
ratio are checked to give the same ids.
"""

import argparse
import json
import os
import time
from pathlib import Path

import numpy as np
import sentencepiece
from harness import REPEATS, albert_model, check, peer_python, scratch, tokenizing
from huggingface_hub import hf_hub_download
from peers import cached_rows, contend

from albert_prep import TokenCache
from albert_prep.tokenizer.normalization import for_sentencepiece
from albert_prep.tokenizer.spec import Normalization

LENGTH, SEP = 1024, 3


def compare(title: str, corpus: Path, work: Path, flag: str, texts: list[str], peers: dict) -> None:
    (work / "texts.json").write_text(json.dumps(texts))
    ours, size = tokenizing(corpus, work / "cache", flag).seconds, corpus.stat().st_size / 1e6
    print(f"{title}: {size / ours:.0f} MB/s, from the file to a cache")
    for name, (python, model) in peers.items():
        cost, rows = contend(python, name, model, work / "texts.json")
        check(list(filter(None, rows)) == cached_rows(work / "cache"), f"{name} has other ids")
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

    def seconds(read) -> float:
        started = time.perf_counter()
        for _ in read():
            pass
        return time.perf_counter() - started

    ours = cache.windows(LENGTH, eos_token=SEP)
    check(
        all((a == b).all() for a, b in zip(ours, on_the_fly(), strict=True)), "the windows differ"
    )
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    slow = seconds(on_the_fly)
    for name, read in {"ordered": lambda: ours, "shuffled": lambda: ours.shuffled(0)}.items():
        fast = min(seconds(read) for _ in range(REPEATS))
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
        flag = "--vocab_file=" + hf_hub_download("google-bert/bert-base-uncased", "vocab.txt")
        compare(
            "WordPiece", corpus, work, flag, lines, {"tokenizers": (library, bert_as_json(work))}
        )
        peers = {"tokenizers": (library, gpt2), "datatrove": (datatrove, gpt2)}
        compare("GPT-2", corpus, work, f"--tokenizer_file={gpt2}", documents, peers)
        windows(corpus, documents, work)


if __name__ == "__main__":
    main()
