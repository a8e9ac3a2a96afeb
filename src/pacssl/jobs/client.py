"""What the workflow's scripts call.

Importing PyTorch takes seconds. So on Linux a job is a fork of one server, which has imported
the stages that were asked for so far. So that later jobs start at once, this module imports
only Python's own modules until it has to start the server.
"""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

_PYTHON = [sys.executable, "-P", "-m"]  # a user's random.py must not stand in for Python's
_LONGEST_ADDRESS = 100


def run_job(snakemake: Any, module: str, inputs: dict[str, Any], settings: dict[str, Any]) -> None:
    """Run `pacssl.stages.MODULE` for a script's `snakemake`, and exit if it fails."""
    options = dict(snakemake.params.options)
    folder, owner = options.pop("server")
    log = str(snakemake.log[0])
    job = {"module": module, "outputs": list(snakemake.output), "inputs": inputs}
    job |= {"settings": settings, "options": options}
    request = {
        "job": job,
        "log": log,
        "threads": snakemake.threads,
        "environment": dict(os.environ),
    }
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a checkpoint makes any moment a safe one to end
    # macOS's system libraries do not survive a fork.
    if sys.platform == "linux" and len(os.fsencode(folder)) < _LONGEST_ADDRESS:
        status = _forked(json.dumps(request).encode(), Path(folder), owner)
    else:
        command = [*_PYTHON, "pacssl.jobs.worker"]
        status = subprocess.run(command, input=json.dumps(request).encode()).returncode
    if status < 0:
        from pacssl.utils.progress import record_exit

        sys.exit(record_exit(Path(log), status))
    if status:
        sys.exit(status)


def _forked(request: bytes, folder: Path, owner: int) -> int:
    with _connected(folder, owner) as server:
        socket.send_fds(server, [b"."], [1, 2])
        server.sendall(request + b"\n")
        # A job that ends without a word was killed.
        return int(server.recv(8) or -signal.SIGKILL)


def _connected(folder: Path, owner: int) -> socket.socket:
    """The first job starts the server, which lives as long as the process `owner`."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    address, connection = str(folder / "socket"), socket.socket(socket.AF_UNIX)
    if not connection.connect_ex(address):
        return connection
    from pacssl.utils.storage import file_lock

    with file_lock(folder / "lock"):
        if connection.connect_ex(address):
            Path(address).unlink(missing_ok=True)
            with socket.create_server(address, family=socket.AF_UNIX) as listener:
                subprocess.Popen(
                    [*_PYTHON, "pacssl.jobs.server"],
                    env=os.environ | {"PACSSL_SERVER_OF": str(owner)},
                    stdin=listener.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
                connection.connect(address)
    return connection
