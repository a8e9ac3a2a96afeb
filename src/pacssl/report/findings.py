"""What a study's numbers say, in sentences: for whom they hold, and what the posterior bought."""

import math
from collections import defaultdict

from pacssl.quantities import Quantity
from pacssl.report import phrases
from pacssl.report.phrases import HEADLINE, PREDICTORS
from pacssl.report.results import Cell, Guarantee, Results, finished, guarantees
from pacssl.report.rounding import number, percent
from pacssl.report.study_file import RunEntry

FEW_UNITS = 1000
_ERROR = Guarantee("holdout", HEADLINE[0])
_OUTLOOK = f"outlook.{_ERROR.quantity.name}"


def threats(results: Results) -> list[str]:
    """Reasons to doubt the certificates' premises."""
    of_data = [
        f"{results.title(name)}: {warning}"
        for name, data in results.study.datasets.items()
        for warning in data.warnings
    ]
    return [*of_data, *results.study.warnings]


def lead(results: Results, cells: list[Cell]) -> list[str]:
    """The one claim that most users came for, if the study is a single run."""
    if [len(cell.runs) for cell in cells] != [1] or cells[0].collapsed:
        return []
    run = cells[0].settings
    if not (found := guarantees([run], HEADLINE)):
        return []
    first, bound = found[0], _shown(run, found[0], found[0].bound)
    claim = f"has a {first.quantity.label.lower()} of at most {bound}"
    if first == _ERROR:
        population = results.study.datasets[run.dataset].population
        claim = f"and its stored probe get at most {bound} of new {population.noun}s wrong"
        if population.unit == "group":
            claim = f"and its stored probe get at most {bound} of a new group's images wrong, "
            claim += "on average over groups"
    test = f" (test split: {_shown(run, first, first.test)})" if first.test in run.values else ""
    subject = f"{PREDICTORS[first.family].lower()} network"
    return [f"The {f'frozen encoder {run.encoder}' if run.frozen else subject} {claim}{test}."]


def scope(results: Results, cells: list[Cell]) -> list[str]:
    """The confidence, and for each data set what one draw is and how many certify."""
    sentences = []
    for dataset, runs in _by_dataset(cells).items():
        population = results.study.datasets[dataset].population
        draw = f"a new {population.noun}"
        if population.unit == "group":
            draw += f" by {population.grouped_by}, and one of its images at random"
        sentences.append(
            f"On {results.title(dataset)}, the bounds rest on n = {runs[0].values['n']:,.0f} "
            f"{population.noun}s. They are for {draw}, from the same source."
        )
    return [phrases.promise(results), *sentences] if sentences else []


def table_notes(results: Results, cells: list[Cell], keys: list[str]) -> list[str]:
    """All that must travel with a table of these cells' values under `keys`."""
    certified = any(key.partition(".")[0] in PREDICTORS for key in keys)
    premises = [*(f"Warning: {threat}" for threat in threats(results)), *scope(results, cells)]
    notes = [*phrases.legend(keys, cells), *phrases.caveats(cells)]
    return [*phrases.budget(results), *(premises if certified else []), *notes]


def shortfalls(results: Results, cells: list[Cell]) -> list[str]:
    return [
        f"{label}: " * (len(cells) > 1) + sentence
        for label, cell in zip(phrases.labels(results, cells), cells, strict=True)
        for sentence in dict.fromkeys(text for run in cell.complete for text in run.shortfalls)
    ]


def choices(results: Results, cells: list[Cell]) -> list[str]:
    """Which pretrained encoders lost to the one that is shown."""
    sentences = []
    for run in (cell.complete[0] for cell in cells if cell.complete and cell.settings.pretrained):
        rivals = [r for r in results.study.runs if (r.cell, r.seed) == (run.cell, run.seed)]
        if len(rivals) > 1 and (found := guarantees([run], [_ERROR.quantity, HEADLINE[2]])):
            by = found[0]
            listed = (
                f"{r.origin}: {_shown(r, by, by.bound) if r.complete else r.status}"
                for r in sorted(rivals, key=lambda r: r.values.get(by.bound, math.inf))
            )
            sentences.append(
                f"The best of {len(rivals)} candidates is shown, and they share δ. "
                f"{by.quantity.label}, at most: {'; '.join(listed)}."
            )
    return sentences


