"""Run a job's own code on a sample of each source, in memory, before the real run.

A trial estimates the job's counts, size and time, and shows whether the tokenizer and its settings
suit the text.
"""

import functools
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from albert_prep.base.findings import Finding, stop_if
from albert_prep.base.jit import Floats
from albert_prep.cache.documents import is_held_out
from albert_prep.cache.statistics import (
    TextStatistics,
    findings_of_text,
    removed_by_rule,
)
from albert_prep.cleaning.checks import sample_cleaned
from albert_prep.config.recipe import DEFAULT_FORMAT, Recipe
from albert_prep.config.sources import AUTO, Source
from albert_prep.corpus.batch import TextBatch
from albert_prep.corpus.listing import counts_of
from albert_prep.corpus.sentences import SentenceRule, split_sentences, without_splits
from albert_prep.records.instances import SECTION
from albert_prep.records.partition import Partition
from albert_prep.records.passes import RecordMaker
from albert_prep.shards.base import ShardFile, format_class
from albert_prep.storage import FileInfo
from albert_prep.tokenizer.base import Tokenizer, sentence_rule
from albert_prep.tokenizer.cutting import char_start
from albert_prep.tokenizer.documents import Documents
from albert_prep.tokenizer.models import model_proto as proto
from albert_prep.tokenizer.models.wordpiece import read_pieces
from albert_prep.tokenizer.spec import (
    DOCUMENTS,
    NO_NORMALIZATION,
    SENTENCES,
    Normalization,
    TokenizerSpec,
)
from albert_prep.tokenizer.vocabulary import keeps_case

# A pass's record count varies, as long documents may draw short target lengths, so several are
# made.
_MOST_PASSES, _ENOUGH_INSTANCES = 40, 100_000
# Enough to measure the records' size and masks; the other instances are only counted.
_MOST_ENCODED_BATCHES = 2
_CHECKED_SENTENCES, _CHECKED_BYTES = 300, 600
# A sample takes whole documents, however long. A larger batch is cut to about this size.
_MOST_BATCH_BYTES = 4 << 20
# A validation split counts as empty when it has less than this chance of getting a record.
_UNLIKELY = 0.05

Inputs = Mapping[Source, Sequence[FileInfo]]

# These findings are caused by a flag, so even a small sample detects them reliably.
OF_NORMALIZATION = ("case_lost", "wrong_normalization")
_SAMPLE_BYTES = 64 << 10
_MOST_UNKNOWN = 0.01  # above this share of unknown tokens, other normalizations are tried
# On real German, French and Greek, English rules change 3% to 9% of the sentence starts. The count
# of sentences starts above zero, so that one difference in a tiny sample is not enough.
_MOST_OTHER_SPLITS, _FEWEST_SENTENCES, _MOST_SPLIT_BYTES = 0.01, 100, 512 << 10


@dataclass
class Trial:
    """The results of a trial on one source.

    `read` and `written` are estimates for the whole source, and `written` is for one pass.
    """

    read: Counter[str] = field(default_factory=Counter)
    written: Counter[str] = field(default_factory=Counter)
    bytes_per_pass: float = 0.0
    changed_share: float = 0.0  # the share of words that normalization changes
    texts: list[str] = field(default_factory=list)  # a few texts to try other settings on
    other_splits: float = 0.0  # the share of sentence starts that --language=auto would change
    most_held_out: float = 0.0  # a generous estimate of the tokens that validation gets
    seconds_to_tokenize: float = 0.0
    seconds_per_pass: float = 0.0


