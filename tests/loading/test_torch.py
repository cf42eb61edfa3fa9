import itertools
import json
import math
import os
import runpy
import socket
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from albert_prep import AlbertPrepError, TorchDataset, load_numpy
from albert_prep.loading.plan import Hosts
from tests.commands import ROOT

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("accelerate")
pytest.importorskip("torchdata")

from tests.loading import two_ranks  # noqa: E402
from tests.loading.two_ranks import RecordingResumingTrainer, make_trainer, rows_of  # noqa: E402

torch.set_num_threads(1)  # tiny models gain nothing, and idle threads spin
DataLoader = torch.utils.data.DataLoader
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
SMALL = {"max_seq_length": 32, "max_predictions_per_seq": 5, "dupe_factor": 5}
SMALL |= {"validation_fraction": 0.2}


@pytest.fixture(params=["tfrecord", "stream"])
def folder(request, make_dataset):
    return make_dataset(**SMALL, output_format=request.param)


def by_numpy(folder, count, name="input_ids", **options):
    return next(load_numpy(folder, count, feature_names="huggingface", **options))[name].tolist()


def left_out(everything, *shares):
    """How many rows are in no share. Short records may be equal, so rows are counted."""
    rows, taken = Counter(map(tuple, everything)), Counter(map(tuple, itertools.chain(*shares)))
    assert taken <= rows
    return (rows - taken).total()


def test_records_are_those_of_load_numpy_in_64_bits(folder):
    dataset = TorchDataset(folder, seed=4)
    for epoch in (0, 2):
        dataset.set_epoch(epoch)
        (batch,) = DataLoader(dataset, 10_000)
        assert {values.dtype for values in batch.values()} == {torch.int64}
        for name, values in batch.items():
            assert values.tolist() == by_numpy(folder, len(dataset), name, seed=4, start_step=epoch)
    held_out = by_numpy(folder, 10_000, split="validation", training=False)
    assert rows_of(DataLoader(TorchDataset(folder, split="validation"), 7)) == held_out


@pytest.mark.parametrize("batch_size", [None, 24])
def test_workers_change_nothing_even_when_resumed(folder, batch_size):
    dataset = TorchDataset(folder, batch_size=batch_size)
    loader = DataLoader(dataset, 24, num_workers=2, persistent_workers=True)
    straight = by_numpy(folder, 3 * len(dataset))
    assert len(list(loader)) == len(loader)
    dataset.resume(1, 3 * 24)
    resumed = rows_of(loader)
    dataset.set_epoch(2)
    assert resumed + rows_of(loader) == straight[len(dataset) + 3 * 24 :]


