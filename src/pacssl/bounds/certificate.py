"""The certificate record: issue it, store it, and recompute it."""

import math
from dataclasses import asdict, dataclass, fields
from os import PathLike
from pathlib import Path

from pacssl.bounds import wording
from pacssl.bounds.certified import Evidence, certified_bound
from pacssl.bounds.premises import broken_premise
from pacssl.errors import InputError
from pacssl.storage import Record, labelled, read_json, write_json


@dataclass(frozen=True)
class Certificate:
    quantity: str
    claim: str
    predictor: str
    assumptions: list[str]
    bound: float
    n: int
    kl: float
    delta: float
    delta_scope: str
    ledger: list[Record]
    statistics: Record
    provenance: Record

    def save(self, path: str | PathLike[str]) -> None:
        write_json(Path(path), labelled("certificate", asdict(self)))


def issue(
    quantity: str, predictor: str, unseen: str, evidence: Evidence, provenance: Record
) -> Certificate:
    if fault := broken_premise(quantity, evidence):
        raise ValueError(f"Cannot certify {quantity}: {fault}.")
    statistics, (bound, budget) = evidence.statistics, certified_bound(evidence)
    return Certificate(
        quantity=quantity,
        claim=wording.sentence(quantity.partition(".")[2], statistics, bound, evidence.delta),
        predictor=predictor,
        assumptions=[*wording.assumptions(statistics), unseen],
        bound=bound,
        delta_scope=wording.delta_scope(statistics),
        ledger=budget.ledger,
        provenance=provenance,
        **evidence.model_dump(),
    )


def verify(path: str | PathLike[str]) -> Certificate:
    """Recompute a stored certificate from its statistics; raise InputError if it differs."""
    record = read_json(Path(path), "certificate")
    try:
        stored = Certificate(**{field.name: record[field.name] for field in fields(Certificate)})
        evidence = Evidence.model_validate({key: record[key] for key in Evidence.model_fields})
        fault = _fault(stored, evidence)
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        fault = f"it is incomplete or malformed ({type(error).__name__}: {error})"
    if fault:
        raise InputError(f"{path} does not verify: {fault}.")
    return stored


def _fault(stored: Certificate, evidence: Evidence) -> str | None:
    if fault := broken_premise(stored.quantity, evidence):
        return fault
    statistics, (bound, budget) = evidence.statistics, certified_bound(evidence)
    if not math.isclose(stored.bound, bound, rel_tol=1e-11, abs_tol=1e-11):
        return f"it states {stored.bound}, and its statistics give {bound}"
    if len(stored.ledger) != len(budget.ledger) or not all(
        entry["purpose"] == spent["purpose"] and math.isclose(entry["delta"], spent["delta"])
        for entry, spent in zip(stored.ledger, budget.ledger, strict=True)
    ):
        return "its ledger is not the one that the bound uses"
    name = stored.quantity.partition(".")[2]
    if stored.claim != wording.sentence(name, statistics, stored.bound, stored.delta):
        return "its claim is not the one that its statistics support"
    if stored.delta_scope != wording.delta_scope(statistics):
        return "it misstates the scope of its δ"
    if not set(wording.assumptions(statistics)) <= set(stored.assumptions):
        return "it leaves out an assumption that the bound needs"
    return None
