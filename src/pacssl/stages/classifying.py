"""What the pilot and the hold-out share, with or without a loss. It needs no torch."""

from collections.abc import Sequence

from pacssl.data.store import Dataset, read_names
from pacssl.evaluation.measurement import Measurement as Measured
from pacssl.evaluation.predictions import with_mistakes
from pacssl.evaluation.probe_file import Pilot
from pacssl.evaluation.scores import Predictions
from pacssl.stages.running import StageContext
from pacssl.store.contents import Fitted, MeasurementRecord
from pacssl.store.layout import weights_of
from pacssl.store.records import StageRecord

_TRIAL = "trial.top1_error"
COLLAPSE = 0.95  # mean squared cosine between different images


def save_pilot(out: StageContext, pilot: Pilot) -> Fitted:
    error = next((candidate.error for candidate in pilot.compared if candidate.chosen), None)
    quantities = {} if error is None else {_TRIAL: error}
    return Fitted(weights=pilot.write(out.weights), quantities=quantities)


def pilot_in(pilot: StageRecord) -> Pilot:
    return Pilot.read(weights_of(pilot.path), pilot.content_as(Fitted).weights)


def has_lost(pilot: StageRecord, rivals: Sequence[StageRecord]) -> bool:
    """Of several frozen encoders, only the trial's best meets the certificate split."""

    def rank(stored: StageRecord) -> tuple[float, str]:
        return stored.content_as(Fitted).quantities[_TRIAL], stored.path.parent.name

    return any(rank(rival) < rank(pilot) for rival in rivals)


def save_predictions(
    out: StageContext, data: StageRecord, dataset: Dataset, pilot: Pilot, predictions: Predictions
) -> str:
    """Returns the file's checksum."""
    names = read_names(data.path.parent, dataset.manifest)
    return with_mistakes(predictions, pilot, names, dataset.prior.images).write(out.weights)


def recorded(
    out: StageContext,
    measured: Measured | None,
    quantities: dict[str, float],
    check_values: list[float] | None = None,
    **weights: str,
) -> MeasurementRecord:
    stages = [stage for stage in ("prior", "pilot", "posterior") if stage in out.inputs]
    read = {stage: out.inputs[stage].content_as(Fitted).weights for stage in stages}
    if measured and measured.family != "certified":
        terms = measured.tested or measured.observed.terms
        collapsed = terms["squared_cosine"].estimate > COLLAPSE
        quantities = quantities | {"n": measured.n, "collapsed": collapsed}
    return MeasurementRecord(
        measured=measured, weights=read | weights, check_values=check_values, quantities=quantities
    )
