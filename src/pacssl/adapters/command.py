"""What `pacssl certify` does with each kind of input: images, stored embeddings, or predictions.

Each function leaves the certificates and a model card in the folder `out`, and returns a summary.
"""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pacssl.adapters.embeddings import EmbeddingLoss, SplitEmbeddings
from pacssl.adapters.tables import SplitPredictions
from pacssl.certificates.certificate import Certificate, verify
from pacssl.certificates.claims import EvaluatedModel
from pacssl.certificates.reading import by_quantity, refutations
from pacssl.certificates.request import CertificateSettings
from pacssl.config.data_settings import DataSettings
from pacssl.evaluation.pilot import Pilot
from pacssl.evaluation.sample import Units
from pacssl.report.pages.card import Card, build_card, find_sole_classifier
from pacssl.report.pages.html_pages import REPORT, write_card
from pacssl.report.pages.summary import summarise_card
from pacssl.report.predictions_file import PREDICTIONS
from pacssl.report.results import read_results
from pacssl.report.study_file import DatasetEntry
from pacssl.stages.certification import certify_and_save
from pacssl.stages.running import run_study
from pacssl.store.attempts import AttemptLog
from pacssl.store.evaluation_files import read_scores, write_pilot, write_scores
from pacssl.store.finished_runs import open_run
from pacssl.store.output_folder import TENSOR_FILES, WORK_FOLDER, publish_result
from pacssl.store.row_matching import EvaluationSet
from pacssl.study.study import Study
from pacssl.utils.errors import GUARANTEE_FAILED
from pacssl.utils.storage import Record, file_digest


@dataclass(frozen=True)
class Summary:
    """What the command prints, and its exit status."""

    text: str
    status: int


def certify_images(config: Record, out: Path) -> Summary:
    """Run the study of one frozen encoder in this process, and copy its results to `out`."""
    study = Study(config, out)
    run_study(study, until="results")
    run, results = open_run(study.folder / "runs" / study.runs[0].name), read_results(study.folder)
    files = {file.name: file for file in run.certificates.glob("holdout.*.json")}
    certificates = by_quantity(map(verify, files.values()))
    classifier = find_sole_classifier(results)
    card = build_card(results, classifier, read_scores) if classifier else None
    tensors = run.files if card else {"prior": run.files["prior"]}
    files |= {TENSOR_FILES[name]: path for name, (path, _) in tensors.items()}
    record = {
        "checksums": {name: checksum for name, (_, checksum) in tensors.items()},
        "data": study.runs[0].data.settings.model_dump(mode="json", exclude_unset=True),
        "data_checksum": run.data_checksum,
    }
    if card:
        files |= {REPORT: out / WORK_FOLDER / REPORT, PREDICTIONS: run.folder / PREDICTIONS}
        write_card(card, files[REPORT])
    publish_result(out, files, record)
    return _summarise(card, certificates, out)


def certify_embeddings_file(
    path: Path,
    arrays: Mapping[str, np.ndarray],
    data: DataSettings,
    loss: EmbeddingLoss,
    settings: CertificateSettings,
    out: Path,
) -> Summary:
    """Certify the encoder whose embeddings are the `arrays` that were read from `path`."""
    embeddings = SplitEmbeddings(arrays, data)
    settings.check_classes(embeddings.classes)
    model, pilot = embeddings.evaluate(loss)
    sha256 = file_digest(path)
    model = _with_provenance(model, {"embeddings": {"file": path.name, "sha256": sha256}})
    rows, names = embeddings.identify_rows(model, sha256), embeddings.certifying_names()
    description = _describe_data(path, model, prior=embeddings.prior.units)
    return _certify_and_publish(model, settings, rows, names, description, out, pilot)


def certify_table_file(
    path: Path,
    data: DataSettings,
    settings: CertificateSettings,
    out: Path,
    prediction_column: str | None = None,
) -> Summary:
    """Certify the classifier whose predictions are the table in `path`."""
    predictions = SplitPredictions.read(path, settings, data, prediction_column)
    model = predictions.model()
    rows, names = predictions.identify_rows(model), predictions.certifying_names()
    description = _describe_data(path, model, notes=predictions.table.notes)
    del predictions  # the table's cells may take gigabytes
    return _certify_and_publish(model, settings, rows, names, description, out)


def _certify_and_publish(
    model: EvaluatedModel,
    settings: CertificateSettings,
    rows: EvaluationSet,
    names: list[str],
    description: DatasetEntry,
    out: Path,
    pilot: Pilot | None = None,
) -> Summary:
    """Certify a model that has no study, and replace the result in `out` with its files."""
    predictions, card, checksums = model.predictions, None, {}
    attempts = AttemptLog(out / "results", out / WORK_FOLDER, rows)
    with tempfile.TemporaryDirectory(dir=out / WORK_FOLDER) as scratch:
        folder = Path(scratch)
        if predictions and pilot:
            checksums["pilot"] = write_pilot(folder / TENSOR_FILES["pilot"], pilot)
        model = _with_provenance(model, {"files": dict(checksums)})
        predictions_folder = folder if predictions else None
        outcome = certify_and_save(model, settings, attempts, names, folder, predictions_folder)
        if predictions:
            checksums["scores"] = write_scores(folder / TENSOR_FILES["scores"], predictions)
            card = Card(description, outcome.certificates, predictions, outcome.unmet_targets)
            write_card(card, folder / REPORT)
        files = {file.name: file for file in folder.iterdir()}
        publish_result(out, files, {"checksums": checksums})
    return _summarise(card, outcome.certificates, out)


def _with_provenance(model: EvaluatedModel, more: Record) -> EvaluatedModel:
    return replace(model, provenance={"holdout": model.provenance["holdout"] | more})


def _describe_data(
    path: Path, model: EvaluatedModel, prior: Units | None = None, notes: Sequence[str] = ()
) -> DatasetEntry:
    """Describe a file's rows for the model card."""
    certificate = model.predictions and Units.of(np.sort(model.predictions.held_out.groups))
    splits = {"prior": prior, "certificate": certificate}
    return DatasetEntry(
        title=path.name,
        classes=list(model.classes),
        sizes={name: len(units.rows) for name, units in splits.items() if units},
        units={name: len(units) for name, units in splits.items() if units},
        population=model.context.population,
        reading=list(notes),
    )


def _summarise(card: Card | None, certificates: Mapping[str, Certificate], out: Path) -> Summary:
    if card:
        lines = [summarise_card(card, out)]
    else:
        loss, risk = certificates["holdout.loss"], certificates["holdout.zero_one"]
        lines = [f"WARNING: {message}" for message in refutations(certificates)]
        lines += [loss.predictor, f"- {loss.claim}", f"- {risk.claim}"]
        lines.append("There are no labels, so top-1 error is not certified.")
    lines += [
        "The model must not have seen these images, in training, tuning or selection. pacssl "
        "cannot check that.",
        f"All {len(certificates)} records are in {out}; `pacssl verify` recomputes them.",
    ]
    failed = refutations(certificates) or (card and card.unmet_targets)
    return Summary("\n".join(lines), GUARANTEE_FAILED if failed else 0)
