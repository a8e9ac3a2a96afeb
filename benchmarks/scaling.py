"""One epoch of the small encoder over a memory-mapped file, then over one ten times as large."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks import worker
from benchmarks.cases import Case

GROWTH = 10


def scaling(precision: str, batches: int = 10, batch_size: int = 250) -> dict[str, Any]:
    """Return how an epoch's time and memory grow with the number of images."""
    case = Case("train.cifar10", precision, batch_size)
    with worker.process() as process, TemporaryDirectory() as folder:
        _warm_up, (short, before), (long, after) = (
            process.submit(_epoch, case, batches * factor, Path(folder)).result()
            for factor in (1, 1, GROWTH)
        )
    few, many = batches * batch_size, GROWTH * batches * batch_size
    return {
        "ratio": long / short,
        "images": [few, many],
        "seconds": [short, long],
        "file_growth_mb": (many - few) * case.images()[0].nbytes / 1e6,
        "memory_growth_mb": after - before,
    }


def _epoch(case: Case, batches: int, folder: Path) -> tuple[float, float]:
    """Return the seconds that an epoch takes, and the MB held at its end."""
    # Only the worker may load torch.
    from benchmarks.product import build_augmenter, build_loss, build_model
    from pacssl.runtime.devices import tune_process
    from pacssl.training.fit_settings import PriorSettings
    from pacssl.training.objectives import classic
    from pacssl.training.trainer import train

    tune_process()
    path, batch = folder / f"{batches}.images", case.images()
    with path.open("wb") as file:
        for _ in range(batches):
            batch.tofile(file)
    images = np.memmap(path, np.uint8, "r").reshape(-1, *case.shape)
    model, augmenter = build_model(case, "small"), build_augmenter(case)
    start = time.perf_counter()
    train(model, images, augmenter, build_loss(case), classic, PriorSettings(epochs=1))
    return time.perf_counter() - start, _unmapped_mb()


def _unmapped_mb() -> float:
    """Resident memory less mapped files, which the system can drop. Only Linux tells them apart."""
    status = Path("/proc/self/status")
    if not status.exists():
        return worker.peak_mb()
    return int(status.read_text().split("RssAnon:")[1].split()[0]) * 1024 / 1e6
