"""Cells: one pass over one hand, as shuffled drafts. Here the objectives part ways."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from albert_prep import rng
from albert_prep.cache.stream import count_uncovered, frame
from albert_prep.config import Recipe
from albert_prep.jit import Floats, Int32s, Int64s
from albert_prep.records.counts import Counts, add_counts, by_source
from albert_prep.records.drafts import COLUMNS, SECTION, PairRules, Text
from albert_prep.records.hand import Hand
from albert_prep.records.lossless_pairs import lossless_pairs
from albert_prep.records.manifest import SpecialIds
from albert_prep.records.marking import Marker
from albert_prep.records.packing import pack_sentences, window_drafts, with_separators
from albert_prep.records.pairs import albert_pairs
from albert_prep.tokenizer.vocabulary import Vocabulary


@dataclass(frozen=True)
class Stock:
    """A hand made ready for its passes. `source` and `keep` are by section.

    Pairs are drafted anew each pass, from `text`. Other records are the same `drafts` every time.
    """

    tokens: Int32s
    source: Int64s
    keep: Floats
    counts_once: Counts
    counts_each_pass: Counts
    text: Text | None = None
    drafts: Int32s | None = None


class Cell(NamedTuple):
    """The drafts in their final order, each one's source, and the key for their masks."""

    drafts: Int32s
    sources: Int64s
    mask_key: np.uint64
    counts: Counts


class Drafter:
    """Makes the cells of one split of a dataset."""

    def __init__(
        self, recipe: Recipe, ids: SpecialIds, vocabulary: Vocabulary, sources: int, split: str
    ) -> None:
        self._recipe, self._ids, self._vocabulary = recipe, ids, vocabulary
        self._sources, self._split = sources, split

    @cached_property
    def _marker(self) -> Marker:
        return Marker.of(self._vocabulary, self._ids)

    def stock(self, hand: Hand) -> Stock:
        """Does the work that all passes over a hand share."""
        if self._recipe.objective == "causal":
            return self._windows(hand)
        sections = hand.sections
        tokens, replaced = self._marker.mark(hand.text)
        once = by_source(sections.source, specials_in_text=replaced * (sections.copy == 0))
        add_counts(once, hand.counts)
        text = Text(tokens, hand.text.sentence_offsets, hand.text.firsts, *sections[:4])
        if self._recipe.has_pairs:
            return Stock(tokens, sections.source, sections.keep, once, {}, text=text)
        text = with_separators(text, self._ids.sep or 0)
        drafts = pack_sentences(text, self._recipe.max_seq_length - 2)
        return Stock(text.tokens, sections.source, sections.keep, once, {}, drafts=drafts)

    def _windows(self, hand: Hand) -> Stock:
        """Each copy of each source in the hand is a stream of its own."""
        length, sections, ids = self._recipe.max_seq_length, hand.sections, self._ids
        stride = self._recipe.stride or length
        tokens = frame(hand.text.ids, hand.text.offsets, ids.eos or 0, ids.bos)
        marks = 1 if ids.bos is None else 2
        starts = hand.text.offsets + marks * np.arange(len(hand.text) + 1)
        changes = (np.diff(sections.source, prepend=-1) != 0) | (
            np.diff(sections.copy, prepend=-1) != 0
        )
        firsts = np.flatnonzero(changes)
        bounds = [*starts[firsts].tolist(), len(tokens)]
        drafts = [np.zeros((0, COLUMNS), np.int32)]
        dropped: Counts = {}
        for first, start, stop in zip(firsts, bounds, bounds[1:], strict=False):
            drafts.append(window_drafts(start, stop, length, stride, starts))
            lost = Counter(tokens_dropped=count_uncovered(stop - start, length, stride))
            add_counts(dropped, {int(sections.source[first]): lost})
        tokens <<= 1
        return Stock(
            tokens,
            sections.source,
            sections.keep,
            hand.counts,
            dropped,
            drafts=np.concatenate(drafts),
        )

    def cell(self, stock: Stock, hand: int, pass_number: int) -> Cell:
        """One pass over a hand. Its counts are those that no single record accounts for."""
        counts: Counts = {}
        add_counts(counts, stock.counts_each_pass)
        add_counts(counts, stock.counts_once if pass_number == 0 else {})
        if stock.text is not None:
            drafts, unpaired = self._pairs(stock.text, pass_number)
            add_counts(counts, by_source(np.arange(self._sources), tokens_unpaired=unpaired))
        else:
            assert stock.drafts is not None
            drafts = stock.drafts
        if (stock.keep < 1).any():
            taken = _take_share(stock.keep[drafts[:, SECTION]], self._key("mix", pass_number, hand))
            add_counts(counts, by_source(stock.source[drafts[:, SECTION]], records_left_out=~taken))
            drafts = drafts[taken]
        order = rng.shuffled(len(drafts), self._key("shuffle", pass_number, hand))
        drafts = drafts.take(order, axis=0)
        sources = stock.source[drafts[:, SECTION]]
        return Cell(drafts, sources, self._key("mask", pass_number, hand), counts)

    def _key(self, purpose: str, pass_number: int, place: int) -> np.uint64:
        return rng.make_key(self._recipe.random_seed, purpose, self._split, pass_number, place)

    def _pairs(self, text: Text, pass_number: int) -> tuple[Int32s, Int64s]:
        recipe = self._recipe
        keys = np.array([self._key("pair", pass_number, n) for n in range(self._sources)])
        is_nsp = recipe.objective == "nsp"
        rules = PairRules(recipe.max_seq_length - 3, float(recipe.short_seq_prob), is_nsp, keys)
        if recipe.pairing == "lossless":
            return lossless_pairs(text, rules)
        return albert_pairs(text, rules)


def _take_share(keep: Floats, key: np.uint64) -> NDArray[np.bool_]:
    """Takes each draft with its chance, evenly spaced, so that the share is met exactly."""
    phase = int(key) / 2**64
    partial = np.flatnonzero(keep < 1)
    taken = np.ones(len(keep), np.bool_)
    taken[partial] = np.diff(np.floor(phase + np.cumsum(keep[partial])), prepend=0) > 0
    return taken
