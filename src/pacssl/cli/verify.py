"""`pacssl verify`."""

import argparse
import sys
from pathlib import Path

from pacssl.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="FILE", help="a record, or a folder to search"
    )


def run(arguments: argparse.Namespace) -> int:
    from pacssl.bounds.certificate import verify

    failed = False
    for file in (file for path in arguments.paths for file in _records(path)):
        try:
            print(f"{file}: verified. {verify(file).claim}")
        except InputError as error:
            print(error, file=sys.stderr)
            failed = True
    return int(failed)


def _records(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [file for family in ("certified", "holdout") for file in path.rglob(f"{family}.*.json")]
    if not found:
        raise InputError(f"{path} holds no certificate record.")
    return sorted(found)
