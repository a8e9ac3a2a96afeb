"""Fit the pilot: the loss's pivot, the probes, and each term's centre.

A study fits it from the prior and the prior split alone. The centres come from validation units,
scored by probes that were fitted without them: a probe is overconfident on its own images.
Where there is no prior split, `fit_pilot_in_sample` picks from fixed grids instead.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Generator, Tensor

from pacssl.evaluation.encoded import EncodedSample, pick_rows
from pacssl.evaluation.measuring import TYPICAL_COMPLEXITY, Meter
from pacssl.evaluation.moments import Centre, Moments, pivot_on_grid
from pacssl.evaluation.pilot import Pilot, check_finite
from pacssl.evaluation.probe_fitting import first_minimum, fit_logistic, select_probe
from pacssl.evaluation.quantities import curve_point
from pacssl.evaluation.sample import (
    MAX_MAP_IMAGES,
    MAX_PIVOT_UNITS,
    MAX_VALIDATION_UNITS,
    Units,
    fitting_rows,
    last_fold,
)
from pacssl.evaluation.terms import PROBE_TERMS, Probes, class_means, normal_equations, solve_ridge
from pacssl.losses.loss import Loss, Pairs, average
from pacssl.runtime.reproducibility import stream
from pacssl.utils.progress import progress

_CURVE_LABELS = (10, 30, 100, 300, 1_000, 3_000, 10_000, 30_000)


def fit_pilot(
    prior: EncodedSample,
    loss: Loss,
    classes: list[str],
    *,
    certificate_units: int,
    batch_size: int | None = None,
    repeats: Sequence[int] = (1,),
) -> Pilot:
    """Fit all that a bound needs to have fixed before it sees the certificate split.

    Args:
        prior: The prior split, with an encoder that has not seen the certificate split.
        classes: The names of the labels 0, 1, …. Without any, no probes are fitted.
        certificate_units: The size of the certificate split, which the probes are tuned for.
        batch_size: The units in a batch. Default: the loss's.
        repeats: Each number of averaged passes for which centres are wanted.
    """
    units, batch_size = prior.units, batch_size or loss.batch_size
    if not len(units):
        return Pilot(centres={1: {}})
    generator = stream(prior.device, prior.sample.seed, "probe")
    # A batch needs two units, which the last fold of a very small split does not have.
    validation = last_fold(units) if classes and len(units) >= 8 else units[:MAX_VALIDATION_UNITS]
    pivot = _estimate_pivot(prior, loss, validation[:MAX_PIVOT_UNITS], batch_size, generator)
    pilot, probes = Pilot(), None
    if classes:
        pilot, probes, prior = _fit_probes(prior, validation, classes, certificate_units, generator)
    loss = loss.model_copy(update={"pivot": pivot})
    centres = {
        count: _fit_centres(Meter(loss, batch_size, probes, repeats=count), prior, validation)
        for count in repeats
    }
    return replace(pilot, centres=centres, pivot=pivot)


def fit_pilot_in_sample(
    encoded: EncodedSample, loss: Loss | None, classes: list[str], batch_size: int
) -> Pilot:
    """Fit a posterior's pilot on the certifying sample itself, with draws and views of its own.

    With a `loss`, the pivot and the centres are rounded to grids, and the bounds divide δ among
    their points. With `classes` instead, the features are taken as logits. Their centre costs
    nothing, since PAC-Bayes-kl uses it for the Monte Carlo error alone.
    """
    units, device = encoded.units, encoded.device
    if not loss:
        identity = {"top1_error": np.eye(len(classes) + 1, len(classes), dtype=np.float32)}
        meter = Meter(None, batch_size, Probes.on_device(classes, identity, device))
        centres = _fit_centres(meter, encoded, units)
        return Pilot({1: centres}, classes=classes, probes=identity, in_sample=True)
    generator = stream(device, encoded.sample.seed, "probe")
    pivot = _estimate_pivot(encoded, loss, units[:MAX_PIVOT_UNITS], batch_size, generator)
    if pivot is not None:
        pivot = pivot_on_grid(pivot, loss.pivot_range)
    meter = Meter(loss.model_copy(update={"pivot": pivot}), batch_size)
    centres = {name: c.on_grid() for name, c in _fit_centres(meter, encoded, units).items()}
    return Pilot({1: centres}, pivot, in_sample=True)


def _fit_centres(meter: Meter, encoded: EncodedSample, units: Units) -> dict[str, Centre]:
    some = units[: max(MAX_VALIDATION_UNITS // meter.repeats, 2)]
    sample = replace(encoded.sample, units=some, for_pilot=True)
    moments = meter.moments(replace(encoded, sample=sample), "pilot")
    return {name: centre_from(term) for name, term in moments.items()}


def centre_from(term: Moments) -> Centre:
    """Turn a term's measured mean and variance into its centre for other images."""
    variance = term.spread - (term.mean - term.centre.mean) ** 2
    return Centre(mean=min(term.mean, 0.999), variance=min(max(variance, 0.0), 0.25))


@torch.no_grad()
def _estimate_pivot(
    prior: EncodedSample, loss: Loss, units: Units, batch_size: int, generator: Generator
) -> float | None:
    means = []
    for batch in units.batches(min(batch_size, len(units))):
        prior.redraw(generator)
        term = loss.pivot_term(Pairs(prior.views(pick_rows(batch, generator), generator, 2)))
        if term is None:
            return None
        means.append(float(average(term.double())))
    return sum(means) / len(means)


