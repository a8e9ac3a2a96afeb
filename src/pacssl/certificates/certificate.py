"""`Certificate`: the record of one certified bound. Issue it, save it, and verify it.

Verifying computes the bound and the sentences again from a record's statistics, and checks these
against the record's provenance. It needs no torch, and runs no code that a record names. It shows
that a record is consistent. Only running the study again shows that its statistics are true.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from pacssl.augment.augmentation import AugmentSettings
from pacssl.certificates import legacy
from pacssl.certificates.evidence import ClassifierEvidence, Evidence, TermEvidence
from pacssl.certificates.methods import compute_bound
from pacssl.certificates.premises import find_broken_premises
from pacssl.certificates.wording import compose_words
from pacssl.classifier.decisions import TARGET_KEYS
from pacssl.losses.registry import LossSettings
from pacssl.utils.errors import InputError, unreadable_file_error
from pacssl.utils.storage import (
    FORMAT_VERSION,
    Record,
    check_format,
    digest,
    read_json,
    with_format,
    write_json,
    write_text,
)
from pacssl.utils.text import without_secrets

STUDY_FILE = "certificates.jsonl"
"""The name of a file with all certificates of a study."""

# What arithmetic on an arbitrary JSON file may raise.
_MALFORMED = (
    ArithmeticError,
    AttributeError,
    LookupError,
    MemoryError,
    RecursionError,
    TypeError,
    ValueError,
)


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
        return legacy.read_stored_evidence(vars(self))

    def compute_seal(self) -> str:
        """Return a checksum of all fields. It shows edits and damage, but is not a signature."""
        # Integers count as floats, so that a tool that writes 1.0 as 1 does not break the seal.
        return digest(json.loads(json.dumps(asdict(self)), parse_int=float))

    def to_record(self) -> Record:
        """Return the content of the certificate's JSON file."""
        seal = {"seal": self.compute_seal()} if self.format_version > 1 else {}
        return with_format("certificate", asdict(self)) | seal

    def save(self, path: str | PathLike[str]) -> None:
        """Write the certificate to a JSON file, which `pacssl.verify` reads."""
        write_json(Path(path), self.to_record())


_CERTIFICATE, _WARNINGS = TypeAdapter(Certificate), TypeAdapter(list[str])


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


def verify(path: str | PathLike[str]) -> Certificate:
    """Read a certificate, and compute it again from its statistics.

    Raise InputError, with the reason, if the bound or any sentence differs from the stored one.
    """
    return _verify_record(read_json(Path(path), "certificate"), str(path))


def _verify_record(record: Record, location: str) -> Certificate:
    try:
        stored = _CERTIFICATE.validate_json(json.dumps(record), strict=True)
        _WARNINGS.validate_python(stored.provenance.get("warnings", []), strict=True)
        problem = next(_find_problems(stored, record), None)
    except InputError:
        raise
    except _MALFORMED as error:
        problem = f"it is incomplete or malformed ({type(error).__name__}: {error})"
    if problem:
        raise InputError(f"{location} does not verify: {problem}.")
    # An old record may hold a Hugging Face token among the encoder's arguments.
    return replace(stored, provenance=without_secrets(stored.provenance))


def recompute(stored: Certificate, evidence: Evidence) -> Certificate:
    """Return `stored` with the bound, ledger and words that its `evidence` gives in its version.

    The words quote the stored bound, which another machine may round differently.
    """
    bound, ledger = compute_bound(evidence)
    if stored.format_version < FORMAT_VERSION:
        words = legacy.compose_old_words(vars(stored), evidence)
        ledger = [entry | {"purpose": legacy.in_old_words(entry["purpose"])} for entry in ledger]
    else:
        words = compose_words(evidence, stored.bound)
    return replace(stored, bound=bound, ledger=ledger, **asdict(words))


def _find_problems(stored: Certificate, record: Record) -> Iterator[str]:
    sealed = stored.format_version > 1
    known = {"format", *(field.name for field in fields(stored)), *(["seal"] if sealed else [])}
    if unknown := set(record) - known:
        yield f"it has the unknown key {min(unknown)!r}"
    evidence = stored.evidence
    yield from find_broken_premises(evidence)
    yield from legacy.find_broken_old_premises(evidence)
    yield from _find_differences(stored, recompute(stored, evidence))
    if "measurement" in stored.provenance:  # only a study's run states its settings
        yield from _find_contradicted_settings(evidence, stored.provenance)
    if sealed:  # a record without a seal does not describe its subject either
        yield from _find_contradicted_subject(evidence, stored.provenance)
        if record["seal"] != stored.compute_seal():
            yield "it was edited after it was saved"


