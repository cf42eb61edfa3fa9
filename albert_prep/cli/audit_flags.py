"""The flags of inspect, verify and report."""

from albert_prep.cli.flags import JSON, Flag, Groups

DEFAULT_COUNT, DEFAULT_SEED, DEFAULT_PAGE = 3, 0, "report.html"

_SPLIT = Flag("split", "text", "NAME", "train (the default) or validation.")
_SEED = Flag("seed", "int", "N", f"Chooses the sample. Default: {DEFAULT_SEED}.")
_BARE: Groups = {
    "When DATASET is TFRecord files, globs or a folder with no manifest": [
        Flag("spm_model_file", "text", "PATH", "The SentencePiece model they were made with."),
        Flag("vocab_file", "text", "PATH", "Or their WordPiece vocab.txt."),
        Flag("tokenizer_file", "text", "PATH", "Or their Hugging Face tokenizer.json."),
    ]
}

INSPECT: Groups = {
    "Flags": [
        Flag("record", "int", "N", "Show this record, counting from 0, in place of a sample."),
        Flag("count", "int", "N", f"Records in the sample. Default: {DEFAULT_COUNT}."),
        _SEED,
        _SPLIT,
        JSON,
    ],
    **_BARE,
}

VERIFY: Groups = {
    "Flags": [
        Flag(
            "trainer",
            "text",
            "NAME",
            "Check the fit with albert, bert, model-garden or electra, and print its flags.",
        ),
        Flag("model_config", "text", "FILE", "Check the fit with the model's config JSON."),
        Flag("batch_size", "int", "N", "Count the steps for this. By default the trainer's own."),
        JSON,
    ],
    **_BARE,
}

REPORT: Groups = {
    "Flags": [
        Flag("output_file", "text", "PATH", f"The page to write. Default: {DEFAULT_PAGE}."),
        _SEED,
        _SPLIT,
        JSON,
    ],
    **_BARE,
}
