"""Printed summaries of finished and planned jobs, including what cleaning removes."""

from collections.abc import Container, Iterable, Mapping

from albert_prep.audit import statistics
from albert_prep.audit.documents import funnels_of
from albert_prep.audit.phases import summary_of, table_of
from albert_prep.audit.plan import Plan
from albert_prep.audit.statistics import Statistics, findings_of_cache, findings_of_dataset
from albert_prep.base.findings import Finding, one_of_each_kind
from albert_prep.base.formatting import printable, share_in_words, size_in_words, time_in_words
from albert_prep.cache.ledger import Ledger
from albert_prep.cache.statistics import describe_skipped
from albert_prep.cache.writing.group_sources import GROUPS, as_read, own_counts
from albert_prep.cli.console import say, table, tell
from albert_prep.corpus.batch import CHOICES, left_out
from albert_prep.shards.manifest import Manifest

Rows = list[tuple[str, str]]

# Counts that are shown only when they are not zero.
_RARE = {
    **CHOICES,
    "documents_cut": "extra documents from cutting huge ones",
    "sentences_without_tokens": "sentences with no tokens",
    "tokens_unpaired": "tokens that could not be paired",
    "tokens_dropped": "tokens in no whole window",
    "records_left_out": "records left out for the mixture",
}


def show_funnels(sources: Mapping[str, Mapping[str, int]]) -> None:
    """Print how many documents each cleaning step removed from each source, if it was cleaned."""
    is_grouped = any(GROUPS in counts for counts in sources.values())
    for funnel in funnels_of(sources, None, 0)[: 1 if is_grouped else None]:
        rows = _rows(funnel.source if len(sources) > 1 else "cleaning", funnel.steps)
        notes = ((label, f"{n:,}", "") for label, n in funnel.notes.items())
        say("\n" + table([*rows, *notes], numbers=True))
    if is_grouped:
        groups = [("group", "documents", "kept", "share kept")]
        for name, counts in sources.items():
            read, kept = (own_counts(counts)[key] for key in ("documents_read", "documents"))
            groups.append((name, f"{read:,}", f"{kept:,}", share_in_words(kept / read)))
        say("\n" + table(groups, numbers=True))


def show_estimates(plan: Plan) -> None:
    """Print how many documents of the plan's sample the filters removed."""
    for source in plan.sources:
        if removed := source.statistics.removed:
            kept = source.statistics.documents or 0
            steps = {"read": kept + sum(removed.values()), **removed, "kept": kept}
            say(
                table(
                    _rows(source.name if len(plan.sources) > 1 else "filters", steps), numbers=True
                )
                + "\n"
            )
    if plan.removes_more:
        effect = ", and repeat a weighted source more often" * (len(plan.sources) > 1)
        say(f"Duplicates and benchmark matches are not estimated. The job may make less{effect}.\n")


def _rows(title: str, steps: Mapping[str, int]) -> list[tuple[str, str, str]]:
    return [
        (title, "documents", "share"),
        *(
            (
                label if label in ("read", "kept") else f"- {label}",
                f"{n:,}",
                share_in_words(n / steps["read"]),
            )
            for label, n in steps.items()
        ),
    ]


def _text_rows(whole: Statistics) -> Rows:
    skipped = f" (skipped: {describe_skipped(whole.skipped)})" if whole.skipped else ""
    return [
        ("documents", f"{whole.documents:,}{skipped}"),
        ("tokens", f"{whole.tokens:,}"),
        ("unknown tokens", share_in_words(whole.unknown_share)),
        ("unknown characters", share_in_words(whole.unknown_text_share)),
    ]


def _rare_rows(counts: Mapping[str, int]) -> Rows:
    rows = [(label, f"{counts[key]:,}") for key, label in _RARE.items() if counts.get(key)]
    return _left_out_rows(counts) + rows


def _left_out_rows(counts: Mapping[str, int]) -> Rows:
    files = ", ".join(f"{count:,} {reason}" for reason, count in left_out(counts).items())
    return [("files left out", files)] if files else []


