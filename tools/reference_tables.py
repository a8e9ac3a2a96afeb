"""The tables of the docs, from the studies in results/reference."""

from collections.abc import Callable
from decimal import ROUND_CEILING, Decimal
from functools import partial
from itertools import chain
from statistics import fmean

import pandas as pd

from pacssl import verify
from pacssl.bounds.inequalities import clopper_pearson_upper
from pacssl.evaluation.quantities import FAMILIES, QUANTITIES, quantity
from pacssl.report.phrases import PREDICTORS
from pacssl.report.ratio_lines import FEATURES, lines, peaks_near
from pacssl.report.results import Guarantee, read_results
from pacssl.report.rounding import ABSENT
from pacssl.report.statements import statements
from pacssl.report.study_file import RunEntry
from tools.claims import CLAIMS, Values, verdict
from tools.publish import REFERENCE

_PUBLISHED = {
    "loss": (
        "published",
        {"mcdiarmid": "McDiarmid", "extended_kl": "Theorem 4", "catoni": "Catoni"},
    ),
    "zero_one": (
        "published.zero_one",
        {"mcdiarmid": "Theorem 6", "extended_kl": "Theorem 7", "catoni": "Catoni"},
    ),
}

Rows = list[dict[str, str]]
"""Each row's texts, by column."""


def rounded_up(bound: float) -> str:
    return str(Decimal(bound).quantize(Decimal("0.0001"), ROUND_CEILING))


def _runs(study: str) -> list[RunEntry]:
    return read_results(REFERENCE / study).study.runs


def _loss_of(run: RunEntry) -> dict[str, str]:
    weights = ", ".join(f"{value:g}" for value in (run.beta, run.lam, run.tau) if value)
    return {"Loss": f"{run.title} ({weights}){'' if run.crop else ', no crop'}"}


def _by_loss(columns: Callable[[Values], dict[str, str]], study: str) -> Rows:
    runs = (run for run in _runs(study) if run.in_tables)
    return [_loss_of(run) | row for run in runs if (row := columns(run.values))]


def _bounds(name: str, run: Values) -> dict[str, str]:
    """Our bound on the posterior's average beside the published ones."""
    prefix, heads = _PUBLISHED[name]
    if f"{prefix}.mcdiarmid" not in run:
        return {}
    return {
        "Test": f"{run[f'test_{name}']:.4f}",
        "**Certified**": f"**{rounded_up(run[f'certified.{name}'])}**",
        **{
            head: rounded_up(run[key]) if (key := f"{prefix}.{formula}") in run else ABSENT
            for formula, head in heads.items()
        },
        "KL": f"{run['kl']:.2f}",
    }


def _posteriors(study: str) -> Rows:
    """One prior under several posteriors."""
    rows = []
    for run in _runs(study):
        rate, schedule = (run.config[f"posterior.{key}"] for key in ("learning_rate", "schedule"))
        steps = f"{float(rate):g}, {schedule}" if run.uses("posterior.schedule") else "No training"
        bounds = _bounds("loss", run.values)
        rows.append({"SGD's rate": steps} | {k: v for k, v in bounds.items() if v != ABSENT})
    return rows


def _shares(study: str) -> Rows:
    """The bounds on the loss against the prior's share of the training images."""
    record = read_results(REFERENCE / study).study
    return [
        {
            "Prior's share": f"{record.datasets[run.dataset].prior_fraction:g}",
            "n": f"{run.values['n']:,.0f}",
            "KL": f"{run.values['kl']:.2f}",
            **_predictors("loss", run.values),
        }
        for run in record.runs
    ]


def _priors(study: str) -> Rows:
    """One loss under each kind of prior, with the stored probes' accuracies on the test split."""
    return [
        {
            "Prior": run.config["prior.kind"].capitalize(),
            "Top-1, head": f"{1 - run.values['test_top1_error_projection']:.3f}",
            "Top-1, no head": f"{1 - run.values['test_top1_error']:.3f}",
            **_bounds("loss", run.values),
        }
        for run in _runs(study)
    ]


def _claims(paper: str, *studies: str) -> Rows:
    """In how many cells of each study a claim holds."""
    rows, runs = [], {study: _runs(study) for study in studies}
    for claim in CLAIMS[paper]:
        found = {study: claim.outcomes(runs[study]) for study in studies}
        counts = {f"`{study}`": f"{sum(held)} of {len(held)}" for study, held in found.items()}
        rows.append({"Claim": claim.text, **counts, "Verdict": verdict([*chain(*found.values())])})
    return rows


def _predictors(name: str, run: Values) -> dict[str, str]:
    """Each predictor's bound on one quantity, with its own test value."""
    row = {}
    for found in (Guarantee(family, quantity(name)) for family in FAMILIES):
        if found.bound in run:
            row[f"**{PREDICTORS[found.family]}**"] = f"**{rounded_up(run[found.bound])}**"
            tested = f"{run[found.test]:.4f}" if found.test in run else ABSENT
            row[f"{PREDICTORS[found.family]}, test"] = tested
    return row


