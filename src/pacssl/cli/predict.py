"""`pacssl predict`."""

import argparse
import csv
import json
import sys
from pathlib import Path

from pacssl.utils.errors import InputError
from pacssl.utils.text import escape_controls


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, help="the output of `pacssl run` or `pacssl certify`")
    add("--encoder", metavar="MODULE:CLASS", help="your own module, if the run has one")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("images", metavar="IMAGES", nargs="+", type=Path, help="files or folders")
    parser.add_argument("--json", action="store_true", help="print JSON instead of CSV")


def run(arguments: argparse.Namespace) -> int:
    from pacssl.deploy.answers import Answerer
    from pacssl.deploy.deployed import Deployed
    from pacssl.report.predictions_file import escape_name

    answerer = Answerer(deployed := Deployed(arguments.folder, arguments.encoder))
    for caution in deployed.cautions:
        print(f"Warning: {escape_controls(caution)}", file=sys.stderr)
    table, listed, failed = csv.writer(sys.stdout, lineterminator="\n"), [], False
    if not arguments.json:
        table.writerow(answerer.fields)
    for answer in answerer.answers(arguments.images):
        if isinstance(answer, InputError):
            print(f"pacssl predict: {escape_controls(str(answer))}", file=sys.stderr)
            failed = True
        elif arguments.json:
            listed.append(answer)
        else:
            table.writerow(escape_name(_text(value)) for value in answer.values())
    if arguments.json:
        print(json.dumps(listed, indent=1))
    if warning := answerer.unlikeness():
        print(f"Warning: {warning}", file=sys.stderr)
    return int(failed)


def _text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
