"""Flags in, words out: the only code that prints or exits."""
