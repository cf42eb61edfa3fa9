"""A job's work in progress: who may write to a folder, and which tasks are done.

    .albert_prep/claim-KEY.json     the fingerprint of the job that owns the folder
    .albert_prep/KEY/done/NAME      a receipt for each finished task
    .albert_prep/KEY/partial/       files that are being written

On a local disk a lock makes runs take turns. Buckets have no locks, so a run writes its claim and
then looks for others: of two that race, at least one sees the other and backs off.
"""

import fcntl
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from albert_prep import storage
from albert_prep.errors import AlbertPrepError
from albert_prep.sealed import digest, read_sealed, seal
from albert_prep.storage.local import explained

Fingerprint = dict[str, Any]
_MOST_DIFFERENCES = 8


def stale(what: str, old: Fingerprint, new: Fingerprint, flag: str) -> AlbertPrepError:
    """The error for finding `what` made with `old` where `new` is asked for."""
    names = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    lines = [f"  {n}: was {_shown(old.get(n))}, is now {_shown(new.get(n))}" for n in names]
    if len(lines) > _MOST_DIFFERENCES:
        lines[_MOST_DIFFERENCES:] = [f"  and {len(lines) - _MOST_DIFFERENCES} more"]
    advice = f"Add --overwrite to replace it, or choose another {flag}."
    return AlbertPrepError("\n".join([f"{what} was made with other settings:", *lines, advice]))


def _shown(value: Any) -> str:
    return "not set" if value is None else value if isinstance(value, str) else json.dumps(value)


@dataclass(frozen=True)
class Workspace:
    """One job's part of the work folder `root`."""

    root: str
    key: str

    @classmethod
    def of(cls, root: str, fingerprint: Fingerprint) -> "Workspace":
        """The workspace of the job with this fingerprint."""
        return cls(root, digest(fingerprint))

    def path(self, *names: str) -> str:
        """A path that is this job's alone."""
        return storage.join(self.root, self.key, *names)

    @property
    def scratch(self) -> str:
        """Where files wait until they are whole."""
        return self.path("partial")

    @property
    def _claim(self) -> str:
        return storage.join(self.root, f"claim-{self.key}.json")

    def rivals(self) -> list[tuple["Workspace", Fingerprint]]:
        """Other jobs that have claimed the folder, and their fingerprints."""
        found = []
        for file in storage.list_files(self.root, recursive=False):
            name = storage.name(file.path)
            if name.startswith("claim-") and file.path != self._claim:
                key = name.removeprefix("claim-").removesuffix(".json")
                found.append((Workspace(self.root, key), read_sealed(file.path) or {}))
        return found

    def is_claimed(self) -> bool:
        """Whether this job has started here."""
        return storage.stat(self._claim) is not None

    def is_worth_keeping(self) -> bool:
        """Whether another job's claim should stop this one. Call it with the lock held."""
        if storage.stat(self.path("failed")):
            return False  # its user was told to change something, and has
        return storage.is_remote(self.root) or self.count_receipts() > 0

    def claim(self, fingerprint: Fingerprint) -> None:
        """Takes the folder for this job. Also proves, before any work, that it is writable."""
        storage.remove(self.path("failed"))
        storage.write_bytes(self._claim, seal(fingerprint), self.scratch)
        if self.rivals():
            storage.remove(self._claim)
            raise self._lost()

    def check_claim(self) -> None:
        """Call before publishing a file: another run may have taken over with --overwrite."""
        if not self.is_claimed():
            raise self._lost()

    def _lost(self) -> AlbertPrepError:
        return AlbertPrepError(
            f"Another run is using {storage.parent(self.root)}, so this one has stopped. Give each "
            "run a folder of its own, or run this one again when the other is done."
        )

    def receipt(self, task: str) -> dict[str, Any] | None:
        """What a finished task left, or None if it must be done (again)."""
        return read_sealed(self.path("done", task))

    def leave_receipt(self, task: str, fields: dict[str, Any]) -> None:
        """Marks a task as finished."""
        storage.write_bytes(self.path("done", task), seal(fields), self.scratch)

    def count_receipts(self) -> int:
        """How many tasks are finished."""
        return sum(1 for _ in storage.list_files(self.path("done")))

    def mark_failed(self) -> None:
        """Lets a run with other settings replace this one unasked. The same command resumes."""
        if self.is_claimed():
            storage.write_bytes(self.path("failed"), b"failed\n", self.scratch)

    def withdraw(self) -> None:
        """Removes this job's claim and its work, so that another may have the folder."""
        storage.remove_tree(self.path("done"))  # first: receipts must not outlive their files
        storage.remove(self._claim)
        storage.remove_tree(self.path())

    def clear(self) -> None:
        """Removes the whole work folder."""
        storage.remove_tree(self.root)


class FolderLock:
    """A lock on a local folder, which it makes. It leaves no file, and dies with the process."""

    def __init__(self, folder: str | None, on_wait: Callable[[str], None]) -> None:
        self._folder, self._on_wait = folder, on_wait
        self._handle: int | None = None

    def take(self, *, shared: bool = False) -> None:
        """Waits for the lock, or changes its kind. Does nothing for a bucket, or for no folder."""
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        while self._folder and not storage.is_remote(self._folder):
            if self._handle is None:
                with explained("write to", self._folder):
                    os.makedirs(self._folder, exist_ok=True)
                    self._handle = os.open(self._folder, os.O_RDONLY)
            try:
                fcntl.flock(self._handle, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                self._on_wait(f"Waiting for another run that is using {self._folder}.")
                fcntl.flock(self._handle, mode)
            except OSError:  # a network disk with no such locks; the claims still hold
                return
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self._handle), os.stat(self._folder)):
                    return
            self.release()  # the run that we waited for removed the folder

    def release(self) -> None:
        """Lets other runs in."""
        if self._handle is not None:
            with suppress(OSError):  # closing is not enough while a forked child has a copy
                fcntl.flock(self._handle, fcntl.LOCK_UN)
            os.close(self._handle)
            self._handle = None


@contextmanager
def folder_lock(folder: str | None, on_wait: Callable[[str], None]) -> Iterator[FolderLock]:
    """A lock, not yet taken, that is released when the block ends."""
    lock = FolderLock(folder, on_wait)
    try:
        yield lock
    finally:
        lock.release()
