"""The plan of a search by successive halving (Jamieson and Talwalkar, 2016). It needs no PyTorch.

Each round trains its candidates afresh, since a learning-rate schedule depends on a training's
length. The best third go on to a round that is three times as long.
"""

import math
from typing import NamedTuple

FACTOR = 3


class Round(NamedTuple):
    """One round of a search."""

    candidates: int
    share: float
    """The share of a full training's steps that each of them takes."""


def plan_rounds(candidates: int) -> list[Round]:
    """Return the rounds that leave one of so many candidates. The last has a third of the steps."""
    counts = []
    while candidates > 1:
        counts.append(candidates)
        candidates = math.ceil(candidates / FACTOR)
    return [Round(count, FACTOR ** (number - len(counts))) for number, count in enumerate(counts)]


def shorten(epochs: int, images: int, batch_size: int, share: float) -> tuple[int, int]:
    """Return the epochs and the number of images with which a training takes a share of its steps.

    It keeps at least one batch in each epoch.
    """
    shortened = math.ceil(round(share * epochs, 9))
    kept = round(images * share * epochs / shortened) if shortened else images
    return shortened, min(max(kept, batch_size), images)
