"""`pacssl verify`."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

from pacssl.evaluation.quantities import FAMILIES
from pacssl.store.answer import RECORD
from pacssl.utils.errors import InputError
from pacssl.utils.output_files import EARLIER
from pacssl.utils.text import escape_controls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="FILE", help="a record, or a folder to search"
    )


def run(arguments: argparse.Namespace) -> int:
    from pacssl.certificates.certificate import verify
    from pacssl.certificates.origin import mixture
    from pacssl.certificates.reading import refutations

    verified, faults = {}, []
    for path in arguments.paths:
        folders = defaultdict(list)
        for file in _records(path):
            if file.suffix == ".jsonl":
                from pacssl.certificates.verification import read_study

                runs, problems = read_study(file)
                faults += problems
                verified |= {file / r / f"{q}.json": c for r in runs for q, c in runs[r].items()}
                continue
            try:
                verified[file] = verify(file)
                folders[file.parent].append(verified[file])
            except InputError as error:
                faults.append(str(error))
        for folder, records in folders.items():
            if difference := mixture(records):
                faults.append(f"{folder} mixes the records of different runs: {difference}.")
    refuted = {file: " ".join(said) for file in verified if (said := refutations([verified[file]]))}
    for file in sorted(refuted, key=lambda file: file.stem != "holdout.top1_error"):
        print(escape_controls(f"{refuted[file]} ({file})"))
    for file, record in verified.items():
        print(escape_controls(f"{file}: verified. {record.claim}"))
    for warning in dict.fromkeys(text for record in verified.values() for text in record.warnings):
        print(f"Warning: {escape_controls(warning)}")
    for fault in faults:
        print(escape_controls(fault), file=sys.stderr)
    return int(bool(faults))


def _records(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # What `pacssl certify` keeps below its answer is the study that the answer was copied from.
    search = path.glob if (path / RECORD).is_file() else path.rglob
    found = [file for family in FAMILIES for file in search(f"{family}.*.json")]
    found += search("certificates.jsonl")
    if not (current := [file for file in found if EARLIER not in file.relative_to(path).parts]):
        raise InputError(f"{path} holds no certificate record.")
    return sorted(current)
