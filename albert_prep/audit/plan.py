"""Estimate a job's output and find its problems from a sample, without writing anything."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from albert_prep import storage
from albert_prep.audit.phases import PhaseSummary, PhaseTrial, estimate
from albert_prep.audit.statistics import Statistics, findings_of
from albert_prep.audit.trial import (
    OF_NORMALIZATION,
    Trial,
    findings_of_language,
    findings_of_trials,
    try_records,
    try_text,
)
from albert_prep.base.findings import Finding, Severity, stop_if
from albert_prep.base.formatting import size_in_words
from albert_prep.config.settings import Settings
from albert_prep.config.sources import Source
from albert_prep.records.layout import (
    PARTITION_TOKENS,
    Layout,
    count_passes,
    is_too_short_to_mix,
    repeats_of,
    too_short_to_mix_message,
)
from albert_prep.records.passes import RecordMaker
from albert_prep.records.special_ids import SpecialIds
from albert_prep.shards.dataset_folder import shard_sizes
from albert_prep.shards.manifest import folder_of_phase
from albert_prep.shards.writing import empty_validation
from albert_prep.storage import FileInfo
from albert_prep.tokenizer.base import Tokenizer

# Bytes of text to sample. `plan` needs enough to estimate the size within 5%, and `run` only enough
# to find the problems that should stop a job.
THOROUGH, QUICK = 12 << 20, 256 << 10
_SMALLEST_SAMPLE = 64 << 10

_CACHE_BYTES_PER_TOKEN, _PART_BYTES_PER_TOKEN = 1.6, 2.1
_PART_BYTES_PER_DOCUMENT, _NEAR_BYTES_PER_DOCUMENT = 200, 800
# Costs that the trial does not time: starting, reading the cache back, and writing to the page
# cache.
_START_SECONDS, _TOKENS_LOADED_PER_SECOND, _BYTES_WRITTEN_PER_SECOND = 2.5, 40e6, 1e9
# A quick sample's size estimate can be off by this factor, and must not stop a job that would fit.
_SIZE_MARGIN = 1.15
_LONG_JOB_SECONDS = 60.0
# One pass of records is about twice its text, so shards over this multiple are mostly repeats.
_STREAM_ADVICE_RATIO = 10
# Findings that are caused by a flag, so even a small sample detects them reliably.
_SETTINGS_FINDINGS = ("mask_rate_capped", "text_never_written", "other_language", *OF_NORMALIZATION)


@dataclass(frozen=True)
class SourcePlan:
    """One source's estimates. The statistics are for one pass, before any mixing."""

    name: str
    files: int
    input_bytes: int
    share: float
    repeats: float
    changed_share: float
    statistics: Statistics


@dataclass(frozen=True)
class Plan:
    """Estimates for a whole job. `free_bytes` and `has_room` are None for a bucket."""

    records: int
    output_bytes: int
    cache_bytes: int
    shards: int
    seconds: float
    cores: int
    free_bytes: int | None
    has_room: bool | None
    sources: list[SourcePlan]
    findings: list[Finding]
    advice: str | None = None  # set if the job would do better with other flags
    # Whether the job also removes duplicates or benchmark matches, which a sample cannot estimate.
    removes_more: bool = False
    phases: list[PhaseSummary] = field(default_factory=list)
    # The tokens that the records put at each document's "start" and "end", if there are any.
    document_tokens: dict[str, str] = field(default_factory=dict)

    def urgent_findings(self) -> list[Finding]:
        """Return the findings to report before the job too, while stopping still saves time."""
        is_long = self.seconds > _LONG_JOB_SECONDS
        return [f for f in self.findings if is_long or f.hopeless or f.code in _SETTINGS_FINDINGS]


