"""The processes that run the jobs which `pacssl.jobs.client` asks for.

The fork server, `serve`, imports each stage once and forks itself for every job. Where a fork is
not possible, each job is a new process that calls `run_alone`.
"""

import gc
import json
import logging
import os
import shutil
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import psutil
from threadpoolctl import threadpool_limits

from pacssl.stages.running import JobOptions, import_stage_function, log, run_stage
from pacssl.store.fingerprints import custom_parts, fingerprint_stage, snapshot_library
from pacssl.store.layout import STAGES, stage_of
from pacssl.utils.errors import InputError
from pacssl.utils.progress import keep_heartbeat
from pacssl.utils.storage import Record
from pacssl.utils.text import print_notice


def run_alone() -> NoReturn:
    """Run the job whose request is on the standard input, and exit with its status."""
    sys.exit(_run_request(json.load(sys.stdin)))


def serve(owner: int) -> None:
    """Fork a job for each client that connects, for as long as the process `owner` lives.

    The standard input is the socket to listen on.
    """
    listener = socket.socket(fileno=0)
    listener.settimeout(0.5)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # each job sends its status to its client
    try:
        snapshot_library()
        while True:
            try:
                _fork_job(listener, listener.accept()[0])
            except TimeoutError:
                if not psutil.pid_exists(owner):
                    return
    finally:
        shutil.rmtree(Path(listener.getsockname()).parent, ignore_errors=True)


def _fork_job(listener: socket.socket, client: socket.socket) -> None:
    with client, client.makefile("rb") as lines:
        streams = socket.recv_fds(client, 1, 2)[1]
        with suppress(ValueError):  # the client was ended before it had sent its request
            request = json.loads(lines.readline())
            job = request["job"]
            custom = bool(custom_parts(job["settings"].get("recipe", {})))
            _preload(stage_of(Path(job["record"])), job["function"], custom)
            if os.fork() == 0:
                listener.close()
                _become_job(request, client, streams)
    for stream in streams:
        os.close(stream)


@cache
def _preload(stage: str, function: str, has_custom_parts: bool) -> None:
    gc.disable()  # imports make many objects and no garbage
    with suppress(Exception):  # the job meets the same error, and reports it
        import_stage_function(function)
        fingerprint_stage(stage, function, {})  # every fork then finds it cached
        if has_custom_parts and STAGES[stage].costly:
            import_module("pacssl.store.sketches")  # it runs a user's code, and imports PyTorch
    gc.freeze()  # a garbage collection in a job would copy every page that it walks
    gc.enable()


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
        status = _run_request(request)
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


def _run_request(request: Record) -> int:
    """Run a job with its log and its heartbeat, and return its exit status."""
    job = request["job"]
    try:
        logging.basicConfig(
            filename=request["log"], format="%(asctime)s %(message)s", encoding="utf-8", force=True
        )
        logging.captureWarnings(True)
        log.setLevel(logging.INFO)
        log.info("Making %s", job["record"])
        with keep_heartbeat(Path(request["log"])):
            run_stage(**job | {"options": JobOptions(**job["options"])})
        log.info("Done")
        return 0
    except (InputError, OSError) as error:
        log.error("%s", error)
        print_notice(f"Cannot make {job['record']}: {error}")
    except Exception:
        log.exception("Failed")
        print_notice(traceback.format_exc())
    return 1
