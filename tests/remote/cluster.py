"""A Dask scheduler and its workers as separate processes on loopback."""

import json
import os
import subprocess
import sys
import time


def wait_for(condition, what, seconds=120):
    """Polls until `condition()` is true, and returns it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


class Cluster:
    """Ends its processes with its block. Their output goes to `folder`/log."""

    def __init__(self, folder, python=sys.executable, **variables):
        self.folder, self._python, self._variables, self._processes = folder, python, variables, []
        folder.mkdir(exist_ok=True)
        self._file = folder / "scheduler.json"

    def __enter__(self):
        self._start("scheduler", "--port=0", "--no-jupyter")
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def _start(self, role, *flags, **variables):
        command = [self._python, "-m", f"distributed.cli.dask_{role}", *flags]
        command += ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        command += [f"--scheduler-file={self._file}"]
        variables = {**os.environ, "TMPDIR": str(self.folder), **self._variables, **variables}
        with open(self.folder / "log", "ab") as log:
            process = subprocess.Popen(
                command, cwd=self.folder, env=variables, stdout=log, stderr=log
            )
        self._processes.append(process)
        return process

    def add_worker(self, **variables):
        """Starts a worker of one thread that nothing restarts, and returns its process."""
        return self._start("worker", "--nthreads=1", "--no-nanny", "--memory-limit=0", **variables)

    @property
    def address(self):
        def read():
            try:
                return json.loads(self._file.read_text())["address"]
            except (OSError, ValueError):
                return None

        return wait_for(read, "the scheduler")

    def wait_for_workers(self, count):
        wait_for(
            lambda: (self.folder / "log").read_text().count("Registered to:") >= count, "workers"
        )
