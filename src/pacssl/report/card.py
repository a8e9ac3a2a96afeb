"""The model card: what one fixed classifier guarantees, for whom, and where it fails."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from pacssl.certificates import reading
from pacssl.certificates.certificate import Certificate
from pacssl.certificates.claims import outlook
from pacssl.certificates.evidence import ClaimContext
from pacssl.classifier.decisions import Sample
from pacssl.evaluation.quantities import curve_labels, quantity
from pacssl.evaluation.scores import Predictions, Scores
from pacssl.report import phrases
from pacssl.report.markup import write_html
from pacssl.report.plain_text import counted
from pacssl.report.rounding import confidence, number, percent, says_nothing
from pacssl.report.statements import Statement, statements, worst_first
from pacssl.report.study_file import DatasetEntry

REPORT = "report.html"
MOST_CLASSES = 20  # in the confusion matrix, which must fit the first page

Bar = tuple[str, float | None, float | None]
"""A label, a measured rate and its bound."""


@dataclass(frozen=True)
class Card:
    data: DatasetEntry
    certificates: Mapping[str, Certificate]
    predictions: Predictions | None = None
    shortfalls: Sequence[str] = ()
    folder: str = "."
    """Of its files, from the page's."""
    model: str = ""
    """The encoder, in words. The records describe a frozen one."""
    rivals: Sequence[str] = ()
    """How it was chosen among other encoders."""
    warnings: Sequence[str] = ()
    tested: Mapping[str, float] = field(default_factory=dict)
    """By quantity, the test values that its records do not hold."""

    @property
    def top1(self) -> Certificate:
        return self.certificates["holdout.top1_error"]

    @cached_property
    def about(self) -> ClaimContext:
        return reading.circumstances(self.top1)

    @cached_property
    def statements(self) -> list[Statement]:
        return [
            replace(found, tested=self.tested.get(found.record.quantity, found.tested))
            for found in statements(self.certificates)
        ]

    @property
    def against(self) -> list[str]:
        """It comes before any claim."""
        doubts = [*self.warnings, *self.data.warnings, *self.top1.warnings]
        refuted = reading.refutations(self.certificates)
        if len(refuted) > 2:
            refuted[1:] = [f"They refute {len(refuted) - 1} more bounds."]
        return list(dict.fromkeys([*refuted, *doubts]))

    @property
    def confidence(self) -> str:
        each, joint = confidence(self.top1.delta), reading.together(self.certificates)
        if (together := confidence(round(1 - joint, 12))) == each:
            return f"They all hold together with probability at least {together}."
        return (
            f"Each holds with probability at least {each}, and all hold together with probability "
            f"at least {together}."
        )

    @property
    def whom(self) -> list[str]:
        population = self.about.population
        source = f"the same source as the certifying ones of “{self.data.title}”"
        sentences = [f"The guarantees are for new images from {source}."]
        if population.unit == "group":
            sentences.append(
                f"A group is the images with one {population.grouped_by}. The figures are for new "
                "groups, and each counts the same, however many images it has."
            )
        if self.about.frozen:
            maker = "classifier" if self.about.external else "encoder"
            sentences.append(f"They are void if the {maker} was made or tuned with these images.")
        return [*sentences, *reading.conditions(self.top1)]

    @property
    def data_read(self) -> list[str]:
        """What was taken for the classes, so that a wrong reading shows."""
        return [*phrases.classes(self.data), *self.data.reading]

    @property
    def evidence(self) -> list[str]:
        first, noun = self.statements[0], self.about.population.noun
        sentences = [
            f"On {counted(self.top1.n, noun)} that took no part in making it, it got "
            f"{percent(first.measured)} wrong."
        ]
        sources = [
            f"{percent(test.value)} of {counted(test.units, noun)} from {test.source}"
            for test in reading.tests(self.top1.statistics)
            if test.source
        ]
        if sources:
            sentences[0] += f" By the data's own splits, that is {', and '.join(sources)}."
        if first.tested is None and sources:
            return sentences
        if first.tested is None:
            return [*sentences, "No test images were tried, so nothing is known of other sources."]
        place = "within the bound" if first.tested <= self.top1.bound else "above the bound"
        return [*sentences, f"On the test images it got {percent(first.tested)} wrong, {place}."]

    @property
    def outlook(self) -> str:
        return (
            f"Four times as many {self.about.population.noun}s like these would bring the bound to "
            f"about {outlook(self.top1):.1%}."
        )

    @property
    def pretext(self) -> list[str]:
        """The claims on the encoder alone."""
        lines = []
        for name, text in (("loss", number), ("zero_one", percent)):
            if record := self.certificates.get(key := f"holdout.{name}"):
                test = f" (test images: {text(self.tested[key])})" if key in self.tested else ""
                bound = f"at most {text(record.bound, True)}"
                if text is percent and says_nothing(record.bound):
                    bound = "nothing is guaranteed"
                lines.append(f"{quantity(name).label}: {bound}{test}.")
        return ["Of the encoder alone, each by itself:", *lines] if lines else []

    @cached_property
    def shown(self) -> Scores | None:
        """The trial's, since what the certificate split reveals must not shape a later try."""
        if not self.predictions:
            return None
        return self.predictions.held_out if self.about.external else self.predictions.trial

    def confusion(self) -> tuple[list[str], list[list[int]]]:
        """Images by true class and answer. Beyond the most confused classes, the rest are one."""
        assert self.shown and self.data.classes
        names, truths, answers = self.data.classes, self.shown.labels, self.shown.predicted
        truths = np.where((truths >= 0) & (truths < len(names)), truths, len(names))
        confused = np.r_[truths, answers][np.tile(truths != answers, 2)]
        ranked = np.argsort(
            -np.bincount(confused, minlength=len(names))[: len(names)], kind="stable"
        )
        kept = np.sort(ranked[:MOST_CLASSES])
        places = np.full(len(names) + 1, len(kept))
        places[kept] = np.arange(len(kept))
        counts = np.zeros((len(kept) + 1,) * 2, int)
        np.add.at(counts, (places[truths], places[answers]), 1)
        size = len(kept) + bool(counts[-1].any() or counts[:, -1].any())
        return [*(names[k] for k in kept), "(others)"][:size], counts[:size, :size].tolist()

    def classes(self) -> Iterator[Bar]:
        record = self.certificates.get("holdout.class_error")
        for row in worst_first(record) if record else []:
            units = counted(row.units, self.about.population.noun)
            yield f"{row.name} ({units})", row.error, row.bound

    def answering_less(self) -> Iterator[Bar]:
        assert self.shown
        sample = Sample.of(self.shown, self.about)
        for threshold in dict.fromkeys(np.quantile(sample.confidences, [0, 0.1, 0.25, 0.5, 0.75])):
            if (tally := sample.answers(float(threshold))).answered:
                share = tally.answered / tally.units
                yield f"answers {share:.0%}", tally.faults / tally.answered, None

    def more_labels(self) -> Iterator[Bar]:
        curve = {curve_labels(k.removeprefix("holdout.")): c for k, c in self.certificates.items()}
        for count in sorted(filter(None, curve)):
            yield counted(count, "label"), reading.measured(curve[count]), curve[count].bound

    def mistakes(self) -> Iterator[tuple[str, str, str, str | None]]:
        """Each with its file, label, answer, and picture as a PNG file in base64."""
        if not (found := self.predictions):
            return
        names, pictures = dict(enumerate(self.data.classes or [])), map(_png, found.pictures)
        for file, row in zip(found.mistaken_files, found.mistakes, strict=False):
            label, answer = found.trial.labels[row], found.trial.predicted[row]
            yield file, names.get(label, "another class"), names[answer], next(pictures, None)


def write_card(card: Card, path: Path) -> None:
    """As a page of its own."""
    write_html(path, "frame.html", card=card)


def _png(pixels: np.ndarray) -> str:
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(
        file := io.BytesIO(), "PNG"
    )
    return base64.b64encode(file.getvalue()).decode()
