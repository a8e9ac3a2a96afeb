"""The files in which a training shows its curve, for `pacssl status` and for TensorBoard."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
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
    """Yield a function that takes the curve so far, and updates the live curve and the event file.

    The live curve is deleted if the block succeeds, since the record then holds the whole curve.
    After an error it stays, and shows how far the training came.
    """
    path, last_write, events = live_curve_path(record), -math.inf, EventFile(record)

    def write(curve: Curve) -> None:
        nonlocal last_write
        events.show(curve)
        if time.monotonic() - last_write >= _SECONDS_BETWEEN_WRITES:
            write_record(path, "curve", {"curve": curve})
            last_write = time.monotonic()

    yield write
    path.unlink(missing_ok=True)


class EventFile:
    """A TensorBoard event file beside a stage's record, written if `tensorboard` is installed.

    The stage's earlier ones are emptied, so that a resumed or repeated training has no duplicates.
    """

    def __init__(self, record: Path) -> None:
        self._stage, self._epochs = record.stem, 0
        name = f"events.out.tfevents.{{}}.pacssl-{self._stage}"
        # A running TensorBoard stalls if its file vanishes, and goes on only to a later name.
        for earlier in record.parent.glob(name.format("*")):
            earlier.write_bytes(b"")
        self._path = record.with_name(name.format(time.time_ns()))

    def show(self, curve: Curve) -> None:
        """Append those epochs of the curve that the file lacks."""
        if not (rows := curve[self._epochs :]) or not find_spec("tensorboard"):
            return
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.record_writer import RecordWriter

        now, events = time.time(), []
        if not self._epochs:  # the second makes a running TensorBoard drop the earlier points
            events.append(Event(wall_time=now, file_version="brain.Event:2"))
            events.append(Event(wall_time=now, session_log={"status": SessionLog.START}))
        for row in rows:
            events.append(event := Event(wall_time=now, step=row["epoch"]))
            for key in sorted(row.keys() - {"epoch"}):
                event.summary.value.add(tag=f"{self._stage}/{key}", simple_value=row[key])
        with self._path.open("ab") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())
        self._epochs = len(curve)
