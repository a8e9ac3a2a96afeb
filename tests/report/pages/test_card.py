"""The model card, as a page and in the terminal."""

import re
from dataclasses import replace

import numpy as np
import pytest
from report.classifiers import (
    ASKED,
    CLASSES,
    card,
    card_page,
    first_page_and_summary,
    prose,
    scores,
)
from report.synthetic import run, write_study

from pacssl.certificates.claims import EvaluatedModel, certify
from pacssl.certificates.evidence import Attempt, ClaimContext
from pacssl.certificates.reading import measured_value
from pacssl.certificates.request import CertificateSettings
from pacssl.evaluation.scores import Predictions
from pacssl.report.formatting import format_percent
from pacssl.report.pages.html_pages import write_page
from pacssl.report.pages.summary import summarise_study
from pacssl.report.results import build_results, write_results
from pacssl.report.study_file import RunEntry


def test_the_first_page_and_the_terminal_say_the_same_in_few_words(tmp_path):
    shown = card(**ASKED)
    assert len(shown.statements) == 7
    for text in first_page_and_summary(shown, tmp_path):
        for record in shown.certificates.values():
            assert f"at most {format_percent(record.bound, up=True)}" in text
        assert "misses at most 10.00% of the images that are not “healthy”" in text
        assert "all hold together with probability at least 72%" in text  # 1 − 7 × 0.04
        assert "from the class folders" in text and "12 labelled Skip" in text
        assert len(text.split()) < 400
    whole = card_page(shown, tmp_path)
    assert not re.search(r"λ|\d{7}", prose(whole)) and "<b>Café" not in whole


def test_joint_claims_state_one_probability(tmp_path):
    for text in first_page_and_summary(card(joint=True, **ASKED), tmp_path):
        assert "They all hold together with probability at least 96%" in text


@pytest.mark.parametrize(("margin", "refuted"), [(2.2, False), (1.0, True)])
def test_the_test_error_stands_beside_the_bound_and_first_if_it_refutes(tmp_path, margin, refuted):
    test = scores(2, 400, margin)
    for text in first_page_and_summary(card(test), tmp_path):
        before, _, after = text.partition("at most")
        assert f"{test.wrong.mean():.2%}" in after[:80]
        assert ("refute" in before) == refuted


def test_a_later_attempt_says_so(tmp_path):
    for text in first_page_and_summary(
        card(attempt=Attempt(number=3, labels_changed=True)), tmp_path
    ):
        assert "attempt 3" in text and "labels changed" in text


def test_matrix_and_mistakes_are_those_of_validation(tmp_path):
    shown = card()
    validation = shown.predictions.validation
    expected = np.histogram2d(validation.labels, validation.logits.argmax(1), [range(4)] * 2)[0]
    (matrix,) = shown.confusion_matrices()
    assert (matrix.classes, matrix.decisions, matrix.counts) == (
        CLASSES,
        CLASSES,
        expected.tolist(),
    )
    files = re.findall("<small>(validation-.*?)</small>", card_page(shown, tmp_path))
    assert files == shown.predictions.mistaken_files


def test_many_classes_give_a_matrix_that_fits_and_loses_no_image():
    (matrix,) = card(classes=[f"class {n}" for n in range(50)]).confusion_matrices()
    assert matrix.classes[20:] == ["(others)"] and np.sum(matrix.counts) == 200


def test_the_matrices_recount_the_certified_rates():
    shown = card(external=True, **ASKED)  # its matrices are of the certifying rows
    positives, classes = (np.array(matrix.counts) for matrix in shown.confusion_matrices())
    answered = classes[:, :-1]
    rates = {
        "false_alarm": positives[0, 1] / positives[0].sum(),
        "miss_rate": positives[1, 0] / positives[1].sum(),
        "abstention": classes[:, -1].sum() / 900,
        "answered_error": 1 - answered.trace() / answered.sum(),
    }
    for name, rate in rates.items():
        assert 0 < rate == pytest.approx(measured_value(shown.certificates[f"holdout.{name}"]))
    assert positives[:, 0].sum() != np.sum(shown.predictions.held_out.predicted == 0)


def test_the_first_page_gives_the_verdict_the_date_and_the_encoder(tmp_path):
    shown = replace(card(), certified_on="2020-02-03")
    cards = {
        "Certified": shown,
        "Certified, with warnings": replace(shown, study_warnings=["A doubt."]),
        "Target not met": replace(shown, unmet_targets=["A target."]),
        "Refuted": replace(shown, certificates=card(scores(2, 400, 1.0)).certificates),
    }
    for verdict, one in cards.items():
        text = first_page_and_summary(one, tmp_path)[0]
        assert f"Verdict{verdict}." in text and "Date2020-02-03 ModelAn encoder." in text


def test_a_trained_encoders_card_counts_its_unlabelled_images(tmp_path):
    frozen = card()
    frozen = replace(frozen, data=frozen.data.model_copy(update={"unlabelled": 2250}))
    model = EvaluatedModel(context=ClaimContext(), predictions=frozen.predictions, classes=CLASSES)
    trained = replace(frozen, certificates=certify(model, CertificateSettings()))
    for shown in (frozen, trained):
        for text in first_page_and_summary(shown, tmp_path):
            assert ("trained on 2,250 unlabelled images" in text) == (shown is trained)


def test_a_users_predictions_have_their_own_matrix_and_nothing_to_deploy(tmp_path):
    shown = card(external=True)
    assert np.sum(shown.confusion_matrices()[0].counts) == 900
    assert "pacssl predict" not in card_page(shown, tmp_path)
    assert "Confusion" not in card_page(replace(shown, predictions=None), tmp_path)


def test_a_study_of_frozen_encoders_is_its_winners_card(tmp_path):
    shown, runs = card(), []
    values = {name: record.bound for name, record in shown.certificates.items()}
    for name, numbers in {
        "small": {"trial.top1_error": 0.3},
        "large": {"trial.top1_error": 0.1} | values,
    }.items():
        common = {"dataset": "scans", "frozen": True, "status": "complete"}
        runs.append(RunEntry(name=name, encoder=name, values=numbers, **common))
    for name, record in shown.certificates.items():
        record.save(tmp_path / f"runs/large/certificates/{name}.json")
    settings = {"study": "scans", "certificate": {"delta": 0.04, "joint": False}}
    results = build_results(tmp_path, settings, {"scans": shown.data}, runs)
    write_results(results, *(tmp_path / n for n in ("results.csv", "curves.csv", "study.json")))
    write_page(results, [], tmp_path / "report.html", {})
    for text in (
        prose((tmp_path / "report.html").read_text()),
        " ".join(summarise_study(tmp_path).split()),
    ):
        assert "large was chosen for its validation error" in text and "small 30.00%" in text
        assert not re.search("(?i)prior's|posterior|λ", text)


def test_a_bound_of_100_percent_is_no_guarantee(tmp_path):
    shown, useless = card(), scores(0, 900, margin=-30)
    asked = CertificateSettings(negative="a", sensitivity=0.9)
    predictions = Predictions(useless, useless)
    model = EvaluatedModel(context=shown.context, predictions=predictions, classes=list("abc"))
    for text in first_page_and_summary(
        replace(shown, certificates=certify(model, asked)), tmp_path
    ):
        assert "at most 100" not in text and text.lower().count("nothing is guaranteed") == 3
    write_study(tmp_path, [run(values={"holdout.top1_error": 0.99996})])
    assert "has no guarantee" in " ".join(summarise_study(tmp_path).split())
