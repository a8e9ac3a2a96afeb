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

from pacssl.utils.errors import InputError
from pacssl.utils.progress import LOOPS
from pacssl.utils.storage import labelled, read_json

SUFFIX = ".heartbeat"
BEAT_SECONDS = 2
SILENCE_SECONDS = 120  # enough for a slow shared file system, and for clocks that differ a little


@dataclass(frozen=True)
class Heartbeat:
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)
    time: float = field(default_factory=time.time)
    share: float = 0.0
    """Of the job's first loop, which is its longest."""
    loop: str = ""
    """The present one, in words."""
    seconds_left: float | None = None
    """Of the present loop."""
    succeeded: bool = False
    cause: str | None = None
    """Of its failure."""

    @classmethod
    def read(cls, log: Path) -> "Heartbeat | None":
        with suppress(InputError, KeyError, TypeError):
            return cls(**read_json(log.with_suffix(SUFFIX), "heartbeat")["beat"])
        return None

    def write(self, log: Path) -> None:
        """Unlike a result, it is worth neither a sync nor a failure."""
        scratch = log.with_name(f".partial-{self.pid}-{log.stem}")
        with suppress(OSError):
            scratch.write_text(json.dumps(labelled("heartbeat", {"beat": asdict(self)})))
            scratch.replace(log.with_suffix(SUFFIX))

    @property
    def alive(self) -> bool:
        if self.succeeded or self.cause:
            return False
        if self.host != socket.gethostname():
            return time.time() - self.time < SILENCE_SECONDS
        try:
            process = psutil.Process(self.pid)
            inherited_the_pid = process.create_time() > self.time + 2
            return process.status() != psutil.STATUS_ZOMBIE and not inherited_the_pid
        except psutil.Error:  # it is gone, or hidden as another user's
            return psutil.pid_exists(self.pid)


@contextmanager
def beating(log: Path) -> Iterator[None]:
    """Keep the heartbeat going from another thread, and leave the outcome in it."""
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(BEAT_SECONDS):
            _now().write(log)

    LOOPS.clear()
    Heartbeat().write(log)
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
        Heartbeat(cause=str(error) if expected else f"{type(error).__name__}: {error}").write(log)
        raise
    Heartbeat(succeeded=True).write(log)


def _now() -> Heartbeat:
    if not (loops := list(LOOPS.values())):
        return Heartbeat()
    words = str(loops[-1]) if loops[-1].share < 1 else ""
    return Heartbeat(share=loops[0].share, loop=words, seconds_left=loops[-1].seconds_left)


def note_exit(log: Path, status: int) -> str:
    """Why a job failed. One that was killed could not say so itself."""
    if (beat := Heartbeat.read(log)) and beat.cause:
        return beat.cause
    cause = f"It ended with status {status}."
    if status < 0:
        cause = f"It was ended by signal {-status} ({signal.strsignal(-status)})."
    if status == -signal.SIGKILL:
        cause += " The system does that when memory runs out."
    Heartbeat(cause=cause).write(log)
    return cause
