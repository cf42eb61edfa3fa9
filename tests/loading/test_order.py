import itertools
from types import SimpleNamespace

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from albert_prep import AlbertPrepError, load_dataset, load_numpy, make_input_fn
from tests.loading.reading import assert_same, numbers, read

pytestmark = pytest.mark.usefixtures("short_runs")

UNEVEN = (31, 0, 7, 60, 1, 12, 25, 3, 40, 9, 12)  # 200 records in two groups


def test_each_epoch_has_every_record_once_in_an_order_of_its_own(numbered):
    path = numbered(*UNEVEN)
    stream = numbers(read(path, 12, 50, seed=5))
    epochs = [stream[start : start + 200] for start in (0, 200, 400)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(200))] * 3
    assert len({tuple(epoch) for epoch in epochs}) == 3
    assert sum(b == a + 1 for a, b in itertools.pairwise(stream)) < 40
    assert numbers(read(path, 50, 12, seed=5)) == stream
    assert numbers(read(path, 50, 12, seed=6)) != stream


def test_a_seeds_order_does_not_change_between_releases(numbered):
    assert numbers(read(numbered(5, 4), 9, 1, seed=1)) == [1, 4, 0, 5, 6, 8, 7, 3, 2]


@pytest.mark.parametrize("hosts", [1, 2])
def test_start_step_continues_the_stream(numbered, hosts):
    path, options = numbered(*UNEVEN), {"host": hosts - 1, "hosts": hosts}
    whole = read(path, 10, 75, **options)
    for step in (1, 7, 19, 20, 53):
        assert_same(read(path, 10, 22, start_step=step, **options), whole[step : step + 22])


@settings(max_examples=25)
@given(st.lists(st.integers(1, 70), min_size=10, max_size=10), st.integers(1, 1500))
def test_any_place_in_any_files_is_found(numbered, counts, step):
    path = numbered(*counts)
    whole = numbers(itertools.islice(load_numpy(path, 100), 17))
    assert numbers(itertools.islice(load_numpy(path, 1, start_step=step), 70)) == whole[step:][:70]


def test_a_distant_step_is_reached_without_reading_up_to_it(numbered):
    path = numbered(*UNEVEN)
    assert sorted(numbers(read(path, 50, 4, start_step=10**15))) == list(range(200))


@pytest.mark.parametrize("counts", [(60,), (20, 20, 20), (50, 3, 7)])
def test_hosts_train_on_equal_shares_of_their_own(numbered, counts):
    path = numbered(*counts)
    shares = [numbers(read(path, 15, 8, host=host, hosts=3)) for host in range(3)]
    assert sorted(n for share in shares for n in share[:20]) == list(range(60))
    assert all(set(share[20:]) == set(share[:20]) for share in shares)


@pytest.mark.parametrize("pads", [False, True])
@pytest.mark.parametrize("counts", [(13,), (4, 9, 3), (2,)])
def test_hosts_evaluate_every_record_once_in_equal_steps(numbered, counts, pads):
    path = numbered(*counts)
    shares = [read(path, 6, host=host, hosts=3, pad_last_batch=pads) for host in range(3)]
    assert [len(share) for share in shares] == [-(-sum(counts) // 6)] * 3
    batches = [batch for share in shares for batch in share]
    if pads:
        assert {batch["input_ids"].shape for batch in batches} == {(2, 4)}
        batches = [{"input_ids": b["input_ids"][b["example_weights"] == 1]} for b in batches]
    assert numbers(batches) == list(range(sum(counts)))


def test_a_host_with_several_replicas_gives_each_a_batch_every_step(numbered):
    path, context = numbered(20, 21), tf.distribute.InputContext(2, 1, 4)
    resumed = load_dataset(path, 8, start_step=3, input_context=context)
    assert resumed.element_spec["input_ids"].shape == (2, 4)
    assert numbers(resumed.take(4)) == numbers(read(path, 8, 5, host=1, hosts=2)[3:])
    last = load_dataset(path, 8, training=False, pad_last_batch=True, input_context=context)
    assert [sum(batch["example_weights"]) for batch in last] == [2] * 10 + [0, 0]


def test_too_few_records_for_the_hosts(numbered):
    with pytest.raises(AlbertPrepError, match="3 hosts cannot train on 2 records"):
        load_numpy(numbered(2), 3, world_size=3)


def test_workers_in_turn_give_the_ranks_stream(numbered):
    path, options = numbered(*UNEVEN), {"rank": 1, "world_size": 2, "start_step": 4}
    workers = [load_numpy(path, 8, worker=w, num_workers=3, **options) for w in range(3)]
    in_turn = [next(worker) for _ in range(10) for worker in workers]
    assert_same(in_turn, list(itertools.islice(load_numpy(path, 8, **options), 30)))


def test_input_fn_reads_its_calls_share_in_a_graph(numbered):
    path = numbered(9, 12)
    context = SimpleNamespace(current_input_fn_deployment=lambda: ("/task:1", 1, 2, 8))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        dataset = make_input_fn(path, seed=3)({"batch_size": 4, "context": context})
        batch = tf.compat.v1.data.make_one_shot_iterator(dataset).get_next()
        batches = [session.run(batch) for _ in range(5)]
    assert_same(batches, read(path, 8, 5, host=1, hosts=2, seed=3))
    evaluation = make_input_fn(path, training=False)({"batch_size": 4})
    assert evaluation.element_spec["input_ids"].shape == (4, 4)
    assert len(list(evaluation)) == 6
