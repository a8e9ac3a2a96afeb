"""The table of all quantities that can be certified. Bounds, records and reports follow it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

Family = Literal["holdout", "drawn", "certified"]
"""The predictor that a certificate covers.

`holdout` is a fixed network that never saw the certificate split: the prior's mean, or a frozen
encoder. `drawn` is one stored draw from the posterior. `certified` is the average over draws.
"""
FAMILIES: tuple[Family, ...] = ("holdout", "drawn", "certified")

Method = Literal[
    "loss", "rate", "binomial", "kl", "mcdiarmid", "squared_loss", "supje", "probe_supje"
]
"""How a bound is computed from measured terms. `pacssl.certificates.methods` implements them."""

ClassifierMetric = Literal[
    "top1_error",
    "class_error",
    "answered_error",
    "abstention",
    "set_miss",
    "miss_rate",
    "false_alarm",
]
"""The quantities that are computed from a fixed classifier's `Scores`."""


@dataclass(frozen=True)
class TermKind:
    """The shape of a term: how many units it depends on, and its range, which begins at 0."""

    order: Literal[1, 2] = 1
    """1 for a term of one unit, and 2 for a kernel of two."""
    high: Callable[[float, int], float] = lambda norm, classes: 1.0
    """Gives the top of the range, from the norm of the term's probe and the number of classes."""


KERNEL = TermKind(order=2)
SQUARED_DISTANCE = TermKind(high=lambda norm, _: (1 + norm) ** 2)
CROSS_ENTROPY = TermKind(high=lambda norm, classes: math.log(classes) + norm)


@dataclass(frozen=True)
class Quantity:
    """Something that a certificate can bound, such as a loss or an error rate."""

    name: str
    label: str
    """Its title in tables."""
    subject: str
    """Its words in a claim. Stored records are checked against them; see `certificates.wording`."""
    terms: dict[str, TermKind] = field(default_factory=dict)
    """The terms that a measurement must hold. For the pretext loss, the loss names them."""
    method: Method = "rate"
    augmented: bool = True
    """Whether it is measured on augmented views, rather than on clean images."""
    labelled: bool = True
    """Whether it needs labels."""
    error: bool = False
    """Whether each image counts as either right or wrong."""
    percent: bool = False
    """Whether reports show it as a percentage."""
    trivial: str | None = None
    """The key in results.csv of the zero map's value, which a useful bound lies below."""
    families: tuple[Family, ...] = FAMILIES
    tested_as: str | None = None
    """The quantity whose test value is shown beside a fixed network's bound, if not this one."""

    def test_key(self, family: str) -> str:
        """Return the key in results.csv of this quantity's value on the test split."""
        if family != "certified":
            return f"test.{family}.{self.tested_as or self.name}"
        return "test_loss" if self.method == "mcdiarmid" else f"test_{self.name}"


def _error_rate(name: str, label: str, subject: str) -> Quantity:
    terms = {name: TermKind()}
    return Quantity(name, label, subject, terms, augmented=False, error=True, percent=True)


def _probe_losses(
    loss: str, label: str, term: str, kind: TermKind, method: Method
) -> list[Quantity]:
    """Return the loss of one stored probe on augmented views, and of another on clean images."""
    return [
        Quantity(
            f"probe_{loss}{suffix}",
            f"{label[0].upper()}{label[1:]}, stored probe{note}",
            f"the {label} of the stored linear map on the embedding",
            {term + suffix: kind},
            method,
            augmented=not suffix,
            trivial=f"trivial.{loss}",
        )
        for suffix, note in (("", ""), ("_clean", ", clean images"))
    ]


def _transfer_bound(name: Literal["squared_loss", "supje"], label: str) -> Quantity:
    return Quantity(
        name,
        f"{label[0].upper()}{label[1:]}, transfer bound",
        f"the least {label} that a linear map on the embedding can reach",
        {"centre_distance": SQUARED_DISTANCE, "squared_cosine": KERNEL},
        name,
        trivial=f"trivial.{name}",
        tested_as=f"probe_{name}",
    )


