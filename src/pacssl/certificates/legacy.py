"""Certificates of format versions 1, 2 and 3: where their fields, arithmetic and words differ.

An old record is verified as it was issued. Its statistics are read into today's `Evidence` types,
or into subclasses that keep the old arithmetic.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field
from scipy.optimize import brentq

from pacssl.bounds.inequalities import monte_carlo_upper, population_upper
from pacssl.certificates import wording
from pacssl.certificates.evidence import (
    Budget,
    ClassifierEvidence,
    Evidence,
    TermEvidence,
    read_evidence,
)
from pacssl.certificates.wording import Words
from pacssl.classifier.tallies import ClassError, Tally
from pacssl.evaluation.moments import MonteCarlo, StatedLoss
from pacssl.evaluation.quantities import CLASSIFIER_QUANTITIES
from pacssl.losses.loss import Loss
from pacssl.losses.simclr import SimCLR
from pacssl.utils.storage import Record


def read_stored_evidence(record: Record) -> Evidence:
    """Return the evidence of a record of any version. Raise ValueError if it is malformed."""
    readers = {1: _read_version_1, 2: _read_version_2}
    return readers.get(record["format_version"], read_evidence)(record)


def compose_old_words(record: Record, evidence: Evidence) -> Words:
    """Return the words that an old record must have, given its evidence and its bound."""
    if record["format_version"] == 1 and isinstance(evidence, TermEvidence):
        return _words_of_version_1(record, evidence)
    words = wording.compose_words(evidence, record["bound"])
    if record["format_version"] == 2:
        words = replace(words, assumptions=list(_assumptions_of_version_2(record, evidence)))
    assumptions = [in_old_words(assumption) for assumption in words.assumptions]
    return replace(words, claim=in_old_words(words.claim), assumptions=assumptions)


# Version 3 has today's fields and arithmetic. It differs in these phrases, as version 2 does too.
# They are long, so that they match no class name or other text of the user's.
_OLD_PHRASES = {
    "its largest softmax probability is": "its largest softmax chance is",
    "gives a softmax probability of at least": "gives a softmax chance of at least",
    "the softmax probabilities of all classes but": "the softmax chances of all classes but",
    "all attempts on these units (this is attempt": "all tries on these units (this is try",
    "All attempts on the certifying units": "All tries on the certifying units",
    "the other attempts, past and future": "the other tries, past and future",
    "with the prior split count as errors:": "with the prior split count as faults:",
}


def in_old_words(text: str) -> str:
    """Return a sentence, or a purpose in the ledger, as versions 2 and 3 worded it."""
    for today, old in _OLD_PHRASES.items():
        text = text.replace(today, old)
    return text


# Version 2


class _Version2TermEvidence(TermEvidence):
    """The Monte Carlo error of each moment was bounded first, with a share of δ of its own."""

    def bound_posterior_term(self, name: str, sampled: MonteCarlo, budget: Budget) -> float:
        term, centre, draws = self.terms[name], self.terms[name].centre, sampled.draws
        delta = budget.spend(f"{name}: Monte Carlo error of the mean", 0.3)
        mean = monte_carlo_upper(term.mean, sampled.mean_scatter, centre.mean, draws, delta)
        delta = budget.spend(f"{name}: Monte Carlo error of the spread", 0.1)
        spread = monte_carlo_upper(
            term.spread, sampled.spread_scatter, centre.variance, draws, delta
        )
        delta = budget.spend(f"{name}: from the sample to the population", 0.6)
        return population_upper(mean, spread, centre, term.size, self.kl, delta)


class _BettingTally(Tally):
    """Groups were bounded by a bet, in place of Gaffke's test.

    If E X ≥ m, the wealth Π (1 + bet·(m − X)/(1 − m)) has mean at most 1. So by Markov's
    inequality its inverse is a p-value.
    """

    bet: float | None = Field(default=None, gt=0, lt=1)

    def _log_wealth(self, limit: float) -> float:
        if self.bet is None:
            raise ValueError("a tally of groups needs a bet")
        excesses, units = self.excesses(limit)
        return float(np.log1p(-self.bet * excesses / (1 - limit)) @ units)

    def p_value(self, limit: float) -> float:
        if self.bet is None and self.is_binomial:
            return super().p_value(limit)
        return math.exp(-max(0.0, self._log_wealth(limit)))

    def upper(self, delta: float) -> float:
        if self.bet is None and self.is_binomial:
            return super().upper(delta)

        def surplus(limit: float) -> float:
            return self._log_wealth(limit) + math.log(delta)

        top = 1 - 1e-9
        return float(brentq(surplus, 0, top, xtol=1e-13)) + 1e-12 if surplus(top) > 0 else 1.0


class _FullSetTally(_BettingTally):
    """A prediction set that holds every class was certified without a test."""

    def p_value(self, limit: float) -> float:
        return 1.0 if self.errors else 0.0


def _read_version_2(record: Record) -> Evidence:
    """Every record had the keys of both of today's kinds of evidence."""
    stored, method = record["statistics"], record["statistics"]["method"]
    if later := {"attempt", "test", "sensitivity", "in_sample"} & set(stored):
        raise ValueError(f"version 2 has no {min(later)}")
    if method != "bet" and method not in CLASSIFIER_QUANTITIES:
        unused = set(ClassifierEvidence.model_fields) - set(TermEvidence.model_fields)
        statistics = {key: value for key, value in stored.items() if value or key not in unused}
        return _Version2TermEvidence.from_statistics(statistics, record)

    if stored["errors"] or stored["log_ratio"] is not None or stored["uniform_classes"]:
        raise ValueError("a tally has no other statistics beside it")
    keys = ("about", *ClassifierEvidence.model_fields)
    statistics = {key: stored[key] for key in keys if key in stored} | {"errors": None}
    is_full_set = method == "set_miss" and not stored["threshold"]
    tally_type = _FullSetTally if is_full_set else _BettingTally
    statistics["tally"] = stored["tally"] and tally_type.model_validate(stored["tally"])
    statistics["classes"] = [
        ClassError(**row | {"tally": _BettingTally(**row["tally"])}) for row in stored["classes"]
    ]
    if method == "bet":  # the top-1 error on groups
        statistics |= {"method": "top1_error", "errors": statistics["tally"].wrong_images}
    return ClassifierEvidence.from_statistics(statistics, record)


