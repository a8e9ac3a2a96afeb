"""A classifier's claims, on many samples of populations whose risks are exact."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from certificates.senders import ASKED, CLASSES, NAMES, Risks, Senders, issued, senders
from scipy.stats import binom

from pacssl.certificates.evidence import Attempt, ClaimContext, ClassifierEvidence
from pacssl.certificates.methods import compute_bound
from pacssl.certificates.population import Population
from pacssl.certificates.reading import classifier_evidence
from pacssl.classifier.tallies import CountedRows, Tally
from pacssl.evaluation.scores import Predictions, Scores

DELTA = 0.2
GROUPED = ClaimContext(population=Population(unit="group", grouped_by="patient"))


def allowed(delta, trials):
    """Several bounds are exact, so their share of misses scatters around δ."""
    return binom.ppf(0.99, trials, delta) / trials + 1e-9


def outcomes(population, risks, trials, units, validation, context=None, delta=DELTA):
    """The share of samples in which each claim is false, and in which it is issued."""
    false, given = Counter(), Counter()
    for seed in range(trials):
        drawn = population.predictions(seed, units, validation)
        for name, record in issued(
            drawn, context or population.context, delta=delta, **ASKED
        ).items():
            false[name] += risks.broken(record) / trials
            given[name] += 1 / trials
    return [false[name] for name in NAMES], [given[name] for name in NAMES]


@pytest.mark.parametrize("leaning", [False, True])
@pytest.mark.parametrize(("size", "units", "validation"), [(1, 400, 100), (13, 120, 30)])
def test_every_claim_is_covered(size, units, validation, leaning):
    source = senders(size, 3.5, lean=2.2) if leaning else senders(size)
    false, given = outcomes(source, Risks(source), 25, units, validation, delta=0.1)
    assert max(false) <= allowed(0.1, 25) and min(given) > 0.85


def test_repeated_shots_are_covered_as_groups_and_not_as_images():
    as_images = []
    for single in (senders(1), senders(1, 3.5, lean=2.2)):  # the second spends its sensitivity
        sizes = np.where(np.arange(len(single.sizes)) % 6, 1, 60)
        shots = Senders(single.logits.repeat(sizes, axis=0), single.labels.repeat(sizes), sizes)
        false, given = outcomes(shots, Risks(shots), 20, 120, 60, delta=0.1)
        assert max(false) <= 0.15 < min(given)
        by_image = Risks(replace(shots, sizes=np.ones(sizes.sum(), int)))  # what such bounds aim at
        as_images.append(outcomes(shots, by_image, 30, 120, 120, ClaimContext(), 0.04)[0])
    assert np.max(as_images, axis=0).min() > 2 * 0.04


def test_classes_fail_without_the_union():
    risks, missed = Risks(senders(1)), 0
    for seed in range(30):
        sample = CountedRows.of(senders(1).predictions(seed, 600).held_out, grouped=False)
        missed += any([sample.errors(label).upper(DELTA) for label in range(10)] < risks.classes)
    assert missed > 2 * DELTA * 30


def test_the_best_threshold_fails_where_the_sequence_holds():
    """Confidence says nothing here, and every threshold errs a little more than is asked."""
    confidence, labels = np.linspace(0.1, 5, 4000), (np.arange(4000) % 5 == 4).astype(int)
    blind = Senders(np.c_[confidence, 0 * confidence], labels, np.ones(4000, int))
    trials, sound, unsound = 40, 0, 0
    for drawn in (blind.predictions(seed, 400, 100) for seed in range(trials)):
        found = issued(drawn, blind.context, classes=CLASSES[:2], max_error=0.199, delta=DELTA)
        sound += "holdout.answered_error" in found
        held_out, validation = (
            CountedRows.of(s, False) for s in (drawn.held_out, drawn.validation)
        )
        unsound += any(
            held_out.answered_errors(t).p_value(0.199) <= DELTA
            for t in validation.abstention_thresholds()
        )
    assert sound <= DELTA * trials < unsound / 1.5


def test_a_threshold_at_the_samples_own_quantile_misses_too_many():
    risks, missed = Risks(senders(1)), 0
    for seed in range(40):
        scores = senders(1).predictions(seed, 400).held_out
        threshold = np.quantile(1 - scores.probabilities[scores.labels != 0, 0], 0.1)
        missed += risks.miss_rate(threshold) > 0.1
    assert missed > 1.5 * DELTA * 40


def test_false_alarms_in_mixed_groups_are_covered_whichever_threshold_their_positives_choose():
    """Scores are uniform. The worst threshold is the one where the sample flatters most."""
    trials, sound, unsound, random = 40, 0, 0, np.random.default_rng(0)
    scope = {
        "family": "holdout",
        "name": "false_alarm",
        "n": 100,
        "delta": DELTA,
        "context": GROUPED,
    }
    claim = ClassifierEvidence(method="false_alarm", mixed_units=100, **scope)
    tallies = [Tally.binomial(alarms, 100) for alarms in range(100)]
    corrected = [compute_bound(claim.model_copy(update={"tally": t}))[0] for t in tallies]
    plain = [tally.upper(DELTA) for tally in tallies]
    for rates in np.sort(random.random((trials, 100))):  # the largest at each number of alarms
        sound, unsound = sound + any(corrected < rates), unsound + any(plain < rates)
    assert sound <= DELTA * trials < unsound / 3


def test_the_best_of_ten_attempts_is_covered_and_without_their_shares_is_not():
    """Ten classifiers err alike, and independently, on 30% of images."""
    trials, random, corrected, plain = 30, np.random.default_rng(0), 0, 0
    for _ in range(trials):
        bounds = []
        for number in range(1, 11):
            labels = (random.random(200) < 0.3).astype(int)
            scores = Scores(np.tile([1.0, 0.0], (200, 1)), labels, np.arange(200), labels >= 0)
            drawn, asked = Predictions(scores, scores), {"attempt": Attempt(number=number)}
            top1 = issued(drawn, ClaimContext(), classes=CLASSES[:2], delta=0.1, **asked)[NAMES[0]]
            bounds.append([top1.bound, classifier_evidence(top1).tally.upper(0.1)])
        corrected, plain = np.add([corrected, plain], np.min(bounds, axis=0) < 0.3)
    assert corrected <= 0.1 * trials < plain / 4


def test_sets_are_covered_with_unknown_labels_and_not_if_the_sample_adds_their_classes():
    """One image in eight has a class of its own, so no set can cover 95%."""
    single = senders(1)
    labels = np.where(np.arange(len(single.labels)) % 8, single.labels, -1)
    tailed = replace(single, labels=labels)
    for drawn in (tailed.predictions(seed, 300) for seed in range(10)):
        assert "holdout.set_miss" not in issued(drawn, tailed.context, coverage=0.95)
        scores = drawn.held_out
        logits = np.c_[scores.logits, np.zeros(300)]
        known = replace(scores, logits=logits, labels=scores.labels % 11)
        more = [*CLASSES, "those of this sample"]
        unsound = issued(
            replace(drawn, held_out=known), tailed.context, classes=more, coverage=0.95
        )
        assert unsound["holdout.set_miss"].bound < 1 / 8
