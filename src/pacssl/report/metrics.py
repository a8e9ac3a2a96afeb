"""The names in the `quantity` column of results.csv, and what each of them means.

A name such as `holdout.top1_error` is parsed here and nowhere else.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, cached_property

from pacssl.evaluation.quantities import (
    CLASSIFIER_QUANTITIES,
    QUANTITIES,
    Quantity,
    curve_labels,
    quantity,
)

PREDICTORS = {
    "holdout": "Prior's mean",
    "drawn": "Stored draw",
    "certified": "Posterior's average",
}
"""The title of the predictor that each family of certificates is about."""

FORMULAS = {
    "mcdiarmid": "McDiarmid",
    "extended_kl": "extended kl",
    "catoni": "Catoni",
    "classic": "classic",
    "kl": "kl",
    "f_divergence": "f-divergence",
}
"""The title of each of the papers' bounds on the pretext loss, stored as `published.NAME`."""

OWN = "own."
"""What the name of a user's own bound begins with."""

TOP1_ERROR = quantity("top1_error")
HEADLINE = [
    TOP1_ERROR,
    *map(quantity, ("loss", "zero_one", "probe_squared_loss", "probe_cross_entropy")),
]
"""The quantities of the headline table, the most important first."""

CLASSIFIER_ERROR = "holdout.top1_error"
VALIDATION_ERROR = "trial.top1_error"
PROBE_VALIDATION_ERROR = "trial.probe.top1_error"
FINETUNED_VALIDATION_ERROR = "trial.finetuned.top1_error"
KL_PER_UNIT = "kl_per_n"

_SPLITS = {"test": "test", "empirical": "certificate"}
_FITS = {"adam": "Adam", "adam_unit": "Adam with unit logits", "mean": "the class means"}
_FEATURES = {"projection": "the embedding", "backbone": "the features before the head"}
_DESCRIPTIONS = {
    "n": "The number of independent units in the certificate split",
    "kl": "KL divergence of the posterior from the prior, in nats",
    "log_ratio": "log dQ/dP at the stored draw",
    "collapsed": "1 if the encoder maps all images to nearly one point",
    "untrained_test_loss": "Pretext loss of the untrained network on the test split",
    "sigma": "Paper B's σ: the spread within a class, on augmented views",
    "sigma_clean": "σ on clean images",
    "sigma_prime": "Paper A's σ′ of Theorem 7",
    "sigma_prime_signed": "σ′ without the absolute value, as in Remark 15",
    "zeta": "Paper A's ζ of Lemma 6",
    VALIDATION_ERROR: "Top-1 error in validation, by which encoders are compared",
    PROBE_VALIDATION_ERROR: "Top-1 error of the probe on the units that fine-tuning left out",
    FINETUNED_VALIDATION_ERROR: "Top-1 error of the fine-tuned network on those same units",
    "outlook.top1_error": "What holdout.top1_error would be with four times as many units",
}


class Kind(Enum):
    """What sort of number a metric is."""

    CERTIFICATE = auto()
    """An upper bound that holds with probability 1 − δ."""
    PUBLISHED = auto()
    """A paper's formula for a bound, which is not a certificate."""
    OWN = auto()
    """The user's own formula for a bound on the posterior's average loss. It is no certificate."""
    TEST = auto()
    """A predictor's value on the test split."""
    CEILING = auto()
    """A test value that only estimates its quantity from above."""
    PROBE = auto()
    """A test value of one of the papers' linear probes."""
    TRIVIAL = auto()
    """The loss of the linear map W = 0, which a useful bound lies below."""
    OTHER = auto()


