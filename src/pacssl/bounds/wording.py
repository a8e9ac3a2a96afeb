"""The words of a certificate. They follow from its statistics, so `verify` can check them too.

They are versioned with the record. To reword, raise the format version, and keep today's words for
today's records, as `first_version` does for version 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_CEILING, Decimal

from pacssl.bounds.evidence import Statistics
from pacssl.losses.simclr import SimCLR
from pacssl.population import Population
from pacssl.quantities import Quantity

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


def sentence(delta: float, subject: str, bound: float) -> str:
    confidence = 1 - Decimal(repr(delta))
    return f"With probability at least {confidence}, {subject} is at most {rounded_up(bound)}."


def words(
    family: str, quantity: Quantity, statistics: Statistics, bound: float, delta: float
) -> Words:
    about = statistics.about
    parts = [
        "for the frozen encoder" if about.frozen else _FOR[family],
        f"on {_draw(about.population, bool(statistics.classes))}",
        f"in views made by {about.views}" if quantity.augmented else "not augmented",
        _subject(quantity, statistics),
    ]
    things = _SHARING[statistics.shared_over]
    return Words(
        sentence(delta, ", ".join(parts), bound),
        about.frozen or PREDICTORS[family],
        _assumptions(family, quantity, statistics),
        "per claim" if statistics.claims == 1 else f"joint over the {statistics.claims} {things}",
    )


def _subject(quantity: Quantity, statistics: Statistics) -> str:
    loss = statistics.build_loss()
    if quantity.method == "probe_supje" and (weights := loss.supje_weights):
        # The stored map is the squared loss's. Only this multiple of it has the bounded loss.
        factor = weights[0] * len(statistics.class_counts) / weights[1]
        return f"{quantity.subject}, times βC/λ = {factor:g},"
    batches = f" on batches of {statistics.batch_size}" * isinstance(loss, SimCLR)
    return quantity.subject.format(
        loss=loss.description + batches,
        classes=len(statistics.classes),
        threshold=statistics.threshold,
    )


def _draw(population: Population, by_class: bool) -> str:
    if population.unit == "group" and by_class:
        return (
            f"a random image of a class in a new group (by {population.grouped_by}) from the same "
            "source that has this class"
        )
    if population.unit == "group":
        return f"a random image of a new group (by {population.grouped_by}) from the same source"
    return f"a new {population.noun} from the same source"


def _assumptions(family: str, quantity: Quantity, statistics: Statistics) -> list[str]:
    about, own, classes = statistics.about, statistics.own_loss, len(statistics.class_counts)
    unit, noun, copies = about.population.unit, about.population.noun, about.population.copies
    candidates, kernel = statistics.candidates, any(t.order != 1 for t in statistics.terms.values())
    ranges = own and "; ".join(
        f"{name}, of {'one pair' if name in own.single_terms else 'two pairs'}, in {list(limits)}"
        for name, limits in sorted(own.ranges().items())
    )
    stated = [
        f"The certificate split's {noun}s, and future ones, are independent draws from one "
        "distribution.",
        unit == "group" and "Each group counts once, whatever its size.",
        unit == "first"
        and "Exact copies were dropped: an image counts once, with its first file's label, "
        "however often it recurs.",
        unit == "group"
        and copies
        and f"Groups that share an image or its copy were merged ({copies:,} images in all splits "
        "look like copies). Merging is a heuristic, and proves nothing about other dependence.",
        unit == "distinct"
        and copies
        and f"Images that look like copies were joined ({copies:,} in all splits): together they "
        "count once, and each keeps its label. Joining is a heuristic, and proves nothing about "
        "other dependence.",
        quantity.augmented and "Views are drawn independently, by the same augmentation.",
        kernel and unit != "image" and f"The images compared are of different {noun}s.",
        "An image's embedding does not depend on the other images of its batch.",
        own
        and not quantity.terms
        and f"The loss is {own.constant()} plus the means of these terms: {ranges}.",
        classes and f"Every image, and each of its views, has one of the {classes} labels.",
        statistics.uniform_classes and "All classes are equally likely.",
        about.set_by_classes
        and f"The number of classes, counted over all splits, set {', '.join(about.set_by_classes)}"
        ". It is taken as known without the certificate split.",
        *_of_decisions(statistics),
        family == "drawn" and "The network was drawn once, and not chosen among other draws.",
        f"The run was chosen among at most {candidates} by what this split shows."
        if candidates > 1
        else "The run was not chosen among others by what this split shows.",
        "The encoder has never seen the certificate split, in training, tuning or selection. The "
        "centres and probes were made without it."
        if about.frozen
        else "The prior, its settings, the normalisation, the centres and the probes were all made "
        "without the certificate split.",
    ]
    return [text for text in stated if isinstance(text, str)]


def _of_decisions(statistics: Statistics) -> Iterator[str]:
    if unseen := sum(not row.units for row in statistics.classes):
        yield (
            f"The certificate split has no image of {unseen:,} of the classes. Each of those has "
            "the bound 1, which guarantees nothing."
        )
    if statistics.threshold is not None:
        yield "The list of classes is taken as known without the certificate split."
    if statistics.method == "set_miss":
        yield "Every image has one of the probe's classes."
    if statistics.thresholds:
        yield (
            f"The list of {len(statistics.thresholds)} thresholds, and its order, were fixed "
            "without the certificate split."
        )
        yield "The bounds on the error among answers and on the share not answered " + (
            "hold together."
            if statistics.claims > 1
            else "each hold by themselves, and together with twice the δ."
        )
