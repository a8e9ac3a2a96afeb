"""The model card: what one fixed classifier is, what it guarantees, and where it fails."""

import base64
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path

import numpy as np
from jinja2 import DictLoader, Environment, StrictUndefined
from PIL import Image

from pacssl.bounds.certificate import Certificate
from pacssl.bounds.classifier import Sample, class_errors
from pacssl.bounds.evidence import Circumstances, ClassError, Statistics
from pacssl.bounds.scores import Predictions
from pacssl.report.charts import Chart, answers_chart, labels_chart
from pacssl.report.rounding import confidence, number, percent
from pacssl.report.statements import Statement, statements, worst_first
from pacssl.report.study_file import DatasetEntry
from pacssl.storage import write_text

REPORT = "report.html"
# Each is named here, so that an edit of it changes this module's fingerprint.
_TEMPLATES = ("frame.html", "parts.html", "card.html", "page.html")


@dataclass(frozen=True)
class Mistake:
    file: str
    label: str
    prediction: str
    confidence: float
    picture: str | None
    """A PNG file in base64."""


@dataclass(frozen=True)
class Card:
    model: str
    """The encoder, in words."""
    data: DatasetEntry
    certificates: Mapping[str, Certificate]
    predictions: Predictions
    mistaken_files: list[str]
    shortfalls: list[str]
    folder: str = "."
    """Of its files, from the page's."""
    has_encoder: bool = True

    @cached_property
    def statements(self) -> list[Statement]:
        return list(statements(self.certificates))

    @cached_property
    def about(self) -> Circumstances:
        return Statistics.model_validate(self.certificates["holdout.top1_error"].statistics).about

    @property
    def shared_assumptions(self) -> list[str]:
        first, *others = (statement.record.assumptions for statement in self.statements)
        return [text for text in first if all(text in other for other in others)]

    @property
    def classes(self) -> list[ClassError]:
        return worst_first(class_errors(self.certificates["holdout.class_error"]))

    @property
    def answers_chart(self) -> Chart:
        return answers_chart(self.certificates, Sample.of(self.predictions.held_out, self.about))

    @property
    def labels_chart(self) -> Chart | None:
        return labels_chart(self.certificates)

    def mistakes(self) -> Iterator[Mistake]:
        scores, names = self.predictions.held_out, self.data.classes or []
        rows, pictures = self.predictions.mistakes, map(_png, self.predictions.pictures)
        for file, row, chances in zip(self.mistaken_files, rows, scores.chances[rows], strict=True):
            label, prediction = names[scores.labels[row]], names[scores.logits[row].argmax()]
            yield Mistake(file, label, prediction, float(chances.max()), next(pictures, None))


def write_card(folder: Path, card: Card) -> None:
    """As a page of its own."""
    write_html(
        folder / REPORT, "frame.html", title=card.data.title, threats=card.data.warnings, card=card
    )


def write_html(path: Path, template: str, **context: object) -> None:
    texts = {name: (files("pacssl.report") / name).read_text("utf-8") for name in _TEMPLATES}
    environment = Environment(
        loader=DictLoader(texts),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "percent": percent, "confidence": confidence}
    write_text(path, environment.get_template(template).render(context))


def _png(pixels: np.ndarray) -> str:
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(
        file := io.BytesIO(), "PNG"
    )
    return base64.b64encode(file.getvalue()).decode()
