"""Inspecting, verifying, reporting on and exporting finished data, given paths and flags.

Both the commands and the public functions call this module.
"""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from albert_prep import storage
from albert_prep.audit import html, inspection
from albert_prep.audit.cleaned_text import make_text_report, open_text
from albert_prep.audit.dataset import Dataset, open_dataset
from albert_prep.audit.documents import cache_of, open_cache
from albert_prep.audit.inspection import CacheInspection, Inspection
from albert_prep.audit.report import Report, make_cache_report, make_report
from albert_prep.audit.verify import dataset as checks
from albert_prep.audit.verify.dataset import Verdict
from albert_prep.audit.verify.trainers import Target, parse_model_config
from albert_prep.base.errors import AlbertPrepError, UsageError
from albert_prep.base.observer import Observer
from albert_prep.base.parallel import usable_cores
from albert_prep.cache.export import DatasetExportSettings, ExportIndex, export_cache
from albert_prep.cache.ledger import LEDGER
from albert_prep.cache.reader import CacheReader
from albert_prep.config.flags.command_line import read_text
from albert_prep.config.flags.commands import (
    DEFAULT_COUNT,
    DEFAULT_PAGE,
    DEFAULT_SEED,
    BareFileFlags,
)
from albert_prep.config.settings import EXPORT_FORMATS, Export
from albert_prep.config.tokenizer import TokenizerChoice
from albert_prep.shards.locating import folder_named, has_file, refuse_unfinished
from albert_prep.shards.manifest import MANIFEST, Manifest, phase_folder, read_manifest
from albert_prep.shards.phase_folders import min_document_tokens
from albert_prep.tokenizer.choosing import choose_tokenizer

Values = Mapping[str, Any]


def open_records(paths: Sequence[str], values: Values, observer: Observer) -> Dataset:
    """Open the records at `paths`, with their saved tokenizer or the one that the flags name."""
    if open_text(paths):
        raise UsageError(
            f"{paths[0]} is cleaned text, which has no tokens. See it with `albert-prep report`."
        )
    tokenizer_flags = {
        name: values[name] for name in BareFileFlags.__annotations__ if values.get(name)
    }
    tokenizer = choose_tokenizer(TokenizerChoice(**tokenizer_flags)) if tokenizer_flags else None
    dataset = open_dataset(paths, tokenizer, values.get("phase"))
    if not dataset.manifest and not tokenizer_flags:
        observer.note(
            "Note: with no tokenizer, ids cannot be shown as text or checked against a vocabulary. "
            "Give --spm_model_file, --vocab_file or --tokenizer_file."
        )
    return dataset


def _cache_named(paths: Sequence[str], values: Values, *allowed_flags: str) -> str | None:
    """Return the cache's folder if `paths` names a token cache, or else None.

    For a cache, any flag other than --json and `allowed_flags` is an error.
    """
    is_alone = len(paths) == 1 and not folder_named(paths[0], MANIFEST)
    cache = folder_named(paths[0], LEDGER) if is_alone else None
    if cache and (unused := sorted(values.keys() - {"json", *allowed_flags})):
        raise UsageError(f"{paths[0]} is a token cache, and --{unused[0]} is for records. Drop it.")
    return cache


def inspect(
    paths: Sequence[str], values: Values, observer: Observer
) -> Inspection | CacheInspection:
    """Return selected records of a dataset, or selected documents of a cache."""
    if "record" in values and values.keys() & {"count", "seed"}:
        raise UsageError("--record picks one record. Drop --count and --seed, or drop --record.")
    selection = (
        values.get("record"),
        values.get("count", DEFAULT_COUNT),
        values.get("seed", DEFAULT_SEED),
    )
    if folder := _cache_named(paths, values, "record", "count", "seed"):
        return inspection.inspect_cache(open_cache(folder), *selection)
    dataset = open_records(paths, values, observer)
    cache = cache_of(dataset, values.get("cache_dir"))
    return inspection.inspect(dataset, values.get("split"), *selection, cache)


def verify(paths: Sequence[str], values: Values, observer: Observer) -> tuple[Verdict, str]:
    """Run every check on every byte. Return the verdict and a display name for the data."""
    target, name = _target(values), paths[0]
    cache = _cache_named(paths, values)
    if cache:
        return checks.verify_cache(cache, usable_cores(), observer), name
    dataset = open_records(paths, values, observer)
    return checks.verify(dataset, target, usable_cores(), observer), dataset.name


def _target(values: Values) -> Target | None:
    if not values.keys() & {"trainer", "model_config", "batch_size"}:
        return None
    path = values.get("model_config")
    config = None if path is None else parse_model_config(read_text(path, "model_config"), path)
    return Target(values.get("trainer"), config, values.get("batch_size"))


def report(paths: Sequence[str], values: Values, observer: Observer) -> tuple[Report, str]:
    """Write an HTML report. Return the report, and the page's path as the user gave it."""
    named = values.get("output_file") or DEFAULT_PAGE
    path = storage.absolute(named)
    # In ALBERT's script --output_file names the records, so a user could overwrite a shard
    # out of habit.
    if storage.stat(path) and not path.lower().endswith((".html", ".htm")):
        raise UsageError(
            f"--output_file={named} exists, and the page would replace it. Give a name that ends "
            "in .html."
        )
    # Resolve a symbolic link, so that the page replaces the link's target and not the link.
    path = path if storage.is_remote(path) else os.path.realpath(path)
    seed = values.get("seed", DEFAULT_SEED)
    if text := open_text(paths):
        for name in sorted(values.keys() - {"json", "output_file", "seed"}):
            raise UsageError(f"{paths[0]} is cleaned text, and --{name} is for records. Drop it.")
        result = make_text_report(text, seed)
    elif folder := _cache_named(paths, values, "output_file", "seed"):
        result = make_cache_report(open_cache(folder), seed)
    else:
        dataset = open_records(paths, values, observer)
        cache = cache_of(dataset, values.get("cache_dir"))
        result = make_report(dataset, values.get("split"), seed, cache, values.get("batch_size"))
    storage.write_bytes(path, html.render(result).encode())
    return result, named