def warn(findings: Iterable[Finding], shown: Container[str] = ()) -> None:
    """Print each kind of finding once, skipping the codes that were already `shown`."""
    for finding in one_of_each_kind(findings):
        if finding.code not in shown:
            tell(f"Warning: {finding}")


def show_cache(ledger: Ledger, shown: Container[str]) -> None:
    """Print the summary of a finished `tokenize` command."""
    read = statistics.total(source.counts for source in ledger.sources)
    size = size_in_words(sum(chunk.bytes for chunk in ledger.chunks))
    rows = [*_text_rows(Statistics.of(read, {}, None)), *_rare_rows(read)]
    say(table([*rows, ("size", f"{size} in {len(ledger.chunks):,} chunk(s)")]))
    show_funnels({source.name: source.counts for source in ledger.sources})
    warn(findings_of_cache(ledger), shown)


def show_text(ledger: Ledger, shown: Container[str]) -> None:
    """Print the summary of a finished `clean` command."""
    read = statistics.total(source.counts for source in ledger.sources)
    size = size_in_words(sum(file.bytes for file in ledger.chunks))
    rows = [_text_rows(Statistics.of(read, {}, None))[0], *_rare_rows(read)]
    say(table([*rows, ("size", f"{size} in {len(ledger.chunks):,} file(s)")]))
    show_funnels({source.name: source.counts for source in ledger.sources})
    warn(findings_of_cache(as_read(ledger)), shown)


def show_dataset(manifest: Manifest, shown: Container[str]) -> None:
    """Print the summary of a finished `run` command."""
    whole, recipe = statistics.of_dataset(manifest), manifest.recipe
    rows = _text_rows(whole)
    for name, split in manifest.splits.items():
        size = size_in_words(sum(shard.bytes for shard in split.shards))
        label = "records" if name == "train" else f"{name} records"
        where = f"in {len(split.shards):,} shard(s), size {size}"
        where = "an epoch, made from the cache when read" if manifest.stream else where
        rows.append((label, f"{split.records:,} {where}"))
    if recipe.validation_fraction and "validation" not in manifest.splits:
        rows.append(("validation records", "none: the corpus is too small to hold any out"))
    if len(manifest.sources) > 1:
        rows.append(("passes", f"{recipe.dupe_factor:,}"))
    if recipe.has_masks:
        when = ", drawn when read" if recipe.masking == "dynamic" or manifest.stream else ""
        rows.append(("mask rate", share_in_words(whole.mask_rate) + when))
    if recipe.has_masks and not recipe.pack:  # the trainers with this flag cannot read packed rows
        rows.append(("give the trainer", f"--max_predictions_per_seq={recipe.prediction_slots}"))
    if recipe.has_pairs:
        rows.append(
            ("label balance", f"{share_in_words(whole.label_1_share)} are 1 ({recipe.objective})")
        )
        share = share_in_words(whole.truncated_share)
        rows.append(("tokens truncated", f"{whole.tokens_truncated:,} ({share})"))
    rows.append(("padding", share_in_words(whole.padding_share)))
    if "eos" in recipe.traits.special_tokens:
        for role, label in (("bos", "start token"), ("eos", "end token")):
            piece, number = (
                manifest.fingerprint.get(f"{role}_token"),
                getattr(manifest.special_ids, role),
            )
            rows.append((label, f"{printable(piece)} (id {number})" if piece else "none"))
    tallies = [
        *(source.counts for source in manifest.sources),
        *manifest.split("train").counts.values(),
    ]
    say(table([*rows, *_rare_rows(statistics.total(tallies))]))
    show_funnels({source.name: source.counts for source in manifest.sources})
    if len(manifest.sources) > 1:
        say("\n" + _mixture(manifest))
    warn(findings_of_dataset(manifest), shown)


