"""Study folders with made-up numbers, in the form that the workflow writes."""

import csv
import math
from pathlib import Path
from types import SimpleNamespace

from pacssl.evaluation.quantities import QUANTITIES, curve_point
from pacssl.report.results import read_results
from pacssl.report.tabulation import build_all_tables, write_table
from pacssl.utils.storage import file_digest, write_record

AWKWARD = '=1+1 <b>Café</b> & 50% $x_^{$ | #[猫]\\ ~ "a"\n*ž*'
RECIPE = {"batch_size": 100, "encoder": {"dim": 64}}
SL_RATIO = [(0.1, 1.0), (0.5, 5.0), (1.0, 10.0)]
TITLES = {"vicreg": "VICReg", "scl": "SCL", "bt": "BT", "simclr": "SimCLR"}
# For each predictor, how far its test values lie above the prior's, and its bounds above those.
PREDICTORS = {"holdout": (0.0, 0.03), "drawn": (0.02, 0.05), "certified": (0.01, 0.07001)}
FORMULAS = {
    "mcdiarmid": 1,
    "catoni": 5,
    "classic": 7,
    "kl": 6,
    "f_divergence": 30,
    "extended_kl": 2,
}


def run(loss="vicreg", beta=1.0, lam=10.0, tau=None, seed=0, tag="", values=None, **changes):
    if loss not in ("vicreg", "bt", "scl"):
        beta = lam = None
    settings = {
        "dataset": "mnist-5k", "loss": loss, "beta": beta, "lambda": lam, "tau": tau, "crop": True,
        "seed": seed, "variant": "simplified" if tau else None, "encoder": "small", "head": "mlp",
        "dim": 64, "batch_size": 100, "prior_epochs": 8, "posterior_epochs": 2, "passes": 10,
        "in_tables": True, "selected": True, "alpha": None, "status": "complete",
        "collapsed": False, "seconds": 20.0, "loss_title": TITLES.get(loss), "parameters": {},
        **changes,
    }  # fmt: skip
    weights = f"t{tau}" if tau else f"b{beta}-l{lam}"
    cell = f"{settings['dataset']}-{loss}-{weights}{'' if settings['crop'] else '-nocrop'}{tag}"
    settings |= {"cell": cell, "name": f"{cell}-s{seed}"}
    return settings | {"values": numbers(settings) | (values or {})}


def numbers(s):
    noise = 0.004 * s["seed"]
    top1 = 0.9 - 0.02 * math.log(s["alpha"] or 1) ** 2 - 0.02 * (s["beta"] or 0) ** 0.5 + 3 * noise
    values = {"top1.projection": top1 - 0.08, "top1.backbone": top1}
    simclr = s["loss"] == "simclr"
    for features in ("projection", "backbone"):
        for loss in ["cross_entropy"] + ["supje"] * (not simclr):
            for fit in ("adam_unit", "adam"):
                values[f"probe.{features}.{loss}.{fit}.top1"] = values[f"top1.{features}"]
                values[f"probe.{features}.{loss}.{fit}.loss"] = 1.2 + noise
    if not s["in_tables"]:
        return values
    scale = s["lambda"] / 10 if s["loss"] == "vicreg" else 0.5
    test = (254 if s["loss"] == "bt" else 4 if simclr else 0.8 * scale) + noise
    values |= {
        "n": 1000, "kl": 0.3 + noise, "log_ratio": 0.2, "untrained_test_loss": test + 5 * scale,
        "published.transfer": 2.5 * scale, "published.transfer_from_test": 1.9 * scale,
        "trivial.cross_entropy": math.log(10), "trivial.squared_loss": 1.0,
        "sigma": 0.86 if s["crop"] else 0.95, "sigma_prime": 0.53 if s["crop"] else 0.92,
        "outlook.top1_error": 0.083, "empirical_loss": test, "empirical_zero_one": 0.06,
    }  # fmt: skip
    curve = [curve_point(labels) for labels in (10, 30, 100, 300, 1000, 3000)]
    truths = {"loss": test, "mcdiarmid": test, "zero_one": 0.06, "top1_error": 0.06 + noise}
    truths |= {point.name: 0.06 + 0.4 / 2**index for index, point in enumerate(curve)}
    for quantity in [*QUANTITIES.values(), *curve]:
        if "supje" in quantity.name and s["beta"] is None:
            continue
        for family in quantity.families:
            worse, slack = PREDICTORS[family]
            truth = truths.get(quantity.name, 0.4) + worse
            values.setdefault(quantity.test_key(family), truth)
            values[f"{family}.{quantity.name}"] = round(
                truth + slack + 0.4 * bool(quantity.tested_as), 9
            )
    for name, gap in list(FORMULAS.items())[: 6 if simclr else 3]:
        values[f"published.{name}"] = test + gap * scale
        if simclr:
            values[f"published.zero_one.{name}"] = 0.06 + gap / 10
    if simclr:
        return values | {"published.bao": 4.0, "published.bao_from_test": 3.0}
    return values | {"trivial.supje": 1.5}


