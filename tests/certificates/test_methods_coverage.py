"""Certificates of fixed networks hold as often as they say, and unsound variants of them do not."""

from collections import Counter
from dataclasses import replace

import pytest
from certificates.exact_risks import BATCH, simclr_tangent
from certificates.finite_population import (
    DELTA,
    IMAGE_BY_IMAGE,
    LOSSES,
    UNIFORM,
    badness,
    experiment,
    issued,
    missed,
    missed_unchecked,
    network,
    sample,
)
from scipy.stats import binom

from pacssl.certificates.evidence import TermEvidence
from pacssl.certificates.methods import compute_bound
from pacssl.evaluation.moments import Centre, Measurement, Moments
from pacssl.evaluation.quantities import curve_labels
from pacssl.models.distribution import Gaussian

PROBES = [
    f"probe_{loss}{suffix}"
    for loss in ("squared_loss", "supje", "cross_entropy")
    for suffix in ("", "_clean")
]


def allowed(name, trials):
    """Clopper–Pearson wastes nothing of δ, so its misses scatter about δ·trials."""
    return binom.isf(0.02, trials, DELTA) if name.startswith("top1") else DELTA * trials


@pytest.mark.parametrize(
    ("loss", "bad"),
    [*((loss, 0.3) for loss in LOSSES), ("vicreg", 0.01), ("bt", 0.01), ("simclr", 0.01)],
)
def test_fixed_encoders_are_covered(loss, bad):
    """Bad pairs are common, or rare and extreme. Unsound: all r² entries count as independent."""
    run, weights = experiment(loss, bad, probes=loss == "vicreg"), network(bad)
    risks, trials, sound, unsound = run.risks(weights), 30, Counter(), Counter()
    for seed in range(trials):
        measured = run.measure("holdout", weights, sample(seed, 100), seed)
        sound.update(missed(measured, risks))
        unsound.update(missed_unchecked(measured, risks, size=lambda _: 100 * BATCH))
    assert all(count <= allowed(name, trials) for name, count in sound.items()), sound
    # The gap of Jensen's inequality can hide the flaw in SimCLR's loss, and rare pairs in any.
    exposed = ["zero_one", *set(PROBES) & set(risks)]
    if bad > 0.1 and "simclr" not in loss:
        exposed.append("loss")
    assert min(unsound[name] for name in exposed) > DELTA * trials, unsound


def test_passes_lower_the_spread_and_add_no_units():
    """Unsound: each pass counts as a new sample."""
    run, weights = experiment("vicreg", 0.3), network(0.3)
    risks, trials, sound, unsound = run.risks(weights), 20, Counter(), Counter()
    for seed in range(trials):
        measured = run.measure("holdout", weights, sample(seed, BATCH), seed, passes=8)
        sound.update(missed(measured, risks))
        unsound.update(missed_unchecked(measured, risks, size=lambda term: 8 * term.size))
    assert all(count <= allowed(name, trials) for name, count in sound.items()), sound
    assert min(unsound[name] for name in PROBES) > DELTA * trials, unsound

    once, often = (run.measure("holdout", weights, sample(0, 500), 0, passes) for passes in (1, 4))
    for name in ("loss_kernel", "zero_one"):
        single, averaged = once.terms[name], often.terms[name]
        assert single.size == averaged.size == 250
        assert averaged.spread < 0.95 * single.spread


@pytest.mark.parametrize("factor", [1, 0.2, 5], ids=["good", "too small", "too large"])
@pytest.mark.parametrize("loss", ["simclr", "simclr-original"])
def test_simclr_is_covered_at_any_pivot(loss, factor):
    """The bound must cover the tangent too, whose gap to the loss would otherwise hide a flaw."""
    run, weights, trials = experiment(loss, 0.3, probes=False), network(0.3), 20
    truth, pivot = run.risks(weights)["loss"], factor * run.pilot.pivot
    tangent = simclr_tangent(run.settings, pivot, UNIFORM, badness(weights))
    run = replace(run, pilot=replace(run.pilot, pivot=pivot))
    assert 0 < tangent - truth < 0.2 if factor == 1 else tangent - truth > 0.5

    def measured(seed, n):
        return run.measure("holdout", weights, sample(seed, n), seed)

    large = measured(0, 5000)
    estimate = large.terms["loss_kernel"].estimate + large.build_loss().constant()
    assert estimate == pytest.approx(tangent, rel=0.015)
    bounds = [issued([measured(seed, 100)])["holdout.loss"].bound for seed in range(trials)]
    assert sum(bound < min(tangent, run.loss.range[1]) for bound in bounds) <= DELTA * trials


def test_the_points_of_the_label_curve_hold_together():
    """Unsound: each point at the whole δ."""
    run, weights, trials, sound, unsound = experiment("vicreg", 0.3), network(0.3), 80, 0, 0
    risks, probes = run.risks(weights), run.pilot.probes
    curve = {name: probe for name, probe in probes.items() if curve_labels(name)}
    run = replace(run, pilot=replace(run.pilot, probes=curve))
    assert sorted(map(curve_labels, curve)) == [10, 30, 100, 300, 600]
    for seed in range(trials):
        measured = run.measure("holdout", weights, sample(seed, BATCH), seed)
        sound += bool(missed(measured, risks) & set(curve))
        unsound += bool(missed_unchecked(measured, risks) & set(curve))
    assert sound <= DELTA * trials < unsound


@pytest.mark.parametrize("loss", LOSSES)
def test_certificates_approach_the_true_risks(loss):
    run = experiment(loss, 0.01, probes=loss in ("vicreg", "bt"))
    posterior = Gaussian.around(network(0.01), 1.0)
    risks = run.risks(posterior)
    measured = run.measure("certified", posterior, sample(1, 3000), 1, passes=2)
    assert measured.estimates()["empirical_loss"] == pytest.approx(risks["loss"], abs=0.03)
    for name, certificate in issued([measured]).items():
        slack = certificate.bound - risks[name := name.removeprefix("certified.")]
        narrow = name == "zero_one" or name.startswith("top1")
        assert 0 < slack < (0.06 if narrow else 2.5 if name == "mcdiarmid" else 0.7), name


@pytest.mark.parametrize("family", ["holdout", "certified"])
@pytest.mark.parametrize("classes", [2, 10])
def test_transfer_bounds_are_attained_by_classes_on_their_own_axes(classes, family):
    """With f = (0.6·e_y, noise of many dimensions), W = e_y/0.6 is perfect: A = 0.36, T = A²/C."""

    def exact(value, high, order):
        centre = Centre(mean=value / high, variance=0)
        moments = {"centre": centre, "mean": centre.mean, "spread": 0}
        return Moments(low=0, high=high, size=10**11, order=order, **moments)

    measured = Measurement(
        family=family,
        n=10**12,
        loss=LOSSES["bt"],
        dim=3,
        batch_size=50,
        terms={
            "centre_distance": exact(0.64, 2.56, 1),
            "squared_cosine": exact(0.36**2 / classes, 1, 2),
        },
        class_counts=[10**12 // classes] * classes,
    )
    # The logits are z·e_y, and the least of z²/C − z is −C/4.
    best = {"squared_loss": 0, "supje": 0.5**2 * 3 - classes / 4}
    assert {entry.name for entry in measured.quantities()} == set(best)
    for uniform in (False, True):
        for entry in measured.quantities():
            evidence = TermEvidence.of(
                measured, entry, IMAGE_BY_IMAGE, delta=DELTA, uniform_classes=uniform
            )
            assert 0 < compute_bound(evidence)[0] - best[entry.name] < 1e-4
