"""The certificate record: issue it, store it, and recompute it."""

import math
from dataclasses import asdict, dataclass, fields
from decimal import ROUND_CEILING, Decimal
from os import PathLike
from pathlib import Path

from pacssl.bounds.certified import Evidence, certified_bound
from pacssl.errors import InputError
from pacssl.storage import Record, read_record, write_record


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
        write_record(Path(path), "certificate", asdict(self))


def issue(
    quantity: str,
    subject: str,
    predictor: str,
    assumptions: list[str],
    evidence: Evidence,
    provenance: Record,
) -> Certificate:
    bound, budget = certified_bound(evidence)
    claims = evidence.statistics.claims
    opening, closing = _frame(bound, evidence.delta)
    return Certificate(
        quantity=quantity,
        claim=f"{opening}{subject}{closing}",
        predictor=predictor,
        assumptions=assumptions,
        bound=bound,
        delta_scope="per claim" if claims == 1 else f"joint over the {claims} claims of this run",
        ledger=budget.ledger,
        provenance=provenance,
        **evidence.model_dump(),
    )


def rounded_up(bound: float) -> str:
    return str(Decimal(bound).quantize(Decimal("0.0001"), ROUND_CEILING))


def _frame(bound: float, delta: float) -> tuple[str, str]:
    """The parts of a claim that carry its numbers."""
    confidence = 1 - Decimal(repr(delta))
    return f"With probability at least {confidence}, ", f" is at most {rounded_up(bound)}."


def verify(path: str | PathLike[str]) -> Certificate:
    """Recompute a stored certificate from its statistics; raise InputError if it differs."""
    record = read_record(Path(path), "certificate")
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
    bound, budget = certified_bound(evidence)
    if not math.isclose(stored.bound, bound, rel_tol=1e-11, abs_tol=1e-11):
        return f"it states {stored.bound}, and its statistics give {bound}"
    spent = [[entry["delta"] for entry in ledger] for ledger in (stored.ledger, budget.ledger)]
    if len(spent[0]) != len(spent[1]) or not all(map(math.isclose, *spent)):
        return "its ledger is not the one that the bound uses"
    opening, closing = _frame(stored.bound, stored.delta)
    if not (stored.claim.startswith(opening) and stored.claim.endswith(closing)):
        return "its claim does not state its δ and its bound"
    ranges = evidence.statistics.build_loss().term_ranges
    for name, term in evidence.statistics.terms.items():
        if term.size > evidence.n:
            return f"{name} counts more independent terms than there are images"
        if name in ranges and not all(map(math.isclose, (term.low, term.high), ranges[name])):
            return f"{name} is not scaled to the range that its loss gives it"
    return None
