"""The sentences that go with a study's numbers: what they show, and the warnings and notes on them.

Each bound spends a δ of its own. The smallest of several bounds is therefore not a certificate,
and no sentence states it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import median

from pacssl.certificates.wording import describe_images
from pacssl.classifier.alarms import SplitResult
from pacssl.report.formatting import (
    COLLAPSED,
    format_confidence,
    format_number,
    format_percent,
    is_vacuous,
)
from pacssl.report.headings import (
    describe_setting,
    describe_weights,
    distinguishing_keys,
    labelled_cells,
    precisions_used,
    predictor_titles,
)
from pacssl.report.layouts import AUTHORS, paper_of
from pacssl.report.metrics import (
    CLASSIFIER_ERROR,
    FINETUNED_VALIDATION_ERROR,
    FORMULAS,
    HEADLINE,
    PREDICTORS,
    PROBE_VALIDATION_ERROR,
    TOP1_ERROR,
    VALIDATION_ERROR,
    Kind,
    certificate_metric,
    parse_metric,
)
from pacssl.report.ratio_sweep import describe_verdicts
from pacssl.report.results import (
    Cell,
    CertificateRow,
    Results,
    certificate_metrics,
    certificate_rows,
    complete_runs,
    group_by,
)
from pacssl.report.study_file import DatasetEntry, RunEntry, StudyFile
from pacssl.utils.text import format_count, format_list

_PREDICTOR_NOTES = {
    "holdout": "The {holdout} is one fixed network, made without the certificate split.",
    "drawn": "The stored draw is one fixed network, drawn once from the posterior.",
    "certified": "The posterior's average is a mean over random networks, and its bounds cover no "
    "single one of them.",
}
_KIND_NOTES = {
    Kind.TEST: "Each test value is measured for the same predictor as the bound beside it. It is "
    "an estimate, and can lie above a tight bound by chance.",
    Kind.CEILING: "A transfer bound is on the best linear map, which is unknown. Its test value, "
    "marked ≤, is the lower of the losses of one fitted map and of W = 0.",
    Kind.TRIVIAL: "A bound is informative only below the trivial value, which is the loss of the "
    "map W = 0.",
    Kind.PROBE: "Probes scale their logits to unit length, unless these are called plain. The "
    "theorems are about plain logits, which can rank the losses differently.",
    Kind.PUBLISHED: "Published bounds are the formulas of {authors} as printed, for the "
    "posterior's average. They leave out the Monte Carlo error or plug in estimates, so they are "
    "not certificates.",
    Kind.OWN: "Own bounds are this study's own formulas, at the measured loss and KL of the "
    "posterior's average. pacssl has not checked that they hold, so they are not certificates.",
}


def caption_notes(results: Results, cells: list[Cell], names: list[str]) -> list[str]:
    """Return the notes for a table or figure of these cells' values of the metrics `names`."""
    notes = [*legend_notes(names, cells), *caveat_notes(cells), *budget_notes(results)]
    kinds = {parse_metric(name).kind for name in names}
    if Kind.CERTIFICATE in kinds:
        notes = [*scope_notes(results, cells), *notes]
    if kinds & {Kind.CERTIFICATE, Kind.OWN}:  # an own bound that failed on a seed has a warning
        notes = [*(f"Warning: {warning}" for warning in study_warnings(results)), *notes]
    return notes


def entry_notes(names: Iterable[str], cells: list[Cell]) -> list[str]:
    """Say how a table's entries for the metrics `names` are pooled over the seeds and rounded."""
    metrics = [parse_metric(name) for name in names]
    notes = seed_notes(cells, certified=any(metric.is_certificate for metric in metrics))
    return [*notes, "Bounds are rounded up."] if any(m.is_bound for m in metrics) else notes


