"""The fork server: a process that imports each stage once, and forks itself for every job.

`pacssl.jobs.client` starts it, with the socket to listen on as its standard input.
"""

import gc
import json
import os
import shutil
import signal
import socket
import sys
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import psutil
from threadpoolctl import threadpool_limits

from pacssl.jobs.worker import run_request
from pacssl.stages.running import import_stage_function
from pacssl.store.fingerprints import fingerprint_stage
from pacssl.store.layout import FUNCTIONS, stage_of
from pacssl.utils.storage import Record

_USE_AN_OPTIMISER = [FUNCTIONS[rule] for rule in ("prior", "posterior", "probe")]


def serve(listener: socket.socket, owner: int) -> None:
    """Fork a job for each client that connects, for as long as the process `owner` lives."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # each job sends its status to its client
    listener.settimeout(0.5)
    while True:
        try:
            connection = listener.accept()[0]
        except TimeoutError:
            if psutil.pid_exists(owner):
                continue
            return
        with connection, connection.makefile("rb") as lines:
            streams = socket.recv_fds(connection, 1, 2)[1]
            with suppress(ValueError):  # the client was ended before it had sent its request
                request = json.loads(lines.readline())
                job = request["job"]
                _preload(stage_of(Path(job["record"])), job["function"])
                if os.fork() == 0:
                    listener.close()
                    _become_job(request, connection, streams)
        for stream in streams:
            os.close(stream)


@cache
def _preload(stage: str, function: str) -> None:
    with suppress(Exception):  # the job meets the same error, and reports it
        import_stage_function(function)
        # This is cached, so that a record names the code that ran, and not a later edit.
        fingerprint_stage(stage, function, {})
        if function in _USE_AN_OPTIMISER:
            import_module("torch._dynamo")  # every optimiser imports it, which is slow
    gc.freeze()  # a garbage collection in a job would copy every page that it walks


def _become_job(request: Record, client: socket.socket, streams: list[int]) -> NoReturn:
    """In the forked process: take on the client's streams and environment, run the job, exit."""
    status = 1
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        for number, stream in enumerate([os.open(os.devnull, os.O_RDONLY), *streams]):
            os.dup2(stream, number)
        os.environ.update(request["environment"])
        # The libraries have already read the server's environment, so tell them directly.
        threadpool_limits(request["threads"])
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(request["threads"])
        threading.Thread(target=_end_with, args=[client], daemon=True).start()
        status = run_request(request)
        sys.stdout.flush()
    finally:
        with suppress(OSError):
            client.sendall(str(status).encode())
        os._exit(status)


def _end_with(client: socket.socket) -> None:
    """End the job when its client ends, as when Snakemake cancels it."""
    with suppress(OSError):
        client.recv(1)
    os._exit(1)


if __name__ == "__main__":
    inherited = socket.socket(fileno=0)
    try:
        serve(inherited, int(os.environ["PACSSL_SERVER_OF"]))
    finally:
        shutil.rmtree(Path(inherited.getsockname()).parent, ignore_errors=True)