def show_phases(phases: list[Manifest], batch_size: int | None, shown: Container[str]) -> None:
    """Print the summary of a finished `run` command with phases."""
    sources = {source.name: source.counts for source in phases[0].sources}
    rows = _text_rows(statistics.of_dataset(phases[0]))
    if phases[0].recipe.validation_fraction and any("validation" not in p.splits for p in phases):
        rows.append(("validation records", "none: the corpus is too small to hold any out"))
    say(table([*rows, *_rare_rows(statistics.total(sources.values()))]))
    show_funnels(sources)
    say("\n" + table(table_of([summary_of(phase, batch_size) for phase in phases]), numbers=True))
    warn((finding for phase in phases for finding in findings_of_dataset(phase)), shown)


def _mixture(manifest: Manifest) -> str:
    written = {
        name: counts.get("tokens", 0) for name, counts in manifest.split("train").counts.items()
    }
    rows = [
        ("source", "tokens", "share", "repeats a pass", "share of written tokens", "never written")
    ]
    figures = statistics.of_sources(manifest)
    for source in manifest.sources:
        tokens, share = f"{source.counts['tokens']:,}", share_in_words(source.share)
        real = share_in_words(written[source.name] / sum(written.values()))
        lost = share_in_words(figures[source.name].unwritten_share)
        rows.append((source.name, tokens, share, f"{source.repeats:.2f}", real, lost))
    return table(rows, numbers=True)


def show_text_plan(plan: Plan) -> None:
    """Print the result of the `plan` command for `clean`."""
    documents = sum(source.statistics.documents or 0 for source in plan.sources)
    say("With no tokenizer, this is the plan of `clean`. Estimated from a sample:")
    rows = [("documents", f"{documents:,}"), ("output", size_in_words(plan.output_bytes))]
    say(table([*rows, *_cost_rows(plan)]) + "\n")
    _show_conclusions(plan)


def _cost_rows(plan: Plan) -> Rows:
    room = "not known for a bucket"
    if plan.free_bytes is not None:
        room = (
            f"{'enough' if plan.has_room else 'NOT ENOUGH'}: {size_in_words(plan.free_bytes)} free"
        )
    rows = [
        ("time", f"{time_in_words(plan.seconds)} on {plan.cores} core(s), if the disk keeps up"),
        ("disk room", room),
        *_left_out_rows(statistics.total(source.statistics.reading for source in plan.sources)),
    ]
    if skipped := statistics.total(source.statistics.skipped for source in plan.sources):
        rows.append(("skipped in the sample", describe_skipped(skipped)))
    return rows


def show_plan(plan: Plan) -> None:
    """Print the result of the `plan` command."""
    say("Estimated from a sample:")
    shards = f"{size_in_words(plan.output_bytes)} in {plan.shards:,} shard(s)"
    rows = [
        ("records", f"{plan.records:,}"),
        ("output", shards if plan.shards else "no shards: readers make the records"),
        ("token cache", size_in_words(plan.cache_bytes)),
        *((f"{role} token", printable(piece)) for role, piece in plan.document_tokens.items()),
        *_cost_rows(plan),
    ]
    say(table(rows) + "\n")
    about_text = ["source", "tokens", "share", "repeats", "unknown", "normalized", "tokens/byte"]
    lines = [[*about_text, "masked", "label 1", "padding", "truncated"]]
    for source in plan.sources:
        stats = source.statistics
        lines.append(
            [
                source.name,
                f"{stats.tokens:,}",
                share_in_words(source.share),
                f"{source.repeats:.2f}",
                *map(share_in_words, (stats.unknown_share, source.changed_share)),
                f"{stats.tokens_per_byte or 0:.3f}",
                *map(
                    share_in_words,
                    (
                        stats.mask_rate,
                        stats.label_1_share,
                        stats.padding_share,
                        stats.truncated_share,
                    ),
                ),
            ]
        )
    say(table(lines, numbers=True) + "\n")
    _show_conclusions(plan)


def _show_conclusions(plan: Plan) -> None:
    if plan.phases:
        say(table(table_of(plan.phases), numbers=True) + "\n")
    show_estimates(plan)
    for finding in one_of_each_kind(plan.findings):
        say(f"{'Stops a run' if finding.hopeless else 'Finding'}: {finding}")
    if not plan.findings:
        say("No findings.")
    if plan.advice:
        say(f"Advice: {plan.advice}")
