"""Report how far a job is: a progress bar for its loops, and a heartbeat file for other processes.

The heartbeat lies beside the job's log. It says that the job is alive and how far it is, or how it
ended. It is a file because files are all that a login node shares with a cluster's jobs.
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

from tqdm import tqdm

from pacssl.utils.errors import InputError
from pacssl.utils.storage import read_json, with_format
from pacssl.utils.text import print_notice

HEARTBEAT_SUFFIX = ".heartbeat"
HEARTBEAT_SECONDS = 2
SILENCE_SECONDS = 120  # enough for a slow shared file system, and for clocks that differ a little
_MIN_SECONDS_BETWEEN_LINES = 10
_MIN_SECONDS_FOR_SPEED = 3


class ProgressBar:
    """The progress of one loop: a bar on a terminal, and else a line for each tenth of the work."""

    def __init__(self, label: str, total: int, done: int, unit: str, bar: tqdm) -> None:
        self.label, self.total, self.done, self.unit = label, total, done, unit
        self._bar = bar
        self._done_before = done  # by an earlier process, from whose checkpoint this one resumes
        self._first_update: tuple[float, int] | None = None  # its time, and `done` after it
        self._printed_at, self._printed_tenths = time.monotonic(), 0

    def __str__(self) -> str:
        return f"{self.label}: {self.done:,} of {self.total:,} {self.unit}"

    @property
    def share(self) -> float:
        """The finished fraction of the steps that were left when this process began."""
        return min((self.done - self._done_before) / max(self.total - self._done_before, 1), 1)

    @property
    def seconds_left(self) -> float | None:
        """The time left at the speed since the first update, which leaves out the warm-up."""
        if not self._first_update:
            return None
        began, done_then = self._first_update
        seconds = time.monotonic() - began
        if not done_then < self.done < self.total or seconds < _MIN_SECONDS_FOR_SPEED:
            return None
        return seconds * (self.total - self.done) / (self.done - done_then)

    def update(self, count: int = 1) -> None:
        """Count this many more steps as done."""
        self.done += count
        self._bar.update(count)
        now, tenths = time.monotonic(), int(10 * self.share)
        self._first_update = self._first_update or (now, self.done)
        line_is_due = now - self._printed_at >= _MIN_SECONDS_BETWEEN_LINES
        if self._bar.disable and tenths > self._printed_tenths and line_is_due:
            self._printed_at, self._printed_tenths = now, tenths
            print_notice(str(self))


_loops: dict[str, ProgressBar] = {}
"""The latest loop of each label in this process, in the order in which they began."""


@contextmanager
def progress(label: str, total: int, done: int = 0, unit: str = "steps") -> Iterator[ProgressBar]:
    """Yield the progress bar of a loop of `total` steps, of which `done` were done earlier."""
    options = {"disable": None, "leave": False, "mininterval": 1, "unit": f" {unit}"}
    with tqdm(desc=label, total=total, initial=done, **options) as bar:
        _loops.pop(label, None)
        _loops[label] = ProgressBar(label, total, done, unit, bar)
        yield _loops[label]


@dataclass(frozen=True)
class Heartbeat:
    """The latest sign of life of a process, or its outcome."""

    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)
    time: float = field(default_factory=time.time)
    share: float = 0.0
    """The finished fraction of the job's first loop, which is its longest."""
    loop: str = ""
    """The progress of the current loop, in words."""
    seconds_left: float | None = None
    """The time that the current loop still needs."""
    succeeded: bool = False
    cause: str | None = None
    """Why the job failed, if it did."""

    @classmethod
    def read(cls, log: Path) -> "Heartbeat | None":
        """Return the heartbeat beside a log, or None if it is missing or damaged."""
        with suppress(InputError, KeyError, TypeError):
            return cls(**read_json(log.with_suffix(HEARTBEAT_SUFFIX), "heartbeat")["beat"])
        return None

    def write(self, log: Path) -> None:
        """Write it beside a log. Unlike a result it is not synced, and errors are ignored."""
        scratch = log.with_name(f".partial-{self.pid}-{log.stem}")
        with suppress(OSError):
            scratch.write_text(json.dumps(with_format("heartbeat", {"beat": asdict(self)})))
            scratch.replace(log.with_suffix(HEARTBEAT_SUFFIX))

    @property
    def alive(self) -> bool:
        """Whether the process still runs. On another host, a recent heartbeat counts as that."""
        import psutil

        if self.succeeded or self.cause:
            return False
        if self.host != socket.gethostname():
            return time.time() - self.time < SILENCE_SECONDS
        try:
            process = psutil.Process(self.pid)
            pid_was_reused = process.create_time() > self.time + 2
            return process.status() != psutil.STATUS_ZOMBIE and not pid_was_reused
        except psutil.Error:  # it is gone, or hidden because it is another user's
            return psutil.pid_exists(self.pid)


@contextmanager
def keep_heartbeat(log: Path) -> Iterator[None]:
    """Write a heartbeat beside `log` from another thread during the block, and then its outcome."""
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            _current_heartbeat().write(log)

    _loops.clear()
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


def _current_heartbeat() -> Heartbeat:
    if not (loops := list(_loops.values())):
        return Heartbeat()
    words = str(loops[-1]) if loops[-1].share < 1 else ""
    return Heartbeat(share=loops[0].share, loop=words, seconds_left=loops[-1].seconds_left)


def record_exit(log: Path, status: int) -> str:
    """Return why a job failed, and write it to its heartbeat if the job was killed before it could.

    `status` is the exit status of the job's process, which is negative after a signal.
    """
    if (beat := Heartbeat.read(log)) and beat.cause:
        return beat.cause
    cause = f"It ended with status {status}."
    if status < 0:
        cause = f"It was ended by signal {-status} ({signal.strsignal(-status)})."
    if status == -signal.SIGKILL:
        cause += " The system does that when memory runs out."
    Heartbeat(cause=cause).write(log)
    return cause
