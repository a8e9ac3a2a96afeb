"""Verify the certificates of a whole study, which are stored in one file."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pacssl.certificates.certificate import Certificate, verify_record
from pacssl.certificates.origin import mixture
from pacssl.utils.errors import InputError, unreadable_file_error
from pacssl.utils.storage import check_format, write_text

STUDY_FILE = "certificates.jsonl"


def save_study(path: Path, runs: Mapping[str, Iterable[Certificate]]) -> None:
    """Save the certificates of several runs in one file, each on a line with its run's name."""
    entries = (
        {"run": run, "certificate": certificate.to_record()}
        for run, certificates in runs.items()
        for certificate in certificates
    )
    lines = (json.dumps(entry, ensure_ascii=False, allow_nan=False) for entry in entries)
    write_text(path, "".join(f"{line}\n" for line in lines))


def verify_study(path: Path) -> dict[str, dict[str, Certificate]]:
    """Verify a file of `save_study`, and return its certificates by run and by quantity."""
    runs, problems = read_study(path)
    if problems:
        raise InputError("\n".join(problems))
    return runs


def read_study(path: Path) -> tuple[dict[str, dict[str, Certificate]], list[str]]:
    runs: dict[str, dict[str, Certificate]] = {}
    problems = []
    for number, line in _lines(path):
        try:
            entry = json.loads(line)
            run, record = str(entry["run"]), entry["certificate"]
            where = f"{path}, line {number} ({record['quantity']} of {run})"
            certificate = verify_record(check_format(record, "certificate", where), where)
            runs.setdefault(run, {})[certificate.quantity] = certificate
        except InputError as error:
            problems.append(str(error))
        except (ValueError, LookupError, TypeError, RecursionError):
            problems.append(f"{path}, line {number} is not a run's name with a certificate.")
    for run, certificates in runs.items():
        if difference := mixture(list(certificates.values())):
            problems.append(f"{path} mixes different runs under the name {run}: {difference}.")
    return runs, problems


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    try:
        return enumerate(path.read_bytes().splitlines(), 1)
    except OSError as error:
        raise unreadable_file_error(path, error) from error
