import re
import subprocess
import sys
from pathlib import Path

import tensorflow as tf

from albert_prep import load_dataset
from tests.loading.reading import assert_same, numbers, read

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_tiny_albert.py"
DYNAMIC = {"masking": "dynamic", "max_seq_length": 48, "max_predictions_per_seq": 8}


def test_the_example_trains_under_xla_on_two_devices(make_dataset):
    flags = ["--steps=60", "--batch_size=8", "--cpu_devices=2"]
    command = [sys.executable, EXAMPLE, make_dataset(**DYNAMIC), *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("2 replicas")
    losses = [float(loss) for loss in re.findall(r"masked LM (\S+),", done.stdout)]
    assert len(losses) == 10
    assert losses[-1] < losses[0] - 0.3


def test_the_pipeline_runs_on_the_tf_data_service(make_dataset, numbered):
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    address = dispatcher.target.partition("://")[2]
    assert address.startswith("localhost:")
    worker = service.WorkerServer(service.WorkerConfig(address))

    def served(dataset, policy, steps):
        remote = dataset.apply(service.distribute(policy, dispatcher.target))
        return list(remote.take(steps).as_numpy_iterator())

    try:
        folder = make_dataset(**DYNAMIC)
        batches = served(load_dataset(folder, 8), service.ShardingPolicy.OFF, 5)
        assert_same(batches, read(folder, 8, 5))
        dataset = load_dataset(numbered(*[4] * 10), 8)
        assert sorted(numbers(served(dataset, service.ShardingPolicy.DYNAMIC, 5))) == [*range(40)]
    finally:
        worker.stop()
        dispatcher.stop()
