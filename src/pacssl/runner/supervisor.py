"""Run Snakemake in a child process that ends, with all its jobs, whenever its parent does.

The parent calls `run_snakemake`, and the child runs this module as its main program. The child
watches a pipe from the parent, which closes even if the parent is killed.
"""

import atexit
import gc
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Self

import psutil

from pacssl.utils.storage import Record, write_text

REPORT_VARIABLE = "PACSSL_CHILD_REPORT"
"""The environment variable that names the temporary file for the child's report."""

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class ChildReport:
    """What the child tells `pacssl run`, which therefore need not plan the study itself."""

    dry_run: bool = False
    folder: str = ""
    """The study's folder, relative to the folder in which Snakemake runs."""
    config: Record = field(default_factory=dict)
    """For a dry run, the config with all of Snakemake's overrides applied."""
    notices: list[str] = field(default_factory=list)
    """Messages about what has changed since the stored results were made."""
    scheduled_logs: list[str] | None = None
    """The logs of the jobs to run. It stays None after an error, or with an option like --dag."""
    input_error: str = ""
    """What is wrong with the config or the data."""
    locked: bool = False
    """Whether Snakemake stopped because its folder is locked."""

    @property
    def has_schedule(self) -> bool:
        """Whether Snakemake has come as far as choosing the jobs to run."""
        return self.scheduled_logs is not None

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the report, or return an empty one if the child has not written any."""
        return cls(**json.loads(path.read_bytes())) if path.exists() else cls()

    def write(self, path: Path) -> None:
        """Write the report atomically, since the parent reads it while the child runs."""
        write_text(path, json.dumps(vars(self), default=str))


def run_snakemake(
    arguments: list[str],
    environment: dict[str, str],
    stdout: IO[bytes],
    stderr: IO[bytes],
    each_second: Callable[[], object],
) -> int:
    """Run Snakemake to its end. Return its exit status, or 128 + the signal that stopped it."""
    command = [sys.executable, "-P", "-m", __name__, *arguments]
    handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        assert child.stdin
        child.stdin.close()

    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr
    ) as child:
        try:
            for number, handler in handlers.items():
                under_nohup = number == signal.SIGHUP and handler == signal.SIG_IGN
                if not under_nohup:
                    signal.signal(number, stop)
            while (status := child.poll()) is None:
                if not received:
                    each_second()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(timeout=1)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    if received:
        return 128 + received[0]
    return status if status >= 0 else 128 - status


def _stop_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent closes the pipe, or dies
    jobs = psutil.Process().children(recursive=True)
    # On SIGTERM Snakemake would wait for its jobs. On SIGINT it also cancels those on a cluster.
    os.kill(os.getpid(), signal.SIGINT)
    for job in jobs:
        with suppress(psutil.Error):
            job.terminate()


def _interrupt_once(*_: object) -> None:
    """Ignore the second Ctrl-C: one arrives from the terminal, and one through the parent."""
    signal.signal(signal.SIGINT, lambda *_: None)
    raise KeyboardInterrupt


if __name__ == "__main__":
    gc.set_threshold(1_000_000)  # imports make many objects and no garbage
    atexit.register(gc.freeze)  # so that Python does not collect them all on its way out
    with suppress(KeyboardInterrupt):
        signal.signal(signal.SIGINT, _interrupt_once)
        threading.Thread(target=_stop_with_parent, daemon=True).start()
        from snakemake.cli import main

        sys.argv[0] = "snakemake"  # the name in its messages
        main(sys.argv[1:])
    sys.exit(130)
