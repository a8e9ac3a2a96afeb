"""Certificates hold as often as they say, and unsound variants of them do not."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from bounds.population import LOSSES, Experiment
from scipy.special import rel_entr, softmax

from pacssl.bounds.claims import Measured
from pacssl.bounds.moments import Centre, Moments, MonteCarlo

DELTA = 0.1


def failures(measured: Measured, risks: dict[str, float], skip: str = "") -> set[str]:
    claims = (claim for claim in measured.claims() if claim.name != skip)
    return {c.name for c in claims if measured.certify(c, DELTA, {}).bound < risks[c.name]}


def with_every_pair_independent(measured: Measured) -> Measured:
    """Unsound: k = r² a batch."""
    size = measured.n * measured.batch_size
    terms = {name: term.model_copy(update={"size": size}) for name, term in measured.terms.items()}
    return replace(measured, terms=terms, n=2 * size, kl=0.0)


def without_monte_carlo_error(measured: Measured) -> Measured:
    """Unsound: the draws' mean passes for exact."""
    exact = MonteCarlo(draws=10**15, mean_scatter=0, spread_scatter=0)
    terms = {
        name: t.model_copy(update={"monte_carlo": exact}) for name, t in measured.terms.items()
    }
    return replace(measured, terms=terms)


@pytest.mark.parametrize("bad", [0.3, 0.01], ids=["common", "rare extreme pairs"])
@pytest.mark.parametrize("loss", LOSSES)
def test_fixed_encoders_are_covered(loss, bad):
    experiment, trials, sound, unsound = Experiment(LOSSES[loss], bad), 50, Counter(), Counter()
    for seed in range(trials):
        measured = experiment.measure(seed, n=100)
        # A posterior that is one point has KL 0, and adds the transfer claims.
        point = failures(replace(measured, kl=0.0), experiment.risks, skip="mcdiarmid")
        sound.update(failures(measured, experiment.risks) | point)
        inflated = with_every_pair_independent(measured)
        unsound.update(failures(inflated, experiment.risks, skip="mcdiarmid"))
    assert max(sound.values(), default=0) <= DELTA * trials
    # In SimCLR's loss, the gap of Jensen's inequality can hide the fault.
    exposed = ["top1_error", "zero_one"] + ["loss"] * ("simclr" not in loss)
    assert min(unsound[name] for name in exposed[: 1 if bad < 0.1 else None]) > DELTA * trials


@pytest.mark.parametrize("loss", LOSSES)
def test_a_posterior_that_memorises_its_sample_is_covered(loss):
    """The prior makes each image bad with chance 0.8, the posterior its own sample with 0.05.

    Images never repeat, so the posterior's true risk is the prior's. Each batch has a fresh draw.
    """
    experiment, n = Experiment(LOSSES[loss], bad=0.8, memorised=0.05), 5000
    kl = n * rel_entr([0.05, 0.95], [0.8, 0.2]).sum()
    measured = experiment.measure(0, n, passes=2, kl=float(kl), memorised=0.05)
    assert {claim.name for claim in measured.claims()} == set(experiment.risks)
    assert not failures(measured, experiment.risks)
    # For this loss, McDiarmid's slack exceeds the overfit even without the KL.
    hidden = {"mcdiarmid"} if loss == "simclr-original" else set()
    assert failures(replace(measured, kl=0.0), experiment.risks) == set(experiment.risks) - hidden


@pytest.mark.parametrize("loss", LOSSES)
def test_certificates_approach_the_true_risks(loss):
    experiment = Experiment(LOSSES[loss], bad=0.05)
    measured = experiment.measure(1, n=5000, passes=2, kl=0.0)
    assert measured.terms["batch_loss"].estimate == pytest.approx(
        experiment.risks["loss"], abs=0.03
    )
    for claim in measured.claims():
        slack = measured.certify(claim, DELTA, {}).bound - experiment.risks[claim.name]
        allowed = {"loss": 0.5, "mcdiarmid": 2, "supje": 0.5, "squared_loss": 0.5}
        assert 0 < slack < allowed.get(claim.name, 0.05), claim.name


@pytest.mark.parametrize("classes", [2, 10])
def test_transfer_bounds_are_attained_by_classes_on_their_own_axes(classes):
    """With f = (0.6·e_y, noise of many dimensions), W = e_y/0.6 is perfect: A = 0.36, T = A²/C."""

    def exact(value: float, high: float) -> Moments:
        centre = Centre(mean=value / high, variance=0)
        return Moments(low=0, high=high, size=10**11, centre=centre, mean=centre.mean, spread=0)

    terms = {"centre_distance": exact(0.64, 2.56), "squared_cosine": exact(0.36**2 / classes, 1)}
    counts = [10**12 // classes] * classes
    measured = Measured("certified", "", "", LOSSES["bt"], 3, 50, 10**12, terms, 0.0, counts)
    # The logits are z·e_y, and the least of z²/C − z is −C/4.
    best = {"squared_loss": 0, "supje": 0.5**2 * 3 - classes / 4}
    for uniform in (False, True):
        for claim in measured.claims():
            bound = measured.certify(claim, DELTA, {}, uniform_classes=uniform).bound
            assert 0 < bound - best[claim.name] < 1e-4


def measured_errors(rows: np.ndarray, n: int, kl: float, centre: Centre) -> Measured:
    """From the error rates of single draws. An error is 0 or 1, so a rate fixes the spread."""
    spreads = rows * (1 - centre.mean) ** 2 + (1 - rows) * centre.mean**2
    sampled = MonteCarlo(
        draws=len(rows),
        mean_scatter=((rows - centre.mean) ** 2).mean(),
        spread_scatter=((spreads - centre.variance) ** 2).mean(),
    )
    moments = {"mean": rows.mean(), "spread": spreads.mean(), "monte_carlo": sampled}
    term = Moments(low=0, high=1, size=n, centre=centre, **moments)
    return Measured("certified", "", "", LOSSES["bt"], 3, n, n, {"top1_error": term}, kl)


def test_a_gibbs_posterior_over_equally_bad_classifiers_is_covered():
    random, n, family, sound, unsound = np.random.default_rng(0), 200, 5000, 0, 0
    for _ in range(200):
        errors = random.binomial(n, 0.3, family) / n
        posterior = softmax(-n * errors)
        kl = float(rel_entr(posterior, 1 / family).sum())
        rows = random.choice(errors, 5000, p=posterior)
        measured = measured_errors(rows, n, kl, Centre(mean=0.3, variance=0.21))
        sound += len(failures(measured, {"top1_error": 0.3}))
        unsound += len(failures(replace(measured, kl=0.0), {"top1_error": 0.3}))
    assert sound <= DELTA * 200 < unsound


def test_rare_terrible_draws_are_covered():
    """One draw in 50 errs on every image and the others on none, so 40 draws often see no error."""
    random, sound, unsound = np.random.default_rng(0), 0, 0
    for _ in range(300):
        rows = (random.random(40) < 0.02).astype(float)
        measured = measured_errors(rows, 10**5, math.log(2), Centre(mean=0, variance=0))
        sound += len(failures(measured, {"top1_error": 0.02}))
        unsound += len(failures(without_monte_carlo_error(measured), {"top1_error": 0.02}))
    assert sound <= DELTA * 300 < unsound
