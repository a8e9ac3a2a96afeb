"""The content of a model card: what one fixed classifier guarantees, for whom, and where it fails.

card.html lays it out as a page, and `summary` prints its sentences in a terminal.
"""

import base64
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from pacssl.certificates.certificate import Certificate
from pacssl.certificates.evidence import ClaimContext
from pacssl.certificates.reading import (
    certified_decisions,
    claim_context,
    class_errors,
    classifier_evidence,
    describe_conditions,
    forecast_bound,
    joint_confidence,
    measured_value,
    refutations,
    result_on_test_split,
    split_results,
)
from pacssl.classifier.tallies import ClassError, CountedRows
from pacssl.evaluation.quantities import quantity
from pacssl.evaluation.scores import Predictions, Scores
from pacssl.report.findings import class_notes, describe_refutations, describe_selection
from pacssl.report.formatting import format_confidence, format_number, format_percent, is_vacuous
from pacssl.report.metrics import CLASSIFIER_ERROR, parse_metric
from pacssl.report.pages.confusion import ConfusionMatrix, confusion_matrices
from pacssl.report.results import Results, certificate_rows
from pacssl.report.study_file import DatasetEntry, RunEntry
from pacssl.utils.text import format_count

ScoresReader = Callable[[Path, str], Predictions]
"""Reads a classifier's stored scores, given their file and its SHA-256."""
Bar = tuple[str, float | None, float | None]
"""A row of a bar chart: its label, a measured rate, and the bound on that rate."""

_SENTENCES = {
    "top1_error": "It gets {bound} of new images wrong{averaged}.",
    "miss_rate": "It misses {bound} of the images that are not “{negative}”.",
    "false_alarm": "It raises a false alarm on {bound} of the images that are “{negative}”.",
    "answered_error": "When it is sure enough to answer, {bound} of its answers are wrong.",
    "abstention": "It declines to answer for {bound} of new images.",
    "set_miss": "Its prediction set, of {size:.1f} classes on average, lacks the right one for "
    "{bound} of new images.",
    "class_error": "It gets {bound} wrong in each class. The weakest bound is for “{worst}”, "
    "which has {units}.",
}
_VACUOUS = "{label}: nothing is guaranteed."
_VACUOUS_CLASSES = (
    "Nothing is guaranteed for {vacuous} of its classes, such as “{worst}”, which has {units}."
)


@dataclass(frozen=True)
class Statement:
    """One certificate of a classifier as a plain sentence, with the values shown beside it."""

    title: str
    record: Certificate
    sentence: str
    measured_value: float | None
    """On the certificate split."""
    test_value: float | None


