"""The records on a fixed classifier: their values, their share of δ, and edits of them."""

import json
import math
import re
from dataclasses import asdict, replace

import numpy as np
import pytest
from bounds.senders import CLASSES, issued, senders
from bounds.test_verify import SECOND, changed, edited, places, read, recomputed
from scipy.stats import beta, binom

from pacssl.bounds.certificate import verify
from pacssl.bounds.claims import recertify
from pacssl.bounds.classifier import Decisions, class_errors, shortfalls
from pacssl.settings.evaluation import CertificateSettings

ASKED = {"max_error": 0.15, "coverage": 0.9}
NAMES = [f"holdout.{name}" for name in ("class_error", "answered_error", "abstention", "set_miss")]
IMAGES, GROUPS = senders(1), senders(13)
DRAWN = {
    "images": (IMAGES.predictions(0, 600, 200), IMAGES.about),
    "groups": (GROUPS.predictions(0, 120), GROUPS.about),
}
either = pytest.mark.parametrize("unit", DRAWN)


def stored(certificate):
    return json.loads(json.dumps(asdict(certificate))) | {"format": "pacssl.certificate"}


def test_single_images_by_hand():
    scores, found = DRAWN["images"][0].held_out, issued(*DRAWN["images"], **ASKED)
    wrong, decisions = scores.logits.argmax(axis=1) != scores.labels, Decisions.of(found)
    for label, row in enumerate(class_errors(found["holdout.class_error"])):
        errors, n = wrong[scores.labels == label].sum(), (scores.labels == label).sum()
        assert (row.name, row.units, row.error) == (CLASSES[label], n, errors / n)
        assert row.bound == pytest.approx(beta.isf(0.004, errors + 1, n - errors))
    silent, answers = decisions.abstains(scores.chances), found["holdout.answered_error"]
    tail = binom.cdf(wrong[~silent].sum(), (~silent).sum(), 0.15)
    assert answers.statistics["p_values"][-1] == pytest.approx(tail) and tail <= 0.04
    share = 0.04 / len(answers.statistics["thresholds"])
    bound = beta.isf(share, silent.sum() + 1, (~silent).sum())
    assert found["holdout.abstention"].bound == pytest.approx(bound)
    sets = decisions.sets(scores.chances)
    truths, held = (values[np.arange(600), scores.labels] for values in (scores.chances, sets))
    misses, next_misses = (~held).sum(), (truths <= truths[held].min()).sum()
    assert binom.cdf(misses, 600, 0.1) <= 0.04 < binom.cdf(next_misses, 600, 0.1)
    assert found["holdout.set_miss"].statistics["mean_set_size"] == pytest.approx(sets.sum() / 600)
    assert answers.bound <= 0.15 and answers.claim.endswith("at most 0.1500.")
    assert found["holdout.set_miss"].bound <= 1 - 0.9


def test_groups_by_hand():
    scores, found = DRAWN["groups"][0].held_out, issued(*DRAWN["groups"], **ASKED)
    wrong = scores.logits.argmax(axis=1) != scores.labels
    answered = ~Decisions.of(found).abstains(scores.chances)
    statistics = found["holdout.answered_error"].statistics
    gains = [np.mean((answered * (0.15 - wrong))[scores.groups == group]) for group in range(120)]
    wealth = np.prod(1 + statistics["tally"]["bet"] * np.array(gains) / 0.85)
    assert statistics["p_values"][-1] == pytest.approx(1 / wealth) and wealth >= 25
    row, own = class_errors(found["holdout.class_error"])[3], scores.labels == 3
    errors = np.array([wrong[own & (scores.groups == g)].mean() for g in set(scores.groups[own])])
    assert (row.units, row.error) == (len(errors), pytest.approx(errors.mean()))
    assert np.prod(1 + row.tally.bet * (row.bound - errors) / (1 - row.bound)) == pytest.approx(250)


@either
def test_candidates_and_joint_claims_divide_delta(unit, tmp_path):
    shared = issued(*DRAWN[unit], candidates=2, joint=True, delta=0.2, **ASKED)
    divided = issued(*DRAWN[unit], delta=0.02, **ASKED)
    assert list(shared) == ["holdout.top1_error", *NAMES]
    assert Decisions.of(shared) == Decisions.of(divided)
    for name, certificate in shared.items():
        assert certificate.bound == pytest.approx(divided[name].bound)
        assert math.fsum(entry["delta"] for entry in certificate.ledger) == pytest.approx(0.2)
        certificate.save(tmp_path / "record.json")
        assert verify(tmp_path / "record.json") == certificate
    for found, phrase in ((shared, "hold together."), (divided, "twice the δ.")):
        assert any(text.endswith(phrase) for text in found["holdout.abstention"].assumptions)


@either
def test_rows_that_are_not_counted_change_nothing(unit):
    predictions, about = DRAWN[unit]
    scores = replace(predictions.held_out, counted=predictions.held_out.groups < 100)
    spoilt = replace(scores, logits=np.where(scores.counted[:, None], scores.logits, 0.0))
    one, other = (
        issued(replace(predictions, held_out=s), about, **ASKED) for s in (scores, spoilt)
    )
    assert one == other


