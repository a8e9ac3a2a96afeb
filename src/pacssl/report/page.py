"""A study on one page that needs no other file. That of one classifier is its card."""

import base64
import json
from collections.abc import Mapping
from pathlib import Path

from pacssl.certificates import reading
from pacssl.evaluation.scores import Predictions
from pacssl.report import findings, phrases
from pacssl.report.card import Card, write_card
from pacssl.report.markup import write_html
from pacssl.report.results import Results, finished, guarantees
from pacssl.report.study_file import RunEntry
from pacssl.report.text_table import TextTable

CAPTIONS = {
    "bounds": "Each bound against its own predictor's value on the test split. Filled marks are "
    "certificates, any hollow ones the papers' formulas; further left is tighter.",
    "a1": "Figure 1 of Wasserer et al.: probe accuracy as α scales the loss weights' ratio.",
    "kl": "The papers' bounds against the KL divergence, with this study's and the printed values.",
    "labels": "The certified top-1 error by the number of labels that fit the probe. A run's "
    "points share one δ. The certificate split's labels come on top.",
    "sigma": "How tightly each class clusters, by paper B's σ and paper A's σ′: both estimates.",
    "training": "Each epoch of the prior and then the posterior. None of this is a certificate.",
}


def write_page(
    results: Results, tables: list[TextTable], path: Path, figures: Mapping[str, Path]
) -> None:
    """`figures` are PNG files, by name."""
    cells, alone = results.certified_cells(), sole_classifier(results)
    if alone and alone.frozen:
        write_card(card_of(results, alone), path)
        return
    verified = {
        run.name: [results.verified(run, found) for found in guarantees([run])]
        for run in results.study.runs
    }
    cards = [
        (label, card_of(results, run))
        for label, cell in zip(phrases.labels(results, cells), cells, strict=True)
        for run in cell.complete[:1]
        if _has_card(results, run)
    ]
    keys = [g.bound for g in guarantees(finished(cells))]
    write_html(
        path,
        "page.html",
        study=results.study,
        card=cards[0][1] if alone else None,
        cards=cards,
        threats=findings.threats(results),
        unmet=findings.unmet(results),
        findings=findings.findings(results),
        scope=[*findings.scope(results, cells), *phrases.legend(keys, cells)],
        figures=[
            (caption, base64.b64encode(figures[name].read_bytes()).decode())
            for name, caption in CAPTIONS.items()
            if name in figures and _shows_something(results, name)
        ],
        tables=tables,
        records=[(run, verified[run.name]) for run in finished(cells)],
        settings=json.dumps(results.study.settings, indent=2, ensure_ascii=False),
    )


def _shows_something(results: Results, figure: str) -> bool:
    needed = {"labels": "holdout.top1_error", "sigma": "sigma", "kl": "published.mcdiarmid"}
    runs = results.study.runs
    if figure in needed:
        return any(needed[figure] in run.values for run in runs)
    return figure != "training" or any(run.curves for run in runs)


def _has_card(results: Results, run: RunEntry) -> bool:
    own = results.study.datasets[run.dataset].own or run.frozen
    return own and "holdout.top1_error" in run.values


def sole_classifier(results: Results) -> RunEntry | None:
    """The run, if the study is about one classifier."""
    runs = [run for cell in results.certified_cells() for run in cell.runs]
    return runs[0] if len(runs) == 1 and _has_card(results, runs[0]) else None


def card_of(results: Results, run: RunEntry) -> Card:
    held = [found for found in guarantees([run]) if found.family == "holdout"]
    records = {found.bound: results.verified(run, found) for found in held}
    warnings = [*results.study.warnings]
    if not reading.refutations(records):  # the run has other claims too
        warnings = [*findings.refutations(results, [run]), *warnings]
    if run.collapsed:
        warnings.append("The encoder collapsed: it maps all images to nearly one point.")
    predictions = None
    if run.scores and (file := results.folder / run.scores[0]).exists():  # else it was published
        predictions = Predictions.read(file, run.scores[1])
    how = "adapted" if run.pretrained else "trained from scratch"
    data = results.study.datasets[run.dataset]
    return Card(
        data=data.model_copy(update={"title": results.title(run.dataset)}),
        certificates=records,
        predictions=predictions,
        shortfalls=run.shortfalls,
        folder="." if run is sole_classifier(results) else f"runs/{run.name}",
        model="" if run.frozen else f"The encoder {run.encoder}, {how} with {run.title}.",
        rivals=findings.choice(results, run),
        warnings=warnings,
        tested={g.bound: run.values[g.test] for g in held if g.test in run.values},
    )
