from pathlib import Path

from pacssl.store import records
from pacssl.store.records import Stored

__all__ = ["Stored", "read_stored"]


def read_stored(path: Path, stage: str) -> Stored:
    return records.read_stored(path)
