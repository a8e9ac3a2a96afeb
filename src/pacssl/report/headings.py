"""The headings by which tables, figures and sentences tell a study's cells apart.

A heading has several levels, such as the loss and then its weights. A further setting gets a level
only where two headings would otherwise be equal.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from pacssl.report.formatting import COLLAPSED, join_parts, one_line
from pacssl.report.metrics import PREDICTORS
from pacssl.report.results import Cell, Results, complete_runs, group_by
from pacssl.report.study_file import FlatSettings, RunEntry, varying_keys

Heading = tuple[str, ...]
"""The levels of a heading, from top to bottom. A level that does not apply is empty."""

UNSET = "unset"
UNRECORDED = "unrecorded setting"
"""Tells apart the runs of a study.json that is too old to hold their recipes."""

_SYMBOLS = {"beta": "β", "lambda": "λ", "tau": "τ"}
# Where several settings change together, these describe the change best.
_PREFERRED_SETTINGS = ("name", "kind", "head", "optimizer", "epochs")


def predictor_titles(runs: Iterable[RunEntry]) -> dict[str, str]:
    """Return the title of each predictor. Only the prior's mean is called that."""
    titles = {_holdout_title(run) for run in runs} or {PREDICTORS["holdout"]}
    return PREDICTORS | {"holdout": titles.pop() if len(titles) == 1 else "Hold-out network"}


def _holdout_title(run: RunEntry) -> str:
    if run.finetuning_won:
        return "Fine-tuned network"
    return "Frozen encoder" if run.frozen else PREDICTORS["holdout"]


def parameter_symbol(key: str) -> str:
    """Return the Greek letter of a loss's parameter, or else its name."""
    return _SYMBOLS.get(key, key)


def describe_weights(run: RunEntry) -> str:
    """Return the parameters of a run's loss, such as "β = 1, λ = 10"."""
    weights = {"beta": run.beta, "lambda": run.lam, "tau": run.tau}  # old entries have only these
    parameters = run.parameters if run.has_own_loss else weights | run.parameters
    return ", ".join(
        f"{parameter_symbol(key)} = {value:{'g' if isinstance(value, float) else ''}}"
        for key, value in parameters.items()
        if value is not None and not (key == "variant" and run.variant)
    )


def describe_setting(config: FlatSettings, key: str) -> str:
    """Return one setting with its value, such as "prior.epochs = 8"."""
    return f"{key} = {config.get(key, UNSET)}"


def describe_problems(cell: Cell) -> str:
    """Say that seeds of a cell are missing or have collapsed. Otherwise the text is empty."""
    problems = []
    missing = len(cell.runs) - len(cell.complete)
    if missing and cell.complete:
        problems.append(f"{missing} of {len(cell.runs)} seeds missing")
    elif missing:
        stale = any(run.status == "stale" for run in cell.runs)
        problems.append("missing: stale" if stale else "missing")
    if cell.collapsed:
        problems.append(f"collapsed {COLLAPSED}")
    return ", ".join(problems)


def precisions_used(cells: Iterable[Cell]) -> list[str]:
    """Return the floating-point types in which the networks of these cells compute."""
    return sorted({run.precision for run in complete_runs(cells) if run.precision})


def cell_headings(results: Results, cells: list[Cell], show_crop: bool = False) -> list[Heading]:
    """Return a heading for each cell. With `show_crop`, cropped cells say so too."""
    return _headings(results, cells, [results.candidates(cell) for cell in cells], show_crop)


def cell_labels(results: Results, cells: list[Cell]) -> list[str]:
    """Return each cell's heading on one line, followed by any problem that it has."""
    labels = []
    for heading, cell in zip(cell_headings(results, cells), cells, strict=True):
        label, problems = one_line(join_parts(heading)), describe_problems(cell)
        labels.append(f"{label} ({problems})" if problems else label)
    return labels


def labelled_cells(results: Results, cells: list[Cell]) -> list[tuple[str, Cell]]:
    """Return each cell together with its label from `cell_labels`."""
    return list(zip(cell_labels(results, cells), cells, strict=True))


