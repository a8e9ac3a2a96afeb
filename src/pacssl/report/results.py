"""The table of a study's results, from which every output is made.

The table is long: it has a `ResultRow` for each run and metric. The run gives the row its axes
(data set, loss, seed and so on), and the metric its kind and what it guarantees. Each run stores
its own rows as `values`, so a single number is looked up by its name.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import TypeVar

from pacssl.certificates.certificate import Certificate
from pacssl.certificates.reading import split_results
from pacssl.certificates.verification import STUDY_FILE, verify, verify_study
from pacssl.classifier.alarms import SplitResult, compare_error_with_bound
from pacssl.evaluation.quantities import CLASSIFIER_QUANTITIES, Quantity
from pacssl.report.formatting import ABSENT, COLLAPSED, format_number
from pacssl.report.metrics import (
    CLASSIFIER_ERROR,
    KL_PER_UNIT,
    Kind,
    Metric,
    certificate_order,
    parse_metric,
)
from pacssl.report.study_file import DatasetEntry, RunEntry, StudyFile
from pacssl.utils.errors import InputError
from pacssl.utils.storage import FORMAT_VERSION, Record, read_json

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Return the items in groups of equal key, in the order in which they first appear."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


@dataclass(frozen=True)
class ResultRow:
    """One number of one run."""

    run: RunEntry
    metric: Metric
    value: float

    @property
    def test_value(self) -> float | None:
        """For a certificate, its predictor's value on the test split, if that was measured."""
        return self.run.values.get(self.metric.test_name)

    @property
    def trivial_value(self) -> float:
        """For a certificate, the value from which it says nothing."""
        if self.metric.quantity.percent:
            return 1
        return self.run.values.get(self.metric.quantity.trivial or "", math.inf)


def result_rows(runs: Iterable[RunEntry]) -> Iterator[ResultRow]:
    """Yield all rows of these runs."""
    for run in runs:
        for name, value in run.values.items():
            yield ResultRow(run, parse_metric(name), value)


def certificate_metrics(runs: Iterable[RunEntry], among: Sequence[Quantity] = ()) -> list[Metric]:
    """Return the certificates that any of the runs has, by quantity and then by predictor.

    With `among`, only those on these quantities are returned, in the order of `among`.
    """
    names = {name for run in runs for name in run.values if parse_metric(name).is_certificate}
    metrics = [parse_metric(name) for name in sorted(names, key=certificate_order)]
    if not among:
        return metrics
    return [metric for wanted in among for metric in metrics if metric.quantity_name == wanted.name]


def certificate_rows(runs: Iterable[RunEntry], among: Sequence[Quantity] = ()) -> list[ResultRow]:
    """Return the rows that are certificates, run by run in the order of `certificate_metrics`."""
    return [
        ResultRow(run, metric, run.values[metric.name])
        for run in runs
        for metric in certificate_metrics([run], among)
    ]


def add_derived_values(run: RunEntry) -> None:
    """Add to a run's values those that tables show and that results.csv does not hold."""
    values = run.values
    if "kl" in values and values.get("n"):
        values[KL_PER_UNIT] = values["kl"] / values["n"]
    # A transfer bound is on the best linear map, whose test value is unknown. That map does at
    # least as well as a fitted one and as W = 0, so the lower of those two stands in for it.
    for row in certificate_rows([run]):
        bounded = row.metric.quantity
        if bounded.tested_as and (fitted := bounded.test_key(row.metric.family)) in values:
            values[row.metric.test_name] = min(values[fitted], row.trivial_value)


@dataclass(frozen=True)
class Cell:
    """The runs of one setting, one for each seed. Nothing else may be averaged."""

    runs: tuple[RunEntry, ...]

    @property
    def settings(self) -> RunEntry:
        """The first run, whose settings stand for those of the cell."""
        return self.runs[0]

    @property
    def complete(self) -> list[RunEntry]:
        """The runs that have numbers."""
        return [run for run in self.runs if run.complete]

    @property
    def collapsed(self) -> bool:
        """Whether the encoder of any seed has collapsed."""
        return any(run.collapsed for run in self.complete)

    def values(self, name: str) -> list[float]:
        """Return a metric's value for each seed that has one."""
        return [run.values[name] for run in self.runs if name in run.values]

    def format_entry(self, name: str, percent: bool = False) -> str:
        """Return a metric's entry in a table.

        Of certificates it is the largest, since their mean is not a certificate. Of any other
        metric it is the mean and the standard deviation over the seeds.
        """
        if not self.complete:
            return "missing"
        values, metric = self.values(name), parse_metric(name)
        if not values:
            return ABSENT
        style = {"percent": percent, "scientific": name == KL_PER_UNIT}
        if not all(map(math.isfinite, values)):
            text = str(sum(values))
        elif metric.is_certificate or len(set(values)) == 1:
            text = format_number(max(values), metric.is_bound, **style)
        else:
            mean = format_number(fmean(values), metric.is_bound, **style)
            text = f"{mean} ± {format_number(stdev(values), **style)}"
        if metric.kind is Kind.CEILING:
            text = f"≤ {text}"
        return f"{text} {COLLAPSED}" if self.collapsed else text


def selected_cells(runs: Iterable[RunEntry]) -> list[Cell]:
    """Group the runs into cells, leaving out the candidates that lost a search."""
    groups = group_by((run for run in runs if run.selected), lambda run: run.cell)
    return [Cell(tuple(seeds)) for seeds in groups.values()]


