"""The card and the summary, from real certificates of a made-up classifier."""

import html
import re
from dataclasses import replace

import numpy as np
import pytest
from report.synthetic import AWKWARD, run, write_study

from pacssl.certificates.claims import certify_classifier
from pacssl.certificates.evidence import Attempt, ClaimContext
from pacssl.certificates.population import Population
from pacssl.certificates.request import CertificateSettings
from pacssl.evaluation.scores import Predictions, Scores
from pacssl.report.card import Card, write_card
from pacssl.report.gather import gather, write_results
from pacssl.report.page import write_page
from pacssl.report.rounding import percent
from pacssl.report.study_file import DatasetEntry, RunEntry
from pacssl.report.summary import card_summary, summary

CLASSES = ["healthy", AWKWARD, "tumour"]
ASKED = {"max_error": 0.1, "coverage": 0.9, "negative": "healthy", "sensitivity": 0.9}
POPULATION = Population(labels_from="the class folders", left_out={"labelled Skip": 12})


def scores(seed, count, margin=2.2, classes=3):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=count)
    logits = margin * np.eye(classes)[labels] + rng.normal(size=(count, classes))
    return Scores(logits, labels, np.arange(count), np.ones(count, bool))


def card(test=None, attempt=None, classes=CLASSES, external=False, **asked):
    trial = scores(1, 200, classes=len(classes))
    mistakes = trial.worst_mistakes(3)
    pictures, files = np.zeros((3, 4, 4, 3), np.uint8), [f"trial-{row}.png" for row in mistakes]
    held_out = scores(0, 900, classes=len(classes))
    predictions = Predictions(held_out, trial, mistakes, pictures, files, test=test)
    about = ClaimContext(population=POPULATION, frozen="An encoder.", external=external)
    settings = CertificateSettings(**asked)
    issued = certify_classifier(predictions, classes, about, settings, {}, attempt=attempt)
    data = DatasetEntry(title=AWKWARD, classes=classes, population=POPULATION)
    return Card(data, {record.quantity: record for record in issued}, predictions)


def prose(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup.partition("<body>")[2])).split())


def page(shown, folder):
    write_card(shown, folder / "report.html")
    return (folder / "report.html").read_text("utf-8")


def first_page_and_summary(shown, folder):
    opened = prose(page(shown, folder).partition("<details")[0])
    return opened, " ".join(card_summary(shown, folder).split())


def test_the_first_page_and_the_terminal_say_the_same_in_few_words(tmp_path):
    shown = card(**ASKED)
    assert len(shown.statements) == 7
    for text in first_page_and_summary(shown, tmp_path):
        for record in shown.certificates.values():
            assert f"at most {percent(record.bound, up=True)}" in text
        assert "misses at most 10.00% of the images that are not “healthy”" in text
        assert "all hold together with probability at least 72%" in text  # 1 − 7 × 0.04
        assert "from the class folders" in text and "12 labelled Skip" in text
        assert len(text.split()) < 330
    whole = page(shown, tmp_path)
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


def test_a_later_try_says_so(tmp_path):
    for text in first_page_and_summary(
        card(attempt=Attempt(number=3, labels_changed=True)), tmp_path
    ):
        assert "try 3" in text and "labels changed" in text


def test_matrix_and_mistakes_are_the_trials(tmp_path):
    shown = card()
    trial = shown.predictions.trial
    expected = np.histogram2d(trial.labels, trial.logits.argmax(1), [range(4)] * 2)[0]
    assert shown.confusion() == (CLASSES, expected.tolist())
    files = re.findall("<small>(trial-.*?)</small>", page(shown, tmp_path))
    assert files == shown.predictions.mistaken_files


def test_many_classes_give_a_matrix_that_fits_and_loses_no_image():
    names, counts = card(classes=[f"class {n}" for n in range(50)]).confusion()
    assert len(names) == 21 and names[-1] == "(others)" and np.sum(counts) == 200


def test_own_predictions_have_their_own_matrix_and_nothing_to_deploy(tmp_path):
    shown = card(external=True)
    assert np.sum(shown.confusion()[1]) == 900
    assert "pacssl predict" not in page(shown, tmp_path)
    assert "Confusion" not in page(replace(shown, predictions=None), tmp_path)


def test_a_study_of_frozen_encoders_is_its_winners_card(tmp_path):
    shown, runs = card(), []
    values = {name: record.bound for name, record in shown.certificates.items()}
    for name, own in {
        "small": {"trial.top1_error": 0.3},
        "large": {"trial.top1_error": 0.1} | values,
    }.items():
        common = {"dataset": "scans", "frozen": True, "status": "complete"}
        runs.append(RunEntry(name=name, encoder=name, values=own, **common))
    for name, record in shown.certificates.items():
        record.save(tmp_path / f"runs/large/certificates/{name}.json")
    settings = {"study": "scans", "certificate": {"delta": 0.04, "joint": False}}
    results = gather(tmp_path, settings, {"scans": shown.data}, runs)
    write_results(results, *(tmp_path / n for n in ("results.csv", "curves.csv", "study.json")))
    write_page(results, [], tmp_path / "report.html", {})
    for text in (
        prose((tmp_path / "report.html").read_text()),
        " ".join(summary(tmp_path).split()),
    ):
        assert "large won by its error on the trial" in text and "small 30.00%" in text
        assert not re.search("(?i)prior's|posterior|λ", text)


@pytest.mark.parametrize(
    ("data", "changes", "pointed"),
    [
        ({}, {}, True),
        ({"own": False}, {}, False),
        ({"shape": [32, 32, 1]}, {}, False),
        ({"sizes": {"prior": 15_000, "certificate": 5000, "test": 1000}}, {}, False),
        ({}, {"pretrained": True}, False),
    ],
)
def test_few_own_photos_are_pointed_to_a_pretrained_encoder(tmp_path, data, changes, pointed):
    write_study(
        tmp_path,
        [run(**changes), run(seed=1, **changes)],
        data={"own": True, "shape": [32, 32, 3]} | data,
    )
    assert summary(tmp_path).endswith("\n--encoder facebook/dinov2-small") == pointed
