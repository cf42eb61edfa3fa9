"""Beam's local worker processes, started our way.

Beam's own launcher goes through a shell, which a space in the interpreter's path defeats; waits
for ever when a worker is killed; and listens on every interface. This module is the only one that
relies on the insides of Beam's local runner.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import IO, Any
from unittest import mock

import grpc
from apache_beam.portability import python_urns
from apache_beam.runners.portability.fn_api_runner import worker_handlers
from google.protobuf import json_format, text_format

from albert_prep.errors import AlbertPrepError
from albert_prep.pipeline import channel
from albert_prep.pipeline.failures import envelope

# Each process has one core's work, so libraries' own pools would only get in each other's way.
_ONE_THREAD = {"RAYON_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def _loopback_server(*arguments: Any, **options: Any) -> Any:
    server = grpc.server(*arguments, **options)
    listen = server.add_insecure_port
    server.add_insecure_port = lambda _address: listen("127.0.0.1:0")
    return server


class _Workers:
    """The processes of one run."""

    def __init__(self, listener: channel.Listener) -> None:
        self._listener = listener
        self._running: list[subprocess.Popen[bytes]] = []
        self._is_ending = False

    def handler(self, _command: bytes, state: Any, provision: Any, server: Any) -> Any:
        handler = worker_handlers.GrpcWorkerHandler(state, provision, server)
        handler.start_worker = lambda: self._start(handler)
        handler.stop_worker = lambda: None
        close = handler.close
        handler.close = lambda: (self.expect_exits(), close())
        return handler

    def expect_exits(self) -> None:
        self._is_ending = True

    def _start(self, handler: Any) -> None:
        control = text_format.MessageToString(handler.control_api_service_descriptor())
        options = handler.provision_info.provision_info.pipeline_options
        environment = os.environ | _ONE_THREAD
        environment |= {
            "CONTROL_API_SERVICE_DESCRIPTOR": control,
            "PIPELINE_OPTIONS": json_format.MessageToJson(options),
            "WORKER_ID": handler.worker_id,
        }
        log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by the thread that follows the worker)
        process = subprocess.Popen(
            [sys.executable, "-m", "albert_prep.pipeline.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=environment,
        )
        self._running.append(process)
        threading.Thread(target=self._follow, args=(process, log), daemon=True).start()

    def _follow(self, process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
        assert process.stdout is not None
        with process.stdout, log:
            for line in process.stdout:
                if line.endswith(b"\n"):
                    self._listener(*json.loads(line))
            process.wait()
            if not self._is_ending:
                log.seek(0)
                self._listener(channel.FAILED, envelope(_death(process, log.read())))

    def end(self) -> None:
        self.expect_exits()
        for process in self._running:
            process.kill()
        for process in self._running:
            process.wait()
            assert process.stdin is not None
            process.stdin.close()


def _death(process: subprocess.Popen[bytes], log: bytes) -> AlbertPrepError:
    if process.returncode < 0:
        how = f"was killed by {signal.Signals(-process.returncode).name}"
    else:
        last = log.decode(errors="replace").strip().rpartition("\n")[2]
        how = f"exited with status {process.returncode} ({last})"
    return AlbertPrepError(
        f"The worker process {process.pid} {how}. If memory ran out, lower --direct_num_workers. "
        "Run the same command to resume."
    )


@contextmanager
def our_workers(listener: channel.Listener) -> Iterator[None]:
    """While the block runs, Beam listens on loopback only, and its worker processes are ours."""
    workers = _Workers(listener)
    registry = worker_handlers.WorkerHandler._registered_environments
    with (
        mock.patch.dict(registry, {python_urns.SUBPROCESS_SDK: (workers.handler, bytes)}),
        mock.patch.object(worker_handlers, "grpc", SimpleNamespace(server=_loopback_server)),
        mock.patch.dict(os.environ, no_grpc_proxy="localhost,127.0.0.1"),
    ):
        try:
            yield
        finally:
            workers.end()
