"""Fast, exact pretraining data for ALBERT, BERT and GPT-style models.

The names in `__all__` and the commands are the public API. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from albert_prep.base.errors import AlbertPrepError, AlbertPrepWarning

if TYPE_CHECKING:
    from albert_prep.api.functions import (
        clean,
        export,
        plan,
        prepare,
        report,
        train_tokenizer,
        verify,
    )
    from albert_prep.api.token_cache import TokenCache
    from albert_prep.loading.numpy_reader import load_numpy
    from albert_prep.loading.tf.estimator import make_input_fn
    from albert_prep.loading.tf.reader import load_dataset
    from albert_prep.loading.torch_dataset import TorchDataset
    from albert_prep.loading.trainer import ResumingTrainer
    from albert_prep.pipeline.write_dataset import WriteDataset

__version__ = "0.3.1"
__all__ = [
    "AlbertPrepError",
    "AlbertPrepWarning",
    "ResumingTrainer",
    "TokenCache",
    "TorchDataset",
    "WriteDataset",
    "clean",
    "export",
    "load_dataset",
    "load_numpy",
    "make_input_fn",
    "plan",
    "prepare",
    "report",
    "train_tokenizer",
    "verify",
]

# The module that defines each public name. It is imported on first use, so that
# `import albert_prep` loads neither Numba nor TensorFlow.
_HOMES = {
    "TokenCache": "api.token_cache",
    "WriteDataset": "pipeline.write_dataset",
    "TorchDataset": "loading.torch_dataset",
    "ResumingTrainer": "loading.trainer",
    "load_dataset": "loading.tf.reader",
    "load_numpy": "loading.numpy_reader",
    "make_input_fn": "loading.tf.estimator",
    **dict.fromkeys(
        ["clean", "export", "plan", "prepare", "report", "train_tokenizer", "verify"],
        "api.functions",
    ),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'albert_prep' has no attribute {name!r}")
    return getattr(import_module(f"albert_prep.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
