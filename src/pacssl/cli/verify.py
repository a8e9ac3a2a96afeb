"""`pacssl verify`: compute stored certificates again, and report those that differ."""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from pacssl.evaluation.quantities import FAMILIES
from pacssl.utils.errors import InputError
from pacssl.utils.output_files import EARLIER
from pacssl.utils.text import print_notice

if TYPE_CHECKING:
    from pacssl.certificates.certificate import Certificate


def declare_verify(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `pacssl verify`."""
    parser.set_defaults(handler=_verify)
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="a certificate, a study's certificates.jsonl, or a folder to search for either",
    )


def _verify(arguments: argparse.Namespace) -> int:
    """Print each claim that verifies, after any evidence against it. Return 1 if one does not."""
    from pacssl.certificates.reading import refutations

    verified: dict[str, Certificate] = {}
    problems: list[str] = []
    for path in arguments.paths:
        _verify_files(_find_files(path), verified, problems)

    top1_first = sorted(verified.items(), key=lambda item: item[1].quantity != "holdout.top1_error")
    for location, certificate in top1_first:
        if messages := refutations([certificate]):
            print(*messages, f"({location})")
    for location, certificate in verified.items():
        print(f"{location}: verified. {certificate.claim}")
    warnings = (warning for certificate in verified.values() for warning in certificate.warnings)
    for warning in dict.fromkeys(warnings):
        print(f"Warning: {warning}")
    for problem in problems:
        print_notice(problem)
    return int(bool(problems))


def _find_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, and else the current certificate files below it."""
    from pacssl.certificates.certificate import STUDY_FILE
    from pacssl.store.output_folder import CERTIFY_RECORD

    if not path.is_dir():
        return [path]
    # Below a result of `pacssl certify` lies the study that its certificates were copied from.
    search = path.glob if (path / CERTIFY_RECORD).is_file() else path.rglob
    patterns = [STUDY_FILE, *(f"{family}.*.json" for family in FAMILIES)]
    files = [file for pattern in patterns for file in search(pattern)]
    current = [file for file in files if EARLIER not in file.relative_to(path).parts]
    if not current:
        raise InputError(f"{path} holds no certificate record.")
    return sorted(current)


def _verify_files(
    files: list[Path], verified: "dict[str, Certificate]", problems: list[str]
) -> None:
    """Add each certificate to `verified`, by its location, or a message on it to `problems`."""
    from pacssl.certificates.certificate import find_mixed_runs, read_study, verify

    by_folder = defaultdict(list)
    for file in files:
        try:
            if file.suffix == ".jsonl":
                study = read_study(file)
                problems += study.problems
                for name, certificates in study.runs.items():
                    verified |= {f"{file}, {key} of {name}": c for key, c in certificates.items()}
            else:
                verified[str(file)] = certificate = verify(file)
                by_folder[file.parent].append(certificate)
        except InputError as error:
            problems.append(str(error))
    for folder, in_folder in by_folder.items():
        if difference := find_mixed_runs(in_folder):
            problems.append(f"{folder} mixes the records of different runs: {difference}.")