def verdict(cells: list[Cell]) -> list[str]:
    """Whether the posterior, drawn or averaged, beat the hold-out bound of its own prior."""
    runs = [run for run in finished(cells) if not run.collapsed]
    contests, wins = 0, []
    for run in runs:
        for held in guarantees([run], HEADLINE):
            rivals = guarantees([run], [held.quantity])[1:]
            if held.family == "holdout" and rivals:
                best = min(rivals, key=lambda rival: run.values[rival.bound])
                contests += 1
                if float(_printed(run, best)) < float(_printed(run, held)):
                    wins.append((run, best, held))
    if not contests:
        return []
    divergence = max(run.values.get("kl", 0) for run in runs)
    if all(run.values.get("kl") == 0 for run in runs):
        return ["The posterior equals the prior, so it bought nothing. Use the prior's mean."]
    moved = f"KL {'at most ' * (len(runs) > 1)}{divergence:.2g} nats"
    if not wins:
        return [
            f"The posterior ({moved}) tightened no headline bound, and is not expected to once "
            "the prior has converged. Use the prior's mean."
        ]
    run, best, held = wins[0]
    names = dict.fromkeys(won.quantity.label.lower() for _, won, _ in wins)
    rest = " On the rest, the prior's mean is as good or better." * (len(wins) < contests)
    return [
        f"The posterior ({moved}) tightened {len(wins)} of {contests} headline bounds "
        f"({'; '.join(names)}){', for one' * (len(wins) > 1)} from {_shown(run, held, held.bound)} "
        f"to {_shown(run, best, best.bound)} for the {PREDICTORS[best.family].lower()}.{rest}"
    ]


def outlook(results: Results, cells: list[Cell]) -> list[str]:
    """What more units would buy, where they are few or are groups."""
    sentences = []
    for dataset, runs in _by_dataset(cells).items():
        population = results.study.datasets[dataset].population
        runs = [run for run in runs if _OUTLOOK in run.values]
        if runs and (population.unit == "group" or runs[0].values["n"] <= FEW_UNITS):
            run = min(runs, key=lambda run: run.values[_ERROR.bound])
            sentences.append(
                f"Four times as many certificate {population.noun}s ({4 * run.values['n']:,.0f}) "
                f"would take the {'best ' * (len(runs) > 1)}top-1 bound from "
                f"{_shown(run, _ERROR, _ERROR.bound)} to about {run.values[_OUTLOOK]:.1%}, if they "
                "are like these. That is an extrapolation, not a certificate."
            )
    return sentences


def cautions(results: Results, cells: list[Cell], among: list[Quantity] = HEADLINE) -> list[str]:
    """On test values above their bounds, and on bounds that say nothing."""
    shown = [(run, found) for run in finished(cells) for found in guarantees([run], among)]
    excesses = [
        _standard_errors(results, run, found)
        for run, found in shown
        if run.values.get(found.test, -math.inf) > run.values[found.bound]
    ]
    sentences = []
    if excesses and max(excesses) < 3:
        sentences.append(
            "Where a test error lies above its bound, it is by at most "
            f"{math.ceil(10 * max(excesses)) / 10} of the test split's standard errors, which "
            "chance can explain."
        )
    elif excesses:
        sentences.append(
            "A test value lies above its bound. Unless the test split is small, suspect that the "
            "splits differ in source, or that their units are not independent."
        )
    if any(run.values[found.bound] >= _useless(run, found.quantity) for run, found in shown):
        sentences.append("A bound of 100%, or at or above its trivial value, says nothing.")
    return sentences


def _standard_errors(results: Results, run: RunEntry, found: Guarantee) -> float:
    """How far a test error lies above its bound. A loss has no known standard error."""
    data, bound = results.study.datasets[run.dataset], run.values[found.bound]
    units = (data.units or data.sizes or {}).get("test", 0)
    if not (found.quantity.error and units and 0 < bound < 1):
        return math.inf
    return (run.values[found.test] - bound) / math.sqrt(bound * (1 - bound) / units)


def _useless(run: RunEntry, quantity: Quantity) -> float:
    return 1.0 if quantity.percent else run.values.get(quantity.trivial or "", math.inf)


def _by_dataset(cells: list[Cell]) -> dict[str, list[RunEntry]]:
    found = defaultdict(list)
    for run in finished(cells):
        if run.certifies:
            found[run.dataset].append(run)
    return found


def _printed(run: RunEntry, guarantee: Guarantee) -> str:
    return number(run.values[guarantee.bound], up=True)


def _shown(run: RunEntry, guarantee: Guarantee, key: str) -> str:
    text = percent if guarantee.quantity.percent else number
    return text(run.values[key], key == guarantee.bound)
