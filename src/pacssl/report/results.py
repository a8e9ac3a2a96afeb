"""A study's results, from which every output is made, and their three files.

Each run holds its numbers in `values`, by the name of their metric. results.csv has a row for each
run and metric, curves.csv a row for each epoch, and study.json everything else.
"""

import csv
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from statistics import fmean, stdev
from typing import TypeVar

from pacssl.certificates.certificate import STUDY_FILE, Certificate, verify, verify_study
from pacssl.certificates.reading import split_results
from pacssl.classifier.alarms import SplitResult, compare_error_with_bound
from pacssl.evaluation.quantities import CLASSIFIER_QUANTITIES, Quantity
from pacssl.report.formatting import (
    ABSENT,
    COLLAPSED,
    csv_text,
    escape_formula,
    format_number,
    format_scientific_mean,
)
from pacssl.report.metrics import (
    CLASSIFIER_ERROR,
    KL_PER_UNIT,
    OWN,
    Kind,
    Metric,
    certificate_order,
    parse_metric,
)
from pacssl.report.study_file import (
    DatasetEntry,
    RunEntry,
    StudyFile,
    flatten_settings,
    varying_keys,
)
from pacssl.utils.errors import InputError, unreadable_file_error
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import (
    FORMAT_VERSION,
    Record,
    file_digest,
    read_json,
    read_record,
    write_record,
    write_text,
)

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Return the items in groups of equal key, in the order in which they first appear."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


@dataclass(frozen=True)
class CertificateRow:
    """One certified bound of one run."""

    run: RunEntry
    metric: Metric
    value: float

    @property
    def test_value(self) -> float | None:
        """The same predictor's value on the test split, if that was measured."""
        return self.run.values.get(self.metric.test_name)

    @property
    def trivial_value(self) -> float:
        """The value at and above which the bound says nothing."""
        if self.metric.quantity.percent:
            return 1
        return self.run.values.get(self.metric.quantity.trivial or "", math.inf)


Refutation = tuple[CertificateRow, SplitResult]
"""A bound, and the test that refutes it."""


def certificate_metrics(runs: Iterable[RunEntry], among: Sequence[Quantity] = ()) -> list[Metric]:
    """Return the certificates that any of the runs has, by quantity and then by predictor.

    With `among`, only those on these quantities are returned, in the order of `among`.
    """
    names = {name for run in runs for name in run.values if parse_metric(name).is_certificate}
    metrics = [parse_metric(name) for name in sorted(names, key=certificate_order)]
    if not among:
        return metrics
    return [metric for wanted in among for metric in metrics if metric.quantity_name == wanted.name]


def certificate_rows(
    runs: Iterable[RunEntry], among: Sequence[Quantity] = ()
) -> list[CertificateRow]:
    """Return the certified bounds, run by run in the order of `certificate_metrics`."""
    return [
        CertificateRow(run, metric, run.values[metric.name])
        for run in runs
        for metric in certificate_metrics([run], among)
    ]


def own_bounds(runs: Iterable[RunEntry]) -> dict[str, str]:
    """Return the name of each of the user's own bounds that any of the runs has, by its metric."""
    names = (name for run in runs for name in run.values if name.startswith(OWN))
    return {name: name.removeprefix(OWN) for name in names}


