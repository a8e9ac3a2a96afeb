"""Model cards with real certificates, for a made-up classifier."""

import html
import re

import numpy as np
from report.synthetic import AWKWARD

from pacssl.certificates.claims import EvaluatedModel, certify
from pacssl.certificates.evidence import ClaimContext
from pacssl.certificates.population import Population
from pacssl.certificates.request import CertificateSettings
from pacssl.evaluation.scores import Predictions, Scores
from pacssl.report.pages.card import Card
from pacssl.report.pages.html_pages import write_card
from pacssl.report.pages.summary import summarise_card
from pacssl.report.study_file import DatasetEntry

CLASSES = ["healthy", AWKWARD, "tumour"]
ASKED = {"max_error": 0.1, "coverage": 0.9, "negative": "healthy", "sensitivity": 0.9}
POPULATION = Population(labels_from="the class folders", left_out={"labelled Skip": 12})


def scores(seed, count, margin=2.2, classes=3):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=count)
    logits = margin * np.eye(classes)[labels] + rng.normal(size=(count, classes))
    return Scores(logits, labels, np.arange(count), np.ones(count, bool))


def card(test=None, attempt=None, classes=CLASSES, external=False, **asked):
    validation = scores(1, 200, classes=len(classes))
    mistakes = validation.worst_mistakes(3)
    pictures = np.zeros((3, 4, 4, 3), np.uint8)
    files = [f"validation-{row}.png" for row in mistakes]
    held_out = scores(0, 900, classes=len(classes))
    predictions = Predictions(held_out, validation, mistakes, pictures, files, test=test)
    context = ClaimContext(population=POPULATION, frozen="An encoder.", external=external)
    model = EvaluatedModel(context=context, predictions=predictions, classes=classes)
    certificates = certify(model, CertificateSettings(**asked), attempt)
    data = DatasetEntry(title=AWKWARD, classes=classes, population=POPULATION)
    return Card(data, certificates, predictions)


def prose(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup.partition("<body>")[2])).split())


def first_page_and_summary(shown, folder):
    opened = prose(card_page(shown, folder).partition("<details")[0])
    return opened, " ".join(summarise_card(shown, folder).split())


def card_page(shown, folder):
    write_card(shown, folder / "report.html")
    return (folder / "report.html").read_text("utf-8")
