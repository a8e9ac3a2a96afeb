"""Start a job of the workflow and wait for it. The workflow's script calls `run_job`.

Importing PyTorch takes seconds. So on Linux a job is a fork of one server, which has already
imported the stages that were asked for so far. For the same reason this module imports nothing
heavy, unless it has to start the server or to report a failure.
"""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

from pacssl.utils.threads import limit_spinning

_LONGEST_SOCKET_FOLDER = 100  # in bytes; the system limits a socket's path


def run_job(log: str, threads: int, server: tuple[str, int], **job: Any) -> None:
    """Call `pacssl.stages.running.run_stage(**job)` in another process, and exit if that fails.

    `server` is the folder of the fork server's socket, and the id of the process that the server
    ends with.
    """
    limit_spinning()
    folder, owner = server
    request = {"job": job, "log": log, "threads": threads, "environment": dict(os.environ)}
    message = json.dumps(request).encode()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a checkpoint makes any moment a safe one to end
    # The system libraries of macOS do not survive a fork.
    if sys.platform == "linux" and len(os.fsencode(folder)) < _LONGEST_SOCKET_FOLDER:
        status = _run_in_fork(message, Path(folder), owner)
    else:
        status = subprocess.run(_worker_command("run_alone()"), input=message).returncode
    if status < 0:
        from pacssl.utils.progress import record_exit

        sys.exit(record_exit(Path(log), status))
    if status:
        sys.exit(status)


def _worker_command(call: str) -> list[str]:
    # With -P, a user's random.py cannot stand in for Python's.
    return [sys.executable, "-P", "-c", f"import pacssl.jobs.worker as worker; worker.{call}"]


def _run_in_fork(message: bytes, folder: Path, owner: int) -> int:
    """Send the server a request with this process's output streams. Returns the exit status."""
    with _connect(folder, owner) as server:
        socket.send_fds(server, [b"."], [1, 2])
        server.sendall(message + b"\n")
        return int(server.recv(8) or -signal.SIGKILL)  # a job that sends no status was killed


def _connect(folder: Path, owner: int) -> socket.socket:
    """Connect to the server. The first job starts it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    address, connection = str(folder / "socket"), socket.socket(socket.AF_UNIX)
    if connection.connect_ex(address) == 0:
        return connection
    from pacssl.utils.storage import file_lock

    with file_lock(folder / "lock"):
        if connection.connect_ex(address) != 0:  # or another job has just started it
            Path(address).unlink(missing_ok=True)
            with socket.create_server(address, family=socket.AF_UNIX) as listener:
                subprocess.Popen(
                    _worker_command(f"serve({owner})"),
                    stdin=listener.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
                connection.connect(address)
    return connection
