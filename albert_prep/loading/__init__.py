"""Readers that feed a trainer: tf.data and NumPy."""
