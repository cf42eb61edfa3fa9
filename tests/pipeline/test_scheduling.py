"""How work is divided among cores."""

import os
import threading
from collections import Counter
from dataclasses import dataclass

import pytest

from albert_prep.base.observer import SILENT
from albert_prep.base.processes import ProcessPool
from albert_prep.cache.ledger import Chunk
from albert_prep.cache.writing.groups import Groups
from albert_prep.cache.writing.parts import Part
from albert_prep.cache.writing.tokenizing import RangeResult
from albert_prep.stages.base import Stage
from albert_prep.stages.loop import StageLoop, run_on_thread


def test_a_slow_task_delays_no_other_and_results_keep_their_order():
    last_is_done, finished = threading.Event(), []

    @dataclass(frozen=True)
    class Uneven(Stage):
        name = "Uneven"

        def run(self, task, before, report):
            if task == self.tasks - 1:
                last_is_done.set()
            assert task > 0 or last_is_done.wait(20)
            return [task]

        def finish(self, results, before):
            finished.extend(results)

    loop = StageLoop(2, SILENT, run_on_thread)
    loop.run_stage(Uneven(40, 1))
    assert loop.error is None and finished == list(range(40))


def test_a_worker_warms_up_before_its_first_call_and_survives_a_failure_there():
    def warm_up(send):
        os.environ["WARMED_UP"] = "yes"
        send("warming")
        raise ValueError("no tokenizer")

    events = []
    with ProcessPool() as pool:
        pool.start(1, warm_up)
        assert pool.call(lambda _: os.environ["WARMED_UP"], events.append) == "yes"
    assert events == ["warming"]


@pytest.mark.parametrize(("rows", "groups"), [(10, 4), (700, 17), (5_000, 64), (150_000, 128)])
def test_cleaning_groups_are_even_and_within_their_limit(rows, groups):
    names = [f"corpus.{number:08}.000000" for number in range(256)]
    parts = [Part(name, rows, Chunk(name, rows, rows, 0, 0, 0), {}) for name in names]
    sizes = list(map(len, Groups.of([RangeResult("corpus", [], Counter(), parts)]).parts))
    assert len(sizes) == groups and sum(sizes) == 256 and max(sizes) - min(sizes) <= 1