def try_text(
    source: Source, files: Sequence[FileInfo], tokenizer: Tokenizer, budget: int, encoded_as: str
) -> tuple[Trial, Documents | None, Floats]:
    """Tokenize a sample of a source. Return the trial, its documents and their weights.

    A weight scales a sampled document up to the whole source. The documents are None if the sample
    has no tokens.
    """
    tokenizer.encode_texts(["Ready."])  # so that loading is not timed
    whole = encoded_as != SENTENCES
    rule = sentence_rule(encoded_as, source.split_sentences, source.language)
    skipped = counts_of(files)
    seed = Recipe.random_seed
    sample = list(sample_cleaned(source, files, budget, seed, whole=whole, counts=skipped))
    trial, parts, weights = Trial(), [], []
    totals: dict[str, float] = {}
    for full, times in sample:
        batch = _shortened(full)
        weight = times * full.text_bytes / max(1, batch.text_bytes)
        seen, started = Counter(text_bytes=batch.text_bytes), time.thread_time()
        parts.append(part := tokenizer.encode(batch, seen, rule))
        trial.seconds_to_tokenize += weight * (time.thread_time() - started)
        weights.append(np.full(len(part), weight))
        seen.update(tokens=len(part.ids))
        totals["documents"] = totals.get("documents", 0) + times * len(part)
        totals |= {key: totals.get(key, 0) + weight * count for key, count in seen.items()}
    trial.read = Counter({key: round(count) for key, count in totals.items()})
    trial.read.update(skipped)  # all skipped files, but only the sample's skipped rows
    if not trial.read["tokens"]:
        return trial, None, np.zeros(0)
    _compare_text(trial, [batch for batch, _ in sample], tokenizer)
    if source.language == "en" and encoded_as != DOCUMENTS:
        trial.other_splits = _other_splits(source, [batch for batch, _ in sample])
    return trial, Documents.join(parts), np.concatenate(weights)


def _shortened(batch: TextBatch, size: int = _MOST_BATCH_BYTES) -> TextBatch:
    """Return `batch` cut to about `size` bytes."""
    last = int(np.cumsum(batch.ends - batch.starts).searchsorted(size))
    if last == len(batch.starts):
        return batch
    starts, ends = batch.starts[: last + 1], batch.ends[: last + 1].copy()
    if ends[-1] - starts[-1] > size:
        ends[-1] = char_start(batch.data, starts[-1] + size)
    firsts = np.append(batch.documents[batch.documents <= last], last + 1)
    return TextBatch(batch.data, starts, ends, firsts, batch.blank_ends_document)


