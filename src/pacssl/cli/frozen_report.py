"""What `pacssl certify` tells its user: the card, the list of predictions, and a few lines."""

from pathlib import Path

from pacssl.bounds.classifier import Decisions
from pacssl.cli.options import with_flags
from pacssl.frozen import FrozenRun, Outcome
from pacssl.report.card import REPORT, Card, write_card
from pacssl.report.predictions_file import write_predictions
from pacssl.report.study_file import DatasetEntry
from pacssl.report.summary import card_summary


def write_report(frozen: FrozenRun, outcome: Outcome, title: str, folder: Path) -> None:
    if predictions := outcome.predictions:
        decisions = Decisions.of(outcome.certificates)
        write_predictions(folder, predictions.held_out, frozen.names, frozen.classes, decisions)
        write_card(_card(frozen, outcome, title), folder / REPORT)


def _card(frozen: FrozenRun, outcome: Outcome, title: str) -> Card:
    manifest = frozen.manifest
    splits = {"fitting": frozen.fitting.units, "certificate": frozen.held_out.units}
    data = DatasetEntry(
        title=title,
        classes=frozen.classes,
        shape=list(manifest.shape) if manifest else None,
        sizes={name: len(units.rows) for name, units in splits.items()},
        units={name: len(units) for name, units in splits.items()},
        population=frozen.about.population,
        notes=[with_flags(note) for note in manifest.notes] if manifest else [],
        joined=manifest.joined if manifest else [],
    )
    return Card(data, outcome.certificates, outcome.predictions, outcome.shortfalls)


def in_words(frozen: FrozenRun, outcome: Outcome, out: Path) -> str:
    if outcome.predictions:
        return card_summary(_card(frozen, outcome, "these"), out)
    claims = [outcome.certificates[f"holdout.{name}"].claim for name in ("loss", "zero_one")]
    return "\n".join([*claims, "There are no labels, so top-1 error is not certified."])
