"""Share a machine's GPUs among jobs: Snakemake counts them at best, and assigns none."""

import itertools
import logging
import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from filelock import BaseFileLock, Timeout

from pacssl.utils.storage import file_lock

log = logging.getLogger(__name__)


def claim_slot(cards: Mapping[int, str], share: bool) -> tuple[int, BaseFileLock]:
    """Take a card that no job holds. If there is none, `share` one evenly, or else wait.

    `cards` gives each one's UUID, since its number depends on CUDA_VISIBLE_DEVICES. A lock ends
    with its process, however that ends.
    """
    folder = Path(tempfile.gettempdir()) / f"pacssl-slots-{os.getuid()}"
    waiting = False
    while True:
        slots = ((card, place) for place in itertools.count() for card in cards)
        for card, place in itertools.islice(slots, None if share else len(cards)):
            lock = file_lock(folder / f"{cards[card]}-{place}")
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            return card, lock
        if not waiting:
            log.info("Waiting for a GPU. Under the profile local-gpu, several jobs can share one")
        waiting = True
        time.sleep(0.5)
