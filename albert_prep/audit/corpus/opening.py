"""Finding the token cache that a dataset was made from."""

from albert_prep import storage
from albert_prep.audit.dataset import Dataset
from albert_prep.base.errors import AlbertPrepError, DamagedError, UsageError
from albert_prep.cache import fingerprint
from albert_prep.cache.ledger import LEDGER, read_ledger
from albert_prep.cache.reader import CacheReader
from albert_prep.shards.locating import has_file
from albert_prep.shards.manifest import Manifest


def open_cache(folder: str) -> CacheReader:
    """A finished cache."""
    return CacheReader(folder, read_ledger(folder))


def cache_of(dataset: Dataset, named: str | None) -> CacheReader | None:
    """The one that --cache_dir names, or else the dataset's own, if that is still as it was."""
    manifest = dataset.manifest
    if named is not None:
        if manifest is None:
            raise UsageError(f"--cache_dir needs a manifest, and {dataset.name} has none. Drop it.")
        if not _is_source_of(cache := open_cache(storage.absolute(named)), manifest):
            raise AlbertPrepError(f"{dataset.name} was not made from the cache in {named}.")
        return cache
    own = storage.join(dataset.folder, "cache")
    try:
        if manifest and manifest.stream:
            return CacheReader(*manifest.stream.cache.find(dataset.folder))
        if manifest and has_file(own, LEDGER) and _is_source_of(cache := open_cache(own), manifest):
            return cache
    except DamagedError:  # the shards can be looked at without it
        pass
    return None


def _is_source_of(cache: CacheReader, manifest: Manifest) -> bool:
    ledger = cache.ledger
    parts = ledger.fingerprints
    fields = fingerprint.of_cache(ledger.kind.tokenizer, parts)
    counts = [(s.name, s.tokens) for s in ledger.sources]
    return counts == [(s.name, s.counts["tokens"]) for s in manifest.sources] and all(
        manifest.fingerprint.get(name) == value for name, value in fields.items()
    )