def _evidence(run: Values) -> dict[str, str]:
    probe = "supje" if "trivial.supje" in run else "cross_entropy"
    columns = {
        "σ": "sigma",
        "σ′": "sigma_prime",
        "Plain probe's loss": f"probe.projection.{probe}.adam.loss",
        "Its top-1": f"probe.projection.{probe}.adam.top1",
        "Transfer bound": "published.transfer_from_test",
        "Bao et al.": "published.bao_from_test",
        "Unit logits: SupJE top-1": "probe.projection.supje.adam_unit.top1",
        "Unit logits: cross-entropy top-1": "top1.projection",
    }
    return {head: f"{run[key]:.3f}" if key in run else "–" for head, key in columns.items()}


def main_run(study: str) -> RunEntry:
    """Paper A's main cell."""
    (run,) = (run for run in _runs(study) if run.crop and (run.beta, run.lam) == (1, 10))
    return run


def _headline(study: str) -> Rows:
    """The study's one run, beside what paper A prints for it."""
    run, comparison = main_run(study).values, REFERENCE / study / "tables" / "comparison.csv"
    printed = pd.read_csv(comparison, dtype=str, index_col="Quantity").Printed
    rows = [
        ("Test loss", printed["Test loss"], f"{run['test_loss']:.4f}"),
        (
            "Top-1 accuracy of the SupJE probe, with the head",
            printed["SupJE top-1, with head"],
            f"{run['probe.projection.supje.adam_unit.top1']:.4f}",
        ),
        (
            "Paper A's bound on the loss, Monte Carlo error left out",
            printed["Published McDiarmid bound"],
            rounded_up(run["published.mcdiarmid"]),
        ),
        ("Test top-1 error, no head", "–", f"{run['test_top1_error']:.4f}"),
    ]
    rows += [
        (f"**Certified {label}**", "–", f"**{rounded_up(run[f'certified.{name}'])}**")
        for name, label in (
            ("loss", "loss"),
            ("top1_error", "top-1 error, no head"),
            ("squared_loss", "squared loss of the best linear probe"),
        )
    ]
    return [dict(zip(("", "Paper A", "pacssl"), row, strict=True)) for row in rows]


def _classifier(study: str) -> Rows:
    """The guarantees of a study's one classifier."""
    (run,) = _runs(study)
    records = map(verify, (REFERENCE / study / "runs" / run.name / "certificates").glob("*.json"))
    return [
        {
            "": stated.title,
            "**At most**": f"**{rounded_up(stated.record.bound)}**",
            "Measured": f"{stated.measured:.4f}",
        }
        for stated in statements({record.quantity: record for record in records})
    ]


def _both_splits(study: str) -> Rows:
    """Paper A's main cell. Its prior's mean and probe saw neither split, so each certifies them."""
    record, run = read_results(REFERENCE / study).study, main_run(study)
    data, tested = record.datasets[run.dataset], run.values["test.holdout.top1_error"]
    if not data.units or data.units != data.sizes:
        raise ValueError("Clopper–Pearson needs a count of errors among independent images.")
    n = data.units["test"]
    splits = {
        "certificate": (
            run.values["empirical.holdout.top1_error"],
            run.values["holdout.top1_error"],
        ),
        "test": (tested, clopper_pearson_upper(round(tested * n), n, record.delta)),
    }
    return [
        {
            "Split": split.capitalize(),
            "Images": f"{data.units[split]:,}",
            "Top-1 error": f"{error:.4f}",
            "**At most**": f"**{rounded_up(bound)}**",
        }
        for split, (error, bound) in splits.items()
    ]


def _sweep(study: str) -> Rows:
    """Top-1 accuracy at each α as a mean over seeds, with the best of a row in bold."""
    cells, rows = read_results(REFERENCE / study).sweep_cells(), []
    for key, features in FEATURES.items():
        for title in dict.fromkeys(cell.settings.title for cell in cells):
            (line,) = lines([cell for cell in cells if cell.settings.title == title]).values()
            top1 = {f"{cell.settings.alpha:g}": fmean(cell.values(key)) for cell in line}
            texts = {
                alpha: f"**{value:.3f}**" if value == max(top1.values()) else f"{value:.3f}"
                for alpha, value in top1.items()
            }
            rows.append(
                {"α": f"{title}, {features}", **texts, "Peak near 1": peaks_near(line, key)}
            )
    return rows


TABLES: dict[str, Callable[..., Rows]] = {
    **{name: partial(_by_loss, partial(_bounds, name)) for name in _PUBLISHED},
    "evidence": partial(_by_loss, _evidence),
    **{f"each_{name}": partial(_by_loss, partial(_predictors, name)) for name in QUANTITIES},
    **{f"claims_{paper}": partial(_claims, paper) for paper in CLAIMS},
    "posteriors": _posteriors,
    "shares": _shares,
    "priors": _priors,
    "headline": _headline,
    "classifier": _classifier,
    "both_splits": _both_splits,
    "sweep": _sweep,
}
