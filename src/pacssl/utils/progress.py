"""How far a loop is: a bar on a terminal, a line now and then in a file, and a job's heartbeat."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tqdm import tqdm

_LINE_SECONDS = 10  # the least time between two lines
_PACE_SECONDS = 3  # the least that tells a pace


@dataclass
class Steps:
    label: str
    total: int
    unit: str
    bar: tqdm
    done: int
    resumed: int
    """The part of `done` that an earlier process did."""
    first: tuple[float, int] | None = None
    """The time and `done` at the first update. The pace leaves out the warming up before it."""
    told: tuple[float, int] = field(default_factory=lambda: (time.monotonic(), 0))
    """The time of the latest line, and its tenths."""

    def __str__(self) -> str:
        return f"{self.label}: {self.done:,} of {self.total:,} {self.unit}"

    @property
    def share(self) -> float:
        return min((self.done - self.resumed) / max(self.total - self.resumed, 1), 1)

    @property
    def seconds_left(self) -> float | None:
        if not self.first or not self.first[1] < self.done < self.total:
            return None
        seconds, steps = time.monotonic() - self.first[0], self.done - self.first[1]
        return seconds * (self.total - self.done) / steps if seconds >= _PACE_SECONDS else None

    def update(self, count: int = 1) -> None:
        self.done += count
        self.bar.update(count)
        now, tenths = time.monotonic(), int(10 * self.share)
        self.first = self.first or (now, self.done)
        if self.bar.disable and tenths > self.told[1] and now - self.told[0] >= _LINE_SECONDS:
            self.told = now, tenths
            print(self, file=sys.stderr)


LOOPS: dict[str, Steps] = {}
"""The latest loop of each label in this process, in the order of their beginning."""


@contextmanager
def progress(label: str, total: int, done: int = 0, unit: str = "steps") -> Iterator[Steps]:
    options = {"disable": None, "leave": False, "mininterval": 1, "unit": f" {unit}"}
    with tqdm(desc=label, total=total, initial=done, **options) as bar:
        LOOPS.pop(label, None)
        LOOPS[label] = Steps(label, total, unit, bar, done, resumed=done)
        yield LOOPS[label]
