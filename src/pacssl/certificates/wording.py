"""The sentences of a certificate: its claim, predictor, assumptions and the scope of its δ.

They follow from the evidence alone, so `verify` checks them word for word. Hence a change to any
of them, or to a quantity's `subject`, needs a new format version, and an entry in `legacy` that
keeps the former words for the records that have them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_CEILING, Decimal

from pacssl.certificates.evidence import Attempt, ClassifierEvidence, Evidence, TermEvidence
from pacssl.certificates.population import Population
from pacssl.classifier.alarms import SplitResult
from pacssl.evaluation.moments import StatedLoss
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
"""For each family, the description of a trained run's predictor."""

_USERS_MODULE = (
    "The user's module in evaluation mode, with weights drawn from the posterior whose checksum is "
    "in the provenance. The bound is on the average over draws; it covers neither one draw nor the "
    "mean weights."
)
_PREDICTOR_IN_CLAIM = {
    "holdout": "for the prior's mean network",
    "drawn": "for the stored draw from the posterior",
    "certified": "on average over networks drawn from the posterior",
}
_SHARED_OVER = {
    "run": "claims of this run",
    "curve": "points of the curve",
    "export": "claims about this export",
}


@dataclass(frozen=True)
class Words:
    """The fields of a `Certificate` that are text."""

    claim: str
    predictor: str
    assumptions: list[str]
    delta_scope: str


def compose_words(evidence: Evidence, bound: float) -> Words:
    """Return all sentences of the certificate with this evidence and this bound."""
    predictor = _USERS_MODULE if _is_users_module(evidence) else PREDICTORS[evidence.family]
    return Words(
        claim=_compose_claim(evidence, bound),
        predictor=evidence.context.frozen or predictor,
        assumptions=[*proof_assumptions(evidence), *_data_assumptions(evidence)],
        delta_scope=describe_delta_scope(evidence),
    )


def _is_users_module(evidence: Evidence) -> bool:
    return isinstance(evidence, TermEvidence) and evidence.in_sample


def describe_delta_scope(evidence: Evidence) -> str:
    """Say whether δ is for this claim alone, or for several claims together."""
    if evidence.claims == 1:
        return "per claim"
    return f"joint over the {evidence.claims} {_SHARED_OVER[evidence.shared_over]}"


def round_up(bound: float) -> str:
    """Format a bound with four decimals, rounded upward so that it still holds."""
    return str(Decimal(bound).quantize(Decimal("0.0001"), ROUND_CEILING))


def bound_sentence(delta: float, subject: str, bound: float, attempts: str = "") -> str:
    """Return "With probability at least 1 − δ, SUBJECT is at most BOUND.", with the numbers."""
    confidence = 1 - Decimal(repr(delta))
    return (
        f"With probability at least {confidence}{attempts}, {subject} is at most {round_up(bound)}."
    )


def describe_refutation(entry: Quantity, result: SplitResult, population: Population) -> str:
    """Say that the images of `result` refute the bound on `entry`."""
    label = f"“{entry.label}”" if result.name is None else f"the error in “{result.name}”"
    pooled = " They were pooled with the rest, and the bound is for that mixture alone."
    return (
        f"The {describe_images(result)} refute the bound on {label} for their source: they show "
        f"{result.value:.2%} on {result.units:,} {population.noun}s, three standard errors or "
        f"more above it.{pooled if result.source else ''}"
    )


def describe_images(result: SplitResult) -> str:
    """Name the images on which `result` was measured."""
    return f"certifying images from the {result.source} split" if result.source else "test images"


def _compose_claim(evidence: Evidence, bound: float) -> str:
    """Any refutation comes first, so that nobody cites the claim without it."""
    context, entry = evidence.context, evidence.quantity
    if context.external:
        predictor = "for the classifier that made these predictions"
    elif context.finetuned:
        predictor = "for the fine-tuned network"
    elif context.frozen:
        predictor = "for the frozen encoder"
    else:
        predictor = _PREDICTOR_IN_CLAIM[evidence.family]
    parts = [
        predictor,
        f"on {_describe_draw(evidence)}{_describe_data(evidence)}",
        f"in views made by {context.views}" if entry.augmented else "not augmented",
        _describe_quantity(evidence),
    ]
    attempts = _describe_attempt(evidence.attempt) if evidence.attempt else ""
    refutations = [
        describe_refutation(entry, result, evidence.population)
        for result in (evidence.test, *evidence.sources)
        if result and result.refutes
    ]
    return " ".join(
        [*refutations, bound_sentence(evidence.delta, ", ".join(parts), bound, attempts)]
    )


