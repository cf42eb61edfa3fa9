"""The settings that decide a job's output, checked as they are made. Fields are named as flags.

Settings that only change speed (the runner, the number of workers) are not here.
"""

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from albert_prep.errors import UsageError, did_you_mean

INPUT_FORMATS = ("auto", "text", "lines", "files", "jsonl", "parquet", "csv", "tsv", "wiki")
OBJECTIVES = ("sop", "nsp", "mlm", "causal")
DEFAULT_SOURCE = "corpus"

# Sixteen times the longest context that is commonly trained on, and still a 10 MB record.
MAX_SEQ_LENGTH = 1 << 21
MAX_SHARDS = 1_000_000


def check_range(name: str, value: float, low: float, high: float) -> None:
    """Refuses a value outside low..high, and NaN."""
    if not low <= value <= high:
        raise UsageError(f"--{name}={value} is out of range. Give a value from {low} to {high}.")


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    """Refuses a value that is not one of `choices`."""
    if value not in choices:
        raise UsageError(
            f"--{name}={value} is not one of {', '.join(choices)}.{did_you_mean(value, choices)}"
        )


@dataclass(frozen=True)
class Source:
    """A named set of files that are read the same way. None means "as the format suggests"."""

    input_file: tuple[str, ...]
    name: str = DEFAULT_SOURCE
    input_format: str = "auto"
    text_field: str | None = None
    encoding: str | None = None
    split_sentences: bool | None = None
    language: str = "en"
    on_error: str = "stop"
    weight: float | None = None

    def __post_init__(self) -> None:
        # The name becomes part of file names.
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", self.name):
            raise UsageError(
                f"The source name {self.name!r} cannot be used. Give it up to 64 ASCII letters, "
                "digits, '_' and '-', starting with a letter or a digit."
            )
        if not self.input_file:
            raise UsageError(f"The source {self.name} has no input_file. Give it one.")
        check_choice("input_format", self.input_format, INPUT_FORMATS)
        check_choice("on_error", self.on_error, ("stop", "skip"))
        if self.weight is not None:
            check_range("weight", self.weight, 1e-12, 1e15)
        if self.encoding is not None:
            _check_encoding(self.encoding)


def _check_encoding(name: str) -> None:
    try:
        "a".encode(name)  # also refuses the codecs that are not for text, such as base64
        codecs.getincrementaldecoder(name)
    except (LookupError, ValueError):
        raise UsageError(
            f"--encoding={name} is not a text encoding that Python knows. Give a name such as "
            "latin-1, cp1252, shift_jis or gb18030."
        ) from None


@dataclass(frozen=True)
class TokenizerChoice:
    """Which tokenizer the user asked for. None means "as the model says, else as ALBERT does"."""

    spm_model_file: str | None = None
    vocab_file: str | None = None
    tokenizer_file: str | None = None
    do_lower_case: bool | None = None
    keep_accents: bool | None = None
    split_digit_comma: bool | None = None


@dataclass(frozen=True)
class TokenizerTraining:
    """How to train a SentencePiece model."""

    vocab_size: int
    byte_fallback: bool = False
    user_tokens: tuple[str, ...] = ()
    character_coverage: float = 0.99995
    sample_mb: float = 100.0

    def __post_init__(self) -> None:
        check_range("vocab_size", self.vocab_size, 16, 2_000_000)
        check_range("character_coverage", self.character_coverage, 0.98, 1)
        check_range("sample_mb", self.sample_mb, 0.001, 2000)


@dataclass(frozen=True)
class SpecialTokens:
    """Pieces named by the user. None means the tokenizer's own; no start token is the default."""

    cls_token: str | None = None
    sep_token: str | None = None
    mask_token: str | None = None
    eos_token: str | None = None
    bos_token: str | None = None


