"""A file beside a running job's log, which says that it lives and how far it is, or how it ended.

Files are all that a login node and a cluster's jobs share.
"""

import json
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from pacssl.errors import InputError
from pacssl.progress import LOOPS
from pacssl.storage import labelled, read_json

BEAT_SECONDS = 2
# Long enough for a slow shared file system, and for clocks that differ a little.
SILENCE_SECONDS = 120
_MAIN_LOOPS = {"holdout": "hold-out", "pilot": "features"}


@dataclass(frozen=True)
class Pulse:
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)
    time: float = field(default_factory=time.time)
    share: float = 0.0
    """Of the steps that its main loop had left."""
    succeeded: bool = False
    cause: str | None = None
    """Of its failure."""

    @property
    def alive(self) -> bool:
        if self.succeeded or self.cause:
            return False
        if self.host != socket.gethostname():
            return time.time() - self.time < SILENCE_SECONDS
        try:
            process = psutil.Process(self.pid)
            # A younger process has only inherited the number.
            return (
                process.status() != psutil.STATUS_ZOMBIE and process.create_time() < self.time + 2
            )
        except psutil.Error:  # it is gone, or hidden as another user's
            return psutil.pid_exists(self.pid)

    def write(self, log: Path) -> None:
        """Unlike a result, it is worth neither a sync nor a failure."""
        scratch = log.with_name(f".partial-{self.pid}-{pulse_file(log).name}")
        with suppress(OSError):
            scratch.write_text(json.dumps(labelled("pulse", {"pulse": asdict(self)})))
            scratch.replace(pulse_file(log))


def pulse_file(log: Path) -> Path:
    return log.with_suffix(".pulse")


def read_pulse(log: Path) -> Pulse | None:
    with suppress(InputError, KeyError, TypeError):
        return Pulse(**read_json(pulse_file(log), "pulse")["pulse"])
    return None


@contextmanager
def beating(log: Path, stage: str = "") -> Iterator[None]:
    """Keep the pulse going from another thread, and leave the outcome in it."""
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(BEAT_SECONDS):
            loop = LOOPS.get(_MAIN_LOOPS.get(stage, stage))
            Pulse(share=loop.share if loop else 0).write(log)

    Pulse().write(log)
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        try:
            yield
        finally:
            ended.set()
            thread.join()
    except Exception as error:
        expected = isinstance(error, InputError | OSError)
        Pulse(cause=str(error) if expected else f"{type(error).__name__}: {error}").write(log)
        raise
    Pulse(succeeded=True).write(log)


def note_exit(log: Path, status: int) -> str:
    """Why a job failed. One that was killed could not say so itself."""
    if (pulse := read_pulse(log)) and pulse.cause:
        return pulse.cause
    cause = f"It ended with status {status}."
    if status < 0:
        cause = f"It was ended by signal {-status} ({signal.strsignal(-status)})."
        cause += " The system does that when memory runs out." * (-status == signal.SIGKILL)
    Pulse(cause=cause).write(log)
    return cause
