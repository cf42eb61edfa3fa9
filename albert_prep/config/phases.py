"""The phases of a training run, as a config or a Python call gives them."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from albert_prep.base.errors import AlbertPrepError, UsageError, check_range, did_you_mean
from albert_prep.base.formatting import listed
from albert_prep.config.flags.convert import convert
from albert_prep.config.flags.declaration import Flag, Thresholds
from albert_prep.config.recipe import MASK_SETTINGS, Recipe

MAX_PHASES, _MAX_TOKENS = 100, 10**15
_UNITS = {"": 1, "K": 10**3, "M": 10**6, "B": 10**9, "T": 10**12}
_OWN_FLAGS = {
    "name": Flag("name", "text"),
    "tokens": Flag("tokens", "text"),
    "min_document_tokens": Flag("min_document_tokens", "int"),
    "weights": Flag("weights", "list", annotation=Thresholds),
}
_INHERITED = ("max_seq_length", "smoothing_exponent", "masking", *MASK_SETTINGS)

Values = dict[str, Any]


@dataclass(frozen=True)
class Phase:
    """One phase's settings. With no `weights`, shares follow from the sizes of the sources."""

    name: str
    tokens: int
    recipe: Recipe
    weights: Mapping[str, float] = field(hash=False)
    min_document_tokens: int

    def check_sources(self, names: Sequence[str]) -> None:
        """Raise an error if the weights name a source that is not in `names`."""
        with in_phase(self.name):
            check_weighted_sources(self.weights, names)


@contextmanager
def in_phase(name: str) -> Iterator[None]:
    """Put the phase's name in front of an error that the block raises."""
    try:
        yield
    except AlbertPrepError as error:
        error.args = (f"Phase {name}: {error}",)
        raise


def check_weighted_sources(weights: Iterable[str], names: Sequence[str]) -> None:
    """Raise an error if `weights` names a source that is not in `names`."""
    for name in weights:
        if name not in names:
            hint = did_you_mean(name, names) or f" The sources are {listed(list(names))}."
            raise UsageError(f"`weights` names {name}, and there is no such source.{hint}")


def phase_flag(key: str, flags: Mapping[str, Flag]) -> Flag:
    """Return the flag for one key of a phase, or raise an error if a phase cannot set it."""
    known = {name: flags[name] for name in _INHERITED} | _OWN_FLAGS
    if key in known:
        return known[key]
    if key in flags:
        raise UsageError(f"{key} is the same in all phases. Set it outside `phases`.")
    raise UsageError(f"A phase has no setting {key}.{did_you_mean(key, known)}")


def read_phases(phases: Any, flags: Mapping[str, Flag]) -> list[Values]:
    """Convert the `phases` argument of a Python call, as a config's phases are converted."""
    if not isinstance(phases, Mapping) or not all(isinstance(p, Mapping) for p in phases.values()):
        raise UsageError('Give phases as {"name": {"tokens": "2B", ...}, ...}.')
    entries = []
    for name, given in phases.items():
        entries.append(entry := {"name": str(name)})
        with in_phase(name):
            for key, value in given.items():
                if value is not None:
                    value = str(value) if key == "tokens" else value
                    entry[key] = convert(phase_flag(key, flags), value, from_python=True)
    return entries


def parse_weights(assignments: Iterable[str]) -> dict[str, float]:
    """Return the weights that NAME=WEIGHT strings give."""
    weights = {}
    for assignment in assignments:
        name, _, text = assignment.rpartition("=")
        try:
            weights[name] = float(text)
        except ValueError:
            weights[name] = math.nan
        if not (name and 0 <= weights[name] <= 1e15):
            raise UsageError(
                f"`weights` has {assignment!r}. Give each source's name and a weight from 0 to "
                "1e15, as in web=9,books=1."
            )
    if weights and not any(weights.values()):
        raise UsageError("All `weights` are 0. Give at least one source a higher weight.")
    return weights


