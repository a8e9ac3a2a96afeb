"""What many weight draws a pass cost: one pass over a certificate split, at two sizes of batch."""

import time
from dataclasses import replace
from typing import Any

from benchmarks import worker
from benchmarks.cases import Case

UNITS_PER_DRAW, PAPERS_PASSES = 10, 100


def draws(precision: str, batches: int = 48) -> dict[str, Any]:
    """By default, of the 12,000 images that certify on MNIST."""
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
    """Their seconds, with every term and probe that the stage measures."""
    # Only the worker may load torch.
    import numpy as np

    from benchmarks.product import LOSS, posterior_outputs
    from pacssl.data.store import Split
    from pacssl.evaluation.meter import Meter
    from pacssl.evaluation.old_pilot import fit_pilot
    from pacssl.evaluation.predictors import measure_predictor
    from pacssl.losses.registry import LossSettings
    from pacssl.runtime.devices import tune_process

    tune_process()
    rows = np.arange(batches * case.batch_size)
    split = Split(np.concatenate([case.images()] * batches), rows % 10, rows)
    meter, first = Meter(LOSS, case.batch_size, seed=0), split[: case.batch_size]
    pilot = fit_pilot(meter, posterior_outputs(case, first), list("0123456789"), len(rows), [1])

    def one_pass(size: int, images: Split) -> float:
        outputs, start = posterior_outputs(case, images), time.perf_counter()
        sized = replace(meter, batch_size=size)
        measure_predictor("certified", LossSettings(name="vicreg"), sized, pilot, outputs, passes=1)
        return time.perf_counter() - start

    sizes = case.batch_size, UNITS_PER_DRAW
    for size in sizes:  # to warm up
        one_pass(size, split[:size])
    return [one_pass(size, split) for size in sizes]