@dataclass(frozen=True)
class Metric:
    """One name of results.csv, parsed. Only a certificate has a family and a quantity."""

    name: str
    kind: Kind
    description: str
    family: str = ""
    """The predictor that is certified, as a key of `PREDICTORS`."""
    quantity_name: str = ""

    @cached_property
    def quantity(self) -> Quantity:
        """The quantity that the certificate bounds."""
        return quantity(self.quantity_name)

    @property
    def test_name(self) -> str:
        """The name of the test value that is shown beside the certificate."""
        if self.quantity.tested_as:
            return f"ceiling.{self.name}"
        return self.quantity.test_key(self.family)

    @property
    def label_count(self) -> int | None:
        """The number of labels that fit the probe, if this is a point of the label curve."""
        return curve_labels(self.quantity_name)

    @property
    def is_certificate(self) -> bool:
        """Whether the number is guaranteed with probability 1 − δ."""
        return self.kind is Kind.CERTIFICATE

    @property
    def is_bound(self) -> bool:
        """Whether the number is an upper bound, and so must be rounded up."""
        return self.kind in (Kind.CERTIFICATE, Kind.PUBLISHED, Kind.OWN)

    @property
    def is_derived(self) -> bool:
        """Whether the report computes the number from others. results.csv does not hold it."""
        return self.kind is Kind.CEILING or self.name == KL_PER_UNIT


@cache
def parse_metric(name: str) -> Metric:
    """Return what a name of results.csv means. An unknown name is of the kind `OTHER`."""
    if name in _DESCRIPTIONS:
        return Metric(name, Kind.OTHER, _DESCRIPTIONS[name])
    if name.startswith(OWN):
        text = f"Your own formula for a bound on the pretext loss: {name.removeprefix(OWN)}"
        return Metric(name, Kind.OWN, text)
    # The posterior's average has the papers' short names: test_loss is test.certified.loss.
    match re.sub("^(test|empirical)_", r"\1.certified.", name).split("."):
        case [family, bounded] if family in PREDICTORS and _is_quantity(bounded):
            text = f"{PREDICTORS[family]}: upper bound. {quantity(bounded).label}"
            return Metric(name, Kind.CERTIFICATE, text, family, bounded)
        case [split, family, measured] if (
            split in _SPLITS and family in PREDICTORS and _is_quantity(measured)
        ):
            text = f"{PREDICTORS[family]}: on the {_SPLITS[split]} split. "
            kind = Kind.TEST if split == "test" else Kind.OTHER
            return Metric(name, kind, text + quantity(measured).label)
        case ["ceiling", *_]:
            return Metric(name, Kind.CEILING, "The test value beside a transfer bound")
        case ["empirical", "modified", index]:
            return Metric(name, Kind.OTHER, f"Paper B's ε-modified loss at α = 0.{int(index) + 1}")
        case ["probe", features, loss, fit, score]:
            probe = f"{_in_words(loss)} probe on {_FEATURES.get(features, features)}"
            text = f"Test {score} of the {probe}, fitted by {_FITS.get(fit, 'least squares')}"
            return Metric(name, Kind.PROBE, text)
        case ["top1", features]:
            text = f"The same as probe.{features}.cross_entropy.adam_unit.top1"
            return Metric(name, Kind.OTHER, text)
        case ["trivial", loss]:
            return Metric(name, Kind.TRIVIAL, f"The loss of the map W = 0: {_in_words(loss)}")
        case ["published", *formula]:
            text = f"A paper's formula: {_in_words(', '.join(formula))}"
            return Metric(name, Kind.PUBLISHED, text)
    return Metric(name, Kind.OTHER, _in_words(name))


def certificate_metric(family: str, bounded: Quantity) -> Metric:
    """Return the metric of one predictor's certificate on one quantity."""
    return parse_metric(f"{family}.{bounded.name}")


@cache
def certificate_order(name: str) -> tuple[int, int]:
    """Return the key that sorts certificates by quantity, and then by predictor."""
    metric, listed = parse_metric(name), [*QUANTITIES, *CLASSIFIER_QUANTITIES]
    if metric.label_count:
        position = len(listed) + metric.label_count
    else:
        position = listed.index(metric.quantity_name)
    return position, list(PREDICTORS).index(metric.family)


def _is_quantity(name: str) -> bool:
    return name in QUANTITIES or name in CLASSIFIER_QUANTITIES or bool(curve_labels(name))


def _in_words(name: str) -> str:
    return name.replace("zero_one", "0-1 risk").replace("_", " ")
