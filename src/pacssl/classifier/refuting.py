"""Hold a bound against the data's test images, which may come from another source."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.special import betainc, ndtr

from pacssl.certificates.evidence import ClaimContext, Counts, SplitResult
from pacssl.classifier.decisions import Sample
from pacssl.classifier.edits import EditedMistakes
from pacssl.data.image_table import GIVEN
from pacssl.evaluation.scores import Predictions

_THREE_STANDARD_ERRORS = float(ndtr(-3))


def on_scores(claim: Counts, bound: float, test: Sample) -> SplitResult | None:
    """By the claim's own test, turned round. Classes share the chance of a false refutation."""
    rows, found = test.against(claim, bound), []
    for name, tally, limit in rows:
        if (rate := tally.rate) is not None:
            p_value = tally.p_value_below(limit) if rate > limit else 1.0
            refutes = p_value <= _THREE_STANDARD_ERRORS / len(rows)
            tested = SplitResult(value=rate, units=tally.units, refutes=refutes, name=name)
            found.append(((p_value, limit - rate), tested))
    return min(found, key=lambda pair: pair[0])[1] if found else None


def by_source(
    predictions: Predictions, splits: np.ndarray | None, edits: EditedMistakes, about: ClaimContext
) -> dict[str, Sample]:
    """The certifying images of each of the data's own splits, if several were pooled.

    Edited mistakes count here too, or deleting them would hide a harder source.
    """
    if splits is None or len(present := np.unique(splits)) < 2:
        return {}
    unmarked = replace(predictions, held_out=predictions.held_out.unmarked)
    scores, splits = edits.applied_to(unmarked).held_out, edits.splits_after(splits)
    samples, names = {}, {number: name for name, number in GIVEN.items()}
    for split in present.tolist():
        counted = splits == split
        if about.population.unit != "group":  # one of a unit's copies stands for it
            rows, counted = np.flatnonzero(counted), np.zeros(len(splits), bool)
            counted[rows[np.unique(scores.groups[rows], return_index=True)[1]]] = True
        samples[names[split]] = Sample.of(replace(scores, counted=counted), about)
    return samples


def on_sources(claim: Counts, bound: float, sources: Mapping[str, Sample]) -> list[SplitResult]:
    """The training images refute nothing: nobody takes the claim to be about them."""
    return [
        test.model_copy(update={"source": name, "refutes": test.refutes and name != "train"})
        for name, sample in sources.items()
        if (test := on_scores(claim, bound, sample))
    ]


def on_error(error: float, units: int, bound: float) -> SplitResult:
    """By the binomial tail, as if the units were coins, which vary most."""
    errors = error * units
    p_value = float(betainc(errors, units - errors + 1, bound)) if error > bound else 1.0
    return SplitResult(value=error, units=units, refutes=p_value <= _THREE_STANDARD_ERRORS)
