"""The tables of the README and of docs/results.md, made from the studies in results/reference.

Each entry of `TABLES` takes the names of studies and returns the rows of one table.
"""

from collections.abc import Callable
from functools import partial
from statistics import fmean, stdev

from pacssl.bounds.inequalities import clopper_pearson_upper
from pacssl.evaluation.quantities import QUANTITIES, quantity
from pacssl.report.formatting import ABSENT
from pacssl.report.metrics import PREDICTORS, parse_metric
from pacssl.report.pages.card import build_card
from pacssl.report.papers import printed_values
from pacssl.report.ratio_sweep import ACCURACIES, peak_verdict, sweep_lines
from pacssl.report.results import Cell, certificate_rows, group_by
from pacssl.report.study_file import RunEntry
from tools.claims import CLAIMS, verdict, with_printed_kl
from tools.classifier_tables import classifiers_table, labels_table
from tools.table_parts import Row, bold, read_study, round_up

# For each quantity, the metrics of the papers' bounds on it, by the heading of their column.
_PUBLISHED = {
    "loss": {
        "McDiarmid": "published.mcdiarmid",
        "Theorem 4": "published.extended_kl",
        "Catoni": "published.catoni",
    },
    "zero_one": {
        "Theorem 6": "published.zero_one.mcdiarmid",
        "Theorem 7": "published.zero_one.extended_kl",
        "Catoni": "published.zero_one.catoni",
    },
}


def main_run(study: str) -> RunEntry:
    """Return a study's run of paper A's main setting: VICReg with β = 1, λ = 10 and cropping."""
    (run,) = (run for run in _runs(study) if run.crop and (run.beta, run.lam) == (1, 10))
    return run


def _runs(study: str) -> list[RunEntry]:
    return read_study(study).study.runs


# Columns for one run.


def _bound_columns(name: str, run: RunEntry) -> Row:
    """Our bound on the posterior's average beside the published ones, if the run has those."""
    values, published = run.values, _PUBLISHED[name]
    if not any(metric in values for metric in published.values()):
        return {}
    return {
        "Test": f"{values[f'test_{name}']:.4f}",
        "**Certified**": bold(values[f"certified.{name}"]),
        **{
            heading: round_up(values[metric]) if metric in values else ABSENT
            for heading, metric in published.items()
        },
        "KL": f"{values['kl']:.2f}",
    }


def _predictor_columns(name: str, run: RunEntry) -> Row:
    """Each predictor's bound on one quantity, beside its test value."""
    columns = {}
    for row in certificate_rows([run], [quantity(name)]):
        predictor, tested = PREDICTORS[row.metric.family], row.test_value
        columns[f"**{predictor}**"] = bold(row.value)
        columns[f"{predictor}, test"] = ABSENT if tested is None else f"{tested:.4f}"
    return columns


def _probe_columns(run: RunEntry) -> Row:
    """The papers' probes and transfer bounds."""
    values = run.values
    probe = "supje" if "trivial.supje" in values else "cross_entropy"
    metrics = {
        "σ": "sigma",
        "σ′": "sigma_prime",
        "Plain probe's loss": f"probe.projection.{probe}.adam.loss",
        "Its top-1": f"probe.projection.{probe}.adam.top1",
        "Transfer bound": "published.transfer_from_test",
        "Bao et al.": "published.bao_from_test",
        "Unit logits: SupJE top-1": "probe.projection.supje.adam_unit.top1",
        "Unit logits: cross-entropy top-1": "top1.projection",
    }
    columns = {}
    for heading, metric in metrics.items():
        if metric not in values:
            columns[heading] = ABSENT
        elif parse_metric(metric).is_bound:
            columns[heading] = round_up(values[metric], places=3)
        else:
            columns[heading] = f"{values[metric]:.3f}"
    return columns


# Whole tables.


def _table_by_loss(columns_of: Callable[[RunEntry], Row], study: str) -> list[Row]:
    """A row for each run that has these columns, labelled by its loss."""
    rows = []
    for run in _runs(study):
        if run.in_tables and (columns := columns_of(run)):
            weights = ", ".join(f"{value:g}" for value in (run.beta, run.lam, run.tau) if value)
            label = f"{run.title} ({weights}){'' if run.crop else ', no crop'}"
            rows.append({"Loss": label} | columns)
    return rows