@pytest.mark.parametrize("population", [IMAGES, GROUPS], ids=DRAWN)
@pytest.mark.parametrize("tried", [0, 3])
def test_too_few_units(population, tried):
    predictions, about = population.predictions(1, 2, tried), population.about
    names = ["{threshold} <b>", *CLASSES[1:]]
    found = issued(predictions, about, classes=names, joint=True, **ASKED)
    classes, decisions = found["holdout.class_error"], Decisions.of(found)
    assert "holdout.answered_error" not in found and "holdout.abstention" not in found
    assert classes.delta_scope == "joint over the 5 claims of this run"
    unseen = [row for row in class_errors(classes) if not row.units]
    assert {(row.error, row.bound) for row in unseen} == {(None, 1.0)} and classes.bound == 1
    assert f"no image of {len(unseen)} of the classes" in " ".join(classes.assumptions)
    chances = predictions.held_out.chances
    assert decisions.sets(chances).all() and not decisions.abstains(chances).any()
    assert not Decisions.of({}).sets(chances).any()
    assert len(shortfalls(found, predictions, about, CertificateSettings(**ASKED))) == 2


def test_the_units_that_a_shortfall_names_are_enough():
    asked, few = CertificateSettings(max_error=0.1), GROUPS.predictions(0, 40)
    (said,) = shortfalls(issued(few, GROUPS.about, max_error=0.1), few, GROUPS.about, asked)
    needed = int(re.search(r"about (\d+) certifying groups", said)[1])
    more = GROUPS.predictions(0, needed)
    assert not shortfalls(issued(more, GROUPS.about, max_error=0.1), more, GROUPS.about, asked)


@either
def test_an_export_is_certified_on_its_own_logits(unit, tmp_path):
    predictions, about = DRAWN[unit]
    logits = predictions.held_out.logits
    other = replace(predictions, held_out=replace(predictions.held_out, logits=logits.round()))
    given, direct = (
        issued(p, about, 2, delta=0.3, joint=True, **ASKED) for p in (predictions, other)
    )
    again = recertify(given, other, CLASSES, "The export.", {})
    assert {c.quantity: c.bound for c in again} == pytest.approx(
        {name: certificate.bound for name, certificate in direct.items()}
    )
    assert again[0].bound != given["holdout.top1_error"].bound
    assert Decisions.of(again) == Decisions.of(direct) != Decisions.of(given)
    for certificate in again:
        certificate.save(tmp_path / "record.json")
        assert verify(tmp_path / "record.json").predictor == "The export."
        assert certificate.delta_scope == "joint over the 5 claims about this export"


def test_scores_that_do_not_fit_are_not_certified():
    predictions, about = DRAWN["images"]
    with pytest.raises(ValueError, match="9 classes"):
        issued(predictions, about, classes=CLASSES[:9])
    broken = replace(predictions.held_out, logits=predictions.held_out.logits * np.nan)
    with pytest.raises(ValueError, match="not finite"):
        issued(replace(predictions, held_out=broken), about)


@either
def test_careful_edits_are_refused(unit, refusal):
    classes, answers, silent, sets = (stored(issued(*DRAWN[unit], **ASKED)[n]) for n in NAMES)
    listed, passed = (answers["statistics"][key] for key in ("thresholds", "p_values"))
    for record, path, value, reason in [
        (classes, ("classes", 0, "bound"), 0.01, "the row of the class"),
        (classes, ("classes", 0, "units"), 500, "the row of the class"),
        (classes, ("classes", 0), ..., "not those of|the row of the class"),
        (classes, ("threshold",), 0.5, "not those of its quantity"),
        (answers, ("max_error",), 0.1, "its p-values"),
        (answers, ("threshold",), 0.0, "its p-values"),
        (answers, ("threshold",), 0.123, "not on a list"),
        (answers, ("thresholds",), listed[::-1], "not on a list"),
        (answers, ("p_values",), [0.5, *passed[1:]], "after a failure"),
        (answers, ("tally", "rows", 0, 3), 5000, "its tallies"),
        (silent, ("threshold",), 0.0, "every image is answered"),
        (sets, ("coverage",), 0.95, "does not pass"),
        (sets, ("tally", "bet"), None if unit == "groups" else 0.5, "by a bet"),
    ]:
        assert not refusal(record)
        assert re.search(reason, refusal(recomputed(edited(record, ("statistics", *path), value))))
    assert refusal(recomputed(silent | {"quantity": "holdout.set_miss"}))
    assert refusal(recomputed(sets | {"quantity": "drawn.set_miss"}))
    trained = read(SECOND / "vicreg", "holdout.loss")
    origin = {key: trained["statistics"][key] for key in ("loss", "dim", "batch_size")}
    moved = sets | {"statistics": sets["statistics"] | origin, "provenance": trained["provenance"]}
    assert "its max_error is not that of its provenance" in refusal(moved)


@pytest.mark.parametrize("name", NAMES)
def test_no_change_passes_the_seal_or_gives_a_traceback(name, refusal):
    record = read(SECOND / "decisions", name)
    assert not refusal(record, reseal=False)
    for place, value in places(record):
        if all(key == 0 for key in place if isinstance(key, int)):
            for other in (changed(value), ..., 10**400):
                assert refusal(edited(record, place, other), reseal=False), place
