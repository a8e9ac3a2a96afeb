"""The process that jobs are forked from. Its standard input is the socket that it listens on."""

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

from pacssl.jobs.worker import work
from pacssl.store.code import stage_code
from pacssl.store.layout import FUNCTIONS
from pacssl.utils.storage import Record


def serve(listener: socket.socket, owner: int) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # each job reports to its script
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
            with suppress(ValueError):  # its script was ended meanwhile
                request = json.loads(lines.readline())
                _import(request["job"]["module"])
                if not os.fork():
                    listener.close()
                    _as_job(request, connection, streams)
        for stream in streams:
            os.close(stream)


@cache
def _import(module: str) -> None:
    with suppress(Exception):  # the job meets it again, and can tell
        import_module(f"pacssl.stages.{FUNCTIONS[module][0]}")
        stage_code(module, {})  # cached, so a record names the code that ran, not a later edit
        if module in ("prior", "posterior", "probe"):
            import_module("torch._dynamo")  # as each optimiser would
    gc.freeze()  # a collection in a job would copy every page that it walks


def _as_job(request: Record, script: socket.socket, streams: list[int]) -> NoReturn:
    status = 1
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        for number, stream in enumerate([os.open(os.devnull, os.O_RDONLY), *streams]):
            os.dup2(stream, number)
        os.environ.update(request["environment"])
        threadpool_limits(request["threads"])  # of libraries that have read the environment
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(request["threads"])
        threading.Thread(target=_end_with, args=[script], daemon=True).start()
        status = work(request)
        sys.stdout.flush()
    finally:
        with suppress(OSError):
            script.sendall(str(status).encode())
        os._exit(status)


def _end_with(script: socket.socket) -> None:
    with suppress(OSError):
        script.recv(1)
    os._exit(1)


if __name__ == "__main__":
    given = socket.socket(fileno=0)
    try:
        serve(given, int(os.environ["PACSSL_SERVER_OF"]))
    finally:
        shutil.rmtree(Path(given.getsockname()).parent, ignore_errors=True)
