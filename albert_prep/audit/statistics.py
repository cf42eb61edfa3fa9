"""A dataset's statistics, computed from its counts, and the findings that follow from them.

Every command shows these same figures. A finding describes something that should worry the user,
and names the flag that fixes it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from albert_prep.base.findings import Finding
from albert_prep.cache.ledger import Ledger
from albert_prep.cache.statistics import TextStatistics, findings_of_text, ratio
from albert_prep.config.recipe import Recipe
from albert_prep.shards.manifest import Manifest, split_recipe

Tally = Mapping[str, int]

# Healthy English has 56% of labels 1, up to 15% of tokens truncated and 44% padding.
_LEAST_OF_MASK_RATE = 0.85
_MOST_LABEL_SKEW = 0.2
_MOST_TRUNCATED = 0.25
_MOST_PADDING = 0.7
_MOST_UNWRITTEN = 0.005
# With fewer records than this, an unbalanced share may be due to chance.
_FEWEST_RECORDS = 20


@dataclass(frozen=True)
class Statistics(TextStatistics):
    """The statistics of one source, or of all sources together.

    A share is None if it does not apply or nothing was counted.
    """

    records: int
    mask_rate: float | None
    uncapped_mask_rate: float | None  # the rate without the max_predictions_per_seq limit
    label_1_share: float | None
    padding_share: float | None
    tokens_truncated: int | None
    truncated_share: float | None
    unwritten_share: float = 0.0  # text that no pass writes, as the mixture lowers its share

    @classmethod
    def of(
        cls, read: Tally, written: Tally, recipe: Recipe | None, repeats: float = 1.0
    ) -> "Statistics":
        """Compute statistics from the counts of tokenizing (`read`) and of records (`written`)."""
        written = Counter(written)
        records, tokens, truncated = (written[k] for k in ("records", "tokens", "tokens_truncated"))
        is_masked, is_paired = (recipe.has_masks, recipe.has_pairs) if recipe else (False, False)
        room = records * recipe.max_seq_length if recipe else 0
        text = TextStatistics.of_counts(read)
        if replaces_specials(recipe):
            text = replace(text, specials_in_text=written["specials_in_text"])
        return cls(
            **vars(text),
            records=records,
            mask_rate=ratio(written["predictions"], tokens * is_masked),
            uncapped_mask_rate=ratio(written["predictions_wanted"], tokens * is_masked),
            label_1_share=ratio(written["label_1"], records * is_paired),
            padding_share=ratio(room - tokens, room),
            tokens_truncated=truncated,
            truncated_share=ratio(truncated, (tokens + truncated) * is_paired),
            unwritten_share=_unwritten_share(recipe, repeats),
        )


def _unwritten_share(recipe: Recipe | None, repeats: float) -> float:
    if recipe is None or recipe.whole_sources or recipe.is_stream or recipe.phase:
        return 0.0  # later epochs or phases take the rest
    # Each pass takes the share `repeats` of the records, independently of the other passes.
    return max(0.0, 1 - repeats) ** recipe.dupe_factor


def replaces_specials(recipe: Recipe | None) -> bool:
    """Return whether a special token that occurs in the text becomes the unknown piece."""
    return recipe is not None and "sep" in recipe.traits.special_tokens


def total(tallies: Iterable[Tally]) -> Counter[str]:
    """Return the sum of several tallies, key by key."""
    result: Counter[str] = Counter()
    for tally in tallies:
        result.update(tally)
    return result


def of_sources(manifest: Manifest, split: str = "train") -> dict[str, Statistics]:
    """Return each source's statistics in a split."""
    written = manifest.split(split).counts
    return {
        s.name: Statistics.of(
            s.counts,
            written[s.name],
            split_recipe(manifest.recipe, split),
            s.repeats if split == "train" else 1,
        )
        for s in manifest.sources
    }


def of_dataset(manifest: Manifest, split: str = "train") -> Statistics:
    """Return the statistics of all sources together in a split."""
    read = total(source.counts for source in manifest.sources)
    return Statistics.of(
        read, total(manifest.split(split).counts.values()), split_recipe(manifest.recipe, split)
    )


def of_records(counts: Tally, recipe: Recipe) -> Statistics:
    """Return statistics from records alone, which do not show what was read or truncated."""
    read = {"tokens": counts["tokens"], "unknown_tokens": counts.get("unknown_tokens", 0)}
    statistics = Statistics.of(read, counts, recipe)
    unknown = statistics.unknown_share if "unknown_tokens" in counts else None
    return replace(
        statistics,
        documents=None,
        unknown_share=unknown,
        tokens_truncated=None,
        truncated_share=None,
    )


def findings_of(sources: Mapping[str, Statistics], recipe: Recipe | None) -> list[Finding]:
    """Return the findings for each source. They name their source if there are several."""
    findings, sizes = [], Counter(statistics.judged for statistics in sources.values())
    for name, statistics in sources.items():
        shares_input = sizes[statistics.judged] > 1  # inferred from equal counts
        about_text = findings_of_text(statistics, shares_input=shares_input)
        about_records = _record_findings(statistics, recipe) if recipe else ()
        for finding in [*about_text, *about_records]:
            findings.append(replace(finding, source=name if len(sources) > 1 else None))
    return findings


def findings_of_cache(ledger: Ledger) -> list[Finding]:
    """Return the findings of a finished cache."""
    return findings_of({s.name: Statistics.of(s.counts, {}, None) for s in ledger.sources}, None)


