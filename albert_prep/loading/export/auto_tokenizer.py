"""`export-tokenizer`: a folder that transformers' `AutoTokenizer` loads, and a check of its ids."""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from albert_prep import storage
from albert_prep.base.errors import AlbertPrepError, needs_extra
from albert_prep.cache.ledger import LEDGER, read_ledger
from albert_prep.cache.reader import BY_DOCUMENT, CacheReader
from albert_prep.config.sources import Source
from albert_prep.corpus.listing import list_inputs
from albert_prep.corpus.sampling import sample_batches
from albert_prep.loading.export.tokenizer_json import Json, tokenizer_json
from albert_prep.records.objectives import objective_class
from albert_prep.shards.locating import has_file
from albert_prep.shards.manifest import MANIFEST, Manifest, phase_folder, phase_names, read_manifest
from albert_prep.tokenizer.base import Tokenizer
from albert_prep.tokenizer.loading import find_start_token, load_tokenizer, make_decoder
from albert_prep.tokenizer.models.json_files import template
from albert_prep.tokenizer.models.sentencepiece import SentencePieceTokenizer
from albert_prep.tokenizer.spec import TokenizerSpec
from albert_prep.tokenizer.vocabulary import ROLE_SPELLINGS, Vocabulary

_MODEL, _CONFIG = "tokenizer.json", "tokenizer_config.json"
# transformers would also read these files, and they would override the exported settings.
_OVERRIDING_FILES = ("special_tokens_map.json", "added_tokens.json")
# About 4,000 lines, which the library encodes in a second or two.
_SAMPLE_BYTES, _PLACES, _LINES_A_PLACE = 500_000, 40, 100
_LONGEST_LINE = 10_000

Roles = dict[str, int]


@dataclass(frozen=True)
class Agreement:
    """The result of comparing the exported tokenizer with the original on a sample of lines.

    `sample` describes where the lines came from, and `different` holds the lines whose ids differ.
    `lacks_digit_comma` is true if the original uses ALBERT's rule for commas after digits, which
    the export can only approximate.
    """

    sample: str
    lines: int
    different: list[str]
    lacks_digit_comma: bool

    @property
    def share(self) -> float:
        """The share of lines for which both tokenizers give exactly the same ids."""
        return 1 - len(self.different) / self.lines


def export_tokenizer(folder: str, output_dir: str, text: Source | None = None) -> Agreement:
    """Export the tokenizer of a dataset or a cache, and compare its ids with the original's.

    The comparison uses a sample of `text` if that is given.
    """
    folder, output_dir = storage.absolute(folder), storage.absolute(output_dir)
    # All phases have the same tokenizer, and the model can take rows as long as the longest's.
    if phases := [phase_folder(folder, name) for name in phase_names(folder)]:
        folder = max(phases, key=lambda phase: read_manifest(phase).recipe.max_seq_length)
    is_cache = has_file(folder, LEDGER) and not has_file(folder, MANIFEST)
    manifest = None if is_cache else read_manifest(folder)
    description = manifest.tokenizer if manifest else read_ledger(folder).kind.tokenizer
    if description is None:
        raise AlbertPrepError(f"{folder} was built from ids, and has no tokenizer to export.")
    tokenizer = load_tokenizer(TokenizerSpec.load(folder, description))
    roles = _roles(tokenizer, manifest)
    model = tokenizer_json(tokenizer)
    vocabulary = tokenizer.vocabulary
    if manifest:
        objective = objective_class(manifest.recipe)
        vocabulary = objective.complete_vocabulary(vocabulary, manifest.special_ids)
    model["added_tokens"] = _added_tokens(vocabulary, model["added_tokens"], roles)
    if manifest or "post_processor" not in model:
        model["post_processor"] = _template(tokenizer, roles, manifest)
    files = {
        _MODEL: json.dumps(model, ensure_ascii=False),
        _CONFIG: json.dumps(_config(tokenizer, roles, manifest), indent=2) + "\n",
    }
    _refuse_other_files(output_dir, files)
    agreement = _check(tokenizer, files[_MODEL], *_sample(tokenizer, folder, text))
    for name, content in files.items():
        storage.write_bytes(storage.join(output_dir, name), content.encode())
    return agreement


def _refuse_other_files(folder: str, files: dict[str, str]) -> None:
    for name in [*files, *_OVERRIDING_FILES]:
        path = storage.join(folder, name)
        if has_file(folder, name) and storage.read_bytes(path) != files.get(name, "").encode():
            raise AlbertPrepError(
                f"{path} belongs to another tokenizer. Move it away, or choose another "
                "--output_dir."
            )


def _roles(tokenizer: Tokenizer, manifest: Manifest | None) -> Roles:
    """Return each role's id: the id that the records use, or else the model's special piece."""
    vocabulary = tokenizer.vocabulary
    own = {"unk": vocabulary.unk, **{role: vocabulary.role(role) for role in ROLE_SPELLINGS}}
    own |= {"bos": vocabulary.role("bos")}
    roles = {role: i for role, i in own.items() if i is not None and i in vocabulary.special}
    if manifest:
        used = vars(manifest.special_ids)
        names = ["cls", "sep", "eos", "bos", *["mask"] * manifest.recipe.has_masks]
        roles |= {name: used[name] for name in names if used[name] is not None}
        # With no padding piece, records are padded with id 0, which may be text.
        roles |= {"pad": used["pad"]} if used["pad"] in vocabulary.special else {}
    return roles


