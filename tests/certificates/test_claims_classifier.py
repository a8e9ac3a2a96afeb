"""The records on a fixed classifier: their values, their share of δ, and edits of them."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
from certificates.senders import ASKED, CLASSES, NAMES, issued, senders
from certificates.stored_records import (
    FIRST,
    SECOND,
    changed,
    edited,
    exact,
    places,
    read,
    recomputed,
    saved,
    stored,
)
from scipy.stats import binom

from pacssl.certificates.certificate import verify
from pacssl.certificates.claims import certify_export
from pacssl.certificates.evidence import Attempt, ClaimContext
from pacssl.certificates.population import Population
from pacssl.certificates.reading import (
    by_quantity,
    certified_decisions,
    class_errors,
    classifier_evidence,
    describe_conditions,
    forecast_bound,
    joint_confidence,
    measured_value,
    refutations,
    result_on_test_split,
    unmet_targets,
)
from pacssl.certificates.request import CertificateSettings
from pacssl.classifier.decisions import Decisions
from pacssl.cli.main import main
from pacssl.evaluation.scores import Predictions
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as

IMAGES, GROUPS = senders(1), senders(13)
DRAWN = {
    "images": (IMAGES.predictions(0, 600, 200), IMAGES.context),
    "groups": (GROUPS.predictions(0, 120), GROUPS.context),
}
FOUND = {unit: issued(*drawn, **ASKED) for unit, drawn in DRAWN.items()}
either = pytest.mark.parametrize("unit", DRAWN)


def with_scores(unit, **changes):
    predictions, context = DRAWN[unit]
    return replace(predictions, held_out=replace(predictions.held_out, **changes)), context


def assert_last_to_pass(scores, held):
    """One more miss would fail, with those that tie with it to within the margin for rounding."""
    more = (scores <= scores[held].min() * (1 + 1e-4)).sum()
    assert binom.cdf((~held).sum(), len(held), 0.1) <= 0.04 < binom.cdf(more, len(held), 0.1)


def test_single_images_by_hand():
    scores, found = DRAWN["images"][0].held_out, FOUND["images"]
    wrong, decisions = scores.logits.argmax(axis=1) != scores.labels, certified_decisions(found)
    assert found["holdout.top1_error"].bound == exact(wrong)
    for label, row in enumerate(class_errors(found["holdout.class_error"])):
        own = wrong[scores.labels == label]
        assert (row.name, row.units, row.error) == (CLASSES[label], len(own), own.mean())
        assert row.bound == exact(own, 0.004)
    silent, answers = decisions.abstains(scores.probabilities), found["holdout.answered_error"]
    tail = binom.cdf(wrong[~silent].sum(), (~silent).sum(), 0.15)
    assert answers.statistics["p_values"][-1] == pytest.approx(tail) and tail <= 0.04
    share = 0.04 / len(answers.statistics["thresholds"])
    assert found["holdout.abstention"].bound == exact(silent, share)
    sets = decisions.sets(scores.probabilities)
    truths, held = (
        values[np.arange(600), scores.labels] for values in (scores.probabilities, sets)
    )
    assert_last_to_pass(truths, held)
    assert found["holdout.set_miss"].statistics["mean_set_size"] == pytest.approx(sets.sum() / 600)
    called, sick = decisions.positive(scores.probabilities), scores.labels != 0
    assert decisions.least_positive == 0.5  # a higher one would pass too
    weak, context = with_scores("images", logits=scores.logits + 5 * (np.arange(10) == 0))
    caught = certified_decisions(issued(weak, context, **ASKED)).positive(
        weak.held_out.probabilities
    )
    assert_last_to_pass(weak.held_out.probabilities[sick, 1:].sum(axis=1), caught[sick])
    assert found["holdout.false_alarm"].bound == exact(called[~sick])
    assert answers.bound <= 0.15 and answers.claim.endswith("at most 0.1500.")
    assert max(found["holdout.set_miss"].bound, found["holdout.miss_rate"].bound) <= 1 - 0.9
    assert not decisions.unmet and not unmet_targets(found, scores)


def test_groups_by_dirichlet_weights():
    scores, found = DRAWN["groups"][0].held_out, FOUND["groups"]
    weights = np.random.default_rng(0).exponential(size=(20_000, 121))

    def exceeding(values, bound, rows=slice(None)):
        groups = scores.groups[rows]
        means = [values[rows][groups == group].mean() for group in np.unique(groups)]
        return np.mean(weights[:, : len(means) + 1] @ (np.append(means, 1) - bound) > 0)

    top1, wrong = found["holdout.top1_error"], scores.logits.argmax(axis=1) != scores.labels
    assert exceeding(wrong, top1.bound) == pytest.approx(0.04, rel=0.1)
    row = class_errors(found["holdout.class_error"])[3]
    assert exceeding(wrong, row.bound, scores.labels == 3) == pytest.approx(0.004, rel=0.3)
    answered = ~certified_decisions(found).abstains(scores.probabilities)
    p_value = found["holdout.answered_error"].statistics["p_values"][-1]
    assert exceeding(np.where(answered, wrong, 0.15), 0.15) == pytest.approx(p_value, abs=0.004)
    error = np.mean(np.bincount(scores.groups, wrong) / np.bincount(scores.groups))
    assert measured_value(top1) == pytest.approx(error)
    assert 0.35 < (forecast_bound(top1) - error) / (top1.bound - error) < 0.55


def test_groups_of_one_kind_have_half_of_delta_for_their_false_alarms():
    predictions, _ = DRAWN["images"]
    found = issued(predictions, GROUPS.context, **ASKED)
    called = certified_decisions(found).positive(predictions.held_out.probabilities)
    assert found[NAMES[-1]].bound == exact(called[predictions.held_out.labels == 0], 0.02)


def test_attempts_candidates_and_joint_claims_divide_delta(tmp_path):
    unit, attempt = "images", Attempt(number=3, labels_changed=True)
    shared = issued(*DRAWN[unit], 2, attempt=attempt, joint=True, delta=0.84, **ASKED)
    divided = issued(*DRAWN[unit], delta=0.84 * 0.2 / 6 / 2 / 7, **ASKED)
    assert list(shared) == NAMES and certified_decisions(shared) == certified_decisions(divided)
    for name, certificate in shared.items():
        assert certificate.bound == pytest.approx(divided[name].bound)
        assert math.fsum(entry["delta"] for entry in certificate.ledger) == pytest.approx(0.84)
        assert "this is attempt 3, after certifying labels changed" in certificate.claim
    assert main(["verify", saved(shared, tmp_path)]) == 0
    assert len(describe_conditions(shared[NAMES[0]])) == 2
    assert (joint_confidence(shared), joint_confidence(FOUND[unit])) == (0.16, 0.72)


def test_the_shares_of_all_attempts_sum_to_one():
    shares = [Attempt(number=number).share for number in range(1, 1001)]
    assert shares[:2] == [0.8, 0.1] and sum(shares) == pytest.approx(1 - 0.2 / 1000)


@either
def test_rows_that_are_not_counted_change_nothing(unit):
    scores = DRAWN[unit][0].held_out
    counted = scores.groups < 100
    one, other = (
        issued(*with_scores(unit, counted=counted, logits=logits), **ASKED)
        for logits in (scores.logits, np.where(counted[:, None], scores.logits, 0.0))
    )
    assert [(c.n, c.claim) for c in one.values()] == [(100, c.claim) for c in other.values()]


def test_a_forced_error_counts_against_every_claim():
    """Of 800 images that are all right and sure, the forced ones are the only errors."""
    labels = np.arange(800) % 10
    logits = 9 * np.eye(10)[labels]
    scores = replace(IMAGES.draw(np.random.default_rng(0), 800), logits=logits, labels=labels)
    marked = Predictions(replace(scores, forced_errors=np.arange(800) < 20), scores)
    found = issued(marked, IMAGES.context, **ASKED)
    errors = {
        name: c.tally and c.tally.errors
        for name in NAMES
        if (c := classifier_evidence(found[name]))
    }
    assert list(errors.values()) == [20, None, 20, 0, 20, 18, 2]
    assert {row.tally.errors for row in class_errors(found[NAMES[1]])} == {2}


@pytest.mark.parametrize("outside", [-1, 10, 77])
def test_a_label_outside_the_classes_is_an_error_a_miss_and_a_positive(outside):
    scores = DRAWN["images"][0].held_out
    labels = np.where(np.arange(600) < 20, outside, scores.labels)
    found = issued(*with_scores("images", labels=labels), **ASKED)
    top1, classes, _, _, sets, missed, _ = (classifier_evidence(found[name]) for name in NAMES)
    assert top1.errors == 20 + scores.wrong[20:].sum()
    assert sum(row.units for row in classes.classes) == 580
    truths = scores.probabilities[np.arange(600), scores.labels]
    assert sets.tally.errors == 20 + (truths[20:] < sets.threshold).sum()
    assert missed.tally.units == (labels != 0).sum()


@pytest.mark.parametrize("population", [IMAGES, GROUPS], ids=DRAWN)
@pytest.mark.parametrize("validation", [0, 3])
def test_what_fails_its_test_is_not_claimed_and_not_decided(population, validation):
    predictions, names = population.predictions(1, 2, validation), [*CLASSES[:9], "{threshold} <b>"]
    found = issued(predictions, population.context, classes=names, joint=True, **ASKED)
    classes, decisions = found["holdout.class_error"], certified_decisions(found)
    assert list(found) == NAMES[:2] and classes.delta_scope == "joint over the 7 claims of this run"
    unseen = [row for row in class_errors(classes) if not row.units]
    assert {(row.error, row.bound) for row in unseen} == {(None, 1.0)} and classes.bound == 1
    assert f"no image of {len(unseen)} of the classes" in " ".join(classes.assumptions)
    sure = np.eye(10)
    assert decisions.abstains(sure).all() and decisions.positive(sure).all()
    assert decisions.least_chance is None and not decisions.sets(sure).any()
    assert (len(unmet_targets(found, predictions.held_out)), len(decisions.unmet)) == (3, 2)
    assert not certified_decisions(issued(predictions, population.context)).abstains(sure / 9).any()


def test_the_units_that_an_unmet_target_names_are_enough():
    few = GROUPS.predictions(0, 30)
    (advice,) = unmet_targets(issued(few, GROUPS.context, max_error=0.1), few.held_out)
    more = GROUPS.predictions(0, int(re.search(r"about (\d+) certifying groups", advice)[1]))
    assert not unmet_targets(issued(more, GROUPS.context, max_error=0.1), more.held_out)


def test_what_cannot_be_asked_names_its_key():
    with pytest.raises(InputError, match="go together"):
        validate_as(CertificateSettings, {"sensitivity": 0.9})
    with pytest.raises(InputError, match="`negative` is '0', and the classes are class 0, class 1"):
        issued(*DRAWN["images"], negative=0, sensitivity=0.9)
    with pytest.raises(InputError, match="`coverage` needs labels"):
        CertificateSettings(coverage=0.9).check_classes([])


def test_every_claim_names_its_labels_and_what_was_left_out():
    left_out = {"labelled Skip": 12, "unreadable": 1}
    context = ClaimContext(population=Population(labels_from="the folders", left_out=left_out))
    for record in issued(DRAWN["images"][0], context, **ASKED).values():
        assert (
            "(labels from the folders; left out: images labelled Skip, unreadable)" in record.claim
        )
        assert "12 labelled Skip" in " ".join(record.assumptions)


@pytest.mark.parametrize("size", [1, 13], ids=DRAWN)
def test_a_test_split_from_a_harder_source_refutes_the_claims_first(size, tmp_path, capsys):
    predictions, context = DRAWN["images" if size == 1 else "groups"]
    same, harder = (
        issued(replace(predictions, test=p.draw(np.random.default_rng(1), 300)), context, **ASKED)
        for p in (senders(size), senders(size, skill=1.5))
    )
    assert not refutations(same) and result_on_test_split(same[NAMES[0]]).units == 300
    first, *others = refutations(reversed(harder.values()))
    assert f"{result_on_test_split(harder[NAMES[0]]).value:.2%} on 300" in first and len(others) > 3
    assert harder[NAMES[0]].claim.startswith(first)
    assert harder[NAMES[0]].bound == same[NAMES[0]].bound
    assert main(["verify", saved(harder, tmp_path)]) == 0
    assert capsys.readouterr().out.startswith(first)
    assert refutations(certify_export(harder, predictions, CLASSES, "Export.", {}))[0] == first


def test_an_export_is_certified_on_its_own_logits(tmp_path):
    predictions, context = DRAWN["images"]
    other, _ = with_scores("images", logits=predictions.held_out.logits.round())
    asked = ASKED | {"delta": 0.3, "joint": True, "attempt": Attempt(number=2)}
    given, direct = (issued(p, context, 2, **asked) for p in (predictions, other))
    again = certify_export(given, other, CLASSES, "The export.", {})
    assert [c.bound for c in again.values()] == pytest.approx([c.bound for c in direct.values()])
    assert certified_decisions(again) == certified_decisions(direct) != certified_decisions(given)
    assert main(["verify", saved(again, tmp_path)]) == 0
    words = {(certificate.predictor, certificate.delta_scope) for certificate in again.values()}
    assert words == {("The export.", "joint over the 7 claims about this export")}


def test_scores_that_do_not_fit_are_not_certified():
    with pytest.raises(ValueError, match="9 classes"):
        issued(*DRAWN["images"], classes=CLASSES[:9])
    with pytest.raises(ValueError, match="not finite"):
        issued(*with_scores("images", logits=np.full((600, 10), np.nan)))


def test_a_folder_that_mixes_runs_does_not_verify(tmp_path, capsys):
    found, logits = FOUND["images"], DRAWN["images"][0].held_out.logits
    others = {
        "scores": issued(*with_scores("images", logits=logits * 2), **ASKED),
        "request": issued(*DRAWN["images"], coverage=0.8),
        "attempt": issued(*DRAWN["images"], attempt=Attempt(), **ASKED),
        "kind of provenance": {
            k: replace(c, provenance={"encoder": {"name": ""}}) for k, c in found.items()
        },
    }
    for difference, other in others.items():
        assert main(["verify", saved(found | {NAMES[4]: other[NAMES[4]]}, tmp_path)]) == 1
        assert f"differ in their {difference}" in capsys.readouterr().err
    old = [verify(SECOND / "bets" / f"{NAMES[0]}.json"), *map(verify, SECOND.glob("groups/*"))]
    assert main(["verify", saved(old, tmp_path / "old")]) == 1
    assert main(["verify", *map(str, (tmp_path / "old").iterdir())]) == 0


def test_old_records_are_read_as_they_were_certified():
    records = by_quantity(map(verify, SECOND.glob("decisions/*")))
    decisions = certified_decisions(records)
    assert decisions.least_confidence == records[NAMES[2]].statistics["threshold"]
    assert decisions.least_chance == records[NAMES[4]].statistics["threshold"]
    assert certified_decisions([records[NAMES[1]]]).abstains(np.eye(3)).all()
    for folder in (FIRST / "certify", SECOND / "frozen"):
        top1 = verify(folder / f"{NAMES[0]}.json")
        assert measured_value(top1) == top1.statistics["errors"] / top1.n
        assert joint_confidence([top1]) == 0.96 and certified_decisions([top1]) == Decisions()


@either
def test_careful_edits_are_refused(unit, refusal):
    top1, classes, answers, silent, sets, missed, alarms = map(stored, FOUND[unit].values())
    listed, passed = (answers["statistics"][key] for key in ("thresholds", "p_values"))
    for record, path, value, reason in [
        (top1, ("tally", "rows", -1), ..., "its tallies"),
        (top1, ("tally", "rows", 0, 1), 1, "leaves images out"),
        (top1, ("errors",), 3, "its errors"),
        (classes, ("classes", 0, "bound"), 0.01, "the row of the class"),
        (classes, ("classes", 0, "units"), 500, "the row of the class"),
        (classes, ("classes", 0), ..., "the row of the class"),
        (classes, ("threshold",), 0.5, "not those of its quantity"),
        (answers, ("max_error",), 0.1, "its p-values"),
        (answers, ("threshold",), 0.0, "its p-values"),
        (answers, ("threshold",), 0.123, "not on a list"),
        (answers, ("thresholds",), listed[::-1], "not on a list"),
        (answers, ("p_values",), [0.5, *passed[1:]], "after a failure"),
        (answers, ("tally", "rows", 0, 3), 5000, "its tallies"),
        (silent, ("threshold",), 0.0, "every image is answered"),
        (sets, ("coverage",), 0.95, "does not pass"),
        (sets, ("attempt",), {"number": 9}, "does not pass"),
        (missed, ("sensitivity",), 0.999, "does not pass"),
        (alarms, ("negative",), None, "the negative class"),
    ]:
        assert re.search(reason, refusal(recomputed(edited(record, ("statistics", *path), value))))
    assert not any(map(refusal, (top1, classes, answers, silent, sets, missed, alarms)))
    for name in ("holdout.set_miss", "drawn.abstention"):
        assert f"not those of {name}" in refusal(recomputed(silent | {"quantity": name}))
    moved = sets | {"provenance": read(SECOND / "vicreg", "holdout.loss")["provenance"]}
    assert "its max_error is not that of its provenance" in refusal(moved)


@pytest.mark.parametrize("name", ["2: answered_error", "3: false_alarm"])
def test_no_change_passes_the_seal_or_gives_a_traceback(name, refusal, tmp_path):
    folder = SECOND / "decisions" if name[0] == "2" else tmp_path
    saved(FOUND["groups"], tmp_path)
    record = read(folder, f"holdout.{name[3:]}")
    assert not refusal(record, reseal=False)
    for place, value in places(record):
        if all(key == 0 for key in place if isinstance(key, int)):
            for other in (changed(value), ..., 10**400):
                assert refusal(edited(record, place, other), reseal=False), place