def seed_notes(cells: list[Cell], certified: bool) -> list[str]:
    """Say how a table pools several seeds. `certified` is whether it has certificates."""
    if not any(len(cell.complete) > 1 for cell in cells):
        return []
    note = f"Values are mean ± sd over {describe_seeds(cells)}"
    if certified:
        note += (
            "; a certified bound is the largest, since a mean of certificates is not a certificate"
        )
    return [f"{note}."]


def describe_datasets(results: Results, cells: list[Cell]) -> str:
    """Return the titles of these cells' data sets."""
    return "; ".join(dict.fromkeys(results.title(cell.settings.dataset) for cell in cells))


def describe_seeds(cells: list[Cell]) -> str:
    """Return how many seeds the finished cells have, such as "3 seeds" or "2 to 3 seeds"."""
    counts = sorted({len(cell.complete) for cell in cells} - {0})
    return (f"{counts[0]} to " if len(counts) > 1 else "") + format_count(counts[-1], "seed")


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
    for dataset, its_runs in _certified_by_dataset(runs).items():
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


def _severity(row: CertificateRow, test: SplitResult) -> tuple[bool, float]:
    """Rank a refuted top-1 error above any other claim, and then by its excess over the bound."""
    return row.metric.quantity == TOP1_ERROR, test.value - row.value


def _certified_by_dataset(runs: Iterable[RunEntry]) -> dict[str, list[RunEntry]]:
    certified = (run for run in runs if run.complete and run.certifies)
    return group_by(certified, lambda run: run.dataset)


def scope_notes(results: Results, cells: list[Cell]) -> list[str]:
    """State the bounds' confidence and, for each data set, their sample and their population."""
    sentences = []
    for dataset, runs in _certified_by_dataset(complete_runs(cells)).items():
        data = results.study.datasets[dataset]
        units = runs[0].values.get("n") or (data.units or {}).get("certificate", 0)
        sentences.append(
            f"On {results.title(dataset)}, the bounds rest on n = "
            f"{format_count(units, data.population.noun)}. One unit is "
            f"{data.population.unit_description}, and the bounds are for a new unit from the "
            "same source."
        )
        sentences += data.population.conditions()
    return [_confidence_note(results.study), *sentences] if sentences else []


def _confidence_note(study: StudyFile) -> str:
    probability = f"with probability at least {format_confidence(study.delta)} (δ = {study.delta}"
    if study.joint:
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
    if not families & set(PREDICTORS):  # no test value then stands beside a certificate
        kinds.discard(Kind.TEST)
    papers = {paper_of(cell.settings) for cell in cells}
    if any(metric.name == "published.kl" for metric in metrics):  # it applies to any loss
        papers.add("b")
    authors = " and of ".join(AUTHORS[paper] for paper in sorted(papers))
    notes += [note.format(authors=authors) for kind, note in _KIND_NOTES.items() if kind in kinds]
    if any(metric.label_count for metric in metrics):
        notes.append("A run's bounds by number of labels share one δ, so they hold together.")
    return notes


def caveat_notes(cells: list[Cell]) -> list[str]:
    """Return notes on these cells' objective, their precision, and missing or collapsed runs."""
    notes, objectives = precision_notes(cells), {cell.settings.objective for cell in cells}
    if len(objectives) == 1 and objectives != {"classic"}:  # several are named in the headings
        notes.insert(0, f"Posteriors minimise the objective {objectives.pop()}.")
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


# What the numbers show.


def guarantee_failed(results: Results) -> bool:
    """Return whether a claim on the user's data is refuted, or a target on it is unmet."""
    runs = [run for run in complete_runs(results.certified_cells()) if results.data(run).is_custom]
    return bool(describe_refutations(results, runs)) or any(run.unmet_targets for run in runs)


def describe_unmet_targets(results: Results) -> list[str]:
    """Return a sentence on each target that was asked for and could not be certified."""
    return _for_each_cell(
        results,
        lambda cell: dict.fromkeys(text for run in cell.complete for text in run.unmet_targets),
    )