def _posteriors_table(study: str) -> list[Row]:
    """The bounds on the loss for several posteriors that start from one prior."""
    rows = []
    for run in _runs(study):
        label = "No training"
        if run.uses("posterior.schedule"):
            rate = float(run.config["posterior.learning_rate"])
            label = f"{rate:g}, {run.config['posterior.schedule']}"
        bounds = {k: text for k, text in _bound_columns("loss", run).items() if text != ABSENT}
        rows.append({"SGD's rate": label} | bounds)
    return rows


def _shares_table(study: str) -> list[Row]:
    """The bounds on the loss against the prior's share of the training images."""
    results = read_study(study)
    return [
        {
            "Prior's share": f"{results.data(run).prior_fraction:g}",
            "n": f"{run.values['n']:,.0f}",
            "KL": f"{run.values['kl']:.2f}",
            **_predictor_columns("loss", run),
        }
        for run in results.study.runs
    ]


def _settings_table(headings: dict[str, str], study: str) -> list[Row]:
    """A row for each run, with the stored probes' test accuracies. `headings` name its settings."""
    return [
        {
            **{heading: run.config[key] for key, heading in headings.items()},
            "Top-1, head": f"{1 - run.values['test_top1_error_projection']:.3f}",
            "Top-1, no head": f"{1 - run.values['test_top1_error']:.3f}",
            **_bound_columns("loss", run),
        }
        for run in _runs(study)
    ]


def _scales_table(study: str) -> list[Row]:
    """The KL and the accuracy of one loss at several scales, as means and deviations over seeds."""

    def spread(values: list[float], places: int) -> str:
        return f"{fmean(values):.{places}f} ± {stdev(values):.{places}f}"

    rows = []
    for cell in read_study(study).certified_cells():
        run, beta = cell.settings, cell.settings.beta or 1
        (printed,) = (row for row in printed_values(cell) if row["quantity"] == "kl_per_n")
        rows.append(
            {
                "(β, λ)": f"({beta:g}, {run.lam:g})",
                "Divided by its range": "No" if "prior.normalise_loss" in run.config else "Yes",
                "KL": spread(cell.values("kl"), 2),
                "Paper A's KL": f"{float(printed['printed']) * run.values['n']:.2f}",
                "Top-1, no head": spread([1 - e for e in cell.values("test_top1_error")], 4),
                "Test loss / β": spread([loss / beta for loss in cell.values("test_loss")], 3),
            }
        )
    return rows


def _searches_table(*studies: str) -> list[Row]:
    """The winner of each study's one search."""
    rows = []
    for results in map(read_study, studies):
        (run,) = (run for run in results.study.runs if run.selected)
        rows.append(
            {
                "`search`": f"`{results.study.settings['search']}`",
                "σ": run.config["prior.sigma"],
                "Learning rate": run.config["prior.learning_rate"],
                "Momentum": run.config["prior.momentum"],
                "Test": f"{run.values['test_loss']:.4f}",
                "**Certified**": bold(run.values["certified.loss"]),
                "KL": f"{run.values['kl']:.2f}",
            }
        )
    return rows


def _claims_table(paper: str, *studies: str) -> list[Row]:
    """For each claim of a paper, the number of each study's cells in which it holds.

    If the paper's KL in place of ours would change that number or the verdict, the row says so.
    """
    runs = {study: _runs(study) for study in studies}
    with_their_kl = {study: list(map(with_printed_kl, runs[study])) for study in studies}
    rows = []
    for claim in CLAIMS[paper]:
        row, ours, theirs = {"Claim": claim.text}, list[bool](), list[bool]()
        for study in studies:
            held, would_hold = claim.outcomes(runs[study]), claim.outcomes(with_their_kl[study])
            row[f"`{study}`"] = f"{sum(held)} of {len(held)}"
            if sum(would_hold) != sum(held):
                row[f"`{study}`"] += f" ({sum(would_hold)} with the paper's KL)"
            ours, theirs = ours + held, theirs + would_hold
        row["Verdict"] = verdict(ours)
        if verdict(theirs) != verdict(ours):
            row["Verdict"] += f"; {verdict(theirs).strip('*').lower()} with the paper's KL"
        rows.append(row)
    return rows


