"""One peer's turn, in that peer's own venv: contenders.py NAME MODEL TEXTS.json IDS.npz

Prints the seconds that encoding alone took, with the texts already in memory and the result left
in whatever form the peer likes best. The ids are saved afterwards, to be compared.
"""

import itertools
import json
import sys
import time
from pathlib import Path

import numpy as np

BATCH = 2000


def from_lists(rows):
    lengths = np.array([len(row) for row in rows], np.int64)
    return np.fromiter(itertools.chain.from_iterable(rows), np.int64), lengths


def sentencepiece(model):
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor(model_file=model)
    return lambda texts: processor.encode(texts, num_threads=1), from_lists


def tensorflow_text(model):
    import tensorflow as tf
    import tensorflow_text

    tokenizer = tensorflow_text.FastSentencepieceTokenizer(Path(model).read_bytes())
    return (
        lambda texts: tokenizer.tokenize(tf.constant(texts)),
        lambda ragged: (ragged.flat_values.numpy(), ragged.row_lengths().numpy()),
    )


def tokenizers(model):
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(model).compile()
    return (
        lambda texts: tokenizer.encode_batch(texts, add_special_tokens=False),
        lambda encodings: from_lists([encoding.ids for encoding in encodings]),
    )


def tokie(model):
    import tokie

    tokenizer = tokie.Tokenizer.from_json(model)
    return lambda texts: tokenizer.encode_batch_flat(texts, add_special_tokens=False), tuple


def gigatoken(model):
    import awkward
    from gigatoken import Tokenizer

    tokenizer = Tokenizer(model) if model.endswith(".json") else Tokenizer.from_sentencepiece(model)
    return (
        lambda texts: tokenizer.encode_batch(texts, parallel=False),
        lambda rows: (awkward.flatten(rows).to_numpy(), awkward.num(rows).to_numpy()),
    )


def fastokens(model):
    import fastokens

    def flatten(result):
        ids, offsets = result
        return np.frombuffer(ids, np.uint32), np.diff(np.frombuffer(offsets, np.uint64))

    return fastokens.Tokenizer.from_file(model).encode_batch_flat, flatten


def albert_prep_in_memory(model):
    """Our encoder alone, with no file to read and no cache to write, like the peers."""
    from albert_prep.config.tokenizer import TokenizerChoice
    from albert_prep.corpus.batch import TextBatch
    from albert_prep.tokenizer.choosing import choose_tokenizer
    from albert_prep.tokenizer.loading import load_tokenizer

    tokenizer = load_tokenizer(choose_tokenizer(TokenizerChoice(tokenizer_file=model)))
    return lambda texts: tokenizer.encode_sentences(TextBatch.of([texts])), tuple


def in_batches(encode, flatten, texts):
    encode(texts[:10])
    seconds, parts = 0.0, []
    for first in range(0, len(texts), BATCH):
        started = time.perf_counter()
        result = encode(texts[first : first + BATCH])
        seconds += time.perf_counter() - started
        parts.append(flatten(result))
    return seconds, *map(np.concatenate, zip(*parts, strict=True))


def main():
    name, model, texts_file, ids_file = sys.argv[1:]
    texts = json.loads(Path(texts_file).read_text())
    seconds, ids, lengths = in_batches(*globals()[name](model), texts)
    np.savez(ids_file, ids=ids.astype(np.uint32), lengths=lengths.astype(np.int64))
    print(seconds)


if __name__ == "__main__":
    main()
