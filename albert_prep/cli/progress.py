"""A job's progress on standard error: a bar on a terminal, and plain lines anywhere else."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from albert_prep.base.findings import Finding, one_of_each_kind
from albert_prep.base.formatting import printable, size_in_words, time_in_words
from albert_prep.base.observer import VisibleObserver
from albert_prep.cli.console import tell
from albert_prep.pipeline.runners import compiling

# The first line is delayed so that the time to load kernels does not dominate its rate.
_SECONDS_TO_FIRST_LINE, _SECONDS_BETWEEN_LINES = 3.0, 10.0
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {rate_fmt}, {remaining} left"

# tqdm's default multiprocessing lock would cause a leak warning when a run is interrupted.
tqdm.set_lock(threading.RLock())


class Display(VisibleObserver):
    """An observer that shows the progress of one stage at a time.

    Rates are in bytes of input, counted once for each pass. Work that is already done at a stage's
    first report comes from earlier runs, and is excluded from the rate.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._stage, self._size, self._head_start = "", 0.0, 0.0
        self._bar: tqdm | None = None
        self._started = self._last_line = self._last_event = 0.0
        self.shown: set[str] = set()  # the codes of the findings that it has printed

    def note(self, text: str) -> None:
        with self._lock:
            if self._bar is None:
                tell(text)
            else:
                self._bar.write(printable(text), file=sys.stderr)

    def warn(self, findings: Iterable[Finding], *, from_sample: bool = False) -> None:
        for finding in one_of_each_kind(findings):
            self.note(f"Warning{', from a sample' if from_sample else ''}: {finding}")
            self.shown.add(finding.code)

    def progress(self, stage: str, done: float, text_bytes: float) -> None:
        with self._lock:
            now, done = time.monotonic(), min(done, 1.0)
            if stage != self._stage:
                self._begin(stage, text_bytes, done, now)
            self._last_event = now
            if self._bar is not None:
                self._bar.update(int(done * text_bytes) - self._bar.n)
            elif now - self._last_line > _SECONDS_BETWEEN_LINES and self._head_start < done < 1:
                left = time_in_words((now - self._started) * (1 - done) / (done - self._head_start))
                tell(f"{stage}: {done:.0%}, {self._rate(done)}, {left} left")
                self._last_line = now

    def close(self, *, is_done: bool) -> None:
        """Finish the current stage's progress bar or progress lines."""
        with self._lock:
            if self._bar is not None:
                self._bar.update(self._bar.total - self._bar.n if is_done else 0)
                self._bar.close()
            elif self._stage and is_done:
                seconds = self._last_event - self._started
                rate = f", {self._rate(1)}" if seconds > 0.2 else ""
                tell(f"{self._stage}: 100%{rate}, in {time_in_words(seconds)}")
            self._stage, self._bar = "", None

    def _begin(self, stage: str, size: float, done: float, started: float) -> None:
        self.close(is_done=True)
        self._stage, self._size, self._head_start, self._started = stage, size, done, started
        self._last_line = started - _SECONDS_BETWEEN_LINES + _SECONDS_TO_FIRST_LINE
        if sys.stderr.isatty():
            self._bar = tqdm(
                desc=stage,
                total=int(size),
                initial=int(done * size),
                unit="B",
                unit_scale=True,
                bar_format=_BAR,
                smoothing=0.05,
            )

    def _rate(self, done: float) -> str:
        seconds = max(self._last_event - self._started, 1e-3)
        return f"{size_in_words((done - self._head_start) * self._size / seconds)}/s"


@contextmanager
def showing() -> Iterator[Display]:
    """Yield a `Display`, and close it when the block ends."""
    display, is_done = Display(), False
    try:
        with compiling.reporting_compiles(display.on_compile):
            yield display
        is_done = True
    finally:
        display.close(is_done=is_done)
