"""Where a cache's ids are not those that the model's own users get.

Settings can do that, and so did faults of release 0.1.0, whose caches have to be told apart.
"""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from albert_prep.cache.findings import Finding
from albert_prep.config.recipe import Recipe
from albert_prep.config.sources import Source
from albert_prep.corpus.batch import TextBatch
from albert_prep.corpus.sampling import sample_batches
from albert_prep.corpus.sentences.library import sentences_in
from albert_prep.corpus.sentences.splitting import SentenceRule
from albert_prep.storage import FileInfo
from albert_prep.tokenizer.base import Tokenizer, sentence_rule
from albert_prep.tokenizer.models import model_proto as proto
from albert_prep.tokenizer.models.wordpiece import read_pieces
from albert_prep.tokenizer.spec import (
    AS_IT_STANDS,
    CUT_DOCUMENTS,
    DOCUMENTS,
    SENTENCES,
    Normalization,
    TokenizerSpec,
)
from albert_prep.tokenizer.vocabulary import keeps_case

GLUED = (
    "was made by release 0.1.0, which gave this tokenizer each sentence without the space before "
    'it: the ids spell "six.Nobody" for "six. Nobody", and are not the model\'s own.'
)
RETOKENIZE = "Run the command that tokenized the text again, with its input and --overwrite."

# A difference that is worth a warning shows in the first; a rare one needs the second.
_QUICK_BYTES, _THOROUGH_BYTES = 48 << 10, 1 << 20
_COMPARED_BYTES = 20_000  # of each document
_UNSPACED_ENDS = re.compile("[。！？]")

Pair = tuple[list[int], list[int]]  # a document's ids here, and for the model's own users


def own_normalization(spec: TokenizerSpec) -> Normalization:
    """What the model's own users have, as far as its files show. If they do not, the spec's."""
    rules = spec.normalization
    if spec.kind == "wordpiece":
        is_cased = keeps_case(read_pieces(spec.model, spec.origin))
        return spec.configured or (replace(rules, do_lower_case=False) if is_cased else rules)
    if spec.kind == "huggingface" or rules == AS_IT_STANDS:
        return rules
    return _of_sentencepiece(spec.model, rules)


@functools.lru_cache(1)  # it goes through every piece, and several checks ask
def _of_sentencepiece(data: bytes, rules: Normalization) -> Normalization:
    model = proto.parse_model(data)
    if proto.stored_normalization(model):
        return replace(rules, split_digit_comma=False)
    return AS_IT_STANDS if keeps_case(proto.normal_pieces(model)) else rules


def flags_for(wanted: Normalization, given: Normalization) -> str:
    """The flags that turn one normalization into another."""
    if wanted == AS_IT_STANDS:
        return "--normalize=none"
    changed = {name: value for name, value in vars(wanted).items() if vars(given)[name] != value}
    return " ".join(
        f"--{name}={value}" if isinstance(value, str) else f"--{'' if value else 'no'}{name}"
        for name, value in changed.items()
    )


def findings_of_settings(spec: TokenizerSpec) -> Iterator[Finding]:
    """What can be told with no text."""
    rules = spec.normalization
    if not (rules.do_lower_case or rules.split_digit_comma):
        return
    own = own_normalization(spec)
    if rules.do_lower_case and not own.do_lower_case:
        yield Finding(
            "case_lost",
            "The text is lower-cased, as ALBERT's script does it, though this tokenizer keeps "
            "case. So the ids are not those that the model's own users get. For theirs, tokenize "
            f"again with {flags_for(own, rules)} --overwrite.",
        )
    elif own != AS_IT_STANDS and rules.split_digit_comma and not own.split_digit_comma:
        pieces = proto.normal_pieces(proto.parse_model(spec.model))
        if any(piece.endswith(",") and piece[-2:-1].isdigit() for piece in pieces):
            yield Finding(
                "digit_comma",
                "ALBERT's rule for a digit before a comma is on for this trained tokenizer, as it "
                'was in release 0.1.0, and can turn "1991," into "199 1,". For SentencePiece\'s '
                "own ids, tokenize again with --nosplit_digit_comma --overwrite.",
            )


def is_by_sentence(spec: TokenizerSpec, encoded_as: object) -> bool:
    """Whether release 0.1.0 encoded each sentence alone, where today a document is whole."""
    return encoded_as == SENTENCES and spec.encoded_as(needs_sentences=True) == CUT_DOCUMENTS


def is_glued(tokenizer: Tokenizer, encoded_as: object, counts: Mapping[str, int]) -> bool:
    """Whether a cached source has lost the spaces between its sentences."""
    return (
        is_by_sentence(tokenizer.spec, encoded_as)
        and counts.get("sentences", 0) > counts.get("documents", 0)
        and _differs_apart(tokenizer, "It was six.", " ", "Nobody came.")
    )


