"""`ResumingTrainer`: a `transformers.Trainer` that resumes without reading earlier batches."""

import json
import math
from pathlib import Path
from typing import Any

from albert_prep.base.errors import UsageError, needs_extra
from albert_prep.loading.torch_dataset import TorchDataset

try:
    from transformers import Trainer
    from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint
except ModuleNotFoundError:  # `from albert_prep import *` must work without the extra

    class Trainer:  # type: ignore[no-redef]
        def __init__(self, *_: Any, **__: Any) -> None:
            with needs_extra("trainers", "ResumingTrainer"):
                import transformers  # noqa: F401


_DATASET_FILE = "albert_prep_dataset.json"


class ResumingTrainer(Trainer):  # type: ignore[misc]
    """A `Trainer` that moves a `TorchDataset` straight to the batch after a checkpoint.

    `Trainer` reaches the same batch by reading the epoch's earlier batches and discarding them.
    This class also refuses a checkpoint that it saved while training on other data.
    """

    def save_model(self, output_dir: str | None = None, *arguments: Any, **options: Any) -> None:
        """Save the model as `Trainer` does. A checkpoint also records the dataset's identity."""
        super().save_model(output_dir, *arguments, **options)
        folder, dataset = Path(output_dir or ""), self.train_dataset
        is_checkpoint = folder.name.startswith(f"{PREFIX_CHECKPOINT_DIR}-")
        if is_checkpoint and self.args.should_save and isinstance(dataset, TorchDataset):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _DATASET_FILE).write_text(json.dumps(dataset.identity))

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **options: Any) -> Any:
        """Train as `Trainer` does, after checking that a checkpoint is from the same data."""
        folder, dataset = resume_from_checkpoint, self.train_dataset
        if folder is True:
            folder = get_last_checkpoint(self.args.output_dir)
        if folder and isinstance(dataset, TorchDataset) and not self.args.ignore_data_skip:
            path = Path(folder, _DATASET_FILE)
            if path.exists() and json.loads(path.read_text()) != dataset.identity:
                raise UsageError(
                    f"{folder} was saved while training on another dataset or seed, so resuming "
                    "would repeat some records and skip others. Use the same data and seed. To "
                    "continue on this data from an epoch's start, give ignore_data_skip=True in "
                    "TrainingArguments."
                )
        return super().train(resume_from_checkpoint, *arguments, **options)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """Return a loader whose next epoch starts after `num_batches`."""
        # With a model that is spread over ranks, Accelerate's settings decide a step's records.
        if not isinstance(self.train_dataset, TorchDataset) or self.accelerator.parallelism_config:
            return super().get_resumed_dataloader(dataloader, num_batches)
        steps_per_epoch = math.ceil(len(dataloader) / self.args.gradient_accumulation_steps)
        ranks = 1 if self.accelerator.split_batches else self.accelerator.num_processes
        records = num_batches * self.state.train_batch_size * ranks
        self.train_dataset.resume(self.state.global_step // steps_per_epoch, records)
        return dataloader
