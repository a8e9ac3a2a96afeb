"""The warnings and notes that go with a study's numbers, wherever those are shown."""

from collections.abc import Iterable

from pacssl.certificates.wording import describe_images
from pacssl.classifier.alarms import SplitResult
from pacssl.report.formatting import COLLAPSED, format_confidence, format_percent
from pacssl.report.headings import precisions_used, predictor_titles
from pacssl.report.metrics import TOP1_ERROR, Kind, parse_metric
from pacssl.report.results import Cell, ResultRow, Results, complete_runs, group_by
from pacssl.report.study_file import DatasetEntry, RunEntry
from pacssl.utils.text import format_count, format_list

_PREDICTOR_NOTES = {
    "holdout": "The {holdout} is one fixed network, made without the certificate split.",
    "drawn": "The stored draw is one fixed network, drawn once from the posterior.",
    "certified": "The posterior's average is a mean over random networks, and its bounds cover no "
    "single one of them.",
}
KIND_NOTES = {
    Kind.TEST: "Each test value is measured for the same predictor as the bound beside it. It is "
    "an estimate, and can lie above a tight bound by chance.",
    Kind.CEILING: "A transfer bound is on the best linear map, which is unknown. Its test value, "
    "marked ≤, is the lower of the losses of one fitted map and of W = 0.",
    Kind.TRIVIAL: "A bound is informative only below the trivial value, which is the loss of the "
    "map W = 0.",
    Kind.PROBE: "Probes scale their logits to unit length, as we infer that the papers' probes do, "
    "unless a row says that the logits are plain. The theorems are about plain logits, which can "
    "rank the losses differently.",
    Kind.PUBLISHED: "Published rows are the papers' formulas as printed, for the posterior's "
    "average. They leave out the Monte Carlo error or plug in estimates, so they are not "
    "certificates.",
}


def table_notes(results: Results, cells: list[Cell], names: list[str]) -> list[str]:
    """Return all the notes for a table that shows these cells' values of the metrics `names`."""
    notes = [*budget_notes(results), *legend_notes(names, cells), *caveat_notes(cells)]
    if not any(parse_metric(name).is_certificate for name in names):
        return notes
    warnings = [f"Warning: {warning}" for warning in study_warnings(results)]
    return [*warnings, *scope_notes(results, cells), *notes]


def study_warnings(results: Results) -> list[str]:
    """Return the evidence against a study's certificates. It is always shown before them."""
    about_data = [
        f"{results.title(name)}: {warning}"
        for name, data in results.study.datasets.items()
        for warning in data.warnings
    ]
    refutations = describe_refutations(results, results.study.runs)
    return [*refutations, *about_data, *results.study.warnings]


def describe_refutations(results: Results, runs: list[RunEntry]) -> list[str]:
    """Return a sentence for each data set whose tests refute bounds, with the worst case."""
    sentences = []
    for dataset, its_runs in certified_runs_by_dataset(runs).items():
        refuted = [pair for run in its_runs for pair in results.refuted_certificates(run)]
        if not refuted:
            continue
        row, test = max(refuted, key=lambda pair: _severity(*pair))
        count = len({(other.run.name, other.metric.name) for other, _ in refuted})
        if row.metric.quantity == TOP1_ERROR:
            shown = f"an error of {format_percent(test.value)}"
        else:
            shown = f"{format_percent(test.value)} for “{row.metric.quantity.label}”"
        if test.name is None:
            bound = format_percent(row.value, up=True)
        else:
            bound = f"the bound of “{test.name}”"
        sentences.append(
            f"The {describe_images(test)} of {results.title(dataset)} refute "
            f"{format_count(count, 'bound')} for their source: they show {shown}, three standard "
            f"errors or more above {bound}."
        )
    return sentences


def _severity(row: ResultRow, test: SplitResult) -> tuple[bool, float]:
    """Rank a refuted top-1 error above any other claim, and then by its excess over the bound."""
    return row.metric.quantity == TOP1_ERROR, test.value - row.value


