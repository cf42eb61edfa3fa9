import functools

import pytest
import tensorflow as tf


@pytest.fixture(scope="session")
def make_dataset(make_dataset):
    """Tests here only read datasets, or damage copies, so each is made once."""
    return functools.cache(make_dataset)


@pytest.fixture(autouse=True)
def modest_runs(monkeypatch):
    """With full runs, a first batch from the sample corpus would wait for dozens of epochs."""
    monkeypatch.setattr("albert_prep.loading.order._LONGEST_RUN", 32)


@pytest.fixture
def short_runs(monkeypatch):
    """Runs of 3 records, so that a few hundred make many turns and windows."""
    monkeypatch.setattr("albert_prep.loading.order._LONGEST_RUN", 3)


@pytest.fixture
def numbered(tmp_path):
    """`numbered(5, 7)` is a glob of files that TensorFlow wrote; `input_ids` count the records."""

    def write(*counts, length=4, compression="", name="part"):
        first = 0
        for index, count in enumerate(counts):
            with tf.io.TFRecordWriter(f"{tmp_path}/{name}-{index}", compression) as file:
                for number in range(first, first + count):
                    example = tf.train.Example()
                    example.features.feature["input_ids"].int64_list.value[:] = [number] * length
                    file.write(example.SerializeToString())
            first += count
        return f"{tmp_path}/{name}-*"

    return write
