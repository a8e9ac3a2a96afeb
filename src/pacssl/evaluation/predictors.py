"""Measure one predictor on the certificate split, and on the test split beside it."""

import math
from dataclasses import replace

import numpy as np
from torch import Tensor

from pacssl.evaluation.measurement import Measurement, Observed, StatedLoss
from pacssl.evaluation.meter import Meter
from pacssl.evaluation.old_terms import Probes
from pacssl.evaluation.outputs import Outputs, pick
from pacssl.evaluation.predictions import Scorer, predictions_of
from pacssl.evaluation.probe_file import Pilot
from pacssl.evaluation.quantities import Family, curve_labels
from pacssl.evaluation.scores import Predictions
from pacssl.losses.loss import Loss
from pacssl.losses.registry import LossSettings
from pacssl.runtime.reproducibility import Checkpoint, stream

# Each family has views of its own, which no training has seen.
_PURPOSES = {"holdout": "hold-out", "drawn": "drawn", "certified": "measure"}
_LARGEST_BATCH = 256


def frozen_meter(loss: Loss, units: int, seed: int, whole_groups: bool) -> Meter:
    """For an encoder that has no batches of its own. Equal, even ones leave out few units."""
    return Meter(
        loss, units // math.ceil(units / _LARGEST_BATCH) // 2 * 2, seed, None, whole_groups
    )


def measure_predictor(
    family: Family,
    loss: LossSettings,
    meter: Meter,
    pilot: Pilot,
    held_out: Outputs,
    passes: int,
    test: Outputs | None = None,
    test_passes: int = 1,
    checkpoint: Checkpoint | None = None,
) -> Measurement:
    """A posterior's passes are Monte Carlo draws; a fixed network's are averaged in each term."""
    sampled, probes = family == "certified", _probes(family, pilot, held_out)
    repeats, tuned = 1 if sampled else passes, meter.loss.model_copy(update={"pivot": pilot.pivot})
    meter = replace(
        meter, loss=tuned, probes=probes, centres=pilot.centres_for(repeats), repeats=repeats
    )
    terms = meter.measure(held_out, _PURPOSES[family], passes if sampled else None, checkpoint)
    tester = replace(meter, repeats=min(repeats, test_passes))
    tested = {}
    if test and len(test.units) >= 2:
        tested = tester.measure(test, "test", test_passes if sampled else None)
    units, size = held_out.units, min(meter.batch_size, len(held_out.units))
    picked = held_out.labels[pick(units, stream(held_out.labels.device, meter.seed, "classes"))]
    count = len(pilot.classes)
    observed = Observed(
        loss=loss,
        dim=tuned.dim,
        batch_size=tuned.batch_size,
        own_loss=None if loss.built_in else StatedLoss.of(tuned, terms),
        pivot=pilot.pivot,
        measured_batch=size,
        terms=terms,
        norms=probes.norms if probes else {},
        class_counts=picked.bincount(minlength=count)[:count].tolist() if probes else [],
    )
    return Measurement(family=family, n=len(units) // size * size, observed=observed, tested=tested)


def _probes(family: Family, pilot: Pilot, held_out: Outputs) -> Probes | None:
    """The curve is the hold-out's alone. A transfer bound assumes that there is no other class."""
    names = {name for name in pilot.probes if family == "holdout" or not curve_labels(name)}
    if held_out.labels.max() >= len(pilot.classes):
        names.discard("centre_distance")
    kept = {name: probe for name, probe in pilot.probes.items() if name in names}
    return Probes.of(replace(pilot, probes=kept), held_out.labels.device)


def measure_holdout(
    loss: LossSettings,
    meter: Meter,
    pilot: Pilot,
    held_out: Outputs,
    passes: int,
    test: Outputs | None = None,
    test_passes: int = 1,
) -> tuple[Measurement, Predictions | None]:
    """A network that never saw the split, and what its classifier says of each image."""
    scorers = []

    def noting(outputs: Outputs) -> Outputs:
        if not (pilot.trial and len(outputs.units)):
            return outputs
        scorers.append(scorer := Scorer(pilot, outputs.labelled(meter.whole_groups, meter.seed)))

        def clean(rows: np.ndarray) -> dict[str, Tensor]:
            read = outputs.clean(rows)
            scorer.note(rows, read["features"].numpy(force=True))
            return read

        return outputs.with_clean(clean)

    held_out, test = noting(held_out), test and noting(test)
    measured = measure_predictor("holdout", loss, meter, pilot, held_out, passes, test, test_passes)
    return measured, predictions_of(pilot, *scorers) if scorers else None
