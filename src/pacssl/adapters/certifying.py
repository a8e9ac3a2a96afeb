"""What `pacssl certify` does. Each function leaves its answer in `out`, and returns a summary."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pacssl.adapters.embeddings import AskedLoss, split_embeddings
from pacssl.adapters.given import Given, read_predictions
from pacssl.certificates.certificate import Certificate, verify
from pacssl.certificates.claims import certify
from pacssl.certificates.evidence import ClaimContext
from pacssl.certificates.matching import EvaluationSet, output_keys, pictured_mistakes
from pacssl.certificates.reading import by_quantity, refutations
from pacssl.certificates.request import CertificateSettings
from pacssl.classifier.decisions import Decisions
from pacssl.classifier.shortfalls import shortfalls
from pacssl.config.data_settings import DataSettings
from pacssl.evaluation.measurement import Measurement
from pacssl.evaluation.probe_file import Pilot
from pacssl.evaluation.scores import Predictions, Scores
from pacssl.evaluation.units import Units
from pacssl.report.pages.card import Card, build_card, find_sole_classifier
from pacssl.report.pages.html_pages import REPORT, write_card
from pacssl.report.pages.summary import summarise_card
from pacssl.report.predictions_file import PREDICTIONS, write_predictions
from pacssl.report.results_files import read_results
from pacssl.report.study_file import DatasetEntry
from pacssl.stages.running import run_study
from pacssl.store import answer
from pacssl.store import attempts as tries
from pacssl.store.runs import open_run
from pacssl.study.study import Study
from pacssl.utils.arrays import checksum
from pacssl.utils.digests import digests_of
from pacssl.utils.errors import GUARANTEE_FAILED
from pacssl.utils.storage import Record, file_digest
from pacssl.utils.text import escape_controls


@dataclass(frozen=True)
class Summary:
    text: str
    status: int
    """The command's exit status."""


def certify_images(config: Record, out: Path) -> Summary:
    """Run the study of one frozen encoder in this process."""
    plan = Study(config, out)
    run_study(plan, until="results")
    run, results = open_run(plan.folder / "runs" / plan.runs[0].name), read_results(plan.folder)
    files = {file.name: file for file in run.certificates.glob("holdout.*.json")}
    certificates = by_quantity(map(verify, files.values()))
    card = build_card(results, entry) if (entry := find_sole_classifier(results)) else None
    kept = run.files if card else {"prior": run.files["prior"]}
    files |= {answer.FILES[stage]: path for stage, (path, _) in kept.items()}
    record = {
        "checksums": {stage: checksum for stage, (_, checksum) in kept.items()},
        "data": plan.runs[0].data.settings.model_dump(mode="json", exclude_unset=True),
        "data_checksum": run.data_checksum,
    }
    if card:
        files |= {REPORT: out / answer.WORK / REPORT, PREDICTIONS: run.folder / PREDICTIONS}
        write_card(card, files[REPORT])
    answer.publish(out, files, record)
    return _in_words(card, certificates, out)


def certify_arrays(
    path: Path,
    arrays: Mapping[str, np.ndarray],
    data: DataSettings,
    loss: AskedLoss,
    asked: CertificateSettings,
    out: Path,
) -> Summary:
    rows = split_embeddings(arrays, data)
    asked.check_classes(rows.classes)
    pilot, measured, predictions = rows.measure(loss)
    data_set = EvaluationSet(
        name=tries.ROWS,
        checksums=[digest := file_digest(path)],
        keys={"contents": rows.digests},
        labels=np.r_[rows.prior.labels, rows.held_out.labels],
        label_names=rows.label_names or [""],
        first_certifying=len(rows.prior.labels),
        units=predictions.held_out.groups if predictions else np.arange(len(rows.held_out.labels)),
        grouped=rows.about.population.unit == "group",
        validation_mistakes=pictured_mistakes(predictions, rows.names),
    )
    provenance = rows.provenance | {"embeddings": {"file": path.name, "sha256": digest}}
    names = rows.names[data_set.certifying]
    examined = _Examined(
        measured, predictions, rows.classes, rows.about, provenance, names, data_set
    )
    return replace(examined, pilot=pilot, fitting=rows.prior.units).publish(path.name, asked, out)


def certify_table(
    path: Path,
    data: DataSettings,
    asked: CertificateSettings,
    out: Path,
    prediction_column: str | None = None,
) -> Summary:
    given = read_predictions(path, asked, data, prediction_column)
    rows, about = _rows_of_table(given), given.about
    examined = _Examined(
        [], given.predictions, given.classes, about, given.provenance, given.names, rows
    )
    return replace(examined, notes=given.notes).publish(path.name, asked, out)


