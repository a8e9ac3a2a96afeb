"""The commands that take only numbers.

`pacssl plan` says how many labelled units it takes to certify an error rate, and `pacssl bound`
evaluates the papers' published bounds.
"""

import argparse
import json
import math

from pacssl.utils.errors import InputError

_POWER = 0.9  # the probability with which a planned bound is to meet its target
_DELTA_HELP = "the probability that the bound does not hold (default: 0.04)"


def declare_plan(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `pacssl plan`."""
    parser.set_defaults(handler=_plan)
    add = parser.add_argument
    add("--error", metavar="E", type=float, required=True, help="the true error that you expect")
    add("--target", metavar="T", type=float, required=True, help="the error bound that you need")
    add("--delta", type=float, default=0.04, help=_DELTA_HELP)
    add("--classes", metavar="C", type=int, help="plan a bound on the error in each of C classes")
    add("--json", action="store_true", help="print JSON")


def _plan(arguments: argparse.Namespace) -> int:
    from pacssl.bounds.inequalities import units_needed
    from pacssl.certificates.evidence import Attempt

    error, target, delta = arguments.error, arguments.target, arguments.delta
    classes = 1 if arguments.classes is None else arguments.classes
    _require(
        0 <= error < 1 and 0 < target < 1 and 0 < delta < 1,
        "--error, --target and --delta must lie between 0 and 1, such as 0.05",
    )
    _require(error < target, "--target must exceed --error: no bound lies below the true error")
    _require(1 <= classes <= 10**6, "--classes is the number of classes, from 1 to 1,000,000")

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


def declare_bound(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `pacssl bound`."""
    parser.set_defaults(handler=_bound)
    add = parser.add_argument
    add("--loss", required=True, help="vicreg, bt, scl, simclr, zero-one, or your module:Class")
    add("--beta", type=float, help="weight of the invariance term")
    add("--lambda", type=float, help="weight of the contrastive term")
    add("--dim", type=int, default=256, help="width of the embedding (default: 256)")
    add("--tau", type=float, help="SimCLR's temperature")
    add("--variant", choices=["simplified", "original"], help="the form of SimCLR's loss")
    add("--parameter", nargs=2, action="append", metavar=("KEY", "VALUE"), help="of your own loss")
    add("--empirical", type=float, required=True, help="the empirical loss or risk")
    add("--modified", type=float, help="SimCLR's ε-modified loss at α, for paper B's Theorem 4")
    add("--alpha", type=float, default=0.4, help="α of paper B's Theorems 4 and 7 (default: 0.4)")
    add("--kl", type=float, required=True, help="KL(posterior ‖ prior), in nats")
    add("--n", type=int, required=True, help="pairs in the certificate split")
    add("--batch-size", type=int, required=True, help="pairs in a batch")
    add("--delta", type=float, default=0.04, help=_DELTA_HELP)
    add("--json", action="store_true", help="print JSON")


def _bound(arguments: argparse.Namespace) -> int:
    bounds = _compute_bounds(arguments)
    if arguments.json:
        print(json.dumps(bounds))
    else:
        print("Published bounds, which leave out the Monte Carlo error and are not certificates:")
        print(*(f"  {name:<13}{value:10.4f}" for name, value in bounds.items()), sep="\n")
    return 0


def _compute_bounds(given: argparse.Namespace) -> dict[str, float]:
    from pacssl.bounds import published
    from pacssl.losses.registry import resolve_loss

    _require(0 < given.delta < 1, "--delta must lie between 0 and 1")
    _require(0 < given.alpha < 1, "--alpha must lie between 0 and 1")
    _require(0 <= given.kl < math.inf, "--kl must be finite and not negative")
    _require(2 <= given.batch_size <= given.n, "--batch-size must be at least 2, and at most --n")
    _require(given.dim > 0, "--dim must be positive")
    sample = published.PaperSample(given.kl, given.n, given.batch_size, given.delta)
    if given.loss == "zero-one":
        _require(0 <= given.empirical <= 1, "--empirical must lie between 0 and 1")
        return published.zero_one_bounds(given.empirical, [given.alpha], sample)
    _require(given.loss != "simclr" or given.tau is not None, "--loss simclr needs --tau")
    keys = {key: getattr(given, key) for key in ("beta", "lambda", "tau", "variant")}
    keys |= dict(given.parameter or [])
    settings, loss = resolve_loss(given.loss, keys, given.dim, given.batch_size)
    if not settings.built_in:
        from pacssl.evaluation.terms import check_custom_loss  # it imports PyTorch

        loss = check_custom_loss(loss)
    low, high = loss.range
    _require(low <= given.empirical <= high, f"--empirical must lie between {low:g} and {high:g}")
    modified = {}
    if given.modified is not None:
        _require(given.modified >= given.empirical, "--modified must be at least --empirical")
        modified[given.alpha] = given.modified
    return published.loss_bounds(loss, given.empirical, modified, sample)


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise InputError(f"{message}.")
