"""Hold a record's statistics against its own account of how they were made."""

from collections.abc import Iterator

from pacssl.bounds.evidence import Evidence
from pacssl.quantities import CLASSIFIER_QUANTITIES
from pacssl.settings.augment import AugmentSettings
from pacssl.settings.loss import LossSettings
from pacssl.storage import Record


def is_trained(provenance: Record) -> bool:
    """Whether it is that of a study's run, which states its settings."""
    return "measurement" in provenance


def contradicted_settings(evidence: Evidence, provenance: Record) -> Iterator[str]:
    """Of either format version."""
    if not is_trained(provenance):
        return
    statistics, asked, made = evidence.statistics, provenance["settings"], provenance["measurement"]
    recipe, wanted = made["recipe"], asked["certificate"]
    shares_run = statistics.claims > 1 and statistics.shared_over != "curve"
    uniform = wanted["class_balance"] == "uniform" and "centre_distance" in statistics.terms
    pairs = {
        "δ": (evidence.delta, wanted["delta"]),
        "scope": (shares_run, wanted["joint"]),
        "class balance": (statistics.uniform_classes, uniform),
        "number of candidates": (statistics.candidates, asked["candidates"]),
        "loss": (statistics.loss, LossSettings(**recipe["loss"])),
        "batch size": (statistics.batch_size, recipe["batch_size"]),
    }
    if not recipe["encoder"].get("frozen"):  # whose width is its own
        pairs["width"] = statistics.dim, recipe["encoder"]["dim"]
    if statistics.method in CLASSIFIER_QUANTITIES:
        pairs |= {k: (getattr(statistics, k), wanted.get(k)) for k in ("max_error", "coverage")}
    passes = made.get("measure", made)["passes"]  # version 1 kept them in a block
    for name, term in statistics.terms.items():
        if term.monte_carlo:
            draws = passes * evidence.n / (statistics.measured_batch or 1)
            pairs[f"number of draws for {name}"] = term.monte_carlo.draws, draws
    for name, (stated, origin) in pairs.items():
        if stated != origin:
            yield f"its {name} is not that of its provenance"


def contradicted_subject(family: str, evidence: Evidence, provenance: Record) -> Iterator[str]:
    """Of version 2, which says what was measured, and in which views."""
    about, augment = evidence.statistics.about, provenance.get("augment")
    if is_trained(provenance):
        weights, augment = provenance["weights"], provenance["measurement"]["recipe"]["augment"]
        read = ("posterior" in weights, "drawn" in weights)
        if read != (family != "holdout", family == "drawn"):
            yield "its family is not that of the weights that were measured"
        if about.set_by_classes != provenance["settings"].get("set_by_classes", []):
            yield "it misstates what the number of classes set"
    if "encoder" in provenance and provenance["encoder"]["name"] not in (about.frozen or ""):
        yield "its encoder is not that of its provenance"
    if augment and AugmentSettings(**augment).description not in about.views:
        yield "its augmentation is not that of its provenance"
