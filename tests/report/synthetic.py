"""Study folders with made-up numbers, in the form that the workflow writes."""

import csv
import math
from pathlib import Path

from pacssl.storage import write_record

AWKWARD = '=1+1 <b>Café</b> & 50% $x_^{$ | #[猫]\\ ~ "a"\n*ž*'
SL_RATIO = [(0.1, 1.0), (0.5, 5.0), (1.0, 10.0)]
FORMULAS = {
    "mcdiarmid": 1,
    "catoni": 5,
    "classic": 7,
    "kl": 6,
    "f_divergence": 30,
    "extended_kl": 2,
}


def run(loss="vicreg", beta=1.0, lam=10.0, tau=None, seed=0, tag="", values=None, **changes):
    if loss == "simclr":
        beta = lam = None
    settings = {
        "dataset": "mnist-5k", "loss": loss, "beta": beta, "lambda": lam, "tau": tau, "crop": True,
        "seed": seed, "variant": "simplified" if tau else None, "encoder": "small", "head": "mlp",
        "dim": 64, "batch_size": 100, "prior_epochs": 8, "posterior_epochs": 2, "passes": 10,
        "in_tables": True, "selected": True, "alpha": None, "status": "complete",
        "collapsed": False, "seconds": 20.0, **changes,
    }  # fmt: skip
    weights = f"t{tau}" if tau else f"b{beta}-l{lam}"
    cell = f"{settings['dataset']}-{loss}-{weights}{'' if settings['crop'] else '-nocrop'}{tag}"
    settings |= {"cell": cell, "name": f"{cell}-s{seed}"}
    return settings | {"values": numbers(settings) | (values or {})}


def numbers(s):
    noise = 0.004 * s["seed"]
    top1 = 0.9 - 0.02 * math.log(s["alpha"] or 1) ** 2 - 0.02 * (s["beta"] or 0) ** 0.5 + 3 * noise
    found = {"top1.projection": top1 - 0.08, "top1.backbone": top1}
    simclr = s["loss"] == "simclr"
    for features in ("projection", "backbone"):
        for loss in ["cross_entropy"] + ["supje"] * (not simclr):
            for fit in ("adam_unit", "adam"):
                found[f"probe.{features}.{loss}.{fit}.top1"] = found[f"top1.{features}"]
                found[f"probe.{features}.{loss}.{fit}.loss"] = 1.2 + noise
    if not s["in_tables"]:
        return found
    scale = s["lambda"] / 10 if s["loss"] == "vicreg" else 0.5
    test = (254 if s["loss"] == "bt" else 4 if simclr else 0.8 * scale) + noise
    found |= {
        "n": 1000, "kl": 0.3 + noise, "test_loss": test, "untrained_test_loss": test + 5 * scale,
        "test_zero_one": 0.06, "test_top1_error": 0.07 + noise, "test_top1_error_projection": 0.15,
        "certified.loss": test + 0.20001 * scale, "holdout.loss": test + 0.15 * scale,
        "certified.mcdiarmid": test + 1.4 * scale, "certified.zero_one": 0.11,
        "holdout.zero_one": 0.09, "certified.top1_error": 0.12341 + noise,
        "holdout.top1_error": 0.1, "certified.top1_error_projection": 0.21,
        "holdout.top1_error_projection": 0.19, "published.transfer": 2.5 * scale,
        "published.transfer_from_test": 1.9 * scale, "trivial.cross_entropy": math.log(10),
        "sigma": 0.86 if s["crop"] else 0.95, "sigma_prime": 0.53 if s["crop"] else 0.92,
    }  # fmt: skip
    for name, gap in list(FORMULAS.items())[: 6 if simclr else 3]:
        found[f"published.{name}"] = test + gap * scale
        if simclr:
            found[f"published.zero_one.{name}"] = 0.06 + gap / 10
    if simclr:
        return found | {"published.bao": 4.0, "published.bao_from_test": 3.0}
    return found | {
        "certified.supje": 0.4 * scale, "trivial.supje": scale, "test_supje": 0.3 * scale,
        "certified.squared_loss": 0.93, "trivial.squared_loss": 1.0, "test_squared_loss": 0.41,
    }  # fmt: skip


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
    found = []
    for alpha in (0.1, 0.4, 1, 2.5, 10):
        weights = [("vicreg", beta, 10 * alpha * beta) for beta in (0.1, 0.5, 1.0)]
        weights += [("scl", 1.0, 10 * alpha), ("bt", 0.1 / alpha, 1.0)]
        found += [
            run(*setting, seed=seed, alpha=alpha, in_tables=False, tag="-sweep")
            for setting in weights
            for seed in seeds
        ]
    return found


def write_study(folder: Path, runs, title="MNIST, 5,000 digits", classes="0123456789", **changes):
    dataset = {
        "title": title, "classes": list(classes), "shape": [1, 28, 28], "notes": [],
        "sizes": {"prior": 3000, "certificate": 1000, "test": 1000},
    }  # fmt: skip
    record = {
        "name": "trial", "budget": "Demo-sized: a small encoder and a few epochs.", "delta": 0.04,
        "joint": False, "settings": {"title": title},
        "datasets": {run["dataset"]: dataset for run in runs},
        "runs": [{key: value for key, value in run.items() if key != "values"} for run in runs],
    }  # fmt: skip
    write_record(folder / "study.json", "study", record | changes)
    keys = ["dataset", "loss", "beta", "lambda", "tau", "crop", "seed"]
    results = [["run", *keys, "quantity", "value"]]
    curves = [["run", "stage", "epoch", "loss", "kl"]]
    for run in runs:
        name, values = run["name"], run["values"]
        results += [[name, *map(run.get, keys), *item] for item in values.items()]
        last = values.get("test_loss", 1)
        curves += [[name, "prior", epoch, last + 2 / epoch**2, 9] for epoch in range(1, 9)]
        curves += [[name, "posterior", epoch, last, 0.3] for epoch in (1, 2)]
        for quantity, bound in values.items():
            if quantity.startswith(("certified.", "holdout.")):
                path = folder / "runs" / name / "certificates" / f"{quantity}.json"
                write_record(path, "certificate", certificate(quantity, bound))
    for name, rows in (("results", results), ("curves", curves)):
        with (folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    return folder


def certificate(quantity, bound):
    return {
        "quantity": quantity, "claim": f"The claim about {quantity}.", "bound": bound,
        "predictor": "Weights drawn from the posterior.", "assumptions": ["Images are i.i.d."],
        "n": 1000, "kl": 0.3, "delta": 0.04, "delta_scope": "per claim", "statistics": {},
        "ledger": [{"purpose": "terms", "delta": 0.03}, {"purpose": "Monte Carlo", "delta": 0.01}],
    }  # fmt: skip
