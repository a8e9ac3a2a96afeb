"""A fixed classifier's certificates in plain words: a sentence for the card, a line to print."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pacssl.bounds.certificate import Certificate
from pacssl.bounds.evidence import ClassError, Statistics
from pacssl.report.plain_text import one_line
from pacssl.report.rounding import percent


@dataclass(frozen=True)
class Statement:
    title: str
    record: Certificate
    measured: float | None
    """On the certificate split."""
    sentence: str
    remark: str = ""
    """What the short line cannot do without."""


def measured_error(record: Certificate) -> float:
    """Of a record of top-1 error. Each unit counts once."""
    statistics = Statistics.model_validate(record.statistics)
    errors = statistics.tally.faults if statistics.tally else statistics.errors
    return next((term.estimate for term in statistics.terms.values()), errors / record.n)


def worst_first(classes: list[ClassError]) -> list[ClassError]:
    return sorted(classes, key=lambda row: (-row.bound, -(row.error or 0)))


def statements(certificates: Mapping[str, Certificate]) -> Iterator[Statement]:
    top1 = certificates["holdout.top1_error"]
    population = Statistics.model_validate(top1.statistics).about.population
    noun, grouped = population.noun, population.unit == "group"
    images = "a new group's images" if grouped else f"new {noun}s"
    averaged = f", on average over groups by {population.grouped_by}" * grouped
    sentence = f"It gets {_at_most(top1)} of {images} wrong{averaged}."
    yield Statement("Top-1 error", top1, measured_error(top1), sentence)
    for name in ("class_error", "answered_error", "abstention", "set_miss"):
        if not (record := certificates.get(f"holdout.{name}")):
            continue
        found, bound = Statistics.model_validate(record.statistics), _at_most(record)
        # In full, since a rounded threshold is not the certified one.
        rate, threshold = found.tally.rate if found.tally else None, repr(found.threshold or 0)
        if name == "class_error":
            worst = worst_first(found.classes)[0]
            sentence = (
                f"Each class has a bound of its own, and all {len(found.classes):,} hold together. "
                f"The weakest is {bound}, for “{worst.name}”"
                f"{', on average over the groups that have it' * grouped}."
            )
            remark = f"“{worst.name}”, on {worst.units:,} {noun}{'s' * (worst.units != 1)}"
            remark += "; a class's error is averaged over the groups that have it" * grouped
            yield Statement("Worst class", record, worst.error, sentence, remark)
        elif name == "answered_error":
            rule = f"from a confidence of {threshold}" if found.threshold else "always"
            weights = " Each group's images weigh the same in total." * grouped
            sentence = f"If it answers {rule}, {bound} of its answers are wrong.{weights}"
            yield Statement("Error among answers", record, rate, sentence, f"it answers {rule}")
        elif name == "abstention":
            sentence = f"It then abstains on {bound} of {images}{averaged}."
            yield Statement("Share not answered", record, rate, sentence)
        else:
            remark = f"a set holds {found.mean_set_size:.1f} classes on average"
            sentence = (
                f"The set of all classes with a chance of {threshold} or more misses the true "
                f"class for {bound} of {images}{averaged}. As measured, {remark}."
            )
            yield Statement("Prediction set misses", record, rate, sentence, remark)


def short_lines(certificates: Mapping[str, Certificate]) -> list[str]:
    return [
        f"  {s.title:<21}  at most {percent(s.record.bound, up=True):>7}  "
        f"measured {percent(s.measured):>7}" + f"  ({one_line(s.remark)})" * bool(s.remark)
        for s in statements(certificates)
    ]


def _at_most(record: Certificate) -> str:
    return f"at most {percent(record.bound, up=True)}"
