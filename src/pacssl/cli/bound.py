"""`pacssl bound`: evaluate the papers' published bounds for numbers that the user gives."""

import argparse
import json
import math

from pacssl.utils.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("--loss", required=True, choices=["vicreg", "bt", "scl", "simclr", "zero-one"])
    add("--beta", type=float, help="weight of the invariance term")
    add("--lambda", type=float, dest="lam", help="weight of the contrastive term")
    add("--dim", type=int, default=256, help="width of the embedding (default: 256)")
    add("--tau", type=float, help="SimCLR's temperature")
    add("--variant", choices=["simplified", "original"], help="SimCLR's negatives")
    add("--empirical", type=float, required=True, help="the empirical loss or risk")
    add("--modified", type=float, help="SimCLR's ε-modified loss at α, for paper B's Theorem 4")
    add("--alpha", type=float, default=0.4, help="α of paper B's Theorems 4 and 7 (default: 0.4)")
    add("--kl", type=float, required=True, help="KL(posterior ‖ prior), in nats")
    add("--n", type=int, required=True, help="pairs in the certificate split")
    add("--batch-size", type=int, required=True, help="pairs in a batch")
    add("--delta", type=float, default=0.04, help="failure probability (default: 0.04)")
    add("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    """Print the bounds."""
    bounds = _compute_bounds(arguments)
    if arguments.json:
        print(json.dumps(bounds))
    else:
        print("Published bounds, which leave out the Monte Carlo error and are not certificates:")
        print(*(f"  {name:<13}{value:10.4f}" for name, value in bounds.items()), sep="\n")
    return 0


def _compute_bounds(given: argparse.Namespace) -> dict[str, float]:
    from pacssl.bounds import published
    from pacssl.losses.registry import LossSettings, build_loss
    from pacssl.utils.schema import validate_as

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
    keys = {"beta": given.beta, "lambda": given.lam, "tau": given.tau, "variant": given.variant}
    loss = build_loss(
        validate_as(LossSettings, {"name": given.loss, **keys}), given.dim, given.batch_size
    )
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
