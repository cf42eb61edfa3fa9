"""A local worker process: Beam's own harness, tied to the life of its driver."""

import json
import os
import signal
import sys
import threading

from albert_prep.pipeline import channel, quick_import


def _exit_with_driver() -> None:
    os.read(0, 1)  # the driver never writes, so this returns when it is gone
    os._exit(1)


def main() -> None:
    """Serves the driver named in the environment. Standard output carries the channel."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver hears Ctrl-C, and ends us
    threading.Thread(target=_exit_with_driver, daemon=True).start()
    reports = os.dup(1)
    os.dup2(2, 1)

    def send(event: str, value: float | str) -> None:
        os.write(reports, json.dumps([event, value]).encode() + b"\n")

    channel.connect(send)
    quick_import.allow()
    quick_import.import_beam()
    from apache_beam.runners.worker import sdk_worker_main

    sdk_worker_main.main(sys.argv)


if __name__ == "__main__":
    main()