def _compare_text(trial: Trial, batches: list[TextBatch], tokenizer: Tokenizer) -> None:
    """Keep some texts in `trial`, and measure how many of their words normalization changes."""
    step = max(1, sum(len(batch.starts) for batch in batches) // _CHECKED_SENTENCES)
    trial.texts = texts = [t for b in batches for t in beginnings(b, _CHECKED_BYTES, step)]
    words = [word for text in texts for word in text.split()][:: 1 + len(texts) // 50]
    changed = [tokenizer.normalize(word).replace(" ", "") != word for word in words]
    trial.changed_share = sum(changed) / max(1, len(words))


def _other_splits(source: Source, batches: list[TextBatch]) -> float:
    """Return the share of sentence starts that the rules of each document's own language change."""
    changed, sentences, size = 0, _FEWEST_SENTENCES, 0
    for batch in batches:
        lines = _shortened(without_splits(batch)[0], _SAMPLE_BYTES)
        if size < _MOST_SPLIT_BYTES and SentenceRule(source.split_sentences, "en").splits(lines):
            english, own = (split_sentences(lines, language).starts for language in ("en", AUTO))
            changed += len(np.setxor1d(english, own))
            sentences, size = sentences + len(own), size + lines.text_bytes
    return changed / sentences


def findings_of_language(inputs: Inputs, trials: Sequence[Trial]) -> Iterator[Finding]:
    """Yield a finding for each source that English sentence rules do not suit."""
    for source, trial in zip(inputs, trials, strict=True):
        if trial.other_splits > _MOST_OTHER_SPLITS:
            yield Finding(
                "other_language",
                "Sentences are split by English rules, and the rules of the text's own language "
                f"would change {trial.other_splits:.0%} of the splits. Give --language=auto, or "
                "the language's code.",
                source.name if len(inputs) > 1 else None,
            )


def _most_held_out(text: Documents, weights: Floats, fraction: float) -> float:
    """Return the tokens held out: exact if the sample is the whole source, else an upper bound."""
    if not fraction:
        return 0.0
    sizes = np.diff(text.offsets) + 1  # with an end token
    if (weights == 1).all():
        return float(sizes[is_held_out(text, fraction)].sum())
    if weights.sum() * fraction < _UNLIKELY:  # the expected number of documents
        return 0.0
    return float(sizes @ weights) * fraction / _UNLIKELY  # Markov's inequality


def try_records(trial: Trial, text: Documents, weights: Floats, maker: RecordMaker) -> None:
    """Make records from a sample, and fill in the remaining fields of `trial`."""
    objective, recipe = maker.objective, maker.objective.recipe
    trial.most_held_out = _most_held_out(text, weights, recipe.validation_fraction)
    prepared = objective.prepare(Partition.of(text))
    first = maker.make_pass(prepared, 0, 0)
    enough = 1 + _ENOUGH_INSTANCES // max(1, len(first.instances))
    passes = min(recipe.dupe_factor, _MOST_PASSES, enough)
    started = time.thread_time()
    instances = np.concatenate(
        [first.instances, *(maker.make_pass(prepared, 0, n).instances for n in range(1, passes))]
    )
    seconds_to_cut = (time.thread_time() - started) / max(1, passes - 1) * float(weights.mean())
    records = weights[instances[:, SECTION]].sum() / passes
    shards = format_class(DEFAULT_FORMAT if recipe.is_stream else recipe.output_format)(objective)
    step = 1 + len(instances) // (shards.batch_size * _MOST_ENCODED_BATCHES)
    instances = instances[::step].copy()
    if not len(instances):
        return
    shards.encode_instances(first.tokens, instances[:1], first.mask_key, 0)  # loading is not timed
    started, file = time.thread_time(), ShardFile(lambda _: None)
    batch, predictions = shards.encode_instances(first.tokens, instances, first.mask_key, 0)
    writer = shards.writer(file)
    writer.write(batch)
    writer.finish()
    scale = records / len(instances)
    trial.seconds_per_pass = scale * (time.thread_time() - started)
    trial.bytes_per_pass = scale * file.size
    if recipe.is_stream:  # a stream's job only counts the records
        trial.seconds_per_pass, trial.bytes_per_pass = seconds_to_cut, 0.0
    counts = maker.count(first._replace(instances=instances), slice(None), predictions)[0]
    trial.written = Counter({key: round(scale * count) for key, count in counts.items()})
    replaced = first.counts.get(0, Counter())["specials_in_text"]
    trial.written["specials_in_text"] = round(replaced * float(weights.mean()))


def check_text(inputs: Inputs, tokenizer: Tokenizer, needs_sentences: bool) -> list[Finding]:
    """Return the urgent findings for a job that makes no records, and so has no plan."""
    encoded_as = tokenizer.spec.encoded_as(needs_sentences)
    trials = [
        try_text(s, files, tokenizer, _SAMPLE_BYTES, encoded_as)[0] for s, files in inputs.items()
    ]
    findings = findings_of_trials(inputs, trials, tokenizer)
    findings += [
        replace(finding, source=source.name if len(inputs) > 1 else None)
        for source, trial in zip(inputs, trials, strict=True)
        for finding in findings_of_text(TextStatistics.of_counts(trial.read))
    ]
    return [finding for finding in findings if finding.hopeless or finding.code in OF_NORMALIZATION]


def findings_of_trials(
    inputs: Inputs, trials: Sequence[Trial], tokenizer: Tokenizer
) -> list[Finding]:
    """Return the trials' findings about the tokenizer, naming the source if there are several."""
    findings = [
        replace(finding, source=source.name if len(inputs) > 1 else None)
        for source, trial in zip(inputs, trials, strict=True)
        for finding in _text_findings(trial, tokenizer)
    ]
    return [*findings, *findings_of_settings(tokenizer.spec)]


def _text_findings(trial: Trial, tokenizer: Tokenizer) -> Iterator[Finding]:
    # This finding does not stop the job, because a sample can miss a small amount of text.
    if not (trial.read["tokens"] or removed_by_rule(trial.read)):
        advice = "Check --input_file, and --input_format and --text_field."
        yield Finding("no_text", f"The sample holds no text. {advice}")
    is_high = trial.read["unknown_tokens"] > _MOST_UNKNOWN * trial.read["tokens"]
    if is_high and (fix := _suggest_normalization(trial.texts, tokenizer)):
        # If the unknown text stops the job, the error should name the fix too.
        found = findings_of_text(TextStatistics.of_counts(trial.read))
        yield Finding(
            "wrong_normalization",
            f"The normalization does not suit the tokenizer. {fix}",
            severity=stop_if(any(finding.code == "mostly_unknown" for finding in found)),
        )


def _suggest_normalization(texts: list[str], tokenizer: Tokenizer) -> str | None:
    """Try other normalizations on `texts`, and return advice for the first that works, or None."""

    def unknown_share(rules: Normalization) -> float:
        ids = [i for text in texts for i in tokenizer.encode_plainly(text, rules)]
        return ids.count(tokenizer.vocabulary.unk or 0) / max(1, len(ids))

    given = tokenizer.spec.normalization
    shares = {rules: unknown_share(rules) for rules in _other_settings(tokenizer.spec)}
    before = unknown_share(given) if shares else 0.0
    good_enough = max(_MOST_UNKNOWN / 2, 1.5 * min(shares.values(), default=0))
    for rules, share in shares.items():
        if share <= good_enough and share < before / 3:
            return (
                f"Give {flags_for(rules, given)}: in the sample, that takes the unknown "
                f"tokens from {before:.1%} to {share:.1%}."
            )
    return None


def _other_settings(spec: TokenizerSpec) -> list[Normalization]:
    """Return the other normalizations that the model allows, with the smallest changes first."""
    rules = spec.normalization
    is_trained = spec.kind == "sentencepiece" and proto.stored_normalization(
        proto.parse_model(spec.model)
    )
    if spec.kind == "huggingface" or is_trained:
        return []
    if rules.normalize == "none":
        return [Normalization()]
    case, accents = not rules.do_lower_case, not rules.keep_accents
    return [
        replace(rules, do_lower_case=case),
        replace(rules, keep_accents=accents),
        replace(rules, do_lower_case=case, keep_accents=accents),
    ]


def flags_for(wanted: Normalization, given: Normalization) -> str:
    """Return the flags that change the normalization `given` into `wanted`."""
    if wanted == NO_NORMALIZATION:
        return "--normalize=none"
    changed = {name: value for name, value in vars(wanted).items() if vars(given)[name] != value}
    return " ".join(
        f"--{name}={value}" if isinstance(value, str) else f"--{'' if value else 'no'}{name}"
        for name, value in changed.items()
    )


def findings_of_settings(spec: TokenizerSpec) -> Iterator[Finding]:
    """Yield a warning if the text is lower-cased for a vocabulary that has capitals."""
    if spec.normalization.do_lower_case and _is_cased(spec):
        yield Finding(
            "case_lost",
            "The text is lower-cased, though this tokenizer's vocabulary has capitals. To keep "
            "them, tokenize again with --nodo_lower_case --overwrite.",
        )


@functools.lru_cache(1)  # this scans every piece, and several checks call it
def _is_cased(spec: TokenizerSpec) -> bool:
    if spec.kind == "wordpiece":
        return keeps_case(read_pieces(spec.model, spec.origin))
    return keeps_case(proto.normal_pieces(proto.parse_model(spec.model)))


def beginnings(batch: TextBatch, size: int, step: int = 1) -> list[str]:
    """Return up to `size` bytes of every `step`th sentence. A sentence may be a huge document."""
    bounds = zip(batch.starts[::step].tolist(), batch.ends[::step].tolist(), strict=True)
    return [str(batch.data.data[a : min(b, a + size)], "utf-8", "ignore") for a, b in bounds]