def describe_findings(results: Results) -> list[str]:
    """Return the study's findings, beginning with the main claim on each data set."""
    cells, sweep = results.certified_cells(), describe_verdicts(results)
    runs = complete_runs(cells)
    if not runs:
        return [
            "No run has a certificate yet." if cells else "This study certifies no run.",
            *sweep,
        ]
    usable = [run for run in runs if not run.collapsed]
    sentences = []
    for its_runs in _certified_by_dataset(usable).values():
        sentences += _main_claim(results, its_runs)
    sentences += _for_each_cell(
        results, lambda cell: describe_selection(results, cell.complete[0]) if cell.complete else []
    )
    return [
        *sentences,
        *_posterior_against_prior(usable),
        *_ours_against_published(usable),
        *sweep,
        *_cautions(results, runs),
    ]


def _for_each_cell(results: Results, describe: Callable[[Cell], Iterable[str]]) -> list[str]:
    """Return the sentences on each certified cell, which they name if there are several."""
    cells = results.certified_cells()
    return [
        f"{label}: {sentence}" if len(cells) > 1 else sentence
        for label, cell in labelled_cells(results, cells)
        for sentence in describe(cell)
    ]


def _main_claim(results: Results, runs: list[RunEntry]) -> list[str]:
    """State the first headline bound of one data set's runs. The weakest holds for each of them."""
    metrics = certificate_metrics(runs, HEADLINE)
    if not metrics:
        return []
    metric = metrics[0]
    rows = [row for row in certificate_rows(runs, [metric.quantity]) if row.metric == metric]
    weakest = max(rows, key=lambda row: row.value)
    as_text = format_percent if metric.quantity.percent else format_number

    label, bound = metric.quantity.label.lower(), as_text(weakest.value, up=True)
    if metric.quantity.percent and is_vacuous(weakest.value):
        claim = f"has no guarantee on its {label}"
    elif metric.name == CLASSIFIER_ERROR:
        claim = f"gets at most {bound} of new images wrong"
    else:
        claim = f"has a {label} of at most {bound}"

    subject = f"the {predictor_titles(row.run for row in rows)[metric.family].lower()}"
    split = "test split"
    if len(rows) > 1:
        subject += f" of each of {len(rows)} runs"
        split = "test split of the weakest run"
    tested = "" if weakest.test_value is None else f" ({split}: {as_text(weakest.test_value)})"
    sentence = f"On {results.title(runs[0].dataset)}, {subject} {claim}{tested}."

    gaps = [row.value - row.test_value for row in rows if row.test_value is not None]
    if len(gaps) > 2 and metric.name == CLASSIFIER_ERROR:
        sentence += f" The median bound lies {100 * median(gaps):.2f} points above its test error."
    return [sentence]


def _posterior_against_prior(runs: list[RunEntry]) -> list[str]:
    """Say how often the posterior, drawn or averaged, beats the hold-out bound of its prior."""
    tighter = defaultdict(list)
    for row in certificate_rows(runs, HEADLINE):
        holdout = row.run.values.get(certificate_metric("holdout", row.metric.quantity).name)
        if row.metric.family != "holdout" and holdout is not None:
            tighter[row.metric.family].append(row.value < holdout - 1e-9)
    if not tighter:
        return []
    kl = max(run.values.get("kl", 0) for run in runs)
    if not kl:
        return ["The posterior equals the prior, so it improves no bound."]
    counts = ", and ".join(
        f"{sum(wins)} of {len(wins)} cases for the {PREDICTORS[family].lower()}"
        for family, wins in tighter.items()
    )
    return [
        f"The posterior moved by a KL of up to {kl:.2g} nats. Its headline bounds are tighter "
        f"than those of the prior's mean in {counts}."
    ]


def _ours_against_published(runs: list[RunEntry]) -> list[str]:
    """Say how often our bound on the posterior's loss is as tight as all of the papers'."""
    formulas = [f"published.{name}" for name in FORMULAS]
    wins = [
        all(values["certified.loss"] <= values[name] for name in formulas if name in values)
        for values in (run.values for run in runs)
        if "certified.loss" in values and "published.mcdiarmid" in values
    ]
    if not wins:
        return []
    return [
        "On the posterior's average loss, our certificate is as tight as every published formula "
        f"in {sum(wins)} of {format_count(len(wins), 'run')}. Those formulas leave out the "
        "Monte Carlo error."
    ]