def export(path: str, flags: Mapping[str, Any], observer: Observer) -> tuple[ExportIndex, bool]:
    """Write the export. Return its index, and whether it was already up to date."""
    values = dict(flags)
    output, overwrite = values.pop("output_dir", None), values.pop("overwrite", False)
    cache_dir, phase = values.pop("cache_dir", None), values.pop("phase", None)
    if not output:
        raise UsageError("Give --output_dir, the folder to write.")
    if "format" not in values:
        raise UsageError(f"Give --format: one of {', '.join(EXPORT_FORMATS)}.")
    if "random_seed" in values and not values.get("shuffle"):
        raise UsageError("--random_seed is for --shuffle. Give both, or neither.")
    if folder := folder_named(path, MANIFEST):
        manifest = read_manifest(folder := phase_folder(folder, phase))
        if "validation" in manifest.splits:
            values.setdefault("validation_fraction", manifest.recipe.validation_fraction)
        ids = manifest.special_ids
        frame = ids.bos, ids.eos
        if values["format"] == "mds" and ids.cls is not None:
            frame = ids.cls, ids.sep
            values.setdefault("max_seq_length", manifest.recipe.max_seq_length)
        settings, reader = Export(**values), _cache_of_dataset(folder, manifest, cache_dir)
        if manifest.recipe.phase:
            if shortest := min_document_tokens(manifest.recipe):
                raise AlbertPrepError(
                    f"This phase takes only documents of {shortest:,} tokens or more, and an "
                    "export cannot select documents by length. Export another phase, or train "
                    "on the dataset itself."
                )
            observer.note(
                "Note: the export holds every document of the phase's sources once. Give the "
                "trainer the phase's budget and mask rate."
            )
            used = [source.name for source in manifest.sources if source.share]
            reader = CacheReader(reader.folder, reader.ledger.only(used))
        followed = DatasetExportSettings(*frame, _weights(manifest, settings, reader))
    elif phase is not None:
        raise UsageError(f"--phase is for a dataset with phases, and {path} is not one. Drop it.")
    else:
        settings, reader, followed = Export(**values), _standalone_cache(path, cache_dir), None
    return export_cache(reader, output, settings, followed, overwrite, observer)


def _standalone_cache(path: str, cache_dir: str | None) -> CacheReader:
    if not (folder := folder_named(path, LEDGER)):
        refuse_unfinished(storage.absolute(path))
        raise AlbertPrepError(
            f"There is no dataset or token cache in {path}: it has no {MANIFEST} or {LEDGER}. "
            "Give the --output_dir of `run`, or the --cache_dir of `tokenize`."
        )
    if cache_dir:
        raise UsageError(f"--cache_dir is for a dataset, and {path} is a token cache. Drop it.")
    return open_cache(folder)


def _cache_of_dataset(folder: str, manifest: Manifest, cache_dir: str | None) -> CacheReader:
    named = cache_dir or (folder if has_file(folder, LEDGER) else None)
    if reader := cache_of(Dataset([folder], {}, None, folder, manifest), named):
        return reader
    raise AlbertPrepError(
        f"An export needs the token cache that the dataset in {folder} was made from, and that is "
        "elsewhere, damaged or rebuilt. Give its folder as --cache_dir, or run the command that "
        "made the dataset again."
    )


def _weights(manifest: Manifest, settings: Export, reader: CacheReader) -> dict[str, float]:
    """Return each source's share if the export is a blend. Reject a format with no blends."""
    shares = {source.name: source.share for source in manifest.sources}
    is_resampled = any(source.repeats != 1 for source in manifest.sources)
    if manifest.recipe.phase:  # its budget sets `repeats`, and it may leave sources out
        shares = {name: share for name, share in shares.items() if share}
        is_resampled = len(shares) > 1
    if settings.format in ("megatron", "mds"):
        has_weights = any(manifest.fingerprint.get(f"{name}.weight") for name in shares)
        has_weights |= manifest.recipe.smoothing_exponent is not None
        return shares if len(shares) > 1 and (has_weights or is_resampled) else {}
    if is_resampled:
        pieces = manifest.fingerprint
        flags = {
            "format": settings.format,
            "validation_fraction": settings.validation_fraction,
            "bos_token": settings.bos_token or pieces.get("bos_token"),
            "eos_token": settings.eos_token or pieces.get("eos_token"),
        }
        command = [reader.folder, *(f"--{name}={value}" for name, value in flags.items() if value)]
        raise AlbertPrepError(
            f"The dataset mixes its sources by weight, and --format={settings.format} holds each "
            "document once, with no weights. Use --format=megatron or mds, which write a blend, or "
            "train on the dataset itself. To export every source once, without the weights, "
            f"run:\n  albert-prep export {shlex.join(command)} --output_dir=FOLDER"
        )
    return {}