def certified_runs_by_dataset(runs: Iterable[RunEntry]) -> dict[str, list[RunEntry]]:
    """Return the runs that have certificates, grouped by their data set."""
    certified = (run for run in runs if run.complete and run.certifies)
    return group_by(certified, lambda run: run.dataset)


def scope_notes(results: Results, cells: list[Cell]) -> list[str]:
    """State the bounds' confidence and, for each data set, their sample and their population."""
    sentences = []
    for dataset, runs in certified_runs_by_dataset(complete_runs(cells)).items():
        data = results.study.datasets[dataset]
        units = runs[0].values.get("n") or (data.units or {}).get("certificate", 0)
        sentences.append(
            f"On {results.title(dataset)}, the bounds rest on n = "
            f"{format_count(units, data.population.noun)}. One unit is "
            f"{data.population.unit_description}, and the bounds are for a new unit from the "
            "same source."
        )
        sentences += data.population.conditions()
    return [_confidence_note(results), *sentences] if sentences else []


def _confidence_note(results: Results) -> str:
    delta = results.study.delta
    probability = f"with probability at least {format_confidence(delta)} (δ = {delta}"
    if results.study.joint:
        return f"Under their assumptions, one run's bounds hold together {probability}, joint)."
    return f"Under its assumptions, each certified bound holds {probability}, per claim)."


def class_notes(data: DatasetEntry) -> list[str]:
    """Return a sentence that names the classes, if there are any."""
    if not data.classes:
        return []
    return [f"The {len(data.classes):,} classes are {format_list(data.classes, 10)}."]


def budget_notes(results: Results) -> list[str]:
    """Return the sentence on the study's reduced budget, if it has one."""
    return [results.study.budget] if results.study.budget else []


def legend_notes(names: Iterable[str], cells: list[Cell]) -> list[str]:
    """Return a note on each predictor and each kind of number among the metrics `names`."""
    metrics = [parse_metric(name) for name in names]
    families, kinds = {metric.family for metric in metrics}, {metric.kind for metric in metrics}
    holdout = predictor_titles(cell.settings for cell in cells)["holdout"].lower()
    notes = [
        note.format(holdout=holdout)
        for family, note in _PREDICTOR_NOTES.items()
        if family in families
    ]
    notes += [note for kind, note in KIND_NOTES.items() if kind in kinds]
    if any(metric.label_count for metric in metrics):
        notes.append("A run's bounds by number of labels share one δ, so they hold together.")
    if any(metric.is_bound for metric in metrics):
        notes.append("Bounds are rounded up.")
    return notes


def caveat_notes(cells: list[Cell]) -> list[str]:
    """Return notes on these cells' precision, their seeds, and any missing or collapsed runs."""
    notes = precision_notes(cells)
    if any(len(cell.complete) > 1 for cell in cells):
        notes.append(
            "Over several seeds, a certified bound is the largest, since a mean of certificates "
            "is not a certificate; other values are mean ± sd."
        )
    if any(len(cell.complete) < len(cell.runs) for cell in cells):
        notes.append(
            "A missing run has not finished, or is stale (made with other settings or code). "
            "None of its numbers are used."
        )
    if any(cell.collapsed for cell in cells):
        notes.append(
            f"{COLLAPSED} An encoder collapsed: it maps all images to nearly one point, "
            "so it is of no use whatever its bounds say."
        )
    return notes


def precision_notes(cells: list[Cell]) -> list[str]:
    """Name the networks' precision, with a warning if it differs without the config asking."""
    precisions = precisions_used(cells)
    if len(precisions) < 2:
        return [f"The networks compute in {name}." for name in precisions]
    mixed = f"{' and '.join(precisions)}, as marked"
    if all(run.config.get("encoder.precision", "auto") != "auto" for run in complete_runs(cells)):
        return [f"As the config asks, the networks compute in {mixed}."]
    return [
        f"Warning: these runs mix {mixed}, so a difference between them may come from rounding. "
        "Each certificate holds for its own network. Set encoder.precision to train them alike."
    ]
