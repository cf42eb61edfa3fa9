"""Readers that feed a trainer (tf.data, NumPy and PyTorch), and exports of its tokenizer."""
