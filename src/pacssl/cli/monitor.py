"""`pacssl monitor`: check on new images that a classifier's claims still hold."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict
from typing import TYPE_CHECKING

from pacssl.cli.options import FLAGS, add_reading_options, dataset_keys, with_absolute_paths
from pacssl.cli.predict import add_run_arguments
from pacssl.utils.errors import GUARANTEE_FAILED
from pacssl.utils.text import print_notice

if TYPE_CHECKING:
    from pacssl.classifier.alarms import ClaimCheck
    from pacssl.deploy.monitoring import MonitoringResult

_FIXED_BY_THE_RUN = ("size", "channels", "fit", "pixel_range")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_run_arguments(parser)
    parser.add_argument("images", metavar="IMAGES", help="new images, with labels or without")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> int:
    """Print the verdict on the new images. The exit status is 3 if an alarm is raised."""
    from pacssl.deploy.deployed import DeployedModel
    from pacssl.deploy.monitoring import monitor

    model = DeployedModel(arguments.folder, arguments.encoder)
    options = with_absolute_paths(dataset_keys(arguments.images, arguments))
    warnings = model.warnings()
    if ignored := [FLAGS[key] for key in _FIXED_BY_THE_RUN if options.pop(key, None)]:
        warnings.append(f"Images are decoded as the run's were, whatever {ignored[0]} says.")
    for warning in warnings:
        print_notice(f"Warning: {warning}")
    verdict = monitor(model, options)
    print(_as_json(verdict) if arguments.json else _as_text(verdict))
    return GUARANTEE_FAILED if verdict.alarm else 0


def _as_json(verdict: MonitoringResult) -> str:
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


def _as_text(verdict: MonitoringResult) -> str:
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
