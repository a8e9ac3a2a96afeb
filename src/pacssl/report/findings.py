"""What a study's numbers say, in sentences.

Each bound has a δ of its own, so the least of several is no certificate, and is never stated.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from pacssl.certificates.evidence import SplitResult
from pacssl.certificates.wording import tested_images
from pacssl.report import phrases
from pacssl.report.phrases import HEADLINE, PREDICTORS
from pacssl.report.plain_text import counted
from pacssl.report.ratio_lines import verdicts
from pacssl.report.results import Cell, Guarantee, Results, finished, guarantees
from pacssl.report.rounding import number, percent, says_nothing
from pacssl.report.study_file import RunEntry

_ERROR = Guarantee("holdout", HEADLINE[0])
_TRIAL = "trial.top1_error"


def threats(results: Results) -> list[str]:
    """Evidence against the certificates, which comes before them."""
    of_data = [
        f"{results.title(name)}: {warning}"
        for name, data in results.study.datasets.items()
        for warning in data.warnings
    ]
    return [*refutations(results, results.study.runs), *of_data, *results.study.warnings]


def unmet(results: Results) -> list[str]:
    """What was asked for and could not be certified."""
    cells, sentences = results.certified_cells(), []
    for label, cell in zip(phrases.labels(results, cells), cells, strict=True):
        own = dict.fromkeys(text for run in cell.complete for text in run.shortfalls)
        sentences += [f"{label}: {text}" if len(cells) > 1 else text for text in own]
    return sentences


def guarantee_failed(results: Results) -> bool:
    """Whether a claim on the user's own data is refuted, or a target on it is unmet."""
    datasets = results.study.datasets
    runs = [run for run in finished(results.certified_cells()) if datasets[run.dataset].own]
    return bool(refutations(results, runs)) or any(run.shortfalls for run in runs)


def refutations(results: Results, runs: list[RunEntry]) -> list[str]:
    """For each data set, the number of refuted bounds, and the worst case of a top-1 error."""

    def rank(entry: tuple[RunEntry, Guarantee, SplitResult]) -> tuple[bool, float]:
        run, found, test = entry
        return found.quantity == _ERROR.quantity, test.value - run.values[found.bound]

    sentences = []
    for dataset, own in _by_dataset(runs).items():
        if refuted := [(run, *entry) for run in own for entry in results.refuted(run)]:
            run, found, test = max(refuted, key=rank)
            count = len({(entry[0].name, entry[1].bound) for entry in refuted})
            shown, bound = f"an error of {percent(test.value)}", run.values[found.bound]
            above = percent(bound, up=True) if test.name is None else f"the bound of “{test.name}”"
            if found.quantity != _ERROR.quantity:
                shown = f"{percent(test.value)} for “{found.quantity.label}”"
            sentences.append(
                f"The {tested_images(test)} of {results.title(dataset)} refute "
                f"{counted(count, 'bound')} for their source: they show {shown}, three standard "
                f"errors or more above {above}."
            )
    return sentences


def _excesses(
    results: Results, runs: list[RunEntry]
) -> Iterator[tuple[float, RunEntry, Guarantee]]:
    """The test errors above their bounds, in standard errors. A loss has no known one."""
    for run in runs:
        data = results.study.datasets[run.dataset]
        units = (data.units or data.sizes or {}).get("test", 0)
        for found in guarantees([run], [_ERROR.quantity]):
            bound, test = run.values[found.bound], run.values.get(found.test, 0)
            if 0 < bound < test:
                yield (test - bound) * math.sqrt(units / (bound * (1 - bound))), run, found


def findings(results: Results) -> list[str]:
    cells, sweep = results.certified_cells(), verdicts(results)
    if not finished(cells):
        return [
            "No run has a certificate yet." if cells else "This study certifies no run.",
            *sweep,
        ]
    sound = [run for run in finished(cells) if not run.collapsed]
    sentences = [text for runs in _by_dataset(sound).values() for text in _lead(results, runs)]
    for label, cell in zip(phrases.labels(results, cells), cells, strict=True):
        own = [text for run in cell.complete[:1] for text in choice(results, run)]
        sentences += [f"{label}: {text}" if len(cells) > 1 else text for text in own]
    return [*sentences, *_posterior(sound), *_published(sound), *sweep, *_cautions(results, cells)]


def _lead(results: Results, runs: list[RunEntry]) -> list[str]:
    """The claim that most users came for. The weakest of several holds for each."""
    if not (found := guarantees(runs, HEADLINE)):
        return []
    first, where = found[0], f"On {results.title(runs[0].dataset)}"
    runs = [run for run in runs if first.bound in run.values]
    worst = max(runs, key=lambda run: run.values[first.bound])
    text = percent if first.quantity.percent else number
    claim = (
        f"has a {first.quantity.label.lower()} of at most {text(worst.values[first.bound], True)}"
    )
    if first == _ERROR:
        claim = f"gets at most {text(worst.values[first.bound], True)} of new images wrong"
    if first.quantity.percent and says_nothing(worst.values[first.bound]):
        claim = f"has no guarantee on its {first.quantity.label.lower()}"
    subject = f"the {phrases.predictors(runs)[first.family].lower()}"
    test = f"test split: {text(worst.values[first.test])}" if first.test in worst.values else ""
    if len(runs) > 1:
        subject, test = f"{subject} of each of {len(runs)} runs", test and f"the weakest's {test}"
    sentence = f"{where}, {subject} {claim}{test and f' ({test})'}."
    gaps = [r.values[first.bound] - r.values[first.test] for r in runs if first.test in r.values]
    if len(gaps) > 2 and first == _ERROR:
        sentence += f" The median bound lies {100 * median(gaps):.2f} points above its test error."
    return [sentence]


