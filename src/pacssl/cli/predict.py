"""`pacssl predict`: classify image files with a run's certified classifier."""

import argparse
import csv
import json
import sys
from pathlib import Path

from pacssl.utils.errors import InputError
from pacssl.utils.text import print_notice


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that name a finished run, which `monitor` and `export` take too."""
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, help="the output of `pacssl run` or `pacssl certify`")
    add("--encoder", metavar="MODULE:CLASS", help="your own module, if the run has one")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_run_arguments(parser)
    parser.add_argument("images", metavar="IMAGES", nargs="+", type=Path, help="files or folders")
    parser.add_argument("--json", action="store_true", help="print JSON instead of CSV")


def run(arguments: argparse.Namespace) -> int:
    """Print a prediction for each image. The exit status is 1 if any could not be read."""
    from pacssl.deploy.deployed import DeployedModel, FileClassifier
    from pacssl.report.predictions_file import escape_name

    model = DeployedModel(arguments.folder, arguments.encoder)
    classifier = FileClassifier(model)
    for warning in model.warnings():
        print_notice(f"Warning: {warning}")
    table, rows, failed = csv.writer(sys.stdout, lineterminator="\n"), [], False
    if not arguments.json:
        table.writerow(classifier.fields)
    for row in classifier.classify(arguments.images):
        if isinstance(row, InputError):
            print_notice(f"pacssl predict: {row}")
            failed = True
        elif arguments.json:
            rows.append(row)
        else:
            table.writerow(escape_name(_as_text(value)) for value in row.values())
    if arguments.json:
        print(json.dumps(rows, indent=1))
    if shift := classifier.shift_warning():
        print_notice(f"Warning: {shift}")
    return int(failed)


def _as_text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
