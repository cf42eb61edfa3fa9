"""`TorchDataset`: records for PyTorch's `DataLoader`, and for the trainers that are built on it."""

import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from albert_prep.base.errors import UsageError, needs_extra
from albert_prep.base.jit import Int64s
from albert_prep.loading import naming
from albert_prep.loading.callers import accelerate_callers, lightning_position
from albert_prep.loading.files import find_records
from albert_prep.loading.model_inputs import prepare_model
from albert_prep.loading.naming import MemberMask
from albert_prep.loading.numpy_reader import read_batches
from albert_prep.loading.order import ShardOrder
from albert_prep.loading.plan import (
    Hosts,
    ReadPlan,
    check_state,
    from_epoch,
    in_batches_of,
    make_plan,
    phase_steps,
    whole_number,
)
from albert_prep.records.features import Arrays
from albert_prep.shards.locating import Paths

try:
    import torch
    from torch.utils.data import IterableDataset

    from albert_prep.loading.epochs import EpochCounter, Start
    from albert_prep.loading.ranks import Ranks, find_ranks, given_hosts
except ModuleNotFoundError:  # `from albert_prep import *` must work without the extra
    IterableDataset = object


@dataclass
class _Loop:
    """One process's progress through an epoch. Rows are numbered within the rank's records.

    The process makes blocks of `block` rows, taking turns with the other `workers`. Its first block
    starts at row `first`, and `made` counts the rows that it has yielded since.
    """

    ranks: "Ranks"
    epoch: int
    first: int
    block: int
    workers: int
    made: int = 0
    is_prepared: bool = False  # by Accelerate, whose loaders read one batch ahead
    is_finished: bool = False