@dataclass(frozen=True)
class Recipe:
    """How cached tokens become records."""

    objective: str = "sop"
    max_seq_length: int = 512
    dupe_factor: int = 40
    random_seed: int = 12345
    pairing: str = "albert"
    short_seq_prob: float = 0.1
    stride: int | None = None

    masking: str = "static"
    masked_lm_prob: float = 0.15
    max_predictions_per_seq: int = 20
    do_whole_word_mask: bool = True
    ngram: int = 3
    favor_shorter_ngram: bool = True
    do_permutation: bool = False

    smoothing_exponent: float | None = None
    validation_fraction: float = 0.0

    use_v2_feature_names: bool = False
    gzip_compress: bool = False

    def __post_init__(self) -> None:
        check_choice("objective", self.objective, OBJECTIVES)
        check_choice("pairing", self.pairing, ("albert", "lossless"))
        check_choice("masking", self.masking, ("static", "dynamic"))
        shortest = {"causal": 2, "mlm": 3}.get(self.objective, 5)  # the specials, and some text
        check_range("max_seq_length", self.max_seq_length, shortest, MAX_SEQ_LENGTH)
        check_range("dupe_factor", self.dupe_factor, 1, 100_000)
        check_range("random_seed", self.random_seed, -(2**63), 2**63 - 1)
        check_range("short_seq_prob", self.short_seq_prob, 0, 1)
        check_range("masked_lm_prob", self.masked_lm_prob, 0, 1)
        fewest = 1 if self.has_masks else 0
        check_range("max_predictions_per_seq", self.max_predictions_per_seq, fewest, MAX_SEQ_LENGTH)
        check_range("ngram", self.ngram, 1, 1000)
        check_range("validation_fraction", self.validation_fraction, 0, 0.99)
        if self.smoothing_exponent is not None:
            check_range("smoothing_exponent", self.smoothing_exponent, 0, 1)
        if self.stride is not None:
            check_range("stride", self.stride, 1, MAX_SEQ_LENGTH)
        self._check_combinations()

    def _check_combinations(self) -> None:
        objective = f"--objective={self.objective}"
        if self.stride is not None and self.objective != "causal":
            raise UsageError(f"--stride is for --objective=causal, not {objective}. Drop one.")
        if self.pairing != "albert" and not self.has_pairs:
            raise UsageError(f"{objective} makes no pairs. Drop --pairing={self.pairing}.")
        if self.masking == "dynamic" and self.objective == "causal":
            raise UsageError(f"{objective} masks nothing. Drop --masking=dynamic.")

    @property
    def has_pairs(self) -> bool:
        """Whether a record is two segments and a label."""
        return self.objective in ("sop", "nsp")

    @property
    def has_masks(self) -> bool:
        """Whether tokens are masked, when they are written or when they are read."""
        return self.objective != "causal" and self.masked_lm_prob > 0

    @property
    def prediction_slots(self) -> int:
        """The length of the three masked_lm features."""
        return self.max_predictions_per_seq * (2 if self.do_permutation else 1)


@dataclass(frozen=True)
class Output:
    """Where a job writes. With only `cache_dir`, it stops once the text is tokenized."""

    output_dir: str | None = None
    output_file: tuple[str, ...] = ()
    cache_dir: str | None = None
    num_shards: int | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.output_dir and self.output_file:
            raise UsageError("Give --output_dir or --output_file, not both.")
        if len(set(self.output_file)) < len(self.output_file):
            twice = next(path for path, n in Counter(self.output_file).items() if n > 1)
            raise UsageError(f"--output_file names {twice} twice. Name each file once.")
        if self.num_shards is None:
            return
        check_range("num_shards", self.num_shards, 1, MAX_SHARDS)
        if self.output_file and self.num_shards != len(self.output_file):
            raise UsageError(
                f"--num_shards={self.num_shards}, but --output_file names "
                f"{len(self.output_file)}. Drop --num_shards, or use --output_dir."
            )


@dataclass(frozen=True)
class Settings:
    """All that a user said about one job. `training` is set when the job makes its tokenizer."""

    sources: tuple[Source, ...]
    tokenizer: TokenizerChoice = TokenizerChoice()
    training: TokenizerTraining | None = None
    special_tokens: SpecialTokens = SpecialTokens()
    recipe: Recipe = Recipe()
    output: Output = Output()
    # Whether a Hugging Face tokenizer, which can take whole documents, is given sentences.
    needs_sentences: bool = True

    def __post_init__(self) -> None:
        self._check_sources()
        needs_manifest = {
            "--validation_fraction": self.recipe.validation_fraction > 0,
            "--masking=dynamic": self.recipe.masking == "dynamic",
        }
        for flag, is_given in needs_manifest.items():
            if is_given and self.output.output_file:
                raise UsageError(
                    f"{flag} needs the manifest of a dataset folder. Give --output_dir in place "
                    "of --output_file."
                )

    @property
    def has_dataset(self) -> bool:
        """Whether the job goes on from tokens to records."""
        return bool(self.output.output_dir or self.output.output_file)

    def _check_sources(self) -> None:
        names = [source.name.lower() for source in self.sources]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise UsageError(f"Two sources are named {twice}. Give each its own name.")
        unweighted = [source.name for source in self.sources if source.weight is None]
        if len(unweighted) == len(self.sources):
            return
        if unweighted:
            raise UsageError(f"The source {unweighted[0]} has no weight. Weigh all or none.")
        if self.recipe.smoothing_exponent is not None:
            raise UsageError("Give the sources weights or set smoothing_exponent, not both.")


def mixture_shares(
    sizes: Sequence[float], weights: Sequence[float | None], exponent: float | None
) -> list[float]:
    """Each source's share of the mixture: by weight if given, else by size ** exponent."""
    power = 1.0 if exponent is None else exponent
    raw = [
        0.0 if not size else size**power if weight is None else weight
        for size, weight in zip(sizes, weights, strict=True)
    ]
    total = sum(raw) or 1.0
    return [value / total for value in raw]
