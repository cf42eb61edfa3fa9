"""All that is settled before a job starts: its inputs, its tokenizer and its fingerprints."""

import math
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from albert_prep import storage
from albert_prep.cache import fingerprint
from albert_prep.cache.building import no_text
from albert_prep.cache.folder import Wanted
from albert_prep.cache.ledger import read_ledger, source_order
from albert_prep.config import Settings, Source
from albert_prep.corpus.listing import list_inputs
from albert_prep.errors import AlbertPrepError, UsageError
from albert_prep.records.dataset_job import DatasetJob, work_folder
from albert_prep.records.special_ids import resolve_special_ids
from albert_prep.storage import FileInfo
from albert_prep.tokenizer import training_cache
from albert_prep.tokenizer.base import Tokenizer
from albert_prep.tokenizer.choosing import choose_tokenizer
from albert_prep.tokenizer.loading import load_tokenizer
from albert_prep.tokenizer.spec import TokenizerSpec
from albert_prep.tokenizer.training import train_tokenizer

Inputs = dict[Source, list[FileInfo]]


@dataclass(frozen=True)
class Prepared:
    """`training_key` is set if the job made its own tokenizer."""

    inputs: Inputs
    tokenizer: Tokenizer
    training_key: str | None
    cache: Wanted
    dataset: DatasetJob | None


def cache_folder(settings: Settings) -> str:
    """Where the tokens go. Those of --output_file last only as long as its work folder."""
    output = settings.output
    return output.cache_dir or storage.join(output.output_dir or work_folder(output), "cache")


def list_sources(settings: Settings) -> Inputs:
    """Each source's files, in corpus order."""
    sources = sorted(settings.sources, key=lambda source: source_order(source.name))
    inputs = {source: list_inputs(source) for source in sources}
    for source, files in inputs.items():
        if not any(file.size for file in files):
            raise no_text(source.name, {})
    return inputs


def find_tokenizer(
    settings: Settings, inputs: Inputs, note: Callable[[str], None], most_mb: float = math.inf
) -> tuple[TokenizerSpec, str | None]:
    """The tokenizer that the job names or trains, and for a trained one, its key. `most_mb` of text at most."""
    if settings.training is None:
        return choose_tokenizer(settings.tokenizer), None
    plan, output = training_cache.training_plan(settings, settings.training), settings.output
    key = training_cache.training_key(inputs, plan)
    has_cache = output.cache_dir or settings.has_dataset
    folders = filter(None, [cache_folder(settings) if has_cache else None, output.output_dir])
    if (spec := training_cache.find_trained(folders, key)) is None:
        note(f"Training a tokenizer of {settings.training.vocab_size:,} pieces.")
        training = replace(plan.training, sample_mb=min(plan.training.sample_mb, most_mb))
        spec = train_tokenizer(inputs, replace(plan, training=training))
    return spec, key


def prepare(settings: Settings, note: Callable[[str], None]) -> Prepared:
    """Reads what the job depends on, and refuses what cannot work. Writes nothing."""
    inputs, key = list_sources(settings), None
    _check_outputs(settings, inputs)
    if inputs:
        spec, key = find_tokenizer(settings, inputs, note)
        whole = spec.takes_documents(settings.needs_sentences)
        parts = {s.name: fingerprint.of_files(s, files, whole) for s, files in inputs.items()}
        wanted = Wanted(cache_folder(settings), spec, parts)
    else:
        spec, wanted = _as_it_is(settings)
    tokenizer = load_tokenizer(spec)
    dataset = _dataset_job(settings, tokenizer, wanted) if settings.has_dataset else None
    return Prepared(inputs, tokenizer, key, wanted, dataset)


def _as_it_is(settings: Settings) -> tuple[TokenizerSpec, Wanted]:
    """With no input named, the job takes whatever its cache holds."""
    folder = cache_folder(settings)
    ledger = read_ledger(folder)
    if ledger.kind.tokenizer is None:
        raise AlbertPrepError(
            f"The cache in {folder} has no tokenizer, and records need one. Build it again with one."
        )
    spec = TokenizerSpec.load(folder, ledger.kind.tokenizer)
    parts = {source.name: source.fingerprint for source in ledger.sources}
    if settings.needs_sentences and any(map(fingerprint.lacks_sentences, parts.values())):
        raise AlbertPrepError(
            f"The cache in {folder} holds whole documents, and --objective={settings.recipe.objective} "
            "needs sentences. Use --objective=causal, or tokenize again with that --objective."
        )
    return spec, Wanted(folder, spec, parts)


def _dataset_job(settings: Settings, tokenizer: Tokenizer, cache: Wanted) -> DatasetJob:
    recipe, output = settings.recipe, settings.output
    ids = resolve_special_ids(tokenizer, settings.special_tokens, recipe)
    weights = {source.name: source.weight for source in settings.sources}
    roles = {role: getattr(ids, role) for role in ("cls", "sep", "mask", "eos", "bos")}
    pieces = tokenizer.vocabulary.pieces
    fields = cache.fingerprint | asdict(recipe) | {"num_shards": output.num_shards}
    fields |= {f"{role}_token": pieces[i] for role, i in roles.items() if i is not None}
    fields |= {f"{name}.weight": weight for name, weight in weights.items() if weight is not None}
    if output.output_file:
        fields["output_file"] = list(output.output_file)
    return DatasetJob(cache.folder, output, recipe, ids, weights, fields)


def _check_outputs(settings: Settings, inputs: Inputs) -> None:
    output = settings.output
    choice = settings.tokenizer
    named = filter(None, [choice.spm_model_file, choice.vocab_file, choice.tokenizer_file])
    read = {file.path for files in inputs.values() for file in files} | set(named)
    for path in output.output_file:
        if not storage.is_remote(path) and os.path.exists(path):
            if not os.path.isfile(path):
                raise UsageError(
                    f"--output_file={path} is a folder or a device. Name a file, or use --output_dir."
                )
            read |= {
                path for other in read if os.path.exists(other) and os.path.samefile(other, path)
            }
        if path in read:
            raise UsageError(
                f"--output_file={path} is also an input, and would be overwritten. Name another "
                "file, or narrow --input_file."
            )
    for flag, folder in (("output_dir", output.output_dir), ("cache_dir", output.cache_dir)):
        if folder and not storage.is_remote(folder) and os.path.isfile(folder):
            raise UsageError(f"--{flag}={folder} is a file. Name a folder.")
