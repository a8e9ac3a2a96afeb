"""The words of a certificate. They follow from its statistics, so `verify` can check them too.

They are versioned with the record. To reword, raise the format version, and keep today's words for
today's records, as `legacy` does.
"""

from dataclasses import dataclass
from decimal import ROUND_CEILING, Decimal

from pacssl.certificates.assumptions import since_version_2, since_version_3
from pacssl.certificates.evidence import ClaimContext, Counts, Scope, SplitResult, Statistics
from pacssl.evaluation.quantities import Quantity
from pacssl.losses.simclr import SimCLR

PREDICTORS = {
    "holdout": "The fixed encoder with the prior's mean weights, in the stored precision.",
    "drawn": "The fixed encoder with the weights that were drawn once from the posterior and "
    "stored. The probability includes that draw; the bound covers no other.",
    "certified": "The randomised encoder: weights drawn from the stored posterior, in the stored "
    "precision. The bound is on the average over draws; it covers neither one draw nor the mean "
    "weights.",
}
_FOR = {
    "holdout": "for the prior's mean network",
    "drawn": "for the stored draw from the posterior",
    "certified": "on average over networks drawn from the posterior",
}

_SHARING = {
    "run": "claims of this run",
    "curve": "points of the curve",
    "export": "claims about this export",
}


@dataclass(frozen=True)
class Words:
    claim: str
    predictor: str
    assumptions: list[str]
    delta_scope: str


def rounded_up(bound: float) -> str:
    return str(Decimal(bound).quantize(Decimal("0.0001"), ROUND_CEILING))


def sentence(delta: float, subject: str, bound: float, tries: str = "") -> str:
    start = f"With probability at least {1 - Decimal(repr(delta))}{tries}"
    return f"{start}, {subject} is at most {rounded_up(bound)}."


def refutation(quantity: Quantity, test: SplitResult, about: ClaimContext) -> str:
    label = f"“{quantity.label}”" if test.name is None else f"the error in “{test.name}”"
    mixture = " They were pooled with the rest, and the bound is for that mixture alone."
    return (
        f"The {tested_images(test)} refute the bound on {label} for their source: they show "
        f"{test.value:.2%} on {test.units:,} {about.population.noun}s, three standard errors or "
        f"more above it.{mixture if test.source else ''}"
    )


def tested_images(test: SplitResult) -> str:
    return f"certifying images from the {test.source} split" if test.source else "test images"


def words(
    family: str, quantity: Quantity, statistics: Statistics | Counts, bound: float, delta: float
) -> Words:
    about = statistics.about
    whom = "for the frozen encoder" if about.frozen else _FOR[family]
    parts = [
        "for the classifier that made these predictions" if about.external else whom,
        f"on {_draw(quantity, statistics)}{_origin(quantity, about)}",
        f"in views made by {about.views}" if quantity.augmented else "not augmented",
        _subject(quantity, statistics),
    ]
    claim = sentence(delta, ", ".join(parts), bound, _tries(statistics))
    claim = " ".join([*(refutation(quantity, test, about) for test in statistics.refuting), claim])
    things = _SHARING[statistics.shared_over]
    return Words(
        claim,
        about.frozen or PREDICTORS[family],
        [*since_version_2(family, quantity, statistics), *since_version_3(statistics)],
        "per claim" if statistics.claims == 1 else f"joint over the {statistics.claims} {things}",
    )


def _tries(scope: Scope) -> str:
    if not scope.attempt:
        return ""
    changed = (
        ", after certifying labels changed or were removed" if scope.attempt.labels_changed else ""
    )
    return f" over all tries on these units (this is try {scope.attempt.number}{changed})"


def _subject(quantity: Quantity, statistics: Statistics | Counts) -> str:
    probe = "the stored probe on the backbone's features"
    if isinstance(statistics, Counts):
        return quantity.subject.format(
            classifier="that classifier" if statistics.about.external else probe,
            classes=len(statistics.classes),
            threshold=statistics.threshold,
            negative=f"“{statistics.negative}”",
        )
    loss = statistics.build_loss()
    if quantity.method == "probe_supje" and (weights := loss.supje_weights):
        # The stored map is the squared loss's. Only this multiple of it has the bounded loss.
        factor = weights[0] * len(statistics.class_counts) / weights[1]
        return f"{quantity.subject}, times βC/λ = {factor:g},"
    batches = f" on batches of {statistics.batch_size}" if isinstance(loss, SimCLR) else ""
    return quantity.subject.format(loss=loss.description + batches, classifier=probe)


def _draw(quantity: Quantity, statistics: Statistics | Counts) -> str:
    population, labelled = statistics.about.population, ""
    if isinstance(statistics, Counts) and quantity.name in ("miss_rate", "false_alarm"):
        negation = "not " if quantity.name == "miss_rate" else ""
        labelled = f" that is {negation}labelled “{statistics.negative}”"
    if population.unit != "group":
        return f"a new {population.noun}{labelled} from the same source"
    group = f"a new group (by {population.grouped_by}) from the same source"
    if labelled:
        return f"a random image{labelled} in {group} that has one"
    if quantity.name == "class_error":
        return f"a random image of a class in {group} that has this class"
    return f"a random image of {group}"


def _origin(quantity: Quantity, about: ClaimContext) -> str:
    population, parts = about.population, []
    if population.labels_from and quantity.labelled:
        parts.append(f"labels from {population.labels_from}")
    if population.left_out:
        parts.append(f"left out: images {', '.join(sorted(population.left_out))}")
    return f" ({'; '.join(parts)})" if parts else ""