@dataclass(frozen=True)
class Card:
    """The model card of one fixed classifier. Its certificates are keyed by metric."""

    data: DatasetEntry
    certificates: Mapping[str, Certificate]
    predictions: Predictions | None = None
    unmet_targets: Sequence[str] = ()
    folder: str = "."
    """The folder of the classifier's files, relative to the page."""
    model: str = ""
    """Sentences on an encoder whose prior was trained. Its certificates describe any other."""
    certified_on: str = field(default_factory=lambda: date.today().isoformat())
    """The day on which the certificates were made. It is empty if that was not recorded."""
    other_claim_refuted: bool = False
    """Whether a test refutes a claim of the same run that is not on this classifier."""
    selection: Sequence[str] = ()
    """Sentences on how the encoder was chosen among candidates."""
    study_warnings: Sequence[str] = ()
    test_values: Mapping[str, float] = field(default_factory=dict)
    """By metric, the test values from results.csv, since some certificates lack them."""

    @property
    def top1(self) -> Certificate:
        """The certificate on the classifier's top-1 error."""
        return self.certificates[CLASSIFIER_ERROR]

    @cached_property
    def context(self) -> ClaimContext:
        """The population and the kind of model that the claims are about."""
        return claim_context(self.top1)

    @cached_property
    def statements(self) -> list[Statement]:
        """The claims on the classifier, beginning with its top-1 error."""
        return [self._state(name) for name in _SENTENCES if f"holdout.{name}" in self.certificates]

    def _state(self, name: str) -> Statement:
        record, population = self.certificates[f"holdout.{name}"], self.context.population
        measured, test = measured_value(record), result_on_test_split(record)
        template = _VACUOUS if is_vacuous(record.bound) else _SENTENCES[name]
        words: dict[str, object] = {
            "label": quantity(name).label,
            "bound": f"at most {format_percent(record.bound, up=True)}",
            "averaged": ", on average over groups" if population.unit == "group" else "",
        }
        if name != "top1_error":
            evidence = classifier_evidence(record)
            words |= {"negative": evidence.negative, "size": evidence.mean_set_size}
        if name == "class_error":
            worst = self._classes[0]
            words |= {"worst": worst.name, "units": format_count(worst.units, population.noun)}
            words["vacuous"] = sum(is_vacuous(row.bound) for row in self._classes)
            measured = worst.error
            if test and not test.refutes and test.name != worst.name:
                test = None  # it is about another class than the sentence
            if is_vacuous(record.bound):
                template = _VACUOUS_CLASSES
        tested = self.test_values.get(record.quantity, test.value if test else None)
        return Statement(quantity(name).label, record, template.format(**words), measured, tested)

    @cached_property
    def _classes(self) -> list[ClassError]:
        """Each class's error and bound, the worst first."""
        record = self.certificates.get("holdout.class_error")
        classes = class_errors(record) if record else []
        return sorted(classes, key=lambda row: (-row.bound, -(row.error or 0)))

    @property
    def warnings(self) -> list[str]:
        """The evidence against the claims, which is shown before them."""
        refuted = refutations(self.certificates)
        if len(refuted) > 2:
            refuted[1:] = [f"They refute {len(refuted) - 1} more bounds."]
        doubts = [*self.study_warnings, *self.data.warnings, *self.top1.warnings]
        return list(dict.fromkeys([*refuted, *doubts]))

    @property
    def verdict(self) -> tuple[str, str]:
        """The outcome in a word or two, and a sentence that gives the reason."""
        if refutations(self.certificates) or self.other_claim_refuted:
            return (
                "Refuted",
                "Test images contradict a bound, so do not rely on it for their source.",
            )
        if is_vacuous(self.top1.bound):
            return "No guarantee", "The bound on the error is 100%."
        if self.unmet_targets:
            return (
                "Target not met",
                "The bounds below are certified, but not all that was asked for.",
            )
        error = f"The top-1 error is bounded by {format_percent(self.top1.bound, up=True)}."
        return "Certified, with warnings" if self.warnings else "Certified", error

    @property
    def confidence(self) -> str:
        """A sentence on the probability that each claim holds, and that all of them do."""
        each = format_confidence(self.top1.delta)
        together = format_confidence(round(1 - joint_confidence(self.certificates), 12))
        if together == each:
            return f"They all hold together with probability at least {together}."
        return (
            f"Each holds with probability at least {each}, and all hold together with probability "
            f"at least {together}."
        )

    @property
    def scope(self) -> list[str]:
        """Sentences on which images the claims are for, and on their conditions."""
        population = self.context.population
        source = f"the same source as the certifying images of “{self.data.title}”"
        sentences = [f"The guarantees are for new images from {source}."]
        if population.unit == "group":
            sentences.append(
                f"Images with the same {population.grouped_by} form a group. The figures are for "
                "new groups, and each counts the same, however many images it has."
            )
        if self.context.finetuned:
            if "encoder" in self.top1.provenance:
                sentences.append("They are void if the encoder was pretrained on these images.")
        elif self.context.frozen:
            model = "classifier" if self.context.external else "encoder"
            sentences.append(f"They are void if the {model} was made or tuned with these images.")
        return [*sentences, *describe_conditions(self.top1)]

    @property
    def data_notes(self) -> list[str]:
        """Sentences on how the data was read, so that a wrong reading is noticed."""
        return [*class_notes(self.data), *self.data.reading]

    @property
    def training_notes(self) -> list[str]:
        """Sentences on the unlabelled images, if the encoder was trained and there are any."""
        if (self.context.frozen and not self.context.finetuned) or not self.data.unlabelled:
            return []
        trained = format_count(self.data.unlabelled, "unlabelled image")
        sentences = [f"The encoder also trained on {trained}."]
        if self.data.reserved:
            sentences.append(
                f"It was not shown {self.data.reserved:,} more, so that those can certify once "
                "they are labelled."
            )
        return sentences

    @property
    def evidence(self) -> list[str]:
        """Sentences on the top-1 error of the certificate split, and then of the test split."""
        top1, noun = self.statements[0], self.context.population.noun
        measured = (
            f"On {format_count(self.top1.n, noun)} that took no part in making it, it got "
            f"{format_percent(top1.measured_value)} wrong."
        )
        by_source = [
            f"{format_percent(test.value)} of {format_count(test.units, noun)} from {test.source}"
            for test in split_results(self.top1.statistics)
            if test.source
        ]
        if by_source:
            measured += f" By the data's own splits, that is {', and '.join(by_source)}."
        if top1.test_value is not None:
            place = "within" if top1.test_value <= self.top1.bound else "above"
            error = format_percent(top1.test_value)
            return [measured, f"On the test images it got {error} wrong, {place} the bound."]
        if by_source:
            return [measured]
        return [measured, "There were no test images, so nothing is known of other sources."]

    @property
    def forecast(self) -> str:
        """A sentence on the bound that a larger certificate split would give."""
        return (
            f"Four times as many {self.context.population.noun}s like these would bring the bound "
            f"to about {forecast_bound(self.top1):.1%}."
        )

    @property
    def pretext(self) -> list[str]:
        """Sentences on the claims about the encoder alone, if there are any."""
        sentences = []
        for bounded in map(quantity, ("loss", "zero_one")):
            name = f"holdout.{bounded.name}"
            if name not in self.certificates:
                continue
            as_text = format_percent if bounded.percent else format_number
            bound, tested = self.certificates[name].bound, self.test_values.get(name)
            claim = f"at most {as_text(bound, up=True)}"
            if bounded.percent and is_vacuous(bound):
                claim = "nothing is guaranteed"
            test = "" if tested is None else f" (test images: {as_text(tested)})"
            sentences.append(f"{bounded.label}: {claim}{test}.")
        if not sentences:
            return []
        return ["These bounds are on the encoder alone, and each holds by itself.", *sentences]

    @cached_property
    def shown_scores(self) -> Scores | None:
        """The scores behind the card's charts.

        For a classifier that pacssl fitted they are those of validation, because what the
        certificate split reveals must not influence a later attempt.
        """
        if not self.predictions:
            return None
        return self.predictions.held_out if self.context.external else self.predictions.validation

    def confusion_matrices(self) -> list[ConfusionMatrix]:
        """Return what the classifier decides at its certified thresholds, against the truth."""
        assert self.shown_scores and self.data.classes
        decisions = certified_decisions(self.certificates)
        return confusion_matrices(self.shown_scores, self.data.classes, decisions)

    def class_bars(self) -> Iterator[Bar]:
        """Yield the error and the bound of each class, the worst first."""
        for row in self._classes:
            units = format_count(row.units, self.context.population.noun)
            yield f"{row.name} ({units})", row.error, row.bound

    def abstention_bars(self) -> Iterator[Bar]:
        """Yield the error among the answered images, as ever fewer of them are answered."""
        assert self.shown_scores
        rows = CountedRows.of(self.shown_scores, self.context.population.grouped)
        for threshold in dict.fromkeys(np.quantile(rows.confidences, [0, 0.1, 0.25, 0.5, 0.75])):
            tally = rows.answered_errors(float(threshold))
            if tally.answered:
                share = tally.answered / tally.units
                yield f"answers {share:.0%}", tally.errors / tally.answered, None

    def label_bars(self) -> Iterator[Bar]:
        """Yield the error and the bound of the probes that were fitted on fewer labels."""
        curve = {parse_metric(name).label_count: c for name, c in self.certificates.items()}
        for count in sorted(filter(None, curve)):
            record = curve[count]
            yield format_count(count, "label"), measured_value(record), record.bound

    def mistakes(self) -> Iterator[tuple[str, str, str, str | None]]:
        """Yield the file, label, prediction and picture of validation's most confident errors."""
        if not (predictions := self.predictions):
            return
        names, scores = dict(enumerate(self.data.classes or [])), predictions.validation
        pictures = map(_encode_png, predictions.pictures)
        for file, row in zip(predictions.mistaken_files, predictions.mistakes, strict=False):
            label = names.get(scores.labels[row], "another class")
            yield file, label, names[scores.predicted[row]], next(pictures, None)