def _rows_of_table(given: Given) -> EvaluationSet:
    parts = given.predictions.trial, given.predictions.held_out
    first, second = (output_keys(scores, given.classes) for scores in parts)
    outputs = {kind: np.r_[first[kind], second[kind]] for kind in first}
    if given.group_digests is not None:
        outputs = {kind: keys + given.group_digests for kind, keys in outputs.items()}
    # The same classifier's probabilities are surer than names, which may have been renumbered.
    varied = len(np.unique(outputs["probabilities"][:1000])) > 2 * len(given.classes)
    names = None if given.ids_rise else given.digests
    keys = {
        "probabilities": outputs["probabilities"] if varied else None,
        "file names": given.file_digests,
        "predictions": outputs["predictions"] if names is None else None,
        "names": given.digests,
    }
    label_names = [*given.classes, ""]
    labels = np.concatenate([scores.labels for scores in parts]) % len(label_names)
    # Another classifier's table of the same rows has the same labels in the same order.
    in_file = digests_of(label_names)[labels] + (0 if names is None else names)
    return EvaluationSet(
        name=tries.ROWS,
        checksums=[
            given.provenance["predictions"]["sha256"],
            checksum({"labels": in_file[np.argsort(given.positions)]}),
        ],
        keys={kind: digests for kind, digests in keys.items() if digests is not None},
        labels=labels,
        label_names=label_names,
        first_certifying=len(parts[0].labels),
        units=parts[1].groups,
        grouped=given.about.population.unit == "group",
        splits=given.splits,
        validation_mistakes=np.flatnonzero(parts[0].unmarked.wrong),  # the table itself shows them
    )


@dataclass(frozen=True)
class _Examined:
    """Rows that came without images, and so have no study."""

    measured: Sequence[Measurement]
    predictions: Predictions | None
    classes: list[str]
    about: ClaimContext
    provenance: Record
    names: list[str]
    """Of the certifying rows."""
    rows: EvaluationSet
    pilot: Pilot | None = None
    fitting: Units | None = None
    notes: Sequence[str] = ()

    def publish(self, title: str, asked: CertificateSettings, out: Path) -> Summary:
        predictions, card, checksums = self.predictions, None, {}
        with tempfile.TemporaryDirectory(dir=out / answer.WORK) as name:
            folder = Path(name)
            if predictions and self.pilot:
                checksums["pilot"] = self.pilot.write(folder / answer.FILES["pilot"])
            origin = self.provenance | {"files": dict(checksums)}
            with tries.attempt_of(
                out / "results", out / answer.WORK, self.rows, self.measured, predictions, asked
            ) as attempt:
                attempt.issued = certify(
                    self.measured,
                    self.about,
                    asked,
                    1,
                    {"holdout": origin},
                    predictions,
                    self.classes,
                    attempt.scope,
                    attempt.edits,
                    self.rows.splits,
                )
            certificates = by_quantity(attempt.issued)
            for quantity, certificate in certificates.items():
                certificate.save(folder / f"{quantity}.json")
            if predictions:
                checksums["scores"] = predictions.write(folder / answer.FILES["scores"])
                decisions = Decisions.of(certificates)
                scores = attempt.edits.marked_in(predictions.held_out)
                write_predictions(folder, scores, self.names, self.classes, decisions)
                unmet = shortfalls(certificates, attempt.edits.applied_to(predictions))
                card = Card(self._entry(title, scores), certificates, predictions, unmet)
                write_card(card, folder / REPORT)
            files = {file.name: file for file in folder.iterdir()}
            answer.publish(out, files, {"checksums": checksums})
        return _in_words(card, certificates, out)

    def _entry(self, title: str, scores: Scores) -> DatasetEntry:
        splits = {"prior": self.fitting, "certificate": Units.of(np.sort(scores.groups))}
        return DatasetEntry(
            title=title,
            classes=self.classes,
            sizes={name: len(units.rows) for name, units in splits.items() if units},
            units={name: len(units) for name, units in splits.items() if units},
            population=self.about.population,
            reading=list(self.notes),
        )


def _in_words(card: Card | None, certificates: Mapping[str, Certificate], out: Path) -> Summary:
    if card:
        lines = [summarise_card(card, out)]
    else:
        loss, risk = certificates["holdout.loss"], certificates["holdout.zero_one"]
        lines = [f"WARNING: {sentence}" for sentence in refutations(certificates)]
        lines += [loss.predictor, f"- {loss.claim}", f"- {risk.claim}"]
        lines.append("There are no labels, so top-1 error is not certified.")
    lines += [
        "The model must not have seen these images, in training, tuning or selection. pacssl "
        "cannot check that.",
        f"All {len(certificates)} records are in {out}; `pacssl verify` recomputes them.",
    ]
    failed = refutations(certificates) or (card and card.shortfalls)
    return Summary(escape_controls("\n".join(lines)), GUARANTEE_FAILED if failed else 0)
