"""How far a loop is: a bar on terminals, and a number for whoever watches the job."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tqdm import tqdm


@dataclass
class Steps:
    total: int
    """Without those that an earlier process took."""
    bar: tqdm
    done: int = 0

    @property
    def share(self) -> float:
        return self.done / max(self.total, 1)

    def update(self, count: int = 1) -> None:
        self.done += count
        self.bar.update(count)


LOOPS: dict[str, Steps] = {}
"""The latest loop of each label in this process."""


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Steps]:
    with tqdm(
        desc=label, total=total, initial=done, disable=None, leave=False, mininterval=1
    ) as bar:
        LOOPS[label] = Steps(total - done, bar)
        yield LOOPS[label]
