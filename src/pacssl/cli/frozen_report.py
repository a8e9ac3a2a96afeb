"""What `pacssl certify` tells its user: the card, the list of predictions, and a few lines."""

from pathlib import Path

from pacssl.bounds.claims import outlook
from pacssl.bounds.classifier import Decisions
from pacssl.cli.options import with_flags
from pacssl.frozen import FrozenRun, Outcome
from pacssl.report.card import REPORT, Card, write_card
from pacssl.report.predictions_file import write_predictions
from pacssl.report.rounding import confidence, number, percent
from pacssl.report.statements import short_lines
from pacssl.report.study_file import DatasetEntry


def write_report(frozen: FrozenRun, outcome: Outcome, title: str, folder: Path) -> None:
    if not (predictions := outcome.predictions):
        return
    certificates, manifest = outcome.certificates, frozen.manifest
    top1, decisions = certificates["holdout.top1_error"], Decisions.of(certificates)
    write_predictions(folder, predictions.held_out, frozen.names, frozen.classes, decisions)
    splits = {"fitting": frozen.fitting.units, "certificate": frozen.held_out.units}
    data = DatasetEntry(
        title=title,
        classes=frozen.classes,
        shape=list(manifest.shape) if manifest else None,
        sizes={name: len(units.rows) for name, units in splits.items()},
        units={name: len(units) for name, units in splits.items()},
        population=frozen.about.population,
        notes=[with_flags(note) for note in manifest.notes] if manifest else [],
        warnings=[with_flags(warning) for warning in top1.warnings],
        joined=manifest.joined if manifest else [],
    )
    mistaken = [frozen.names[row] for row in predictions.mistakes]
    card = Card(
        top1.predictor,
        data,
        certificates,
        predictions,
        mistaken,
        outcome.shortfalls,
        has_encoder=bool(manifest),
    )
    write_card(folder, card)


def in_words(frozen: FrozenRun, outcome: Outcome, out: Path) -> str:
    certificates, noun = outcome.certificates, frozen.about.population.noun
    loss, risk = certificates["holdout.loss"], certificates["holdout.zero_one"]
    error, by = certificates.get("holdout.top1_error"), frozen.about.population.grouped_by
    lines = [
        loss.predictor,
        f"Certified on {loss.n:,} {noun}s; {len(frozen.fitting.units):,} others were set aside "
        f"to fit {'the probes and ' * bool(error)}the centres.",
    ]
    if error:
        draw = f"a random image of a new group (by {by})" if by else f"a new {noun}"
        lines += [
            f"Each with probability at least {confidence(error.delta)}, on {draw} from the same "
            "source:",
            *short_lines(certificates),
            f"  {'Pretext loss':<21}  at most {number(loss.bound, up=True):>7}",
            f"  {'Contrastive 0-1 risk':<21}  at most {percent(risk.bound, up=True):>7}",
            *outcome.shortfalls,
        ]
    else:
        lines += [f"  {loss.claim}", f"  {risk.claim}"]
        lines.append("There are no labels, so top-1 error is not certified.")
    if error and error.n < 1000:
        lines.append(
            f"Four times as many {noun}s would bring the top-1 bound to about {outlook(error):.1%}."
        )
    lines += [
        *(f"Warning: {with_flags(warning)}" for warning in loss.warnings),
        "The encoder must not have seen these images, in training, tuning or selection. pacssl "
        "cannot check that; if it has seen them, the certificates are void.",
        f"Each claim has its own δ. All {len(certificates)} records are in {out}; "
        "`pacssl verify` recomputes them.",
    ]
    return "\n".join([*lines, *[f"Model card: {out / REPORT}"] * bool(outcome.predictions)])
