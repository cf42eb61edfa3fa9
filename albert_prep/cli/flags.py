"""Every flag of the commands that read a corpus, in the groups that --help shows."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["bool", "int", "float", "text", "list"]


@dataclass(frozen=True)
class Flag:
    """`value` is the placeholder in --help. A flag with no help is accepted but not shown."""

    name: str
    kind: Kind
    value: str = ""
    help: str = ""


Groups = dict[str, list[Flag]]

INPUT_FILE = Flag(
    "input_file",
    "list",
    "PATHS",
    "Files, folders or globs, separated by commas. Local, gs:// or s3://.",
)
SPM_MODEL_FILE = Flag(
    "spm_model_file",
    "text",
    "PATH",
    "A SentencePiece model: a file, or hf://albert/albert-base-v2.",
)
CONFIG = Flag(
    "config",
    "text",
    "FILE",
    "YAML with these flags' names as keys, and named `sources`. Flags win.",
)
OVERWRITE = Flag(
    "overwrite",
    "bool",
    help="Replace an output made with other settings. Removes only our own files.",
)
OBJECTIVE = Flag(
    "objective",
    "text",
    "NAME",
    "sop (sentence order), nsp (next sentence), mlm (masks alone) or causal.",
)
SEED = Flag("random_seed", "int", "N", "The same seed, text and settings give the same bytes.")
SMOOTHING = Flag(
    "smoothing_exponent", "float", "X", "Mix the config's sources in proportion to size ** X."
)
VOCAB_SIZE = Flag(
    "vocab_size", "int", "N", "Train a SentencePiece model of N pieces with ALBERT's recipe."
)

READING = [
    Flag(
        "input_format",
        "text",
        "NAME",
        "auto, text (blank lines between documents), lines (a document a line), files (a document"
        " a file), jsonl, parquet, csv, tsv or wiki.",
    ),
    Flag(
        "text_field",
        "text",
        "NAME",
        "The field or column with the text. By default `text`, in any case.",
    ),
    Flag("encoding", "text", "NAME", "For text that is neither UTF-8 nor UTF-16, such as latin-1."),
    Flag(
        "split_sentences",
        "bool",
        help="Find the sentences in running text. On by default, except for the text format.",
    ),
    Flag("language", "text", "CODE", "Whose rules find the sentences."),
    Flag(
        "on_error",
        "text",
        "WHAT",
        "stop at a bad byte, a broken row or a missing field, or skip and count it.",
    ),
]
NORMALIZATION = [
    Flag(
        "do_lower_case",
        "bool",
        help="Lower-case the text. On by default, unless the model says otherwise.",
    ),
    Flag(
        "keep_accents",
        "bool",
        help="Keep accents, vowel signs and tone marks, which ALBERT strips.",
    ),
]
OTHER_TOKENIZERS = [
    Flag(
        "vocab_file",
        "text",
        "PATH",
        "BERT's WordPiece vocab.txt. Beside --spm_model_file it is not read.",
    ),
    Flag("tokenizer_file", "text", "PATH", "A Hugging Face tokenizer.json, or hf://OWNER/MODEL."),
    *NORMALIZATION,
    Flag(
        "split_digit_comma",
        "bool",
        help="Split a piece such as `19,` before its comma, as ALBERT does. On by default.",
    ),
]
TRAINING = [
    Flag(
        "byte_fallback", "bool", help="Spell rare characters as bytes, so that nothing is unknown."
    ),
    Flag(
        "user_tokens", "list", "TOKENS", "Pieces that are always kept whole, separated by commas."
    ),
    Flag(
        "character_coverage", "float", "X", "The share of the text's characters that get a piece."
    ),
    Flag(
        "sample_mb",
        "float",
        "MB",
        "How much text to train on. Training takes about 30 times this in memory.",
    ),
]
SPECIAL_TOKENS = [
    Flag(
        "cls_token",
        "text",
        "PIECE",
        "The piece that starts a record. By default [CLS] or the model's like.",
    ),
    Flag(
        "sep_token",
        "text",
        "PIECE",
        "The piece that ends a segment. By default [SEP] or the model's like.",
    ),
    Flag(
        "mask_token",
        "text",
        "PIECE",
        "The piece that hides a token. By default [MASK] or the model's like.",
    ),
    Flag(
        "eos_token",
        "text",
        "PIECE",
        "For causal: the piece after each document. By default the model's own.",
    ),
    Flag(
        "bos_token", "text", "PIECE", "For causal: a piece before each document. By default none."
    ),
]
RUNNING = [
    Flag(
        "runner",
        "text",
        "NAME",
        "DirectRunner (this machine; the default), DataflowRunner or DaskRunner. Beam's own flags"
        " pass through, such as --direct_num_workers=N.",
    ),
    Flag("flagfile", "text", "FILE", "Read more flags from a file, one on each line."),
]
# Other scripts' names for our flags, and flags of theirs that change nothing here.
ALIASES = {"sp_model_file": "spm_model_file", "max_ngram_size": "ngram"}
COMPATIBILITY = [
    Flag("sp_model_file", "text", "PATH", "Model Garden's name for --spm_model_file."),
    Flag("max_ngram_size", "int", "N", "Model Garden's name for --ngram."),
    Flag("tokenization", "text", "NAME", "Model Garden's choice of WordPiece or SentencePiece."),
    Flag("input_file_mode", "text", "MODE", "No effect. Nor have absl's logging flags."),
    Flag("logtostderr", "bool"),
    Flag("alsologtostderr", "bool"),
    *(Flag(name, "text") for name in ("verbosity", "v", "stderrthreshold", "log_dir")),
]

RUN: Groups = {
    "Most jobs need only these": [
        INPUT_FILE,
        Flag(
            "output_dir",
            "text",
            "DIR",
            "The folder for the shards, their manifest, the tokenizer and the cache.",
        ),
        SPM_MODEL_FILE,
        Flag("max_seq_length", "int", "N", "Tokens in a record."),
        Flag(
            "max_predictions_per_seq",
            "int",
            "N",
            "The most masked tokens in a record. For the full rate, 15% of the length.",
        ),
        Flag(
            "dupe_factor",
            "int",
            "N",
            "Passes over the corpus, each with new pairs and masks. 1 by default for dynamic "
            "masks and for causal.",
        ),
    ],
    "Output": [
        CONFIG,
        Flag(
            "output_file",
            "list",
            "PATHS",
            "In place of --output_dir: exactly these files, about equally filled.",
        ),
        Flag(
            "cache_dir",
            "text",
            "DIR",
            "Where the tokens are kept, for other runs to reuse. With no --input_file, the tokens"
            " to use.",
        ),
        Flag("num_shards", "int", "N", "By default, enough for shards of about 100 MB."),
        Flag(
            "gzip_compress",
            "bool",
            help="Compress the shards. ALBERT's and BERT's own trainers cannot read them.",
        ),
        Flag(
            "use_v2_feature_names",
            "bool",
            help="Write Model Garden's input_word_ids and input_type_ids.",
        ),
        OVERWRITE,
        Flag(
            "force",
            "bool",
            help="Go on though the text is mostly unknown, or the disk looks too small.",
        ),
    ],
    "Records": [
        OBJECTIVE,
        Flag("random_next_sentence", "bool", help="The same as --objective=nsp."),
        Flag(
            "pairing",
            "text",
            "NAME",
            "albert, or lossless: every token once a pass, and balanced labels.",
        ),
        Flag("short_seq_prob", "float", "X", "The chance of aiming for a shorter pair."),
        Flag(
            "stride",
            "int",
            "N",
            "For causal: tokens from one window's start to the next. By default the length.",
        ),
        Flag(
            "validation_fraction",
            "float",
            "X",
            "The share of documents to hold out, by a hash of their content.",
        ),
        SMOOTHING,
        SEED,
    ],
    "Masks": [
        Flag(
            "masking",
            "text",
            "WHEN",
            "static: when writing. dynamic: afresh each epoch, by our readers.",
        ),
        Flag(
            "masked_lm_prob",
            "float",
            "X",
            "The share of tokens to mask. 0 writes unmasked records.",
        ),
        Flag("do_whole_word_mask", "bool", help="Mask words, not pieces."),
        Flag("ngram", "int", "N", "The most words in a masked span."),
        Flag("favor_shorter_ngram", "bool", help="Make short spans the likelier."),
        Flag("do_permutation", "bool", help="Also shuffle and predict as many tokens again."),
    ],
    "Reading the corpus": READING,
    "Tokenizer": [*OTHER_TOKENIZERS, *SPECIAL_TOKENS],
    "Training a tokenizer first, when no model is named": [VOCAB_SIZE, *TRAINING],
    "Where it runs": RUNNING,
    "For other scripts' command lines": COMPATIBILITY,
}

TOKENIZE: Groups = {
    "Most jobs need only these": [
        INPUT_FILE,
        Flag("cache_dir", "text", "DIR", "The folder for the tokens and their ledger."),
        SPM_MODEL_FILE,
    ],
    "Output": [
        CONFIG,
        OVERWRITE,
        Flag(
            "objective",
            "text",
            "NAME",
            "Give sop, nsp or mlm if a --tokenizer_file is to encode sentences, not whole "
            "documents.",
        ),
    ],
    "Reading the corpus": READING,
    "Tokenizer": [*OTHER_TOKENIZERS, VOCAB_SIZE, *TRAINING],
    "Where it runs": RUNNING,
}

TRAIN_TOKENIZER: Groups = {
    "Most jobs need only these": [
        INPUT_FILE,
        VOCAB_SIZE,
        Flag("output_dir", "text", "DIR", "The folder for spiece.model."),
    ],
    "The model": [*NORMALIZATION, *TRAINING, *SPECIAL_TOKENS],
    "The sample": [SMOOTHING, SEED, *READING],
    "Output": [CONFIG, OVERWRITE],
}

JSON = Flag("json", "bool", help="Print JSON, for programs.")


def by_name(*groups: Groups) -> dict[str, Flag]:
    """All flags of some groups."""
    return {flag.name: flag for each in groups for flags in each.values() for flag in flags}