def phases_of(values: Mapping[str, Any]) -> tuple[Phase, ...]:
    """Return the phases in a job's flag values. Each inherits the values that it does not set."""
    if "phases" not in values:
        if "budget_scale" in values:
            raise UsageError("--budget_scale scales the budgets of `phases`, and there are none.")
        return ()
    if not 1 <= len(values["phases"]) <= MAX_PHASES:
        raise UsageError(f"Give from 1 to {MAX_PHASES} phases.")
    if "dupe_factor" in values:
        raise UsageError(
            "A phase's `tokens` decide how often text repeats. Drop --dupe_factor. If it comes "
            "from --config, use a copy of that config without it."
        )
    check_range("budget_scale", values.get("budget_scale", 1), 1e-12, 1000)
    phases: dict[str, Phase] = {}
    for entry in values["phases"]:
        # The name becomes the name of a folder.
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name := entry.get("name", "")):
            raise UsageError(
                f"The phase name {name!r} cannot be used. Give it up to 64 ASCII letters, digits, "
                "'_' and '-', starting with a letter or a digit."
            )
        if name.lower() in phases:
            raise UsageError(f"Two phases are named {name}. Give each its own name.")
        with in_phase(name):
            phases[name.lower()] = _phase(entry, values)
    return tuple(phases.values())


def _phase(own: Values, job: Mapping[str, Any]) -> Phase:
    values = {**job, **own, "dupe_factor": 1, "whole_sources": False}
    sources = {s["name"]: s["weight"] for s in job.get("sources", ()) if "weight" in s}
    weights = parse_weights(values.get("weights", ())) or sources
    if "weights" in own and not own["weights"]:
        raise UsageError("`weights` is empty. Name the sources to take, or drop it.")
    if {"weights", "smoothing_exponent"} <= own.keys():
        raise UsageError("Give `weights` or `smoothing_exponent`, not both.")
    if "weights" in own:
        values.pop("smoothing_exponent", None)
    if "smoothing_exponent" in own:
        weights = {}
    recipe, shared = Recipe.of(values), Recipe.of({**job, "dupe_factor": 1})
    if recipe.traits.has_masks and recipe.validation_fraction:  # it is masked alike in all phases
        masks = {n: getattr(shared, n) for n in MASK_SETTINGS if n != "max_predictions_per_seq"}
        recipe = replace(recipe, validation_masks=masks | {**shared.validation_masks})
    if not recipe.traits.has_masks and (unused := sorted(own.keys() & set(MASK_SETTINGS))):
        raise UsageError(f"--objective={recipe.objective} masks nothing. Drop {unused[0]}.")
    shortest = own.get("min_document_tokens", 0)
    if shortest < 0:
        raise UsageError(f"min_document_tokens is {shortest}. Give 0 or more.")
    return Phase(own["name"], _budget(values, recipe), recipe, weights, shortest)


def _budget(values: Values, recipe: Recipe) -> int:
    """Return a phase's budget in tokens, after --budget_scale."""
    if "tokens" not in values:
        raise UsageError("`tokens` is missing. Give its budget, such as 2B or 300M.")
    text, scale = values["tokens"], values.get("budget_scale", 1)
    match = re.fullmatch(r"(\d+(?:\.\d+)?(?:E\+?\d\d?)?) ?([KMBT]?)", text.replace("_", "").upper())
    if not match or float(match[1]) * _UNITS[match[2]] * scale > _MAX_TOKENS:
        raise UsageError(
            f"tokens={text} is not a budget. Give a number up to 1000T, such as 50000, 300M or 2B."
        )
    tokens, rows = round(float(match[1]) * _UNITS[match[2]] * scale), values.get("batch_size", 1)
    if tokens < rows * recipe.max_seq_length:
        raise UsageError(
            f"The budget of {tokens:,} tokens is less than one batch of {rows:,} record(s) of "
            f"{recipe.max_seq_length:,}. Raise `tokens`{' or --budget_scale' * (scale != 1)}."
        )
    return int(tokens)
