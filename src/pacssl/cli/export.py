"""`pacssl export`."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from pacssl.cli.predict import add_run_arguments
from pacssl.utils.errors import GUARANTEE_FAILED, InputError
from pacssl.utils.text import escape_controls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add = parser.add_argument
    add("--out", metavar="FILE", type=Path, default="model.onnx", help="default: %(default)s")
    add("--data", metavar="PATH", help="the run's images, if they have moved")


def run(arguments: argparse.Namespace) -> int:
    if missing := [name for name in ("onnx", "onnxruntime", "onnxscript") if not find_spec(name)]:
        raise InputError(f"{missing[0]} is not installed; install the extra, pacssl[onnx].")
    from pacssl.certificates.reading import refutations, requested_targets
    from pacssl.deploy.deployed import Deployed
    from pacssl.deploy.exporting import export, records_folder
    from pacssl.deploy.onnx_file import OPSET

    out, deployed = arguments.out, Deployed(arguments.folder, arguments.encoder)
    coverage = export(deployed, out, arguments.data)
    records, judged = coverage.certificates.values(), coverage.certificates or deployed.certificates
    failures = refutations(judged) + coverage.decisions.unmet
    if (asked := requested_targets(judged)) and asked.coverage and "holdout.set_miss" not in judged:
        failures.append(
            "The coverage that was asked for could not be certified, so it has no sets."
        )
    lines = [f"Warning: {text}" for text in failures]
    lines.append(f"Wrote {out} ({out.stat().st_size / 1e6:,.1f} MB, ONNX opset {OPSET}).")
    lines.append(coverage.comparison)
    lines += [f"  {record.claim}" for record in records]
    lines += dict.fromkeys(f"Warning: {text}" for record in records for text in record.warnings)
    if coverage.own:
        lines.append(f"Its records are in {records_folder(out)}; `pacssl verify` recomputes them.")
    print(escape_controls("\n".join(lines)))
    return GUARANTEE_FAILED if failures else 0
