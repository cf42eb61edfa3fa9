"""How far a job is: from its tasks' reports on this machine, else from their receipts."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from albert_prep import storage
from albert_prep.cache.ledger import LEDGER, read_ledger
from albert_prep.errors import AlbertPrepError
from albert_prep.pipeline.job import Job
from albert_prep.pipeline.observer import Observer

TOKENIZING, WRITING = "Tokenizing", "Writing records"
# A listing costs a request for every thousand receipts, so a long job is asked less often.
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0


class Progress:
    """`waiting_bytes` of the corpus's `input_bytes` are to be tokenized, as `splits` splits."""

    def __init__(
        self, job: Job, observer: Observer, input_bytes: int, waiting_bytes: int, splits: int
    ) -> None:
        self._job, self._observer, self._splits = job, observer, splits
        self._waiting_bytes = waiting_bytes
        self._pass_bytes = input_bytes * (job.dataset.recipe.dupe_factor if job.dataset else 0)
        self._tokenized = self._written = 0.0
        self._shards: int | None = None

    def add_tokenized(self, size: float) -> None:
        """Some more bytes of input are done."""
        self._tokenized += size
        done = self._tokenized / max(1, self._waiting_bytes)
        self._observer.progress(TOKENIZING, done, self._waiting_bytes)

    def add_written(self, fraction: float) -> None:
        """Some more of the records are done."""
        self._written += fraction
        self._observer.progress(WRITING, self._written, self._pass_bytes)

    @contextmanager
    def from_receipts(self) -> Iterator[None]:
        """While the block runs, follows a job that runs elsewhere."""
        ended = threading.Event()

        def follow() -> None:
            pause = _FIRST_PAUSE
            while not ended.wait(pause):
                with suppress(AlbertPrepError):  # the job goes on, whether we can see it or not
                    self._count_receipts()
                pause = min(pause * 1.2, _LONGEST_PAUSE)

        threading.Thread(target=follow, daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def _count_receipts(self) -> None:
        cache, dataset = self._job.cache, self._job.dataset
        if self._shards is None and cache.workspace.is_claimed():
            done = cache.workspace.count_receipts() / max(1, self._splits)
            self.add_tokenized(max(0, done * self._waiting_bytes - self._tokenized))
        elif dataset and storage.stat(storage.join(cache.folder, LEDGER)):
            if self._shards is None:
                ledger = read_ledger(cache.folder)
                self._shards = sum(dataset.layout(ledger, split).shards for split in dataset.splits)
            done = dataset.workspace.count_receipts() / self._shards
            self.add_written(max(0, done - self._written))
