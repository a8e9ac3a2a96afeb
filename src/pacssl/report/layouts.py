"""Which runs each table shows. Planning reads this too, so it needs their settings alone."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from pacssl.report import rows
from pacssl.report.rows import Blocks
from pacssl.report.study_file import RunEntry

AUTHORS = {"a": "Wasserer et al.", "b": "van Elst and Ghoshdastidar"}
_BENCHMARKS = {"cifar10": "cifar10", "mnist": "mnist", "mnist-5k": "mnist"}

Runs = list[RunEntry]


def benchmark_of(run: RunEntry) -> str | None:
    """A comma sets off the cut of a data set that has several."""
    return _BENCHMARKS.get(run.dataset.partition(",")[0])


def paper_of(run: RunEntry) -> str:
    return "b" if run.loss == "simclr" else "a"


def _objective(run: RunEntry) -> tuple:
    return run.dataset, run.loss, run.beta, run.lam, run.tau, run.variant, repr(run.parameters)


def _random(run: RunEntry) -> bool:
    return run.config.get("prior.kind") == "random"


def _truncated(run: RunEntry) -> bool:
    return run.config.get("encoder.head") == "truncate"


def _paired(
    changed: Callable[[RunEntry], bool], same: Callable[[RunEntry], bool], runs: Runs
) -> Runs:
    """SimCLR's settings that ran both with and without one change."""
    keyed = [((_objective(r), r.crop, same(r)), r) for r in runs if paper_of(r) == "b"]
    had = {(key, changed(run)) for key, run in keyed}
    return [run for key, run in keyed if (key, not changed(run)) in had]


_priors, _heads = partial(_paired, _random, _truncated), partial(_paired, _truncated, _random)


def _ordinary(runs: Runs) -> Runs:
    """Without the runs that are there only to be set against another."""
    aside = [*filter(_random, _priors(runs)), *filter(_truncated, _heads(runs))]
    names = {run.name for run in aside}
    return [run for run in runs if run.name not in names]


def _of(paper: str, mnist: bool | None, runs: Runs) -> Runs:
    """MNIST has the tables of the papers' appendices, and all other data those of CIFAR-10."""
    own = (run for run in _ordinary(runs) if paper_of(run) == paper)
    return [run for run in own if mnist in (None, benchmark_of(run) == "mnist")]


def _cropped(mnist: bool | None, runs: Runs) -> Runs:
    return [run for run in _of("a", mnist, runs) if run.crop]


def _cropping(mnist: bool, runs: Runs) -> Runs:
    """VICReg at the SL-ratio of ten classes, and any other setting that also ran uncropped."""
    own = _of("a", mnist, runs)
    uncropped = {_objective(run) for run in own if not run.crop}
    return [
        run
        for run in own
        if _objective(run) in uncropped
        or (run.loss == "vicreg" and math.isclose(run.lam or 0, 10 * (run.beta or 0)))
    ]


@dataclass(frozen=True)
class TableLayout:
    subject: str
    blocks: Blocks
    picks: Callable[[Runs], Runs]
    groups: tuple[str, ...] = ("",)
    """Of columns: each has all the settings."""
    varies: str = ""
    """The setting that it is about."""
    note: str = ""


_BOUNDS, _CROPPING = "Pretext and transfer bounds", "With and without cropping"
_DOWNSTREAM = "Downstream classification"
_B_OTHER, _B_MNIST = partial(_of, "b", False), partial(_of, "b", True)
LAYOUTS = {
    "a2": TableLayout(_BOUNDS, rows.A_BOUNDS, partial(_cropped, False)),
    "a3": TableLayout(_CROPPING, rows.A_CROPPING, partial(_cropping, False)),
    "a4": TableLayout(_BOUNDS, rows.A_BOUNDS, partial(_cropped, True)),
    "a5": TableLayout(_CROPPING, rows.A_CROPPING, partial(_cropping, True)),
    "a6": TableLayout("SupJE and cross-entropy probes", rows.A_PROBES, partial(_cropped, None)),
    "b2": TableLayout("Pretext bounds", rows.B_BOTH, _B_OTHER, ("SimCLR loss", "0-1 risk")),
    "b3": TableLayout(_DOWNSTREAM, rows.B_DOWNSTREAM, _B_OTHER),
    "b4": TableLayout("SimCLR loss", rows.B_LOSS, _B_MNIST),
    "b5": TableLayout("Contrastive 0-1 risk", rows.B_RISK, _B_MNIST),
    "b6": TableLayout(_DOWNSTREAM, rows.B_DOWNSTREAM, _B_MNIST),
    "priors": TableLayout(
        f"Informed against random prior ({AUTHORS['b']})",
        rows.B_PRIORS,
        _priors,
        varies="prior.kind",
        note="A random prior learns nothing, so its mean is the untrained network. The paper "
        "reports worse convergence and certificates for it, and prints no numbers.",
    ),
    "heads": TableLayout(
        f"Learnt against truncating head ({AUTHORS['b']}, Remark 4)",
        rows.B_HEADS,
        _heads,
        varies="encoder.head",
        note="The truncating head keeps the first features and learns nothing. By Remark 4, "
        "Theorem 5 then also covers the best linear map on the embedding together with the other "
        "features. The paper prints no numbers for it.",
    ),
    "further": TableLayout("What the papers do not print", rows.FURTHER, _ordinary),
}
TABLES = (*LAYOUTS, "headline", "certificates", "comparison", "glossary")
FIGURES = ("bounds", "labels", "sigma", "training", "kl")
OUTPUTS = ("a1", *TABLES, *FIGURES)


def shown_in(name: str, runs: Iterable[RunEntry]) -> Runs:
    """With every seed, and the candidates that may lose a search."""
    listed = [run for run in runs if run.in_tables]
    trained = [run for run in listed if not run.frozen]
    if name == "comparison":
        return [run for run in _ordinary(trained) if benchmark_of(run)]
    if name == "kl":
        return [run for run in _ordinary(trained) if run.crop]
    return LAYOUTS[name].picks(trained) if name in LAYOUTS else listed


def needs(name: str, runs: Runs) -> dict[str, set[str]]:
    """By run, the last stages that a table or figure reads, in a study that has yet to run."""
    if name == "a1":
        return {run.name: {"probe"} for run in runs if run.alpha is not None}
    shown = shown_in(name, runs)
    blocks = LAYOUTS[name].blocks.values() if name in LAYOUTS else []
    probed = [key.startswith("probe.") for lines in blocks for _, key, *_ in lines]
    stages = {"probe"} if any(probed) or name in ("comparison", "glossary") else set()
    candidates = Counter((run.cell, run.seed) for run in shown)
    # A table of probes alone still needs the certificates that decide a search.
    return {
        run.name: stages
        if probed and all(probed) and candidates[run.cell, run.seed] == 1
        else stages | {"certificate"}
        for run in shown
    }