def _assumptions_of_version_2(record: Record, evidence: Evidence) -> Iterator[str]:
    population, custom_loss = evidence.population, record["statistics"]["own_loss"]
    yield from wording.proof_assumptions(evidence)
    if population.grouped and population.copies:
        yield (
            f"Groups that share an image or its copy were merged ({population.copies:,} images in "
            "all splits look like copies). Merging is a heuristic, and proves nothing about other "
            "dependence."
        )
    if isinstance(evidence, ClassifierEvidence):
        if evidence.threshold is not None:
            yield "The list of classes is taken as known without the certificate split."
        if custom_loss and not evidence.quantity.terms:  # although no bound of theirs uses it
            yield from wording.custom_loss_assumptions(StatedLoss.model_validate(custom_loss))
    if evidence.name == "set_miss":
        yield "Every image has one of the probe's classes."


# Version 1

_KERNELS = ("loss_kernel", "partition", "zero_one", "squared_cosine")
_LATER_KEYS = {"own_loss", "pivot", "measured_batch", "log_ratio", "norms", "shared_over"}
_LATER_KEYS |= {"about", "attempt", "test", "in_sample"}
_PROBE_ERROR = "the top-1 error on clean images of the stored probe on the"
_BEST_MAP = "loss of each encoder's best linear map from embeddings of augmented images to labels"
_SUBJECTS = {
    "loss": "the expected {loss}",
    "mcdiarmid": "the expected {loss}",
    "zero_one": "the contrastive 0-1 risk (the chance that another image is embedded at least as "
    "close to a view as its own second view)",
    "top1_error": f"{_PROBE_ERROR} backbone's features",
    "top1_error_projection": f"{_PROBE_ERROR} embedding",
    "squared_loss": f"the squared {_BEST_MAP}",
    "supje": f"the SupJE {_BEST_MAP}",
}


class _TwoTermSimCLR(StatedLoss):
    """SimCLR's loss was bounded by E(−s)/τ + log E D, by Jensen's inequality."""

    simclr: Loss

    def combine(self, means: Mapping[str, Any]) -> float:
        return means["misalignment"] / self.simclr.parameters["tau"] + math.log(means["partition"])

    @property
    def range(self) -> tuple[float, float]:
        return self.simclr.range