def _describe_attempt(attempt: Attempt) -> str:
    edits = ", after certifying labels changed or were removed" if attempt.labels_changed else ""
    return f" over all attempts on these units (this is attempt {attempt.number}{edits})"


def _describe_draw(evidence: Evidence) -> str:
    """Describe the new image that the claim is about."""
    population, with_label = evidence.population, ""
    if isinstance(evidence, ClassifierEvidence) and evidence.name in ("miss_rate", "false_alarm"):
        negation = "not " if evidence.name == "miss_rate" else ""
        with_label = f" that is {negation}labelled “{evidence.negative}”"
    if not population.grouped:
        return f"a new {population.noun}{with_label} from the same source"
    group = f"a new group (by {population.grouped_by}) from the same source"
    if with_label:
        return f"a random image{with_label} in {group} that has one"
    if evidence.name == "class_error":
        return f"a random image of a class in {group} that has this class"
    return f"a random image of {group}"


def _describe_data(evidence: Evidence) -> str:
    """Say in parentheses where the labels came from, and which images were left out."""
    population, parts = evidence.population, []
    if population.labels_from and evidence.quantity.labelled:
        parts.append(f"labels from {population.labels_from}")
    if population.unlabelled:
        parts.append("for images like the labelled ones")
    if population.left_out:
        parts.append(f"left out: images {', '.join(sorted(population.left_out))}")
    return f" ({'; '.join(parts)})" if parts else ""


def _describe_quantity(evidence: Evidence) -> str:
    entry, probe = evidence.quantity, "the stored probe on the backbone's features"
    if isinstance(evidence, ClassifierEvidence):
        context = evidence.context
        return entry.subject.format(
            classifier="that classifier" if context.external or context.finetuned else probe,
            classes=len(evidence.classes),
            threshold=evidence.threshold,
            negative=f"“{evidence.negative}”",
        )
    if not evidence.loss:
        return entry.subject.format(classifier="the module")
    loss = evidence.build_loss()
    if entry.method == "probe_supje" and loss.supje_weights:
        # The stored map was fitted for the squared loss. The bound is on this multiple of it.
        beta, lam = loss.supje_weights
        return f"{entry.subject}, times βC/λ = {beta * len(evidence.class_counts) / lam:g},"
    batches = f" on batches of {evidence.batch_size}" if isinstance(loss, SimCLR) else ""
    return entry.subject.format(loss=loss.description + batches, classifier=probe)


def proof_assumptions(evidence: Evidence) -> Iterator[str]:
    """Yield the assumptions on independence, and on what the certificate split was used for."""
    context, population = evidence.context, evidence.population
    yield from _unit_assumptions(population)
    if not context.external:
        yield "An image's embedding does not depend on the other images of its batch."
    if isinstance(evidence, ClassifierEvidence):
        yield from _classifier_assumptions(evidence)
    else:
        yield from _term_assumptions(evidence)
    if context.set_by_classes:
        yield (
            "The number of classes, counted over all splits, set "
            f"{', '.join(context.set_by_classes)}. It is taken as known without the certificate "
            "split."
        )
    if evidence.family == "drawn":
        yield "The network was drawn once, and not chosen among other draws."
    yield describe_selection(evidence)
    if context.external:
        yield (
            "The classifier has never seen these rows, in training, tuning or selection, and "
            "predicts each by itself. No row was dropped for what the classifier said of it."
        )
    elif context.finetuned:
        yield (
            "The network, the weights that it started from, its settings and the normalisation "
            "were all made and chosen without the certificate split."
        )
    elif context.frozen:
        yield (
            "The encoder has never seen the certificate split, in training, tuning or selection. "
            "The centres and probes were made without it."
        )
    elif _is_users_module(evidence):
        yield (
            "The prior has not seen these images. Its means and σ, the architecture, the buffers, "
            "the frozen weights, and any loss and augmentation were chosen without them. That is "
            "the caller's premise, which pacssl cannot check."
        )
    else:
        yield (
            "The prior, its settings, the normalisation, the centres and the probes were all made "
            "without the certificate split."
        )


