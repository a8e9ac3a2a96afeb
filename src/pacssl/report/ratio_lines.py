"""The ratio sweep as lines, and whether each peaks near the SL-ratio, as paper A claims."""

import math
from collections import Counter, defaultdict
from statistics import fmean, stdev
from typing import Literal

from pacssl.report import axes
from pacssl.report.plain_text import one_line
from pacssl.report.results import Cell, Results

Verdict = Literal["yes", "no", "undecided"]

FEATURES = {"top1.projection": "with head", "top1.backbone": "no head"}
NEAR, FEWEST_SEEDS, LEVEL = 2.5, 3, 0.05
_LEAST_SD = 1e-4  # one image in 10,000: seeds that happen to tie prove nothing
_SWEPT = ("loss.beta", "loss.lambda", "seed")
RULE = (
    f"Near is α from {1 / NEAR:g} to {NEAR:g}. Yes: one near α beats every far α, on both sides. "
    f"No: one far α beats every near α. To beat is to win Welch's test over at least "
    f"{FEWEST_SEEDS} seeds, at {LEVEL:.0%} for each line, corrected for the choice of the winner."
)


def lines(cells: list[Cell]) -> dict[str, list[Cell]]:
    """One loss's cells as lines. Cells that tie at some α go to different lines, never a mean."""
    recipes = [{k: v for k, v in c.settings.config.items() if k not in _SWEPT} for c in cells]
    keys = axes.telling_apart(recipes)
    found = defaultdict(list)
    seen: Counter[tuple[str, float | None]] = Counter()
    for cell in sorted(cells, key=lambda cell: cell.settings.alpha or 0):
        s = cell.settings
        swept = {"bt": "β varies", "scl": "λ varies"}.get(s.loss) or f"β = {s.beta:g}"
        label = one_line(", ".join([swept, *(axes.stated(s.config, key) for key in keys)]))
        seen[label, s.alpha] += 1
        tie = seen[label, s.alpha]
        found[label if tie == 1 else f"{label}, {axes.UNRECORDED} {tie}"].append(cell)
    return found


def peaks_near(line: list[Cell], quantity: str) -> Verdict:
    seeds = {cell.settings.alpha or 1: cell.values(quantity) for cell in line}
    far = {a: v for a, v in seeds.items() if abs(math.log(a)) > math.log(NEAR) + 1e-9}
    near = [values for alpha, values in seeds.items() if alpha not in far]
    if not (near and far) or min(map(len, seeds.values())) < FEWEST_SEEDS:
        return "undecided"
    if min(far) < 1 < max(far) and _one_beats_all(near, list(far.values())):
        return "yes"
    return "no" if _one_beats_all(list(far.values()), near) else "undecided"


def _one_beats_all(contenders: list[list[float]], rivals: list[list[float]]) -> bool:
    """Each answer has half the level, split among its contenders. Beating all costs no more."""
    level = LEVEL / 2 / len(contenders)
    return any(all(_p_value(one, rival) < level for rival in rivals) for one in contenders)


def _p_value(higher: list[float], lower: list[float]) -> float:
    """Welch's, one-sided."""
    from scipy.stats import ttest_ind_from_stats  # slow to import, and only a sweep needs it

    if not all(map(math.isfinite, higher + lower)):
        return 1.0
    spreads = [(fmean(v), max(stdev(v), _LEAST_SD), len(v)) for v in (higher, lower)]
    test = ttest_ind_from_stats(*spreads[0], *spreads[1], equal_var=False, alternative="greater")
    return float(test.pvalue)


def verdicts(results: Results) -> list[str]:
    """An answer for each data set, with and without the head."""
    panels: dict[str, dict[str, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in results.sweep_cells():
        panels[cell.settings.dataset][cell.settings.title].append(cell)
    answers = []
    for dataset, losses in panels.items():
        for quantity, features in FEATURES.items():
            said = defaultdict(list)
            for loss, cells in losses.items():
                for label, line in lines(cells).items():
                    said[peaks_near(line, quantity)].append(f"{loss} ({label})")
            parts = (f"{verdict} for {', '.join(names)}" for verdict, names in said.items())
            where = f"{results.title(dataset)}, {features}"
            answers.append(f"Does accuracy peak near the SL-ratio? {where}: {'; '.join(parts)}.")
    return answers
