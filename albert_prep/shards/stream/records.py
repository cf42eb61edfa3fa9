"""The records of one split of a finished stream, made on demand."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from albert_prep import storage
from albert_prep.base.errors import DamagedError
from albert_prep.base.jit import Int64s
from albert_prep.cache.reader import CacheReader
from albert_prep.records.features import Arrays
from albert_prep.records.instances import PreparedPartition
from albert_prep.records.layout import Layout
from albert_prep.records.passes import PartitionPass, RecordMaker
from albert_prep.shards.dataset_job import layout_of
from albert_prep.shards.manifest import Manifest, StreamIndex, split_recipe
from albert_prep.tokenizer.loading import load_tokenizer
from albert_prep.tokenizer.spec import TokenizerSpec


@dataclass(frozen=True, eq=False)
class StreamSplit:
    """Taken pass by pass and partition by partition, its records are those that shards would hold.

    It opens nothing until it is used, and can be pickled.
    """

    folder: str
    manifest: Manifest
    index: StreamIndex
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return StreamSplit, (self.folder, self.manifest, self.index, self.name)

    @cached_property
    def sizes(self) -> Int64s:
        """The number of records in each [pass, partition]."""
        return np.array(self.index.records[self.name], np.int64)

    @cached_property
    def size(self) -> int:
        """The number of records in an epoch, which is every pass once."""
        return int(self.sizes.sum())

    @cached_property
    def reader(self) -> CacheReader:
        """The cache that the records were counted in; an error if that is gone or has changed."""
        return CacheReader(*self.index.cache.find(self.folder))

    @cached_property
    def maker(self) -> RecordMaker:
        """What turns rows of a pass into arrays."""
        manifest = self.manifest
        vocabulary = load_tokenizer(TokenizerSpec.load(self.folder, manifest.tokenizer)).vocabulary
        recipe, sources = split_recipe(manifest.recipe, self.name), len(manifest.sources)
        return RecordMaker(recipe, manifest.special_ids, vocabulary, sources, self.name)

    @cached_property
    def _layout(self) -> Layout:
        repeats = [source.repeats for source in self.manifest.sources]
        return layout_of(self.reader.ledger, repeats, self.manifest.recipe, self.name)

    def check_chunks(self) -> None:
        """Refuses a cache that lacks a chunk now, and not hours into training."""
        cache = self.reader.folder
        sizes = {storage.name(f.path): f.size for f in storage.list_files(cache, recursive=False)}
        for chunk in self.reader.ledger.chunks:
            if (size := sizes.get(chunk.path)) != chunk.bytes:
                fault = "is missing" if size is None else f"has {size:,} bytes, not {chunk.bytes:,}"
                raise DamagedError(
                    f"The stream's cache chunk {storage.join(cache, chunk.path)} {fault}. Copy it "
                    "again, or run the command that made the dataset again."
                )

    def load(self, partition: int) -> PreparedPartition:
        """Reads a partition, for any number of passes."""
        return self.maker.load(self.reader, self._layout, partition)

    def make_pass(
        self, prepared: PreparedPartition, partition: int, pass_number: int, epoch: int = 0
    ) -> PartitionPass:
        """A pass, of the size that the manifest says.

        Of a source whose share a mixture lowers, each epoch takes other records.
        """
        one_pass = self.maker.make_pass(prepared, partition, pass_number, epoch)
        found, listed = len(one_pass.instances), self.sizes[pass_number, partition]
        if found != listed:
            raise DamagedError(
                f"The stream in {self.folder} lists {listed:,} records for pass {pass_number} over "
                f"partition {partition}, and its cache gives {found:,}. Run the command that made "
                "the dataset again, with a new --output_dir."
            )
        return one_pass

    def records(self, numbers: Int64s) -> Arrays:
        """Some records by their numbers, in any order. Each partition among them is read once."""
        sizes = self.sizes.ravel()
        stops = np.cumsum(sizes)
        places = stops.searchsorted(numbers, "right")
        passes, partitions = np.divmod(places, self.sizes.shape[1])
        rows = numbers - (stops - sizes)[places]
        found = {
            f.name: np.empty((len(numbers), f.length), f.array_dtype)
            for f in self.manifest.features(self.name)
        }
        for partition in np.unique(partitions).tolist():
            prepared, is_here = self.load(partition), partitions == partition
            for number in np.unique(passes[is_here]).tolist():
                one_pass, chosen = (
                    self.make_pass(prepared, partition, number),
                    is_here & (passes == number),
                )
                for name, values in self.maker.arrays(one_pass, rows[chosen]).items():
                    found[name][chosen] = values
        return found
