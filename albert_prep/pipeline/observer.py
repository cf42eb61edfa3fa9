"""How a job tells its caller what is going on."""

from albert_prep.audit.findings import Finding
from albert_prep.audit.preflight.plan import Plan


class Observer:
    """Ignores everything. Each kind of caller subclasses it; calls may come from any thread."""

    def note(self, text: str) -> None:
        """A line for the user."""

    def warn(self, finding: Finding) -> None:
        """Something that should worry the user, and is known before the work."""

    def on_plan(self, plan: Plan) -> None:
        """What a quick sample says that the job will make."""

    def progress(self, stage: str, done: float, text_bytes: float) -> None:
        """The fraction `done` of a stage that goes over `text_bytes` of input in all."""

    def on_compile(self, is_kept: bool) -> None:
        """A kernel is being compiled. Unless no folder is writable, it `is_kept` for later jobs."""