def run_labels(results: Results, runs: list[RunEntry]) -> list[str]:
    """Return a label for each run, which also tells apart seeds and the candidates of a search."""
    cells, candidates = [Cell((run,)) for run in runs], [[run] for run in runs]
    return [one_line(join_parts(heading)) for heading in _headings(results, cells, candidates)]


def _headings(
    results: Results, cells: list[Cell], candidates: list[list[RunEntry]], show_crop: bool = False
) -> list[Heading]:
    """Build the headings level by level. Each level is a list with a text for each cell."""
    runs = [cell.settings for cell in cells]
    levels = [
        [f"{run.title} (original)" if run.variant == "original" else run.title for run in runs],
        [_alternatives(map(describe_weights, cell.runs)) for cell in cells],
    ]
    if show_crop or not all(run.crop for run in runs):
        cropped = "crop" if show_crop else ""
        levels.append([cropped if run.crop else "no crop" for run in runs])

    if len({run.objective for run in runs}) > 1:
        levels.append(_objective_titles(runs))

    sources: list[Hashable] = [run.dataset for run in runs]
    origins = []
    if any(run.pretrained or run.finetunes for run in runs):
        # Each seed can select another encoder, so cells are compared by all their candidates.
        origins = [[_alternatives(run.origin for run in cell.runs) for cell in cells]]
        sources = [frozenset((run.dataset, run.origin) for run in group) for group in candidates]
    configs = [_pool_configs([run.config for run in group]) for group in candidates]
    headings_so_far = list(zip(sources, *levels, strict=True))
    levels = origins + levels + _distinguishing_levels(headings_so_far, configs)

    titles = {run.dataset: results.title(run.dataset) for run in runs}
    if len(titles) > 1:
        distinct = len(set(titles.values())) == len(titles)
        levels.insert(0, [titles[run.dataset] if distinct else run.dataset for run in runs])
    if len(precisions_used(cells)) > 1:
        levels.append([" and ".join(precisions_used([cell])) for cell in cells])
    return list(zip(*levels, strict=True))


def _objective_titles(runs: list[RunEntry]) -> list[str]:
    """Name each run's objective. A user's is given without its file, unless names would clash."""
    objectives = [run.objective for run in runs]
    names = [objective.rpartition(":")[2] for objective in objectives]
    distinct = len(set(names)) == len(set(objectives))
    return [f"{name} objective" for name in (names if distinct else objectives)]


def _alternatives(texts: Iterable[str]) -> str:
    return " or ".join(dict.fromkeys(texts))


def _pool_configs(configs: Sequence[FlatSettings]) -> FlatSettings:
    """Return one config in which each key has all the values that it takes in these."""
    keys = dict.fromkeys(key for config in configs for key in config)
    return {key: _alternatives(sorted(c.get(key, UNSET) for c in configs)) for key in keys}


def _distinguishing_levels(
    headings: Sequence[Hashable], configs: Sequence[FlatSettings]
) -> list[list[str]]:
    """Return a further level for each setting that is needed to make equal headings differ."""
    levels: dict[str, list[str]] = defaultdict(lambda: [""] * len(headings))
    for alike in group_by(range(len(headings)), headings.__getitem__).values():
        their_configs = [configs[index] for index in alike]
        for key in distinguishing_keys(their_configs):
            for index in alike:
                levels[key][index] = describe_setting(configs[index], key)
        if any(their_configs.count(config) > 1 for config in their_configs):
            for number, index in enumerate(alike, 1):
                levels[UNRECORDED][index] = f"{UNRECORDED} {number}"
    return list(levels.values())


def distinguishing_keys(configs: Sequence[FlatSettings]) -> list[str]:
    """Return keys that tell the configs apart, without any that only repeats an earlier key."""
    keys: list[str] = []
    distinct = 1
    for key in sorted(varying_keys(configs), key=_preference):
        with_key = len({tuple(map(config.get, [*keys, key])) for config in configs})
        if with_key > distinct:
            keys.append(key)
            distinct = with_key
    return keys


def _preference(key: str) -> tuple[bool, bool, int]:
    """Sort the seed last, after the posterior's settings, which often just follow the prior's."""
    name = key.rpartition(".")[2]
    return key == "seed", key.startswith("posterior."), (*_PREFERRED_SETTINGS, name).index(name)
