"""Make the pilot, from the prior and the prior split alone.

Probes are fitted on most units and tried on the rest: on its own images a probe is overconfident,
and would mislead the centres.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Generator, Tensor

from pacssl.evaluation.accumulator import centres_from
from pacssl.evaluation.logistic import fit_logistic
from pacssl.evaluation.meter import Meter
from pacssl.evaluation.old_probe_selection import (
    fit_classifier,
    fitted_rows,
    last_fold,
    refuse_infinite,
)
from pacssl.evaluation.old_terms import PROBE_TERMS, Probes
from pacssl.evaluation.outputs import Outputs, class_means, pick
from pacssl.evaluation.pilot_sizes import MAP_IMAGES, PIVOT_UNITS, TRIAL_UNITS
from pacssl.evaluation.predictions import pilot_with
from pacssl.evaluation.probe_file import Pilot
from pacssl.evaluation.quantities import curve_point
from pacssl.evaluation.supervised import normal_equations, solve
from pacssl.evaluation.units import Units
from pacssl.losses.pairs import Pairs, average
from pacssl.runtime.reproducibility import stream
from pacssl.utils.progress import progress

_COMPLEXITY = 4.0  # about log(1/δ), for predicting a bound


def fit_pilot(
    meter: Meter, outputs: Outputs, classes: list[str], certifying: int, repeats: Sequence[int]
) -> Pilot:
    """For a certificate on so many units, and with centres for each number of `repeats`."""
    if not len(outputs.units):
        return Pilot(centres={1: {}})
    generator, units = stream(outputs.labels.device, meter.seed, "probe"), outputs.units
    # A batch takes two units, which the last fold of very few lacks.
    trial = last_fold(units) if classes and len(units) >= 8 else units[:TRIAL_UNITS]
    pilot, pivot = Pilot(), _pivot(meter, outputs, trial[:PIVOT_UNITS], generator)
    if classes:
        pilot, tried, known = _fit_probes(meter, outputs, trial, classes, certifying, generator)
        meter, first = replace(meter, probes=tried), trial.edges[0]
        outputs = outputs.with_clean(lambda rows: {k: v[rows - first] for k, v in known.items()})
    meter = replace(meter, loss=meter.loss.model_copy(update={"pivot": pivot}))
    centres = {}
    for count in repeats:
        sample = trial[: max(TRIAL_UNITS // count, 2)]
        moments = replace(meter, repeats=count).measure(outputs, "pilot", units=sample)
        centres[count] = centres_from(moments)
    return replace(pilot, centres=centres, pivot=pivot)


@torch.no_grad()
def _pivot(meter: Meter, outputs: Outputs, units: Units, generator: Generator) -> float | None:
    means = []
    for batch in units.batches(min(meter.batch_size, len(units))):
        outputs.redraw(generator)
        term = meter.loss.pivot_term(Pairs(outputs.views(pick(batch, generator), generator, 2)))
        if term is None:
            return None
        means.append(float(average(term.double())))
    return sum(means) / len(means)


def _fit_probes(
    meter: Meter,
    outputs: Outputs,
    trial: Units,
    classes: list[str],
    certifying: int,
    generator: Generator,
) -> tuple[Pilot, Probes, dict[str, Tensor]]:
    """The final probes, those for the trial units to judge, and these units' clean outputs."""
    units, count, judged = outputs.units, len(classes), len(trial.rows)
    rows = fitted_rows(units, meter.seed)
    labels = outputs.labels_of(rows)
    # Places in `rows`, at random. Very few units are all tried, and must serve for fitting too.
    order = np.random.default_rng([meter.seed, 3]).permutation(len(rows) - judged or judged)
    few = order[:MAP_IMAGES]
    # Each batch has its own draw, so the probes learn to bear the weights' noise.
    with progress("pilot images", len(rows) + len(few) + judged) as bar:
        read = outputs.all_clean(rows, generator, bar)
        views = outputs.all_views(np.concatenate([rows[few], trial.rows]), generator, bar)
    arrays = {name: part.numpy(force=True) for name, part in read.items()}
    refuse_infinite(views.numpy(force=True), *arrays.values())
    known = {name: part[-judged:] for name, part in read.items()}
    sources = {"views": (views[: len(few)], views[len(few) :])}
    if "embeddings" in read:
        sources["embeddings"] = read["embeddings"][few], known["embeddings"]

    maps = {"centre_distance": class_means(sources["views"][0], labels[few], count)}
    for name, fit in _MAPS.items():
        # One class has no cross-entropy to speak of.
        if count > 1 and (source := sources.get(PROBE_TERMS[name].reads)):
            fitted = (Probes(classes, {name: w}) for w in fit(source[0], labels[few], count))
            maps |= _tightest(fitted, source[1], labels[-judged:], certifying).tensors
    shared = {name: tensor.numpy(force=True) for name, tensor in maps.items()}

    features, targets = arrays["features"], labels.numpy(force=True)
    for size in (step * 10**power for power in range(1, 5) for step in (1, 3)):
        if count <= size < len(order):
            some = order[:size]
            shared[curve_point(size).name] = fit_logistic(features[some], targets[some], count)
    classifiers = {
        name: fit_classifier(arrays[reads], targets, units, rows, count)
        for name in ("top1_error", "top1_error_projection")
        if (reads := PROBE_TERMS[name].reads) in arrays
    }
    classifiers[curve_point(len(rows)).name] = classifier = classifiers["top1_error"]
    prior = outputs.labelled(meter.whole_groups, meter.seed)
    pilot = pilot_with(classifier, prior, rows, features, classes)
    tried = shared | {name: fitted.tried for name, fitted in classifiers.items()}
    return (
        replace(pilot, probes=shared | {name: c.probe for name, c in classifiers.items()}),
        Probes(classes, {name: torch.tensor(w, device=labels.device) for name, w in tried.items()}),
        known,
    )


def _ridge_maps(embeddings: Tensor, labels: Tensor, classes: int) -> Iterator[Tensor]:
    equations = normal_equations(embeddings, labels, embeddings.new_ones(classes))
    return (solve(equations, 10 ** (-power / 2)) for power in range(-4, 9))


def _logistic_maps(embeddings: Tensor, labels: Tensor, classes: int) -> Iterator[Tensor]:
    rows, targets, probe = embeddings.numpy(force=True), labels.numpy(force=True), None
    for penalty in (10, 1, 0.1, 0.01):
        probe = fit_logistic(rows, targets, classes, penalty=penalty, bias=False, start=probe)
        yield torch.from_numpy(probe[:-1]).to(embeddings)


_MAPS: dict[str, Callable[[Tensor, Tensor, int], Iterator[Tensor]]] = {
    "probe_squared_loss": _ridge_maps,
    "probe_squared_loss_clean": _ridge_maps,
    "probe_cross_entropy": _logistic_maps,
    "probe_cross_entropy_clean": _logistic_maps,
}
"""Candidates for a term's linear map, from the strongest penalty to the weakest."""


def _tightest(maps: Iterator[Probes], embeddings: Tensor, labels: Tensor, n: int) -> Probes:
    """The map with the least predicted bound. A larger one fits better, and has a wider range."""

    def predicted(probes: Probes) -> float:
        (term,) = probes.terms({"views": embeddings, "embeddings": embeddings}, labels).values()
        slack = math.sqrt(2 * term.scaled.var() * _COMPLEXITY / n) + _COMPLEXITY / n
        return term.range[1] * (float(term.scaled.mean()) + slack)

    best = next(maps)
    for candidate in maps:
        if not predicted(candidate) < predicted(best):
            break
        best = candidate
    return best
