"""Names and notes that tables, figures, page and terminal share."""

from collections.abc import Hashable, Iterable

from pacssl.data.source import some
from pacssl.evaluation.quantities import Family, curve_labels, quantity
from pacssl.report import axes, precision
from pacssl.report.plain_text import one_line
from pacssl.report.results import CEILING, Cell, Results
from pacssl.report.rounding import COLLAPSED, confidence, is_bound
from pacssl.report.study_file import DatasetEntry, RunEntry

HEADLINE = [
    quantity(name)
    for name in ("top1_error", "loss", "zero_one", "probe_squared_loss", "probe_cross_entropy")
]
PREDICTORS: dict[Family, str] = {
    "holdout": "Prior's mean",
    "drawn": "Stored draw",
    "certified": "Posterior's average",
}
FORMULAS = {
    "mcdiarmid": "McDiarmid",
    "extended_kl": "extended kl",
    "catoni": "Catoni",
    "classic": "classic",
    "kl": "kl",
    "f_divergence": "f-divergence",
}
LEGEND = {
    "holdout.": "The {holdout} is one fixed network, made without the certificate split.",
    "drawn.": "The stored draw is one fixed network, drawn once from the posterior.",
    "certified.": "The posterior's average is over random networks, and covers no single one.",
    "test": "Each test value is of the predictor whose bound it stands beside. It is an estimate, "
    "and can lie above a tight bound by chance.",
    CEILING: "A transfer bound is on the best linear map, which is unknown; its test value, marked "
    "≤, is the better of one fitted map and W = 0.",
    "trivial.": "A bound says something only below the trivial value, which W = 0 scores.",
    "probe.": "Unless a row says plain, probes scale their logits to unit length, as we infer that "
    "the papers' do. The theorems are about plain ones, which can rank the losses otherwise.",
    "published.": "Published rows are the papers' formulas as printed, for the posterior's "
    "average. They leave out the Monte Carlo error or plug in estimates, so they are not "
    "certificates.",
}
_SYMBOLS = {"beta": "β", "lambda": "λ", "tau": "τ"}


def predictors(runs: Iterable[RunEntry]) -> dict[Family, str]:
    """A frozen encoder has no prior."""
    frozen = [run.frozen for run in runs]
    if not any(frozen):
        return PREDICTORS
    return PREDICTORS | {"holdout": "Frozen encoder" if all(frozen) else "Hold-out network"}


def weights(run: RunEntry) -> str:
    given = {"beta": run.beta, "lambda": run.lam, "tau": run.tau} | run.parameters
    return ", ".join(
        f"{_SYMBOLS.get(key, key)} = {value:{'g' if isinstance(value, float) else ''}}"
        for key, value in given.items()
        if value is not None and not (key == "variant" and run.variant)
    )


def headings(results: Results, cells: list[Cell], crop: bool = False) -> list[tuple[str, ...]]:
    """A heading for each cell, in as many levels as it takes to tell them apart."""
    return _headings(results, cells, [results.candidates(cell) for cell in cells], crop)


def run_labels(results: Results, runs: list[RunEntry]) -> list[str]:
    """On one line each. Seeds, and the candidates of a search, are told apart too."""
    found = _headings(results, [Cell((run,)) for run in runs], [[run] for run in runs], False)
    return list(map(_joined, found))


def _headings(
    results: Results, cells: list[Cell], candidates: list[list[RunEntry]], crop: bool
) -> list[tuple[str, ...]]:
    runs = [cell.settings for cell in cells]
    names = [f"{run.title} (original)" if run.variant == "original" else run.title for run in runs]
    levels = [names, [" or ".join(dict.fromkeys(map(weights, cell.runs))) for cell in cells]]
    if crop or not all(run.crop for run in runs):
        levels.append([("crop" if crop else "") if run.crop else "no crop" for run in runs])
    entered: list[Hashable] = [run.dataset for run in runs]
    origins = []
    if any(run.pretrained for run in runs):  # each seed selects its own among the candidates
        origins = [[" or ".join(dict.fromkeys(r.origin for r in c.runs)) for c in cells]]
        entered = [frozenset((r.dataset, r.origin) for r in own) for own in candidates]
    recipes = [axes.pooled([run.config for run in own]) for own in candidates]
    levels = origins + levels + axes.levels(list(zip(entered, *levels, strict=True)), recipes)
    if len({run.dataset for run in runs}) > 1:
        titles = {run.dataset: results.title(run.dataset) for run in runs}
        distinct = len(set(titles.values())) == len(titles)
        levels.insert(0, [titles[run.dataset] if distinct else run.dataset for run in runs])
    levels += filter(any, [precision.marks(cells)])
    return list(zip(*levels, strict=True))


def _joined(heading: tuple[str, ...]) -> str:
    return one_line(", ".join(filter(None, heading)))


def labels(results: Results, cells: list[Cell]) -> list[str]:
    """The headings on one line each, with anything that is amiss."""
    return [
        f"{name} ({flags(cell)})" if flags(cell) else name
        for name, cell in zip(map(_joined, headings(results, cells)), cells, strict=True)
    ]


def flags(cell: Cell) -> str:
    found = []
    lacking = len(cell.runs) - len(cell.complete)
    if lacking and cell.complete:
        found.append(f"{lacking} of {len(cell.runs)} seeds missing")
    elif lacking:
        stale = any(run.status == "stale" for run in cell.runs)
        found.append("missing: stale" if stale else "missing")
    if cell.collapsed:
        found.append(f"collapsed {COLLAPSED}")
    return ", ".join(found)


def promise(results: Results) -> str:
    delta = results.study.delta
    chance = f"with probability at least {confidence(delta)} (δ = {delta}"
    if results.study.joint:
        return f"Under their assumptions, one run's bounds hold together {chance}, joint)."
    return f"Under its assumptions, each certified bound holds {chance}, per claim)."


def classes(data: DatasetEntry) -> list[str]:
    """A sentence that names the classes, if there are any."""
    if not data.classes:
        return []
    return [f"The {len(data.classes):,} classes are {some(data.classes, 10)}."]


def budget(results: Results) -> list[str]:
    return [results.study.budget] if results.study.budget else []


def legend(keys: Iterable[str], cells: list[Cell]) -> list[str]:
    """A note for each kind of number among `keys`."""
    keys, fixed = list(keys), predictors(cell.settings for cell in cells)["holdout"].lower()
    notes = [
        note.format(holdout=fixed)
        for start, note in LEGEND.items()
        if any(k.startswith(start) for k in keys)
    ]
    if any(curve_labels(key.partition(".")[2]) for key in keys):
        notes.append("A run's bounds by number of labels share one δ, so they hold together.")
    return [*notes, "Bounds are rounded up."] if any(map(is_bound, keys)) else notes


def caveats(cells: list[Cell]) -> list[str]:
    """What a reader must know about these cells' precision, seeds and faults."""
    notes = precision.notes(cells)
    if any(len(cell.complete) > 1 for cell in cells):
        notes.append(
            "Over several seeds, a certified bound is the largest, since a mean of certificates "
            "is not a certificate; other values are mean ± sd."
        )
    if any(len(cell.complete) < len(cell.runs) for cell in cells):
        notes.append(
            "Missing: the run has not finished, or is stale (made with other settings or code). "
            "None of its numbers are used."
        )
    if any(cell.collapsed for cell in cells):
        notes.append(
            f"{COLLAPSED} An encoder collapsed: it maps all images to nearly one point, "
            "so it is of no use whatever its bounds say."
        )
    return notes
