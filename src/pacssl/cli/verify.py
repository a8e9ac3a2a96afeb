"""`pacssl verify`."""

import argparse
import sys
from pathlib import Path

from pacssl.errors import InputError
from pacssl.quantities import FAMILIES

EARLIER = "earlier"
"""Where `pacssl certify` moves the results that it replaces."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="FILE", help="a record, or a folder to search"
    )


def run(arguments: argparse.Namespace) -> int:
    from pacssl.bounds.certificate import verify

    failed = False
    warnings: dict[str, None] = {}
    for file in (file for path in arguments.paths for file in _records(path)):
        try:
            certificate = verify(file)
        except InputError as error:
            print(error, file=sys.stderr)
            failed = True
        else:
            print(f"{file}: verified. {certificate.claim}")
            warnings |= dict.fromkeys(certificate.warnings)
    for warning in warnings:
        print(f"Warning: {warning}")
    return int(failed)


def _records(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [file for family in FAMILIES for file in path.rglob(f"{family}.*.json")]
    if not (current := [file for file in found if EARLIER not in file.relative_to(path).parts]):
        raise InputError(f"{path} holds no certificate record.")
    return sorted(current)
