"""Classes, abstention and sets, on many samples of a population whose risks are exact."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from bounds.senders import CLASSES, Risks, Senders, senders
from scipy.stats import binom

from pacssl.bounds.calibration import Calibration
from pacssl.bounds.classifier import Sample
from pacssl.bounds.evidence import Circumstances
from pacssl.bounds.inequalities import kl_inverse, population_upper
from pacssl.bounds.moments import Centre
from pacssl.bounds.tallies import Tally

DELTA = 0.2


def calibrations(population, trials, units, tried, about=None, delta=DELTA):
    about = about or population.about
    for seed in range(trials):
        drawn = population.predictions(seed, units, tried)
        held_out, trial = (Sample.of(scores, about) for scores in (drawn.held_out, drawn.trial))
        yield Calibration(held_out, trial, about.population.unit == "group", delta)


def failures(calibration, risks, max_error=0.15, coverage=0.9):
    rows = calibration.class_errors(CLASSES)["class_error"]["classes"]
    threshold = calibration.sets(coverage)["set_miss"]["threshold"]
    found = {
        "class_error": any(np.array([row.bound for row in rows]) < risks.classes),
        "set_miss": risks.set_miss(threshold) > 1 - coverage,
        "has sets": threshold > 0,
    }
    if silent := calibration.abstention(max_error).get("abstention"):
        bound = silent["tally"].upper(calibration.delta / len(silent["thresholds"]))
        found["answered_error"] = risks.answered_error(silent["threshold"]) > max_error
        found["abstention"] = bound < risks.abstention(silent["threshold"])
        found["abstains"] = True
    return [name for name, happened in found.items() if happened]


def shares(runs, risks):
    found = [failures(calibration, risks) for calibration in runs]
    counts = Counter(name for names in found for name in names)
    return Counter({name: count / len(found) for name, count in counts.items()})


CLAIMS = ["class_error", "answered_error", "abstention", "set_miss"]


@pytest.mark.parametrize(("size", "units", "tried"), [(1, 400, 100), (13, 120, 30)])
def test_every_claim_is_covered(size, units, tried):
    population = senders(size)
    found = shares(calibrations(population, 40, units, tried), Risks(population))
    assert max(found[name] for name in CLAIMS) <= DELTA, found
    assert min(found["abstains"], found["has sets"]) > 0.85, found


def test_repeated_shots_are_covered_as_groups_and_not_as_images():
    single = senders(1)
    sizes = np.where(np.arange(len(single.sizes)) % 6, 1, 200)
    shots = Senders(single.logits.repeat(sizes, axis=0), single.labels.repeat(sizes), sizes)
    sound = shares(calibrations(shots, 20, 120, 60), Risks(shots))
    assert max(sound[name] for name in CLAIMS) <= DELTA < sound["abstains"], sound
    by_image = Risks(replace(shots, sizes=np.ones(sizes.sum(), int)))  # what such bounds aim at
    unsound = shares(calibrations(shots, 30, 120, 120, Circumstances(), 0.04), by_image)
    assert min(unsound[name] for name in CLAIMS) > 2 * 0.04, unsound


@pytest.mark.parametrize(("size", "units"), [(1, 600), (13, 120)])
def test_classes_fail_without_the_union(size, units):
    risks, missed = Risks(senders(size)), 0
    for calibration in calibrations(senders(size), 30, units, 60, delta=DELTA):
        each_alone = replace(calibration, delta=DELTA * len(CLASSES))
        rows = each_alone.class_errors(CLASSES)["class_error"]["classes"]
        missed += any(np.array([row.bound for row in rows]) < risks.classes)
    assert missed > DELTA * 30


def test_the_best_threshold_fails_where_the_sequence_holds():
    """Confidence says nothing here, and every threshold errs a little more than is asked."""
    confidence, labels = np.linspace(0.1, 5, 4000), (np.arange(4000) % 5 == 4).astype(int)
    blind = Senders(np.c_[confidence, 0 * confidence], labels, np.ones(4000, int))
    trials, sound, unsound = 60, 0, 0
    for calibration in calibrations(blind, trials, 400, 100):
        sound += bool(calibration.abstention(0.199))
        tests = map(calibration.held_out.answers, calibration.trial.thresholds())
        unsound += any(tally.p_value(0.199) <= DELTA for tally in tests)
    assert sound <= DELTA * trials < unsound / 2


@pytest.mark.parametrize("bet", [0.05, 0.4, 0.98])
@pytest.mark.parametrize(("faults", "size", "chance"), [(1, 1, 0.2), (3, 4, 0.5), (1, 1, 0.01)])
def test_a_bet_is_covered_exactly(bet, faults, size, chance):
    """A unit has `faults` of `size` images wrong by this chance, and else none."""
    mean, missed = chance * faults / size, 0.0
    for count in range(41):
        rows = [(faults, 0, size, count), (0, 0, size, 40 - count)]
        tally = Tally(rows=[row for row in rows if row[3]], bet=bet)
        assert (tally.upper(DELTA) < mean) == (tally.p_value(mean) < DELTA)
        missed += binom.pmf(count, 40, chance) * (tally.upper(DELTA) < mean)
    assert missed <= DELTA


def test_a_bet_is_tighter_on_groups_than_the_kl_bound_and_the_lemma():
    bounds = []
    for run in calibrations(senders(), 20, 120, 30, delta=0.04):
        tally = run.held_out.errors().betting(run.trial.errors(), 0.04)
        variance = sum(n * (f / size - tally.rate) ** 2 for f, _, size, n in tally.rows) / 120
        best = Centre(mean=tally.rate, variance=variance)
        lemma = population_upper(tally.rate, variance, best, 120, 0, 0.04)
        bounds.append([tally.upper(0.04), lemma, kl_inverse(tally.rate, -np.log(0.04) / 120)])
    bet, lemma, kl = np.mean(bounds, axis=0)
    assert bet + 0.005 < lemma < kl
