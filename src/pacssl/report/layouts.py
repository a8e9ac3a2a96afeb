"""The rows of the papers' tables, and the runs that each table and figure shows.

Planning reads this module too, so it decides by the runs' settings and never by their numbers.
Paper A is Wasserer et al. (VICReg, SCL and Barlow Twins), and paper B is van Elst and
Ghoshdastidar (SimCLR). An output such as `a2` is Table 2 of paper A, and `a1` is its Figure 1.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from pacssl.evaluation.quantities import quantity
from pacssl.report.metrics import KL_PER_UNIT, PREDICTORS, Kind, certificate_metric, parse_metric
from pacssl.report.study_file import RunEntry

AUTHORS = {"a": "Wasserer et al.", "b": "van Elst and Ghoshdastidar"}
_BENCHMARKS = {"cifar10": "cifar10", "mnist": "mnist", "mnist-5k": "mnist"}

Runs = list[RunEntry]


class Line:
    """A row of a table: its label, and the metric that it shows in each group of columns."""

    def __init__(self, label: str, *metrics: str, follows: str = "") -> None:
        self.label = label
        self.metrics = metrics
        self.follows = follows
        """The metric of another row, without which this one is left out."""


Sections = dict[str, list[Line]]
"""The rows of a table, by the title of their section."""

OWN_BOUNDS = "Own bounds"
"""The title of the section that gets a row for each of the user's own bounds."""


@dataclass(frozen=True)
class TableLayout:
    """A table with a row for each metric and a column for each setting."""

    subject: str
    sections: Sections
    choose_runs: Callable[[Runs], Runs]
    source: str = ""
    """The place in the papers that has this experiment, unless the table's name gives it."""
    column_groups: tuple[str, ...] = ("",)
    """The titles of its groups of columns. Each group has a column for every setting."""
    compared_setting: str = ""
    """The config key whose values it compares, which is then not listed as a departure."""
    note: str = ""
    percent: bool = False
    show_crop: bool = False


# The rows.

_FEATURES = {"projection": "with head", "backbone": "no head"}
_LOSSES = {"supje": "SupJE loss", "cross_entropy": "Cross-entropy"}


def _probe_lines(features: str, loss: str, fit: str = "adam_unit") -> list[Line]:
    """Return the rows for the loss and the accuracy of one and the same probe."""
    probe = f"probe.{features}.{loss}.{fit}"
    return [Line(_LOSSES[loss], f"{probe}.loss"), Line("Top-1", f"{probe}.top1")]


def _simclr_sections(risks: list[str], extended_kl: str, mcdiarmid: str) -> Sections:
    """Return paper B's bounds on each of the `risks`. The other arguments name its theorems."""
    labels = {
        "kl": "kl bound (iid)",
        "catoni": "Catoni's bound (iid)",
        "classic": "Classic bound (iid)",
        "f_divergence": "Nozawa et al.",
        "extended_kl": f"{extended_kl} (extended kl)",
        "mcdiarmid": f"{mcdiarmid} (McDiarmid)",
    }
    prefixes = ["published" if risk == "loss" else f"published.{risk}" for risk in risks]
    return {
        "Measured": [Line("Test loss", *(f"test_{risk}" for risk in risks))],
        "Published bounds": [
            Line(label, *(f"{prefix}.{formula}" for prefix in prefixes))
            for formula, label in labels.items()
        ],
    } | ({OWN_BOUNDS: []} if "loss" in risks else {})


def _certified_sections(*names: str) -> Sections:
    """Return a section for each quantity, with each predictor's bound above its test value."""
    sections: Sections = {}
    for bounded in map(quantity, names):
        lines = []
        for family, title in PREDICTORS.items():
            bound = certificate_metric(family, bounded)
            lines.append(Line(title, bound.name))
            lines.append(Line("↳ its test value", bound.test_name, follows=bound.name))
        sections[f"Certified: {bounded.label}"] = lines
    return sections


_KL = {"Divergence": [Line("KL/n", KL_PER_UNIT)]}

_A_DOWNSTREAM = {
    "Published transfer bound (Theorem 7)": [
        Line("From Corollary 5", "published.transfer"),
        Line("From the test loss", "published.transfer_from_test"),
    ],
    "Probe, with head": _probe_lines("projection", "supje"),
}
_A_BOUNDS = {
    "Measured": [Line("Pretext test loss", "test_loss")],
    "Published pretext bounds": [
        Line("Classic bound (iid)", "published.classic"),
        Line("Catoni's bound (iid)", "published.catoni"),
        Line("Corollary 5 (McDiarmid)", "published.mcdiarmid"),
    ],
    OWN_BOUNDS: [],
    **_KL,
    **_A_DOWNSTREAM,
}
_A_CROPPING = {
    **_A_DOWNSTREAM,
    "Clustering": [Line("σ", "sigma"), Line("σ′ (refined)", "sigma_prime")],
}
_A_PROBES = {
    f"Top-1 (%), {where}": [
        Line(label, f"probe.{features}.{loss}.adam_unit.top1") for loss, label in _LOSSES.items()
    ]
    for features, where in _FEATURES.items()
}

