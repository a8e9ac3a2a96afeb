"""`pacssl predict`."""

import argparse
import csv
import json
import sys
from dataclasses import asdict, fields
from pathlib import Path

from pacssl.errors import InputError


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, help="the output of `pacssl run` or `pacssl certify`")
    add("--encoder", metavar="MODULE:CLASS", help="your own module, if the run has one")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("images", metavar="IMAGES", nargs="+", type=Path, help="files or folders")
    parser.add_argument("--json", action="store_true", help="print JSON instead of CSV")


def run(arguments: argparse.Namespace) -> int:
    from pacssl.deploy.answers import Answer, answers, uncertified_abstention
    from pacssl.deploy.fixed import load_fixed
    from pacssl.report.predictions_file import as_cell
    from pacssl.stored_run import open_run

    model = load_fixed(open_run(arguments.folder), arguments.encoder)
    if not model.classes:
        raise InputError(
            f"{arguments.folder} has no classifier: its images had no labels, or it is only in "
            "the sweep. `pacssl export` and `pacssl.load` give its embeddings."
        )
    if warning := uncertified_abstention(model.certificates):
        print(f"Warning: {warning}", file=sys.stderr)
    table, listed, failed = csv.writer(sys.stdout, lineterminator="\n"), [], False
    if not arguments.json:
        table.writerow(field.name for field in fields(Answer))
    for answer in answers(model, arguments.images):
        if isinstance(answer, InputError):
            print(f"pacssl predict: {answer}", file=sys.stderr)
            failed = True
        elif arguments.json:
            listed.append(asdict(answer))
        else:
            table.writerow(as_cell(_text(value)) for value in asdict(answer).values())
    if arguments.json:
        print(json.dumps(listed, indent=1))
    return int(failed)


def _text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
