"""`pacssl monitor`."""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

from pacssl.cli.options import FLAGS, add_reading_options, dataset_keys, with_absolute_paths
from pacssl.cli.predict import add_run_arguments
from pacssl.utils.errors import GUARANTEE_FAILED
from pacssl.utils.text import escape_controls

if TYPE_CHECKING:
    from pacssl.classifier.alarms import ClaimCheck
    from pacssl.deploy.monitoring import Verdict

_FIXED_BY_THE_RUN = ("size", "channels", "fit", "pixel_range")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("images", metavar="IMAGES", help="new images, with labels or without")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from pacssl.deploy.deployed import Deployed
    from pacssl.deploy.monitoring import monitor

    deployed = Deployed(arguments.folder, arguments.encoder)
    given, cautions = (
        with_absolute_paths(dataset_keys(arguments.images, arguments)),
        deployed.cautions,
    )
    if unused := [FLAGS[key] for key in _FIXED_BY_THE_RUN if given.pop(key, None)]:
        cautions.append(f"Images are decoded as the run's were, whatever {unused[0]} says.")
    for caution in cautions:
        print(f"Warning: {escape_controls(caution)}", file=sys.stderr)
    verdict = monitor(deployed, given)
    print(_as_json(verdict) if arguments.json else escape_controls(_in_words(verdict)))
    return GUARANTEE_FAILED if verdict.alarm else 0


def _as_json(verdict: Verdict) -> str:
    claims, likeness = verdict.claims, verdict.likeness
    content = {
        "units": verdict.units,
        "error": claims.error if claims else None,
        "alarm": verdict.alarm,
        "false_alarm_rate": verdict.false_alarm_rate,
        "images": verdict.images,
        "labels_from": verdict.labels_from,
        "fitted": verdict.fitted,
        "claims": [asdict(check) for check in claims.claims] if claims else [],
        "likeness": asdict(likeness) if likeness else None,
    }
    return json.dumps(content, indent=1)


def _in_words(verdict: Verdict) -> str:
    claims, likeness = verdict.claims, verdict.likeness
    headline = "No alarm, which does not prove that the claims hold."
    if claims and claims.alarm:
        headline = "ALARM: these images refute a claim. Certify again, on images of their source."
    elif verdict.alarm:
        headline = "ALARM: these images are unlike the certified ones. The claims may not hold."
    lines = [headline, f"Images: {verdict.images:,}. Independent units: {verdict.units:,}."]
    lines += [f"The labels are from {verdict.labels_from}."] if claims else []
    lines += map(_line, claims.claims) if claims else ["They have no labels to count errors by."]
    if likeness:
        finding = "farther" if likeness.alarm else "not clearly farther"
        lines.append(
            f"They lie {finding} from the fitted images than the certifying ones did "
            f"(p = {likeness.p_value:.2g})."
        )
    if verdict.fitted:
        lines.append(
            f"Images that look identical to a fitted one: {verdict.fitted:,}. If they are the "
            "run's own, leave them out, since they hide a change."
        )
    lines.append(
        "On images of the certified source, for which the claims hold, the chance of an alarm is "
        f"at most {100 * verdict.false_alarm_rate:g}%."
    )
    return "\n".join(lines)


def _line(check: ClaimCheck) -> str:
    from pacssl.report.formatting import format_percent, is_vacuous

    name = check.quantity.removeprefix("holdout.")
    if check.name is not None:
        name += f" of {check.name!r}"
    found = "no such image" if check.measured is None else f"{check.measured:.1%}"
    bound = (
        "nothing" if is_vacuous(check.bound) else f"at most {format_percent(check.bound, up=True)}"
    )
    line = f"  {name}: {found} here, certified {bound}"
    return f"{line}. REFUTED" if check.alarm else line