def _add_derived_values(run: RunEntry) -> None:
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
    """The runs of one setting, one for each seed. Only such runs may be averaged."""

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
        elif name == KL_PER_UNIT:
            text = format_scientific_mean(fmean(values), stdev(values))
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
    _refuted: dict[str, list[Refutation]] = field(default_factory=dict, compare=False)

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
        """Return the points of the ratio sweep, including runs that lost a search for a table."""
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

    def refuted_certificates(self, run: RunEntry) -> list[Refutation]:
        """Return each certificate of a run that a test refutes."""
        if run.name not in self._refuted:
            self._refuted[run.name] = [
                (row, test)
                for row in certificate_rows([run])
                for test in self._tests_of(row)
                if test.refutes
            ]
        return self._refuted[run.name]

    def _tests_of(self, row: CertificateRow) -> list[SplitResult]:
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

    def _record_path(self, row: CertificateRow) -> Path:
        return self.folder / "runs" / row.run.name / "certificates" / f"{row.metric.name}.json"

    def _published_record(self, row: CertificateRow) -> Certificate | None:
        return self._published.get(row.run.name, {}).get(row.metric.name)

    @cached_property
    def _published(self) -> dict[str, dict[str, Certificate]]:
        """The verified certificates of a published study, which keeps them all in one file."""
        path = self.folder / STUDY_FILE
        return verify_study(path) if path.is_file() else {}

    def verify_certificate(self, row: CertificateRow) -> Certificate:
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

    The numbers of a run that is not complete are dropped.
    """
    winners: dict[tuple[str, int], str] = {}
    for run in sorted(runs, key=lambda run: (not run.selected, _deciding_bound(run))):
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
        _add_derived_values(entries[-1])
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
    """Return the bound by which a run competes. Its δ is divided among the candidates."""
    errors, losses = (CLASSIFIER_ERROR, "holdout.zero_one"), ("certified.loss", "drawn.loss")
    for name in errors if run.competes_by_error else losses:
        if run.complete and name in run.values:
            return run.values[name]
    return math.inf


# The files.


_LEADING_COLUMNS = ["run", "dataset", "loss", "beta", "lambda", "tau", "crop", "seed"]
_TRAILING_COLUMNS = ["study", "encoder", "alpha", "prior_fraction"]
_CURVE_COLUMNS = ["run", "stage", "epoch", "loss", "kl", "effective_rank", "accuracy"]


def write_results(results: Results, results_csv: Path, curves_csv: Path, study_json: Path) -> None:
    """Write the three files. study.json comes last, since it holds the checksums of the others."""
    write_text(results_csv, csv_text(_result_lines(results)))
    write_text(curves_csv, csv_text(_curve_lines(results.study.runs)))
    files = {"results.csv": file_digest(results_csv), "curves.csv": file_digest(curves_csv)}
    record = results.study.model_dump(mode="json", exclude={"format_version"})
    write_record(study_json, "study", record | {"files": files})


def _result_lines(results: Results) -> list[list[object]]:
    study = results.study
    axes: dict[str, Sequence[object]] = {**axis_columns(study.runs)}
    if any(data.imbalance > 1 for data in study.datasets.values()):
        axes["imbalance"] = [results.data(run).imbalance for run in study.runs]
    if any(data.label_limit for data in study.datasets.values()):
        axes["label_limit"] = [results.data(run).label_limit for run in study.runs]
    lines: list[list[object]] = [
        [*_LEADING_COLUMNS, "quantity", "value", *_TRAILING_COLUMNS, *axes]
    ]
    for index, run in enumerate(study.runs):
        data = results.data(run)
        dataset = data.name or run.dataset
        leading = [run.name, dataset, run.loss, run.beta, run.lam, run.tau, run.crop, run.seed]
        trailing: list[object] = [
            study.name,
            escape_formula(run.encoder),
            run.alpha,
            data.prior_fraction,
            *(column[index] for column in axes.values()),
        ]
        lines += [
            [*leading, name, value, *trailing]
            for name, value in run.values.items()
            if not parse_metric(name).is_derived
        ]
    return lines


def axis_columns(runs: Sequence[RunEntry]) -> dict[str, list[str]]:
    """Return a column, with a value for each run, for each varying setting that has none yet."""
    return {
        key: [escape_formula(run.config.get(key, "")) for run in runs]
        for key in varying_keys([run.config for run in runs])
        if _needs_column(key, runs)
    }


def _needs_column(key: str, runs: Sequence[RunEntry]) -> bool:
    if key in ("seed", "augment.crop", "loss.name"):
        return False
    if not key.startswith("loss."):
        return True
    values = [run.config.get(key) for run in runs]
    if len(set(values) - {None}) < 2:  # it only seems to vary because other losses lack it
        return False
    name = key.removeprefix("loss.")
    if name not in _LEADING_COLUMNS[1:]:
        return True
    # A custom loss can have a parameter `beta`, say, which the column of that name does not show.
    shown = [flatten_settings(run.model_dump(exclude={"recipe"})).get(name) for run in runs]
    return values != shown


def _curve_lines(runs: Sequence[RunEntry]) -> list[Sequence[object]]:
    epochs = [
        {"run": run.name, "stage": stage} | epoch
        for run in runs
        for stage, curve in run.curves.items()
        for epoch in curve
    ]
    columns = list(dict.fromkeys(chain(_CURVE_COLUMNS, *epochs)))
    return [columns, *([epoch.get(column) for column in columns] for epoch in epochs)]


def read_results(folder: Path) -> Results:
    """Read the results in a study's folder. Raise an error if a file is damaged or was edited."""
    path = folder / "study.json"
    record = read_record(path, "study")
    try:
        study = validate_as(StudyFile, record)
    except InputError as error:
        raise unreadable_file_error(path, error) from error
    complete = {run.name: run for run in study.runs if run.complete}
    for name, add_line in (("results.csv", _add_value), ("curves.csv", _add_epoch)):
        path = folder / name
        try:
            if not path.is_file():  # reading a pipe would wait for ever
                raise FileNotFoundError
            if study.format_version > 1 and file_digest(path) != study.files.get(name):
                raise ValueError("its checksum is not the one in study.json")
            with path.open(encoding="utf-8", newline="") as file:
                for line in csv.DictReader(file):
                    if run := complete.get(line.pop("run")):
                        add_line(run, line)
        except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
            raise unreadable_file_error(path, error) from error
    for run in complete.values():
        _add_derived_values(run)
    return Results(folder, study)


def _add_value(run: RunEntry, line: dict[str, str]) -> None:
    run.values[line["quantity"]] = float(line["value"] or "nan")


def _add_epoch(run: RunEntry, line: dict[str, str]) -> None:
    curve = run.curves.setdefault(line.pop("stage"), [])
    curve.append({column: float(text) for column, text in line.items() if text})
