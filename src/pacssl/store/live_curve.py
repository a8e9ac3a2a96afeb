"""The file in which a running training shows its curve so far, for `pacssl status`."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pacssl.training.curves import Curve
from pacssl.utils.errors import InputError
from pacssl.utils.storage import read_record, write_record

_SECONDS_BETWEEN_WRITES = 1  # an epoch can be quicker than a write to a network disk


def live_curve_path(record: Path) -> Path:
    """Return the live curve's file, given the path of the stage's record or checkpoint."""
    return record.with_suffix(".curve.json")


def read_live_curve(record: Path) -> Curve:
    """Return the finished epochs of the training that will write `record`, if there are any."""
    path = live_curve_path(record)
    try:
        return read_record(path, "curve")["curve"]
    except InputError:
        if path.exists():
            raise
        return []


@contextmanager
def live_curve_writer(record: Path) -> Iterator[Callable[[Curve], None]]:
    """Yield a function that updates the live curve.

    The file is deleted if the block succeeds, since the record then holds the whole curve. After
    an error it stays, and shows how far the training came.
    """
    path, last_write = live_curve_path(record), -math.inf

    def write(curve: Curve) -> None:
        nonlocal last_write
        if time.monotonic() - last_write >= _SECONDS_BETWEEN_WRITES:
            write_record(path, "curve", {"curve": curve})
            last_write = time.monotonic()

    yield write
    path.unlink(missing_ok=True)
