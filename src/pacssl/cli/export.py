"""`pacssl export`: write a run's certified network as an ONNX file."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from pacssl.cli.predict import add_run_arguments
from pacssl.utils.errors import GUARANTEE_FAILED, InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_run_arguments(parser)
    add = parser.add_argument
    add("--out", metavar="FILE", type=Path, default="model.onnx", help="default: %(default)s")
    add("--data", metavar="PATH", help="the run's images, if they have moved")


def run(arguments: argparse.Namespace) -> int:
    """Write the file and print its claims. A refuted claim or an unmet target gives status 3."""
    if missing := [name for name in ("onnx", "onnxruntime", "onnxscript") if not find_spec(name)]:
        raise InputError(f"{missing[0]} is not installed; install the extra, pacssl[onnx].")
    from pacssl.certificates.reading import refutations, requested_targets
    from pacssl.deploy.deployed import DeployedModel
    from pacssl.deploy.exporting import certificates_folder, export
    from pacssl.deploy.onnx_file import OPSET

    out, model = arguments.out, DeployedModel(arguments.folder, arguments.encoder)
    claims = export(model, out, arguments.data)

    # An export without claims still inherits what is wrong with the run's.
    relevant = claims.certificates or model.certificates
    failures = refutations(relevant) + claims.decisions.unmet
    if (
        (targets := requested_targets(relevant))
        and targets.coverage
        and "holdout.set_miss" not in relevant
    ):
        failures.append(
            "The coverage that was asked for could not be certified, so it has no sets."
        )
    for failure in failures:
        print(f"Warning: {failure}")
    print(f"Wrote {out} ({out.stat().st_size / 1e6:,.1f} MB, ONNX opset {OPSET}).")
    print(claims.comparison)
    certificates = claims.certificates.values()
    for certificate in certificates:
        print(f"  {certificate.claim}")
    for warning in dict.fromkeys(text for each in certificates for text in each.warnings):
        print(f"Warning: {warning}")
    if claims.recertified:
        folder = certificates_folder(out)
        print(f"Its certificates are in {folder}; `pacssl verify` recomputes them.")
    return GUARANTEE_FAILED if failures else 0
