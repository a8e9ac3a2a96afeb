"""Names and notes that tables, figures, page and terminal share."""

import unicodedata
from collections import Counter

from pacssl.report.results import LOSSES, Cell, Results
from pacssl.report.rounding import COLLAPSED, confidence

# Each certified quantity: its name, its value on the test split, and what W = 0 scores.
CERTIFIED = {
    "loss": ("Pretext loss", "test_loss", ""),
    "mcdiarmid": ("Pretext loss, McDiarmid form", "test_loss", ""),
    "zero_one": ("Contrastive 0-1 risk", "test_zero_one", ""),
    "top1_error": ("Top-1 error, no head", "test_top1_error", ""),
    "top1_error_projection": ("Top-1 error, with head", "test_top1_error_projection", ""),
    "supje": ("SupJE loss, best linear probe", "test_supje", "trivial.supje"),
    "squared_loss": (
        "Squared loss, best linear probe",
        "test_squared_loss",
        "trivial.squared_loss",
    ),
}

HOLDOUT = (
    "A hold-out bound covers the prior's mean network, a different predictor; "
    "it shows what the posterior bought. Test values belong to the posterior."
)
TRIVIAL = "A transfer bound says something only below the trivial value, which W = 0 scores."
PUBLISHED = (
    "Published rows are the papers' formulas as printed. They leave out the Monte Carlo error or "
    "plug in estimates, so they are not certificates."
)


def one_line(text: object) -> str:
    """Users' text without line breaks or control codes."""
    kept = (" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in str(text))
    return " ".join("".join(kept).split())


def weights(cell: Cell) -> str:
    s = cell.settings
    symbols = {"beta": "β", "lambda": "λ", "tau": "τ"}
    return ", ".join(f"{sign} = {s[key]:g}" for key, sign in symbols.items() if s[key] is not None)


def loss_name(cell: Cell) -> str:
    original = " (original)" if cell.settings["variant"] == "original" else ""
    return LOSSES[cell.settings["loss"]] + original


def headings(study: Results, cells: list[Cell], crop: bool = False) -> list[tuple[str, ...]]:
    """A heading for each cell, in as many levels as it takes to tell them apart."""
    levels = [[loss_name(cell) for cell in cells], [weights(cell) for cell in cells]]
    if len({cell.settings["dataset"] for cell in cells}) > 1:
        levels.insert(0, [study.title(cell.settings["dataset"]) for cell in cells])
    if crop or not all(cell.settings["crop"] for cell in cells):
        cropped = "crop" if crop else ""
        levels.append([cropped if cell.settings["crop"] else "no crop" for cell in cells])
    keys = list(zip(*levels, strict=True))
    count = Counter(keys)
    if len(count) == len(keys):
        return keys
    return [
        (*key, cell.settings["cell"] if count[key] > 1 else "")
        for key, cell in zip(keys, cells, strict=True)
    ]


def labels(study: Results, cells: list[Cell]) -> list[str]:
    """The headings on one line each, with anything that is amiss."""
    names = (one_line(", ".join(filter(None, parts))) for parts in headings(study, cells))
    return [
        f"{name} ({flags(cell)})" if flags(cell) else name
        for name, cell in zip(names, cells, strict=True)
    ]


def flags(cell: Cell) -> str:
    found = []
    lacking = len(cell.runs) - len(cell.complete)
    if lacking and cell.complete:
        found.append(f"{lacking} of {len(cell.runs)} seeds missing")
    elif lacking:
        stale = any(run.settings["status"] == "stale" for run in cell.runs)
        found.append("missing: stale" if stale else "missing")
    if cell.collapsed:
        found.append(f"collapsed {COLLAPSED}")
    return ", ".join(found)


def promise(study: Results) -> str:
    delta = study.record["delta"]
    chance = f"with probability at least {confidence(delta)} (δ = {delta}"
    if study.record["joint"]:
        return (
            f"Under their assumptions, one run's certified values hold together {chance}, joint)."
        )
    return f"Under its assumptions, each certified value holds {chance}, per claim)."


def budget(study: Results) -> list[str]:
    return [study.record["budget"]] if study.record["budget"] else []


def caveats(cells: list[Cell]) -> list[str]:
    """What a reader must know about these cells' seeds and faults."""
    notes = []
    if any(len(cell.complete) > 1 for cell in cells):
        notes.append(
            "Over several seeds, certified and hold-out values are the largest, since a mean of "
            "certificates is not a certificate; other values are mean ± sd."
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