def _cautions(results: Results, runs: list[RunEntry]) -> list[str]:
    """Point out test values that lie a little above their bounds, and bounds that say nothing."""
    sentences = []
    excesses = []  # in standard errors of the test split, were the bound the true error
    for row in certificate_rows(runs, [TOP1_ERROR]):
        bound, test, units = row.value, row.test_value or 0, results.test_units(row.run)
        if 0 < bound < test:
            excesses.append((test - bound) * math.sqrt(units / (bound * (1 - bound))))
    if excesses and not describe_refutations(results, runs):
        sentences.append(
            f"The test error lies above {format_count(len(excesses), 'top-1 bound')}, by up to "
            f"{math.ceil(10 * max(excesses)) / 10} standard errors, which chance can explain."
        )
    rows = certificate_rows(runs, HEADLINE)
    losses = [row for row in rows if not row.metric.quantity.error]  # no known standard error
    if any(row.value < (row.test_value or 0) for row in losses):
        sentences.append("A test loss lies above its bound. A small test split can explain that.")
    if any(row.value >= row.trivial_value for row in rows):
        sentences.append("A bound of 100%, or at or above its trivial value, says nothing.")
    return sentences


def describe_selection(results: Results, run: RunEntry) -> list[str]:
    """Say how a run's classifier, encoder or loss weights were chosen, if there was a choice."""
    return [*_describe_search(results, run), *_describe_finetuning(run)]


def _describe_finetuning(run: RunEntry) -> list[str]:
    if not run.finetunes:
        return []
    by_probe, by_network = (
        format_percent(run.values[name])
        for name in (PROBE_VALIDATION_ERROR, FINETUNED_VALIDATION_ERROR)
    )
    probe, network = f"the probe ({by_probe} wrong)", f"the fine-tuned network ({by_network} wrong)"
    winner, loser = (network, probe) if run.finetuning_won else (probe, network)
    return [f"Validation chose {winner} over {loser}, which does not weaken the bounds."]


def _describe_search(results: Results, run: RunEntry) -> list[str]:
    candidates = [r for r in results.study.runs if (r.cell, r.seed) == (run.cell, run.seed)]
    if run.search:
        searched = [r for r in candidates if r.search == run.search]
        keys = distinguishing_keys([r.config for r in searched])
        chosen = ", ".join(describe_setting(run.config, key) for key in keys)
        return [
            f"Of {len(searched)} candidates, “{chosen}” was chosen by short trainings on the prior "
            "split, which does not weaken the bounds."
        ]
    if len(candidates) < 2 or not run.competes_by_error:
        return []
    if all(VALIDATION_ERROR in r.values and (r is run or not r.certifies) for r in candidates):
        candidates.sort(key=lambda r: r.values[VALIDATION_ERROR])
        names = [r.encoder for r in candidates]
        if len(set(names)) < len(names):
            keys = distinguishing_keys([r.config for r in candidates])
            settings = ([describe_setting(r.config, key) for key in keys] for r in candidates)
            names = [f"“{', '.join(each)}”" for each in settings]
        errors = "; ".join(
            f"{name} {format_percent(r.values[VALIDATION_ERROR])}"
            for name, r in zip(names, candidates, strict=True)
        )
        return [
            f"{names[candidates.index(run)]} was chosen for its validation error, which does not "
            f"weaken the bounds: {errors}."
        ]
    names = [describe_weights(r) if run.by_error else r.origin for r in candidates]
    return [
        f"Of {len(candidates)} candidates ({'; '.join(names)}), {names[candidates.index(run)]} has "
        "the best certified error. The bounds are widened to allow for that choice."
    ]
