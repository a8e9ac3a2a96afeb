"""The lines of the ratio sweep, and a test of whether each peaks near the SL-ratio.

The sweep multiplies the ratio λ/β of the loss's weights by α. Paper A claims that accuracy is
highest near α = 1, its SL-ratio, where λ/β equals the number of classes.
"""

import math
from collections import Counter, defaultdict
from statistics import fmean, stdev
from typing import Literal

from pacssl.report.formatting import one_line
from pacssl.report.headings import (
    UNRECORDED,
    describe_setting,
    distinguishing_keys,
    parameter_symbol,
)
from pacssl.report.results import Cell, Results, group_by
from pacssl.report.study_file import FlatSettings, RunEntry

Verdict = Literal["yes", "no", "undecided"]

ACCURACIES = {"top1.projection": "with head", "top1.backbone": "no head"}
"""The metrics that the sweep compares, with their titles."""

_NEAR_FACTOR = 2.5
_FEWEST_SEEDS = 3
_SIGNIFICANCE = 0.05
_LEAST_SD = 1e-4  # one image in 10,000, because seeds that happen to tie prove nothing

VERDICT_RULE = (
    f"An α from {1 / _NEAR_FACTOR:g} to {_NEAR_FACTOR:g} counts as near. The verdict is yes if one "
    "near α beats every far α, on both sides, and no if one far α beats every near α. To beat is "
    f"to win Welch's test over at least {_FEWEST_SEEDS} seeds, at {_SIGNIFICANCE:.0%} for each "
    "line, corrected for the choice of the winner."
)


def sweep_lines(cells: list[Cell]) -> dict[str, list[Cell]]:
    """Sort the cells of one loss into lines of rising α, by each line's label.

    Two cells with the same α go to different lines, and are never averaged.
    """
    keys = distinguishing_keys([_describe_line(cell.settings)[1] for cell in cells])
    lines = defaultdict(list)
    occurrences: Counter[tuple[str, float | None]] = Counter()
    for cell in sorted(cells, key=lambda cell: cell.settings.alpha or 0):
        run = cell.settings
        weights = _describe_line(run)[0]
        label = one_line(", ".join([weights, *(describe_setting(run.config, k) for k in keys)]))
        occurrences[label, run.alpha] += 1
        if (occurrence := occurrences[label, run.alpha]) > 1:
            label = f"{label}, {UNRECORDED} {occurrence}"
        lines[label].append(cell)
    return lines


def _describe_line(run: RunEntry) -> tuple[str, FlatSettings]:
    """Return words for the weights along a run's line, and the other settings of that line."""
    free = run.free_weight or ("beta" if run.loss == "bt" else "lambda")  # an old entry has none
    described, words = {"seed", f"loss.{free}"}, f"{parameter_symbol(free)} varies"
    if run.loss == "vicreg":  # paper A draws a line for each β
        described, words = described | {"loss.beta"}, f"β = {run.beta:g}"
    return words, {key: value for key, value in run.config.items() if key not in described}


def peak_verdict(line: list[Cell], accuracy: str) -> Verdict:
    """Return whether the metric `accuracy` peaks near α = 1 on a line, by `VERDICT_RULE`."""
    seeds = {cell.settings.alpha or 1: cell.values(accuracy) for cell in line}
    far_alphas = [a for a in seeds if abs(math.log(a)) > math.log(_NEAR_FACTOR) + 1e-9]
    far = [seeds[alpha] for alpha in far_alphas]
    near = [values for alpha, values in seeds.items() if alpha not in far_alphas]
    if not (near and far) or min(map(len, seeds.values())) < _FEWEST_SEEDS:
        return "undecided"
    if min(far_alphas) < 1 < max(far_alphas) and _one_beats_all(near, far):
        return "yes"
    return "no" if _one_beats_all(far, near) else "undecided"


def _one_beats_all(contenders: list[list[float]], others: list[list[float]]) -> bool:
    """Return whether some contender's mean is significantly higher than that of all the others.

    Yes and no each get half of the significance level, which is divided among the contenders
    (Bonferroni). Having to win every comparison needs no further correction.
    """
    level = _SIGNIFICANCE / 2 / len(contenders)
    return any(all(_welch_p_value(one, other) < level for other in others) for one in contenders)


def _welch_p_value(higher: list[float], lower: list[float]) -> float:
    """Return the p-value of Welch's one-sided t-test, which assumes normal samples."""
    from scipy.stats import ttest_ind_from_stats  # slow to import, and only a sweep needs it

    if not all(map(math.isfinite, higher + lower)):
        return 1.0
    first, second = [(fmean(v), max(stdev(v), _LEAST_SD), len(v)) for v in (higher, lower)]
    test = ttest_ind_from_stats(*first, *second, equal_var=False, alternative="greater")
    return float(test.pvalue)


def describe_verdicts(results: Results) -> list[str]:
    """Return a sentence with the verdicts on each data set, with and without the head."""
    sentences = []
    by_dataset = group_by(results.sweep_cells(), lambda cell: cell.settings.dataset)
    for dataset, cells in by_dataset.items():
        lines = [
            (f"{loss} ({label})", line)
            for loss, its_cells in group_by(cells, lambda cell: cell.settings.title).items()
            for label, line in sweep_lines(its_cells).items()
        ]
        for accuracy, features in ACCURACIES.items():
            by_verdict = defaultdict(list)
            for name, line in lines:
                by_verdict[peak_verdict(line, accuracy)].append(name)
            verdicts = "; ".join(
                f"{verdict} for {', '.join(names)}" for verdict, names in by_verdict.items()
            )
            where = f"{results.title(dataset)}, {features}"
            sentences.append(f"Does accuracy peak near the SL-ratio? {where}: {verdicts}.")
    return sentences
