"""A fixed classifier's certificates as plain sentences, for the card and the terminal alike."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pacssl.certificates import reading
from pacssl.certificates.certificate import Certificate
from pacssl.certificates.evidence import ClassError
from pacssl.evaluation.quantities import quantity
from pacssl.report.plain_text import counted
from pacssl.report.rounding import percent, says_nothing

_SENTENCES = {
    "top1_error": "It gets {bound} of new images wrong{averaged}.",
    "miss_rate": "It misses {bound} of the images that are not “{negative}”.",
    "false_alarm": "It raises a false alarm on {bound} of the images that are “{negative}”.",
    "answered_error": "When it is sure enough to answer, {bound} of its answers are wrong.",
    "abstention": "It declines to answer for {bound} of new images.",
    "set_miss": "Its short list, of {size:.1f} classes on average, lacks the right one for {bound} "
    "of new images.",
    "class_error": "It gets {bound} wrong in each class. The weakest bound is for “{worst}”, "
    "which has {units}.",
}
_NO_BOUND = "nothing is guaranteed."
_NO_CLASS_BOUND = (
    "Nothing is guaranteed for {void} of its classes, such as “{worst}”, which has {units}."
)


@dataclass(frozen=True)
class Statement:
    title: str
    record: Certificate
    sentence: str
    measured: float | None
    """On the certificate split."""
    tested: float | None


def worst_first(record: Certificate) -> list[ClassError]:
    return sorted(reading.class_errors(record), key=lambda row: (-row.bound, -(row.error or 0)))


def statements(certificates: Mapping[str, Certificate]) -> Iterator[Statement]:
    for name, sentence in _SENTENCES.items():
        if not (record := certificates.get(f"holdout.{name}")):
            continue
        measured, test = reading.measured(record), reading.tested(record)
        words: dict[str, object] = {"bound": f"at most {percent(record.bound, up=True)}"}
        if name == "top1_error":
            grouped = reading.circumstances(record).population.unit == "group"
            words["averaged"] = ", on average over groups" if grouped else ""
        else:
            found = reading.counts(record)
            words |= {"negative": found.negative, "size": found.mean_set_size}
        if name == "class_error":
            worst, noun = worst_first(record)[0], found.about.population.noun
            words |= {"worst": worst.name, "units": counted(worst.units, noun)}
            words["void"] = sum(says_nothing(row.bound) for row in found.classes)
            measured = worst.error
            test = test if test and (test.refutes or test.name == worst.name) else None
        if says_nothing(record.bound):
            label = quantity(name).label
            sentence = _NO_CLASS_BOUND if name == "class_error" else f"{label}: {_NO_BOUND}"
        tested = test.value if test else None
        yield Statement(quantity(name).label, record, sentence.format(**words), measured, tested)
