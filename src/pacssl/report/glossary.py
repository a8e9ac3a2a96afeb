"""What each `quantity` of results.csv is, and whether it promises anything."""

import re
from collections import defaultdict

from pacssl.evaluation.quantities import quantity
from pacssl.report.phrases import PREDICTORS
from pacssl.report.results import Results, is_derived
from pacssl.report.text_table import Row, Section, TextTable

_SPLITS = {"test": "test", "empirical": "certificate"}
_FITS = {"adam": "Adam", "adam_unit": "Adam with unit logits", "mean": "the class means"}
_FEATURES = {"projection": "the embedding", "backbone": "the features before the head"}
_OTHERS = {
    "n": "The independent units that certify",
    "kl": "KL divergence of the posterior from the prior, in nats",
    "log_ratio": "log dQ/dP at the stored draw",
    "collapsed": "1 if the encoder maps all images to nearly one point",
    "untrained_test_loss": "Pretext loss of the untrained network on the test split",
    "sigma": "Paper B's σ: the spread within a class, on augmented views",
    "sigma_clean": "σ on clean images",
    "sigma_prime": "Paper A's σ′ of Theorem 7",
    "sigma_prime_signed": "σ′ without the absolute value, as in Remark 15",
    "zeta": "Paper A's ζ of Lemma 6",
    "trial.top1_error": "Top-1 error on the trial, by which encoders are compared",
    "outlook.top1_error": "What holdout.top1_error would be with four times as many units",
}


def meaning(key: str) -> tuple[str, str]:
    """Its kind, and a description."""
    if key in _OTHERS:
        return "Estimate", _OTHERS[key]
    # The posterior's average has the papers' short names, such as test_loss.
    match re.sub("^(test|empirical)_", r"\1.certified.", key).split("."):
        case [family, name] if family in PREDICTORS:
            return "Certificate", f"{PREDICTORS[family]}: upper bound. {quantity(name).label}"
        case ["empirical", "modified", index]:
            return "Estimate", f"Paper B's ε-modified loss at α = 0.{int(index) + 1}"
        case [split, family, name] if split in _SPLITS and family in PREDICTORS:
            where = f"on the {_SPLITS[split]} split"
            return "Estimate", f"{PREDICTORS[family]}: {where}. {quantity(name).label}"
        case ["probe", features, loss, fit, score]:
            probe = f"{_words(loss)} probe on {_FEATURES[features]}"
            fitted = f"fitted by {_FITS.get(fit, 'least squares')}"
            return "Estimate", f"Test {score} of the {probe}, {fitted}"
        case ["top1", features]:
            return "Estimate", f"The same as probe.{features}.cross_entropy.adam_unit.top1"
        case ["trivial", loss]:
            return "Trivial value", f"What the map W = 0 scores: {_words(loss)}"
        case ["published", *formula]:
            return (
                "Published",
                f"A paper's formula: {_words(', '.join(formula))}",
            )
    return "Estimate", _words(key)


def _words(name: str) -> str:
    return name.replace("zero_one", "0-1 risk").replace("_", " ")


def glossary(results: Results) -> TextTable:
    rows = defaultdict(list)
    for key in sorted({key for run in results.study.runs for key in run.values}):
        if not is_derived(key):
            kind, text = meaning(key)
            rows[kind].append(Row([key, text]))
    sections = [Section((kind,), rows[kind]) for kind in sorted(rows)]
    title = "The quantities of results.csv"
    return TextTable("glossary", title, [("Quantity",), ("Meaning",)], sections, [], prose=True)
