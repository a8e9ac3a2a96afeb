"""`pacssl plan`."""

import argparse
import json

from pacssl.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--error", metavar="E", type=float, required=True, help="the true error that you expect")
    add("--target", metavar="T", type=float, required=True, help="the error to be certified")
    add("--delta", type=float, default=0.04, help="chance that the claim fails (default: 0.04)")
    add("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    from pacssl.bounds.evidence import Try
    from pacssl.bounds.inequalities import units_needed

    error, target, delta = arguments.error, arguments.target, arguments.delta
    if not (0 <= error < 1 and 0 < target < 1 and 0 < delta < 1):
        raise InputError("--error, --target and --delta are shares between 0 and 1, such as 0.05.")
    if error >= target:
        raise InputError("--target must exceed --error: no true bound lies below the true error.")
    if (units := units_needed(error, target, delta * Try().share)) is None:
        raise InputError("That would take over a billion units. Raise --target.")
    if arguments.json:
        print(json.dumps({"units": units}))
        return 0
    print(
        f"With {units:,} certifying units, a true error of {100 * error:g}% is certified as at "
        f"most {100 * target:g}% nine times in ten, on the first try.\n"
        "A unit is an image, or a group such as a patient. Groups of many images may take fewer.\n"
        "A frozen encoder's probe is fitted on about as many others. For a sensitivity or a "
        "class's error, count only the units that have it."
    )
    return 0
