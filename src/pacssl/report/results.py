"""A study folder, read once: its runs' numbers, their guarantees, and the seeds that are one."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pacssl.certificates.certificate import Certificate, verify
from pacssl.certificates.evidence import SplitResult
from pacssl.certificates.reading import tests
from pacssl.classifier.refuting import on_error
from pacssl.evaluation.quantities import (
    CLASSIFIER_QUANTITIES,
    FAMILIES,
    QUANTITIES,
    Family,
    Quantity,
    curve_labels,
    curve_point,
)
from pacssl.report.study_file import RunEntry, StudyFile
from pacssl.utils.errors import InputError, unreadable_file_error
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import file_digest, read_json, read_record

CEILING = "ceiling."
"""Marks a test value that only estimates its quantity from above."""


@dataclass(frozen=True)
class Guarantee:
    """One predictor's bound on one quantity, as keys into a run's values."""

    family: Family
    quantity: Quantity

    @property
    def bound(self) -> str:
        return f"{self.family}.{self.quantity.name}"

    @property
    def test(self) -> str:
        transfer = self.quantity.tested_as
        return CEILING + self.bound if transfer else self.quantity.tested(self.family)


def guarantees(runs: Iterable[RunEntry], among: Iterable[Quantity] = ()) -> list[Guarantee]:
    """Those that any of the runs has, by quantity and then by family."""
    keys = {key for run in runs for key in run.values}
    counts = {curve_labels(key.partition(".")[2]) for key in keys}
    curve = map(curve_point, sorted(filter(None, counts)))
    quantities = among or [*QUANTITIES.values(), *CLASSIFIER_QUANTITIES.values(), *curve]
    possible = (Guarantee(family, quantity) for quantity in quantities for family in FAMILIES)
    return [guarantee for guarantee in possible if guarantee.bound in keys]


@dataclass(frozen=True)
class Cell:
    """Runs that differ in their seed alone: the only thing that may be averaged."""

    runs: tuple[RunEntry, ...]

    @property
    def settings(self) -> RunEntry:
        return self.runs[0]

    @property
    def complete(self) -> list[RunEntry]:
        return [run for run in self.runs if run.complete]

    @property
    def collapsed(self) -> bool:
        return any(run.collapsed for run in self.complete)

    def values(self, key: str) -> list[float]:
        return [run.values[key] for run in self.runs if key in run.values]


def finished(cells: Iterable[Cell]) -> list[RunEntry]:
    return [run for cell in cells for run in cell.complete]


@dataclass(frozen=True)
class Results:
    folder: Path
    study: StudyFile
    _refuted: dict[str, list[tuple[Guarantee, SplitResult]]] = field(
        default_factory=dict, init=False, compare=False
    )

    def title(self, dataset: str) -> str:
        return self.study.datasets[dataset].title or dataset

    def labelled(self, cell: Cell) -> bool:
        return bool(self.study.datasets[cell.settings.dataset].classes)

    def certified_cells(self) -> list[Cell]:
        return self.cells(run for run in self.study.runs if run.certifies)

    def sweep_cells(self) -> list[Cell]:
        """The sweep makes no search, so a run that lost one for the tables counts here."""
        seeds = defaultdict(list)
        for run in self.study.runs:
            if run.alpha is not None:
                seeds[run.cell, frozenset((run.config | {"seed": ""}).items())].append(run)
        return [Cell(tuple(group)) for group in seeds.values()]

    def candidates(self, cell: Cell) -> list[RunEntry]:
        """Its runs, and those that they were chosen from."""
        return self._searches.get(cell.settings.cell) or list(cell.runs)

    @cached_property
    def _searches(self) -> dict[str, list[RunEntry]]:
        found = defaultdict(list)
        for run in self.study.runs:
            if run.in_tables:
                found[run.cell].append(run)
        return found

    @staticmethod
    def cells(runs: Iterable[RunEntry]) -> list[Cell]:
        """The selected ones among `runs`, with their seeds together."""
        seeds = defaultdict(list)
        for run in runs:
            if run.selected:
                seeds[run.cell].append(run)
        return [Cell(tuple(group)) for group in seeds.values()]

    def refuted(self, run: RunEntry) -> list[tuple[Guarantee, SplitResult]]:
        """The run's claims that a test refutes, as its records say."""
        if run.name not in self._refuted:
            made = ((found, t) for found in guarantees([run]) for t in self._tests(run, found))
            self._refuted[run.name] = [(found, test) for found, test in made if test.refutes]
        return self._refuted[run.name]

    def _tests(self, run: RunEntry, found: Guarantee) -> list[SplitResult]:
        if not (found.quantity.error or found.quantity.name in CLASSIFIER_QUANTITIES):
            return []
        path, data = self._record(run, found), self.study.datasets[run.dataset]
        if path.exists() and "test" in (stored := read_json(path, "certificate")["statistics"]):
            return tests(stored)
        # Records before version 3 hold no test, so it is made here as it would be there.
        units, error = (data.units or data.sizes or {}).get("test"), run.values.get(found.test)
        return [on_error(error, units, run.values[found.bound])] if units and error else []

    def _record(self, run: RunEntry, guarantee: Guarantee) -> Path:
        return self.folder / "runs" / run.name / "certificates" / f"{guarantee.bound}.json"

    def verified(self, run: RunEntry, guarantee: Guarantee) -> Certificate:
        record = verify(path := self._record(run, guarantee))
        if (
            record.quantity != guarantee.bound
            or not math.isclose(record.bound, run.values[guarantee.bound], rel_tol=1e-9)
            or record.delta > self.study.delta * (1 + 1e-9)
        ):
            raise InputError(
                f"{path} and the study's results disagree on the quantity, the bound or δ. Delete "
                "results.csv and study.json, and run the workflow again."
            )
        return record


