"""Certificates of format version 1: their words, and what their statistics leave unsaid."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from pacssl.certificates.evidence import Evidence, Statistics
from pacssl.certificates.legacy.second import BoundedInTurn
from pacssl.certificates.origin import is_trained
from pacssl.certificates.wording import Words, sentence
from pacssl.evaluation.measurement import StatedLoss
from pacssl.losses.loss import Loss
from pacssl.utils.storage import Record

_KERNELS = ("loss_kernel", "partition", "zero_one", "squared_cosine")
_LATER = {"own_loss", "pivot", "measured_batch", "log_ratio", "norms", "shared_over", "about"}
_LATER |= {"attempt", "test"}
_PROBE = "the top-1 error on clean images of the stored probe on the"
_BEST = "loss of each encoder's best linear map from embeddings of augmented images to labels"
_SUBJECTS = {
    "loss": "the expected {loss}",
    "mcdiarmid": "the expected {loss}",
    "zero_one": "the contrastive 0-1 risk (the chance that another image is embedded at least as "
    "close to a view as its own second view)",
    "top1_error": f"{_PROBE} backbone's features",
    "top1_error_projection": f"{_PROBE} embedding",
    "squared_loss": f"the squared {_BEST}",
    "supje": f"the SupJE {_BEST}",
}
_TRAINED = {
    "certified": "The randomised encoder: weights drawn from the stored posterior, in the stored "
    "precision. The bound is on the average over draws; it covers neither one draw nor the mean "
    "weights.",
    "holdout": "The fixed encoder with the prior's mean weights, in the stored precision.",
}


class _TwoTermSimCLR(StatedLoss):
    """By Jensen's inequality, the loss is at most E(−s)/τ + log E D."""

    simclr: Loss

    def combine(self, means: Mapping[str, Any]) -> float:
        return means["misalignment"] / self.simclr.parameters["tau"] + math.log(means["partition"])

    @property
    def range(self) -> tuple[float, float]:
        return self.simclr.range


class _FirstStatistics(BoundedInTurn):
    def build_loss(self) -> Loss:
        loss = super().build_loss()
        if (self.loss.name, self.method) != ("simclr", "loss"):
            return loss
        count = (self.batch_size - 1) * (1 + (loss.parameters["variant"] == "original")) + 1
        largest = math.exp(1 / loss.parameters["tau"])
        ranges = {"misalignment": (-1.0, 1.0), "partition": (count / largest, count * largest)}
        return _TwoTermSimCLR(
            dim=self.dim,
            batch_size=self.batch_size,
            stated_description=loss.description,
            stated_ranges=ranges,
            stated_constant=0,
            single_terms=["misalignment"],
            simclr=loss,
        )


def upgraded(record: Record) -> Evidence[Statistics]:
    """With what version 2 states: the batch, the terms' orders and the centres' norm."""
    given = dict(record["statistics"])
    if new := _LATER & set(given):
        raise ValueError(f"version 1 has no {min(new)}")
    given["terms"] = {
        name: term | {"order": 0 if name == "batch_loss" else 1 + (name in _KERNELS)}
        for name, term in given["terms"].items()
    }
    # A frozen encoder's batches were even, which is all that matters of them.
    given["measured_batch"] = given["batch_size"] if is_trained(record["provenance"]) else 2
    if distance := given["terms"].get("centre_distance"):
        given["norms"] = {"centre_distance": math.sqrt(distance["high"]) - 1}
    statistics = _FirstStatistics.model_validate(given)
    return Evidence(n=record["n"], kl=record["kl"], delta=record["delta"], statistics=statistics)


def contradictions(family: str, evidence: Evidence[Statistics]) -> Iterator[str]:
    """These records state no norm of the centres, so the pilot has to vouch for that range."""
    statistics = evidence.statistics
    if term := statistics.terms.get("centre_distance"):
        if family != "certified":
            yield "version 1 has transfer bounds for posteriors alone"
        # Centres are means of unit vectors, whose mean squared distance from them is at least
        # 1 − ρ². The pilot measured that on other views, so its sampling error is allowed for.
        radius = statistics.norms["centre_distance"]
        if radius > 1.001 or term.unscaled(term.centre.mean) < 1 - radius**2 - 0.15:
            yield "centre_distance is not scaled to its range"


def words(record: Record, evidence: Evidence[Statistics]) -> Words:
    (family, _, name), statistics = record["quantity"].partition("."), evidence.statistics
    batches = f" on batches of {statistics.batch_size}" if statistics.loss.name == "simclr" else ""
    subject = _SUBJECTS[name].format(loss=statistics.build_loss().description + batches)
    trained = is_trained(record["provenance"])
    classes, candidates = len(statistics.class_counts), statistics.candidates
    assumptions = [
        "The certificate images and future images are independent draws from one distribution.",
        "An image's two views are drawn independently, by the same augmentation.",
        "An image's embedding does not depend on the other images of its batch.",
        f"The run was chosen among at most {candidates} by what this split shows."
        if candidates > 1
        else "The run was not chosen among others by what this split shows.",
        "The prior, its settings, the normalisation, the centres and the probe were all made "
        "without the certificate split."
        if trained
        else "The encoder has never seen the certificate images, in training, tuning or "
        "selection. The centres and any probe were made without them.",
    ]
    if classes:
        assumptions.append(f"Every image, and each of its views, has one of the {classes} labels.")
    if statistics.uniform_classes:
        assumptions.append("All classes are equally likely.")
    return Words(
        sentence(evidence.delta, subject, record["bound"]),
        _TRAINED[family] if trained else _frozen(family, record["provenance"]),
        assumptions,
        "per claim"
        if statistics.claims == 1
        else f"joint over the {statistics.claims} claims of this run",
    )


def _frozen(family: str, provenance: Record) -> str:
    if family != "holdout":
        raise ValueError("a frozen encoder has no posterior")
    if encoder := provenance.get("encoder"):
        return (
            f"The fixed encoder {encoder['name']}, in evaluation mode and float32, on images of "
            f"{encoder['size'][0]} × {encoder['size'][1]} pixels."
        )
    made = "The fixed encoder that made these embeddings, with its outputs scaled to unit length."
    return f"{made} The probe takes `clean` unscaled." if provenance["probe"] else made
