"""The commands that use a finished run's classifier: `pacssl predict`, `monitor` and `export`."""

from __future__ import annotations

import argparse
import csv
import gc
import json
import sys
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from pacssl.cli.options import FLAGS, add_reading_options, dataset_keys, with_absolute_paths
from pacssl.utils.errors import GUARANTEE_FAILED, InputError
from pacssl.utils.text import print_notice

if TYPE_CHECKING:
    from pacssl.classifier.alarms import ClaimCheck
    from pacssl.deploy.deployed import DeployedModel
    from pacssl.deploy.monitoring import MonitoringResult

_FIXED_BY_THE_RUN = ("size", "channels", "fit", "pixel_range")


def _add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, help="the output of `pacssl run` or `pacssl certify`")
    add("--encoder", metavar="MODULE:CLASS", help="your encoder's class, if the run used one")


def _load_model(arguments: argparse.Namespace) -> DeployedModel:
    """Import PyTorch, tune the process for it, and load the run that the arguments name."""
    # The imports make a million objects that last. Searching them for garbage again and again, and
    # once more at the exit, would take a quarter of the start-up.
    gc.disable()
    try:
        from pacssl.deploy.deployed import DeployedModel
        from pacssl.runtime.devices import tune_process

        tune_process()
        return DeployedModel(arguments.folder, arguments.encoder)
    finally:
        gc.freeze()
        gc.enable()


def declare_predict(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `pacssl predict`."""
    parser.set_defaults(handler=_predict)
    _add_run_arguments(parser)
    parser.add_argument("images", metavar="IMAGES", nargs="+", type=Path, help="files or folders")
    parser.add_argument("--json", action="store_true", help="print JSON instead of CSV")


def _predict(arguments: argparse.Namespace) -> int:
    """Print a prediction for each image. The exit status is 1 if any could not be read."""
    model = _load_model(arguments)
    from pacssl.deploy.deployed import FileClassifier
    from pacssl.report.predictions_file import escape_name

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
            table.writerow(escape_name(_as_cell(value)) for value in row.values())
    if arguments.json:
        print(json.dumps(rows, indent=1))
    if shift := classifier.shift_warning():
        print_notice(f"Warning: {shift}")
    return int(failed)


def _as_cell(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def declare_monitor(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `pacssl monitor`."""
    parser.set_defaults(handler=_monitor)
    _add_run_arguments(parser)
    parser.add_argument("images", metavar="IMAGES", help="new images, with labels or without")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_reading_options(parser)


def _monitor(arguments: argparse.Namespace) -> int:
    """Print the verdict on the new images. The exit status is 3 if an alarm is raised."""
    model = _load_model(arguments)
    from pacssl.deploy.monitoring import monitor

    options = with_absolute_paths(dataset_keys(arguments.images, arguments))
    warnings = model.warnings()
    if ignored := [FLAGS[key] for key in _FIXED_BY_THE_RUN if options.pop(key, None)]:
        warnings.append(f"Images are decoded as the run's were, whatever {ignored[0]} says.")
    for warning in warnings:
        print_notice(f"Warning: {warning}")
    verdict = monitor(model, options)
    print(_verdict_as_json(verdict) if arguments.json else _verdict_as_text(verdict))
    return GUARANTEE_FAILED if verdict.alarm else 0


def _verdict_as_json(verdict: MonitoringResult) -> str:
    claims, likeness = verdict.claims, verdict.likeness
    content = {
        "units": verdict.units,
        "error": claims.error if claims else None,
        "alarm": verdict.alarm,
        "false_alarm_rate": verdict.false_alarm_rate,
        "images": verdict.images,
        "labels_from": verdict.labels_from,
        "fitted": verdict.fitted_images,
        "claims": [asdict(check) for check in claims.claims] if claims else [],
        "likeness": asdict(likeness) if likeness else None,
    }
    return json.dumps(content, indent=1)


def _verdict_as_text(verdict: MonitoringResult) -> str:
    claims, likeness = verdict.claims, verdict.likeness
    headline = "No alarm, which does not prove that the claims hold."
    if claims and claims.alarm:
        headline = "ALARM: these images refute a claim. Certify again, on images of their source."
    elif verdict.alarm:
        headline = "ALARM: these images are unlike the certified ones. The claims may not hold."
    lines = [headline, f"Images: {verdict.images:,}. Independent units: {verdict.units:,}."]
    if claims:
        lines.append(f"The labels are from {verdict.labels_from}.")
        lines += map(_describe_check, claims.claims)
    else:
        lines.append("They have no labels, so errors cannot be counted.")
    if likeness:
        finding = "farther" if likeness.alarm else "not clearly farther"
        lines.append(
            f"They lie {finding} from the fitted images than the certifying ones did "
            f"(p = {likeness.p_value:.2g})."
        )
    if verdict.fitted_images:
        lines.append(
            f"Images that look identical to a fitted one: {verdict.fitted_images:,}. If the run "
            "has read them, leave them out, since they hide a change."
        )
    lines.append(
        "On images of the certified source, for which the claims hold, the probability of an "
        f"alarm is at most {100 * verdict.false_alarm_rate:g}%."
    )
    return "\n".join(lines)


def _describe_check(check: ClaimCheck) -> str:
    from pacssl.report.formatting import format_percent, is_vacuous

    name = check.quantity.removeprefix("holdout.")
    if check.name is not None:
        name += f" of {check.name!r}"
    measured = "no such image" if check.measured is None else f"{check.measured:.1%}"
    bound = (
        "nothing" if is_vacuous(check.bound) else f"at most {format_percent(check.bound, up=True)}"
    )
    line = f"  {name}: {measured} here, certified {bound}"
    return f"{line}. REFUTED" if check.alarm else line


def declare_export(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `pacssl export`."""
    parser.set_defaults(handler=_export)
    _add_run_arguments(parser)
    add = parser.add_argument
    add("--out", metavar="FILE", type=Path, default="model.onnx", help="default: %(default)s")
    add("--data", metavar="PATH", help="the run's images, if they have moved")


def _export(arguments: argparse.Namespace) -> int:
    """Write the file and print its claims. A refuted claim or an unmet target gives status 3."""
    if missing := [name for name in ("onnx", "onnxruntime", "onnxscript") if not find_spec(name)]:
        raise InputError(f"{missing[0]} is not installed; install the extra, pacssl[onnx].")
    out, model = arguments.out, _load_model(arguments)
    from pacssl.certificates.reading import refutations, requested_targets
    from pacssl.deploy.exporting import certificates_folder, export
    from pacssl.deploy.onnx_file import OPSET

    claims = export(model, out, arguments.data)

    # An export without claims still inherits what is wrong with the run's.
    relevant = claims.certificates or model.certificates
    failures = refutations(relevant) + claims.decisions.unmet
    targets = requested_targets(relevant)
    if targets and targets.coverage and "holdout.set_miss" not in relevant:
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