def _find_differences(stored: Certificate, expected: Certificate) -> Iterator[str]:
    if not math.isclose(stored.bound, expected.bound, rel_tol=1e-11, abs_tol=1e-11):
        yield f"it states {stored.bound}, and its statistics give {expected.bound}"
    if len(stored.ledger) != len(expected.ledger) or not all(  # each δ may differ by rounding
        entry | {"delta": other["delta"]} == other and math.isclose(entry["delta"], other["delta"])
        for entry, other in zip(stored.ledger, expected.ledger, strict=True)
    ):
        yield "its ledger is not the one that the bound uses"
    if stored.claim != expected.claim:
        yield "its claim is not the one that its statistics support"
    if stored.predictor != expected.predictor:
        yield "its predictor is not the one that was measured"
    if stored.delta_scope != expected.delta_scope:
        yield "it misstates the scope of its δ"
    if sorted(stored.assumptions) != sorted(expected.assumptions):
        yield "its assumptions are not those that the bound needs"


def _find_contradicted_settings(evidence: Evidence, provenance: Record) -> Iterator[str]:
    """Compare the evidence with the settings of the run that issued it."""
    settings, requested = provenance["settings"], provenance["settings"]["certificate"]
    is_joint = evidence.claims > 1 and evidence.shared_over != "curve"
    candidates = settings["candidates"] * requested.get("candidates", 1)
    pairs = {
        "δ": (evidence.delta, requested["delta"]),
        "scope": (is_joint, requested["joint"]),
        "number of candidates": (evidence.candidates, candidates),
    }
    if isinstance(evidence, TermEvidence):
        pairs |= _measurement_settings(evidence, requested, provenance["measurement"])
    elif evidence.method != "top1_error":  # which does not depend on the targets, and may omit them
        pairs |= {key: (getattr(evidence, key), requested.get(key)) for key in TARGET_KEYS}
    for name, (stated, expected) in pairs.items():
        if stated != expected:
            yield f"its {name} is not that of its provenance"


def _measurement_settings(
    evidence: TermEvidence, requested: Record, measurement: Record
) -> dict[str, tuple[Any, Any]]:
    """Return each setting of the measurement, as the evidence and as the provenance state it."""
    recipe = measurement["recipe"]
    uniform = requested["class_balance"] == "uniform" and "centre_distance" in evidence.terms
    pairs: dict[str, tuple[Any, Any]] = {
        "class balance": (evidence.uniform_classes, uniform),
        "loss": (evidence.loss, LossSettings(**recipe["loss"])),
        "batch size": (evidence.batch_size, recipe["batch_size"]),
    }
    if not recipe["encoder"].get("frozen"):  # no setting gives a frozen encoder's width
        pairs["width"] = evidence.dim, recipe["encoder"]["dim"]
    passes = measurement.get("measure", measurement)["passes"]  # version 1 kept them in a block
    most_draws = passes * evidence.n / (evidence.measured_batch or 0)
    for name, term in evidence.terms.items():
        if term.monte_carlo:
            draws = term.monte_carlo.draws
            pairs[f"number of draws for {name}"] = draws, min(draws, most_draws)
    return pairs


def _find_contradicted_subject(evidence: Evidence, provenance: Record) -> Iterator[str]:
    """Compare the network and the augmentation of the claim with those that were measured."""
    context, family, augment = evidence.context, evidence.family, provenance.get("augment")
    if "measurement" in provenance:
        weights, augment = provenance["weights"], provenance["measurement"]["recipe"]["augment"]
        if ("posterior" in weights, "drawn" in weights) != (family != "holdout", family == "drawn"):
            yield "its family is not that of the weights that were measured"
        if context.finetuned != ("finetune" in weights):
            yield "it misstates whether the network that was measured is fine-tuned"
        if context.set_by_classes != provenance["settings"].get("set_by_classes", []):
            yield "it misstates which settings were derived from the number of classes"
    if isinstance(evidence, TermEvidence) and evidence.in_sample != ("module" in provenance):
        yield "it misstates whether its pilot saw the certifying sample"
    if "encoder" in provenance and provenance["encoder"]["name"] not in (context.frozen or ""):
        yield "its encoder is not that of its provenance"
    if augment and AugmentSettings(**augment).description not in context.views:
        yield "its augmentation is not that of its provenance"


