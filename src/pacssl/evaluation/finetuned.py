"""Choose between a fine-tuned network and the probe, by their errors on the same validation units.

These are the last fold of the prior split. The network never trains on them, and the probe scores
them as it was fitted without them. The certificate split has no part, so the choice costs no δ.
"""

import math
from dataclasses import replace

import numpy as np

from pacssl.evaluation.pilot import Pilot, probe_logits, reference_features
from pacssl.evaluation.probe_fitting import calibration_scale, unit_weights
from pacssl.evaluation.sample import MAX_REFERENCE_ROWS, Sample, finetuning_images, last_fold
from pacssl.evaluation.scores import Candidate


def validation_error(predicted: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """Return the weighted error, rounded so that equally many errors on other rows are a tie."""
    return round(float(weights @ (predicted != labels)), 12)


def choose_classifier(prior: Sample, head: np.ndarray, probe: Pilot) -> Pilot:
    """Return the pilot of the classifier with the lower validation error. The probe wins a tie.

    Args:
        prior: The prior split, with the features of the fine-tuned network.
        head: That network's last layer, in the form of a probe.
        probe: The pilot of the probe on the encoder as it was before fine-tuning.

    The result's two `candidates` are the probe and then the network.
    """
    assert prior.features and probe.validation and probe.validation_rows is not None
    rows, trained = last_fold(prior.units).rows, finetuning_images(prior.units)
    labels, weights = prior.labels[rows], unit_weights(prior.units, rows)
    logits = probe_logits(head, prior.features(rows))
    by_probe = probe.validation.predicted[np.isin(probe.validation_rows, rows)]
    probe_error = validation_error(by_probe, labels, weights)
    error = validation_error(logits.argmax(1), labels, weights)
    candidates = [
        Candidate("the probe", probe_error, chosen=probe_error <= error),
        Candidate("the fine-tuned network", error, chosen=error < probe_error),
    ]
    if candidates[0].chosen:
        return replace(probe, candidates=candidates)
    scale = calibration_scale(logits, labels, weights * np.isin(labels, prior.labels[:trained]))
    references = np.arange(0, trained, math.ceil(trained / MAX_REFERENCE_ROWS))
    return Pilot(
        classes=probe.classes,
        probes={"top1_error": scale * head},
        validation=replace(prior, for_pilot=True).scores(rows, scale * logits),
        validation_rows=rows,
        candidates=candidates,
        reference_features=reference_features(prior.features(references)),
    )
