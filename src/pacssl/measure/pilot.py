"""Make the pilot, from the prior and the prior split alone.

Probes are fitted on most units and tried on the rest: on its own images a probe is overconfident,
and would mislead both the choice of its penalty and the centres.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn.functional import cross_entropy

from pacssl.errors import InputError
from pacssl.losses.pairs import Pairs, average
from pacssl.measure.accumulator import centres_from
from pacssl.measure.logistic import fit_logistic
from pacssl.measure.meter import Meter
from pacssl.measure.outputs import Outputs, Units, class_means
from pacssl.measure.pilot_sizes import MAP_IMAGES, PIVOT_UNITS, PROBE_IMAGES, TRIAL_UNITS
from pacssl.measure.predictions import scores_of
from pacssl.measure.probe_file import Pilot
from pacssl.measure.supervised import normal_equations, solve
from pacssl.measure.terms import PROBE_TERMS, Probes, logits_of
from pacssl.progress import progress
from pacssl.quantities import curve_point
from pacssl.runtime.seeds import stream

# The classifier's penalty matters only with few images; with more, the weakest will do.
_PENALTIES, _FEW_IMAGES = (3, 1, 0.3, 0.05), 10_000
_COMPLEXITY = 4.0  # about log(1/δ), for predicting a bound


def fit_pilot(
    meter: Meter, outputs: Outputs, classes: list[str], certifying: int, repeats: Sequence[int]
) -> Pilot:
    """For a certificate on so many units, and with centres for each number of `repeats`."""
    meter = replace(meter, split=1)
    generator, units = stream(outputs.labels.device, meter.seed, "probe"), outputs.units
    fitting, trial, probes = units, units[:TRIAL_UNITS], None
    scores = None
    if classes and len(units) >= 8:
        # Few of very large groups, so that their features fit in memory.
        room = max(MAP_IMAGES * len(units) // len(units.rows), 2)
        cut = len(units) - min(len(units) // 4, TRIAL_UNITS, room)
        fitting, trial = units[:cut], units[cut:]
    pivot = _pivot(meter, outputs, trial[:PIVOT_UNITS], generator)
    if classes:
        tried, probes, known = _fit_probes(outputs, fitting, trial, classes, certifying, generator)
        meter, first = replace(meter, probes=tried), trial.edges[0]
        outputs = outputs.with_clean(lambda rows: {k: v[rows - first] for k, v in known.items()})
        scores = scores_of(
            meter, outputs, trial, logits_of(tried.tensors["top1_error"], known["features"])
        )
    meter = replace(meter, loss=meter.loss.model_copy(update={"pivot": pivot}))
    centres = {}
    for count in repeats:
        sample = trial[: max(TRIAL_UNITS // count, 2)]
        moments = replace(meter, repeats=count).measure(outputs, "pilot", units=sample)
        centres[count] = centres_from(moments)
    return Pilot(centres, probes, pivot, scores)


@torch.no_grad()
def _pivot(meter: Meter, outputs: Outputs, units: Units, generator: Generator) -> float | None:
    means = []
    for batch in units.batches(min(meter.batch_size, len(units))):
        outputs.redraw(generator)
        term = meter.loss.pivot_term(Pairs(outputs.views(batch.pick(generator), generator, 2)))
        if term is None:
            return None
        means.append(float(average(term.double())))
    return sum(means) / len(means)


def _fit_probes(
    outputs: Outputs,
    fitting: Units,
    trial: Units,
    classes: list[str],
    certifying: int,
    generator: Generator,
) -> tuple[Probes, Probes, dict[str, Tensor]]:
    """Probes for the trial units to judge, and final ones, whose classifiers saw those too.

    Last come the trial units' clean outputs, so that they are computed once.
    """
    device, count = outputs.labels.device, len(classes)
    order = torch.randperm(len(fitting.rows), generator=generator, device=device).cpu().numpy()
    own, other = fitting.rows[order[:PROBE_IMAGES]], trial.rows
    rows = np.concatenate([own, other])
    labels, few = outputs.labels[rows], min(len(own), MAP_IMAGES)
    # Each batch has its own draw, so the probes learn to bear the weights' noise.
    with progress("features", len(rows) + few + len(other)) as bar:
        read = outputs.all_clean(rows, generator, bar)
        views = outputs.all_views(np.concatenate([own[:few], other]), generator, bar)
    if not all(part.isfinite().all() for part in (views, *read.values())):
        raise InputError(
            "The encoder gave features that are not finite for some images, such as blank ones. "
            "Repair it: a certificate without these images would not cover them."
        )
    sources = {"views": (views[:few], views[few:])}
    if "embeddings" in read:
        sources["embeddings"] = read["embeddings"][:few], read["embeddings"][len(own) :]

    tried = {"centre_distance": class_means(views[:few], labels[:few], count)}
    for name, fit in _MAPS.items():
        # One class has no cross-entropy to speak of.
        if count > 1 and (source := sources.get(PROBE_TERMS[name].reads)):
            maps = (Probes(classes, {name: w}) for w in fit(source[0], labels[:few], count))
            tried |= _tightest(maps, source[1], labels[len(own) :], certifying).tensors
    final = dict(tried)
    for name in ("top1_error", "top1_error_projection"):
        if (features := read.get(PROBE_TERMS[name].reads)) is not None:
            tried[name], penalty = _classifier(features, labels, len(own), trial, count)
            final[name] = fit_logistic(features, labels, count, penalty=penalty, start=tried[name])
    for size in (step * 10**power for power in range(1, 5) for step in (1, 3)):
        if len(labels.unique()) <= size < len(own):
            name = curve_point(size).name
            tried[name] = final[name] = fit_logistic(read["features"][:size], labels[:size], count)
    last = curve_point(len(np.unique(rows))).name
    tried[last], final[last] = tried["top1_error"], final["top1_error"].clone()
    return (
        Probes(classes, tried),
        Probes(classes, final),
        {k: v[len(own) :] for k, v in read.items()},
    )


def _classifier(
    features: Tensor, labels: Tensor, own: int, trial: Units, classes: int
) -> tuple[Tensor, float]:
    """Fitted on the first rows, with the penalty that suits the trial units, which follow them."""
    weights = torch.from_numpy(1 / trial.sizes[trial.groups]).to(features)
    # A class that it never met says nothing about the penalty.
    weights *= torch.isin(labels[own:], labels[:own])
    best: tuple[float, Any, float] = math.inf, None, 0.0
    for penalty in _PENALTIES if own <= _FEW_IMAGES else _PENALTIES[-1:]:
        probe = fit_logistic(features[:own], labels[:own], classes, penalty=penalty, start=best[1])
        losses = cross_entropy(logits_of(probe, features[own:]), labels[own:], reduction="none")
        if (loss := float(losses @ weights)) > best[0]:
            break
        best = loss, probe, penalty
    return best[1:]


def _ridge_maps(embeddings: Tensor, labels: Tensor, classes: int) -> Iterator[Tensor]:
    equations = normal_equations(embeddings, labels, embeddings.new_ones(classes))
    return (solve(equations, 10 ** (-power / 2)) for power in range(-4, 9))


def _logistic_maps(embeddings: Tensor, labels: Tensor, classes: int) -> Iterator[Tensor]:
    probe = None
    for penalty in (10, 1, 0.1, 0.01):
        probe = fit_logistic(embeddings, labels, classes, penalty=penalty, bias=False, start=probe)
        yield probe[:-1]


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