def make_plan(
    settings: Settings,
    inputs: Mapping[Source, Sequence[FileInfo]],
    tokenizer: Tokenizer,
    ids: SpecialIds,
    budget: int,
    cores: int,
) -> Plan:
    """Return the plan for a job, estimated from about `budget` bytes of its text."""
    if settings.phases:  # the sources' figures are those of the first phase, before any mixing
        recipe = replace(settings.phases[0].recipe, smoothing_exponent=None)
        settings = replace(settings, recipe=recipe)
    recipe = settings.recipe
    trials, phase_trials = _run_trials(settings, inputs, tokenizer, ids, budget)
    phases = [estimate(p, phase_trials[p.name], settings.batch_size) for p in settings.phases]
    tokens = [max(1, trial.read["tokens"]) for trial in trials]
    weights = {} if phases else settings.source_weights
    weights = weights if weights.keys() == {source.name for source in inputs} else {}  # or groups
    repeats = repeats_of(tokens, [weights.get(source.name) for source in inputs], recipe)
    held_out, dupe_factor = recipe.validation_fraction, count_passes(repeats, recipe)
    passes = [(1 - held_out) * times * dupe_factor + held_out for times in repeats]
    output_bytes = round(sum(n * t.bytes_per_pass for n, t in zip(passes, trials, strict=True)))
    records = round(sum(n * t.written["records"] for n, t in zip(passes, trials, strict=True)))
    if phases:
        held_out_passes = held_out * len(phases)
        output_bytes = round(output_bytes * held_out_passes) + sum(size for _, size, _ in phases)
        records = round(records * held_out_passes) + sum(phase.records for phase, _, _ in phases)
        passes = [sum(phase.tokens for phase in settings.phases) / sum(tokens)] * len(trials)
    cache_bytes = round(sum(tokens) * _CACHE_BYTES_PER_TOKEN)
    work = sum(
        t.seconds_to_tokenize + n * t.seconds_per_pass for n, t in zip(passes, trials, strict=True)
    )
    work += sum(tokens) / _TOKENS_LOADED_PER_SECOND + output_bytes / _BYTES_WRITTEN_PER_SECOND
    sources = [
        SourcePlan(
            source.name,
            len(files),
            sum(file.size for file in files),
            times * size / sum(tokens),
            times,
            trial.changed_share,
            Statistics.of(trial.read, trial.written, recipe, times),
        )
        for (source, files), trial, size, times in zip(
            inputs.items(), trials, tokens, repeats, strict=True
        )
    ]
    requested_shards, documents = (
        settings.output.shards,
        [max(1, t.read["documents"]) for t in trials],
    )
    parts = _bytes_of_parts(settings, sum(tokens), sum(documents))
    free, space_findings = _check_disk_space(settings, output_bytes, cache_bytes + parts)
    splits = [] if recipe.is_stream else ["train", "validation"][: 1 + bool(held_out)]
    shards = [
        Layout.of(tokens, repeats, recipe, s, requested_shards, documents).shards for s in splits
    ]
    if phases and shards:
        own = (requested_shards or -(-p.tokens // PARTITION_TOKENS) for p in settings.phases)
        shards = [*own, *shards[1:] * len(phases)]
    return Plan(
        records=records,
        output_bytes=output_bytes,
        cache_bytes=cache_bytes,
        shards=sum(shards),
        seconds=float(_START_SECONDS + work / cores),
        cores=cores,
        free_bytes=free,
        has_room=None if free is None else not space_findings,
        sources=sources,
        removes_more=any(
            s.cleaning.deduplicate != "none" or s.cleaning.decontaminate for s in inputs
        ),
        findings=[
            *space_findings,
            *(finding for _, _, findings in phases for finding in findings),
            *_too_little_text(settings, sources, trials),
            *findings_of_trials(inputs, trials, tokenizer),
            *(findings_of_language(inputs, trials) if settings.needs_sentences else ()),
            *findings_of({source.name: source.statistics for source in sources}, recipe),
        ],
        phases=[phase for phase, _, _ in phases],
        document_tokens={
            role: tokenizer.vocabulary.pieces[token]
            for role, token in (("start", ids.bos), ("end", ids.eos))
            if token is not None and "eos" in recipe.traits.special_tokens
        },
        advice=_advice(output_bytes, cache_bytes, sum(t.read["text_bytes"] for t in trials)),
    )


def _too_little_text(
    settings: Settings, sources: Sequence[SourcePlan], trials: Sequence[Trial]
) -> Iterator[Finding]:
    """Yield a finding for a validation split or a weighted source that cannot be filled."""
    recipe = settings.recipe
    if recipe.validation_fraction and settings.output.needs_validation:
        has_windows = not (recipe.traits.needs_sentences or recipe.pack)
        if max(t.most_held_out for t in trials) < (recipe.max_seq_length if has_windows else 1):
            yield Finding("empty_validation", empty_validation(recipe), severity=Severity.STOP)
    if any(source.repeats != 1 for source in sources):
        for source in sources:
            tokens, documents = source.statistics.tokens, source.statistics.documents or 0
            if tokens and is_too_short_to_mix(tokens, documents, recipe):
                message = too_short_to_mix_message(tokens, recipe)
                yield Finding("source_too_short", message, source.name, severity=Severity.STOP)


def _bytes_of_parts(settings: Settings, tokens: int, documents: int) -> int:
    """Return the disk space that cleaning needs in addition to the cache, even if temporarily."""
    cleanings = [source.cleaning for source in settings.sources]
    modes = {cleaning.deduplicate for cleaning in cleanings} - {"none"}
    if not modes and not (settings.output.growable and cleanings[0].is_on):
        return 0
    per_document = _NEAR_BYTES_PER_DOCUMENT if "near" in modes else _PART_BYTES_PER_DOCUMENT
    return round(tokens * _PART_BYTES_PER_TOKEN) + documents * per_document


def _advice(output_bytes: int, cache_bytes: int, text_bytes: int) -> str | None:
    """Suggest a stream if the shards would be many times the size of the text."""
    if not text_bytes or output_bytes < _STREAM_ADVICE_RATIO * text_bytes:
        return None
    return (
        f"The shards would be {output_bytes / text_bytes:,.0f} times the size of the text. If your "
        "trainer can use load_dataset, load_numpy or TorchDataset, give --output_format=stream: "
        f"it writes only the token cache, of {size_in_words(cache_bytes)}."
    )


def _run_trials(
    settings: Settings,
    inputs: Mapping[Source, Sequence[FileInfo]],
    tokenizer: Tokenizer,
    ids: SpecialIds,
    budget: int,
) -> tuple[list[Trial], dict[str, dict[str, PhaseTrial]]]:
    """Return each source's trial, and for each phase its own trial on each source."""
    recipe, encoded_as = settings.recipe, tokenizer.spec.encoded_as(settings.needs_sentences)
    maker = RecordMaker(recipe, ids, tokenizer.vocabulary, 1, "train")
    makers = {
        p: RecordMaker(p.recipe, ids, tokenizer.vocabulary, 1, "train") for p in settings.phases
    }
    trials: list[Trial] = []
    by_phase: dict[str, dict[str, PhaseTrial]] = {phase.name: {} for phase in makers}
    for source, files in inputs.items():
        share = max(_SMALLEST_SAMPLE, budget // len(inputs))
        trial, text, weights = try_text(source, files, tokenizer, share, encoded_as)
        if text is not None:
            try_records(trial, text, weights, maker)
        trials.append(trial)
        for phase, own in makers.items():
            by_phase[phase.name][source.name] = PhaseTrial.of(phase, text, weights, own)
    return trials, by_phase


def _check_disk_space(
    settings: Settings, output_bytes: int, cache_bytes: int
) -> tuple[int | None, list[Finding]]:
    """Return the free bytes on the shards' disk, and a finding for each disk that is too small."""
    output = settings.output
    folders = [storage.parent(path) for path in output.output_file] or [output.output_dir or "."]
    needs = [(folder, output_bytes // len(folders)) for folder in folders]
    needs.append((output.cache_dir or folders[0], cache_bytes))
    if output.output_dir and not storage.is_remote(
        output.output_dir
    ):  # old shards are reused or replaced
        own = [folder_of_phase(output.output_dir, phase.name) for phase in settings.phases]
        for folder in own or [output.output_dir]:
            needs.append((output.output_dir, -sum(shard_sizes(folder).values())))
    disks: dict[int, tuple[str, int]] = {}
    for folder, size in needs:
        if not storage.is_remote(folder):
            place, needed = disks.get(device := os.stat(_existing(folder)).st_dev, (folder, 0))
            disks[device] = (place, needed + size)
    free = {place: shutil.disk_usage(_existing(place)).free for place, _ in disks.values()}
    advice = (
        "Lower --dupe_factor, use --output_format=stream, --masking=dynamic or --gzip_compress, "
        "or write elsewhere."
    )
    if settings.phases:
        advice = "Use --output_format=stream, lower --budget_scale, or write elsewhere."
    advice = "Give a --cache_dir elsewhere." if settings.recipe.is_stream else advice
    return free.get(folders[0]), [
        Finding(
            "no_room",
            f"The job needs about {size_in_words(needed)} in {place}, and the disk has "
            f"{size_in_words(free[place])} free. {advice}",
            severity=stop_if(needed > free[place] * _SIZE_MARGIN),
        )
        for place, needed in disks.values()
        if needed > free[place]
    ]


def _existing(folder: str) -> str:
    """Return `folder`, or its nearest ancestor that exists."""
    folder = os.path.abspath(folder)
    return folder if os.path.exists(folder) else _existing(os.path.dirname(folder))
