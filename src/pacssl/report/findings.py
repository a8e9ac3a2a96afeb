"""What a study's numbers show, in sentences for its page and for the terminal.

Each bound spends a δ of its own. The smallest of several bounds is therefore not a certificate,
and no sentence states it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import median

from pacssl.report.formatting import format_number, format_percent, is_vacuous
from pacssl.report.headings import describe_weights, labelled_cells, predictor_titles
from pacssl.report.metrics import (
    CLASSIFIER_ERROR,
    FORMULAS,
    HEADLINE,
    PREDICTORS,
    TOP1_ERROR,
    VALIDATION_ERROR,
    certificate_metric,
)
from pacssl.report.notes import certified_runs_by_dataset, describe_refutations
from pacssl.report.ratio_sweep import describe_verdicts
from pacssl.report.results import (
    Cell,
    ResultRow,
    Results,
    certificate_metrics,
    certificate_rows,
    complete_runs,
)
from pacssl.report.study_file import RunEntry
from pacssl.utils.text import format_count


def guarantee_failed(results: Results) -> bool:
    """Return whether a claim on the user's own data is refuted, or a target on it is unmet."""
    runs = [run for run in complete_runs(results.certified_cells()) if results.data(run).is_custom]
    return bool(describe_refutations(results, runs)) or any(run.unmet_targets for run in runs)


def describe_unmet_targets(results: Results) -> list[str]:
    """Return a sentence on each target that was asked for and could not be certified."""
    return _for_each_cell(
        results,
        lambda cell: dict.fromkeys(text for run in cell.complete for text in run.unmet_targets),
    )


def describe_findings(results: Results) -> list[str]:
    """Return the study's findings, beginning with the main claim on each data set."""
    cells, sweep = results.certified_cells(), describe_verdicts(results)
    runs = complete_runs(cells)
    if not runs:
        return [
            "No run has a certificate yet." if cells else "This study certifies no run.",
            *sweep,
        ]
    usable = [run for run in runs if not run.collapsed]
    sentences = []
    for its_runs in certified_runs_by_dataset(usable).values():
        sentences += _main_claim(results, its_runs)
    sentences += _for_each_cell(
        results, lambda cell: describe_selection(results, cell.complete[0]) if cell.complete else []
    )
    return [
        *sentences,
        *_posterior_against_prior(usable),
        *_ours_against_published(usable),
        *sweep,
        *_cautions(results, runs),
    ]


def _for_each_cell(results: Results, describe: Callable[[Cell], Iterable[str]]) -> list[str]:
    """Return the sentences on each certified cell, which they name if there are several."""
    cells = results.certified_cells()
    return [
        f"{label}: {sentence}" if len(cells) > 1 else sentence
        for label, cell in labelled_cells(results, cells)
        for sentence in describe(cell)
    ]


def _main_claim(results: Results, runs: list[RunEntry]) -> list[str]:
    """State the first headline bound of one data set's runs. The weakest holds for each of them."""
    metrics = certificate_metrics(runs, HEADLINE)
    if not metrics:
        return []
    metric = metrics[0]
    rows = [row for row in certificate_rows(runs, [metric.quantity]) if row.metric == metric]
    weakest = max(rows, key=lambda row: row.value)
    as_text = format_percent if metric.quantity.percent else format_number

    label, bound = metric.quantity.label.lower(), as_text(weakest.value, up=True)
    if metric.quantity.percent and is_vacuous(weakest.value):
        claim = f"has no guarantee on its {label}"
    elif metric.name == CLASSIFIER_ERROR:
        claim = f"gets at most {bound} of new images wrong"
    else:
        claim = f"has a {label} of at most {bound}"

    subject = f"the {predictor_titles(row.run for row in rows)[metric.family].lower()}"
    split = "test split"
    if len(rows) > 1:
        subject += f" of each of {len(rows)} runs"
        split = "test split of the weakest run"
    tested = "" if weakest.test_value is None else f" ({split}: {as_text(weakest.test_value)})"
    sentence = f"On {results.title(runs[0].dataset)}, {subject} {claim}{tested}."

    gaps = [row.value - row.test_value for row in rows if row.test_value is not None]
    if len(gaps) > 2 and metric.name == CLASSIFIER_ERROR:
        sentence += f" The median bound lies {100 * median(gaps):.2f} points above its test error."
    return [sentence]