def test_ranks_share_an_epoch_evenly(folder):
    everything = sorted(rows_of(DataLoader(TorchDataset(folder), 100)))
    ranks = next(n for n in itertools.count(3) if len(everything) % n)
    datasets = [TorchDataset(folder, rank=rank, world_size=ranks) for rank in range(ranks)]
    shares = [rows_of(DataLoader(dataset, 100)) for dataset in datasets]
    assert {*map(len, shares), *map(len, datasets)} == {len(everything) // ranks}
    assert left_out(everything, *shares) == len(everything) % ranks


@pytest.mark.parametrize("workers", [0, 2])
def test_ranks_get_equally_many_evaluation_batches(folder, workers):
    labels = by_numpy(folder, 10_000, "labels", split="validation")
    ranks = next(n for n in itertools.count(2) if len(labels) % n)
    each = len(labels) // ranks
    for size, is_told in [(each, False), (each, True), (each + 1, True)]:
        options = {"split": "validation", "world_size": ranks, "batch_size": size * is_told or None}
        datasets = [TorchDataset(folder, rank=rank, **options) for rank in range(ranks)]
        loaders = [DataLoader(dataset, size, num_workers=workers) for dataset in datasets]
        shares = list(map(list, loaders))
        assert {*map(len, shares), *map(len, loaders)} == {2 if size == each else 1}
        rows = [row for share in shares for batch in share for row in batch["labels"].tolist()]
        assert sorted(row for row in rows if set(row) != {-100}) == sorted(labels)
        assert len(rows) == (ranks * (each + 1) if size == each else len(labels))


def test_a_stream_resumes_on_other_ranks(make_dataset):
    folder, steps = make_dataset(**SMALL, output_format="stream"), []
    for ranks in (8, 3):
        datasets = [TorchDataset(folder, rank=rank, world_size=ranks) for rank in range(ranks)]
        for dataset in datasets:
            dataset.resume(0, 5 * 24)
        steps.append(sorted(rows_of(next(iter(DataLoader(d, 24 // ranks))) for d in datasets)))
    assert steps[0] == steps[1] == sorted(by_numpy(folder, 24, start_step=5))


def test_a_spawned_worker_knows_its_rank_and_epoch(make_dataset, monkeypatch):
    folder = make_dataset(**SMALL, output_format="stream")
    monkeypatch.setattr("albert_prep.loading.ranks._distributed_hosts", lambda: Hosts(1, 2))
    monkeypatch.setattr("accelerate.state.is_initialized", lambda: False)
    dataset = TorchDataset(folder)
    dataset.set_epoch(1)
    spawned = rows_of(DataLoader(dataset, 100, num_workers=1, multiprocessing_context="spawn"))
    expected = TorchDataset(folder, rank=1, world_size=2)
    expected.set_epoch(1)
    assert spawned == rows_of(DataLoader(expected, 100))
    assert rows_of(DataLoader(dataset, 100)) == rows_of(DataLoader(expected, 100))


def test_wrong_arguments_are_refused_at_once(folder):
    for options, message in [
        ({"split": "test"}, "no split 'test'"),
        ({"rank": 1}, "rank and world_size go together"),
        ({"batch_size": 0}, "batch_size=0 is out of range"),
        ({"feature_names": "hugging_face"}, "Did you mean huggingface"),
    ]:
        with pytest.raises(AlbertPrepError, match=message):
            TorchDataset(folder, **options)


def test_trainer_stopped_and_resumed_ends_with_the_same_weights(folder, tmp_path):
    size = len(TorchDataset(folder))
    per_epoch = math.ceil(size / 64)
    stop = per_epoch + 1 + per_epoch % 2  # an odd step of the second epoch
    settings = {"num_train_epochs": 3, "per_device_train_batch_size": 64, "save_steps": stop}
    straight = make_trainer(TorchDataset(folder), tmp_path, **settings)
    straight.train()
    assert straight.seen == by_numpy(folder, 3 * size)
    rest, checkpoint = (
        straight.seen[size + (stop - per_epoch) * 64 :],
        tmp_path / f"checkpoint-{stop}",
    )

    resumed = make_trainer(TorchDataset(folder), tmp_path / "resumed", **settings)
    resumed.train(resume_from_checkpoint=str(checkpoint))
    assert resumed.seen == rest
    for name, weights in straight.model.state_dict().items():
        assert torch.equal(weights, resumed.model.state_dict()[name]), name
    assert np.isfinite(resumed.evaluate(TorchDataset(folder, split="validation"))["eval_loss"])

    dataset = TorchDataset(folder)
    dataset.resume(1, (stop - per_epoch) * 64)
    quick = make_trainer(dataset, tmp_path / "quick", ignore_data_skip=True, **settings)
    quick.train(resume_from_checkpoint=str(checkpoint))
    assert quick.seen == rest


def test_resuming_trainer_reads_no_batch_twice(folder, tmp_path):
    per_epoch = math.ceil(len(TorchDataset(folder)) / 64)
    settings = {"num_train_epochs": 3, "per_device_train_batch_size": 32}
    settings |= {"gradient_accumulation_steps": 2, "save_steps": per_epoch + 2}
    settings |= {"dataloader_num_workers": 0}
    straight = make_trainer(TorchDataset(folder), tmp_path, **settings)
    straight.train()
    resumed = make_trainer(
        TorchDataset(folder), tmp_path / "resumed", RecordingResumingTrainer, **settings
    )
    collate, read = resumed.data_collator, []
    resumed.data_collator = lambda records: read.extend(records) or collate(records)
    resumed.train(resume_from_checkpoint=str(tmp_path / f"checkpoint-{per_epoch + 2}"))
    assert resumed.seen == straight.seen[len(TorchDataset(folder)) + 2 * 64 :]
    assert len(read) == len(resumed.seen)
    for name, weights in straight.model.state_dict().items():
        assert torch.equal(weights, resumed.model.state_dict()[name]), name


def test_resuming_trainer_refuses_a_checkpoint_from_other_data(make_dataset, tmp_path):
    def trainer(dataset, **settings):
        settings |= {"max_steps": 3, "save_steps": 2, "dataloader_num_workers": 0}
        return make_trainer(dataset, tmp_path, RecordingResumingTrainer, **settings)

    folder, other = make_dataset(**SMALL), make_dataset(**SMALL, output_format="stream")
    (straight := trainer(TorchDataset(folder))).train()
    checkpoint = str(tmp_path / "checkpoint-2")
    for dataset, named in ((TorchDataset(other), True), (TorchDataset(folder, seed=1), checkpoint)):
        with pytest.raises(AlbertPrepError, match="another dataset or seed"):
            trainer(dataset).train(resume_from_checkpoint=named)
    (resumed := trainer(TorchDataset(folder))).train(checkpoint)
    assert resumed.seen == straight.seen[16:]
    (moved_on := trainer(TorchDataset(other), ignore_data_skip=True)).train(checkpoint)
    assert moved_on.seen == by_numpy(other, 8)


def test_two_ranks_under_torchrun(make_dataset, tmp_path):
    folders = [str(make_dataset(**SMALL, output_format=kind)) for kind in ("tfrecord", "stream")]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2"]
    command += ["--master_addr=127.0.0.1", f"--master_port={port}", two_ranks.__file__]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    env = os.environ | {"GLOO_SOCKET_IFNAME": loopback}
    done = subprocess.run([*command, tmp_path, *folders], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for folder in folders:
        one, other = (json.loads((tmp_path / f"{n}.json").read_text())[folder] for n in (0, 1))
        size = len(TorchDataset(folder))
        for way in ("train", "trainer", "unprepared"):
            assert len(one[way]) == len(other[way]) == size // 2
            assert left_out(by_numpy(folder, size), one[way], other[way]) == size % 2
        held_out = {"count": 10_000, "split": "validation", "training": False}
        assert len(one["validation"]) == len(other["validation"])
        real = [row for row in one["validation"] + other["validation"] if len(set(row)) > 1]
        assert sorted(real) == sorted(by_numpy(folder, **held_out))
        for rank in (one, other):
            assert rank["resumed"] == rank["trainer"][2 * 50 :]
            assert rank["same_prepared"] == rank["same_unprepared"] == one["trainer"][:10]
            assert "Drop both arguments" in rank["given_ranks"]
            assert "use_stateful_dataloader saves the wrong position" in rank["stateful"]
        assert one["labels"] == by_numpy(folder, name="labels", **held_out)


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ({"objective": "nsp"}, "BertForPreTraining"),
        ({"objective": "mlm"}, "BertForMaskedLM"),
        ({"masking": "dynamic", "output_format": None}, "AlbertForPreTraining"),
        ({"objective": "causal", "eos_token": "[SEP]"}, "GPT2LMHeadModel"),
    ],
)
def test_models_take_a_batch_as_it_is(make_dataset, flags, model):
    folder, kind = make_dataset(**{"output_format": "stream"} | flags), getattr(transformers, model)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 500}
    loss = kind(kind.config_class(**sizes))(**next(iter(DataLoader(TorchDataset(folder), 16)))).loss
    chance = math.log(500) + math.log(2) * model.endswith("PreTraining")
    assert loss.item() == pytest.approx(chance, abs=0.1)


def test_the_example_learns(make_dataset, tmp_path, monkeypatch):
    folder = make_dataset(**SMALL, output_format="stream")
    monkeypatch.setattr(sys, "argv", ["", str(folder), str(tmp_path), "--steps=20"])
    runpy.run_path(str(ROOT / "examples" / "train_tiny_albert_torch.py"), run_name="__main__")
    log = json.loads((tmp_path / "checkpoint-20" / "trainer_state.json").read_text())["log_history"]
    assert log[-1]["loss"] < log[0]["loss"] - 0.1