_B_LOSS = _simclr_sections(["loss"], "Theorem 4", "Theorem 3") | _KL
_B_RISK = _simclr_sections(["zero_one"], "Theorem 7", "Theorem 6")
_B_LOSS_AND_RISK = {
    **_simclr_sections(["loss", "zero_one"], "Theorems 4, 7", "Theorems 3, 6"),
    "Divergence": [Line("KL/n", KL_PER_UNIT, "")],
}
_B_DOWNSTREAM = {
    "Published transfer bounds, from the test loss": [
        Line("Bao et al.", "published.bao_from_test"),
        Line("Theorem 5", "published.transfer_from_test"),
    ],
    **{f"Probe, {where}": _probe_lines(key, "cross_entropy") for key, where in _FEATURES.items()},
}

_FURTHER = {
    "Measured": [
        Line("Pretext test loss, untrained", "untrained_test_loss"),
        Line("σ′, signed", "sigma_prime_signed"),
    ],
    "Published transfer bounds, from the pretext bound": [
        Line("Theorem 7 (A) or 5 (B)", "published.transfer"),
        Line("Remark 15 (A), signed σ′", "published.transfer_signed"),
        Line("Corollary 8 (A), squared loss", "published.squared_loss"),
        Line("Bao et al.", "published.bao"),
    ],
    **{
        f"Probe with plain logits, {where}, fitted by {label}": _probe_lines(features, loss, "adam")
        for features, where in _FEATURES.items()
        for loss, label in _LOSSES.items()
    },
}


# The runs.


def dataset_name(run: RunEntry) -> str:
    """Return the name of a run's data set, without the variant that may follow a comma."""
    return run.dataset.partition(",")[0]


def benchmark_of(run: RunEntry) -> str | None:
    """Return which of the papers' data sets a run uses, `mnist` or `cifar10`, if either."""
    return _BENCHMARKS.get(dataset_name(run))


def paper_of(run: RunEntry) -> str:
    """Return the paper, `a` or `b`, in whose tables a run belongs."""
    return "b" if run.loss == "simclr" else "a"


def _objective(run: RunEntry) -> tuple:
    return run.dataset, run.loss, run.beta, run.lam, run.tau, run.variant, repr(run.parameters)


def _has_random_prior(run: RunEntry) -> bool:
    return run.config.get("prior.kind") == "random"


def _has_truncating_head(run: RunEntry) -> bool:
    return run.config.get("encoder.head") == "truncate"


def _ablation_runs(
    is_changed: Callable[[RunEntry], bool], held_fixed: Callable[[RunEntry], bool], runs: Runs
) -> Runs:
    """Return the SimCLR runs whose setting was run both with and without one change."""

    def setting(run: RunEntry) -> tuple:
        return _objective(run), run.crop, held_fixed(run)

    simclr = [run for run in runs if paper_of(run) == "b"]
    present = {(setting(run), is_changed(run)) for run in simclr}
    return [run for run in simclr if (setting(run), not is_changed(run)) in present]


_prior_ablation = partial(_ablation_runs, _has_random_prior, _has_truncating_head)
_head_ablation = partial(_ablation_runs, _has_truncating_head, _has_random_prior)


def _main_runs(runs: Runs) -> Runs:
    """Leave out the runs that exist only as the changed half of an ablation."""
    ablated = {run.name for run in _prior_ablation(runs) if _has_random_prior(run)}
    ablated |= {run.name for run in _head_ablation(runs) if _has_truncating_head(run)}
    return [run for run in runs if run.name not in ablated]


def _paper_runs(runs: Runs, paper: str, mnist: bool | None = None) -> Runs:
    """Return one paper's runs: on MNIST, on other data or, if `mnist` is None, on both.

    MNIST gets the tables of the papers' appendices, and all other data those of CIFAR-10.
    """
    of_paper = (run for run in _main_runs(runs) if paper_of(run) == paper)
    return [run for run in of_paper if mnist in (None, benchmark_of(run) == "mnist")]


def _cropped_runs(runs: Runs, mnist: bool | None = None) -> Runs:
    return [run for run in _paper_runs(runs, "a", mnist) if run.crop]


