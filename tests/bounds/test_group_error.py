"""The top-1 error on named groups: its coverage, its value, and edits of its record."""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pytest
from bounds.senders import Risks, Senders, measured, senders
from bounds.test_decisions import stored
from bounds.test_verify import edited, recomputed
from scipy.stats import multinomial

from pacssl.bounds.certificate import issue
from pacssl.bounds.certified import certified_bound
from pacssl.bounds.claims import outlook
from pacssl.bounds.evidence import Evidence
from pacssl.bounds.inequalities import population_upper
from pacssl.bounds.moments import Centre
from pacssl.bounds.tallies import _BETS, Tally
from pacssl.quantities import quantity
from pacssl.report.statements import measured_error

TOP1, GROUPS = quantity("top1_error"), senders()
DRAWN = GROUPS.predictions(0, 115)


def evidence(predictions, delta=0.04, **share):
    found = measured(predictions.held_out)
    return found.evidence(TOP1, GROUPS.about, delta, predictions, **share)


def record(predictions, **changes):
    return issue("holdout", TOP1, evidence(predictions, **changes), {})


def shots():
    """Each group is all right or all wrong, and the right ones are the large ones."""
    single = senders(1)
    sizes = np.where(single.logits.argmax(axis=1) == single.labels, 9, 1)
    return Senders(single.logits.repeat(sizes, axis=0), single.labels.repeat(sizes), sizes)


def group_errors(scores):
    wrong = scores.logits.argmax(axis=1) != scores.labels
    return np.bincount(scores.groups, wrong) / np.bincount(scores.groups)


def image_by_image(predictions):
    """Unsound: each image is taken for a group of its own."""
    held_out = replace(predictions.held_out, groups=np.arange(len(predictions.held_out.groups)))
    return replace(predictions, held_out=held_out)


@pytest.mark.parametrize(("population", "tried"), [(senders(variety=2), 30), (shots(), 0)])
def test_unequal_groups_are_covered_where_images_are_not(population, tried):
    risks, delta = Risks(population), 0.1
    draws = [population.predictions(seed, 115, tried) for seed in range(150)]
    sound, unsound = (
        np.array([certified_bound(evidence(drawn, delta))[0] for drawn in variant])
        for variant in (draws, map(image_by_image, draws))
    )
    truth = risks.weights @ risks.wrong
    assert np.mean(sound < truth) <= delta < np.mean(unsound < truth)
    assert sound.mean() < truth + 0.12


@pytest.mark.parametrize("bet", [0.3, 0.9])
def test_the_exact_chance_of_a_miss(bet):
    """Every sample of 30 groups, which are all right, a quarter wrong, or all wrong."""
    kinds, chances, missed = [(0, 0, 9), (1, 0, 4), (1, 0, 1)], [0.5, 0.2, 0.3], 0.0
    for first, second in combinations_with_replacement(range(31), 2):
        counts = first, second - first, 30 - second
        rows = [(*kind, count) for kind, count in zip(kinds, counts, strict=True) if count]
        if Tally(rows=rows, bet=bet).upper(0.2) < 0.35:
            missed += multinomial.pmf(counts, 30, chances)
    assert 0 < missed <= 0.2


def test_it_is_tighter_than_the_bound_from_moments():
    for drawn in (GROUPS.predictions(seed, 115) for seed in range(20)):
        errors, trial = group_errors(drawn.held_out), group_errors(drawn.trial)
        centre = Centre(mean=trial.mean(), variance=trial.var())
        spread = np.mean((errors - centre.mean) ** 2)
        lemma = population_upper(errors.mean(), spread, centre, 115, 0, 0.04)
        assert certified_bound(evidence(drawn))[0] < lemma - 0.005


def test_the_bound_by_hand():
    errors, found = group_errors(DRAWN.held_out), record(DRAWN, candidates=2)
    bet, bound = found.statistics["tally"]["bet"], found.bound
    assert np.prod(1 + bet * (bound - errors) / (1 - bound)) == pytest.approx(2 / 0.04)
    assert measured_error(found) == pytest.approx(errors.mean())
    assert 0.35 < (outlook(found) - errors.mean()) / (bound - errors.mean()) < 0.55


def test_the_trial_alone_sets_the_bet_and_the_order_plays_no_part():
    def bet(**changes):
        return record(replace(DRAWN, **changes)).statistics["tally"]["bet"]

    other = shots().predictions(1, 115)
    assert bet(held_out=other.held_out) == bet() != bet(trial=other.trial) and bet() in _BETS
    backwards = replace(DRAWN.held_out, groups=114 - DRAWN.held_out.groups)
    assert record(replace(DRAWN, held_out=backwards)) == record(DRAWN)


def test_there_is_no_other_bound_to_fall_back_on(refusal):
    found = measured(DRAWN.held_out)
    with pytest.raises(ValueError, match="scores"):
        found.evidence(TOP1, GROUPS.about, 0.04)
    lemma = {"method": "rate", "terms": found.observed.terms, "tally": None}
    statistics = evidence(DRAWN).statistics.model_copy(update=lemma)
    other = Evidence(n=115, kl=0, delta=0.04, statistics=statistics).model_dump(mode="json")
    assert "not those of holdout.top1_error" in refusal(recomputed(stored(record(DRAWN)) | other))


def test_careful_edits_are_refused(refusal):
    found = stored(record(DRAWN))
    assert not refusal(found)
    for path, value, reason in [
        (("tally", "bet"), None, "by a bet"),
        (("tally", "rows", 0, 3), 5000, "not those of 115 units"),
        (("tally", "rows", -1), ..., "not those of 115 units"),
        (("tally", "rows", 0, 1), 1, "leaves images out"),
        (("threshold",), 0.5, "not those of its quantity"),
        (("max_error",), 0.5, "not those of its quantity"),
        (("errors",), 3, "only a binomial bound"),
        (("about", "population"), {}, "not those of holdout.top1_error"),
    ]:
        assert reason in refusal(recomputed(edited(found, ("statistics", *path), value))), path
    assert "not those of its quantity" in refusal(edited(found, ("statistics", "tally"), None))
    assert "its statistics give" in refusal(edited(found, ("statistics", "tally", "bet"), 0.1))
    for name in ("drawn.top1_error", "holdout.top1_error_projection"):
        assert f"not those of {name}" in refusal(recomputed(found | {"quantity": name}))
