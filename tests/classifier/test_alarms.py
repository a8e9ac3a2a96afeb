"""Both alarms: how often they are false, and what they catch."""

from dataclasses import replace

import numpy as np
import pytest
from certificates.senders import ASKED, NAMES, issued, senders
from scipy.stats import mannwhitneyu

from pacssl.certificates.reading import monitor_claims
from pacssl.classifier.alarms import log_evidence, monitor_likeness
from pacssl.classifier.tallies import Tally
from pacssl.evaluation.scores import Predictions, Scores


def ever_raised(alarm, error, looks=300):
    """The exact probability that independent errors at this rate ever raise the alarm."""
    quiet = np.ones(1)
    for units in range(1, looks + 1):
        quiet = np.convolve(quiet, [1 - error, error])
        while alarm(Tally.binomial(len(quiet) - 1, units)):
            quiet = quiet[:-1]
    return 1 - quiet.sum()


@pytest.mark.parametrize("bound", [0.03, 0.32, 0.8])
def test_looking_after_every_unit_keeps_the_rate_and_repeating_a_test_does_not(bound):
    sound = ever_raised(lambda tally: log_evidence(tally, bound) >= -np.log(0.04), bound)
    unsound = ever_raised(lambda tally: tally.p_value_below(bound) <= 0.04, bound)
    assert 0.01 < sound <= 0.04 < unsound / 3


@pytest.mark.parametrize("size", [1, 13])
def test_every_claim_is_quiet_on_its_source_and_alarms_on_a_harder_one(size):
    source, harder = senders(size, 3.5, lean=2.2), senders(size, 1.5, lean=2.2)
    random = np.random.default_rng(0)
    found = issued(source.predictions(0, 3000 if size == 1 else 300, 200), source.context, **ASKED)
    assert not any(monitor_claims(found, source.draw(random, 300)).alarm for _ in range(10))
    scores = harder.draw(random, 1500)
    checked = monitor_claims(found, scores)
    assert [(check.quantity, check.alarm) for check in checked.claims] == [(n, True) for n in NAMES]
    error = np.mean(np.bincount(scores.groups, scores.wrong) / np.bincount(scores.groups))
    assert (checked.units, checked.error, checked.rate) == (1500, pytest.approx(error), 0.04)


def test_one_bad_burst_is_one_unit():
    found, count = issued(senders(1).predictions(0, 600), senders(1).context), 50
    burst = Scores(
        np.eye(10)[[1] * count], np.zeros(count, int), np.zeros(count), np.ones(count, bool)
    )
    assert not monitor_claims(found, burst).alarm
    assert monitor_claims(found, replace(burst, groups=np.arange(count))).alarm


def likeness(seed, units, shift=0.0, by_image=False):
    """Groups of 8 photos, whose distances are alike within a group and often tie."""
    random = np.random.default_rng(seed)
    known, new = (
        (random.normal(size=(count, 1)) + random.normal(0, 0.3, (count, 8)) + by).ravel().clip(-1.5)
        for count, by in ((100, 0), (units, shift))
    )
    scores = Scores(np.zeros((800, 2)), np.zeros(800, int), np.arange(800) // 8, np.ones(800, bool))
    groups = np.arange(8 * units) // (1 if by_image else 8)
    return monitor_likeness(Predictions(scores, scores, distances=known), new, groups)


@pytest.mark.parametrize("units", [1, 20])
def test_the_alarm_without_labels_keeps_its_rate_on_groups_and_not_on_their_images(units):
    sound = np.array([likeness(seed, units).p_value for seed in range(300)])
    unsound = np.mean([likeness(seed, units, by_image=True).alarm for seed in range(150)])
    assert np.mean(sound <= 0.01) <= 0.02 < unsound and np.mean(sound <= 0.2) <= 0.24


def test_single_images_may_be_compared_with_whole_groups():
    """A group's mean of skewed distances lies above the median of its images, and the reverse."""
    scores = Scores(np.zeros((800, 2)), np.zeros(800, int), np.arange(800) // 8, np.ones(800, bool))
    sound, by_means = [], []
    for random in map(np.random.default_rng, range(200)):
        known, new = (1 - random.exponential(size=count) ** 2 / 50 for count in (800, 30))
        predictions = Predictions(scores, scores, distances=known)
        sound.append(monitor_likeness(predictions, new, np.arange(30)).alarm)
        by_means.append(mannwhitneyu(new, known.reshape(-1, 8).mean(1), alternative="greater")[1])
    assert np.mean(sound) <= 0.025 and np.mean(np.array(by_means) <= 0.01) > 0.2


def test_rounding_does_not_lift_a_recurring_frame_above_itself():
    scores = Scores(np.zeros((200, 2)), np.zeros(200, int), np.arange(200), np.ones(200, bool))
    predictions = Predictions(scores, scores, distances=np.full(200, 0.25))
    assert not monitor_likeness(predictions, np.full(50, 0.25 + 1e-6), np.arange(50)).alarm


def test_twenty_groups_show_a_shift():
    assert np.mean([likeness(seed, 20, shift=1).alarm for seed in range(30)]) > 0.8
    assert not likeness(0, 20, shift=-3).alarm
