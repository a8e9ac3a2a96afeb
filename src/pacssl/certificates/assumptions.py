"""The assumptions that a certificate states. Like its claim, they are versioned with the record."""

from collections.abc import Iterator

from pacssl.certificates.evidence import Attempt, Counts, Scope, Statistics
from pacssl.evaluation.quantities import Quantity


def since_version_2(
    family: str, quantity: Quantity, statistics: Statistics | Counts
) -> Iterator[str]:
    about, population = statistics.about, statistics.about.population
    yield (
        f"The certificate split's {population.noun}s, and future ones, are independent draws from "
        "one distribution."
    )
    if population.unit == "group":
        yield "Each group counts once, whatever its size."
    if population.unit == "first":
        yield (
            "Exact copies were dropped: an image counts once, with its first file's label, "
            "however often it recurs."
        )
    if population.unit == "distinct" and population.copies:
        yield (
            f"Images that look like copies were joined ({population.copies:,} in all splits): "
            "together they count once, and each keeps its label. Joining is a heuristic, and "
            "proves nothing about other dependence."
        )
    if not about.external:
        yield "An image's embedding does not depend on the other images of its batch."
    if isinstance(statistics, Counts):
        yield from _of_decisions(statistics)
    else:
        yield from _of_terms(quantity, statistics)
    if about.set_by_classes:
        yield (
            "The number of classes, counted over all splits, set "
            f"{', '.join(about.set_by_classes)}. It is taken as known without the certificate "
            "split."
        )
    if family == "drawn":
        yield "The network was drawn once, and not chosen among other draws."
    yield _choice(statistics)
    if about.external:
        yield (
            "The classifier has never seen these rows, in training, tuning or selection, and "
            "predicts each by itself. No row was dropped for what the classifier said of it."
        )
    elif about.frozen:
        yield (
            "The encoder has never seen the certificate split, in training, tuning or selection. "
            "The centres and probes were made without it."
        )
    else:
        yield (
            "The prior, its settings, the normalisation, the centres and the probes were all made "
            "without the certificate split."
        )


def _choice(scope: Scope) -> str:
    if scope.attempt:
        among = f", and this one had at most {scope.candidates} candidates"
        return (
            f"All tries on the certifying units were counted{among if scope.candidates > 1 else ''}"
            ". None was built from what an earlier one showed of them."
        )
    if scope.candidates > 1:
        return f"The run was chosen among at most {scope.candidates} by what this split shows."
    return "The run was not chosen among others by what this split shows."


def _of_terms(quantity: Quantity, statistics: Statistics) -> Iterator[str]:
    population, own = statistics.about.population, statistics.custom_loss
    if quantity.augmented:
        yield "Views are drawn independently, by the same augmentation."
    if population.unit != "image" and any(term.order != 1 for term in statistics.terms.values()):
        yield f"The images compared are of different {population.noun}s."
    if own and not quantity.terms:
        ranges = "; ".join(
            f"{name}, of {'one pair' if name in own.single_terms else 'two pairs'}, in {[*limits]}"
            for name, limits in sorted(own.ranges().items())
        )
        relation = "is at most" if own.logarithmic else "is"
        yield f"The loss {relation} {own.constant()} plus the means of these terms: {ranges}."
        if own.logarithmic:
            yield (
                f"It lies in {[*own.range]}, and one of n pairs moves its mean over batches by at "
                f"most {own.sensitivity}/n."
            )
    if classes := len(statistics.class_counts):
        yield f"Every image, and each of its views, has one of the {classes} labels."
    if statistics.uniform_classes:
        yield "All classes are equally likely."


def _of_decisions(counts: Counts) -> Iterator[str]:
    if unseen := sum(not row.units for row in counts.classes):
        yield (
            f"The certificate split has no image of {unseen:,} of the classes. Each of those has "
            "the bound 1, which guarantees nothing."
        )
    if counts.thresholds:
        yield (
            f"The list of {len(counts.thresholds)} thresholds, and its order, were fixed without "
            "the certificate split."
        )
        yield "The bounds on the error among answers and on the share not answered " + (
            "hold together."
            if counts.claims > 1
            else "each hold by themselves, and together with twice the δ."
        )


def since_version_3(statistics: Statistics | Counts) -> Iterator[str]:
    yield from statistics.about.population.conditions()
    if statistics.attempt:
        yield from _of_edits(statistics.attempt)
    if not isinstance(statistics, Counts):
        return
    if statistics.about.external and statistics.classes:
        yield "The classifier has no classes but those listed."
    if not statistics.about.external:
        yield "The classes are those of the prior split. Any other label counts as a miss."
    if statistics.about.population.unit == "group":
        yield "Gaffke's bound on a mean is valid. That rests on a preprint, arXiv:2607.08415."


def _of_edits(attempt: Attempt) -> Iterator[str]:
    """Version 3 knew `labels_changed` alone."""
    if attempt.edited_mistakes:
        yield (
            "Mistakes of earlier tries that were removed or relabelled count against every claim, "
            f"with their former labels: {attempt.edited_mistakes:,}."
        )
    if attempt.labels_changed:
        labels = "Any other certifying" if attempt.edited_mistakes else "Certifying"
        yield f"{labels} labels were changed or removed without regard to what a model said."
    if attempt.blind_edits:
        yield "The user stated that those changes were blind."
    if attempt.unreadable:
        yield "No mistake was removed or relabelled since the try whose record cannot be read."