def _posterior_against_prior(runs: list[RunEntry]) -> list[str]:
    """Say how often the posterior, drawn or averaged, beats the hold-out bound of its prior."""
    tighter = defaultdict(list)
    for row in certificate_rows(runs, HEADLINE):
        holdout = row.run.values.get(certificate_metric("holdout", row.metric.quantity).name)
        if row.metric.family != "holdout" and holdout is not None:
            tighter[row.metric.family].append(row.value < holdout - 1e-9)
    if not tighter:
        return []
    kl = max(run.values.get("kl", 0) for run in runs)
    if not kl:
        return ["The posterior equals the prior, so it improves no bound."]
    counts = ", and ".join(
        f"{sum(wins)} of {len(wins)} cases for the {PREDICTORS[family].lower()}"
        for family, wins in tighter.items()
    )
    return [
        f"The posterior moved by a KL of up to {kl:.2g} nats. Its headline bounds are tighter "
        f"than those of the prior's mean in {counts}."
    ]


def _ours_against_published(runs: list[RunEntry]) -> list[str]:
    """Say how often our bound on the posterior's loss is as tight as all of the papers'."""
    formulas = [f"published.{name}" for name in FORMULAS]
    wins = [
        all(values["certified.loss"] <= values[name] for name in formulas if name in values)
        for values in (run.values for run in runs)
        if "certified.loss" in values and "published.mcdiarmid" in values
    ]
    if not wins:
        return []
    return [
        "On the posterior's average loss, our certificate is as tight as every published formula "
        f"in {sum(wins)} of {format_count(len(wins), 'run')}. Those formulas leave out the "
        "Monte Carlo error."
    ]


def _cautions(results: Results, runs: list[RunEntry]) -> list[str]:
    """Point out test values that lie a little above their bounds, and bounds that say nothing."""
    sentences = []
    excesses = [
        _excess_in_standard_errors(row, results.test_units(row.run))
        for row in certificate_rows(runs, [TOP1_ERROR])
        if 0 < row.value < (row.test_value or 0)
    ]
    if excesses and not describe_refutations(results, runs):
        sentences.append(
            f"The test error lies above {format_count(len(excesses), 'top-1 bound')}, by up to "
            f"{math.ceil(10 * max(excesses)) / 10} standard errors, which chance can explain."
        )
    rows = certificate_rows(runs, HEADLINE)
    losses = [row for row in rows if not row.metric.quantity.error]  # no known standard error
    if any(row.value < (row.test_value or 0) for row in losses):
        sentences.append("A test loss lies above its bound. A small test split can explain that.")
    if any(row.value >= row.trivial_value for row in rows):
        sentences.append("A bound of 100%, or at or above its trivial value, says nothing.")
    return sentences


def _excess_in_standard_errors(row: ResultRow, units: int) -> float:
    """Return how far a test error lies above its bound, were the bound the true error."""
    excess = (row.test_value or 0) - row.value
    return excess * math.sqrt(units / (row.value * (1 - row.value)))


def describe_selection(results: Results, run: RunEntry) -> list[str]:
    """Say how a run's pretrained encoder or loss weights were chosen, if there was a choice."""
    candidates = [r for r in results.study.runs if (r.cell, r.seed) == (run.cell, run.seed)]
    if len(candidates) < 2 or not run.competes_by_error:
        return []
    if all(VALIDATION_ERROR in r.values and (r is run or not r.certifies) for r in candidates):
        candidates.sort(key=lambda r: r.values[VALIDATION_ERROR])
        errors = "; ".join(
            f"{r.encoder} {format_percent(r.values[VALIDATION_ERROR])}" for r in candidates
        )
        return [
            f"{run.encoder} was chosen for its validation error, which does not weaken the "
            f"bounds: {errors}."
        ]
    names = [describe_weights(r) if run.by_error else r.origin for r in candidates]
    return [
        f"Of {len(candidates)} candidates ({'; '.join(names)}), {names[candidates.index(run)]} has "
        "the best certified error. The bounds are widened to allow for that choice."
    ]