def findings_of_sentences(tokenizer: Tokenizer, ids: Iterable[int]) -> Iterator[Finding]:
    """For a source that `is_by_sentence` and is not glued, from the ids that it holds."""
    pieces = tokenizer.vocabulary.pieces
    if _differs_apart(tokenizer, "It was six.", "\n", "Nobody came."):
        fault = "the line breaks of fields were lost"
    elif any(_UNSPACED_ENDS.search(pieces[i]) for i in ids):
        fault = "in Chinese or Japanese, a sentence may start with a space that the text has not"
    else:
        return
    message = f"Release 0.1.0 gave this tokenizer one sentence at a time, so {fault}. {RETOKENIZE}"
    yield Finding("sentences_apart", message)


def _differs_apart(tokenizer: Tokenizer, first: str, between: str, second: str) -> bool:
    encode = tokenizer.encode_plainly
    return encode(first + between + second) != encode(first) + encode(second)


def is_right_by_sentence(tokenizer: Tokenizer, source: Source, files: Sequence[FileInfo]) -> bool:
    """Whether encoding each sentence alone gives a sample the ids of its whole documents."""
    own = tokenizer.spec.normalization
    pairs = _pairs(tokenizer, source, files, SENTENCES, own, _THOROUGH_BYTES)
    return all(ours == theirs for ours, theirs in pairs)


def compare_ids(
    tokenizer: Tokenizer, source: Source, files: Sequence[FileInfo], needs_sentences: bool
) -> Iterator[Finding]:
    """Compares our ids for a sample with the library's for each whole document."""
    spec, own = tokenizer.spec, own_normalization(tokenizer.spec)
    encoded_as = spec.encoded_as(needs_sentences)
    if own == spec.normalization and encoded_as == SENTENCES:
        return  # then this is how the model's own pretraining data was made
    pairs = list(_pairs(tokenizer, source, files, encoded_as, own, _QUICK_BYTES))
    if different := [(ours, theirs) for ours, theirs in pairs if ours != theirs]:
        advice = "No setting explains this: please report it."
        if own == AS_IT_STANDS != spec.normalization:
            advice = "For theirs, give --normalize=none, and no other normalization flag."
        elif own != spec.normalization:
            advice = f"For theirs, give {flags_for(own, spec.normalization)}."
        cause = (
            ", which keeps case," if spec.normalization.do_lower_case > own.do_lower_case else ""
        )
        yield Finding(
            "ids_differ",
            f"In {len(different):,} of {len(pairs):,} sampled documents the ids differ from those "
            f"that the tokenizer{cause} gives its own users: "
            f"{_first_difference(tokenizer, *different[0])}. {advice}",
        )


def _pairs(
    tokenizer: Tokenizer,
    source: Source,
    files: Sequence[FileInfo],
    encoded_as: str,
    own: Normalization,
    budget: int,
) -> Iterator[Pair]:
    rule = SentenceRule(source.split_sentences, source.language)
    cutting = sentence_rule(encoded_as, *rule)
    takes_documents = replace(tokenizer.spec, normalization=own).encoded_as(False) == DOCUMENTS
    for batch, _ in sample_batches(source, files, budget, Recipe.random_seed, whole=True):
        has_lines = batch.blank_ends_document
        for text in beginnings(batch, _COMPARED_BYTES):
            parts = texts = [text]
            if encoded_as == SENTENCES:
                parts = texts = sentences_in(text, rule.splits(batch), source.language)
            if takes_documents:
                texts = [text.replace("\n", " ") if has_lines and encoded_as != DOCUMENTS else text]
            if parts:
                one = replace(TextBatch.of([parts]), blank_ends_document=has_lines)
                ours = tokenizer.encode(one, Counter(), cutting).ids.tolist()
                yield ours, [i for each in texts for i in tokenizer.encode_plainly(each, own)]


def beginnings(batch: TextBatch, size: int, step: int = 1) -> list[str]:
    """Up to `size` bytes of every `step`th sentence, which may be a whole, huge document."""
    bounds = zip(batch.starts[::step].tolist(), batch.ends[::step].tolist(), strict=True)
    return [str(batch.data.data[a : min(b, a + size)], "utf-8", "ignore") for a, b in bounds]


def _first_difference(tokenizer: Tokenizer, ours: list[int], theirs: list[int]) -> str:
    at = next(i for i, (a, b) in enumerate(itertools.zip_longest(ours, theirs)) if a != b)
    pieces = tokenizer.vocabulary.pieces
    here, there = (
        " ".join(pieces[i] for i in ids[max(0, at - 1) : at + 5]) for ids in (ours, theirs)
    )
    return f"{here!r} here, and {there!r} there"
