"""Both readers at once: every test that reads through here also shows that they agree."""

import itertools

import numpy as np
import tensorflow as tf

from albert_prep import load_dataset, load_numpy


def read(path, batch_size, steps=None, *, host=0, hosts=1, **options):
    """The first `steps` batches, or with no `steps` those of an evaluation."""
    options["training"] = steps is not None
    context = tf.distribute.InputContext(hosts, host, hosts) if hosts > 1 else None
    dataset = load_dataset(path, batch_size, input_context=context, **options)
    by_tf = list(itertools.islice(dataset.as_numpy_iterator(), steps))
    batches = load_numpy(path, batch_size, rank=host, world_size=hosts, **options)
    by_numpy = list(itertools.islice(batches, steps))
    assert_same(by_tf, by_numpy)
    return by_numpy


def assert_same(batches, others):
    assert [set(batch) for batch in batches] == [set(other) for other in others]
    for batch, other in zip(batches, others, strict=True):
        for name in batch:
            np.testing.assert_array_equal(batch[name], other[name], name, strict=True)


def joined(batches):
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def numbers(batches):
    """Which of the records that `numbered` wrote these are."""
    return [int(number) for batch in batches for number in batch["input_ids"][:, 0]]


def stored(pattern):
    """The records of some files, by protobuf's own parser."""
    records = tf.data.TFRecordDataset(sorted(tf.io.gfile.glob(str(pattern)))).batch(4096)
    examples = [tf.train.Example.FromString(r) for some in records for r in some.numpy()]
    rows = [example.features.feature for example in examples]
    return {
        name: np.array([[*row[name].int64_list.value, *row[name].float_list.value] for row in rows])
        for name in rows[0]
    }


def unmasked(batch):
    """`input_ids` with the true ids put back."""
    ids, live = batch["input_ids"].copy(), batch["masked_lm_weights"] > 0
    ids[np.nonzero(live)[0], batch["masked_lm_positions"][live]] = batch["masked_lm_ids"][live]
    return ids
