"""Certify an exported classifier, whose logits may differ a little from those of its run."""

from collections.abc import Sequence

from pacssl.certificates.certificate import Certificate
from pacssl.certificates.claims import EDITS_KEY, EvaluatedModel, certify
from pacssl.certificates.reading import Certificates, by_quantity, requested_targets
from pacssl.certificates.request import CertificateSettings
from pacssl.classifier.decisions import TARGET_KEYS
from pacssl.classifier.edits import EditedMistakes
from pacssl.evaluation.scores import Predictions
from pacssl.utils.storage import Record


def certify_export(
    certificates: Certificates,
    predictions: Predictions,
    classes: Sequence[str],
    predictor: str,
    provenance: Record,
) -> dict[str, Certificate]:
    """Certify the export of a run that has these `certificates`, and return its own by quantity.

    `predictions` are the export's, on the images that certified the run, and `predictor` is a
    sentence that describes it. The targets, δ, candidates and attempt are those of the run.
    """
    of_run = by_quantity(certificates)
    if not (run := requested_targets(of_run)):
        raise ValueError("The run has no certified classifier.")
    model = EvaluatedModel(
        context=run.context.model_copy(update={"frozen": predictor}),
        predictions=predictions,
        classes=classes,
        candidates=run.candidates,
        provenance={"holdout": provenance},
        exported_from=of_run,
    )
    targets = {key: getattr(run, key) for key in TARGET_KEYS}
    settings = CertificateSettings(delta=run.delta, joint=run.claims > 1, **targets)
    edits = of_run["holdout.top1_error"].provenance.get(EDITS_KEY, {})
    return certify(model, settings, run.attempt, EditedMistakes.model_validate(edits))