def without_average(one):
    """As with `measure.passes: 0`."""
    gone = ("certified.", "published.", "test_", "empirical_")
    return one | {"values": {k: v for k, v in one["values"].items() if not k.startswith(gone)}}


def paper_grid(**changes):
    """Every column of both papers' tables."""
    return [
        *(
            run("vicreg", *pair, crop=crop, **changes)
            for pair in SL_RATIO
            for crop in (True, False)
        ),
        *(run(loss, 1.0, 1.0, **changes) for loss in ("vicreg", "bt", "scl")),
        *(run("simclr", tau=tau, **changes) for tau in (0.2, 0.5, 0.7, 1.0)),
    ]


def sweep_grid(seeds=(0, 1)):
    runs = []
    for alpha in (0.1, 0.4, 1, 2.5, 10):
        weights = [("vicreg", beta, 10 * alpha * beta) for beta in (0.1, 0.5, 1.0)]
        weights += [("scl", 1.0, 10 * alpha), ("bt", 0.1 / alpha, 1.0)]
        runs += [
            run(*setting, seed=seed, alpha=alpha, in_tables=False, tag="-sweep")
            for setting in weights
            for seed in seeds
        ]
    return runs


def write_study(
    folder: Path, runs, title="MNIST, 5,000 digits", classes="0123456789", data=(), **changes
):
    dataset = {
        "title": title, "classes": list(classes), "shape": [1, 28, 28], "notes": [],
        "sizes": {"prior": 3000, "certificate": 1000, "test": 1000}, **dict(data),
    }  # fmt: skip
    record = {
        "name": "example", "budget": "Demo-sized: a small encoder and a few epochs.", "delta": 0.04,
        "joint": False, "settings": {"title": title},
        "datasets": {run["dataset"]: dataset for run in runs},
        "runs": [{key: value for key, value in run.items() if key != "values"} for run in runs],
    }  # fmt: skip
    keys = ["dataset", "loss", "beta", "lambda", "tau", "crop", "seed"]
    results = [["run", *keys, "quantity", "value"]]
    curves = [["run", "stage", "epoch", "loss", "kl"]]
    for run in runs:
        name, values = run["name"], run["values"]
        results += [[name, *map(run.get, keys), *item] for item in values.items()]
        last = values.get("test_loss") or 1
        curves += [[name, "prior", epoch, last + 2 / epoch**2, 9] for epoch in range(1, 9)]
        curves += [[name, "posterior", epoch, last, 0.3] for epoch in (1, 2)]
    folder.mkdir(parents=True, exist_ok=True)
    files = {"results.csv": results, "curves.csv": curves}
    for name, rows in files.items():
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    record["files"] = {name: file_digest(folder / name) for name in files}
    write_record(folder / "study.json", "study", record | changes)
    return folder


def made_up_records(results):
    """In place of `verify`, since made-up numbers have no statistics."""
    values = {run.name: run.values for run in results.study.runs}
    return lambda path: SimpleNamespace(
        quantity=path.stem, bound=values[path.parents[1].name][path.stem], claim="A claim.",
        predictor="A network.", assumptions=[], n=1000, kl=0.3, delta=0.04, delta_scope="per claim",
        ledger=[], statistics={"log_ratio": 0.2},
    )  # fmt: skip


def tabulate(folder, runs, width=345, **changes):
    """Write every table of a made-up study, and return their folder."""
    results = read_results(write_study(folder, runs, **changes))
    for name in (table.name for table in build_all_tables(results)):
        paths = [folder / f"tables/{name}.{end}" for end in ("csv", "md", "tex", "caption.tex")]
        write_table(results, name, paths, width)
    return folder / "tables"


def researchers_grid():
    """A user's loss beside VICReg, by two objectives, with two bounds and three seeds."""
    own = {"own._tight_2": 1.23401, "own.Größe$": 2.0}
    mine = {"loss_title": "My_loss & 100%", "parameters": {"gamma": 2.0}}
    return [
        run(seed=seed, tag=objective, recipe=RECIPE | {"posterior": {"objective": objective}},
            values={name: value + seed / 100 for name, value in own.items()}, **loss)
        for loss in ({}, {"loss": "ideas:Mine", **mine})
        for objective in ("classic", "ideas:f_new")
        for seed in range(3)
    ]  # fmt: skip


def drawn(axes):
    """Return the points of each line in a panel, by the line's label."""
    return {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
