"""`pacssl plan` says how many labelled units it takes to certify an error rate."""

import argparse
import json

from pacssl.utils.errors import InputError

_POWER = 0.9  # the probability with which the bound is to meet the target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("--error", metavar="E", type=float, required=True, help="the true error that you expect")
    add("--target", metavar="T", type=float, required=True, help="the error bound that you need")
    add(
        "--delta",
        type=float,
        default=0.04,
        help="the probability that the certificate does not hold (default: 0.04)",
    )
    add("--classes", metavar="C", type=int, help="plan a bound on the error in each of C classes")
    add("--json", action="store_true", help="print the result as JSON")


def run(arguments: argparse.Namespace) -> int:
    """Print the number of units, and return the exit status."""
    from pacssl.bounds.inequalities import units_needed
    from pacssl.certificates.evidence import Attempt

    error, target, delta = arguments.error, arguments.target, arguments.delta
    classes = 1 if arguments.classes is None else arguments.classes
    if not (0 <= error < 1 and 0 < target < 1 and 0 < delta < 1):
        raise InputError("--error, --target and --delta must lie between 0 and 1, such as 0.05.")
    if error >= target:
        raise InputError("--target must exceed --error: no true bound lies below the true error.")
    if not 1 <= classes <= 10**6:
        raise InputError("--classes is the number of classes, from 1 to 1,000,000.")

    # The first attempt gets a part of δ, which the classes share equally.
    delta_per_class = delta * Attempt().share / classes
    units = units_needed(error, target, delta_per_class, _POWER)
    # Given their sizes the classes are independent, so their probabilities of passing multiply.
    units_for_all = units_needed(error, target, delta_per_class, _POWER ** (1 / classes))
    if units is None or units_for_all is None:
        raise InputError("That would take over a billion units. Raise --target.")

    if arguments.json:
        more = {"units_for_all_classes": units_for_all} if arguments.classes else {}
        print(json.dumps({"units": units} | more))
        return 0
    where = " in a class" if arguments.classes else ""
    print(
        f"With {units:,} certifying units{where}, a true error of {100 * error:g}% is certified as "
        f"at most {100 * target:g}% nine times in ten, on the first attempt."
    )
    if arguments.classes:
        print(
            f"For all {classes:,} classes to pass together as often, each needs {units_for_all:,}."
        )
    else:
        print("For a sensitivity, count only the positives. For a bound per class, use --classes.")
    print("A unit is an image, or a group such as a patient. Large groups may need fewer units.")
    print("A frozen encoder needs about as many units again, to fit its probe.")
    return 0
