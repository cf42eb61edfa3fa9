"""Getting a task's error back to the user, through runners that turn errors into text."""

import base64
import re

from albert_prep.errors import AlbertPrepError

_ENVELOPE = re.compile(r"albert_prep-error<([0-9A-F]*)>")


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with a message about what became of the job."""


def envelope(error: AlbertPrepError) -> str:
    """The message as it reads in a runner's logs, and again in a form that survives any quoting."""
    packed = base64.b16encode(str(error).encode(errors="backslashreplace")).decode()
    return f"{str(error)!a} albert_prep-error<{packed}>"


def explain(failure: BaseException | str) -> AlbertPrepError | None:
    """The error that a task raised, if that is what a runner's failure comes from."""
    if match := _ENVELOPE.search(str(failure)):
        return AlbertPrepError(base64.b16decode(match[1]).decode())
    cause = None if isinstance(failure, str) else failure.__cause__ or failure.__context__
    return explain(cause) if cause else None
