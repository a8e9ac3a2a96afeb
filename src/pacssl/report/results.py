"""A study folder, read once: its runs, their numbers, and the seeds that belong together."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pacssl.settings import loss as settings
from pacssl.storage import Record, read_record, unreadable

LOSSES = {"vicreg": "VICReg", "scl": "SCL", "bt": "BT", "simclr": "SimCLR"}
"""Column names, in the papers' order. Other registered losses follow, under their titles."""
LOSSES |= {name: loss.title for name, loss in settings.LOSSES.items() if name not in LOSSES}


@dataclass(frozen=True)
class RunResult:
    name: str
    settings: Record
    values: dict[str, float]  # empty unless the run is complete, so nothing stale can be shown

    @property
    def complete(self) -> bool:
        return self.settings["status"] == "complete"

    @property
    def collapsed(self) -> bool:
        return self.complete and bool(self.settings["collapsed"] or self.values.get("collapsed"))

    @property
    def certifies(self) -> bool:
        """Whether the run has certificates, or would have them had it finished."""
        if self.complete:
            return any(quantity.startswith("certified.") for quantity in self.values)
        return self.settings["in_tables"] or self.settings["alpha"] is None


@dataclass(frozen=True)
class Cell:
    """Runs that differ in their seed alone: the only thing that may be averaged."""

    runs: tuple[RunResult, ...]

    @property
    def settings(self) -> Record:
        return self.runs[0].settings

    @property
    def complete(self) -> list[RunResult]:
        return [run for run in self.runs if run.complete]

    @property
    def collapsed(self) -> bool:
        return any(run.collapsed for run in self.runs)

    def values(self, quantity: str) -> list[float]:
        return [run.values[quantity] for run in self.runs if quantity in run.values]


@dataclass(frozen=True)
class Results:
    folder: Path
    record: Record
    runs: list[RunResult]

    def title(self, dataset: str) -> str:
        return self.record["datasets"].get(dataset, {}).get("title") or dataset

    def labelled(self, cell: Cell) -> bool:
        return bool(self.record["datasets"].get(cell.settings["dataset"], {}).get("classes"))

    def table_cells(self) -> list[Cell]:
        return cells(r for r in self.runs if r.settings["in_tables"] and r.settings["selected"])

    def certified_cells(self) -> list[Cell]:
        return cells(run for run in self.runs if run.certifies and run.settings["selected"])

    def sweep_cells(self) -> list[Cell]:
        swept = (run for run in self.runs if run.settings["alpha"] is not None)
        return cells(run for run in swept if run.settings["selected"])


def cells(runs: Iterable[RunResult]) -> list[Cell]:
    """Group seeds, in the order of the papers' columns."""
    seeds = defaultdict(list)
    for run in runs:
        seeds[run.settings["cell"]].append(run)
    return sorted((Cell(tuple(group)) for group in seeds.values()), key=_position)


def _position(cell: Cell) -> tuple:
    s = cell.settings
    off_ratio = s["loss"] == "vicreg" and s["beta"] == s["lambda"]  # paper A prints these last
    family = 2.5 if off_ratio else list(LOSSES).index(s["loss"])
    weights = (s["beta"] or 0, s["lambda"] or 0, -(s["tau"] or 0))
    return s["dataset"], family, s["variant"] == "original", *weights, s["crop"]


def read_rows(path: Path, **types: type) -> Iterator[tuple]:
    """The named columns of a CSV file, converted."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                yield tuple(convert(row[name] or "nan") for name, convert in types.items())
    except (OSError, KeyError, ValueError, csv.Error) as error:
        raise unreadable(path, error) from error


def read_results(folder: Path) -> Results:
    record = read_record(folder / "study.json", "study")
    values: dict[str, dict[str, float]] = defaultdict(dict)
    for name, quantity, value in read_rows(
        folder / "results.csv", run=str, quantity=str, value=float
    ):
        values[name][quantity] = value
    for found in values.values():
        if "kl" in found and found.get("n"):
            found["kl_per_n"] = found["kl"] / found["n"]
    runs = [
        RunResult(run["name"], run, values[run["name"]] if run["status"] == "complete" else {})
        for run in record["runs"]
    ]
    return Results(folder, record, runs)
