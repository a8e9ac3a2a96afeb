"""`pacssl plan`."""

import argparse
import json

from pacssl.utils.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--error", metavar="E", type=float, required=True, help="the true error that you expect")
    add("--target", metavar="T", type=float, required=True, help="the error to be certified")
    add("--delta", type=float, default=0.04, help="chance that the claim fails (default: 0.04)")
    add("--classes", metavar="C", type=int, help="plan for the error in each of C classes")
    add("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    from pacssl.bounds.inequalities import units_needed
    from pacssl.certificates.evidence import Attempt

    error, target, delta = arguments.error, arguments.target, arguments.delta
    if not (0 <= error < 1 and 0 < target < 1 and 0 < delta < 1):
        raise InputError("--error, --target and --delta are shares between 0 and 1, such as 0.05.")
    if error >= target:
        raise InputError("--target must exceed --error: no true bound lies below the true error.")
    classes = 1 if arguments.classes is None else arguments.classes
    if not 1 <= classes <= 10**6:
        raise InputError("--classes is the number of classes, from 1 to 1,000,000.")
    share = delta * Attempt().share / classes
    units = units_needed(error, target, share)
    # Given their sizes the classes are independent, so their probabilities of passing multiply.
    for_all = units_needed(error, target, share, 0.9 ** (1 / classes))
    if units is None or for_all is None:
        raise InputError("That would take over a billion units. Raise --target.")
    if arguments.json:
        more = {"units_for_all_classes": for_all} if arguments.classes else {}
        print(json.dumps({"units": units} | more))
        return 0
    whose, advice = (
        "",
        "For a sensitivity, count only the positives. For each class, use --classes.",
    )
    if arguments.classes:
        whose = " in a class"
        advice = f"For all {classes:,} classes to pass together as often, each takes {for_all:,}."
    print(
        f"With {units:,} certifying units{whose}, a true error of {100 * error:g}% is certified as "
        f"at most {100 * target:g}% nine times in ten, on the first try.\n{advice}\n"
        "A unit is an image, or a group such as a patient. Groups of many images may take fewer.\n"
        "A frozen encoder's probe is fitted on about as many others."
    )
    return 0
