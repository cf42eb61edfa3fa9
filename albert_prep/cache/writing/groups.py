"""The steps of cleaning that follow the input ranges: finding duplicates, and publishing.

Each step works on one group of consecutive parts. These groups divide the work, and have nothing to
do with --group_by.
"""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from albert_prep import storage
from albert_prep.base.jit import Int64s, UInt64s
from albert_prep.cache.fingerprint import lowest_similarity, similarity_of
from albert_prep.cache.ledger import Chunk, SideTable, source_of_chunk
from albert_prep.cache.writing.parts import Part, PartStore, are_present
from albert_prep.cache.writing.publishing import IS_KEPT, Published, Publisher, read_rows
from albert_prep.cache.writing.tokenizing import RangeResult
from albert_prep.cleaning.duplicates import matching, signatures
from albert_prep.cleaning.duplicates.exchange import Addressed, Exchange, Sent
from albert_prep.storage.checked_json import digest

# A group takes up to 1,000 bytes of memory per document, and several seconds to rewrite. Lower
# limits would make more groups, and bucket requests grow with the square of the number of groups.
_MOST_ROWS, _MOST_TOKENS = 400_000, 1_000_000_000
# Within those limits, aim for one group per 10,000 documents, and 4 to 64 groups. No part is split.
_FEWEST_GROUPS, _WANTED_GROUPS, _WANTED_ROWS = 4, 64, 10_000


File = TypeVar("File", bound=Sent | Published)


