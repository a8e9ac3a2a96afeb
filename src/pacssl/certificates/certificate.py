"""`Certificate`: the record of one certified bound, and the function that issues it."""

import json
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path

from pacssl.certificates import legacy
from pacssl.certificates.evidence import Evidence, read_evidence
from pacssl.certificates.methods import compute_bound
from pacssl.certificates.premises import find_broken_premises
from pacssl.certificates.wording import compose_words
from pacssl.utils.storage import FORMAT_VERSION, Record, digest, with_format, write_json


@dataclass(frozen=True)
class Certificate:
    """An upper bound that holds with probability at least 1 − δ, with all that it rests on."""

    quantity: str
    """What is bounded, as `FAMILY.QUANTITY`. An example is `holdout.top1_error`."""
    claim: str
    """The sentence that states the bound."""
    predictor: str
    """The network that the claim covers."""
    assumptions: list[str]
    bound: float
    n: int
    """The number of independent units that were measured."""
    kl: float
    """KL(posterior ‖ prior), in nats. It is 0 for a fixed network."""
    delta: float
    delta_scope: str
    """Whether δ is for this claim alone, or for several claims together."""
    ledger: list[Record]
    """The parts of δ, each with its purpose."""
    statistics: Record
    """What the bound is computed from, as it is stored. `evidence` gives it with types."""
    provenance: Record
    """Where the statistics came from: settings, versions and checksums."""
    format_version: int = FORMAT_VERSION
    """The record's wording and arithmetic are those of this version."""

    @property
    def warnings(self) -> list[str]:
        """Signs in the data that an assumption does not hold."""
        return list(self.provenance.get("warnings", []))

    @property
    def evidence(self) -> Evidence:
        """The statistics, validated and in today's types, whatever the format version."""
        if self.format_version in legacy.VERSIONS:
            return legacy.read_old_evidence(vars(self))
        return read_evidence(vars(self))

    def compute_seal(self) -> str:
        """Return a checksum of all fields. It shows edits and damage, but is not a signature."""
        # Integers count as floats, so that a tool that writes 1.0 as 1 does not break the seal.
        return digest(json.loads(json.dumps(asdict(self)), parse_int=float))

    def to_record(self) -> Record:
        """Return the content of the certificate's JSON file."""
        seal = {"seal": self.compute_seal()} if legacy.has_seal(self.format_version) else {}
        return with_format("certificate", asdict(self)) | seal

    def save(self, path: str | PathLike[str]) -> None:
        """Write the certificate to a JSON file, which `pacssl.verify` reads."""
        write_json(Path(path), self.to_record())


def issue(evidence: Evidence, provenance: Record) -> Certificate:
    """Compute the bound that `evidence` supports, and put it into words.

    Raise ValueError if the evidence breaks a premise of the bound.
    """
    if reason := next(find_broken_premises(evidence), None):
        raise ValueError(f"Cannot certify {evidence.full_name}: {reason}.")
    bound, ledger = compute_bound(evidence)
    return Certificate(
        quantity=evidence.full_name,
        bound=bound,
        n=evidence.n,
        kl=evidence.kl,
        delta=evidence.delta,
        ledger=ledger,
        statistics=evidence.to_statistics(),
        provenance=provenance,
        **asdict(compose_words(evidence, bound)),
    )
