"""Exporting a token cache, from a path and flags. The command and the function call this."""

import functools
from collections.abc import Mapping
from typing import Any

from albert_prep.base.errors import UsageError
from albert_prep.cache.export.exporting import export_cache
from albert_prep.cache.export.folder import ExportIndex
from albert_prep.config.export import EXPORT_FORMATS, Export
from albert_prep.pipeline.observer import Observer


def export(path: str, flags: Mapping[str, Any], observer: Observer) -> tuple[ExportIndex, bool]:
    """The finished export's index, and whether it was there already."""
    values = dict(flags)
    folder, overwrite = values.pop("output_dir", None), values.pop("overwrite", False)
    if not folder:
        raise UsageError("Give --output_dir, the folder to write.")
    if "format" not in values:
        raise UsageError(f"Give --format: one of {', '.join(EXPORT_FORMATS)}.")
    if "random_seed" in values and not values.get("shuffle"):
        raise UsageError("--random_seed is for --shuffle. Give both, or neither.")
    progress = functools.partial(observer.progress, "Exporting")
    return export_cache(path, folder, Export(**values), overwrite, progress, observer.note)