def _classifier_metric(name: ClassifierMetric, label: str, subject: str) -> Quantity:
    return Quantity(name, label, subject, augmented=False, percent=True, families=("holdout",))


_PROBE_ERROR = "the top-1 error of the stored probe on the"
_FROM_TERMS = [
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
    _error_rate("top1_error", "Top-1 error, no head", "the top-1 error of {classifier}"),
    _error_rate("top1_error_projection", "Top-1 error, with head", f"{_PROBE_ERROR} embedding"),
    *_probe_losses("squared_loss", "squared loss", "probe_squared_loss", SQUARED_DISTANCE, "rate"),
    *_probe_losses("supje", "SupJE loss", "probe_squared_loss", SQUARED_DISTANCE, "probe_supje"),
    *_probe_losses("cross_entropy", "cross-entropy", "probe_cross_entropy", CROSS_ENTROPY, "rate"),
    _transfer_bound("supje", "SupJE loss"),
    _transfer_bound("squared_loss", "squared loss"),
]
QUANTITIES = {entry.name: entry for entry in _FROM_TERMS}
"""The quantities that are bounded from a `Measurement`, by name."""

_POSITIVE = "the softmax probabilities of all classes but {negative} sum to at least {threshold!r}"
_FROM_SCORES = [
    _classifier_metric(
        "class_error",
        "Top-1 error, worst class",
        "the top-1 error of {classifier}, in all {classes:,} classes at once, is within each "
        "class's listed bound, and",
    ),
    _classifier_metric(
        "answered_error",
        "Error among answers",
        "the top-1 error of {classifier}, given that its largest softmax probability is at least "
        "{threshold!r} so that it answers,",
    ),
    _classifier_metric(
        "abstention",
        "Share not answered",
        "the chance that {classifier} abstains, as its largest softmax probability is below "
        "{threshold!r},",
    ),
    _classifier_metric(
        "set_miss",
        "Prediction set misses",
        "the chance that the true class is not among those to which {classifier} gives a softmax "
        "probability of at least {threshold!r}",
    ),
    _classifier_metric(
        "miss_rate",
        "Positives missed",
        "the chance that {classifier} does not call it positive, which it does where "
        f"{_POSITIVE},",
    ),
    _classifier_metric(
        "false_alarm",
        "False alarms",
        f"the chance that {{classifier}} calls it positive, which it does where {_POSITIVE},",
    ),
]
CLASSIFIER_QUANTITIES = {entry.name: entry for entry in _FROM_SCORES}
"""The quantities that are bounded from a classifier's `Scores` alone, by name.

The top-1 error is in `QUANTITIES`, since a posterior has one too.
"""


def curve_point(labels: int) -> Quantity:
    """Return a point of the label curve: the top-1 error of a probe fitted on so many labels."""
    point = _error_rate(
        f"top1_error_with_{labels}_labels",
        f"Top-1 error, {labels:,} labels",
        f"{_PROBE_ERROR} backbone's features that was fitted on {labels:,} labels",
    )
    return replace(point, families=("holdout",))


def curve_labels(name: str) -> int | None:
    """Return the number of labels if `name` is a point of the label curve, and else None."""
    point = re.fullmatch(r"top1_error_with_([1-9]\d{0,8})_labels", name)
    return int(point[1]) if point else None


def quantity(name: str) -> Quantity:
    """Look up a quantity by its name, without the family."""
    labels = curve_labels(name)
    return curve_point(labels) if labels else (QUANTITIES | CLASSIFIER_QUANTITIES)[name]


def term_kind(name: str) -> TermKind:
    """Look up the order and range of a term that is not part of the loss."""
    entries = [quantity(name)] if curve_labels(name) else QUANTITIES.values()
    return next(entry.terms[name] for entry in entries if name in entry.terms)