@dataclass(frozen=True)
class Groups:
    """The input of every step. `sent` lists the files that earlier steps wrote, in corpus order."""

    counts: list[RangeResult]
    parts: list[list[Part]]
    edges: Int64s  # the number of each group's first document, followed by the total
    key: str  # a hash of all parts, so that no step's output is reused after a part changes
    sent: Sequence[Sent] = ()

    @classmethod
    def of(cls, results: Sequence[RangeResult]) -> "Groups":
        """Group the parts in `results`. The groups do not depend on the number of workers."""
        parts = list(
            _with_lines_before(sorted(part for result in results for part in result.parts))
        )
        rows = sum(part.rows for part in parts)
        wanted = min(max(_FEWEST_GROUPS, rows // _WANTED_ROWS), _WANTED_GROUPS)
        groups: list[list[Part]] = []
        group_size, rows_before = np.zeros(2), 0
        for part in parts:
            group_size += _size(part)
            # Exactly `wanted` groups divide evenly among the usual numbers of cores.
            is_next_share = rows_before * wanted >= len(groups) * max(rows, 1)
            if is_next_share or (group_size > (_MOST_ROWS, _MOST_TOKENS)).any():
                groups.append([])
                group_size[:] = _size(part)
            groups[-1].append(part)
            rows_before += part.rows
        edges = np.cumsum([0, *(sum(part.documents for part in group) for group in groups)])
        assert np.diff(edges).max(initial=0) <= matching.MOST_IN_GROUP
        counts = [RangeResult(result.source, [], result.counts) for result in results]
        return cls(counts, groups, edges, digest(groups))


def _size(part: Part) -> tuple[int, int]:
    return part.rows, part.chunk.tokens if part.chunk else 0


def _with_lines_before(parts: Iterable[Part]) -> Iterator[Part]:
    before = 0
    for _, in_range in itertools.groupby(parts, lambda part: part.name.split(".")[:2]):
        range_parts = list(in_range)
        before = before if range_parts[0].continues_file else 0
        yield from (part._replace(lines_before=before) for part in range_parts)
        before += range_parts[-1].range_lines


class Group:
    """One group of parts. Each cleaning stage calls one of its methods."""

    def __init__(self, store: PartStore, groups: Groups, number: int) -> None:
        self._staging, self._groups, self._number = store, groups, number
        self._edges, self._parts = groups.edges, groups.parts[number]
        self._filled = [part for part in self._parts if part.documents]
        output_folder = store.output_folder
        self._exchange = Exchange(
            output_folder.path(groups.key), output_folder.scratch, len(groups.parts)
        )
        self._for_one_group = self._exchange._replace(receivers=1)
        self._band_rows = signatures.band_rows(lowest_similarity(store.fingerprints))

    def run_once(
        self, step: str, work: Callable[[], list[File]], from_json: Callable[[Any], File]
    ) -> list[File]:
        """Return the files that `work` writes, or an earlier attempt's if they still exist."""
        output_folder, groups = self._staging.output_folder, self._groups
        marker = f"{step}.{groups.key}.{self._number}.{len(groups.parts)}"
        if (done := output_folder.done_marker(marker)) is not None:
            files = list(map(from_json, done["files"]))
            if all(map(self._is_present, files)):
                return files
        output_folder.check_claim()
        output_folder.mark_done(marker, {"files": (files := work())})
        return files

    def _is_present(self, file: Sent | Published) -> bool:
        if isinstance(file, Sent):
            return storage.stat(storage.join(self._exchange.folder, file.name)) is not None
        made: list[Chunk | SideTable | None] = [*file.tables, file.chunk]
        sizes = {storage.join(self._staging.folder, each.path): each.bytes for each in made if each}
        return are_present(sizes)

    def send_keys(self) -> list[Sent]:
        if not self._filled:
            return []
        part_signatures = map(self._staging.signatures, self._filled)
        return self._send("keys", matching.keys(part_signatures, self._edges, self._number))

    def propose(self) -> list[Sent]:
        received, keys_per_document = (
            self._receive("keys", matching.KEY_SCHEMA),
            matching.count_keys(self._band_rows),
        )
        pairs = matching.proposals(received, self._edges, keys_per_document)
        return self._send("pairs", pairs)

    def send_evidence(self) -> list[Sent]:
        received = self._receive("pairs", matching.PAIR_SCHEMA)
        if (first := next(received, None)) is None:
            return []
        origins = pa.concat_tables(map(self._origins, self._filled))
        pairs = itertools.chain([first], received)
        rows = matching.evidence(pairs, self._proofs(), origins, self._edges, self._number)
        return self._send("evidence", rows)

    def compare(self) -> list[Sent]:
        if not self._filled:
            return []
        sizes = [part.documents for part in self._filled]
        least = np.repeat(list(map(self._least_score, self._filled)), sizes)
        received = self._receive("evidence", matching.EVIDENCE_SCHEMA)
        first, files = int(self._edges[self._number]), []
        matches = matching.matches(received, self._proofs(), least, first, self._band_rows)
        for n, batch in enumerate(matches):
            files += self._store(f"matches.{self._number:08d}.{n:06d}", batch)
            files += self._store_links(
                f"links.{self._number:08d}.{n:06d}", matching.links_of(batch)
            )
        return files

    def choose_twins(self) -> list[Sent]:
        """Choose the duplicates to remove. Groups depend on earlier ones, so group 0 does all."""
        if self._number:
            return []
        links = (self._load_links(f"links.{n:08d}") for n in range(len(self._groups.parts)))
        chosen = enumerate(matching.choose_twins(links, self._edges))
        return [file for n, each in chosen for file in self._store_links(f"twins.{n:08d}", each)]

    def publish(self) -> list[Published]:
        publisher = Publisher(self._staging, self._groups.counts)
        if not (self._staging.deduplicates and self._filled):
            return [files for part in self._parts for files in publisher.publish(part, None)]
        matches = self._load(f"matches.{self._number:08d}", matching.MATCH_SCHEMA)
        chosen = self._load_links(f"twins.{self._number:08d}")
        twins = matching.Twins.of(matches, chosen, sum(part.documents for part in self._parts))
        bounds = itertools.pairwise(np.cumsum([0, *(part.documents for part in self._parts)]))
        return [
            files
            for part, (start, stop) in zip(self._parts, bounds, strict=True)
            for files in publisher.publish(part, twins.slice(start, stop))
        ]

    def _send(self, kind: str, rows: Iterable[Addressed]) -> list[Sent]:
        return self._exchange.send(f"{kind}.{self._number:08d}", rows)

    def _receive(self, kind: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        return self._exchange.receive(self._files(kind), self._number, schema)

    def _store(self, name: str, rows: pa.RecordBatch) -> list[Sent]:
        return self._for_one_group.send(name, [(rows, np.zeros(len(rows), np.uint8))])

    def _load(self, prefix: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        return self._for_one_group.receive(self._files(prefix), 0, schema)

    def _store_links(self, name: str, links: Int64s) -> list[Sent]:
        return self._store(name, pa.record_batch([links], matching.LINK_SCHEMA))

    def _load_links(self, prefix: str) -> Int64s:
        arrays = (batch["link"].to_numpy() for batch in self._load(prefix, matching.LINK_SCHEMA))
        return np.concatenate([np.empty(0, np.int64), *arrays])

    def _files(self, prefix: str) -> Sequence[Sent]:
        """Return the files whose names start with `prefix` and a dot. A slash sorts next."""
        start, end = (bisect.bisect(self._groups.sent, Sent(prefix + c, 0)) for c in "./")
        return self._groups.sent[start:end]

    def _least_score(self, part: Part) -> float:
        """Return the lowest score at which a document of the part counts as a duplicate."""
        fingerprint = self._staging.fingerprints[str(source_of_chunk(part.name))]
        if similarity := similarity_of(fingerprint):
            return signatures.least_estimate(similarity)
        return matching.EQUAL if "deduplicate" in fingerprint else np.inf

    def _proofs(self) -> UInt64s:
        """Return the group's digests and sketches. Filling one array avoids holding them twice."""
        count, width = (
            sum(part.documents for part in self._parts),
            matching.proof_width(self._band_rows),
        )
        proofs, start = np.empty((count, width), np.uint64), 0
        for part in self._filled:
            proofs[start:][: part.documents] = matching.proofs_of(self._staging.signatures(part))
            start += part.documents
        return proofs

    def _origins(self, part: Part) -> pa.Table:
        rows = read_rows(self._staging, part)
        return rows.select(matching.ORIGIN_SCHEMA.names).filter(rows[IS_KEPT])
