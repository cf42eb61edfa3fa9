"""Whether the tokens that a folder already has are right for a job, beyond their fingerprint."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from albert_prep.audit.findings import Finding
from albert_prep.audit.verify import old_ids
from albert_prep.base.errors import AlbertPrepError, UsageError
from albert_prep.cache import fingerprint, id_checks
from albert_prep.cache.ledger import Ledger, read_ledger
from albert_prep.config.settings import Settings
from albert_prep.config.sources import DEFAULT_SOURCE, Source
from albert_prep.config.tokenizer import TokenizerChoice
from albert_prep.shards.manifest import read_manifest
from albert_prep.storage import FileInfo
from albert_prep.storage.workspace import Fingerprint
from albert_prep.tokenizer.choosing import choose_tokenizer, requested_normalization
from albert_prep.tokenizer.loading import load_tokenizer
from albert_prep.tokenizer.spec import (
    AS_IT_STANDS,
    CUT_DOCUMENTS,
    SENTENCES,
    Normalization,
    TokenizerSpec,
)


def encodings_of(
    settings: Settings, spec: TokenizerSpec, inputs: Mapping[Source, Sequence[FileInfo]], cache: str
) -> dict[Source, str]:
    """Each source's `encoded_as`.

    A folder from release 0.1.0 is encoded a sentence at a time, whatever its tokenizer. It is valid
    if a sample shows that this changes no id, as with XLM-R's tokenizer on English.
    """
    usual = spec.encoded_as(settings.needs_sentences)
    found = dict.fromkeys(inputs, usual)
    if usual != CUT_DOCUMENTS or settings.output.overwrite:
        return found
    old = _finished_fingerprint(cache, settings.output.output_dir)
    if old.items() >= fingerprint.of_cache(spec.describe(), {}).items():
        for source, files in inputs.items():
            field = "encoded_as" if source.name == DEFAULT_SOURCE else f"{source.name}.encoded_as"
            was_by_sentence = old.get(field) == SENTENCES
            if was_by_sentence and id_checks.is_right_by_sentence(
                load_tokenizer(spec), source, files
            ):
                found[source] = SENTENCES
    return found


def _finished_fingerprint(cache: str, dataset: str | None) -> Fingerprint:
    with suppress(AlbertPrepError):
        if dataset:
            return read_manifest(dataset).fingerprint
    with suppress(AlbertPrepError):
        ledger = read_ledger(cache)
        parts = ledger.fingerprints
        return fingerprint.of_cache(ledger.kind.tokenizer, parts)
    return {}


def check_cache(
    settings: Settings, spec: TokenizerSpec, folder: str, ledger: Ledger
) -> list[Finding]:
    """For a job with no input: refuses a cache that is wrong for it, and returns any doubts."""
    if ledger.has_labels or ledger.empty_documents:
        held, flag = (
            ("labels", "labels_field") if ledger.has_labels else ("empty rows", "keep_empty")
        )
        raise AlbertPrepError(
            f"The cache in {folder} has {held}, for which records have no place. Tokenize the text "
            f"into another --cache_dir, without --{flag}."
        )
    problems, findings = old_ids.of_cache(folder, ledger)
    for problem in problems:
        raise AlbertPrepError(f"The cache in {problem} {problem.remedy}")
    _refuse_other_model(settings, spec, folder)
    asked, rules = requested_normalization(settings.tokenizer), spec.normalization
    made_with = vars(AS_IT_STANDS if spec.kind == "huggingface" else rules)
    for name, value in asked.items():
        is_idle = spec.kind == "wordpiece" and name in ("normalize", "split_digit_comma")
        if made_with[name] != value and not is_idle:
            raise UsageError(
                f"--{name}={value}, but the cache in {folder} was made with {name}="
                f"{made_with[name]}. Drop the flag, or give --input_file and --overwrite."
            )
    is_by_default = not (settings.needs_sentences or asked) and rules == Normalization()
    if is_by_default and id_checks.own_normalization(spec) == AS_IT_STANDS:
        raise AlbertPrepError(
            f"The cache in {folder} holds lower-cased text with no line breaks, though its "
            f"tokenizer keeps case, so the ids are not the model's own. {id_checks.RETOKENIZE} To "
            "use it as it is, add --normalize=albert."
        )
    return findings


def _refuse_other_model(settings: Settings, spec: TokenizerSpec, folder: str) -> None:
    choice = settings.tokenizer
    if choice.spm_model_file or choice.vocab_file or choice.tokenizer_file:
        named = choose_tokenizer(
            TokenizerChoice(choice.spm_model_file, choice.vocab_file, choice.tokenizer_file)
        )
        if named.model != spec.model:
            raise UsageError(
                f"The cache in {folder} was not made with {named.origin}. Drop that flag, or give "
                "--input_file and another --cache_dir."
            )
