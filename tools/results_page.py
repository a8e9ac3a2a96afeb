"""Fill the marked tables of the README and docs/results.md from results/reference.

Usage: python -m tools.results_page
"""

import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from pacssl.bounds.wording import rounded_up
from pacssl.report.results import LOSSES

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs" / "results.md")
_BLOCK = re.compile(r"(<!-- (\w+) ([\w-]+) -->\n).*?(<!-- end -->)", re.S)
_PUBLISHED = ("mcdiarmid", "classic", "catoni", "kl", "f_divergence", "extended_kl")

Run = dict[str, float]


def read_runs(study: str) -> dict[str, Run]:
    """The quantities of each certified run, by its label."""
    runs = {}
    table = pd.read_csv(ROOT / "results" / "reference" / study / "results.csv")
    for _, rows in table.groupby("run", sort=False):
        first, values = rows.iloc[0], dict(zip(rows.quantity, rows.value, strict=True))
        weights = ", ".join(f"{v:g}" for v in first[["beta", "lambda", "tau"]].dropna())
        if "certified.loss" in values:
            runs[f"{LOSSES[first.loss]} ({weights}){'' if first.crop else ', no crop'}"] = values
    return runs


def _published(run: Run, prefix: str = "published") -> float:
    return min(run[key] for name in _PUBLISHED if (key := f"{prefix}.{name}") in run)


def _slack_ratio(run: Run, name: str, prefix: str) -> str:
    empirical = run[f"empirical_{name}"]
    return f"{(run[f'certified.{name}'] - empirical) / (_published(run, prefix) - empirical):.2f}"


def _loss(run: Run) -> dict[str, str]:
    return {
        "Empirical": f"{run['empirical_loss']:.4f}",
        "Test": f"{run['test_loss']:.4f}",
        "**Certified**": f"**{rounded_up(run['certified.loss'])}**",
        "Best published": rounded_up(_published(run)),
        "Slack ratio": _slack_ratio(run, "loss", "published"),
        "Hold-out": rounded_up(run["holdout.loss"]),
        "KL": f"{run['kl']:.2f}",
    }


def _risk(run: Run) -> dict[str, str]:
    if "published.zero_one.kl" not in run:
        return {}
    return {
        "Empirical": f"{run['empirical_zero_one']:.4f}",
        "Test": f"{run['test_zero_one']:.4f}",
        "**Certified**": f"**{rounded_up(run['certified.zero_one'])}**",
        "Best published": rounded_up(_published(run, "published.zero_one")),
        "Slack ratio": _slack_ratio(run, "zero_one", "published.zero_one"),
    }


def _downstream(run: Run) -> dict[str, str]:
    corollary = run.get("published.squared_loss")
    return {
        "Test error": f"{run['test_top1_error']:.4f}",
        "**Certified error**": f"**{rounded_up(run['certified.top1_error'])}**",
        "Test squared loss": f"{run['test_squared_loss']:.4f}",
        "**Certified squared loss**": f"**{rounded_up(run['certified.squared_loss'])}**",
        "Corollary 8": rounded_up(corollary) if corollary else "–",
    }


def _evidence(run: Run) -> dict[str, str]:
    probe = "supje" if "trivial.supje" in run else "cross_entropy"
    columns = {
        "σ": "sigma",
        "σ′": "sigma_prime",
        "Probe's loss": f"probe.projection.{probe}.adam.loss",
        "Transfer bound": "published.transfer_from_test",
        "Bao et al.": "published.bao_from_test",
        "Top-1, SupJE": "probe.projection.supje.adam_unit.top1",
        "Top-1, cross-entropy": "top1.projection",
    }
    return {head: f"{run[key]:.3f}" if key in run else "–" for head, key in columns.items()}


def _headline(run: Run) -> dict[str, str]:
    loss = _loss(run)
    return {
        "Test loss": loss["Test"],
        "**Certified loss**": loss["**Certified**"],
        "Papers' best bound": loss["Best published"],
        **dict(list(_downstream(run).items())[:2]),
    }


_TABLES: dict[str, Callable[[Run], dict[str, str]]] = {
    f.__name__.lstrip("_"): f for f in (_loss, _risk, _downstream, _evidence, _headline)
}
_HEADLINE = ("VICReg (1, 10)", "SCL (1, 1)", "BT (1, 1)", "SimCLR (0.2)")


def table(name: str, study: str) -> str:
    runs = read_runs(study)
    labels = _HEADLINE if name == "headline" else runs
    rows = {label: row for label in labels if (row := _TABLES[name](runs[label]))}
    heads = list(next(iter(rows.values())))
    lines = [["Loss", *heads], [":--", *["--:"] * len(heads)]]
    lines += [[label, *row.values()] for label, row in rows.items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def filled(page: str) -> str:
    return _BLOCK.sub(lambda block: block[1] + table(block[2], block[3]) + block[4], page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")
