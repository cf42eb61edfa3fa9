"""The interface through which a job reports to its caller."""

from collections.abc import Iterable

from albert_prep.base.findings import Finding

_COMPILING_ONCE = (
    "Compiling the kernels that no earlier job has needed. This takes some seconds, and they are "
    "kept for later jobs."
)
_COMPILING_ALWAYS = (
    "Compiling the kernels, as every job will until NUMBA_CACHE_DIR names a writable folder."
)


class Observer:
    """A receiver of a job's notes, findings and progress. This base class ignores them all.

    Its methods may be called from any thread.
    """

    def note(self, text: str) -> None:
        """Receive a one-line message for the user."""

    def warn(self, findings: Iterable[Finding], *, from_sample: bool = False) -> None:
        """Receive the findings that are known before the main work starts."""

    def progress(self, stage: str, done: float, text_bytes: float) -> None:
        """Receive the fraction `done` of a stage that processes `text_bytes` in all."""

    def on_compile(self, is_kept: bool) -> None:
        """Receive notice that a kernel is compiling. `is_kept` says whether it will be cached."""


class VisibleObserver(Observer):
    """An observer whose notes a person reads. It explains the wait for the compiler, once."""

    _has_told_of_compiling = False

    def on_compile(self, is_kept: bool) -> None:
        if not self._has_told_of_compiling:
            self._has_told_of_compiling = True
            self.note(_COMPILING_ONCE if is_kept else _COMPILING_ALWAYS)


SILENT = Observer()