def _added_tokens(vocabulary: Vocabulary, own: list[Json], roles: Roles) -> list[Json]:
    """Return `own` plus the special pieces, so that a fine-tuning script can use them in text."""
    known = {token["id"] for token in own}
    exact = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    special = [
        {"id": i, "content": vocabulary.pieces[i], **exact, "special": True}
        for i in sorted({*roles.values(), *vocabulary.special} - known)
        if vocabulary.pieces[i]
    ]
    return sorted(own + special, key=lambda token: token["id"])  # the library numbers them in order


def _template(tokenizer: Tokenizer, roles: Roles, manifest: Manifest | None) -> Json:
    """Return the post-processor that adds special tokens to a text or a pair, as in the records."""
    pieces = tokenizer.vocabulary.pieces
    is_framed = manifest.special_ids.cls is not None if manifest else {"cls", "sep"} <= roles.keys()
    bos = manifest.special_ids.bos if manifest else find_start_token(tokenizer, None)
    before, after = (
        ([roles["cls"]], [roles["sep"]]) if is_framed else ([] if bos is None else [bos], [])
    )
    if manifest and objective_class(manifest.recipe).INPUTS_END_WITH_EOS:
        after = [roles["eos"]]
    ids = {pieces[i]: i for i in before + after}
    second = int(_has_segments(manifest))
    return template([pieces[i] for i in before], [pieces[i] for i in after], ids, second)


def _has_segments(manifest: Manifest | None) -> bool:
    """Return whether the records have pairs. Otherwise the model has never seen segment 1."""
    return manifest is not None and manifest.recipe.has_pairs


def _config(tokenizer: Tokenizer, roles: Roles, manifest: Manifest | None) -> Json:
    segments = ["token_type_ids"] * _has_segments(manifest)
    return {
        # A model-specific class would replace the exported normalization with its own.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", *segments, "attention_mask"],
        "clean_up_tokenization_spaces": False,
        **({"model_max_length": manifest.recipe.max_seq_length} if manifest else {}),
        **{f"{role}_token": tokenizer.vocabulary.pieces[i] for role, i in roles.items()},
    }


def _sample(tokenizer: Tokenizer, folder: str, text: Source | None) -> tuple[str, list[str]]:
    """Return a description of the sample, and the lines to check the export on.

    A dataset keeps no text, so without `text` the lines are decoded from ids. Such lines test the
    model, but are already normalized.
    """
    if text:
        batches = sample_batches(text, list_inputs(text), _SAMPLE_BYTES, seed=0)
        if lines := [line for batch, _ in batches for line in batch.sentences()]:
            return "of the input", lines
        raise AlbertPrepError("--input_file holds no text to check the tokenizer on.")
    decode = make_decoder(tokenizer)
    for cache in (folder, storage.join(folder, "cache")):
        if has_file(cache, LEDGER):
            return "decoded from the cache", list(map(decode, _cached_sentences(cache)))
    draw, ids = random.Random(0), range(len(tokenizer.vocabulary))
    return "of random pieces", [decode(draw.choices(ids, k=20)) for _ in range(1000)]


def _cached_sentences(folder: str) -> Iterator[list[int]]:
    """Yield the ids of sentences from evenly spaced positions in a cache."""
    reader = CacheReader(folder, read_ledger(folder))
    size = reader.size(BY_DOCUMENT)
    for number in sorted({size * place // _PLACES for place in range(_PLACES)}):
        run = next(reader.runs(BY_DOCUMENT, number, number + 1))
        documents, first = run.documents, number - run.first_document
        rest = documents.slice(first, min(len(documents), first + -(-size // _PLACES)))
        starts = rest.sentence_offsets[: _LINES_A_PLACE + 1].tolist()
        for start, stop in pairwise(starts):
            yield rest.ids[start : min(stop, start + _LONGEST_LINE)].tolist()


def _check(tokenizer: Tokenizer, model: str, sample: str, lines: list[str]) -> Agreement:
    """Encode the lines with the original tokenizer and the exported `model`, and compare ids."""
    with needs_extra("hf", "Exporting a tokenizer"):
        import tokenizers  # noqa: F401
    spec = TokenizerSpec("huggingface", model.encode(), origin="the export")
    parses = tokenizer.spec.parse_special_tokens
    exported = load_tokenizer(replace(spec, parse_special_tokens=parses))
    lines = [line[:_LONGEST_LINE] for line in lines]
    pairs = zip(lines, tokenizer.encode_texts(lines), exported.encode_texts(lines), strict=True)
    has_rule = isinstance(tokenizer, SentencePieceTokenizer) and bool(tokenizer.rewrites)
    return Agreement(sample, len(lines), [line for line, a, b in pairs if a != b], has_rule)
