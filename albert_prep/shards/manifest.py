"""`manifest.json`: what a finished dataset holds. Readers trust it, not a glob."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from albert_prep.base.errors import UsageError
from albert_prep.cache.ledger import is_later_tokenizer
from albert_prep.config.fingerprint import later_fields, recorded_fields
from albert_prep.config.recipe import Recipe
from albert_prep.records.features import Feature
from albert_prep.records.objectives import features_of
from albert_prep.records.special_ids import SpecialIds
from albert_prep.shards.stream.cache_link import CacheLink
from albert_prep.storage import checked_json

MANIFEST = "manifest.json"
FORMAT_VERSION = 2  # the newest that is read


@dataclass(frozen=True)
class Shard:
    """One file of records. `path` is relative; `bytes` and `crc32` are of the file as stored."""

    path: str
    records: int
    bytes: int
    crc32: int


@dataclass(frozen=True)
class DatasetSplit:
    """The shards of `train` or `validation`, and each source's counts (see `records/counts.py`)."""

    shards: list[Shard]
    counts: dict[str, dict[str, int]]

    @property
    def records(self) -> int:
        """The number of records in all shards, or in an epoch of a stream."""
        if not self.shards:
            return sum(counts.get("records", 0) for counts in self.counts.values())
        return sum(shard.records for shard in self.shards)


@dataclass(frozen=True)
class StreamIndex:
    """What a stream has in place of shards. `records` is by split, then pass, then partition."""

    cache: CacheLink
    records: dict[str, list[list[int]]]


@dataclass(frozen=True)
class SourceSummary:
    """What was read from one source, and its part in the mixture."""

    name: str
    share: float
    repeats: float
    counts: dict[str, int]


@dataclass(frozen=True)
class Manifest:
    """A finished dataset. `fingerprint` is all that its bytes depend on, field by field."""

    recipe: Recipe
    tokenizer: dict[str, Any]
    special_ids: SpecialIds
    sources: list[SourceSummary]
    splits: dict[str, DatasetSplit]
    fingerprint: dict[str, Any]
    releases: dict[str, str] = field(default_factory=dict)  # of the libraries that made it
    stream: StreamIndex | None = None

    def features(self, split: str = "train") -> list[Feature]:
        """What each record of a split holds."""
        return features_of(split_recipe(self.recipe, split))

    def split(self, name: str) -> DatasetSplit:
        """One split, or an error that lists those there are."""
        if name not in self.splits:
            hint = " Make one with --validation_fraction." if name == "validation" else ""
            raise UsageError(
                f"The dataset has no split {name!r}, only {' and '.join(self.splits)}.{hint}"
            )
        return self.splits[name]

    @property
    def format_version(self) -> int:
        """The lowest that can hold this dataset."""
        return 2 if later_fields(self.recipe) or is_later_tokenizer(self.tokenizer) else 1

    def to_bytes(self) -> bytes:
        """The file's content."""
        fields = asdict(self) | {"recipe": recorded_fields(self.recipe)}
        if self.stream is None:
            del fields["stream"]
        return checked_json.with_checksum(
            {"format_version": self.format_version, **fields}, indent=1
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Manifest":
        """The inverse of `asdict`."""
        stream = fields.get("stream")
        return cls(
            recipe=Recipe(**fields["recipe"]),
            tokenizer=fields["tokenizer"],
            special_ids=SpecialIds(**fields["special_ids"]),
            sources=[SourceSummary(**source) for source in fields["sources"]],
            splits={
                name: DatasetSplit([Shard(**shard) for shard in split["shards"]], split["counts"])
                for name, split in fields["splits"].items()
            },
            fingerprint=fields["fingerprint"],
            releases=fields.get("releases", {}),
            stream=StreamIndex(CacheLink(**stream["cache"]), stream["records"]) if stream else None,
        )


def split_recipe(recipe: Recipe, split: str) -> Recipe:
    """The recipe that a split is written with: validation is one pass, with fixed masks."""
    return recipe if split == "train" else replace(recipe, dupe_factor=1, masking="static")


def read_manifest(folder: str) -> Manifest:
    """The manifest of the dataset in `folder`, or an error that says why there is none."""
    fields = checked_json.read_index(folder, MANIFEST, FORMAT_VERSION, "dataset")
    return Manifest.from_json(fields)
