"""Hold a record's statistics against its own account of how they were made."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from pacssl.augment.augmentation import AugmentSettings
from pacssl.certificates.evidence import Counts, Evidence
from pacssl.losses.registry import LossSettings
from pacssl.utils.storage import Record

if TYPE_CHECKING:
    from pacssl.certificates.certificate import Certificate


def is_trained(provenance: Record) -> bool:
    """Whether it is that of a study's run, which states its settings."""
    return "measurement" in provenance


def contradicted_settings(evidence: Evidence[Any], provenance: Record) -> Iterator[str]:
    """Of every format version."""
    if not is_trained(provenance):
        return
    statistics, asked = evidence.statistics, provenance["settings"]
    wanted = asked["certificate"]
    compared = wanted.get("candidates", 1)
    pairs = {
        "δ": (evidence.delta, wanted["delta"]),
        "scope": (statistics.claims > 1 and statistics.shared_over != "curve", wanted["joint"]),
        "number of candidates": (statistics.candidates, asked["candidates"] * compared),
    }
    if not isinstance(statistics, Counts):
        pairs |= _of_terms(evidence, wanted, provenance["measurement"])
    elif statistics.method != "top1_error":  # whose record of version 2 has no request
        keys = ("max_error", "coverage", "sensitivity", "negative")
        pairs |= {key: (getattr(statistics, key), wanted.get(key)) for key in keys}
    for name, (stated, origin) in pairs.items():
        if stated != origin:
            yield f"its {name} is not that of its provenance"


def _of_terms(evidence: Evidence[Any], wanted: Record, made: Record) -> dict[str, tuple[Any, Any]]:
    statistics, recipe = evidence.statistics, made["recipe"]
    uniform = wanted["class_balance"] == "uniform" and "centre_distance" in statistics.terms
    pairs = {
        "class balance": (statistics.uniform_classes, uniform),
        "loss": (statistics.loss, LossSettings(**recipe["loss"])),
        "batch size": (statistics.batch_size, recipe["batch_size"]),
    }
    if not recipe["encoder"].get("frozen"):  # whose width is its own
        pairs["width"] = statistics.dim, recipe["encoder"]["dim"]
    passes = made.get("measure", made)["passes"]  # version 1 kept them in a block
    for name, term in statistics.terms.items():
        if term.monte_carlo:
            draws, most = term.monte_carlo.draws, passes * evidence.n / statistics.measured_batch
            pairs[f"number of draws for {name}"] = draws, min(draws, most)
    return pairs


def contradicted_subject(family: str, evidence: Evidence[Any], provenance: Record) -> Iterator[str]:
    """Since version 2, a record says what was measured, and in which views."""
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


def mixture(records: Sequence["Certificate"]) -> str | None:
    """How the records of one folder differ, where those of one run would not."""
    seen: dict[str, tuple[str, object]] = {}
    for record in records:
        found, family = record.evidence.statistics, record.quantity.partition(".")[0]
        own: Record = {"format version": record.format_version, "δ": record.delta}
        own |= {"predictor or population": found.about, "try": found.attempt}
        own |= {"number of candidates": found.candidates}
        for key, value in record.provenance.items():
            own[f"{key} for {family}" if key in ("weights", "measurement") else key] = value
        own["kind of provenance"] = sorted(record.provenance)
        if isinstance(found, Counts) and found.scores:
            own["scores"] = found.scores
            own["request"] = found.max_error, found.coverage, found.negative, found.sensitivity
        for key, value in own.items():
            first, other = seen.setdefault(key, (record.quantity, value))
            if other != value:
                return f"{first} and {record.quantity} differ in their {key}"
    return None
