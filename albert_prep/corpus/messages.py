"""A file's text, made safe to show on a terminal."""

from collections.abc import Iterable

_SHOWN = 60
_NAMES_SHOWN = 12


def escaped(text: str) -> str:
    """The text with its control characters spelled out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def excerpt(text: str | bytes, around: int = 0) -> str:
    """A short, quoted piece of the text."""
    start = max(0, around - _SHOWN // 2)
    piece, more = text[start : start + _SHOWN], len(text) > start + _SHOWN
    if isinstance(piece, bytes):
        piece = piece.decode(errors="backslashreplace")
    return f"'{'...' * bool(start)}{escaped(piece)}{'...' * more}'"


def listed(names: Iterable[str]) -> str:
    """The first few of some fields' names."""
    shown = [excerpt(name) for name in names]
    return ", ".join(shown[:_NAMES_SHOWN]) + ", ..." * (len(shown) > _NAMES_SHOWN) or "none"