class _Version1TermEvidence(_Version2TermEvidence):
    """As in version 2, but for SimCLR's loss."""

    def build_loss(self) -> Loss:
        loss = super().build_loss()
        if not (isinstance(loss, SimCLR) and self.method == "loss"):
            return loss
        views = 2 if loss.parameters["variant"] == "original" else 1
        summands, largest = (self.batch_size - 1) * views + 1, math.exp(1 / loss.parameters["tau"])
        return _TwoTermSimCLR(
            dim=self.dim,
            batch_size=self.batch_size,
            stated_description=loss.description,
            stated_ranges={
                "misalignment": (-1.0, 1.0),
                "partition": (summands / largest, summands * largest),
            },
            stated_constant=0,
            single_terms=["misalignment"],
            simclr=loss,
        )


def _read_version_1(record: Record) -> Evidence:
    """Add what version 1 left unstated: the batch, the terms' orders and the centres' norm."""
    statistics = dict(record["statistics"])
    if later := _LATER_KEYS & set(statistics):
        raise ValueError(f"version 1 has no {min(later)}")
    orders = {"batch_loss": 0} | dict.fromkeys(_KERNELS, 2)
    statistics["terms"] = {
        name: term | {"order": orders.get(name, 1)} for name, term in statistics["terms"].items()
    }
    # A frozen encoder's batches had an even size, which is all that matters of them.
    statistics["measured_batch"] = statistics["batch_size"] if _was_trained(record) else 2
    if distance := statistics["terms"].get("centre_distance"):
        statistics["norms"] = {"centre_distance": math.sqrt(distance["high"]) - 1}
    return _Version1TermEvidence.from_statistics(statistics, record)


def _was_trained(record: Record) -> bool:
    return "measurement" in record["provenance"]


def find_broken_old_premises(evidence: Evidence) -> Iterator[str]:
    """Check a range of version 1 against the pilot's estimate, since it states no norm for it."""
    if not (isinstance(evidence, _Version1TermEvidence) and "centre_distance" in evidence.terms):
        return
    if evidence.family != "certified":
        yield "version 1 has transfer bounds for posteriors alone"
    # Centres are means of unit vectors, whose mean squared distance from them is at least 1 − ρ².
    # The pilot measured that on other views, so its sampling error is allowed for.
    term, radius = evidence.terms["centre_distance"], evidence.norms["centre_distance"]
    if radius > 1.001 or term.unscaled(term.centre.mean) < 1 - radius**2 - 0.15:
        yield "centre_distance is not scaled to its range"


def _words_of_version_1(record: Record, evidence: TermEvidence) -> Words:
    is_simclr = evidence.loss and evidence.loss.name == "simclr"
    batches = f" on batches of {evidence.batch_size}" if is_simclr else ""
    subject = _SUBJECTS[evidence.name].format(loss=evidence.build_loss().description + batches)
    assumptions = [
        "The certificate images and future images are independent draws from one distribution.",
        "An image's two views are drawn independently, by the same augmentation.",
        "An image's embedding does not depend on the other images of its batch.",
        wording.describe_selection(evidence),
    ]
    if _was_trained(record):
        predictor = wording.PREDICTORS[evidence.family]
        assumptions.append(
            "The prior, its settings, the normalisation, the centres and the probe were all made "
            "without the certificate split."
        )
    elif evidence.family != "holdout":
        raise ValueError("a frozen encoder has no posterior")
    else:
        predictor = _frozen_predictor_of_version_1(record["provenance"])
        assumptions.append(
            "The encoder has never seen the certificate images, in training, tuning or "
            "selection. The centres and any probe were made without them."
        )
    if classes := len(evidence.class_counts):
        assumptions.append(f"Every image, and each of its views, has one of the {classes} labels.")
    if evidence.uniform_classes:
        assumptions.append("All classes are equally likely.")
    claim = wording.bound_sentence(evidence.delta, subject, record["bound"])
    return Words(claim, predictor, assumptions, wording.describe_delta_scope(evidence))


def _frozen_predictor_of_version_1(provenance: Record) -> str:
    if encoder := provenance.get("encoder"):
        return (
            f"The fixed encoder {encoder['name']}, in evaluation mode and float32, on images of "
            f"{encoder['size'][0]} × {encoder['size'][1]} pixels."
        )
    text = "The fixed encoder that made these embeddings, with its outputs scaled to unit length."
    return f"{text} The probe takes `clean` unscaled." if provenance["probe"] else text
