"""Everything that can be certified, one entry each. Bounds, records and reports follow it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

Family = Literal["holdout", "drawn", "certified"]
Method = Literal["loss", "rate", "binomial", "mcdiarmid", "squared_loss", "supje", "probe_supje"]
Decided = Literal[
    "top1_error",
    "class_error",
    "answered_error",
    "abstention",
    "set_miss",
    "miss_rate",
    "false_alarm",
]
"""The claims that follow from a fixed classifier's scores."""

FAMILIES: tuple[Family, ...] = ("holdout", "drawn", "certified")
"""The prior's mean or a frozen encoder; one stored draw; the average over the posterior."""


@dataclass(frozen=True)
class TermKind:
    """A term of one unit, or a kernel of two, that lies between 0 and `high`."""

    order: Literal[1, 2] = 1
    high: Callable[[float, int], float] = lambda norm, classes: 1.0
    """From the norm of the probe that the term uses, and the number of classes."""


KERNEL = TermKind(order=2)
SQUARED_DISTANCE = TermKind(high=lambda norm, _: (1 + norm) ** 2)
CROSS_ENTROPY = TermKind(high=lambda norm, classes: math.log(classes) + norm)


@dataclass(frozen=True)
class Quantity:
    name: str
    label: str
    """In tables."""
    subject: str
    """In the claim's sentence. A new wording needs a new format version (see `bounds.wording`)."""
    terms: dict[str, TermKind] = field(default_factory=dict)
    """What the measurement must hold. The loss brings terms of its own."""
    method: Method = "rate"
    """Of a bound on the terms."""
    augmented: bool = True
    labelled: bool = True
    error: bool = False
    """Whether each image counts as right or wrong."""
    percent: bool = False
    trivial: str | None = None
    """The `trivial.*` value that a useful bound lies below."""
    families: tuple[Family, ...] = FAMILIES
    tested_as: str | None = None
    """The quantity whose test value stands beside a fixed network's bound, if not its own."""

    def tested(self, family: str) -> str:
        """The row of results.csv with this very predictor's value on the test split."""
        if family != "certified":
            return f"test.{family}.{self.tested_as or self.name}"
        return "test_loss" if self.method == "mcdiarmid" else f"test_{self.name}"


def _error(name: str, label: str, subject: str) -> Quantity:
    terms = {name: TermKind()}
    return Quantity(name, label, subject, terms, augmented=False, error=True, percent=True)


def _probe(loss: str, label: str, term: str, kind: TermKind, method: Method) -> list[Quantity]:
    """A stored probe's loss on augmented views, and another's on clean images."""
    subject = f"the {label} of the stored linear map on the embedding"
    return [
        Quantity(
            f"probe_{loss}{suffix}",
            f"{label[0].upper()}{label[1:]}, stored probe{note}",
            subject,
            {term + suffix: kind},
            method,
            augmented=not suffix,
            trivial=f"trivial.{loss}",
        )
        for suffix, note in (("", ""), ("_clean", ", clean images"))
    ]


def _transfer(name: Literal["squared_loss", "supje"], label: str) -> Quantity:
    return Quantity(
        name,
        f"{label[0].upper()}{label[1:]}, transfer bound",
        f"the least {label} that a linear map on the embedding can reach",
        {"centre_distance": SQUARED_DISTANCE, "squared_cosine": KERNEL},
        name,
        trivial=f"trivial.{name}",
        tested_as=f"probe_{name}",
    )


def _decided(name: Decided, label: str, subject: str) -> Quantity:
    return Quantity(name, label, subject, augmented=False, percent=True, families=("holdout",))


_TOP1 = "the top-1 error of the stored probe on the"
_ENTRIES = [
    Quantity("loss", "Pretext loss", "the expected {loss}", method="loss", labelled=False),
    Quantity(
        "mcdiarmid",
        "Pretext loss, McDiarmid form",
        "the expected {loss}",
        method="mcdiarmid",
        labelled=False,
        families=("certified",),
    ),
    Quantity(
        "zero_one",
        "Contrastive 0-1 risk",
        "the contrastive 0-1 risk (the chance that another image is embedded at least as close to "
        "a view as its own second view)",
        {"zero_one": KERNEL},
        labelled=False,
        percent=True,
    ),
    _error("top1_error", "Top-1 error, no head", "the top-1 error of {classifier}"),
    _error("top1_error_projection", "Top-1 error, with head", f"{_TOP1} embedding"),
    *_probe("squared_loss", "squared loss", "probe_squared_loss", SQUARED_DISTANCE, "rate"),
    *_probe("supje", "SupJE loss", "probe_squared_loss", SQUARED_DISTANCE, "probe_supje"),
    *_probe("cross_entropy", "cross-entropy", "probe_cross_entropy", CROSS_ENTROPY, "rate"),
    _transfer("supje", "SupJE loss"),
    _transfer("squared_loss", "squared loss"),
]
QUANTITIES = {entry.name: entry for entry in _ENTRIES}

_POSITIVE = "the softmax chances of all classes but {negative} sum to at least {threshold!r}"
_DECIDED = [
    _decided(
        "class_error",
        "Top-1 error, worst class",
        "the top-1 error of {classifier}, in all {classes:,} classes at once, is within each "
        "class's listed bound, and",
    ),
    _decided(
        "answered_error",
        "Error among answers",
        "the top-1 error of {classifier}, given that its largest softmax chance is at least "
        "{threshold!r} so that it answers,",
    ),
    _decided(
        "abstention",
        "Share not answered",
        "the chance that {classifier} abstains, as its largest softmax chance is below "
        "{threshold!r},",
    ),
    _decided(
        "set_miss",
        "Prediction set misses",
        "the chance that the true class is not among those to which {classifier} gives a softmax "
        "chance of at least {threshold!r}",
    ),
    _decided(
        "miss_rate",
        "Positives missed",
        "the chance that {classifier} does not call it positive, which it does where "
        f"{_POSITIVE},",
    ),
    _decided(
        "false_alarm",
        "False alarms",
        f"the chance that {{classifier}} calls it positive, which it does where {_POSITIVE},",
    ),
]
CLASSIFIER_QUANTITIES = {entry.name: entry for entry in _DECIDED}
"""Of the fixed classifier alone. They follow from its scores, as its top-1 error does."""


def curve_point(labels: int) -> Quantity:
    """Top-1 error of a probe that was fitted on so many labels. A curve's points share δ."""
    subject = f"{_TOP1} backbone's features that was fitted on {labels:,} labels"
    point = _error(f"top1_error_with_{labels}_labels", f"Top-1 error, {labels:,} labels", subject)
    return replace(point, families=("holdout",))


def curve_labels(name: str) -> int | None:
    """The number of labels, if `name` is a point of the curve."""
    point = re.fullmatch(r"top1_error_with_([1-9]\d{0,8})_labels", name)
    return int(point[1]) if point else None


def quantity(name: str) -> Quantity:
    labels = curve_labels(name)
    return curve_point(labels) if labels else (QUANTITIES | CLASSIFIER_QUANTITIES)[name]


def term_kind(name: str) -> TermKind:
    entries = [quantity(name)] if curve_labels(name) else QUANTITIES.values()
    return next(entry.terms[name] for entry in entries if name in entry.terms)