def read_results(folder: Path) -> Results:
    path = folder / "study.json"
    record = read_record(path, "study")
    try:
        study = validate_as(StudyFile, record)
    except InputError as error:
        raise unreadable_file_error(path, error) from error
    complete = {run.name: run for run in study.runs if run.complete}
    for name, add in (("results.csv", _add_number), ("curves.csv", _add_epoch)):
        path = folder / name
        try:
            if not path.is_file():  # reading a pipe would wait for ever
                raise FileNotFoundError
            if study.format_version > 1 and file_digest(path) != study.files.get(name):
                raise ValueError("its checksum is not the one in study.json")
            with path.open(encoding="utf-8", newline="") as file:
                for row in csv.DictReader(file):
                    if run := complete.get(row.pop("run")):
                        add(run, row)
        except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
            raise unreadable_file_error(path, error) from error
    for run in complete.values():
        run.values.update(derived(run))
    return Results(folder, study)


def _add_number(run: RunEntry, row: dict[str, str]) -> None:
    run.values[row["quantity"]] = float(row["value"] or "nan")


def _add_epoch(run: RunEntry, row: dict[str, str]) -> None:
    curve = run.curves.setdefault(row.pop("stage"), [])
    curve.append({key: float(text) for key, text in row.items() if text})


def derived(run: RunEntry) -> dict[str, float]:
    """What tables show and results.csv does not hold."""
    found = {}
    if "kl" in run.values and run.values.get("n"):
        found["kl_per_n"] = run.values["kl"] / run.values["n"]
    # A transfer bound is on the best linear map. That does as well as any that was fitted, and
    # as well as W = 0, so the lower of these two stands beside the bound.
    for guarantee in guarantees([run], [q for q in QUANTITIES.values() if q.tested_as]):
        keys = guarantee.quantity.tested(guarantee.family), guarantee.quantity.trivial
        if keys[0] in run.values:
            found[guarantee.test] = min(run.values[key] for key in keys if key in run.values)
    return found


def is_derived(key: str) -> bool:
    return key == "kl_per_n" or key.startswith(CEILING)
