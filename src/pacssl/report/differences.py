"""How runs depart from the papers' recipe. Printed values are read here, and only for display."""

import csv
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from pacssl.augment.augment_settings import AugmentSettings
from pacssl.report.axes import UNSET, flattened
from pacssl.report.layouts import benchmark_of, paper_of
from pacssl.report.results import Cell, Results
from pacssl.report.rounding import ABSENT
from pacssl.report.study_file import RunEntry
from pacssl.utils.storage import Record

# The papers set none of these, so any value is a departure.
_ADDITIONS = ("prior.views.min_crop_area", "prior.views.size", "augment.name", "encoder.weights")
_WORDS = {
    "candidates": "candidates searched",
    "encoder.name": "encoder",
    "encoder.dim": "dim",
    "encoder.head": "head",
}


@cache
def printed() -> Record:
    return tomllib.loads((files("pacssl.report") / "printed.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Printed:
    source: str
    label: str
    text: str
    corrected: str
    reasons: str


@cache
def printed_rows() -> list[dict[str, str]]:
    text = (files("pacssl.report") / "printed.csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


def printed_values(cell: Cell) -> Iterator[tuple[str, Printed]]:
    """What the papers print for this setting, each with its quantity."""
    ours = cell.settings.model_dump()
    for row in printed_rows():
        for index, column in enumerate(printed()["columns"][row["columns"]]):
            same = all(ours[key] in (value, None) for key, value in column.items())
            if same and row["dataset"] == benchmark_of(cell.settings):
                text = row["printed"].split()[index]
                corrected = row["corrected"].split()[index] if row["corrected"] else ABSENT
                found = Printed(row["source"], row["label"], text, corrected, row["reasons"])
                yield row["quantity"], found


def departures(results: Results, cells: list[Cell], but: str = "") -> list[str]:
    """One sentence, or none if the runs on the papers' data follow the papers."""
    ours: dict[str, dict[str, None]] = defaultdict(dict)
    theirs: dict[str, dict[str, None]] = defaultdict(dict)
    for run in (run for cell in cells for run in cell.runs):
        if benchmark_of(run) and not run.frozen:
            for key, our, their in _pairs(results, run):
                if our != their and key != but:
                    ours[key][our] = theirs[key][their] = None
    found = [f"{_words(k)} {' or '.join(ours[k])} ({' or '.join(theirs[k])})" for k in ours]
    return [f"Differs from the paper (its value in brackets): {', '.join(found)}."] if found else []


def _pairs(results: Results, run: RunEntry) -> Iterator[tuple[str, str, str]]:
    """Each setting that the run records and uses: its key, our value and the paper's."""
    benchmark, recipe = benchmark_of(run) or "", printed()["recipe"]
    sizes = results.study.datasets[run.dataset].sizes or {}
    ours = run.config | flattened(
        {"dataset": run.dataset.partition(",")[0], "passes": run.passes, "images": sizes}
    )
    ours |= flattened(results.study.settings.get("probe", {}), "probe.")
    ours["candidates"] = str(sum(r.seed == run.seed for r in results.candidates(Cell((run,)))))
    theirs = {"dataset": benchmark, "encoder.name": benchmark}
    theirs |= flattened(recipe["both"]) | flattened(recipe[paper_of(run)]) | _augmentation()
    theirs |= dict.fromkeys(_ADDITIONS, UNSET) | flattened(recipe[benchmark], "images.")
    if not run.in_tables:  # a point of the sweep is neither measured nor chosen
        del theirs["passes"], theirs["candidates"]
    for key, value in theirs.items():
        if key in ours and run.uses(key):
            yield key, ours[key], value


@cache
def _augmentation() -> dict[str, str]:
    return flattened(AugmentSettings().model_dump(exclude={"crop"}), "augment.")


def _words(key: str) -> str:
    if key.startswith("images."):
        return f"{key.removeprefix('images.')} images"
    return _WORDS.get(key) or key.replace(".", " ").replace("_", " ")