def _fit_probes(
    prior: EncodedSample, validation: Units, classes: list[str], n: int, generator: Generator
) -> tuple[Pilot, Probes, EncodedSample]:
    """Fit the probe of each term that needs labels, for a certificate on n units.

    Returns the pilot, whose classifiers were fitted on all rows; the same probes as fitted without
    the validation units; and `prior` with the clean outputs of those units cached.
    """
    rows, held_back = fitting_rows(prior.sample), len(validation.rows)
    # In a very small split all rows validate, so the probes must be fitted on those same rows.
    fitted_count = len(rows) - held_back if len(rows) > held_back else held_back
    shuffled = np.random.default_rng([prior.sample.seed, 3]).permutation(fitted_count)
    for_maps = shuffled[:MAX_MAP_IMAGES]  # like `shuffled`, these are positions in `rows`
    # Each chunk has its own draw of the weights, so the probes learn to tolerate their noise.
    with progress("pilot images", len(rows) + len(for_maps) + held_back) as bar:
        clean = prior.encode_clean(rows, generator, bar)
        view_rows = np.concatenate([rows[for_maps], validation.rows])
        views = prior.encode_views(view_rows, generator, bar)
    arrays = {kind: outputs.numpy(force=True) for kind, outputs in clean.items()}
    check_finite(views.numpy(force=True), *arrays.values())

    fitting = {"views": views[: len(for_maps)]}
    if "embeddings" in clean:
        fitting["embeddings"] = clean["embeddings"][for_maps]
    cache = {kind: outputs[-held_back:] for kind, outputs in clean.items()}
    validating, labels = cache | {"views": views[len(for_maps) :]}, prior.labels(rows)

    def predicted_bound(probe: Probes) -> float:
        """Predict the bound on one probe's term, in the form of Bernstein's inequality."""
        (term,) = probe.terms(validating, labels[-held_back:]).values()
        slack = math.sqrt(2 * term.scaled.var() * TYPICAL_COMPLEXITY / n) + TYPICAL_COMPLEXITY / n
        return term.range[1] * (float(term.scaled.mean()) + slack)

    probes = _fit_maps(fitting, labels[for_maps], classes, predicted_bound)
    # The label curve: classifiers on ever more rows, which show what more labels are worth.
    features, targets = arrays["features"], prior.sample.labels[rows]
    for count in _CURVE_LABELS:
        if len(classes) <= count < fitted_count:
            some = shuffled[:count]
            probe = fit_logistic(features[some], targets[some], len(classes))
            probes[curve_point(count).name] = probe

    for_centres = dict(probes)  # these must not have seen the validation units
    pilot, for_centres["top1_error"] = select_probe(prior.sample, rows, features, classes)
    probes |= pilot.probes
    if "embeddings" in arrays:
        name = "top1_error_projection"
        on_head, for_centres[name] = select_probe(prior.sample, rows, arrays["embeddings"], classes)
        probes[name] = on_head.probes["top1_error"]
    for each in (probes, for_centres):  # the curve's last point is the classifier itself
        each[curve_point(len(rows)).name] = each["top1_error"]

    def cached(rows: np.ndarray) -> dict[str, Tensor]:
        return {kind: outputs[rows - validation.edges[0]] for kind, outputs in cache.items()}

    on_device = Probes.on_device(classes, for_centres, prior.device)
    return replace(pilot, probes=probes), on_device, replace(prior, clean=cached)


def _fit_maps(
    inputs: Mapping[str, Tensor],
    labels: Tensor,
    classes: list[str],
    predicted_bound: Callable[[Probes], float],
) -> dict[str, np.ndarray]:
    """Fit the class centres, and a linear map without bias for each loss on the embedding.

    A larger map fits better, but widens its term's range. So each path runs from the strongest
    penalty to the weakest, and the map with the least predicted bound is chosen.
    """
    maps = {"centre_distance": class_means(inputs["views"], labels, len(classes))}
    for loss, path in (("squared_loss", _ridge_path), ("cross_entropy", _logistic_path)):
        for name in (f"probe_{loss}", f"probe_{loss}_clean"):
            kind = PROBE_TERMS[name].reads
            if len(classes) > 1 and kind in inputs:  # with one class, the cross-entropy is always 0
                fitted = path(inputs[kind], labels, len(classes))
                candidates = (Probes(classes, {name: weights}) for weights in fitted)
                maps |= first_minimum(candidates, predicted_bound).tensors
    return {name: weights.numpy(force=True) for name, weights in maps.items()}


def _ridge_path(embeddings: Tensor, labels: Tensor, classes: int) -> Iterator[Tensor]:
    equations = normal_equations(embeddings, labels, embeddings.new_ones(classes))
    return (solve_ridge(equations, 10 ** (-power / 2)) for power in range(-4, 9))


def _logistic_path(embeddings: Tensor, labels: Tensor, classes: int) -> Iterator[Tensor]:
    rows, targets, probe = embeddings.numpy(force=True), labels.numpy(force=True), None
    for penalty in (10, 1, 0.1, 0.01):
        probe = fit_logistic(rows, targets, classes, penalty=penalty, bias=False, start=probe)
        yield torch.from_numpy(probe[:-1]).to(embeddings)
