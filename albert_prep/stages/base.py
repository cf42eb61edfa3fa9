"""The `Stage` base class, and the objects that all tasks in one process share.

The shared objects are the tokenizer and the reader of the finished cache. Nothing in this package
imports Beam.
"""

import functools
import json
import math
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Self, TypeVar

from albert_prep import storage
from albert_prep.cache.ledger import LEDGER, read_ledger
from albert_prep.cache.reader import CacheReader
from albert_prep.cache.writing.tokenizing import CacheJob, RangeTask
from albert_prep.config.settings import Settings
from albert_prep.shards.dataset_job import DatasetJob
from albert_prep.tokenizer.base import Tokenizer
from albert_prep.tokenizer.loading import load_tokenizer
from albert_prep.tokenizer.spec import TokenizerSpec

# Enough to give 1,000 workers a few tasks each, while the graph stays near 1% of Dataflow's limit.
MOST_TASKS = 4096

# A progress callback. It takes the fraction of the whole stage that was just done, or found to be
# done already. It raises an exception once the run is stopping, so a task should call it about
# once a second and must not catch that exception.
Report = Callable[[float], None]

Input = TypeVar("Input")
Result = TypeVar("Result")
Output = TypeVar("Output")
# A hash of a finished cache's ledger, which keeps a worker from using an older reader of the cache.
CacheVersion = str


@dataclass(frozen=True)
class Setup:
    """What the driver knows after claiming the folders. A dry run uses placeholder values."""

    settings: Settings
    cache: CacheJob
    dataset: DatasetJob | None
    ranges: Sequence[RangeTask]  # the input ranges that the cache is missing
    is_cache_finished: bool
    input_bytes: int  # of the whole corpus
    cores: int | None  # the number of local cores that all tasks share; None on a cluster
    listing_counts: Mapping[str, Counter[str]] = field(default_factory=dict)  # by source
    may_start_processes: bool = True


@dataclass(frozen=True)
class Stage(Generic[Input, Result, Output]):
    """A step of a job: `tasks` tasks that run in parallel, followed by one call of `finish`.

    Each task receives the previous stage's output as `before`, of type `Input`, and returns a list
    of `Result`s. `finish` combines the results into the `Output` for the next stage.

    A stage is pickled for each worker, so it must stay within a few kilobytes. Results and outputs
    pass through the runner, so they describe files and never hold text, tokens or records. The
    runner may repeat any call, even while the first attempt is still running.
    """

    name: ClassVar[str]  # the label of the stage in the Beam graph and in progress reports

    tasks: int
    text_bytes: int  # the size of the input that the stage processes, used to report its rate

    @classmethod
    def plan(cls, setup: Setup) -> Self | None:
        """Return the stage for this job, or None if it is not needed. Called on the driver."""
        raise NotImplementedError

    def warm_up(self) -> None:
        """Load what every task needs. A local worker calls this while it waits for its first."""

    def run(self, task: int, before: Input, report: Report) -> list[Result]:
        """Run one task, skipping any work that an earlier attempt finished."""
        raise NotImplementedError

    def finish(self, results: list[Result], before: Input) -> Output:
        """Combine the results of all tasks, given in any order, into the next stage's input."""
        raise NotImplementedError

    def done_fraction(self) -> float:
        """Return the fraction of the stage that is done, according to the done markers.

        The driver may call this at any time.
        """
        return 0.0

    def resume_note(self) -> str | None:
        """Describe the work that earlier runs finished, or return None if there is none.

        The driver calls this before the job starts.
        """
        return None

    def counters(self, result: Result) -> Mapping[str, int]:
        """Return what a result adds to Beam's counters, which Dataflow's console shows."""
        return {}


AnyStage = Stage[Any, Any, Any]


def part_of(report: Report, worth: float) -> Report:
    """Return a progress callback for work that makes up the fraction `worth` of its stage."""
    return lambda done: report(worth * done)


def threads_per_task(cores: int | None, tasks: int) -> int:
    """Return how many threads each task should use to keep all local cores busy."""
    if cores is None or cores == 1:
        return 1
    if tasks < cores:
        return math.ceil(cores / tasks)
    # If a few tasks do not divide evenly among the cores, a second thread lets the last tasks use
    # the cores that become free.
    return 2 if tasks % cores and tasks < 8 * cores else 1


_lock = threading.Lock()


def tokenizer_of(cache: CacheJob) -> Tokenizer:
    """Return the tokenizer that is saved in the cache's folder."""
    with _lock:
        spec = _spec(cache.folder, json.dumps(cache.kind.tokenizer))
    return load_tokenizer(spec)


def has_ledger(cache: CacheJob) -> bool:
    """Return whether the cache is finished."""
    ledger = storage.join(cache.folder, LEDGER)
    return not cache.output_folder.is_claimed() and storage.stat(ledger) is not None


def reader_of(cache: CacheJob, version: str) -> CacheReader:
    """Return this process's reader of the cache, opening a new one if `version` has changed."""
    with _lock:
        return _reader(cache.folder, version, frozenset(cache.fingerprints))


@functools.lru_cache(maxsize=1)
def _spec(folder: str, description: str) -> TokenizerSpec:
    return TokenizerSpec.load(folder, json.loads(description))


@functools.lru_cache(maxsize=1)
def _reader(folder: str, version: str, sources: frozenset[str]) -> CacheReader:
    return CacheReader(folder, read_ledger(folder).only(sources))
