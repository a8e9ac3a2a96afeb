"""Measure one predictor on the certificate split, and on the test split beside it."""

from dataclasses import replace

import numpy as np

from pacssl.bounds.claims import Measured
from pacssl.bounds.evidence import Observed, StatedLoss
from pacssl.bounds.scores import Predictions
from pacssl.measure.meter import Meter
from pacssl.measure.outputs import Outputs
from pacssl.measure.predictions import Scorer
from pacssl.measure.probe_file import Pilot
from pacssl.quantities import Family, curve_labels
from pacssl.runtime.checkpoint import Checkpoint
from pacssl.runtime.seeds import stream
from pacssl.settings.loss import LossSettings

# Each family has views of its own, which no training has seen.
_PURPOSES = {"holdout": "hold-out", "drawn": "drawn", "certified": "measure"}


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
) -> Measured:
    """A posterior's passes are Monte Carlo draws; a fixed network's are averaged in each term."""
    sampled, probes = family == "certified", pilot.probes
    if probes and family != "holdout":
        own = {name: probe for name, probe in probes.tensors.items() if not curve_labels(name)}
        probes = replace(probes, tensors=own)
    repeats, tuned = 1 if sampled else passes, meter.loss.model_copy(update={"pivot": pilot.pivot})
    meter = replace(
        meter, loss=tuned, probes=probes, centres=pilot.centres_for(repeats), repeats=repeats
    )
    terms = meter.measure(held_out, _PURPOSES[family], passes if sampled else None, checkpoint)
    tester = replace(meter, repeats=min(repeats, test_passes))
    tested = tester.measure(test, "test", test_passes if sampled else None) if test else {}
    units, size = held_out.units, min(meter.batch_size, len(held_out.units))
    picked = held_out.labels[units.pick(stream(held_out.labels.device, meter.seed, "classes"))]
    observed = Observed(
        loss=loss,
        dim=tuned.dim,
        batch_size=tuned.batch_size,
        own_loss=None if loss.built_in else StatedLoss.of(tuned, terms),
        pivot=pilot.pivot,
        measured_batch=size,
        terms=terms,
        norms=probes.norms if probes else {},
        class_counts=picked.bincount(minlength=len(probes.classes)).tolist() if probes else [],
    )
    return Measured(family=family, n=len(units) // size * size, observed=observed, tested=tested)


def measure_holdout(
    loss: LossSettings,
    meter: Meter,
    pilot: Pilot,
    held_out: Outputs,
    images: np.ndarray | None,
    passes: int,
    test: Outputs | None = None,
    test_passes: int = 1,
) -> tuple[Measured, Predictions | None]:
    """A network that never saw the split, and what its classifier says of each image."""
    scorer = Scorer(held_out, pilot.probes.tensors["top1_error"]) if pilot.probes else None
    outputs = scorer.outputs if scorer else held_out
    measured = measure_predictor("holdout", loss, meter, pilot, outputs, passes, test, test_passes)
    return measured, scorer.predictions(
        meter, pilot.trial, images
    ) if scorer and pilot.trial else None