def find_mixed_runs(certificates: Iterable[Certificate]) -> str | None:
    """Name a difference which shows that these certificates are not all from one run, if any."""
    first_seen: dict[str, tuple[str, object]] = {}
    for certificate in certificates:
        for key, value in _run_traits(certificate).items():
            first_quantity, first_value = first_seen.setdefault(key, (certificate.quantity, value))
            if value != first_value:
                return f"{first_quantity} and {certificate.quantity} differ in their {key}"
    return None


def _run_traits(certificate: Certificate) -> Record:
    """Return what all certificates of one run have in common, under names for a message."""
    evidence = certificate.evidence
    traits: Record = {
        "format version": certificate.format_version,
        "δ": certificate.delta,
        "predictor or population": evidence.context,
        "attempt": evidence.attempt,
        "number of candidates": evidence.candidates,
    }
    for key, value in certificate.provenance.items():
        differs_by_family = key in ("weights", "measurement", "check_values")
        traits[f"{key} for {evidence.family}" if differs_by_family else key] = value
    traits["kind of provenance"] = sorted(certificate.provenance)
    if isinstance(evidence, ClassifierEvidence) and evidence.scores:
        traits["scores"] = evidence.scores
        traits["request"] = [getattr(evidence, key) for key in TARGET_KEYS]
    return traits


def save_study(path: Path, runs: Mapping[str, Iterable[Certificate]]) -> None:
    """Save the certificates of several runs in one file of JSON lines.

    Each line is `{"run": NAME, "certificate": RECORD}`, with the record that `save` would write.
    """
    entries = (
        {"run": run, "certificate": certificate.to_record()}
        for run, certificates in runs.items()
        for certificate in certificates
    )
    lines = (json.dumps(entry, ensure_ascii=False, allow_nan=False) for entry in entries)
    write_text(path, "".join(f"{line}\n" for line in lines))


def verify_study(path: Path) -> dict[str, dict[str, Certificate]]:
    """Verify a file that `save_study` wrote, and return its certificates by run and by quantity.

    Raise InputError if any fails. The message names each such record.
    """
    study = read_study(path)
    if study.problems:
        raise InputError("\n".join(study.problems))
    return study.runs


@dataclass(frozen=True)
class StudyCertificates:
    """The content of a file that `save_study` wrote."""

    runs: dict[str, dict[str, Certificate]]
    """The certificates that verify, by run and by quantity."""
    problems: list[str]
    """A message for each record that does not."""


def read_study(path: Path) -> StudyCertificates:
    """Verify each record in a file that `save_study` wrote, and go on after any that fails."""
    if path.exists() and not path.is_file():  # reading a pipe would wait for ever
        raise InputError(f"{path} is not a file.")
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise unreadable_file_error(path, error) from error
    study = StudyCertificates({}, [] if lines else [f"{path} holds no certificate record."])
    for number, line in enumerate(lines, 1):
        try:
            run, certificate = _verify_line(line, f"{path}, line {number}")
        except InputError as error:
            study.problems.append(str(error))
            continue
        certificates = study.runs.setdefault(run, {})
        if certificate.quantity in certificates:
            study.problems.append(f"{path}, line {number} repeats {certificate.quantity} of {run}.")
        certificates.setdefault(certificate.quantity, certificate)
    for run, certificates in study.runs.items():
        if difference := find_mixed_runs(certificates.values()):
            study.problems.append(f"{path} mixes different runs as {run}: {difference}.")
    return study


def _verify_line(line: bytes, location: str) -> tuple[str, Certificate]:
    try:
        entry = json.loads(line)
        run, record = str(entry["run"]), entry["certificate"]
        location = f"{location} ({record['quantity']} of {run})"
    except _MALFORMED as error:
        raise InputError(f"{location} is not a run's name with a certificate.") from error
    certificate = _verify_record(check_format(record, "certificate", Path(location)), location)
    if certificate.provenance.get("run", run) != run:
        raise InputError(f"{location} does not verify: its provenance names another run.")
    return run, certificate