class TorchDataset(IterableDataset):  # type: ignore[misc]
    """An epoch of records, each a dict of int64 tensors under a model's own argument names.

    Give it to `transformers.Trainer`, or to a `DataLoader` with no sampler. Each loop over it is
    the next epoch. No record is repeated in an epoch, and the order does not depend on the
    loader's number of workers.

    Args:
        path: a dataset's folder, of shards or a stream; or TFRecord paths or globs.
        model: the transformers model to be trained. The dataset checks it against the data and
            yields batches in the form that the model takes. A `--pack` dataset requires the model,
            and adds a forward hook to it that keeps a row's documents apart.
        split: "train" or "validation".
        phase: the phase to read, in a dataset with `phases`. A phase is one epoch.
        source: read only this source's validation records.
        training: if true, each epoch is shuffled. If false, every record is read once, in order,
            and a rank that would have fewer batches than another ends with a row of padding.
            By default it is true for the training split.
        seed: fixes each epoch's order, and the masks that are drawn as records are read.
        feature_names, sliding_window, objective: as in `load_numpy`.
        batch_size: the loader's batch size. If it is given, the loader's workers make batches in
            turn. Otherwise the first worker makes them all, since a dataset cannot see where a
            loader's batches end.
        rank, world_size: by default taken from `torch.distributed` or `torchrun`. `Trainer` and
            a loader that Accelerate has prepared divide the batches themselves, and need neither.
    """

    def __init__(
        self,
        path: Paths,
        *,
        model: Any = None,
        split: str = "train",
        phase: str | None = None,
        source: str | None = None,
        training: bool | None = None,
        seed: int = 0,
        feature_names: str = "huggingface",
        sliding_window: int | None = None,
        objective: str | None = None,
        batch_size: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        with needs_extra("torch", "TorchDataset"):
            import torch  # noqa: F401
        self._given = given_hosts(rank, world_size)
        # After unpickling: this process's id, and the ranks of the process that pickled the
        # dataset.
        self._pickled_ranks: tuple[int, Ranks] | None = None
        self._batch_size = (
            batch_size if batch_size is None else whole_number("batch_size", batch_size, 1)
        )
        self._seed, self._feature_names = seed, feature_names
        self._sliding_window, self._objective = sliding_window, objective
        self._records = find_records(path, split, phase, source).counted()
        self._training = self._records.is_training(training)
        self._model_inputs = None if model is None else prepare_model(model, self._records)
        self._counter = EpochCounter()
        self._was_moved = False
        self._loop: _Loop | None = None
        self._restored: Mapping[str, Any] | None = None  # only in a loader worker
        self._plan(self._given or Hosts())  # reports bad arguments now, before any worker starts
        if self._is_phase:
            phase_steps(self._records, 0, self._batch_size or 1)

    @property
    def identity(self) -> dict[str, Any]:
        """A hash of the data, and the seed. Together they decide every epoch's records."""
        return {"dataset": self._records.identity, "seed": int(self._seed)}

    @property
    def _is_phase(self) -> bool:
        return self._training and self._records.phase is not None

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop read epoch `epoch`. Later loops continue with the following epochs."""
        # Ignore the call that Accelerate's loader makes as it starts a loop. Its epoch count starts
        # at 0 in every run and does not advance after a `break`. Explicit calls to that loader's
        # `set_epoch` still take effect.
        if "__iter__" in accelerate_callers():
            return
        epoch, pending = self._checked_epoch(epoch), self._counter.next
        self._move_to(pending if pending.epoch == epoch else Start(epoch))

    def resume(self, epoch: int, records: int) -> None:
        """Make the next loop read epoch `epoch`, skipping its first `records` records.

        `records` covers all ranks: it is the steps taken in that epoch times the global batch size.
        The skipped records are not generated again.
        """
        if not self._training:
            raise UsageError("resume is for training, and this dataset has training=False.")
        records = whole_number("records", records, 0, self._records.size)
        self._move_to(Start(self._checked_epoch(epoch), records))

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last record yielded. It is the same on every rank.

        torchdata's `StatefulDataLoader` calls this in each of its workers.
        """
        loop, pending = self._loop, self._counter.next
        hosts, processes = self._ranks()
        is_worker = torch.utils.data.get_worker_info() is not None
        if processes > hosts.total and accelerate_callers():
            raise UsageError(
                "Accelerate's use_stateful_dataloader saves the wrong position when one process "
                "reads for several. Turn it off, and resume with dataset.resume(epoch, records)."
            )
        if loop and not is_worker and (loop.is_finished or pending != Start(loop.epoch + 1)):
            loop = None  # the next loop's position is the one to save
        is_ahead = loop and loop.is_prepared and not accelerate_callers()
        if not is_worker and (is_ahead or self._counter.is_in_workers):
            raise UsageError(
                "The loader reads ahead, so the dataset cannot tell which batch was the last. Use "
                "torchdata's StatefulDataLoader and save its state_dict(), or resume with "
                "dataset.resume(epoch, records)."
            )
        if loop:
            total = loop.ranks.hosts.total
            blocks, skip = divmod(loop.made, loop.block if loop.workers > 1 else 1)
            row = loop.first + blocks * (loop.block * loop.workers if loop.workers > 1 else 1)
            return self._state(Start(loop.epoch, row * total, total), skip * total)
        return self._state(pending)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop continue from a state that `state_dict` returned.

        A state from another dataset or seed is refused. So is a state saved in the middle of an
        epoch with another number of ranks, unless the dataset is a stream or a phase.
        """
        same = ["training", "seed", "workers", "global_batch_size"]
        check_state(state, self._state(Start()), *same)
        for name in ("records", "world_size", "skip"):
            whole_number(name, state[name], 0)
        if self._is_phase and state["epoch"]:  # the state was saved after the phase's last record
            is_over = not state["records"] and not torch.utils.data.get_worker_info()
            state = {
                **state,
                "epoch": 0,
                "records": self._records.size if is_over else state["records"],
            }
        start = Start(self._checked_epoch(state["epoch"]), state["records"], state["world_size"])
        if torch.utils.data.get_worker_info():
            self._restored = state
        else:
            self._move_to(start)

    def _state(self, start: "Start", skip: int = 0) -> dict[str, Any]:
        """Return the state dict for a position.

        `start.records` is where a worker's current block starts, and `skip` is how much of that
        block has been yielded. Both count the records of all ranks.
        """
        workers, total = self._workers()[1], self._ranks().hosts.total
        return {
            **self.identity,
            "training": bool(self._training),
            "workers": workers,
            "global_batch_size": (self._batch_size or 0) * total if workers > 1 else None,
            **start._asdict(),
            "skip": skip,
        }

    def _checked_epoch(self, epoch: int) -> int:
        if self._is_phase and epoch:
            raise UsageError(
                f"The phase {self._records.phase} ends at its budget, so it has no epoch {epoch}. "
                "Train on it for one epoch (num_train_epochs=1), or raise its `tokens`."
            )
        return whole_number("epoch", epoch, 0, 2**62 // self._records.size)

    def _move_to(self, start: "Start") -> None:
        self._counter.next, self._loop, self._was_moved = start, None, True

    def __len__(self) -> int:
        """Return the number of this rank's records in a whole epoch."""
        ranks = find_ranks(self._given, is_training_loop=False)
        # Lightning sets no epoch, and restores no loader from a checkpoint at an epoch's end.
        # This method is the only one that Lightning calls before the workers start.
        if not self._was_moved and (position := lightning_position(self._size(ranks))):
            start = Start(position[0], position[1] * ranks.hosts.total)
            self._counter.next = max(start, self._counter.next)
        return self._size(ranks)

    def _size(self, ranks: "Ranks") -> int:
        hosts, size = ranks.hosts, self._records.size
        if self._training:  # a rank with an extra batch would wait forever for the others
            size -= size % ranks.processes
        return len(range(0 if self._pads(hosts) else hosts.number, size, hosts.total))

    def _pads(self, hosts: Hosts) -> bool:
        """Return whether the extra record of some ranks could start a batch that others lack."""
        per_host, extra = divmod(self._records.size, hosts.total)
        return not self._training and extra > 0 and per_host % (self._batch_size or 1) == 0

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._loop = None
        if not torch.utils.data.get_worker_info():
            # An iterator starts its epoch only when it is first read, so `set_epoch` applies until
            # then. An empty iterator may never be read, so it advances the epoch at once.
            ranks = self._ranks()
            is_empty = self._counter.next.records >= self._size(ranks) * ranks.hosts.total
            return self._read(self._begin() if is_empty else None)
        # A worker starts at once, so that the count of epochs does not depend on timing.
        worker, workers = self._workers()
        return self._read(self._begin()) if worker < workers else iter(())

    def _workers(self) -> tuple[int, int]:
        """Return this worker's number, and how many workers make batches."""
        info = torch.utils.data.get_worker_info()
        return (info.id, info.num_workers if self._batch_size else 1) if info else (0, 1)

    def _begin(self) -> _Loop:
        """Start the next loop in this process, and check that the ranks can resume from there."""
        ranks, (worker, workers) = self._ranks(), self._workers()
        state, self._restored = self._restored, None
        restored = Start(*(state[name] for name in Start._fields)) if state else None
        epoch, records, world_size = self._counter.begin(workers, restored)
        total, order = ranks.hosts.total, self._plan(ranks.hosts).order
        block = order.run if isinstance(order, ShardOrder) else order.block_rows(1)
        block = self._batch_size if self._batch_size and workers > 1 else block
        first, uneven = divmod(records, total)
        if 0 < first < self._size(ranks) or uneven:
            is_movable = self._records.has_global_order and self._training
            if world_size not in (0, total) and not is_movable:
                raise UsageError(
                    f"The state was saved on {world_size} ranks, and there are {total}. Only "
                    "training on a stream or a phase can change that within an epoch. Use as many "
                    "ranks as before."
                )
            if uneven and first < self._size(ranks):
                raise UsageError(
                    f"{total} ranks cannot resume after {records:,} records. Give the steps "
                    "times the global batch size."
                )
        first += 0 if state else worker * block
        made = state["skip"] // total if state else 0
        self._loop = _Loop(ranks, epoch, first, block, workers, made, bool(accelerate_callers()))
        return self._loop

    def _read(self, loop: _Loop | None) -> Iterator[dict[str, Any]]:
        loop = loop or self._begin()
        for record in itertools.islice(self._records_of(loop), loop.made, None):
            loop.made += 1
            yield record
        loop.is_finished = True
        if not self._workers()[0]:
            self._counter.finish(loop.epoch)

    def _records_of(self, loop: _Loop) -> Iterator[dict[str, Any]]:
        """Yield the records of this worker's blocks, from row `loop.first` to the epoch's end."""
        hosts, size = loop.ranks.hosts, self._size(loop.ranks)
        plan = in_batches_of(from_epoch(self._plan(hosts), loop.epoch, loop.first), loop.block)
        if self._training:
            blocks, start = read_batches(plan, 0, loop.workers), loop.first
        else:  # an evaluation is read from its start, and may end with a block of padding alone
            plan, start = replace(plan, adds_empty_batch=True), 0
            blocks = read_batches(plan, pads=True)
        stride, mask = loop.block * (loop.workers if self._training else 1), plan.member_mask
        for at, block in zip(range(start, size, stride), blocks, strict=False):
            rows = np.arange(at, min(at + loop.block, size)) - loop.first
            is_mine = (rows >= 0) & (rows // loop.block % loop.workers == 0)
            records = _tensors(block, np.flatnonzero(is_mine))
            yield from (_with_masks(record, mask) for record in records) if mask else records

    def _plan(self, hosts: Hosts) -> ReadPlan:
        return make_plan(
            self._records,
            hosts.total,
            hosts,
            training=self._training,
            seed=self._seed,
            pad_last_batch=self._pads(hosts),
            feature_names=self._feature_names,
            sliding_window=self._sliding_window,
            objective=self._objective,
            model=self._model_inputs,
        )

    def _ranks(self) -> "Ranks":
        """Return the ranks that a loop which starts now shares the records with."""
        if (
            self._pickled_ranks
            and self._pickled_ranks[0] == os.getpid()
            and torch.utils.data.get_worker_info()
        ):
            return self._pickled_ranks[1]
        return find_ranks(self._given, is_training_loop=self._training)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the ranks too, because a spawned worker, unlike a forked one, cannot find them."""
        return vars(self) | {"_pickled_ranks": self._ranks()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _pickled_ranks=(os.getpid(), state["_pickled_ranks"]))


def _tensors(batch: Arrays, rows: Int64s) -> Iterator[dict[str, Any]]:
    """Yield consecutive `rows` as tensors, with the int64 ids that PyTorch's layers need."""
    if not len(rows):
        return iter(())
    chosen = (values[rows[0] : rows[-1] + 1] for values in batch.values())
    wide = (values.astype(np.int64) if values.dtype == np.int32 else values for values in chosen)
    columns = (torch.from_numpy(values).unbind() for values in wide)
    return (dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True))


def _with_masks(record: dict[str, Any], mask: MemberMask) -> dict[str, Any]:
    masks = mask.masks(record[naming.ATTENTION_MASK].numpy())
    return mask.with_masks(record, {kind: torch.from_numpy(m) for kind, m in masks.items()})
