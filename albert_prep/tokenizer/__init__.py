"""From text to ids: normalization, models, the word cache and training."""
