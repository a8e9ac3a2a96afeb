"""What `pacssl certify` does. Each function leaves its answer in `out`, and returns it in words."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pacssl import answer, tries
from pacssl.bounds.certificate import Certificate, verify
from pacssl.bounds.claims import Measured, certify
from pacssl.bounds.classifier import Decisions
from pacssl.bounds.evidence import Circumstances
from pacssl.bounds.given import read_predictions
from pacssl.bounds.reading import by_quantity
from pacssl.bounds.scores import Predictions, Scores
from pacssl.bounds.shortfalls import shortfalls
from pacssl.embeddings import AskedLoss, split_embeddings
from pacssl.measure.probe_file import Pilot
from pacssl.measure.units import Units
from pacssl.report.card import REPORT, Card, write_card
from pacssl.report.page import card_of, sole_classifier
from pacssl.report.predictions_file import PREDICTIONS, write_predictions
from pacssl.report.results import read_results
from pacssl.report.study_file import DatasetEntry
from pacssl.report.summary import card_summary
from pacssl.settings.data import DataSettings
from pacssl.settings.evaluation import CertificateSettings
from pacssl.stages.in_process import run_study, run_task
from pacssl.storage import Record, file_digest
from pacssl.store.runs import open_run
from pacssl.study.plan import Plan


def certify_images(config: Record, out: Path) -> str:
    """Run the study of one frozen encoder in this process."""
    plan = Plan(config, out)
    if (
        plan.runs[0].loads_own_weights
        and (prior := plan.tasks["prior", plan.runs[0].prior_name]).up_to_date
    ):
        run_task(plan, prior.inputs["data"])
        run_task(plan, prior)
        plan = Plan(config, out)
    run_study(plan, until="results")
    run, results = open_run(plan.folder / "runs" / plan.runs[0].name), read_results(plan.folder)
    files = {file.name: file for file in run.certificates.glob("holdout.*.json")}
    certificates = by_quantity(map(verify, files.values()))
    card = card_of(results, entry) if (entry := sole_classifier(results)) else None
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
) -> str:
    rows = split_embeddings(arrays, data)
    asked.check_classes(rows.classes)
    pilot, measured, predictions = rows.measure(loss)
    certifying, label_names = slice(len(rows.prior.labels), None), rows.label_names or [""]
    identities = [str(digest) for digest in rows.digests]
    labels = [label_names[label] for label in rows.held_out.labels]
    examined = _Examined(
        measured,
        predictions,
        rows.classes,
        rows.about,
        rows.provenance | {"embeddings": {"file": path.name, "sha256": file_digest(path)}},
        names=rows.names[certifying],
        identities=identities,
        labels=list(zip(identities[certifying], labels, strict=True)),
        pilot=pilot,
        fitting=rows.prior.units,
    )
    return examined.publish(path.name, asked, out)


def certify_table(path: Path, data: DataSettings, asked: CertificateSettings, out: Path) -> str:
    given = read_predictions(path, asked, data)
    predictions, classes, names = given.predictions, given.classes, given.names
    labels = [
        (name, [*classes, ""][k])
        for name, k in zip(names, predictions.held_out.labels, strict=True)
    ]
    every = read_predictions(path, CertificateSettings(), data).names if asked.max_error else names
    examined = _Examined(
        [], predictions, classes, given.about, given.provenance, names, every, labels
    )
    return examined.publish(path.name, asked, out)


@dataclass(frozen=True)
class _Examined:
    """Rows that came without images, and so have no study."""

    measured: Sequence[Measured]
    predictions: Predictions | None
    classes: list[str]
    about: Circumstances
    provenance: Record
    names: list[str]
    """Of the certifying rows."""
    identities: list[str]
    """Of all rows."""
    labels: list[tuple[str, str]]
    """Each certifying row's identity, and its label."""
    pilot: Pilot | None = None
    fitting: Units | None = None

    def publish(self, title: str, asked: CertificateSettings, out: Path) -> str:
        predictions, card, checksums = self.predictions, None, {}
        judged = tries.Judged(
            [tries.ALL_ROWS, *self.identities], [(tries.ALL_ROWS, ""), *self.labels]
        )
        attempt = tries.register(out / "results", judged, self.measured, predictions, asked)
        with tempfile.TemporaryDirectory(dir=out / answer.WORK) as name:
            folder = Path(name)
            if predictions and self.pilot:
                checksums["pilot"] = self.pilot.write(folder / answer.FILES["pilot"])
            origin = self.provenance | {"files": dict(checksums)}
            certificates = by_quantity(
                certify(
                    self.measured,
                    self.about,
                    asked,
                    1,
                    {"holdout": origin},
                    predictions,
                    self.classes,
                    attempt,
                )
            )
            for quantity, certificate in certificates.items():
                certificate.save(folder / f"{quantity}.json")
            if predictions:
                checksums["scores"] = predictions.write(folder / answer.FILES["scores"])
                decisions, scores = Decisions.of(certificates), predictions.held_out
                write_predictions(folder, scores, self.names, self.classes, decisions)
                unmet = shortfalls(certificates, predictions)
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
        )


def _in_words(card: Card | None, certificates: Mapping[str, Certificate], out: Path) -> str:
    if card:
        lines = [card_summary(card, out)]
    else:
        loss, risk = certificates["holdout.loss"], certificates["holdout.zero_one"]
        lines = [loss.predictor, f"- {loss.claim}", f"- {risk.claim}"]
        lines.append("There are no labels, so top-1 error is not certified.")
    lines += [
        "The model must not have seen these images, in training, tuning or selection. pacssl "
        "cannot check that.",
        f"All {len(certificates)} records are in {out}; `pacssl verify` recomputes them.",
    ]
    return "\n".join(lines)