def _posterior(runs: list[RunEntry]) -> list[str]:
    """Whether the posterior, drawn or averaged, beat the hold-out bounds of its own prior."""
    tighter = defaultdict(list)
    for run in runs:
        for found in guarantees([run], HEADLINE):
            held = run.values.get(f"holdout.{found.quantity.name}")
            if found.family != "holdout" and held is not None:
                tighter[found.family].append(run.values[found.bound] < held - 1e-9)
    if not tighter:
        return []
    divergence = max(run.values.get("kl", 0) for run in runs)
    if not divergence:
        return ["The posterior equals the prior, so it bought nothing."]
    counts = (f"{sum(v)} of {len(v)} for the {PREDICTORS[k].lower()}" for k, v in tighter.items())
    return [
        f"The posterior moved by a KL of up to {divergence:.2g} nats. Headline bounds that are "
        f"tighter than those of the prior's mean: {', and '.join(counts)}."
    ]


def _published(runs: list[RunEntry]) -> list[str]:
    keys = [f"published.{name}" for name in phrases.FORMULAS]
    wins = [
        all(run.values["certified.loss"] <= run.values[key] for key in keys if key in run.values)
        for run in runs
        if {"certified.loss", "published.mcdiarmid"} <= set(run.values)
    ]
    sentence = (
        "On the posterior's average loss, our certificate is as tight as every published formula "
        f"in {sum(wins)} of {counted(len(wins), 'run')}. Those leave out the Monte Carlo error."
    )
    return [sentence] if wins else []


def _cautions(results: Results, cells: list[Cell]) -> list[str]:
    """On test errors a little above their bounds, and on bounds that say nothing."""
    runs, sentences = finished(cells), []
    if (excesses := [z for z, _, _ in _excesses(results, runs)]) and not refutations(results, runs):
        sentences.append(
            f"The test error lies above {counted(len(excesses), 'top-1 bound')}, by up to "
            f"{math.ceil(10 * max(excesses)) / 10} standard errors, which chance can explain."
        )
    shown = [(run.values, found) for run in runs for found in guarantees([run], HEADLINE)]
    if any(values[g.bound] < values.get(g.test, 0) for values, g in shown if not g.quantity.error):
        sentences.append("A test loss lies above its bound. Few test images can explain that.")
    for values, found in shown:
        useless = (
            1 if found.quantity.percent else values.get(found.quantity.trivial or "", math.inf)
        )
        if values[found.bound] >= useless:
            return [*sentences, "A bound of 100%, or at or above its trivial value, says nothing."]
    return sentences


def choice(results: Results, run: RunEntry) -> list[str]:
    """How a pretrained encoder, or a loss's weights, won against the rivals."""
    rivals = [r for r in results.study.runs if (r.cell, r.seed) == (run.cell, run.seed)]
    if len(rivals) < 2 or not (run.pretrained or run.frozen or run.by_error):
        return []
    if all(_TRIAL in r.values and (r is run or not r.certifies) for r in rivals):
        rivals.sort(key=lambda r: r.values[_TRIAL])
        errors = "; ".join(f"{r.encoder} {percent(r.values[_TRIAL])}" for r in rivals)
        return [
            f"{run.encoder} won by its error on the trial, which costs no confidence: {errors}."
        ]
    names = [phrases.weights(r) if run.by_error else r.origin for r in rivals]
    return [
        f"Of {len(rivals)} candidates ({'; '.join(names)}), {names[rivals.index(run)]} has the "
        "best certified error. The bounds pay for that choice."
    ]


def scope(results: Results, cells: list[Cell]) -> list[str]:
    """The confidence, and for each data set what one draw is and how many certify."""
    sentences = []
    for dataset, runs in _by_dataset(finished(cells)).items():
        data = results.study.datasets[dataset]
        units = runs[0].values.get("n") or (data.units or {}).get("certificate", 0)
        sentences.append(
            f"On {results.title(dataset)}, the bounds rest on n = "
            f"{counted(units, data.population.noun)}. One draw is {data.population.one}, and they "
            "are for a new one from the same source."
        )
        sentences += data.population.conditions()
    return [phrases.promise(results), *sentences] if sentences else []


def table_notes(results: Results, cells: list[Cell], keys: list[str]) -> list[str]:
    """All that must travel with a table of these cells' values under `keys`."""
    certified = any(key.partition(".")[0] in PREDICTORS for key in keys)
    premises = [*(f"Warning: {threat}" for threat in threats(results)), *scope(results, cells)]
    notes = [*phrases.legend(keys, cells), *phrases.caveats(cells)]
    return [*(premises if certified else []), *phrases.budget(results), *notes]


def _by_dataset(runs: list[RunEntry]) -> dict[str, list[RunEntry]]:
    found = defaultdict(list)
    for run in runs:
        if run.complete and run.certifies:
            found[run.dataset].append(run)
    return found