def complete_runs(cells: Iterable[Cell]) -> list[RunEntry]:
    """Return the runs of these cells that have numbers."""
    return [run for cell in cells for run in cell.complete]


@dataclass(frozen=True)
class Results:
    """A study's runs with their numbers, and the folder that holds their certificates."""

    folder: Path
    study: StudyFile
    _refuted: dict[str, list[tuple[ResultRow, SplitResult]]] = field(
        default_factory=dict, init=False, compare=False
    )

    def title(self, dataset: str) -> str:
        """Return the title of one of the study's data sets."""
        return self.study.datasets[dataset].title or dataset

    def data(self, run: RunEntry) -> DatasetEntry:
        """Return the data set of a run."""
        return self.study.datasets[run.dataset]

    def test_units(self, run: RunEntry) -> int:
        """Return the number of independent units in a run's test split."""
        data = self.data(run)
        return (data.units or data.sizes or {}).get("test", 0)

    def certified_cells(self) -> list[Cell]:
        """Return the cells that have certificates, or will have them."""
        return selected_cells(run for run in self.study.runs if run.certifies)

    def sweep_cells(self) -> list[Cell]:
        """Return the points of the ratio sweep. It has no search, so a losing run counts too."""
        groups = group_by(
            (run for run in self.study.runs if run.alpha is not None),
            lambda run: (run.cell, frozenset((run.config | {"seed": ""}).items())),
        )
        return [Cell(tuple(seeds)) for seeds in groups.values()]

    def candidates(self, cell: Cell) -> list[RunEntry]:
        """Return the runs of a cell together with those that lost to them in its search."""
        return self._searches.get(cell.settings.cell) or list(cell.runs)

    @cached_property
    def _searches(self) -> dict[str, list[RunEntry]]:
        return group_by((run for run in self.study.runs if run.in_tables), lambda run: run.cell)

    def refuted_certificates(self, run: RunEntry) -> list[tuple[ResultRow, SplitResult]]:
        """Return each certificate of a run that a test refutes, with that test."""
        if run.name not in self._refuted:
            self._refuted[run.name] = [
                (row, test)
                for row in certificate_rows([run])
                for test in self._tests_of(row)
                if test.refutes
            ]
        return self._refuted[run.name]

    def _tests_of(self, row: ResultRow) -> list[SplitResult]:
        if not (row.metric.quantity.error or row.metric.quantity_name in CLASSIFIER_QUANTITIES):
            return []
        path = self._record_path(row)
        if path.exists():
            statistics = read_json(path, "certificate")["statistics"]
        else:
            record = self._published_record(row)
            statistics = record.statistics if record else {}
        if "test" in statistics:
            return split_results(statistics)
        # A record from before format version 3 holds no test, so the same test is made here.
        units, error = self.test_units(row.run), row.test_value
        return [compare_error_with_bound(error, units, row.value)] if units and error else []

    def _record_path(self, row: ResultRow) -> Path:
        return self.folder / "runs" / row.run.name / "certificates" / f"{row.metric.name}.json"

    def _published_record(self, row: ResultRow) -> Certificate | None:
        return self._published.get(row.run.name, {}).get(row.metric.name)

    @cached_property
    def _published(self) -> dict[str, dict[str, Certificate]]:
        """The verified certificates of a published study, which keeps them all in one file."""
        path = self.folder / STUDY_FILE
        return verify_study(path) if path.is_file() else {}

    def verify_certificate(self, row: ResultRow) -> Certificate:
        """Return a certificate's record. Raise an error unless it verifies and matches the row."""
        path = self._record_path(row)
        published = None if path.exists() else self._published_record(row)
        record = published or verify(path)
        if (
            record.quantity != row.metric.name
            or not math.isclose(record.bound, row.value, rel_tol=1e-9)
            or record.delta > self.study.delta * (1 + 1e-9)
        ):
            raise InputError(
                f"{path} and the study's results disagree on the quantity, the bound or δ. Delete "
                "results.csv and study.json, and run the workflow again."
            )
        return record


def build_results(
    folder: Path, settings: Record, datasets: Mapping[str, DatasetEntry], runs: Sequence[RunEntry]
) -> Results:
    """Put a study's settings, data sets and runs together, and decide each search.

    A run that is not complete loses whatever numbers it has.
    """
    winners: dict[tuple[str, int], str] = {}
    for run in sorted(runs, key=_deciding_bound):
        if run.in_tables:
            winners.setdefault((run.cell, run.seed), run.name)
    entries = []
    for run in runs:
        values = dict(run.values) if run.complete else {}
        update = {
            "values": values,
            "curves": run.curves if run.complete else {},
            "collapsed": bool(values.get("collapsed")),
            "selected": not run.in_tables or winners[run.cell, run.seed] == run.name,
        }
        entries.append(run.model_copy(update=update))
        add_derived_values(entries[-1])
    study = StudyFile(
        name=settings["study"],
        budget=settings.get("budget"),
        delta=settings["certificate"]["delta"],
        joint=settings["certificate"]["joint"],
        settings=settings,
        datasets=dict(datasets),
        runs=entries,
        warnings=list(dict.fromkeys(text for run in runs for text in run.warnings)),
        format_version=FORMAT_VERSION,
    )
    return Results(folder, study)


def _deciding_bound(run: RunEntry) -> float:
    """Return the bound by which a run competes. Its δ has already paid for the choice."""
    errors, losses = (CLASSIFIER_ERROR, "holdout.zero_one"), ("certified.loss", "drawn.loss")
    for name in errors if run.competes_by_error else losses:
        if run.complete and name in run.values:
            return run.values[name]
    return math.inf
