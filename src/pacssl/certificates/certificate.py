"""The certificate record: issue it, store it, and recompute it."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from pydantic import TypeAdapter

from pacssl.certificates import origin
from pacssl.certificates.certified import certified_bound
from pacssl.certificates.evidence import Counts, Evidence, Statistics
from pacssl.certificates.legacy import first, second
from pacssl.certificates.premises import broken_premises
from pacssl.certificates.wording import Words, words
from pacssl.evaluation.quantities import ClassifierMetric, Quantity, quantity
from pacssl.utils.errors import InputError
from pacssl.utils.storage import FORMAT_VERSION, Record, digest, read_json, with_format, write_json
from pacssl.utils.text import without_secrets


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
    format_version: int = FORMAT_VERSION
    """Its wording and arithmetic are those of this version."""

    @property
    def warnings(self) -> list[str]:
        """Signs in the data that an assumption does not hold."""
        return list(self.provenance.get("warnings", []))

    @property
    def evidence(self) -> Evidence[Any]:
        """What it was computed from, in today's types."""
        record = vars(self)
        if self.format_version < 3:
            return (first if self.format_version == 1 else second).upgraded(record)
        kind = Counts if self.statistics["method"] in get_args(ClassifierMetric) else Statistics
        statistics = kind.model_validate(self.statistics)
        return Evidence(n=self.n, kl=self.kl, delta=self.delta, statistics=statistics)

    def worded(self, evidence: Evidence[Any]) -> Words:
        """The words that its evidence and bound have in its format version."""
        if self.format_version < 3:
            return (first if self.format_version == 1 else second).words(vars(self), evidence)
        family, _, name = self.quantity.partition(".")
        return words(family, quantity(name), evidence.statistics, self.bound, self.delta)

    def save(self, path: str | PathLike[str]) -> None:
        write_json(Path(path), self.to_record())

    def to_record(self) -> Record:
        seal = {"seal": _seal(self)} if self.format_version > 1 else {}
        return with_format("certificate", asdict(self)) | seal


_TYPED, _WARNINGS = TypeAdapter(Certificate), TypeAdapter(list[str])


def issue(family: str, entry: Quantity, evidence: Evidence[Any], provenance: Record) -> Certificate:
    if fault := next(broken_premises(family, entry, evidence), None):
        raise ValueError(f"Cannot certify {family}.{entry.name}: {fault}.")
    bound, budget = certified_bound(evidence)
    return Certificate(
        quantity=f"{family}.{entry.name}",
        bound=bound,
        ledger=budget.ledger,
        provenance=provenance,
        **asdict(words(family, entry, evidence.statistics, bound, evidence.delta)),
        n=evidence.n,
        kl=evidence.kl,
        delta=evidence.delta,
        statistics=evidence.statistics.model_dump(mode="json"),
    )


def verify(path: str | PathLike[str]) -> Certificate:
    """Recompute a stored certificate from its statistics; raise InputError if it differs."""
    return verify_record(read_json(Path(path), "certificate"), path)


def verify_record(record: Record, path: object) -> Certificate:
    try:
        stored = _TYPED.validate_json(json.dumps(record), strict=True)
        _WARNINGS.validate_python(stored.provenance.get("warnings", []), strict=True)
        fault = next(_faults(stored, record), None)
    except InputError:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        MemoryError,
        RecursionError,
        TypeError,
        ValueError,
    ) as e:
        fault = f"it is incomplete or malformed ({type(e).__name__}: {e})"
    if fault:
        raise InputError(f"{path} does not verify: {fault}.")
    # Versions 1 and 2 stored a Hub token with the encoder's arguments.
    return replace(stored, provenance=without_secrets(stored.provenance))


def _faults(stored: Certificate, record: Record) -> Iterator[str]:
    sealed, (family, _, name) = stored.format_version > 1, stored.quantity.partition(".")
    known = {"format", *(field.name for field in fields(stored))}
    if unknown := set(record) - known - ({"seal"} if sealed else set()):
        yield f"it has the unknown key {min(unknown)!r}"
    evidence = stored.evidence
    yield from broken_premises(family, quantity(name), evidence)
    if not sealed:
        yield from first.contradictions(family, evidence)
    bound, budget = certified_bound(evidence)
    if not math.isclose(stored.bound, bound, rel_tol=1e-11, abs_tol=1e-11):
        yield f"it states {stored.bound}, and its statistics give {bound}"
    if len(stored.ledger) != len(budget.ledger) or not all(
        entry | {"delta": spent["delta"]} == spent and math.isclose(entry["delta"], spent["delta"])
        for entry, spent in zip(stored.ledger, budget.ledger, strict=True)
    ):
        yield "its ledger is not the one that the bound uses"
    expected = stored.worded(evidence)
    if stored.claim != expected.claim:
        yield "its claim is not the one that its statistics support"
    if stored.predictor != expected.predictor:
        yield "its predictor is not the one that was measured"
    if stored.delta_scope != expected.delta_scope:
        yield "it misstates the scope of its δ"
    if sorted(stored.assumptions) != sorted(expected.assumptions):
        yield "its assumptions are not those that the bound needs"
    yield from origin.contradicted_settings(evidence, stored.provenance)
    if sealed:
        yield from origin.contradicted_subject(family, evidence, stored.provenance)
        if record["seal"] != _seal(stored):
            yield "it was edited after it was saved"


def _seal(certificate: Certificate) -> str:
    """It shows edits and damage, and is no signature. Tools that write 1.0 as 1 leave it whole."""
    return digest(json.loads(json.dumps(asdict(certificate)), parse_int=float))