def findings_of_dataset(manifest: Manifest) -> list[Finding]:
    """Return the findings to report once a dataset is written."""
    findings = findings_of(of_sources(manifest), manifest.recipe)
    if "validation" in manifest.splits:
        labels = findings_of_labels(of_dataset(manifest, "validation"), manifest.recipe)
        findings += [replace(finding, source="validation") for finding in labels]
        findings += _unvalidated_sources(manifest)
    return findings


def _unvalidated_sources(manifest: Manifest) -> Iterator[Finding]:
    held_out = manifest.split("validation").counts
    for source in manifest.sources:
        if source.share and not held_out[source.name].get("records"):
            yield Finding(
                "source_not_validated",
                "The validation split has no record of this source, so the validation loss says "
                "nothing about it. Raise --validation_fraction.",
                source.name,
            )


def _record_findings(stats: Statistics, recipe: Recipe) -> Iterator[Finding]:
    yield from _mask_findings(stats, recipe)
    yield from _mixture_findings(stats, recipe)
    if stats.specials_in_text and replaces_specials(recipe):
        yield Finding(
            "specials_in_text",
            f"The text spells out a special token {stats.specials_in_text:,} time(s); each became "
            "the unknown piece. Drop --parse_special_tokens, or check --sep_token and the related "
            "flags.",
        )
    yield from findings_of_labels(stats, recipe)
    if stats.records < _FEWEST_RECORDS:
        return
    if stats.truncated_share and stats.truncated_share > _MOST_TRUNCATED:
        yield Finding(
            "truncation",
            f"Truncation drops {stats.truncated_share:.0%} of the paired tokens, since lines are "
            "long for the record. Drop --pairing=albert, or raise --max_seq_length.",
        )
    if stats.padding_share and stats.padding_share > _MOST_PADDING:
        yield Finding(
            "padding",
            f"{stats.padding_share:.0%} of each record is padding, since documents are short. "
            "Lower --max_seq_length, or pack them with --objective=mlm.",
        )


def _mixture_findings(stats: Statistics, recipe: Recipe) -> Iterator[Finding]:
    if stats.unwritten_share > _MOST_UNWRITTEN:
        yield Finding(
            "text_never_written",
            f"{stats.unwritten_share:.1%} of this source is never written, since the mixture "
            f"lowers its share and --dupe_factor is {recipe.dupe_factor}. Drop --dupe_factor, and "
            "the job makes enough passes to write all of it.",
        )


def findings_of_labels(stats: Statistics, recipe: Recipe) -> Iterator[Finding]:
    """Yield findings about unbalanced sentence-pair labels.

    These are the only findings that can differ much between training and validation.
    """
    if stats.label_1_share is None:
        return
    label = recipe.traits.label
    if stats.label_1_share == 0 and label and not label.is_order:
        yield Finding(
            "no_negatives",
            "Every label is 0, since next-sentence prediction found no other document to draw "
            "from. Put blank lines between documents, raise --validation_fraction if this is the "
            "validation split, or use --objective=sop.",
        )
    elif stats.records >= _FEWEST_RECORDS and abs(stats.label_1_share - 0.5) > _MOST_LABEL_SKEW:
        yield Finding(
            "lopsided_labels",
            f"The labels are lopsided: {stats.label_1_share:.0%} are 1. A document of one "
            "sentence can only get a random second segment, so look for a blank line after every "
            "sentence. Otherwise drop --pairing=albert, or use --objective=mlm.",
        )


def findings_of_recipe(recipe: Recipe) -> list[Finding]:
    """Return the finding that needs no sample: a capped mask rate, assuming full records."""
    length, limit = recipe.max_seq_length, recipe.max_predictions_per_seq
    if not recipe.has_masks or limit >= _LEAST_OF_MASK_RATE * recipe.enough_predictions:
        return []
    message = (
        f"--max_predictions_per_seq={limit} holds a full record to {limit / length:.1%} masked, "
        f"though --masked_lm_prob is {recipe.masked_lm_prob:g}. {_prediction_limit_advice(recipe)}"
    )
    return [Finding("mask_rate_capped", message)]


def _prediction_limit_advice(recipe: Recipe) -> str:
    enough = recipe.enough_predictions
    return f"Give --max_predictions_per_seq={enough} (or auto), and the same to the trainer."


def _mask_findings(stats: Statistics, recipe: Recipe) -> Iterator[Finding]:
    if stats.mask_rate is None or not stats.uncapped_mask_rate:
        return
    enough, limit = recipe.enough_predictions, recipe.max_predictions_per_seq
    is_capped = limit < enough - 1
    if stats.mask_rate < _LEAST_OF_MASK_RATE * stats.uncapped_mask_rate and is_capped:
        yield Finding(
            "mask_rate_capped",
            f"Only {stats.mask_rate:.1%} of the tokens are masked, though --masked_lm_prob is "
            f"{recipe.masked_lm_prob:g}: --max_predictions_per_seq={limit} "
            f"holds it down, to {recipe.prediction_slots / recipe.max_seq_length:.1%} of a full "
            f"record. {_prediction_limit_advice(recipe)}",
        )
    elif (
        stats.mask_rate < _LEAST_OF_MASK_RATE * stats.uncapped_mask_rate
        and stats.records >= _FEWEST_RECORDS
    ):
        yield Finding(
            "mask_rate_low",
            f"Only {stats.mask_rate:.1%} of the tokens are masked, since whole words do not fit "
            "the budget of such short records. Raise --max_seq_length, or add "
            "--nodo_whole_word_mask.",
        )
