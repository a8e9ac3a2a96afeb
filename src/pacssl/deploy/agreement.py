"""Compare an export with the certified network, and find the claims that cover it."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import softmax

from pacssl.adapters.exports import certify_export
from pacssl.certificates.certificate import Certificate
from pacssl.certificates.reading import by_quantity
from pacssl.classifier.decisions import Decisions
from pacssl.data.store import Split
from pacssl.deploy.deployed import Deployed
from pacssl.deploy.onnx_file import Runner, torch_runner
from pacssl.evaluation.quantities import CLASSIFIER_QUANTITIES
from pacssl.utils.errors import InputError
from pacssl.utils.progress import progress
from pacssl.utils.text import format_count

_IMAGES_AT_ONCE = 16
# The others are about probes that the file does not hold.
_EXPORTED = ("loss", "zero_one", "top1_error", *CLASSIFIER_QUANTITIES)


@dataclass(frozen=True)
class Coverage:
    comparison: str
    """In words, what was compared, and what follows for the claims."""
    decisions: Decisions
    certificates: dict[str, Certificate] = field(default_factory=dict)
    own: bool = False
    """They are the export's own records, and not the run's."""


def uncompared(deployed: Deployed, reason: str) -> Coverage:
    return _without_claims(
        deployed,
        "The export was NOT compared with the certified predictions, so it has no claims and no "
        f"thresholds. {reason} Give the run's images with --data PATH.",
    )


def compare(deployed: Deployed, exported: Runner, split: Split) -> Coverage:
    stored, certificates = deployed.certified, deployed.certificates
    found = _first_output(exported, split)
    if not np.isfinite(found).all():
        raise InputError("The export gives values that are not finite. Use `pacssl predict`.")
    known = (
        stored.held_out.logits if stored else _first_output(torch_runner(deployed.module), split)
    )
    counts = _differences(certificates, known, found) if deployed.classes else {}
    output = "logits" if counts else "embeddings"
    gap = f"by at most {np.abs(found - known).max():.1e} in the {output}"
    said = ", ".join([*(f"in {format_count(count, name)}" for name, count in counts.items()), gap])
    said = f"On the {len(split):,} certifying images, it differs from the certified network {said}."
    if deployed.precision == "float32" and not any(counts.values()):
        names = (f"holdout.{name}" for name in _EXPORTED)
        inherited = {name: certificates[name] for name in names if name in certificates}
        return Coverage(f"{said} The run's claims stand.", deployed.decisions, inherited)

    cause = "Decisions differ"
    if deployed.precision != "float32":
        cause = f"The certified network computes in {deployed.precision} and the export in float32"
    if not (stored and (top1 := certificates.get("holdout.top1_error"))):
        said += f" {cause}, so it has no claims."
        if deployed.classes:
            said += " Run the workflow again with `keep_weights: true`, then export."
        return _without_claims(deployed, said)
    predictions = replace(stored, held_out=replace(stored.held_out, logits=found))
    network = deployed.model.predictor
    predictor = f"The ONNX export, in float32 under onnxruntime, of this network: {network}"
    own = by_quantity(
        certify_export(certificates, predictions, deployed.classes, predictor, top1.provenance)
    )
    said += f" {cause}, so the export itself was certified."
    return Coverage(said, Decisions.of(own), own, own=True)


def _without_claims(deployed: Deployed, comparison: str) -> Coverage:
    """A limit that could not be certified is still kept: see `Decisions.unmet`."""
    fitted = ("holdout.answered_error", "holdout.set_miss", "holdout.miss_rate")
    if deployed.decisions.unmet:
        rest = {name: c for name, c in deployed.certificates.items() if name not in fitted}
        return Coverage(comparison, Decisions.of(rest))
    return Coverage(comparison, Decisions())


def _first_output(runner: Runner, split: Split) -> np.ndarray:
    parts = []
    with progress("compare", len(split), unit="images") as bar:
        for start in range(0, len(split), _IMAGES_AT_ONCE):
            parts.append(runner(np.array(split.images[start : start + _IMAGES_AT_ONCE]))[0])
            bar.update(len(parts[-1]))
    return np.concatenate(parts)


def _differences(
    certificates: dict[str, Certificate], known: np.ndarray, found: np.ndarray
) -> dict[str, int]:
    """How many images get another decision, for each kind that is certified."""
    before, after = (softmax(logits.astype(float), axis=1) for logits in (known, found))
    differ = {"label": known.argmax(1) != found.argmax(1)}
    decisions = Decisions.of(certificates)
    if record := certificates.get("holdout.answered_error"):
        # The claim rests on every test of the sequence, not only on the last.
        tested = np.array(record.statistics["thresholds"][: len(record.statistics["p_values"])])
        abstains = (chances.max(1)[:, None] < tested for chances in (before, after))
        differ["abstention"] = np.not_equal(*abstains).any(1)
    if decisions.least_chance is not None:
        differ["set"] = (decisions.sets(before) != decisions.sets(after)).any(1)
    if decisions.least_positive is not None:
        differ["positive call"] = decisions.positive(before) != decisions.positive(after)
    return {name: int(images.sum()) for name, images in differ.items()}