def _cropping_ablation(runs: Runs, mnist: bool) -> Runs:
    """Return VICReg at the SL-ratio of ten classes, and any setting that also ran uncropped."""
    of_paper = _paper_runs(runs, "a", mnist)
    uncropped = {_objective(run) for run in of_paper if not run.crop}
    return [
        run
        for run in of_paper
        if _objective(run) in uncropped
        or (run.loss == "vicreg" and math.isclose(run.lam or 0, 10 * (run.beta or 0)))
    ]


# The outputs.

_BOUNDS = "Pretext and transfer bounds"
_CROPPING = "With and without cropping"
_DOWNSTREAM = "Downstream classification"
_simclr_on_mnist = partial(_paper_runs, paper="b", mnist=True)
_simclr_elsewhere = partial(_paper_runs, paper="b", mnist=False)

LAYOUTS = {
    "a2": TableLayout(_BOUNDS, _A_BOUNDS, partial(_cropped_runs, mnist=False)),
    "a3": TableLayout(
        _CROPPING, _A_CROPPING, partial(_cropping_ablation, mnist=False), show_crop=True
    ),
    "a4": TableLayout(_BOUNDS, _A_BOUNDS, partial(_cropped_runs, mnist=True)),
    "a5": TableLayout(
        _CROPPING, _A_CROPPING, partial(_cropping_ablation, mnist=True), show_crop=True
    ),
    "a6": TableLayout("SupJE and cross-entropy probes", _A_PROBES, _cropped_runs, percent=True),
    "b2": TableLayout(
        "Pretext bounds",
        _B_LOSS_AND_RISK,
        _simclr_elsewhere,
        column_groups=("SimCLR loss", "0-1 risk"),
    ),
    "b3": TableLayout(_DOWNSTREAM, _B_DOWNSTREAM, _simclr_elsewhere),
    "b4": TableLayout("SimCLR loss", _B_LOSS, _simclr_on_mnist),
    "b5": TableLayout("Contrastive 0-1 risk", _B_RISK, _simclr_on_mnist),
    "b6": TableLayout(_DOWNSTREAM, _B_DOWNSTREAM, _simclr_on_mnist),
    "priors": TableLayout(
        "Informed against random prior",
        _certified_sections("loss", "zero_one", "top1_error") | _B_LOSS | _B_DOWNSTREAM,
        _prior_ablation,
        source=AUTHORS["b"],
        compared_setting="prior.kind",
        note="A random prior learns nothing, so its mean is the untrained network.",
    ),
    "heads": TableLayout(
        "Learnt against truncating head",
        _certified_sections("loss", "top1_error", "probe_cross_entropy") | _B_DOWNSTREAM,
        _head_ablation,
        source=f"{AUTHORS['b']}, Remark 4",
        compared_setting="encoder.head",
        note="The truncating head keeps the first features and learns nothing. By Remark 4, "
        "Theorem 5 then also covers the best linear map on the embedding together with the other "
        "features.",
    ),
    "further": TableLayout("Further transfer bounds and probes", _FURTHER, _main_runs),
}
TABLES = (*LAYOUTS, "headline", "certificates", "comparison", "glossary")
FIGURES = ("bounds", "labels", "sigma", "training", "kl")
OUTPUTS = ("a1", *TABLES, *FIGURES)


def runs_shown_in(output: str, runs: Iterable[RunEntry]) -> Runs:
    """Return the runs behind a table or figure, with all seeds and all candidates of a search."""
    listed = [run for run in runs if run.in_tables]
    trained = [run for run in listed if run.has_posterior]
    if output == "comparison":
        return [run for run in _main_runs(trained) if benchmark_of(run)]
    if output == "kl":
        return [run for run in _main_runs(trained) if run.crop]
    return LAYOUTS[output].choose_runs(trained) if output in LAYOUTS else listed


def required_stages(output: str, runs: Runs) -> dict[str, set[str]]:
    """Return, by run name, which of a run's last stages an output reads, where it has them."""
    if output == "a1":
        return {run.name: {"probe"} for run in runs if run.alpha is not None}
    sections = LAYOUTS[output].sections if output in LAYOUTS else {}
    kinds = {parse_metric(line.metrics[0]).kind for lines in sections.values() for line in lines}
    reads_probes = Kind.PROBE in kinds or output in ("comparison", "glossary")
    shown = runs_shown_in(output, runs)
    candidates = Counter((run.cell, run.seed) for run in shown)
    required = {}
    for run in shown:
        stages = {"probe"} if reads_probes else set()
        if OWN_BOUNDS in sections or output in ("bounds", "kl", "glossary"):
            stages.add("own_bounds")
        # Even a table of probes alone needs the certificates that decide a search.
        if kinds != {Kind.PROBE} or candidates[run.cell, run.seed] > 1:
            stages.add("certificate")
        required[run.name] = stages
    return required