def _unit_assumptions(population: Population) -> Iterator[str]:
    yield (
        f"The certificate split's {population.noun}s, and future ones, are independent draws from "
        "one distribution."
    )
    if population.grouped:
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


def describe_selection(evidence: Evidence) -> str:
    """State among how many candidates or attempts the predictor may have been chosen."""
    candidates = evidence.candidates
    if evidence.attempt:
        among = f", and this one had at most {candidates} candidates" if candidates > 1 else ""
        return (
            f"All attempts on the certifying units were counted{among}. None was built from what "
            "an earlier one showed of them."
        )
    if candidates > 1:
        return f"The run was chosen among at most {candidates} by what this split shows."
    return "The run was not chosen among others by what this split shows."


def _term_assumptions(evidence: TermEvidence) -> Iterator[str]:
    population, entry = evidence.population, evidence.quantity
    if entry.augmented:
        yield "Views are drawn independently, by the same augmentation."
    if population.unit != "image" and any(term.order != 1 for term in evidence.terms.values()):
        yield f"The images compared are of different {population.noun}s."
    if evidence.method == "kl":
        yield "The module predicts the class of its largest output. NaN counts as an error."
    if (custom := evidence.custom_loss) and not entry.terms:
        yield from custom_loss_assumptions(custom)
    if custom and custom.stated_sensitivity and entry.method == "mcdiarmid":
        yield f"One of n pairs moves its mean over batches by at most {custom.sensitivity}/n."
    if custom and custom.supje and entry.trivial == "trivial.supje":
        yield "SupJE is defined with β = {}, λ = {} and the constant {}.".format(*custom.supje)
    if classes := len(evidence.class_counts):
        yield f"Every image, and each of its views, has one of the {classes} labels."
    if evidence.uniform_classes:
        yield "All classes are equally likely."


def custom_loss_assumptions(loss: StatedLoss) -> Iterator[str]:
    """Yield what a user-defined loss declared about itself, which the bound takes on trust."""
    ranges = "; ".join(
        f"{name}, of {'one pair' if name in loss.single_terms else 'two pairs'}, in {[*limits]}"
        for name, limits in sorted(loss.stated_ranges.items())
    )
    relation = "is at most" if loss.logarithmic else "is"
    yield f"The loss {relation} {loss.constant()} plus the means of these terms: {ranges}."
    if loss.logarithmic:
        yield (
            f"It lies in {[*loss.range]}, and one of n pairs moves its mean over batches by at "
            f"most {loss.sensitivity}/n."
        )


def _classifier_assumptions(evidence: ClassifierEvidence) -> Iterator[str]:
    if absent := sum(not row.units for row in evidence.classes):
        yield (
            f"The certificate split has no image of {absent:,} of the classes. Each of those has "
            "the bound 1, which guarantees nothing."
        )
    if evidence.thresholds:
        yield (
            f"The list of {len(evidence.thresholds)} thresholds, and its order, were fixed without "
            "the certificate split."
        )
        both = "The bounds on the error among answers and on the share not answered"
        if evidence.claims > 1:
            yield f"{both} hold together."
        else:
            yield f"{both} each hold by themselves, and together with twice the δ."


def _data_assumptions(evidence: Evidence) -> Iterator[str]:
    """Yield the assumptions on the labels, the classes and any edits of the data."""
    yield from evidence.population.conditions()
    if evidence.attempt:
        yield from _edit_assumptions(evidence.attempt)
    if not isinstance(evidence, ClassifierEvidence):
        return
    if not evidence.context.external:
        yield "The classes are those of the prior split. Any other label counts as a miss."
    elif evidence.classes:
        yield "The classifier has no classes but those listed."
    if evidence.population.grouped:
        yield "Gaffke's bound on a mean is valid. That rests on a preprint, arXiv:2607.08415."


def _edit_assumptions(attempt: Attempt) -> Iterator[str]:
    if attempt.edited_mistakes:
        yield (
            "Mistakes of earlier attempts that were removed or relabelled count against every "
            f"claim, with their former labels: {attempt.edited_mistakes:,}."
        )
    if attempt.labels_changed:
        which = "Any other certifying" if attempt.edited_mistakes else "Certifying"
        yield f"{which} labels were changed or removed without regard to what a model said."
    if attempt.blind_edits:
        yield "The user stated that those changes were blind."
    if attempt.unreadable:
        yield "No mistake was removed or relabelled since the attempt whose record cannot be read."