def _encode_png(pixels: np.ndarray) -> str:
    """Return an image as a PNG file in base64."""
    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def has_card(results: Results, run: RunEntry) -> bool:
    """Return whether a run certifies a classifier on the user's images, or on a frozen encoder."""
    return (results.data(run).is_custom or run.frozen) and CLASSIFIER_ERROR in run.values


def find_sole_classifier(results: Results) -> RunEntry | None:
    """Return the run if the whole study is about one classifier, and otherwise None."""
    runs = [run for cell in results.certified_cells() for run in cell.runs]
    return runs[0] if len(runs) == 1 and has_card(results, runs[0]) else None


def _describe_training(run: RunEntry, top1: Certificate) -> str:
    if run.frozen or (run.finetunes and not run.uses("prior.learning_rate")):
        return ""
    how = f"{'adapted' if run.pretrained else 'trained from scratch'} with {run.title}"
    if run.finetuning_won:
        return f"{top1.predictor} Before fine-tuning, it was {how}."
    return f"The encoder {run.encoder}, {how}."


def build_card(results: Results, run: RunEntry, read_scores: ScoresReader | None) -> Card:
    """Verify a run's certificates on its fixed classifier, and return its card.

    If `read_scores` is None, the card has no confusion matrix and shows no mistakes.
    """
    rows = [row for row in certificate_rows([run]) if row.metric.family == "holdout"]
    certificates = {row.metric.name: results.verify_certificate(row) for row in rows}
    others_refuted = [] if refutations(certificates) else describe_refutations(results, [run])
    warnings = [*others_refuted, *results.study.warnings]
    if run.collapsed:
        warnings.append("The encoder collapsed: it maps all images to nearly one point.")
    predictions = None
    if read_scores and run.scores:
        file, sha256 = run.scores
        if (results.folder / file).exists():  # a published study comes without its scores
            predictions = read_scores(results.folder / file, sha256)
    data, model = results.data(run), _describe_training(run, certificates[CLASSIFIER_ERROR])
    shown = {"title": results.title(run.dataset), "unlabelled": data.unlabelled if model else 0}
    return Card(
        data=data.model_copy(update=shown),
        certificates=certificates,
        predictions=predictions,
        unmet_targets=run.unmet_targets,
        folder="." if run is find_sole_classifier(results) else f"runs/{run.name}",
        model=model,
        certified_on=run.certified_on,
        other_claim_refuted=bool(others_refuted),
        selection=describe_selection(results, run),
        study_warnings=warnings,
        test_values={r.metric.name: r.test_value for r in rows if r.test_value is not None},
    )