def _headline_table(study: str) -> list[Row]:
    """A study's main run, beside paper A's printed and corrected values for it."""
    run = main_run(study)
    ours, printed = run.values, dict[str, str]()
    for entry in printed_values(Cell((run,))):
        corrected = "" if entry["corrected"] == ABSENT else f" ({entry['corrected']})"
        printed.setdefault(entry["label"], entry["printed"] + corrected)
    rows = [
        ("Test loss", printed["Test loss"], f"{ours['test_loss']:.4f}"),
        (
            "Top-1 accuracy of the SupJE probe, with the head",
            printed["SupJE top-1, with head"],
            f"{ours['probe.projection.supje.adam_unit.top1']:.4f}",
        ),
        (
            "Paper A's bound on the loss, Monte Carlo error left out",
            printed["Published McDiarmid bound"],
            round_up(ours["published.mcdiarmid"]),
        ),
        ("Test top-1 error, no head", ABSENT, f"{ours['test_top1_error']:.4f}"),
        ("Test squared loss of a linear probe", ABSENT, f"{ours['test_probe_squared_loss']:.4f}"),
        ("**Certified loss**", ABSENT, bold(ours["certified.loss"])),
        ("**Certified top-1 error, no head**", ABSENT, bold(ours["certified.top1_error"])),
        (
            "**Certified squared loss of a linear probe**",
            ABSENT,
            bold(ours["certified.probe_squared_loss"]),
        ),
    ]
    return [dict(zip(("", "Paper A (corrected)", "pacssl"), row, strict=True)) for row in rows]


def _classifier_table(study: str) -> list[Row]:
    """The guarantees of a study's one classifier."""
    results = read_study(study)
    (run,) = results.study.runs
    return [
        {
            "": statement.title,
            "**At most**": bold(statement.record.bound),
            "Measured": f"{statement.measured_value:.4f}",
        }
        for statement in build_card(results, run, read_scores=None).statements
    ]


def _both_splits_table(study: str) -> list[Row]:
    """The main run's hold-out bound from each split. Its prior's mean and probe saw neither."""
    results, run = read_study(study), main_run(study)
    data, test_error = results.data(run), run.values["test.holdout.top1_error"]
    if not data.units or data.units != data.sizes:
        raise ValueError("Clopper–Pearson needs a count of errors among independent images.")
    n = data.units["test"]
    errors = {"certificate": run.values["empirical.holdout.top1_error"], "test": test_error}
    bounds = {
        "certificate": run.values["holdout.top1_error"],
        "test": clopper_pearson_upper(round(test_error * n), n, results.study.delta),
    }
    return [
        {
            "Split": split.capitalize(),
            "Images": f"{data.units[split]:,}",
            "Top-1 error": f"{errors[split]:.4f}",
            "**At most**": bold(bounds[split]),
        }
        for split in errors
    ]


def _sweep_table(study: str) -> list[Row]:
    """Top-1 accuracy at each α as a mean over the seeds, with the best of each row in bold."""
    by_loss = group_by(read_study(study).sweep_cells(), lambda cell: cell.settings.title)
    rows = []
    for accuracy, features in ACCURACIES.items():
        for loss, cells in by_loss.items():
            (line,) = sweep_lines(cells).values()
            means = {f"{cell.settings.alpha:g}": fmean(cell.values(accuracy)) for cell in line}
            texts = {
                alpha: f"**{mean:.3f}**" if mean == max(means.values()) else f"{mean:.3f}"
                for alpha, mean in means.items()
            }
            peak = peak_verdict(line, accuracy)
            rows.append({"α": f"{loss}, {features}", **texts, "Peak near 1": peak})
    return rows


TABLES: dict[str, Callable[..., list[Row]]] = {
    **{name: partial(_table_by_loss, partial(_bound_columns, name)) for name in _PUBLISHED},
    **{f"each_{q}": partial(_table_by_loss, partial(_predictor_columns, q)) for q in QUANTITIES},
    **{f"claims_{paper}": partial(_claims_table, paper) for paper in CLAIMS},
    "evidence": partial(_table_by_loss, _probe_columns),
    "posteriors": _posteriors_table,
    "shares": _shares_table,
    "priors": partial(_settings_table, {"prior.kind": "Prior"}),
    "variants": partial(_settings_table, {"loss.variant": "Loss", "encoder.head": "Head"}),
    "scales": _scales_table,
    "searches": _searches_table,
    "headline": _headline_table,
    "classifier": _classifier_table,
    "classifiers": classifiers_table,
    "labels": labels_table,
    "both_splits": _both_splits_table,
    "sweep": _sweep_table,
}
