"""What the two papers print, and how a study's runs depart from their recipes.

The printed values are only displayed beside ours. They never enter a result.
"""

import csv
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

from pacssl.augment.augmentation import AugmentSettings
from pacssl.report.formatting import ABSENT
from pacssl.report.headings import UNSET
from pacssl.report.layouts import benchmark_of, dataset_name, paper_of, runs_shown_in
from pacssl.report.results import Cell, Results, own_bounds, selected_cells
from pacssl.report.study_file import OBJECTIVE, RunEntry, flatten_settings
from pacssl.utils.storage import Record

_LOSS_ORDER = {"vicreg": 0, "scl": 1, "bt": 2, "simclr": 4}
# The papers have none of these settings, so any value is a departure.
_ADDED_SETTINGS = (
    "prior.views.min_crop_area",
    "prior.views.size",
    "augment.name",
    "encoder.weights",
)
# Each of these can name the user's own code, as `module:name`.
_PLUGGABLE_SETTINGS = ("loss.name", "encoder.name", "augment.name", OBJECTIVE)
_SETTING_TITLES = {
    "candidates": "candidates searched",
    "encoder.name": "encoder",
    "encoder.dim": "dim",
    "encoder.head": "head",
}


@cache
def read_paper_facts() -> Record:
    """Return printed.toml: the papers' recipes, the settings of their columns, and our notes."""
    return tomllib.loads((files("pacssl.report") / "printed.toml").read_text(encoding="utf-8"))


@cache
def read_printed_rows() -> list[dict[str, str]]:
    """Return printed.csv, which has a row for each row of the papers' tables."""
    text = (files("pacssl.report") / "printed.csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


def printed_values(cell: Cell) -> Iterator[dict[str, str]]:
    """Yield the rows of printed.csv that cover a cell, each cut down to that cell's entry.

    `printed` is the entry, and `corrected` the same without the paper's known error of scale.
    `reasons` has the letters of the notes in printed.toml that explain why our value differs.
    """
    ours = cell.settings.model_dump()
    for row in read_printed_rows():
        if row["dataset"] != benchmark_of(cell.settings):
            continue
        for index, column in enumerate(read_paper_facts()["columns"][row["columns"]]):
            if all(ours[key] in (value, None) for key, value in column.items()):
                corrected = row["corrected"].split()[index] if row["corrected"] else ABSENT
                yield row | {"printed": row["printed"].split()[index], "corrected": corrected}


def cells_shown_in(results: Results, output: str) -> list[Cell]:
    """Return the cells of a table or figure, in the order of the papers' columns."""
    cells = sorted(selected_cells(runs_shown_in(output, results.study.runs)), key=column_order)
    return [cell for cell in cells if output != "a6" or results.data(cell.settings).classes]


def column_order(cell: Cell) -> tuple:
    """Return the key that sorts cells like the papers' columns. Custom losses come last."""
    run = cell.settings
    equal_weights = run.loss == "vicreg" and run.beta == run.lam  # paper A prints these after BT
    position = 3 if equal_weights else _LOSS_ORDER.get(run.loss, 5)
    weights = (run.beta or 0, run.lam or 0, -(run.tau or 0))
    return run.dataset, position, run.loss, run.variant == "original", *weights, run.crop


def is_papers_experiment(cells: list[Cell]) -> bool:
    """Return whether all these runs are on the papers' data, and use none of the user's code."""
    runs = [run for cell in cells for run in cell.runs]
    own_code = any(":" in run.config.get(key, "") for run in runs for key in _PLUGGABLE_SETTINGS)
    return all(map(benchmark_of, runs)) and not own_code and not own_bounds(runs)


def equivalence_notes(cells: list[Cell]) -> list[str]:
    """Return a note if some settings differ only by a factor that training divides out."""
    runs = [cell.settings for cell in cells if "prior.normalise_loss" not in cell.settings.config]
    weights = {(run.beta, run.lam) for run in runs if run.loss == "vicreg"}
    ratios = {f"{lam / beta:.10g}" for beta, lam in weights if beta and lam}
    note = "VICReg settings with equal λ/β train alike, so they are not independent evidence."
    return [note] if 0 < len(ratios) < len(weights) else []


def departure_notes(results: Results, cells: list[Cell], ignore: str = "") -> list[str]:
    """Return a note on how the runs on the papers' data depart from their recipes, if they do.

    The config key `ignore` is left out of it.
    """
    departures = defaultdict(list)
    for run in (run for cell in cells for run in cell.runs):
        if not (benchmark_of(run) and run.has_posterior):
            continue
        ours = _our_settings(results, run)
        for key, theirs in _paper_settings(run).items():
            if key in ours and key != ignore and run.uses(key) and ours[key] != theirs:
                departures[key].append((ours[key], theirs))
    if not departures:
        return []
    listed = ", ".join(_describe_departure(key, pairs) for key, pairs in departures.items())
    return [f"Differs from the paper (its value in brackets): {listed}."]


def _our_settings(results: Results, run: RunEntry) -> dict[str, str]:
    candidates = results.candidates(Cell((run,)))
    beyond_recipe = {
        "dataset": dataset_name(run),
        "passes": run.passes,
        "images": results.data(run).sizes or {},
        "probe": results.study.settings.get("probe", {}),
        "candidates": sum(other.seed == run.seed for other in candidates),
    }
    return run.config | flatten_settings(beyond_recipe)


def _paper_settings(run: RunEntry) -> dict[str, str]:
    benchmark, recipes = benchmark_of(run) or "", read_paper_facts()["recipe"]
    settings = {
        "dataset": benchmark,
        "encoder.name": benchmark,
        **flatten_settings(recipes["both"]),
        **flatten_settings(recipes[paper_of(run)]),
        **_paper_augmentation(),
        **dict.fromkeys(_ADDED_SETTINGS, UNSET),
        **flatten_settings(recipes[benchmark], "images."),
    }
    if not run.in_tables:  # a point of the ratio sweep has no measurement and no search
        del settings["passes"], settings["candidates"]
    return settings


@cache
def _paper_augmentation() -> dict[str, str]:
    """Return the papers' augmentation, which is pacssl's default one."""
    return flatten_settings(AugmentSettings().model_dump(exclude={"crop"}), "augment.")


def _describe_departure(key: str, pairs: list[tuple[str, str]]) -> str:
    """Name a setting with our values and the papers', as in "prior epochs 8 (100)"."""
    if key.startswith("images."):
        title = f"{key.removeprefix('images.')} images"
    else:
        title = _SETTING_TITLES.get(key) or key.replace(".", " ").replace("_", " ")
    ours, theirs = (" or ".join(dict.fromkeys(values)) for values in zip(*pairs, strict=True))
    return f"{title} {ours} ({theirs})"
