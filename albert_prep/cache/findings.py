"""What the counts of tokenizing say about the text, and what in that should worry a user."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from albert_prep.cache.funnel import advice_for, removed_by_rule, removed_by_step, step_of
from albert_prep.corpus.counts import about_reading, doubts

# Healthy English has 0.1% unknowns under ALBERT's model. Stripping takes a mark from 1.5% of
# German's characters.
MOST_UNKNOWN = 0.01
_MOST_MARKS_LOST = 0.01
# English that has passed the rules before this one nearly always has its commonest words.
_STOP_WORDS, _MOST_WITHOUT_STOP_WORDS = "gopher_quality.min_stop_words", 0.05


@dataclass(frozen=True)
class Finding:
    """`code` is stable, for programs. A hopeless finding stops a run that has no --force."""

    code: str
    message: str
    source: str | None = None
    hopeless: bool = False

    def __str__(self) -> str:
        return f"{self.source}: {self.message}" if self.source else self.message


@dataclass(frozen=True)
class TextStatistics:
    """Of one source, or of all. A share is None where nothing was counted."""

    documents: int | None
    tokens: int
    skipped: dict[str, int]  # documents and lines that were left out, by reason
    reading: dict[str, int]  # files that were left out, and where reading had to choose
    tokens_per_byte: float | None
    unknown_share: float | None
    removed: dict[str, int]  # documents that cleaning removed, by rule
    marks_lost_share: float | None  # accents and other marks stripped, per character of text
    specials_in_text: int

    @property
    def judged(self) -> int:
        """The documents that cleaning kept or removed."""
        return (self.documents or 0) + sum(self.removed.values())

    @staticmethod
    def of_counts(counts: Mapping[str, int]) -> "TextStatistics":
        """From a ledger's counts."""
        read = Counter(counts)
        return TextStatistics(
            documents=read["documents"],
            tokens=read["tokens"],
            skipped={k: n for k, n in read.items() if n and k.startswith(("skipped", "lines_"))},
            reading=about_reading(read),
            tokens_per_byte=ratio(read["tokens"], read["text_bytes"]),
            unknown_share=ratio(read["unknown_tokens"], read["tokens"]),
            removed=removed_by_rule(read),
            marks_lost_share=ratio(read["sampled_marks_lost"], read["sampled_chars"]),
            specials_in_text=read["specials_in_text"],
        )


def ratio(part: int, whole: int) -> float | None:
    """None if there is no whole."""
    return part / whole if whole else None


def findings_of_text(
    s: TextStatistics, replaces_specials: bool = False, shares_input: bool = False
) -> Iterator[Finding]:
    """The commands print these, and `TokenCache.build_or_load` warns of them.

    Sources that share their input divide it by `keep_if`, so what that removes is no loss.
    """
    if s.unknown_share and s.unknown_share > MOST_UNKNOWN:
        yield Finding(
            "unknown_tokens",
            f"{s.unknown_share:.1%} of the tokens are unknown to the tokenizer. Give a "
            "tokenizer that covers this text, or train one with --vocab_size. If a normalization "
            "flag would do, `albert-prep plan` names it.",
        )
    if s.specials_in_text and not replaces_specials:
        yield Finding(
            "specials_in_text",
            f"The text spells out a special token {s.specials_in_text:,} time(s). Each has that "
            "token's id, as it has for the tokenizer's own users. An end token there reads as the "
            "end of a document. If that is not meant, remove them from the text.",
        )
    if s.marks_lost_share and s.marks_lost_share > _MOST_MARKS_LOST:
        yield Finding(
            "accents_stripped",
            f"Normalization strips an accent, vowel sign or tone mark from "
            f"{s.marks_lost_share:.1%} of the characters, which can merge different words. Add "
            "--keep_accents, with a tokenizer that knows them.",
        )
    if shares_input:
        s = replace(s, removed={r: n for r, n in s.removed.items() if step_of(r) != "keep_if"})
    yield from _of_cleaning(s)
    yield from _of_languages(s)
    yield from (Finding(code, message) for code, message in doubts(s.reading))
    if bad := {key: n for key, n in s.skipped.items() if key not in _HARMLESS}:
        yield Finding(
            "input_skipped",
            f"Bad input was left out: {describe_skipped(bad)}. Run without --on_error=skip to see "
            "the first, with its file and line.",
        )


_HARMLESS = ("skipped_empty", "skipped_null", "skipped_no_tokens", "lines_above_header")


def describe_skipped(skipped: Mapping[str, int]) -> str:
    """Such as "3 empty, 1 broken row"."""
    return ", ".join(
        f"{n:,} {key.removeprefix('skipped_').replace('_', ' ')}" for key, n in skipped.items()
    )


def _of_cleaning(s: TextStatistics) -> Iterator[Finding]:
    """Of a rule that removes over half of the documents, or else of a filter that does."""
    judged = s.judged
    for step, count in removed_by_step(s.removed).items():
        rule = max((rule for rule in s.removed if step_of(rule) == step), key=s.removed.__getitem__)
        what, count = (rule, s.removed[rule]) if 2 * s.removed[rule] > judged else (step, count)
        if 2 * count > judged:
            yield Finding(
                "mostly_removed",
                f"{what} removes {count / judged:.0%} of the documents. `albert-prep report` shows "
                f"samples of them. {advice_for(what)}",
            )


def _of_languages(s: TextStatistics) -> Iterator[Finding]:
    """A minority of pages in other languages. `_of_cleaning` tells of a majority."""
    count, by_filter = s.removed.get(_STOP_WORDS, 0), removed_by_step(s.removed)["gopher_quality"]
    if _MOST_WITHOUT_STOP_WORDS * s.judged < count and 2 * by_filter <= s.judged:
        yield Finding(
            "other_languages_removed",
            f"{count / s.judged:.0%} of the documents were removed for having no English stop "
            "words, so they are likely in other languages. To keep them, give each language a "
            "source with its own `language`, as docs/cleaning.md shows.",
        )
