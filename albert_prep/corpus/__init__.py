"""From files to documents: globs, splits, decoding, formats and sentences."""
