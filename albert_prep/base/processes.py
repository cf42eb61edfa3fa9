"""A pool of worker processes, for work that holds the GIL.

Each worker is a new interpreter, connected by a socket pair. The pools of `multiprocessing` either
fork, which is unsafe if the caller has threads, or run the caller's script again. Those pools and
loky's also leave a resource tracker running, and their workers outlive a killed parent.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, Self, TypeVar, cast

import cloudpickle

from albert_prep.base.errors import TransientError, UsageError, unwrap_error, wrapping_errors

Result = TypeVar("Result")
Send = Callable[[Any], None]  # sends an event, such as progress, from a worker to the caller

# Each worker is meant to use one core, so the libraries' own thread pools would only compete.
_ONE_THREAD = {"RAYON_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
# The first byte of a request. A warm-up gets no reply.
_CALL, _WARM_UP = b"c", b"w"
# The kinds of message that a worker sends.
_EVENT, _RESULT, _TRACEBACK = range(3)


class ProcessPool:
    """A pool that runs functions in worker processes, one for each concurrently calling thread.

    Leaving the `with` block kills the workers. Workers inherit the file descriptors in
    `shared_files`.
    """

    def __init__(self, shared_files: Sequence[int] = ()) -> None:
        self._shared_files = shared_files
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        self._lock, self._closers, self._is_closed = threading.Lock(), ExitStack(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_closed = True
            self._closers.close()

    def start(self, workers: int, warm_up: Callable[[Send], None]) -> None:
        """Start workers before they are needed, without waiting. Each first calls `warm_up`.

        Its errors are dropped, because a call that needs the same things will raise them again.
        """
        request = _pickle(warm_up)
        for _ in range(workers):
            worker = self._start()
            worker.send(_WARM_UP + request)
            self._idle.put(worker)

    def call(self, function: Callable[[Send], Result], on_event: Send = lambda _: None) -> Result:
        """Run `function(send)` in a worker and return its result. `on_event` gets what it sends."""
        request = _pickle(function)
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            worker = self._start()
        worker.send(_CALL + request)
        kind, value = worker.receive()
        while kind == _EVENT:
            on_event(value)
            kind, value = worker.receive()
        self._idle.put(worker)
        if kind == _TRACEBACK:
            raise unwrap_error(value) or RuntimeError(f"In a worker process:\n{value}")
        return cast(Result, value)

    def _start(self) -> "_Worker":
        with self._lock:
            if self._is_closed:
                raise InterruptedError
            worker = _Worker(self._shared_files)
            self._closers.callback(worker.kill)
            return worker


class _Worker:
    """The parent's handle on one worker process."""

    def __init__(self, shared_files: Sequence[int]) -> None:
        self._connection, worker_end = Pipe()
        self._in_use = threading.Lock()
        # With -P, modules in the working folder cannot shadow those that the parent imports.
        command = [sys.executable, "-P", "-m", __name__, str(worker_end.fileno())]
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        environment = {**os.environ, **_ONE_THREAD, "PYTHONPATH": path}
        files = (worker_end.fileno(), *shared_files)
        # Workers inherit this mask and so ignore Ctrl-C. The parent handles it and kills them.
        original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, env=environment, pass_fds=files
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, original_mask)
            worker_end.close()

    def send(self, request: bytes) -> None:
        """Send a request. If the worker has exited, `receive` reports that."""
        with self._in_use, suppress(OSError):
            self._connection.send_bytes(request)

    def receive(self) -> tuple[int, Any]:
        """Return the worker's next message."""
        try:
            with self._in_use:
                kind, value = self._connection.recv()
        except (EOFError, OSError):
            raise self._exit_error() from None
        return kind, value

    def kill(self) -> None:
        """End the process and wait for it."""
        with self._process:  # leaving the block closes its pipe and waits
            self._process.kill()
        if self._in_use.acquire(timeout=1):  # otherwise a child of the worker holds the other end
            self._connection.close()
            self._in_use.release()

    def _exit_error(self) -> TransientError:
        if (status := self._process.wait()) < 0:
            names = {-number.value: number.name for number in signal.Signals}
            how = f"was killed by {names.get(status, 'a signal')}"
        else:
            how = f"exited with status {status}"
        return TransientError(
            f"The worker process {self._process.pid} {how}. If memory ran out, lower "
            "--direct_num_workers. Run the same command to resume."
        )


def _pickle(function: object) -> bytes:
    """Pickle a request. Lambdas and functions from a script or notebook are pickled by value."""
    try:
        return bytes(cloudpickle.dumps(function))
    except Exception as error:
        raise UsageError(
            f"A function that you gave cannot be sent to worker processes: {error}. Put it in a "
            "module of its own, or add --direct_running_mode=in_memory to use threads."
        ) from error


def _exit_with_parent(standard_input: int) -> None:
    os.read(standard_input, 1)  # the parent never writes, so this returns when it exits
    os._exit(1)


def _serve(connection: Connection) -> None:
    """Run the parent's requests, one at a time. This is a worker's main loop."""
    threading.Thread(target=_exit_with_parent, args=(os.dup(0),), daemon=True).start()
    sending = threading.Lock()

    def send(kind: int, value: Any) -> None:
        with sending:
            connection.send((kind, value))

    while True:
        request = connection.recv_bytes()
        reply = send if request.startswith(_CALL) else lambda *_: None
        try:
            with wrapping_errors():
                result = pickle.loads(request[1:])(lambda event: send(_EVENT, event))
            sys.stdout.flush()  # a user's function may have printed, and a kill would not flush
            reply(_RESULT, result)
        except BaseException:
            reply(_TRACEBACK, traceback.format_exc())


if __name__ == "__main__":
    try:
        _serve(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):  # the parent has exited
        os._exit(1)
