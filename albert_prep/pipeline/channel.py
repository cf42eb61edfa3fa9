"""From tasks to a driver on the same machine. Beam passes nothing on until a stage has ended."""

from collections.abc import Callable

TOKENIZED, WRITTEN, FAILED = "tokenized", "written", "failed"

Listener = Callable[[str, float | str], None]

_listener: Listener | None = None


def connect(listener: Listener | None) -> None:
    """Sets who hears this process's tasks. It may raise, to stop the task that reports."""
    global _listener
    _listener = listener


def report(event: str, value: float | str) -> None:
    """TOKENIZED comes with bytes of input, WRITTEN with a fraction, and FAILED with the error."""
    if _listener:
        _listener(event, value)
