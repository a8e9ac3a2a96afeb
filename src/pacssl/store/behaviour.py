"""Fingerprints of a user's code by its tensors and its output."""

from collections.abc import Sequence
from pathlib import Path

from pacssl.storage import Record


def behaviours(record: Path, settings: Record, shape: Sequence[int]) -> dict[str, str]:
    """For the job that writes `record`, on images of this shape."""
    return {}
