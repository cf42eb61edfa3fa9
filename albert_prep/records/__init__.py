"""From cached tokens to TFRecord shards: pairs, masks, encoding and the manifest."""
