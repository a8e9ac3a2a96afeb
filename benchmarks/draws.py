"""The cost of many weight draws: one pass over a certificate split, at two batch sizes."""

import time
from typing import Any

from benchmarks import worker
from benchmarks.cases import Case

UNITS_PER_DRAW, PAPERS_PASSES = 10, 100


def draws(precision: str, batches: int = 48) -> dict[str, Any]:
    """Time both batch sizes. By default there are 12,000 images, as certify on MNIST."""
    case = Case("measure.mnist", precision)
    with worker.process() as process:
        few, many = process.submit(_passes, case, batches).result()
    return {
        "images": batches * case.batch_size,
        "seconds": {case.batch_size: few, UNITS_PER_DRAW: many},
        # The stage makes each pass in both, as the papers' formulas need the loss's own batches.
        "share": (few + many) / (PAPERS_PASSES * few),
    }


def _passes(case: Case, batches: int) -> list[float]:
    """Return the seconds of a pass at each size, with every term that the stage measures."""
    # Only the worker may load torch.
    import numpy as np

    from benchmarks.product import LOSS, posterior_outputs
    from pacssl.data.store import Split
    from pacssl.evaluation.measuring import measure
    from pacssl.evaluation.tuning import fit_pilot
    from pacssl.losses.registry import LossSettings
    from pacssl.runtime.devices import tune_process

    tune_process()
    rows = np.arange(batches * case.batch_size)
    split = Split(np.concatenate([case.images()] * batches), rows % 10, rows)
    pilot = fit_pilot(
        posterior_outputs(case, split[: case.batch_size]),
        LOSS,
        list("0123456789"),
        certificate_units=len(rows),
        batch_size=case.batch_size,
    )

    def one_pass(size: int, images: Split) -> float:
        encoded, start = posterior_outputs(case, images), time.perf_counter()
        measure("certified", encoded, LOSS, LossSettings(name="vicreg"), pilot, batch_size=size)
        return time.perf_counter() - start

    sizes = case.batch_size, UNITS_PER_DRAW
    for size in sizes:  # to warm up
        one_pass(size, split[:size])
    return [one_pass(size, split) for size in sizes]
