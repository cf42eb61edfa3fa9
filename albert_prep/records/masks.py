"""Whole-word n-gram masks for one record."""

from typing import NamedTuple

import numpy as np

from albert_prep.config import Recipe
from albert_prep.jit import Bytes, Floats, Int32s, Scalar, UInt64s, helper, load64, trailing_zeros
from albert_prep.records.manifest import SpecialIds
from albert_prep.rng import below, bits, uniform

_MASKED, _PERMUTED = 1, 2
# Of 2**16: under the first a piece becomes [MASK] (80%), under the second it stays (10%).
_SHOWS_MASK, _STAYS = 52429, 58982


class MaskRules(NamedTuple):
    """A recipe's masking, for the kernel."""

    prob: float
    most: int
    whole_words: bool
    permutes: bool
    span_odds: Floats  # the chance that a span is at most 1, 2, ... units long
    sep: int
    mask: int
    random_pieces: Int32s

    @classmethod
    def of(cls, recipe: Recipe, ids: SpecialIds) -> "MaskRules":
        """The rules for masks that are written; a `prob` of 0 if there are none."""
        weights = 1 / np.arange(1, recipe.ngram + 1)
        weights = weights if recipe.favor_shorter_ngram else weights[::-1]
        is_written = recipe.has_masks and recipe.masking == "static"
        return cls(
            float(recipe.masked_lm_prob) if is_written else 0.0,
            recipe.max_predictions_per_seq,
            recipe.do_whole_word_mask,
            recipe.do_permutation,
            np.cumsum(weights / weights.sum()),
            -1 if ids.sep is None else ids.sep,
            -1 if ids.mask is None else ids.mask,
            np.delete(np.arange(ids.vocab_size, dtype=np.int32), ids.reserved),
        )


class Record(NamedTuple):
    """One record while it is made, and the working memory for masking it."""

    ids: Int32s
    boundaries: Bytes
    positions: Int32s
    true_ids: Int32s
    taken: Bytes  # by place: 0, _MASKED or _PERMUTED
    places: Int32s  # the places that hold text
    units: Int32s  # where each unit starts in `places`, and then where the last ends
    order: Int32s
    state: UInt64s

    @classmethod
    def of(cls, length: int) -> "Record":
        """Room for `length` tokens, and for loads and stores that run a word past them."""
        size = length + 16
        ids, positions, true_ids, places, units, order = np.zeros((6, size), np.int32)
        boundaries, taken = np.zeros((2, size), np.uint8)
        state = np.zeros(1, np.uint64)
        return cls(ids, boundaries, positions, true_ids, taken, places, units, order, state)


@helper
def mask_record(rules: MaskRules, record: Record, length: Scalar) -> Scalar:
    """Masks `record.ids[:length]`, fills in the positions and true ids, and returns how many."""
    if rules.prob == 0:
        return 0
    budget = min(rules.most, max(1, np.int64(np.rint(length * rules.prob))))
    units = _find_units(rules, record, length)
    for i in range(length + 8):
        record.taken[i] = 0
    for purpose in range(_MASKED, _MASKED + 1 + rules.permutes):
        _choose_spans(rules, record, units, budget, purpose)
    count = _list_taken(record, length)
    _replace(rules, record, count)
    if rules.permutes:
        _permute(record, count)
    return count


@helper
def _find_units(rules: MaskRules, record: Record, length: Scalar) -> Scalar:
    """Written without branches, since word starts cannot be predicted."""
    ids, boundaries = record.ids[1:], record.boundaries[1:]
    everywhere, after_special = np.uint64(not rules.whole_words), np.uint64(1)
    places = units = np.uint64(0)
    for i in range(length - 2):
        is_text = np.uint64(ids[i] != rules.sep)
        record.places[places], record.units[units] = i + 1, places
        units += is_text & (boundaries[i] | everywhere | after_special)
        places += is_text
        after_special = is_text ^ np.uint64(1)
    record.units[units] = places
    return np.int64(units)


@helper
def _choose_spans(
    rules: MaskRules, record: Record, units: Scalar, budget: Scalar, purpose: Scalar
) -> None:
    order, starts, places, taken = record.order, record.units, record.places, record.taken
    for i in range(units):
        order[i] = i
    for visited in range(units):
        if budget == 0:
            break
        pick = visited + below(record.state, units - visited)  # a shuffle, only as far as needed
        unit, order[pick] = np.int64(order[pick]), order[visited]
        draw, end = uniform(record.state), unit + 1
        for n in range(len(rules.span_odds) - 1):
            end += draw >= rules.span_odds[n]
        end, first = min(end, units), starts[unit]
        while starts[end] - first > budget:
            end -= 1
        clashes = 0
        for i in range(first, starts[end]):
            clashes |= taken[places[i]]
        if clashes == 0:
            for i in range(first, starts[end]):
                taken[places[i]] = purpose
            budget -= starts[end] - first


@helper
def _list_taken(record: Record, length: Scalar) -> Scalar:
    count = 0
    for base in range(0, length, 8):
        eight = load64(record.taken, base)  # one bit is set for each place that is taken
        while eight:
            record.positions[count] = base + (trailing_zeros(eight) >> 3)
            eight &= eight - np.uint64(1)
            count += 1
    return count


@helper
def _replace(rules: MaskRules, record: Record, count: Scalar) -> None:
    for i in range(count):
        at = record.positions[i]
        record.true_ids[i] = record.ids[at]
        if record.taken[at] == _MASKED:
            draw = np.int64(bits(record.state) >> np.uint64(48))
            if draw >= _STAYS:
                record.ids[at] = rules.random_pieces[below(record.state, len(rules.random_pieces))]
            else:
                record.ids[at] = rules.mask if draw < _SHOWS_MASK else record.ids[at]


@helper
def _permute(record: Record, count: Scalar) -> None:
    seen = 0
    for i in range(count):
        at = record.positions[i]
        if record.taken[at] == _PERMUTED:
            record.order[seen] = at
            seen += 1
            other = record.order[below(record.state, seen)]
            record.ids[at], record.ids[other] = record.ids[other], record.ids[at]
