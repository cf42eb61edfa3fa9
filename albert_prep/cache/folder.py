"""Getting a cache folder ready for a job: what is reused, what is refused and what is removed."""

from collections.abc import Mapping
from dataclasses import dataclass

from albert_prep import storage
from albert_prep.cache import fingerprint
from albert_prep.cache.ledger import (
    LEDGER,
    CachedSource,
    Ledger,
    read_ledger,
    source_of_chunk,
    source_order,
)
from albert_prep.errors import DamagedError
from albert_prep.sealed import WORK
from albert_prep.tokenizer.spec import TokenizerSpec
from albert_prep.workspace import Fingerprint, FolderLock, Workspace, stale


@dataclass(frozen=True)
class Wanted:
    """The cache that a job needs in `folder`: a tokenizer, and a fingerprint for each source."""

    folder: str
    spec: TokenizerSpec | None
    sources: Mapping[str, Fingerprint]

    @property
    def fingerprint(self) -> Fingerprint:
        """The whole cache's."""
        return fingerprint.of_cache(self.spec and self.spec.describe(), self.sources)

    @property
    def workspace(self) -> Workspace:
        """Where its work in progress goes."""
        return Workspace.of(storage.join(self.folder, WORK), self.fingerprint)


@dataclass(frozen=True)
class Found:
    """The wanted sources that the folder already has: whole, or with chunks missing."""

    whole: list[CachedSource]
    broken: list[CachedSource]
    is_finished: bool


def open_folder(wanted: Wanted, lock: FolderLock, overwrite: bool) -> Found:
    """Locks the folder, and unless it holds just what is wanted, claims it for the job."""
    lock.take(shared=True)  # any number of jobs may read a finished cache at once
    found = look(wanted, overwrite)
    if not found.is_finished:
        lock.take()
        found = look(wanted, overwrite)
    if not found.is_finished:
        _claim(wanted, found, overwrite)
    if wanted.spec:
        wanted.spec.keep_in(wanted.folder, wanted.workspace.scratch)
    if found.is_finished and not wanted.workspace.rivals():
        wanted.workspace.clear()  # a run was killed while it cleaned up
    return found


def _old_ledger(folder: str, overwrite: bool) -> Ledger | None:
    try:
        return read_ledger(folder) if storage.stat(storage.join(folder, LEDGER)) else None
    except DamagedError:
        if overwrite:
            return None
        raise


def look(wanted: Wanted, overwrite: bool) -> Found:
    """What of the wanted cache is there. Without `overwrite`, anything else is an error."""
    ledger = _old_ledger(wanted.folder, overwrite)
    if ledger is None:
        return Found([], [], is_finished=False)
    tokenizer = wanted.spec and wanted.spec.describe()
    usable = [
        source
        for source in ledger.sources
        if ledger.kind.tokenizer == tokenizer
        and wanted.sources.get(source.name) == source.fingerprint
    ]
    if len(usable) < len(ledger.sources) and not overwrite:
        parts = {source.name: source.fingerprint for source in ledger.sources}
        old = fingerprint.of_cache(ledger.kind.tokenizer, parts)
        raise stale(f"The token cache in {wanted.folder}", old, wanted.fingerprint, "--cache_dir")
    sizes = chunk_sizes(wanted.folder)
    whole: list[CachedSource] = []
    broken: list[CachedSource] = []
    for source in usable:
        is_whole = all(sizes.get(chunk.path) == chunk.bytes for chunk in source.chunks)
        (whole if is_whole else broken).append(source)
    return Found(whole, broken, len(whole) == len(wanted.sources) == len(ledger.sources))


def chunk_sizes(folder: str) -> dict[str, int]:
    """The size of each file in the folder that is named like a chunk."""
    files = storage.list_files(folder, recursive=False)
    sizes = {storage.name(file.path): file.size for file in files}
    return {name: size for name, size in sizes.items() if source_of_chunk(name)}


def _claim(wanted: Wanted, found: Found, overwrite: bool) -> None:
    workspace, folder = wanted.workspace, wanted.folder
    for rival, theirs in workspace.rivals():
        if rival.is_worth_keeping() and not overwrite:
            what = f"The unfinished token cache in {folder}"
            raise stale(what, theirs, wanted.fingerprint, "--cache_dir")
        rival.withdraw()
    workspace.claim(wanted.fingerprint)
    kept = found.whole + found.broken
    # The ledger must never list a chunk that is about to go, nor a kill lose the kept sources.
    if kept:
        ledger = Ledger(read_ledger(folder).kind, sorted(kept, key=lambda s: source_order(s.name)))
        storage.write_bytes(storage.join(folder, LEDGER), ledger.to_bytes(), workspace.scratch)
    else:
        storage.remove(storage.join(folder, LEDGER))
    if workspace.count_receipts() == 0:  # else they went before this job's first task
        _remove_chunks(folder, keep={chunk.path for source in kept for chunk in source.chunks})


def _remove_chunks(folder: str, keep: set[str]) -> None:
    for name in chunk_sizes(folder).keys() - keep:
        storage.remove(storage.join(folder, name))
