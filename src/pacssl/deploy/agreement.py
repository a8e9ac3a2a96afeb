"""Compare an export with the certified network, and find the claims that cover it."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import softmax

from pacssl.bounds.certificate import Certificate
from pacssl.bounds.claims import recertify
from pacssl.bounds.classifier import Decisions, by_quantity
from pacssl.bounds.scores import Predictions
from pacssl.data.source import counted
from pacssl.data.store import Split
from pacssl.deploy.onnx_file import Runner, torch_runner
from pacssl.errors import InputError
from pacssl.progress import progress
from pacssl.quantities import CLASSIFIER_QUANTITIES
from pacssl.stored_run import StoredRun
from pacssl.trained import TrainedEncoder

_IMAGES_AT_ONCE = 16
# The others are about probes that the file does not hold.
_EXPORTED = ("loss", "zero_one", "top1_error", *CLASSIFIER_QUANTITIES)


@dataclass(frozen=True)
class Coverage:
    comparison: str
    """In words, what was compared, and what follows for the claims."""
    certificates: dict[str, Certificate] = field(default_factory=dict)
    own: bool = False
    """They are the export's own records, and not the run's."""


def uncompared(model: TrainedEncoder, precision: str, reason: str) -> Coverage:
    said = (
        f"The export was NOT compared with the certified predictions. {reason} Give the run's "
        "images with --data PATH."
    )
    if precision != "float32":
        return Coverage(f"{said} {_other(precision)}, so it has no claims and no thresholds.")
    return Coverage(f"{said} The claims are those of the certified network.", _inherited(model))


def compare(
    run: StoredRun, model: TrainedEncoder, precision: str, exported: Runner, split: Split
) -> Coverage:
    stored = Predictions.read(*run.files["scores"]) if "scores" in run.files else None
    found = _first_output(exported, split)
    if not np.isfinite(found).all():
        raise InputError("The export gives values that are not finite. Use `pacssl predict`.")
    # Version 1 and runs without labels stored no logits.
    known = stored.held_out.logits if stored else _first_output(torch_runner(model.module()), split)
    counts = _differences(model.certificates, known, found) if model.classes else {}
    output = "logits" if counts else "embeddings"
    gap = f"by at most {np.abs(found - known).max():.1e} in the {output}"
    said = ", ".join([*(f"in {counted(count, name)}" for name, count in counts.items()), gap])
    said = f"On the {len(split):,} certifying images, it differs from the certified network {said}."
    if precision == "float32" and not any(counts.values()):
        return Coverage(f"{said} The run's claims stand.", _inherited(model))

    cause = "Decisions differ" if precision == "float32" else _other(precision)
    if not (stored and (top1 := model.certificates.get("holdout.top1_error"))):
        remedy = " Run the workflow again with `keep_weights: true`, then export." * bool(counts)
        return Coverage(f"{said} {cause}, so it has no claims.{remedy}")
    predictions = replace(stored, held_out=replace(stored.held_out, logits=found))
    predictor = f"The ONNX export, in float32 under onnxruntime, of this network: {model.predictor}"
    own = recertify(model.certificates, predictions, model.classes, predictor, top1.provenance)
    return Coverage(f"{said} {cause}, so the export itself was certified.", by_quantity(own), True)


def _other(precision: str) -> str:
    return f"The certified network computes in {precision} and the export in float32"


def _inherited(model: TrainedEncoder) -> dict[str, Certificate]:
    names = (f"holdout.{name}" for name in _EXPORTED)
    return {name: model.certificates[name] for name in names if name in model.certificates}


def _first_output(runner: Runner, split: Split) -> np.ndarray:
    starts, parts = range(0, len(split), _IMAGES_AT_ONCE), []
    with progress("compare", len(starts), 0) as bar:
        for start in starts:
            parts.append(runner(np.array(split.images[start : start + _IMAGES_AT_ONCE]))[0])
            bar.update()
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
    return {name: int(images.sum()) for name, images in differ.items()}
